"""The socket under pynetdicom, for the listener and the sender.

pynetdicom's own reads a PDU of any length into memory, 4 KiB at a time, waits for ever on a peer that stops in the
middle of one, and passes on negotiation items that devices fill in wrongly and pynetdicom then refuses.
"""

import re
import socket
import ssl
import struct
import time
from collections.abc import Iterator
from contextlib import suppress

from pynetdicom import AE, _config
from pynetdicom.association import Association
from pynetdicom.pdu import A_ASSOCIATE_RJ
from pynetdicom.transport import AddressInformation, AssociationSocket

from dicom_node.conformance import (
    IMPLEMENTATION_CLASS_UID,
    IMPLEMENTATION_VERSION_NAME,
    STORAGE_COMMITMENT,
    is_storage_class,
)
from dicom_node.errors import ProtocolError
from dicom_node.tls import describe_failure

_config.LOG_HANDLER_LEVEL = "none"  # The documented setting that stops it from describing every message.
_config.LOG_REQUEST_IDENTIFIERS = _config.LOG_RESPONSE_IDENTIFIERS = False  # These do so for a query and its matches.

# PS3.8, section 9.3.
ASSOCIATE, ACCEPT, REJECT, DATA, RELEASE, RELEASED, ABORT = range(1, 8)
COMMAND, LAST = 1, 2  # The flags of a fragment.
TITLES = slice(10, 42)  # Called, then calling, in an association request or its acceptance.
UNNAMED = "?"  # In place of an empty title or UID, which pynetdicom does not take.
_PDU = struct.Struct(">BxL")  # Type and length.
_FRAGMENT = struct.Struct(">LBB")  # Length, which counts the other two; presentation context; flags.
_ITEM = struct.Struct(">BxH")  # Type and length.
_START = struct.Struct(">H2x16s16s32x")  # Protocol version, called title and calling title.
_APPLICATION_CONTEXT, _PROPOSED, _RESULT, _CLASS, _SYNTAX = 0x10, 0x20, 0x21, 0x30, 0x40
_USER, _MAXIMUM_LENGTH, _ROLES = 0x50, 0x51, 0x54

_READ_BYTES = 2**18
_LARGEST_PDU = 2**20  # That is sent, or that is held whole.
_USUAL_PDU = 2**14  # For a peer that names no maximum.


def new_association(ae_title: str, mode: str) -> Association:
    """An association in which this node is the "acceptor" or the "requestor". It has no socket yet."""
    association = Association(AE(ae_title), mode)
    us = association.acceptor if association.is_acceptor else association.requestor
    us.ae_title = ae_title
    us.implementation_class_uid = IMPLEMENTATION_CLASS_UID
    us.implementation_version_name = IMPLEMENTATION_VERSION_NAME
    association.dul.daemon = True  # A peer that has stalled must not keep the process from ending.
    return association


def cut_off(connection: socket.socket | None) -> None:
    """End a connection from any thread, and wake the thread that is using it."""
    if connection:
        with suppress(OSError):
            socket.socket.shutdown(connection, socket.SHUT_RDWR)  # A TLS socket's own first turns encryption off.


