"""What the listener does with each request: Verification, Storage, a worklist query, or a commitment's result.

pynetdicom runs the association. It would hold every object in memory, read ahead without limit and poll on two
threads, so its socket and its DIMSE provider are subclassed: objects go to an `Incoming`, and the two ends take turns.
"""

import logging
import select
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pynetdicom.association
from pydicom import Dataset, uid
from pynetdicom import evt
from pynetdicom.dimse import DIMSEServiceProvider
from pynetdicom.dimse_messages import C_CANCEL_RQ, C_STORE_RQ
from pynetdicom.dimse_primitives import C_ECHO, C_FIND, C_STORE, N_ACTION
from pynetdicom.events import Event
from pynetdicom.pdu_primitives import P_DATA

from dicom_node.conformance import MODALITY_WORKLIST, STORAGE_COMMITMENT, is_storage_class
from dicom_node.errors import CannotUnderstandError, DicomError, OutOfResourcesError, ProtocolError
from dicom_node.objects.dataset import text
from dicom_node.privacy import log_failure
from dicom_node.scp.arrival import Arrival, Association, Incoming, Received, Space
from dicom_node.scp.worklist import PENDING, Response, Worklist, answer_query
from dicom_node.transport import ACCEPT, ASSOCIATE, COMMAND, DATA, LAST, RELEASE, TITLES, PeerSocket, legal_text

log = logging.getLogger(__name__)

_SUCCESS, _OUT_OF_RESOURCES, _CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
_PROCESSING_FAILURE, _INVALID_ARGUMENT, _UNRECOGNISED_OPERATION = 0x0110, 0x0115, 0x0211
_LARGEST_COMMAND = 2**15  # A real one has some 200 bytes.
LARGEST_MESSAGE = 2**20  # Other than an object. A commitment result for 2,000 images is a quarter of this.
_POLLING_SECONDS = 0.02  # pynetdicom looks for the answer every millisecond. A slower store is waited for.
_HEADER_SECONDS = 0.1  # How long `on_begin` waits for the rest of an object's header.
_MOST_UNSENT = 32  # Parts of worklist matches. pynetdicom reads a cancellation only when it has nothing to send.
_NOT_PROVIDED = "it asked for an operation that this node does not provide"


@dataclass(frozen=True)
class Services:
    """What all of a listener's associations share. `Listener` describes the callbacks."""

    space: Space
    on_store: Callable[[Received], None]
    on_begin: Callable[[Arrival], None] | None
    on_loss: Callable[[Arrival, str], None] | None
    on_commitment: Callable[[Association, Dataset], None] | None
    worklist: Worklist | None


def notify(callback: Callable[..., None] | None, *arguments: object) -> None:
    """Call back the application. A fault in its bookkeeping must not cost the caller its association."""
    try:
        if callback:
            callback(*arguments)
    except Exception as error:  # noqa: BLE001
        log_failure(log, error)


