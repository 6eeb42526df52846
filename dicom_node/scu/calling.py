"""Open an association with another node, or say why there is none."""

import ssl
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pydicom import Dataset
from pynetdicom import build_role
from pynetdicom.association import Association
from pynetdicom.dimse import DIMSEServiceProvider
from pynetdicom.events import Event
from pynetdicom.presentation import PresentationContext
from pynetdicom.status import STATUS_PENDING, code_to_category
from pynetdicom.transport import T_CONNECT, AddressInformation

from dicom_node.addresses import DicomNode, checked_ae_title
from dicom_node.errors import ProtocolError
from dicom_node.limits import MAX_OBJECT_BYTES
from dicom_node.scu.outcomes import Disposition, SendResult, Timeouts, outcome_of
from dicom_node.tls import describe_failure
from dicom_node.transport import LAST, PeerSocket, cut_off, new_association

LOST = SendResult(Disposition.RETRY, "the destination stopped answering")


class NoAssociationError(Exception):
    """There is no association, or it has ended. The message names the cause."""


@contextmanager
def associate(
    destination: DicomNode,
    contexts: list[PresentationContext],
    ae_title: str,
    timeouts: Timeouts,
    tls: ssl.SSLContext | None,
    handlers: Sequence[tuple[Any, Callable[[Event], Any]]] = (),
) -> Iterator[Association]:
    """An association that is released after the block. It may have no accepted context. Raises NoAssociationError."""
    association = new_association(checked_ae_title(ae_title), "requestor")
    association.dimse = _Responses(association)
    association.connection_timeout = timeouts.connect
    association.acse_timeout = timeouts.association
    association.dimse_timeout = timeouts.response
    association.network_timeout = timeouts.network
    association.acceptor.ae_title = destination.ae_title
    for index, context in enumerate(contexts):
        context.context_id = 2 * index + 1
    association.requestor.requested_contexts = contexts
    for sop_class in {context.abstract_syntax for context in contexts if context.scp_role}:  # For C-GET.
        association.requestor.add_negotiation_item(build_role(str(sop_class), scp_role=True))
    for event, handler in handlers:
        association.bind(event, handler)
    try:
        peer = _DestinationSocket(association, destination, tls)
    except OSError as error:
        raise NoAssociationError(f"cannot reach {destination.host}: {error.strerror}") from None
    try:
        association.request()
        if not (association.accepted_contexts or association.rejected_contexts):
            raise NoAssociationError(peer.why_unassociated())
        if association.is_established:
            association.start()
        try:
            yield association
        except NoAssociationError as error:
            raise NoAssociationError(f"{error}: {peer.cause}" if peer.fault else str(error)) from None
        association.release()
    finally:
        cut_off(peer.socket)  # Unlike an A-ABORT, this does not wait on a peer that has stalled.


def answered(response: Dataset) -> SendResult:
    """The response's ErrorComment is left out: a destination may quote the patient's details in it."""
    status = response.get("Status")
    return LOST if status is None else outcome_of(status)


def tls_fault(error: ssl.SSLError) -> str:
    """Why TLS failed with a destination."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"the destination's certificate is not trusted: {describe_failure(error)}"
    return f"TLS failed: {describe_failure(error)}"


class _Responses(DIMSEServiceProvider):
    """Keeps a response for the thread that sent its request.

    pynetdicom's own thread polls for messages, and on a busy machine it can be late to pause for a request. It would
    then discard the response, and the sender would wait out its timeout and send the object again.
    """

    def __init__(self, association: Association) -> None:
        super().__init__(association)
        self._lock = threading.Lock()
        self._awaits_response = False

    def send_msg(self, primitive: Any, context_id: int) -> None:
        if primitive.MessageIDBeingRespondedTo is None:
            with self._lock:
                self._awaits_response = True
        super().send_msg(primitive, context_id)

    def get_msg(self, block: bool = False) -> Any:
        if not block:  # Only pynetdicom's thread polls.
            with self._lock:
                if self._awaits_response:
                    return None, None
                return super().get_msg(block=False)
        context_id, message = super().get_msg(block=True)
        status = getattr(message, "Status", None)
        if status is not None and code_to_category(status) != STATUS_PENDING:
            self._awaits_response = False
        return context_id, message


class _DestinationSocket(PeerSocket):
    """Does the TLS handshake itself, to keep the cause of a failure. pynetdicom only logs it."""

    def __init__(self, association: Association, destination: DicomNode, tls: ssl.SSLContext | None) -> None:
        remote = AddressInformation(destination.host, destination.port)
        local = AddressInformation("0.0.0.0" if remote.is_ipv4 else "::", 0)
        association.acceptor.address_info, association.requestor.address_info = remote, local
        super().__init__(association, address=local)
        self._destination, self._tls = destination, tls
        self._unconnected: str | None = f"cannot connect to {destination.host}:{destination.port}"
        self._message_bytes = 0

    def connect(self, primitive: T_CONNECT) -> None:
        super().connect(primitive)
        if self.socket is None:
            return
        try:
            if self._tls:
                self.socket.settimeout(self.assoc.connection_timeout)
                self.socket = self._tls.wrap_socket(self.socket, server_hostname=self._destination.host)
            self.socket.settimeout(self.assoc.network_timeout)
            self._unconnected = None
        except ssl.SSLError as error:
            self._unconnected = tls_fault(error)
        except OSError:
            self._unconnected = "the destination did not answer the TLS handshake"

    def _pass_fragment(self, context_id: int, flags: int, piece: memoryview) -> bytes:
        size = self._message_bytes + len(piece)
        if size > MAX_OBJECT_BYTES:
            raise ProtocolError(f"it sent an object larger than the limit of {MAX_OBJECT_BYTES // 2**20} MiB")
        self._message_bytes = 0 if flags & LAST else size
        return bytes(piece)

    def why_unassociated(self) -> str:
        if self._unconnected:
            return self._unconnected
        if isinstance(self.fault, ConnectionRefusedError):
            return self.cause
        if isinstance(self.fault, ProtocolError | ConnectionAbortedError):
            return f"the destination did not accept the association: {self.cause}"
        cause = f": {self.cause}" if self.fault else ""
        # Under TLS 1.3, a client learns only after the handshake that its certificate was not good enough.
        hint = "; it may need a client certificate that it trusts" if self._tls else ""
        return f"the destination did not answer the association request{cause}{hint}"