class PeerSocket(AssociationSocket):
    """Gives pynetdicom small, well-formed PDUs of one fragment each, and keeps the cause when the connection ends."""

    def __init__(
        self,
        association: Association,
        connection: socket.socket | None = None,
        address: AddressInformation | None = None,
    ) -> None:
        super().__init__(association, connection, address)
        self.heard_at = time.monotonic()
        self.fault: OSError | None = None
        self._received = memoryview(b"")
        self._prepared = bytearray()
        self._pdus = self._read_pdus()
        self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each object stalls for 40 ms.
        association.set_socket(self)

    @property
    def connection(self) -> socket.socket:
        """Raises ConnectionError once pynetdicom has closed it."""
        if self.socket is None:
            raise ConnectionError("the connection is closed")
        return self.socket

    @property
    def cause(self) -> str:
        """Why the connection ended, in words that quote nothing that the peer sent. Empty if nothing went wrong."""
        if isinstance(self.fault, ssl.SSLError):
            return describe_failure(self.fault)
        if isinstance(self.fault, TimeoutError):
            return "it was silent for too long"
        return (self.fault.strerror or str(self.fault)) if self.fault else ""

    @property
    def ready(self) -> bool:
        """Whether there is something for `recv` to read."""
        return bool(self._received) or super().ready

    def recv(self, nr_bytes: int) -> bytearray:
        """The next bytes of the current PDU, or else the first of the next. Raises OSError."""
        if not self._prepared:
            self._prepare()
        taken = self._prepared[:nr_bytes]
        del self._prepared[:nr_bytes]
        return taken

    def end(self, fault: OSError) -> None:
        """Hang up, with an A-ABORT if the peer is still there. Never raises, nor waits."""
        self.fault = self.fault or fault
        if isinstance(fault, ProtocolError | TimeoutError):
            with suppress(OSError):
                self.connection.setblocking(False)
                self.connection.send(_pdu(ABORT, bytes(4)))
        cut_off(self.socket)

    def _prepare(self) -> None:
        if self.fault:
            raise ConnectionError("the connection is closed")
        try:
            self._prepared = bytearray(next(self._pdus))
        except OSError as error:
            self.end(error)
            raise

    def _read_pdus(self) -> Iterator[bytes]:
        while True:
            kind, size = _PDU.unpack(self._read(_PDU.size))
            if kind == DATA:
                yield from self._read_fragments(size)
            elif not ASSOCIATE <= kind <= ABORT or size > _LARGEST_PDU:
                raise ProtocolError("what it sent is not DICOM")
            else:
                yield self._pass_control(kind, self._read(size))

    def _pass_control(self, kind: int, content: bytes) -> bytes:
        """The PDU that pynetdicom gets for one that carries no message."""
        if kind == ABORT:
            raise ConnectionAbortedError("it aborted the association")
        if kind == REJECT:
            raise ConnectionRefusedError(f"the association was rejected: {_rejection(content)}")
        return _pdu(kind, _tidy_negotiation(content, kind == ACCEPT) if kind in (ASSOCIATE, ACCEPT) else bytes(4))

    def _read_fragments(self, left_in_pdu: int) -> Iterator[bytes]:
        while left_in_pdu:
            length, context_id, flags = _FRAGMENT.unpack(self._read(_FRAGMENT.size))
            left_in_pdu -= 4 + length
            if length < 2 or left_in_pdu < 0:
                raise ProtocolError("a fragment does not fit its PDU")
            left = length - 2
            for piece in self._pieces(left) if left else [memoryview(b"")]:
                left -= len(piece)
                own_flags = flags & COMMAND if left else flags
                passed = self._pass_fragment(context_id, own_flags, piece)
                if passed or own_flags & LAST:
                    yield _pdu(DATA, _FRAGMENT.pack(2 + len(passed), context_id, own_flags) + passed)

    def _pass_fragment(self, context_id: int, flags: int, piece: memoryview) -> bytes:
        """What pynetdicom gets of a piece of a command or data set."""
        return bytes(piece)

    def _read(self, size: int) -> bytes:
        content = bytearray()
        for piece in self._pieces(size):
            content += piece
        return bytes(content)

    def _pieces(self, size: int) -> Iterator[memoryview]:
        while size:
            if not self._received:
                self._received = memoryview(self._receive())
            piece, self._received = self._received[:size], self._received[size:]
            size -= len(piece)
            yield piece

    def _receive(self) -> bytes:
        if hasattr(socket, "TCP_QUICKACK"):
            # The peer may have Nagle's algorithm on, and then waits for each acknowledgement that we delay.
            self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        data = self.connection.recv(_READ_BYTES)
        if not data:
            raise ConnectionResetError("it closed the connection")
        self.heard_at = time.monotonic()
        return data


