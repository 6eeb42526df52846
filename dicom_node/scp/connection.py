"""One caller's connection to the listener, which tracks each object from its first byte.

pynetdicom runs the association, but its events tell of an object only once it is whole. An image that is cut off
would leave no trace, and its exam could be called routine. It would also read ahead without limit, and poll on two
threads. So its socket and its DIMSE provider are subclassed: objects go to an `Incoming`, and the two ends take turns.
"""

import logging
import select
import socket
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Any

import pynetdicom.association
from pydicom import uid
from pynetdicom import evt
from pynetdicom.dimse import DIMSEServiceProvider
from pynetdicom.dimse_messages import C_CANCEL_RQ, C_STORE_RQ
from pynetdicom.dimse_primitives import C_ECHO, C_FIND, C_STORE, N_ACTION
from pynetdicom.events import Event
from pynetdicom.pdu_primitives import P_DATA

from dicom_node.conformance import MODALITY_WORKLIST, is_storage_class
from dicom_node.errors import ProtocolError
from dicom_node.objects.dataset import text
from dicom_node.pdus import (
    A_ASSOCIATE_AC,
    A_ASSOCIATE_RQ,
    A_RELEASE_RQ,
    AE_TITLES,
    COMMAND,
    LAST_FRAGMENT,
    PDU_HEADER,
    ends_command_or_data_set,
    legal_text,
)
from dicom_node.scp.arrival import Association, Incoming, SharedSpace
from dicom_node.scp.callbacks import Callbacks, notify
from dicom_node.scp.worklist import PENDING
from dicom_node.transport import PeerSocket

log = logging.getLogger(__name__)

_LARGEST_COMMAND = 2**15  # A real one has some 200 bytes.
LARGEST_MESSAGE = 2**20  # Other than an object. A commitment result for 2,000 images is a quarter of this.
_POLLING_SECONDS = 0.02  # pynetdicom looks for the answer every millisecond. A slower store is waited for.
_HEADER_SECONDS = 0.1  # How long `on_begin` waits for the rest of an object's header.
_MOST_UNSENT = 32  # Parts of worklist matches. pynetdicom reads a cancellation only when it has nothing to send.
_NOT_PROVIDED = "it asked for an operation that this node does not provide"


