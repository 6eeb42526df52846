"""The acceptor's side of the DICOM upper layer (PS3.8), on one blocking socket.

pynetdicom reads and negotiates the association request. Its own acceptor is not used: that runs two threads for each
association, which wake every millisecond even when idle, and copies each PDU six times.
"""

import socket
import struct
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from pynetdicom.pdu import A_ABORT_RQ, A_ASSOCIATE_AC, A_ASSOCIATE_RJ, A_ASSOCIATE_RQ, A_RELEASE_RP
from pynetdicom.pdu_primitives import (
    A_ABORT,
    A_ASSOCIATE,
    ImplementationVersionNameNotification,
    SCP_SCU_RoleSelectionNegotiation,
)
from pynetdicom.presentation import PresentationContext, negotiate_as_acceptor

from dicom_node.conformance import IMPLEMENTATION_CLASS_UID, IMPLEMENTATION_VERSION_NAME
from dicom_node.transport import MAX_PDU_BYTES, receive_some

Rejection = tuple[int, int, int]
"""The result, source and reason of an A-ASSOCIATE-RJ."""

_PDU = struct.Struct(">BxL")  # Type and length.
_FRAGMENT = struct.Struct(">LBB")  # Length, which counts the other two; presentation context; flags.
_ASSOCIATE, _DATA, _RELEASE, _ABORT = 1, 4, 5, 7
_COMMAND, _LAST = 1, 2
_VERSION_UNKNOWN: Rejection = (1, 2, 2)
_APPLICATION_CONTEXT = "1.2.840.10008.3.1.1.1"
_READ_BYTES = 2**18


class Ended(ConnectionError):
    """The caller has released or aborted the association, or has gone."""


class ProtocolError(ConnectionError):
    """The caller has sent what DICOM does not allow here. The message quotes none of it."""


