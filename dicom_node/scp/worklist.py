"""Answer one Modality Worklist query, as PS3.4, Annex K describes."""

import logging
from collections.abc import Iterator, Sequence
from typing import Literal, Protocol

from pydicom import Dataset
from pynetdicom.events import Event

from dicom_node.errors import CannotUnderstandError, OutOfResourcesError
from dicom_node.limits import MAX_MATCHES, MAX_QUERY_KEYS
from dicom_node.objects.dataset import text
from dicom_node.privacy import log_failure
from dicom_node.scp.arrival import Association
from dicom_node.scp.matching import Entry, Query
from dicom_node.scp.responses import response_to

log = logging.getLogger(__name__)

MATCH = 0xFF00
MATCH_WITH_KEYS_IGNORED = 0xFF01
PENDING = (MATCH, MATCH_WITH_KEYS_IGNORED)
CANCELLED = 0xFE00
OUT_OF_RESOURCES = 0xA700
ILLEGAL_QUERY = 0xA900
UNABLE_TO_PROCESS = 0xC000

Response = tuple[int | Dataset, Dataset | None]
"""A status, and the identifier of a match."""

Ending = Literal["answered", "cancelled", "refused", "failed"]


class Worklist(Protocol):
    """The application's side of the service. Different associations call it concurrently, from their own threads."""

    def why_declined(self, association: Association) -> str | None:
        """Say why a caller that proposes the service may not have it, or return None if it may."""

    def entries(self, association: Association, query: Query) -> Sequence[Entry]:
        """Return the entries that the caller may see, matching or not. It may raise OutOfResourcesError."""

    def on_matches(self, association: Association, count: int) -> None:
        """Hear how many entries are about to be sent. If this raises, none is."""

    def on_end(self, ending: Ending) -> None:
        """Hear how a query ended."""


def answer_query(event: Event, association: Association, worklist: Worklist) -> Iterator[Response]:
    """Yield each match, and then any status but Success. A failure is never passed off as an empty list."""
    ending: Ending = "failed"
    try:
        query, character_set = _read_query(event)
        matches = [entry for entry in worklist.entries(association, query) if query.matches(entry)]
        if len(matches) > MAX_MATCHES:
            raise OutOfResourcesError(f"over {MAX_MATCHES:,} entries match; narrow the query")
        worklist.on_matches(association, len(matches))
        for entry in matches:
            if event.is_cancelled:
                ending = "cancelled"
                yield CANCELLED, None
                return
            status = MATCH_WITH_KEYS_IGNORED if query.has_ignored_key(entry) else MATCH
            response = response_to(query, entry, character_set)
            ending = "cancelled"  # If the caller hangs up, the generator is closed here.
            yield status, response
            ending = "failed"
        ending = "answered"
    except CannotUnderstandError as error:
        ending = "refused"
        yield _failure(association, ILLEGAL_QUERY, str(error))
    except OutOfResourcesError as error:
        yield _failure(association, OUT_OF_RESOURCES, str(error))
    except Exception as error:  # noqa: BLE001 - the caller is owed an answer, and the message may quote a patient
        log_failure(log, error)
        yield _failure(association, UNABLE_TO_PROCESS, "the worklist could not be made")
    finally:
        worklist.on_end(ending)


def _read_query(event: Event) -> tuple[Query, str]:
    """Return the query and its character set. An unreadable key refuses it, since without the key more would match."""
    try:
        identifier = event.identifier
        key_count = sum(1 for _ in identifier.iterall())
    except Exception:  # noqa: BLE001 - pydicom raises a dozen types on damaged input, and they quote values
        raise CannotUnderstandError("the identifier cannot be read") from None
    if key_count > MAX_QUERY_KEYS:
        raise CannotUnderstandError(f"the identifier has over {MAX_QUERY_KEYS:,} keys")
    query = Query(identifier)
    if not query.keys:
        raise CannotUnderstandError("the identifier has no keys")
    return query, text(identifier, "SpecificCharacterSet")


def _failure(association: Association, code: int, cause: str) -> Response:
    log.warning("A worklist query from %r at %s failed: %s", association.calling_ae_title, association.host, cause)
    status = Dataset()
    status.Status = code
    status.ErrorComment = cause[:64]
    return status, None