class Connection(PeerSocket):
    """One caller's socket. It is read only when no request awaits its answer, so requests are handled one by one.

    The exception is a query, which its caller may cancel while the matches are being sent.
    """

    association: Association
    """Set when the caller is admitted."""

    def __init__(
        self,
        acceptor: pynetdicom.association.Association,
        connection: socket.socket,
        callbacks: Callbacks,
        space: SharedSpace,
    ) -> None:
        super().__init__(acceptor, connection)
        self.callbacks = callbacks
        self.space = space
        self.offers_version_1 = False
        self.our_turn = threading.Event()  # It is set while a request awaits its response.
        self.storing = threading.Lock()  # It is held while the application stores an object.
        self.incoming: Incoming | None = None
        self.is_querying = False
        self._unsent: deque[str] = deque()  # The commands and identifiers of matches that pynetdicom has yet to send.
        self._has_begun = False  # The application has heard of the incoming object.
        self._header_deadline: float | None = None  # When it hears of it, even if the header is not whole.
        self._request_deadline: float | None = None  # It is set only while the A-ASSOCIATE-RQ is awaited.
        self._ae_titles = b""
        self._message_bytes = 0
        acceptor.set_socket(self)
        acceptor.dimse = _RequestFilter(acceptor, self)
        acceptor.bind(evt.EVT_DIMSE_RECV, self._on_message)

    def read_associate_request(self, deadline: float, idle_seconds: float) -> None:
        """Read the A-ASSOCIATE-RQ, all of which must come by `deadline`, however it trickles.

        Afterwards either `fault` is set, or the request is ready for pynetdicom.
        """
        self._request_deadline = deadline
        with suppress(OSError):
            self._prepare()
            self.connection.settimeout(idle_seconds)
        self._request_deadline = None
        if not self._ae_titles:
            self.end(ProtocolError("it did not begin with an association request"))

    @property
    def ready(self) -> bool:
        """Whether pynetdicom should read. In the caller's turn it has nothing to send, so it may block in `recv`."""
        if time.monotonic() - self.heard_at > _POLLING_SECONDS:
            with self.storing:  # Sleep through a slow store, where pynetdicom would poll.
                pass
        if self.is_querying and (self._received or self._hears_within(0)):
            return True
        return bool(self._prepared or self.fault) or not self.our_turn.is_set()

    def send(self, bytestream: bytes) -> None:
        """Send one PDU. The last of an answer gives the turn back to the caller."""
        pdu_type = bytestream[0]
        if pdu_type == A_ASSOCIATE_AC:  # The titles must go back exactly as they came.
            bytestream = bytestream[: AE_TITLES.start] + self._ae_titles + bytestream[AE_TITLES.stop :]
        ends_a_part = ends_command_or_data_set(bytestream)
        if ends_a_part and self._unsent:
            self._unsent.popleft()
        elif ends_a_part or pdu_type == A_ASSOCIATE_AC:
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
        self.incoming = Incoming(self.space, self.association, sop_class, sop_instance, syntax)
        self._has_begun = False

    def take_object(self) -> Incoming | None:
        """Return the object that was arriving, if any. The application is then owed `on_store` or `on_loss`."""
        self._begin()
        incoming = self.incoming
        self.incoming = None
        return incoming

    def abandon_object(self, why: str) -> None:
        """Report the object that was arriving when the association ended, if there was one."""
        incoming = self.take_object()
        if incoming:
            incoming.close()
            title = self.association.calling_ae_title
            host = self.association.host
            log.warning("An object from %r at %s was cut short: %s", title, host, why)
            notify(self.callbacks.on_loss, incoming.arrival(), f"the transfer was cut short: {why}")

    def _on_message(self, event: Event) -> None:
        """Take the turn when a request is whole.

        A C-CANCEL has no response of its own, so the turn stays where it is. It may come after the query's end.
        """
        if isinstance(event.message, C_CANCEL_RQ):
            if not self.is_worklist_context(event.message.context_id):
                self.end(ProtocolError(_NOT_PROVIDED))
        elif self.is_querying:
            self.end(ProtocolError("it made a request before its query was answered"))
        else:
            self.our_turn.set()

    def _begin(self) -> None:
        """Tell the application, once, that an object has begun to arrive."""
        self._header_deadline = None
        if self.incoming and not self._has_begun:
            self._has_begun = True
            notify(self.callbacks.on_begin, self.incoming.arrival())

    def _pass_control_pdu(self, pdu_type: int, content: bytes) -> bytes:
        if pdu_type == A_RELEASE_RQ and self.is_querying:
            raise ProtocolError("it released the association before its query was answered")
        if pdu_type == A_ASSOCIATE_RQ and self._request_deadline:
            self._ae_titles = content[AE_TITLES.start - PDU_HEADER.size : AE_TITLES.stop - PDU_HEADER.size]
            protocol_versions = int.from_bytes(content[:2])  # One bit for each.
            self.offers_version_1 = bool(protocol_versions & 1)
        self.our_turn.set()
        return super()._pass_control_pdu(pdu_type, content)

    def _pass_fragment(self, context_id: int, flags: int, piece: memoryview) -> bytes:
        """Write an object's data set to `incoming`, and pass any other fragment on to pynetdicom."""
        message = self.assoc.dimse.message
        commands_context = message.context_id if message else None  # Known once the command is whole.
        is_command_expected = commands_context is None
        if bool(flags & COMMAND) != is_command_expected:
            raise ProtocolError("a command and its data set are out of order")
        if commands_context not in (None, context_id):  # Its transfer syntax would be in doubt.
            raise ProtocolError("a message changes its presentation context")
        if self.incoming:
            if not self.incoming.size:
                self._header_deadline = time.monotonic() + _HEADER_SECONDS
            self.incoming.write(piece)
            return b""
        size = self._message_bytes + len(piece)
        limit = _LARGEST_COMMAND if flags & COMMAND else LARGEST_MESSAGE
        if size > limit:
            raise ProtocolError("a message is too long")
        self._message_bytes = 0 if flags & LAST_FRAGMENT else size
        return bytes(piece)

    def _receive(self) -> bytes:
        if self._request_deadline:
            if not self._hears_by(self._request_deadline):
                raise TimeoutError
            seconds_left = self._request_deadline - time.monotonic()
            self.connection.settimeout(max(seconds_left, 0.001))  # A TLS record may trickle too.
        if self.incoming and self._header_deadline:
            is_more_of_header_coming = not self.incoming.has_header() and self._hears_by(self._header_deadline)
            if not is_more_of_header_coming:
                self._begin()
        return super()._receive()

    def _hears_by(self, deadline: float) -> bool:
        seconds = deadline - time.monotonic()
        return seconds > 0 and self._hears_within(seconds)

    def _hears_within(self, seconds: float) -> bool:
        """Whether the caller sends anything within so many seconds."""
        waiting = select.poll()
        waiting.register(self.connection, select.POLLIN)
        return bool(waiting.poll(1000 * seconds))


class _RequestFilter(DIMSEServiceProvider):
    """Sees each command before pynetdicom acts on it.

    It makes ready for an object as soon as its C-STORE-RQ is whole, which no event of pynetdicom's marks. It also ends
    the association on a request that pynetdicom would fail on or leave unanswered.
    """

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
        self._caller.our_turn.wait(timeout=1)  # Otherwise pynetdicom would poll an idle association every millisecond.
        context_id, request = super().get_msg(block)
        if request is None or self._is_provided(context_id, request):
            return context_id, request
        self._caller.end(ProtocolError(_NOT_PROVIDED))
        return None, None

    def _is_provided(self, context_id: int | None, request: object) -> bool:
        """Whether a request is valid, and for a service that this node provides."""
        if isinstance(request, C_STORE | C_ECHO | N_ACTION):
            return request.is_valid_request
        if isinstance(request, C_FIND) and request.AffectedSOPClassUID == MODALITY_WORKLIST:
            return request.is_valid_request and self._caller.is_worklist_context(context_id)
        return False

    def _expect_object(self, message: C_STORE_RQ) -> None:
        command = message.command_set
        sop_class = text(command, "AffectedSOPClassUID")
        sop_instance = text(command, "AffectedSOPInstanceUID")
        context = next((one for one in self.assoc.accepted_contexts if one.context_id == message.context_id), None)
        syntax = context.transfer_syntax[0] if context else uid.ImplicitVRLittleEndian
        self._caller.expect_object(sop_class, sop_instance, syntax)
        if context is None or not is_storage_class(context.abstract_syntax):
            raise ProtocolError("it used a presentation context that was not accepted for storage")
        # pynetdicom drops a request in which one of these is missing or illegal, though its object may be sound.
        command.AffectedSOPClassUID = context.abstract_syntax
        command.AffectedSOPInstanceUID = legal_text(sop_instance.encode()).decode()
        command.Priority = 0