class Connection(PeerSocket):
    """One caller's socket. It is read only when no request awaits its answer, so requests are handled one by one.

    The exception is a query, which its caller may cancel while the matches are being sent.
    """

    association: Association
    """Set when the caller is admitted."""

    def __init__(
        self, acceptor: pynetdicom.association.Association, connection: socket.socket, services: Services
    ) -> None:
        super().__init__(acceptor, connection)
        self.services = services
        self.offers_version_1 = False
        self.our_turn = threading.Event()
        self.storing = threading.Lock()
        self.incoming: Incoming | None = None
        self.is_querying = False
        self._unsent: deque[str] = deque()  # The parts of matches that pynetdicom has yet to send.
        self._has_begun = False
        self._begin_by: float | None = None
        self._greet_by: float | None = None
        self._titles = b""
        self._message_bytes = 0
        acceptor.dimse = _Requests(acceptor, self)
        acceptor.bind(evt.EVT_DIMSE_RECV, self._on_message)
        acceptor.bind(evt.EVT_C_FIND, _on_query, [self])
        acceptor.bind(evt.EVT_C_STORE, _on_store, [self])
        acceptor.bind(evt.EVT_N_EVENT_REPORT, _on_commitment_result, [self])
        acceptor.bind(evt.EVT_N_ACTION, lambda _: (_UNRECOGNISED_OPERATION, None))  # This node is no archive.

    def read_greeting(self, deadline: float, idle_seconds: float) -> None:
        """Read the association request, all of which must come by `deadline`, however it trickles.

        Afterwards either `fault` is set, or the request is ready for pynetdicom.
        """
        self._greet_by = deadline
        with suppress(OSError):
            self._prepare()
            self.connection.settimeout(idle_seconds)
        self._greet_by = None
        if not self._titles:
            self.end(ProtocolError("it did not begin with an association request"))

    @property
    def ready(self) -> bool:
        """Whether pynetdicom should read. In the caller's turn it has nothing to send, so it may block in `recv`."""
        if time.monotonic() - self.heard_at > _POLLING_SECONDS:
            with self.storing:
                pass
        if self.is_querying and (self._received or self._hears_within(0)):
            return True
        return bool(self._prepared or self.fault) or not self.our_turn.is_set()

    def send(self, bytestream: bytes) -> None:
        """Send one PDU. The last of an answer gives the turn back to the caller."""
        kind = bytestream[0]
        if kind == ACCEPT:  # The titles must go back exactly as they came.
            bytestream = bytestream[: TITLES.start] + self._titles + bytestream[TITLES.stop :]
        ends_a_part = kind == DATA and bytestream[11] & LAST
        if ends_a_part and self._unsent:
            self._unsent.popleft()
        elif ends_a_part or kind == ACCEPT:
            self.heard_at = time.monotonic()
            self.is_querying = False
            self.our_turn.clear()
        super().send(bytestream)

    def expect_match(self) -> None:
        """Keep the turn through one match of a query. It first waits for a caller that has fallen behind."""
        if len(self._unsent) >= _MOST_UNSENT:
            while self._unsent and not self.fault and self.assoc.dul.is_alive():
                time.sleep(0.002)
        self._unsent.extend(("command", "identifier"))

    def is_worklist_context(self, context_id: int | None) -> bool:
        """Whether a presentation context was accepted for worklist queries."""
        accepted = {context.context_id: context.abstract_syntax for context in self.assoc.accepted_contexts}
        return accepted.get(context_id) == MODALITY_WORKLIST

    def end(self, fault: OSError) -> None:
        """Hang up, and wake pynetdicom to finish the association."""
        super().end(fault)
        self.our_turn.set()

    def expect_object(self, sop_class: str, sop_instance: str, syntax: str) -> None:
        """Make ready for a C-STORE's data set."""
        self.incoming = Incoming(self.services.space, self.association, sop_class, sop_instance, syntax)
        self._has_begun = False

    def take_object(self) -> Incoming | None:
        """The object that was arriving, if any. Whoever takes it owes the application `on_store` or `on_loss`."""
        self._begin()
        incoming, self.incoming = self.incoming, None
        return incoming

    def abandon_object(self, why: str) -> None:
        """Report the object that was arriving when the association ended, if there was one."""
        incoming = self.take_object()
        if incoming:
            incoming.close()
            title, host = self.association.calling_ae_title, self.association.host
            log.warning("An object from %r at %s was cut short: %s", title, host, why)
            notify(self.services.on_loss, incoming.arrival(), f"the transfer was cut short: {why}")

    def _on_message(self, event: Event) -> None:
        """A cancellation has no answer of its own, so the turn stays where it is. It may come after the query's end."""
        if isinstance(event.message, C_CANCEL_RQ):
            if not self.is_worklist_context(event.message.context_id):
                self.end(ProtocolError(_NOT_PROVIDED))
        elif self.is_querying:
            self.end(ProtocolError("it made a request before its query was answered"))
        else:
            self.our_turn.set()

    def _begin(self) -> None:
        self._begin_by = None
        if self.incoming and not self._has_begun:
            self._has_begun = True
            notify(self.services.on_begin, self.incoming.arrival())

    def _pass_control(self, kind: int, content: bytes) -> bytes:
        if kind == RELEASE and self.is_querying:
            raise ProtocolError("it released the association before its query was answered")
        if kind == ASSOCIATE and self._greet_by:
            self._titles = content[4:36]
            self.offers_version_1 = bool(int.from_bytes(content[:2]) & 1)
        self.our_turn.set()
        return super()._pass_control(kind, content)

    def _pass_fragment(self, context_id: int, flags: int, piece: memoryview) -> bytes:
        message = self.assoc.dimse.message
        commands_context = message.context_id if message else None  # Known once the command is whole.
        if bool(flags & COMMAND) != (commands_context is None):
            raise ProtocolError("a command and its data set are out of order")
        if commands_context not in (None, context_id):  # Its transfer syntax would be in doubt.
            raise ProtocolError("a message changes its presentation context")
        if self.incoming:
            if not self.incoming.size:
                self._begin_by = time.monotonic() + _HEADER_SECONDS
            self.incoming.write(piece)
            return b""
        size = self._message_bytes + len(piece)
        if size > (_LARGEST_COMMAND if flags & COMMAND else LARGEST_MESSAGE):
            raise ProtocolError("a message is too long")
        self._message_bytes = 0 if flags & LAST else size
        return bytes(piece)

    def _receive(self) -> bytes:
        if self._greet_by:
            if not self._hears_by(self._greet_by):
                raise TimeoutError
            self.connection.settimeout(max(self._greet_by - time.monotonic(), 0.001))  # A TLS record may trickle too.
        if self.incoming and self._begin_by and (self.incoming.has_header() or not self._hears_by(self._begin_by)):
            self._begin()
        return super()._receive()

    def _hears_by(self, deadline: float) -> bool:
        seconds = deadline - time.monotonic()
        return seconds > 0 and self._hears_within(seconds)

    def _hears_within(self, seconds: float) -> bool:
        waiting = select.poll()
        waiting.register(self.connection, select.POLLIN)
        return bool(waiting.poll(1000 * seconds))


