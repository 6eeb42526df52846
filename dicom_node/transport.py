"""Socket and application-entity settings shared by the listener and the sender."""

import socket
from contextlib import suppress
from functools import partial

from pynetdicom import AE
from pynetdicom.association import Association

from dicom_node.addresses import checked_ae_title
from dicom_node.conformance import IMPLEMENTATION_CLASS_UID, IMPLEMENTATION_VERSION_NAME

MAX_PDU_BYTES = 2**20
# Some senders overrun the PDU size that was agreed. Past this, the length field is taken for noise.
_LARGEST_READ = 64 * MAX_PDU_BYTES


def application_entity(ae_title: str) -> AE:
    entity = AE(checked_ae_title(ae_title))
    entity.maximum_pdu_size = MAX_PDU_BYTES
    entity.implementation_class_uid = IMPLEMENTATION_CLASS_UID
    entity.implementation_version_name = IMPLEMENTATION_VERSION_NAME
    return entity


def tune(association: Association, stall_seconds: float) -> None:
    """Prepare the socket of an association that we have opened.

    pynetdicom leaves Nagle's algorithm on, which stalls each object for 40 ms; reads 4 KiB at a time; and blocks
    for ever, whatever its timeouts, on a peer that stops in the middle of a PDU.
    """
    wrapper = association.dul.socket
    assert wrapper is not None and wrapper.socket is not None
    wrapper.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    wrapper.socket.settimeout(stall_seconds)
    wrapper.recv = partial(_receive, wrapper.socket)  # type: ignore[method-assign]


def hang_up(association: Association) -> None:
    """End an association from any thread. Unlike an A-ABORT, this does not wait on a peer that has stalled."""
    wrapper = association.dul.socket
    if wrapper and wrapper.socket:
        cut_off(wrapper.socket)


def cut_off(connection: socket.socket) -> None:
    """Wake whichever thread is using the connection, and end it."""
    with suppress(OSError):
        socket.socket.shutdown(connection, socket.SHUT_RDWR)  # A TLS socket's own first turns encryption off.


def receive_some(connection: socket.socket, most: int) -> bytes:
    if hasattr(socket, "TCP_QUICKACK"):
        # The peer may have Nagle's algorithm on, and then waits for each acknowledgement that we delay.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
    return connection.recv(most)


def _receive(connection: socket.socket, size: int) -> bytearray:
    if size > _LARGEST_READ:
        raise ConnectionError("the PDU is too long")
    data = bytearray()
    while len(data) < size and (chunk := receive_some(connection, min(size - len(data), MAX_PDU_BYTES))):
        data += chunk
    return data
