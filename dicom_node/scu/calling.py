"""Open an association with another node, or say why there is none."""

import ssl
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pydicom import Dataset
from pynetdicom import AE, build_role
from pynetdicom.association import Association
from pynetdicom.dimse import DIMSEServiceProvider
from pynetdicom.events import Event
from pynetdicom.presentation import PresentationContext
from pynetdicom.status import STATUS_PENDING, code_to_category
from pynetdicom.transport import T_CONNECT, AddressInformation

from dicom_node.addresses import DicomNode, checked_ae_title
from dicom_node.conformance import IMPLEMENTATION_CLASS_UID, IMPLEMENTATION_VERSION_NAME
from dicom_node.errors import ProtocolError
from dicom_node.limits import MAX_OBJECT_BYTES
from dicom_node.pdus import LAST_FRAGMENT
from dicom_node.scu.outcomes import Disposition, SendResult, Timeouts, outcome_of
from dicom_node.tls import describe_failure
from dicom_node.transport import PeerSocket, cut_off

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
    """Yield an association, and release it after the block. Raises NoAssociationError.

    The destination may have accepted none of the presentation contexts.
    """
    requestor = _Requestor(checked_ae_title(ae_title), destination, timeouts, tls)
    sent_back_classes = {str(context.abstract_syntax) for context in contexts if context.scp_role}  # For C-GET.
    try:
        association = requestor.associate(
            destination.host,
            destination.port,
            contexts,
            ae_title=destination.ae_title,
            ext_neg=[build_role(sop_class, scp_role=True) for sop_class in sent_back_classes],
            evt_handlers=list(handlers),
        )
    except OSError as error:
        raise NoAssociationError(f"cannot reach {destination.host}: {error.strerror}") from None
    peer = requestor.peer
    try:
        if not (association.accepted_contexts or association.rejected_contexts):
            raise NoAssociationError(peer.why_unassociated())
        try:
            yield association
        except NoAssociationError as error:
            if peer.fault:
                raise NoAssociationError(f"{error}: {peer.cause}") from None
            raise
        association.release()
    finally:
        cut_off(peer.socket)  # Unlike an A-ABORT, this does not wait on a peer that has stalled.


def answered(response: Dataset) -> SendResult:
    """Return what a DIMSE response means. Its ErrorComment is left out, since it may quote the patient's details."""
    status = response.get("Status")
    if status is None:
        return LOST
    return outcome_of(status)


def tls_fault(error: ssl.SSLError) -> str:
    """Say why TLS failed with a destination."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"the destination's certificate is not trusted: {describe_failure(error)}"
    return f"TLS failed: {describe_failure(error)}"


class _Requestor(AE):
    """This node, for one association with one destination."""

    peer: "_DestinationSocket"
    """Set by `associate`."""

    def __init__(self, ae_title: str, destination: DicomNode, timeouts: Timeouts, tls: ssl.SSLContext | None) -> None:
        super().__init__(ae_title)
        self.implementation_class_uid = IMPLEMENTATION_CLASS_UID
        self.implementation_version_name = IMPLEMENTATION_VERSION_NAME
        self.connection_timeout = timeouts.connect
        self.acse_timeout = timeouts.association
        self.dimse_timeout = timeouts.response
        self.network_timeout = timeouts.network
        self._destination = destination
        self._tls = tls

    def _create_socket(self, assoc: Association, address: AddressInformation, tls_args: object) -> PeerSocket:
        """Give a new association our socket and our DIMSE provider.

        This overrides a private method, since `associate` takes no socket and has connected before any event.
        With pynetdicom's own socket, a PACS with a quirk in its A-ASSOCIATE-AC would get no report, one that stops
        reading would hold up its outbox for ever, and no failure would name its cause.
        """
        assoc.dimse = _Responses(assoc)
        assoc.dul.daemon = True  # A peer that has stalled must not keep the process from ending.
        self.peer = _DestinationSocket(assoc, address, self._destination, self._tls)
        return self.peer


class _Responses(DIMSEServiceProvider):
    """Keeps a response for the thread that sent its request.

    pynetdicom's own thread polls for messages, and on a busy machine it can be late to pause for a request. It would
    then discard the response, and the sender would wait out its timeout and send the object again. No setting or
    event of pynetdicom's comes between that poll and the discarding.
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

    def __init__(
        self, association: Association, local: AddressInformation, destination: DicomNode, tls: ssl.SSLContext | None
    ) -> None:
        super().__init__(association, address=local)
        self._destination = destination
        self._tls = tls
        self._why_unconnected: str | None = f"cannot connect to {destination.host}:{destination.port}"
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
            self._why_unconnected = None
        except ssl.SSLError as error:
            self._why_unconnected = tls_fault(error)
        except OSError:
            self._why_unconnected = "the destination did not answer the TLS handshake"

    def _pass_fragment(self, context_id: int, flags: int, piece: memoryview) -> bytes:
        size = self._message_bytes + len(piece)
        if size > MAX_OBJECT_BYTES:
            raise ProtocolError(f"it sent an object larger than the limit of {MAX_OBJECT_BYTES // 2**20} MiB")
        self._message_bytes = 0 if flags & LAST_FRAGMENT else size
        return bytes(piece)

    def why_unassociated(self) -> str:
        """Say why the A-ASSOCIATE-RQ led to no association."""
        if self._why_unconnected:
            return self._why_unconnected
        if isinstance(self.fault, ConnectionRefusedError):
            return self.cause
        if isinstance(self.fault, ProtocolError | ConnectionAbortedError):
            return f"the destination did not accept the association: {self.cause}"
        why = "the destination did not answer the association request"
        if self.fault:
            why += f": {self.cause}"
        if self._tls:
            # Under TLS 1.3, a client learns only after the handshake that its certificate was not good enough.
            why += "; it may need a client certificate that it trusts"
        return why