class _Requests(DIMSEServiceProvider):
    """Ends the association on a request that pynetdicom would fail on or leave unanswered."""

    def __init__(self, acceptor: pynetdicom.association.Association, caller: Connection) -> None:
        super().__init__(acceptor)
        self._caller = caller

    def receive_primitive(self, primitive: P_DATA) -> None:
        try:
            super().receive_primitive(primitive)
            if isinstance(self.message, C_STORE_RQ) and not self._caller.incoming:
                self._expect_object(self.message)
        except ProtocolError as error:
            self._caller.end(error)
        except Exception:  # noqa: BLE001 - pydicom raises a dozen types on damaged input, and they quote values
            self._caller.end(ProtocolError("a command is malformed"))
        if not self._caller.is_querying:
            self.cancel_req.clear()  # The query that it was meant for has ended.

    def send_msg(self, primitive: Any, context_id: int) -> None:
        if isinstance(primitive, C_FIND) and primitive.Status in PENDING:
            self._caller.expect_match()
        super().send_msg(primitive, context_id)

    def get_msg(self, block: bool = False) -> Any:
        self._caller.our_turn.wait(timeout=1)
        context_id, request = super().get_msg(block)
        if request is None or (isinstance(request, C_STORE | C_ECHO | N_ACTION) and request.is_valid_request):
            return context_id, request
        is_query = isinstance(request, C_FIND) and request.AffectedSOPClassUID == MODALITY_WORKLIST
        if is_query and request.is_valid_request and self._caller.is_worklist_context(context_id):
            return context_id, request
        self._caller.end(ProtocolError(_NOT_PROVIDED))
        return None, None

    def _expect_object(self, message: C_STORE_RQ) -> None:
        command = message.command_set
        sop_class, sop_instance = text(command, "AffectedSOPClassUID"), text(command, "AffectedSOPInstanceUID")
        context = next((one for one in self.assoc.accepted_contexts if one.context_id == message.context_id), None)
        syntax = context.transfer_syntax[0] if context else uid.ImplicitVRLittleEndian
        self._caller.expect_object(sop_class, sop_instance, syntax)
        if context is None or not is_storage_class(context.abstract_syntax):
            raise ProtocolError("it used a presentation context that was not accepted for storage")
        # pynetdicom drops a request in which one of these is missing or illegal, though its object may be sound.
        command.AffectedSOPClassUID = context.abstract_syntax
        command.AffectedSOPInstanceUID = legal_text(sop_instance.encode()).decode()
        command.Priority = 0


def _on_store(event: Event, caller: Connection) -> Dataset:
    if not caller.incoming:  # The request declared no data set.
        request: Any = event.request
        caller.expect_object(request.AffectedSOPClassUID, request.AffectedSOPInstanceUID, event.context.transfer_syntax)
    answer = Dataset()
    try:
        with caller.storing:
            _hand_over(caller)
    except OutOfResourcesError as error:
        answer.Status, cause = _OUT_OF_RESOURCES, str(error)
    except (CannotUnderstandError, DicomError) as error:
        answer.Status, cause = _CANNOT_UNDERSTAND, str(error)
    except Exception as error:  # noqa: BLE001 - whatever went wrong, the sender must keep the object and retry
        log_failure(log, error)
        answer.Status, cause = _OUT_OF_RESOURCES, "the object could not be stored"
    else:
        answer.Status = _SUCCESS
        return answer
    association = caller.association
    log.warning("Refused an object from %r at %s: %s", association.calling_ae_title, association.host, cause)
    answer.ErrorComment = cause.encode("ascii", "replace").decode().replace("\\", "/")[:64]
    return answer


def _hand_over(caller: Connection) -> None:
    services = caller.services
    incoming = caller.take_object()
    assert incoming
    with services.space.reserve(incoming.memory_to_store()):
        try:
            received = incoming.finish()
        except (CannotUnderstandError, OutOfResourcesError, MemoryError) as error:
            notify(services.on_loss, incoming.arrival(), str(error) or "there is not enough memory")
            raise
        services.on_store(received)


def _on_query(event: Event, caller: Connection) -> Iterator[Response]:
    assert caller.services.worklist  # Or else the context would not have been accepted.
    caller.is_querying = True
    return answer_query(event, caller.association, caller.services.worklist)


def _on_commitment_result(event: Event, caller: Connection) -> tuple[int, None]:
    on_commitment = caller.services.on_commitment
    if not on_commitment or event.context.abstract_syntax != STORAGE_COMMITMENT:
        return _PROCESSING_FAILURE, None
    try:
        on_commitment(caller.association, event.event_information)
    except CannotUnderstandError:
        return _INVALID_ARGUMENT, None
    except Exception as error:  # noqa: BLE001 - the PACS is owed an answer
        log_failure(log, error)
        return _PROCESSING_FAILURE, None
    return _SUCCESS, None
