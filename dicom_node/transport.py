"""The socket under pynetdicom, for the listener and the sender.

pynetdicom has no setting or event for any of the following, so its `AssociationSocket` is subclassed:

- It reads a PDU of any length into memory, 4 KiB at a time.
- It waits for ever on a peer that stops in the middle of a PDU.
- It refuses an A-ASSOCIATE-RQ or -AC with an item that a device has filled in wrongly.
- It only logs why a connection ended.

The subclass relies on how pynetdicom calls it, so `pyproject.toml` pins pynetdicom's minor version.
"""

import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import suppress

from pynetdicom import _config
from pynetdicom.association import Association
from pynetdicom.transport import AddressInformation, AssociationSocket

from dicom_node.errors import ProtocolError
from dicom_node.pdus import (
    A_ABORT,
    A_ASSOCIATE_AC,
    A_ASSOCIATE_RJ,
    A_ASSOCIATE_RQ,
    COMMAND,
    LARGEST_PDU,
    LAST_FRAGMENT,
    P_DATA_TF,
    PDU_HEADER,
    PDV_HEADER,
    encode_pdu,
    rejection_reason,
    tidy_association_pdu,
)
from dicom_node.tls import describe_failure

# Despite its underscore, `_config` is where pynetdicom documents its settings. By default it describes every message
# for its log, with the patient's details in each query and match.
_config.LOG_HANDLER_LEVEL = "none"
_config.LOG_REQUEST_IDENTIFIERS = False
_config.LOG_RESPONSE_IDENTIFIERS = False

_READ_BYTES = 2**18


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
        self.fault: OSError | None = None  # What ended the connection.
        self._received = memoryview(b"")  # Bytes from the peer that have not been parsed yet.
        self._prepared = bytearray()  # The rest of the PDU that pynetdicom is reading.
        self._pdus = self._read_pdus()
        self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each object stalls for 40 ms.

    @property
    def connection(self) -> socket.socket:
        """The open socket. Raises ConnectionError once pynetdicom has closed it."""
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
        if self.fault is None:
            return ""
        return self.fault.strerror or str(self.fault)

    @property
    def ready(self) -> bool:
        """Whether there is something for `recv` to read."""
        return bool(self._received) or super().ready

    def recv(self, nr_bytes: int) -> bytearray:
        """Return the next bytes of the current PDU, or else the first of the next. Raises OSError."""
        if not self._prepared:
            self._prepare()
        taken = self._prepared[:nr_bytes]
        del self._prepared[:nr_bytes]
        return taken

    def end(self, fault: OSError) -> None:
        """Hang up, with an A-ABORT if the peer is still there. This never raises, nor waits."""
        self.fault = self.fault or fault
        if isinstance(fault, ProtocolError | TimeoutError):
            with suppress(OSError):
                self.connection.setblocking(False)
                self.connection.send(encode_pdu(A_ABORT, bytes(4)))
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
        """Yield the PDUs that pynetdicom is to read."""
        while True:
            pdu_type, length = PDU_HEADER.unpack(self._read(PDU_HEADER.size))
            if pdu_type == P_DATA_TF:
                yield from self._read_pdvs(length)
            elif not A_ASSOCIATE_RQ <= pdu_type <= A_ABORT or length > LARGEST_PDU:
                raise ProtocolError("what it sent is not DICOM")
            else:
                yield self._pass_control_pdu(pdu_type, self._read(length))

    def _pass_control_pdu(self, pdu_type: int, content: bytes) -> bytes:
        """Return the PDU that pynetdicom gets in place of one that opens, releases or ends the association."""
        if pdu_type == A_ABORT:
            raise ConnectionAbortedError("it aborted the association")
        if pdu_type == A_ASSOCIATE_RJ:
            raise ConnectionRefusedError(f"the association was rejected: {rejection_reason(content)}")
        if pdu_type in (A_ASSOCIATE_RQ, A_ASSOCIATE_AC):
            return encode_pdu(pdu_type, tidy_association_pdu(content, is_acceptance=pdu_type == A_ASSOCIATE_AC))
        return encode_pdu(pdu_type, bytes(4))  # An A-RELEASE-RQ or -RP holds only four reserved bytes.

    def _read_pdvs(self, left_in_pdu: int) -> Iterator[bytes]:
        """Read the presentation data values of one P-DATA-TF, and yield small PDUs in their place."""
        while left_in_pdu:
            length, context_id, flags = PDV_HEADER.unpack(self._read(PDV_HEADER.size))
            fragment_length = length - 2  # The length counts the context ID and the flags too.
            left_in_pdu -= PDV_HEADER.size + fragment_length
            if fragment_length < 0 or left_in_pdu < 0:
                raise ProtocolError("a fragment does not fit its PDU")
            yield from self._read_fragment(context_id, flags, fragment_length)

    def _read_fragment(self, context_id: int, flags: int, left: int) -> Iterator[bytes]:
        """Read one fragment in pieces, as they arrive. Only its final piece keeps the mark of a last fragment."""
        pieces = self._pieces(left) if left else [memoryview(b"")]
        for piece in pieces:
            left -= len(piece)
            piece_flags = flags & COMMAND if left else flags
            passed = self._pass_fragment(context_id, piece_flags, piece)
            if passed or piece_flags & LAST_FRAGMENT:
                yield encode_pdu(P_DATA_TF, PDV_HEADER.pack(2 + len(passed), context_id, piece_flags) + passed)

    def _pass_fragment(self, context_id: int, flags: int, piece: memoryview) -> bytes:
        """Return what pynetdicom gets of a piece of a command or data set."""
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
            piece = self._received[:size]
            self._received = self._received[size:]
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
