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
from dicom_node.scu.outcomes import DEFAULT_TIMEOUTS, PROCESSING_FAILURE, Disposition, SendResult, Timeouts

_INSTANCE = "1.2.840.10008.1.20.1.1"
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
    """With the reason."""

    @classmethod
    def read(cls, information: Dataset) -> Self:
        """From the Event Information of an N-EVENT-REPORT."""
        failed = {_instance(item): _reason(item) for item in items(information, "FailedSOPSequence")}
        listed = frozenset(map(_instance, items(information, "ReferencedSOPSequence")))
        return cls(text(information, "TransactionUID"), listed - failed.keys(), failed)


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
    reply_deadline = 0.0

    def on_report(event: Event) -> tuple[int, None]:
        nonlocal reply_deadline
        reply_deadline = time.monotonic() + timeouts.association
        on_answer(Commitment.read(event.event_information))
        return 0x0000, None

    def on_sent(event: Event) -> None:
        nonlocal reply_deadline
        if isinstance(event.pdu, P_DATA_TF):
            reply_deadline = 0

    context = build_context(STORAGE_COMMITMENT, [ExplicitVRLittleEndian, ImplicitVRLittleEndian])
    handlers = [(evt.EVT_N_EVENT_REPORT, on_report), (evt.EVT_PDU_SENT, on_sent)]
    try:
        with associate(destination, [context], ae_title, timeouts, tls, handlers) as association:
            if not association.accepted_contexts:
                return SendResult(Disposition.REFUSED, "the destination does not accept Storage Commitment")
            outcome = answered(association.send_n_action(request, 1, STORAGE_COMMITMENT, _INSTANCE)[0])
            if outcome is LOST:
                raise NoAssociationError(LOST.detail)
            waiting = outcome.disposition is Disposition.DELIVERED
            # A report must have its reply before the release, or the destination counts it as lost.
            while association.is_established and ((waiting and wait_while()) or time.monotonic() < reply_deadline):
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
    item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = sop_class_uid, sop_instance_uid
    return item


def _instance(item: Dataset) -> str:
    return text(item, "ReferencedSOPInstanceUID")


def _reason(item: Dataset) -> str:
    code = item.get("FailureReason")
    code = code if isinstance(code, int) else PROCESSING_FAILURE
    return f"0x{code:04X} {_REASONS.get(code, 'unknown reason')}"
