"""Send objects by DICOMweb STOW-RS, one to a request, so that each has an outcome of its own."""

import json
import ssl
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, BinaryIO

import httpx

from dicom_node.objects.dataset import Source, open_source
from dicom_node.scu.calling import tls_fault
from dicom_node.scu.outcomes import (
    DEFAULT_TIMEOUTS,
    DUPLICATE,
    PROCESSING_FAILURE,
    Disposition,
    SendResult,
    Timeouts,
    outcome_of,
    unopened,
)

_JSON = "application/dicom+json"
_FAILED_SOP_SEQUENCE = "00081198"
_REFERENCED_SOP_SEQUENCE = "00081199"
_OTHER_FAILURES_SEQUENCE = "0008119A"
_FAILURE_REASON = "00081197"
_ALREADY_STORED = (DUPLICATE, 45070)  # The second is Azure's.
_ABOUT_THE_OBJECT = (400, 409, 413, 415, 422)
_CHUNK = 2**20


@dataclass(frozen=True)
class WebService:
    """A DICOMweb service.

    Neither proxies from the environment nor redirects are followed: objects and secrets go to `url` alone.
    """

    url: str
    """The DICOMweb root, without `/studies`."""
    tls: ssl.SSLContext
    authorization: str | None = field(default=None, repr=False)
    timeouts: Timeouts = DEFAULT_TIMEOUTS

    def store(self, sources: Sequence[Source]) -> list[SendResult]:
        """Send each file byte for byte, and return an outcome for each, as `dicom_node.store` does."""
        outcomes: list[SendResult] = []
        with self.client() as client:
            for source in sources:
                try:
                    with open_source(source) as file:
                        outcome = self._post(client, file)
                except OSError as error:
                    outcomes.append(unopened(error))
                    continue
                outcomes.append(outcome)
                if outcome.is_unanswered:
                    untried = len(sources) - len(outcomes)
                    return outcomes + [replace(outcome, not_taken=True)] * untried
        return outcomes

    def probe(self) -> SendResult:
        """Post no object. A service that has let us in answers that the request is empty."""
        boundary = uuid.uuid4().hex
        try:
            with self.client() as client:
                status, _ = self._exchange(client, boundary, f"--{boundary}--\r\n".encode(), {})
        except httpx.HTTPError as error:
            return unreached(error)
        if status in (200, 202, 204, *_ABOUT_THE_OBJECT):
            return SendResult(Disposition.DELIVERED, describe_status(status))
        return SendResult(Disposition.RETRY, describe_status(status))

    def client(self) -> httpx.Client:
        """Return an HTTP client with the service's time limits, certificates and credentials."""
        timeout = httpx.Timeout(self.timeouts.network, connect=self.timeouts.connect, read=self.timeouts.response)
        headers = {"Accept": _JSON}
        if self.authorization:
            headers["Authorization"] = self.authorization
        return httpx.Client(verify=self.tls, timeout=timeout, headers=headers, trust_env=False)

    def _post(self, client: httpx.Client, file: BinaryIO) -> SendResult:
        boundary = uuid.uuid4().hex
        head = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n"
        tail = f"\r\n--{boundary}--\r\n"
        length = len(head) + file.seek(0, 2) + len(tail)  # Some servers refuse a chunked request.

        def body() -> Iterator[bytes]:
            file.seek(0)
            yield head.encode()
            yield from iter(lambda: file.read(_CHUNK), b"")
            yield tail.encode()

        try:
            return _outcome(*self._exchange(client, boundary, body(), {"Content-Length": str(length)}))
        except httpx.HTTPError as error:
            return unreached(error)

    def _exchange(
        self, client: httpx.Client, boundary: str, body: bytes | Iterator[bytes], headers: dict[str, str]
    ) -> tuple[int, bytes]:
        headers = headers | {"Content-Type": f'multipart/related; type="application/dicom"; boundary={boundary}'}
        with client.stream("POST", f"{self.url}/studies", content=body, headers=headers) as response:
            return response.status_code, next(response.iter_bytes(_CHUNK), b"")


def unreached(error: httpx.HTTPError) -> SendResult:
    """Say why an HTTP request got no answer. The error's own message is left out, since it may quote a header."""
    cause: BaseException | None = error
    while cause and not isinstance(cause, ssl.SSLError):
        cause = cause.__cause__ or cause.__context__
    never_connected = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
    if isinstance(cause, ssl.SSLError):
        return SendResult(Disposition.RETRY, tls_fault(cause), not_taken=never_connected)
    if never_connected:
        return SendResult(Disposition.RETRY, f"cannot connect to {error.request.url.netloc.decode()}", not_taken=True)
    return SendResult(Disposition.RETRY, "the destination stopped answering")


def describe_status(status: int) -> str:
    """Return an HTTP status with its phrase, such as "HTTP 404 Not Found"."""
    return f"HTTP {status} {httpx.codes.get_reason_phrase(status)}".strip()


def turned_away(status: int) -> bool:
    """Whether an HTTP failure shows that nothing was stored. A gateway's 502 or 504 does not."""
    return 400 <= status < 500 or status == 503


def _listed_outcome(status: int, body: bytes) -> SendResult | None:
    """Return the outcome that a STOW-RS response lists, if any. A body that is not DICOM JSON raises."""
    answer = json.loads(body)
    if isinstance(answer, list):
        answer = answer[0]

    def sequence(tag: str) -> list[Any]:
        return answer.get(tag, {}).get("Value") or []

    stored = sequence(_REFERENCED_SOP_SEQUENCE)
    failures = sequence(_FAILED_SOP_SEQUENCE) + sequence(_OTHER_FAILURES_SEQUENCE)
    reasons = [int(failure.get(_FAILURE_REASON, {}).get("Value", [PROCESSING_FAILURE])[0]) for failure in failures]
    for reason in reasons:
        if reason not in _ALREADY_STORED:
            outcome = outcome_of(reason)
            if outcome.disposition is Disposition.DELIVERED:  # It is listed as failed, whatever the reason says.
                return outcome_of(PROCESSING_FAILURE)
            return outcome
    if reasons:  # The answer to an earlier try was lost.
        return SendResult(Disposition.DELIVERED, "already stored")
    if status in (200, 202) and stored:
        return SendResult(Disposition.DELIVERED, describe_status(status))
    return None


def _outcome(status: int, body: bytes) -> SendResult:
    """Return what a response means.

    Only its body shows success: 202 may hide a failure, and a login page answers 200.
    """
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        listed = _listed_outcome(status, body)
        if listed:
            return listed
    if status in _ABOUT_THE_OBJECT:
        return SendResult(Disposition.REFUSED, describe_status(status))
    if status == 500:
        return SendResult(Disposition.RETRY, describe_status(status), PROCESSING_FAILURE)
    if status < 300:
        return SendResult(
            Disposition.RETRY, f"{describe_status(status)}, but the object is not listed as stored", PROCESSING_FAILURE
        )
    return SendResult(Disposition.RETRY, describe_status(status), not_taken=turned_away(status))
