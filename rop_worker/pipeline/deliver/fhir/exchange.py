"""One HTTP request to a FHIR server or to its token endpoint."""

from typing import Any

import httpx

from dicom_node import Disposition, SendResult
from dicom_node.scu.outcomes import PROCESSING_FAILURE

_LONGEST_ANSWER = 32 * 2**20


class RequestFailed(Exception):
    """Ends a try, with the outcome that the delivery is to have."""

    def __init__(
        self, disposition: Disposition, detail: str, status: int | None = None, *, not_taken: bool = False
    ) -> None:
        self.outcome = SendResult(disposition, detail, status, not_taken)


def exchange(client: httpx.Client, method: str, url: str, **request: Any) -> tuple[int, bytes]:
    """Make a request, and return the status and the body of its response. Raises RequestFailed if it is too long."""
    content = bytearray()
    with client.stream(method, url, **request) as response:
        for chunk in response.iter_bytes():
            content += chunk
            if len(content) > _LONGEST_ANSWER:
                raise RequestFailed(Disposition.RETRY, "the answer is over 32 MB", PROCESSING_FAILURE)
    return response.status_code, bytes(content)
