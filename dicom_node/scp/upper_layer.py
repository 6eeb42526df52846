"""The acceptor's side of the DICOM upper layer (PS3.8), on one blocking socket.

pynetdicom's acceptor is not used: it runs two threads for each association, which wake every millisecond even when
idle, and copies each PDU six times.
"""

import socket
import struct
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress

from dicom_node.errors import ProtocolError
from dicom_node.scp.negotiation import Context, Proposal
from dicom_node.transport import MAX_PDU_BYTES, receive_some

Rejection = tuple[int, int, int]
"""The result, source and reason of an A-ASSOCIATE-RJ."""

_PDU = struct.Struct(">BxL")  # Type and length.
_FRAGMENT = struct.Struct(">LBB")  # Length, which counts the other two; presentation context; flags.
_ASSOCIATE, _ACCEPT, _REJECT, _DATA, _RELEASE, _RELEASED, _ABORT = range(1, 8)
_COMMAND, _LAST = 1, 2
_VERSION_UNKNOWN: Rejection = (1, 2, 2)
_READ_BYTES = 2**18


class Ended(ConnectionError):
    """The caller has released or aborted the association, or has gone."""


class Link:
    """For one thread. Any method may raise OSError, after which the association is over."""

    def __init__(self, connection: socket.socket) -> None:
        self.heard_at = time.monotonic()
        self._connection = connection
        self._unread = memoryview(b"")
        self._left_in_pdu = 0
        self._callers_pdu_bytes = 0
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def read_proposal(self, deadline: float) -> Proposal:
        """All of it must come by `deadline` on the monotonic clock, however it trickles."""
        kind, size = _PDU.unpack(self._read(_PDU.size, deadline))
        if kind != _ASSOCIATE or size > MAX_PDU_BYTES:
            raise Ended
        proposal = Proposal(self._read(size, deadline))
        if not proposal.is_known_version:
            self.reject(_VERSION_UNKNOWN)
            raise Ended
        return proposal

    def reject(self, reason: Rejection) -> None:
        self._connection.sendall(_pdu(_REJECT, bytes([0, *reason])))

    def accept(
        self, proposal: Proposal, supported: Mapping[str, Collection[str]], idle_seconds: float
    ) -> dict[int, Context]:
        accepted, answer = proposal.answer(supported)
        self._callers_pdu_bytes = proposal.max_pdu_bytes
        self._connection.settimeout(idle_seconds)
        self._connection.sendall(_pdu(_ACCEPT, answer))
        return accepted

    def read_command(self, write: Callable[[memoryview], object]) -> int:
        """Pass on the next command as it arrives, and return the id of its presentation context."""
        return self._read_fragments(_COMMAND, None, write)

    def read_data_set(self, context_id: int, write: Callable[[memoryview], object]) -> None:
        self._read_fragments(0, context_id, write)

    def send_command(self, context_id: int, command: bytes) -> None:
        room, pdus = max(self._callers_pdu_bytes - _FRAGMENT.size, 2) // 2 * 2, []  # A fragment's length is even.
        for start in range(0, len(command), room):
            part = command[start : start + room]
            flags = _COMMAND | (_LAST if start + room >= len(command) else 0)
            pdus.append(_pdu(_DATA, _FRAGMENT.pack(2 + len(part), context_id, flags) + part))
        self._connection.sendall(b"".join(pdus))

    def abort(self) -> None:
        """Never raises, nor waits for a caller that has stopped reading."""
        with suppress(OSError):
            self._connection.setblocking(False)
            self._connection.send(_pdu(_ABORT, bytes(4)))

    def _read_fragments(self, wanted: int, context_id: int | None, write: Callable[[memoryview], object]) -> int:
        while True:
            while not self._left_in_pdu:
                self._left_in_pdu = self._next_data_pdu()
            length, named, flags = _FRAGMENT.unpack(self._read(_FRAGMENT.size))
            self._left_in_pdu -= 4 + length
            if length < 2 or self._left_in_pdu < 0:
                raise ProtocolError("a fragment does not fit its PDU")
            if flags & _COMMAND != wanted:
                raise ProtocolError("a command and its data set are out of order")
            if context_id not in (None, named):  # Its transfer syntax would be in doubt.
                raise ProtocolError("a message changes its presentation context")
            context_id = named
            for piece in self._pieces(length - 2):
                write(piece)
            if flags & _LAST:
                return context_id

    def _next_data_pdu(self) -> int:
        """Its length. Some senders overrun the size that was agreed, which does no harm, as no PDU is held whole."""
        kind, size = _PDU.unpack(self._read(_PDU.size))
        if kind == _DATA:
            return size
        if kind == _RELEASE:
            self._read(min(size, 4))
            self._connection.sendall(_pdu(_RELEASED, bytes(4)))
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
                self.heard_at = time.monotonic()
            piece, self._unread = self._unread[:size], self._unread[size:]
            size -= len(piece)
            yield piece


def _pdu(kind: int, content: bytes) -> bytes:
    return _PDU.pack(kind, len(content)) + content
