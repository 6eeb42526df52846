"""Send C-ECHO and C-STORE, and say for each object whether to try again."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from io import BytesIO
from pathlib import Path

from pydicom import Dataset, dcmread
from pydicom.errors import InvalidDicomError
from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import build_context, evt
from pynetdicom.association import Association
from pynetdicom.events import Event
from pynetdicom.pdu_primitives import A_ASSOCIATE
from pynetdicom.presentation import PresentationContext
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from pynetdicom.status import STORAGE_SERVICE_CLASS_STATUS

from dicom_node.addresses import Destination
from dicom_node.dataset import Source
from dicom_node.errors import DicomError
from dicom_node.header import Header, read_header
from dicom_node.transport import application_entity, hang_up, tune

_INTERCHANGEABLE = (ExplicitVRLittleEndian, ImplicitVRLittleEndian)


class Result(StrEnum):
    DELIVERED = "delivered"
    RETRY = "retry"
    REFUSED = "refused"


@dataclass(frozen=True)
class Outcome:
    """What became of one object. `detail` is short and holds no patient data."""

    result: Result
    detail: str
    status: int | None = None
    """The DIMSE status, if the destination answered."""

    @property
    def may_be_permanent(self) -> bool:
        """The destination failed on this very object without saying why, so retries should be bounded."""
        return self.result is Result.RETRY and self.status in (0x0110, 0xC211)


@dataclass(frozen=True)
class Timeouts:
    """In seconds."""

    connect: float = 10
    association: float = 30
    """For the answer to an association or release request."""
    response: float = 60
    """For the answer to each C-ECHO or C-STORE, sending included."""
    network: float = 60
    """For any progress on the socket."""


_DEFAULT_TIMEOUTS = Timeouts()


class _NoAssociationError(Exception):
    pass


def echo(destination: Destination, *, ae_title: str = "ROP", timeouts: Timeouts = _DEFAULT_TIMEOUTS) -> Outcome:
    """C-ECHO, calling as `ae_title`. The result is DELIVERED if the destination answers Success."""
    try:
        with _associate(destination, [build_context(Verification)], ae_title, timeouts) as association:
            if not association.accepted_contexts:
                return Outcome(Result.REFUSED, "the destination does not accept C-ECHO")
            outcome = _outcome(association.send_c_echo())
            if outcome is _LOST:
                raise _NoAssociationError(_LOST.detail)  # There is nothing left to release.
            return outcome
    except _NoAssociationError as error:
        return Outcome(Result.RETRY, str(error))
    except RuntimeError:
        return _LOST


def store(
    destination: Destination,
    sources: Sequence[Source],
    *,
    ae_title: str = "ROP",
    timeouts: Timeouts = _DEFAULT_TIMEOUTS,
) -> list[Outcome]:
    """Send DICOM files over one association, calling as `ae_title`. Returns an outcome for each, in order.

    Faults of the network, the destination or a file are outcomes, never exceptions. A rejected association is
    always RETRY: it says nothing about the objects, and ends when someone corrects the destination's settings.
    """
    outcomes: dict[int, Outcome] = {}
    headers: dict[int, Header] = {}
    for index, source in enumerate(sources):
        try:
            header = read_header(source)
            _proposals(header)
            headers[index] = header
        except OSError as error:
            outcomes[index] = Outcome(Result.RETRY, f"the file cannot be opened: {error.strerror}")
        except (DicomError, ValueError):
            outcomes[index] = _UNSENDABLE
    if headers:
        proposals = dict.fromkeys(pair for header in headers.values() for pair in _proposals(header))
        contexts = [build_context(sop_class, syntax) for sop_class, syntax in proposals]
        try:
            with _associate(destination, contexts, ae_title, timeouts) as association:
                for index, header in headers.items():
                    outcomes[index] = _send(association, sources[index], header)
                    if outcomes[index] is _LOST:
                        # pynetdicom may not have seen the abort yet, and would wait out a timeout on each request.
                        raise _NoAssociationError(_LOST.detail)
        except _NoAssociationError as error:
            outcomes = dict.fromkeys(headers, Outcome(Result.RETRY, str(error))) | outcomes
    return [outcomes[index] for index in range(len(sources))]


_LOST = Outcome(Result.RETRY, "the destination stopped answering")
_UNSENDABLE = Outcome(Result.REFUSED, "the file is not a valid DICOM object")


def _proposals(header: Header) -> list[tuple[UID, UID]]:
    """Each syntax gets its own context, so that the destination's choice among them cannot rule out the file's."""
    sop_class, syntax = UID(header.sop_class_uid), UID(header.transfer_syntax_uid)
    if not (sop_class.is_valid and syntax.is_transfer_syntax):
        raise ValueError("no SOP class or transfer syntax")
    others = _INTERCHANGEABLE if syntax.is_little_endian and not syntax.is_compressed else ()
    return [(sop_class, offered) for offered in (syntax, *others)]


@contextmanager
def _associate(
    destination: Destination, contexts: list[PresentationContext], ae_title: str, timeouts: Timeouts
) -> Iterator[Association]:
    entity = application_entity(ae_title)
    entity.connection_timeout = timeouts.connect
    entity.acse_timeout = timeouts.association
    entity.dimse_timeout = timeouts.response
    entity.network_timeout = timeouts.network
    connected = False

    def on_connect(event: Event) -> None:
        nonlocal connected
        connected = True
        tune(event.assoc, timeouts.network)

    try:
        association = entity.associate(
            destination.host,
            destination.port,
            contexts=contexts,
            ae_title=destination.ae_title,
            evt_handlers=[(evt.EVT_CONN_OPEN, on_connect)],
        )
    except OSError as error:
        raise _NoAssociationError(f"cannot reach {destination.host}: {error.strerror}") from None
    try:
        answer = association.acceptor.primitive
        if not connected:
            raise _NoAssociationError(f"cannot connect to {destination.host}:{destination.port}")
        if association.is_rejected and answer:
            raise _NoAssociationError(f"the association was rejected: {_rejection(answer)}")
        if not (association.accepted_contexts or association.rejected_contexts):
            raise _NoAssociationError("the destination did not answer the association request")
        yield association
        association.release()
    finally:
        hang_up(association)


def _rejection(answer: A_ASSOCIATE) -> str:
    try:
        return answer.reason_str
    except (KeyError, ValueError):
        return "No reason given"


def _send(association: Association, source: Source, header: Header) -> Outcome:
    accepted = {(context.abstract_syntax, context.transfer_syntax[0]) for context in association.accepted_contexts}
    if accepted.isdisjoint(_proposals(header)):
        sop_class, syntax = _proposals(header)[0]
        return Outcome(Result.REFUSED, f"the destination does not accept {sop_class.name} in {syntax.name}")
    try:
        return _outcome(
            association.send_c_store(dcmread(BytesIO(source) if isinstance(source, bytes) else Path(source)))
        )
    except RuntimeError:  # the association has ended
        return _LOST
    except OSError as error:
        return Outcome(Result.RETRY, f"the file cannot be opened: {error.strerror}")
    except (AttributeError, ValueError, InvalidDicomError):
        return _UNSENDABLE


def _outcome(response: Dataset) -> Outcome:
    """The response's ErrorComment is left out: a destination may quote the patient's details in it."""
    status = response.get("Status")
    if status is None:
        return _LOST
    if status in (0x0000, 0x0001, 0x0107, 0x0116) or status >> 12 == 0xB:
        result = Result.DELIVERED
    elif status in (0x0110, 0x0213, 0xC211) or status >> 8 == 0xA7:
        result = Result.RETRY
    else:
        result = Result.REFUSED
    category, meaning = STORAGE_SERVICE_CLASS_STATUS.get(status, ("Unknown status", ""))
    return Outcome(result, f"0x{status:04X} {meaning or category}", status)
