"""Storage Commitment, push model: ask a destination to take responsibility for objects, and read its answer."""

import ssl
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from pydicom import Dataset
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import build_context, evt
from pynetdicom.events import Event
from pynetdicom.pdu import P_DATA_TF

from dicom_node.addresses import DicomNode
from dicom_node.conformance import STORAGE_COMMITMENT
from dicom_node.objects.dataset import items, text
from dicom_node.scu.calling import LOST, NoAssociationError, answered, associate
from dicom_node.scu.outcomes import DEFAULT_TIMEOUTS, PROCESSING_FAILURE, SUCCESS, Disposition, SendResult, Timeouts

_WELL_KNOWN_INSTANCE = "1.2.840.10008.1.20.1.1"
_REQUEST_COMMITMENT = 1  # The Action Type ID.
_REASONS = {
    0x0110: "processing failure",
    0x0112: "no such object",
    0x0119: "class and instance conflict",
    0x0122: "class not supported",
    0x0131: "duplicate transaction",
    0x0213: "resource limitation",
}


@dataclass(frozen=True)
class Commitment:
    """A destination's answer, by SOP Instance UID. An object in neither list is still unanswered."""

    transaction_uid: str
    committed: frozenset[str]
    failed: Mapping[str, str]
    """The reason for each object that was not committed."""

    @classmethod
    def read(cls, information: Dataset) -> Self:
        """Read the Event Information of an N-EVENT-REPORT."""
        failed = {_instance(item): _reason(item) for item in items(information, "FailedSOPSequence")}
        listed = frozenset(map(_instance, items(information, "ReferencedSOPSequence")))
        return cls(text(information, "TransactionUID"), listed - failed.keys(), failed)


class _ReportHandler:
    """Takes an N-EVENT-REPORT that comes on the request's own association, and knows whether its reply has left."""

    def __init__(self, on_answer: Callable[[Commitment], None], reply_seconds: float) -> None:
        self._on_answer = on_answer
        self._reply_seconds = reply_seconds
        self._reply_deadline = 0.0

    def on_report(self, event: Event) -> tuple[int, None]:
        self._reply_deadline = time.monotonic() + self._reply_seconds
        self._on_answer(Commitment.read(event.event_information))
        return SUCCESS, None

    def on_pdu_sent(self, event: Event) -> None:
        if isinstance(event.pdu, P_DATA_TF):
            self._reply_deadline = 0

    def owes_reply(self) -> bool:
        """Whether a report awaits its reply. If we released before that, the destination would count it as lost."""
        return time.monotonic() < self._reply_deadline


def request_commitment(
    destination: DicomNode,
    transaction_uid: str,
    objects: Iterable[tuple[str, str]],
    on_answer: Callable[[Commitment], None],
    *,
    wait_while: Callable[[], bool] = lambda: False,
    ae_title: str = "ROP",
    timeouts: Timeouts = DEFAULT_TIMEOUTS,
    tls: ssl.SSLContext | None = None,
) -> SendResult:
    """Send N-ACTION for pairs of SOP class and instance. DELIVERED means only that the request was taken.

    The association stays open for an answer as long as `wait_while()` holds; `on_answer` gets it on another thread.
    After that, the destination must call the listener.
    """
    request = Dataset()
    request.TransactionUID = transaction_uid
    request.ReferencedSOPSequence = [_reference(*pair) for pair in objects]
    reports = _ReportHandler(on_answer, timeouts.association)
    context = build_context(STORAGE_COMMITMENT, [ExplicitVRLittleEndian, ImplicitVRLittleEndian])
    handlers = [(evt.EVT_N_EVENT_REPORT, reports.on_report), (evt.EVT_PDU_SENT, reports.on_pdu_sent)]
    try:
        with associate(destination, [context], ae_title, timeouts, tls, handlers) as association:
            if not association.accepted_contexts:
                return SendResult(Disposition.REFUSED, "the destination does not accept Storage Commitment")
            response, _ = association.send_n_action(
                request, _REQUEST_COMMITMENT, STORAGE_COMMITMENT, _WELL_KNOWN_INSTANCE
            )
            outcome = answered(response)
            if outcome is LOST:
                raise NoAssociationError(LOST.detail)
            waiting = outcome.disposition is Disposition.DELIVERED
            while association.is_established and ((waiting and wait_while()) or reports.owes_reply()):
                time.sleep(0.05)
            return outcome
    except NoAssociationError as error:
        return SendResult(Disposition.RETRY, str(error))
    except RuntimeError:
        return LOST
    except ValueError:
        return SendResult(Disposition.REFUSED, "an object's UID cannot be put in a request")


def _reference(sop_class_uid: str, sop_instance_uid: str) -> Dataset:
    item = Dataset()
    item.ReferencedSOPClassUID = sop_class_uid
    item.ReferencedSOPInstanceUID = sop_instance_uid
    return item


def _instance(item: Dataset) -> str:
    return text(item, "ReferencedSOPInstanceUID")


def _reason(item: Dataset) -> str:
    code = item.get("FailureReason")
    if not isinstance(code, int):
        code = PROCESSING_FAILURE
    return f"0x{code:04X} {_REASONS.get(code, 'unknown reason')}"