def legal_text(value: bytes) -> bytes:
    """A title or UID as pynetdicom takes it. Some devices end one as C ends a string, with anything after."""
    return re.sub(rb"[^ -~]|\\", b"?", value.partition(b"\0")[0]).strip()[:64] or UNNAMED.encode()


def _tidy_negotiation(content: bytes, is_acceptance: bool) -> bytes:
    """An association request or acceptance, with only what decides the outcome, and that in legal form."""
    if len(content) < _START.size:
        raise ProtocolError("its association PDU is malformed")
    _, called, calling = _START.unpack_from(content)
    contexts: dict[int, bytes] = {}
    maximum, roles = _USUAL_PDU, b""
    for kind, value in _items(content[_START.size :]):
        if kind in (_PROPOSED, _RESULT):
            if len(value) < 4 or value[0] % 2 == 0 or value[0] in contexts:
                raise ProtocolError("a presentation context has no odd id of its own")
            contexts[value[0]] = _tidy_context(kind, value)
        elif kind == _USER:
            maximum, roles = _user_information(value, is_acceptance)
    return b"".join(
        [
            _START.pack(1, legal_text(called).ljust(16), legal_text(calling).ljust(16)),
            _item(_APPLICATION_CONTEXT, b"1.2.840.10008.3.1.1.1"),
            *contexts.values(),
            _item(_USER, _item(_MAXIMUM_LENGTH, maximum.to_bytes(4)) + roles),
        ]
    )


def _tidy_context(kind: int, content: bytes) -> bytes:
    items = list(_items(content[4:]))
    tidied = bytes([content[0], 0, min(content[2], 4), 0])  # Its id and its result, of which 4 is the last refusal.
    if kind == _PROPOSED:
        tidied += _item(_CLASS, legal_text(dict(items).get(_CLASS, b"")))
    syntaxes = [value for item, value in items if item == _SYNTAX]
    for syntax in syntaxes[:256] or [b""]:
        tidied += _item(_SYNTAX, legal_text(syntax))
    return _item(kind, tidied)


def _user_information(content: bytes, is_acceptance: bool) -> tuple[int, bytes]:
    """The length of the PDUs to send, and the items that select roles: for a C-GET, or a commitment's result."""
    maximum = _USUAL_PDU
    roles: dict[bytes, bytes] = {}
    for kind, value in _items(content):
        if kind == _MAXIMUM_LENGTH:
            maximum = int.from_bytes(value[:4]) or _LARGEST_PDU  # 0 means no limit.
        elif kind == _ROLES and any(value[-2:]):
            sop_class = legal_text(value[2:-2])
            named = sop_class.decode()
            has_roles = is_storage_class(named) if is_acceptance else named == STORAGE_COMMITMENT
            if has_roles:
                roles[sop_class] = _item(_ROLES, len(sop_class).to_bytes(2) + sop_class + bytes(map(bool, value[-2:])))
    return max(8, min(maximum, _LARGEST_PDU)) // 2 * 2, b"".join(roles.values())  # A fragment's length must be even.


def _rejection(content: bytes) -> str:
    rejection = A_ASSOCIATE_RJ()
    try:
        rejection.decode(_pdu(REJECT, content))
        return rejection.reason_str
    except (ValueError, struct.error):
        return "No reason given"


def _items(content: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at + _ITEM.size <= len(content):
        kind, length = _ITEM.unpack_from(content, at)
        at += _ITEM.size + length
        if at > len(content):
            raise ProtocolError("its association PDU is malformed")
        yield kind, content[at - length : at]


def _item(kind: int, value: bytes) -> bytes:
    return _ITEM.pack(kind, len(value)) + value


def _pdu(kind: int, content: bytes) -> bytes:
    return _PDU.pack(kind, len(content)) + content