class Link:
    """For one thread. Any method may raise OSError, after which the association is over."""

    def __init__(self, connection: socket.socket) -> None:
        self.heard_at = time.monotonic()
        self._connection = connection
        self._unread = memoryview(b"")
        self._left_in_pdu = 0
        self._callers_pdu_bytes = 0
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def read_request(self, seconds: float) -> A_ASSOCIATE:
        """The whole request must come within `seconds`, however it trickles."""
        deadline = time.monotonic() + seconds
        header = self._read(_PDU.size, deadline)
        kind, size = _PDU.unpack(header)
        if kind != _ASSOCIATE or size > MAX_PDU_BYTES:
            raise Ended
        content, pdu = header + self._read(size, deadline), A_ASSOCIATE_RQ()
        try:
            pdu.decode(content)
            request = pdu.to_primitive()
        except Exception:  # noqa: BLE001 - pynetdicom raises half a dozen types on a damaged PDU
            raise ProtocolError("its association request is malformed") from None
        if not all(one.abstract_syntax and one.transfer_syntax for one in request.presentation_context_definition_list):
            raise ProtocolError("a presentation context lacks its class or its transfer syntax")
        if not pdu.protocol_version & 1:
            self.reject(_VERSION_UNKNOWN)
            raise Ended
        return request

    def reject(self, reason: Rejection) -> None:
        pdu = A_ASSOCIATE_RJ()
        pdu.result, pdu.source, pdu.reason_diagnostic = reason
        self._connection.sendall(pdu.encode())

    def accept(
        self, request: A_ASSOCIATE, supported: Sequence[PresentationContext], idle_seconds: float
    ) -> list[PresentationContext]:
        """Returns each proposed context, with its result."""
        syntaxes = {context.abstract_syntax: context.transfer_syntax for context in supported}
        proposed = request.presentation_context_definition_list
        for context in proposed:  # Take the caller's first choice. pynetdicom would take ours, and make it transcode.
            usable = [
                syntax for syntax in context.transfer_syntax if syntax in syntaxes.get(context.abstract_syntax, ())
            ]
            context.transfer_syntax = [(usable or context.transfer_syntax)[0]]
        roles = {
            item.sop_class_uid: (item.scu_role, item.scp_role)
            for item in request.user_information
            if isinstance(item, SCP_SCU_RoleSelectionNegotiation) and item.sop_class_uid
        }
        contexts, granted = negotiate_as_acceptor(proposed, list(supported), roles)

        answer, version = A_ASSOCIATE(), ImplementationVersionNameNotification()
        answer.application_context_name = _APPLICATION_CONTEXT
        answer.calling_ae_title, answer.called_ae_title = request.calling_ae_title, request.called_ae_title
        answer.presentation_context_definition_results_list = contexts
        answer.maximum_length_received = MAX_PDU_BYTES
        answer.implementation_class_uid = IMPLEMENTATION_CLASS_UID
        version.implementation_version_name = IMPLEMENTATION_VERSION_NAME
        answer.user_information = [*answer.user_information, *granted, version]
        self._callers_pdu_bytes = request.maximum_length_received or MAX_PDU_BYTES
        self._connection.settimeout(idle_seconds)
        self._connection.sendall(A_ASSOCIATE_AC(answer).encode())
        return contexts

    def read_command(self, write: Callable[[memoryview], object]) -> int:
        """Pass on the next command as it arrives, and return the id of its presentation context."""
        return self._read_fragments(_COMMAND, write)

    def read_data_set(self, write: Callable[[memoryview], object]) -> None:
        self._read_fragments(0, write)

    def send_command(self, context_id: int, command: bytes) -> None:
        room, pdus = max(self._callers_pdu_bytes - _FRAGMENT.size, 2), []
        for start in range(0, len(command), room):
            part = command[start : start + room]
            flags = _COMMAND | (_LAST if start + room >= len(command) else 0)
            pdus += [
                _PDU.pack(_DATA, _FRAGMENT.size + len(part)),
                _FRAGMENT.pack(2 + len(part), context_id, flags),
                part,
            ]
        self._connection.sendall(b"".join(pdus))

    def abort(self) -> None:
        """Never raises, nor waits for a caller that has stopped reading."""
        abort = A_ABORT()
        abort.abort_source = 0
        with suppress(OSError):
            self._connection.setblocking(False)
            self._connection.send(A_ABORT_RQ(abort).encode())

    def _read_fragments(self, wanted: int, write: Callable[[memoryview], object]) -> int:
        while True:
            while not self._left_in_pdu:
                self._left_in_pdu = self._next_data_pdu()
            length, context_id, flags = _FRAGMENT.unpack(self._read(_FRAGMENT.size))
            self._left_in_pdu -= 4 + length
            if length < 2 or self._left_in_pdu < 0:
                raise ProtocolError("a fragment does not fit its PDU")
            if flags & _COMMAND != wanted:
                raise ProtocolError("a command and its data set are out of order")
            for piece in self._pieces(length - 2):
                write(piece)
            self.heard_at = time.monotonic()
            if flags & _LAST:
                return context_id

    def _next_data_pdu(self) -> int:
        """Its length. Some senders overrun the size that was agreed, which does no harm, as no PDU is held whole."""
        kind, size = _PDU.unpack(self._read(_PDU.size))
        if kind == _DATA:
            return size
        if kind == _RELEASE:
            self._read(min(size, 4))
            self._connection.sendall(A_RELEASE_RP().encode())
        elif kind != _ABORT:
            raise ProtocolError("it sent an unexpected PDU")
        raise Ended

    def _read(self, size: int, deadline: float | None = None) -> bytes:
        content = bytearray()
        for piece in self._pieces(size, deadline):
            content += piece
        return bytes(content)

    def _pieces(self, size: int, deadline: float | None = None) -> Iterator[memoryview]:
        while size:
            if not self._unread:
                if deadline is not None:
                    if (left := deadline - time.monotonic()) <= 0:
                        raise TimeoutError
                    self._connection.settimeout(left)
                self._unread = memoryview(receive_some(self._connection, _READ_BYTES))
                if not self._unread:
                    raise Ended
            piece, self._unread = self._unread[:size], self._unread[size:]
            size -= len(piece)
            yield piece
