"""Answer C-ECHO, C-STORE and worklist queries through plain functions, and take Storage Commitment results."""

import socket
import ssl
import threading
import time
import uuid
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Self

import pynetdicom.association
from pydicom import Dataset, uid
from pynetdicom import AE, build_context, evt
from pynetdicom.association import ServiceUser
from pynetdicom.events import Event
from pynetdicom.pdu_primitives import SOPClassCommonExtendedNegotiation
from pynetdicom.presentation import PresentationContext
from pynetdicom.transport import AddressInformation

from dicom_node.addresses import AllowedCaller, checked_ae_title
from dicom_node.conformance import (
    DECODERS,
    IMPLEMENTATION_CLASS_UID,
    IMPLEMENTATION_VERSION_NAME,
    MODALITY_WORKLIST,
    STORAGE_COMMITMENT,
    STORAGE_SERVICE,
    VERIFICATION,
    is_storage_class,
)
from dicom_node.errors import ProtocolError
from dicom_node.limits import IDLE_SECONDS, MAX_ASSOCIATIONS, MAX_OBJECT_BYTES
from dicom_node.pdus import UNNAMED
from dicom_node.scp.admission import Admission, Server, binding
from dicom_node.scp.arrival import Arrival, Association, Received, SharedSpace
from dicom_node.scp.callbacks import Callbacks, notify
from dicom_node.scp.connection import Connection
from dicom_node.scp.services import bind_services
from dicom_node.scp.worklist import Worklist

_CLOSING_SECONDS = 10  # For the handlers that are running when their callers are hung up on.
_PLAIN_SYNTAXES = (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian)


class Listener:
    """A storage SCP, running on its own threads between `start` and `stop`.

    `on_store` returns once the object is safe, and the caller is then told Success. It refuses by raising
    OutOfResourcesError or CannotUnderstandError, whose message the caller sees. A DicomError counts as the
    second, and any other error as the first, so that the caller keeps the object and tries again.

    `on_open` runs before an association's first object, and `on_close` once after its last, however it ends.
    Different associations call them concurrently, from their own threads. `on_reject` hears of a caller that is
    turned away.

    `on_begin` runs when an object's start has come. Exactly one of `on_store` and `on_loss` follows it, before the
    association's next object or `on_close`. `on_loss` is told why the object was refused or cut off.

    `on_commitment` gets the Event Information of a Storage Commitment result that a PACS brings on an association
    of its own. It raises CannotUnderstandError for a transaction that it does not know. A caller must propose the SCP
    role to bring one, unless `awaits_commitment` says that one may be due from it.

    `worklist` answers Modality Worklist queries, from the callers that it is offered to.

    With `allowed`, only those callers are admitted, and they must call `ae_title`. Without it, `host` must be a
    loopback address, and any titles will do. Port 0 picks a free port. With `ssl_context` the port speaks only TLS.

    Large objects wait in nameless files in `scratch_folder`, or else the system's temporary folder. Those that
    `on_store` has been given at one moment add up to 16 MiB at most, or are one object.
    """

    def __init__(
        self,
        on_store: Callable[[Received], None],
        *,
        ae_title: str = "ROP",
        host: str = "127.0.0.1",
        port: int = 11112,
        allowed: Sequence[AllowedCaller] = (),
        on_open: Callable[[Association], None] | None = None,
        on_close: Callable[[Association], None] | None = None,
        on_reject: Callable[[Association], None] | None = None,
        on_begin: Callable[[Arrival], None] | None = None,
        on_loss: Callable[[Arrival, str], None] | None = None,
        on_commitment: Callable[[Association, Dataset], None] | None = None,
        awaits_commitment: Callable[[Association], bool] = lambda _: False,
        worklist: Worklist | None = None,
        ssl_context: ssl.SSLContext | None = None,
        scratch_folder: Path | None = None,
        max_associations: int = MAX_ASSOCIATIONS,
        idle_seconds: float = IDLE_SECONDS,
        max_object_bytes: int = MAX_OBJECT_BYTES,
    ) -> None:
        self.ae_title = checked_ae_title(ae_title)
        self.host = host
        self.port = port
        self._on_open = on_open
        self._on_close = on_close
        self._on_reject = on_reject
        self._awaits_commitment = awaits_commitment
        self._ssl_context = ssl_context
        self._idle_seconds = idle_seconds
        self._admission = Admission(self.ae_title, allowed, max_associations)
        self._space = SharedSpace(scratch_folder, max_object_bytes)
        self._callbacks = Callbacks(on_store, on_begin, on_loss, on_commitment, worklist)
        self._server: Server | None = None

    @property
    def associations(self) -> tuple[Association, ...]:
        """The associations that are open now."""
        return tuple(caller.association for caller in self._admission.callers)

    def start(self) -> None:
        """Bind and begin serving. Raises ListenError with one line that names the cause."""
        with binding("DICOM", self.host, self.port, self._admission.allowed) as address:
            server = Server(address, self.port, self._ssl_context, self._serve_connection)
        self._server = server
        self.port = server.server_address[1]
        threading.Thread(target=server.serve_forever, args=(0.1,), name="dicom-listener", daemon=True).start()

    def stop(self, drain_seconds: float = 5) -> None:
        """Stop accepting, give open associations `drain_seconds` to finish, then hang up on them."""
        server = self._server
        self._server = None
        if server is None:
            return
        server.shutdown()
        server.server_close()
        self._wait_until_idle(drain_seconds)
        server.drop_waiting()
        for caller in self._admission.callers:
            caller.end(ConnectionError("the listener stopped"))
        self._wait_until_idle(_CLOSING_SECONDS)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _wait_until_idle(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self._admission.callers and time.monotonic() < deadline:
            time.sleep(0.01)

    def _serve_connection(
        self, server: Server, connection: socket.socket, host: str, port: int, deadline: float
    ) -> None:
        """Run one association to its end, and report any object that it leaves unfinished."""
        acceptor = _new_acceptor(self.ae_title, connection, host, port)
        caller = Connection(acceptor, connection, self._callbacks, self._space)
        bind_services(acceptor, caller)
        acceptor.bind(evt.EVT_REQUESTED, self._on_request, [server, caller, host, port])
        acceptor.bind(evt.EVT_SOP_COMMON, _declare_storage_classes)
        try:
            caller.read_associate_request(deadline, self._idle_seconds)
            if not caller.fault:
                acceptor.run()
                acceptor.dul.join()
        finally:
            if isinstance(caller.fault, ProtocolError):
                server.warn(f"Dropped a connection from {host}: {caller.cause}")
            if caller in self._admission.callers:
                caller.abandon_object(caller.cause or "the association ended")
                notify(self._on_close, caller.association)
                self._admission.leave(caller)

    def _on_request(self, event: Event, server: Server, caller: Connection, host: str, port: int) -> None:
        """Admit or reject the caller, and choose the presentation contexts to accept.

        No context is supported until the caller is admitted, since pynetdicom goes on after an error here.
        """
        requestor = event.assoc.requestor
        request = requestor.primitive
        assert request
        title = request.calling_ae_title
        association = Association(uuid.uuid4().hex, title, request.called_ae_title, host, port)
        caller.association = association
        rejection = self._admission.enter(caller)
        if rejection:
            server.warn(f"Rejected {title!r} at {host}: {rejection.cause}")
            notify(self._on_reject, association)
            event.assoc.acse.send_reject(*rejection.code)
            return
        server.stop_waiting(caller.connection)
        notify(self._on_open, association)
        proposed = request.presentation_context_definition_list
        services = self._services_for(association, requestor, server)
        supported, accepted = _negotiate(proposed, services)
        event.assoc.acceptor.supported_contexts = supported
        declined = {context.abstract_syntax for context in proposed} - accepted
        if declined - {MODALITY_WORKLIST} and accepted <= {VERIFICATION}:
            server.warn(f"{title!r} at {host} offered no SOP class and syntax that this node takes")

    def _services_for(self, association: Association, requestor: ServiceUser, server: Server) -> set[uid.UID]:
        """Return the SOP classes, other than those for storage, that this caller may use."""
        services = {VERIFICATION}
        if self._may_bring_commitment(association, requestor):
            services.add(STORAGE_COMMITMENT)
        worklist = self._callbacks.worklist
        if worklist and any(context.abstract_syntax == MODALITY_WORKLIST for context in requestor.requested_contexts):
            why_not = worklist.why_declined(association)
            if why_not:
                server.warn(
                    f"Declined the worklist to {association.calling_ae_title!r} at {association.host}: {why_not}"
                )
            else:
                services.add(MODALITY_WORKLIST)
        return services

    def _may_bring_commitment(self, association: Association, requestor: ServiceUser) -> bool:
        """Whether the caller is a PACS that brings the result of a Storage Commitment request.

        A caller that wants to ask for commitment is declined: a camera may delete what has been committed.
        """
        proposed = {context.abstract_syntax for context in requestor.requested_contexts}
        if not self._callbacks.on_commitment or STORAGE_COMMITMENT not in proposed:
            return False
        role = requestor.role_selection.get(STORAGE_COMMITMENT)
        if role:
            return bool(role.scp_role)
        return not any(map(is_storage_class, proposed)) and self._awaits_commitment(association)


def _new_acceptor(ae_title: str, connection: socket.socket, host: str, port: int) -> pynetdicom.association.Association:
    """Return an association for a caller that has connected. `AE.start_server` would give it pynetdicom's socket."""
    association = pynetdicom.association.Association(AE(ae_title), "acceptor")
    association.acceptor.ae_title = ae_title
    association.acceptor.implementation_class_uid = IMPLEMENTATION_CLASS_UID
    association.acceptor.implementation_version_name = IMPLEMENTATION_VERSION_NAME
    association.acceptor.maximum_length = 0  # No limit, since no PDU is held whole.
    association.acceptor.address_info = AddressInformation(*connection.getsockname()[:2])
    association.requestor.address_info = AddressInformation(host, port)
    association.network_timeout = None  # It would count the time that an object takes. The socket has its own.
    association.dul.daemon = True  # A peer that has stalled must not keep the process from ending.
    return association


def _negotiate(
    proposed: list[PresentationContext], services: Collection[uid.UID]
) -> tuple[list[PresentationContext], set[uid.UID]]:
    """Return the presentation contexts to support, for storage and these services, and the classes accepted.

    pynetdicom would choose a transfer syntax by our order. So each proposal is narrowed to one, in the caller's order.
    """
    chosen: dict[uid.UID, list[uid.UID]] = {}
    for context in proposed:
        sop_class = context.abstract_syntax
        if sop_class is None or not (sop_class in services or is_storage_class(sop_class)):
            continue
        chosen.setdefault(sop_class, [])
        usable = _usable_syntaxes(sop_class, context.transfer_syntax)
        if usable:
            context.transfer_syntax = [usable[0]]
            chosen[sop_class].append(usable[0])
    contexts = [build_context(sop_class, [*syntaxes, *_PLAIN_SYNTAXES]) for sop_class, syntaxes in chosen.items()]
    for context in contexts:
        if context.abstract_syntax == STORAGE_COMMITMENT:
            context.scu_role = False  # These are the caller's roles.
            context.scp_role = True
    return contexts, {sop_class for sop_class, syntaxes in chosen.items() if syntaxes}


def _usable_syntaxes(sop_class: uid.UID, offered: list[uid.UID]) -> list[uid.UID]:
    """Return the offered transfer syntaxes that we can read.

    If there is none, an object may come in any syntax, since its exam would not know of a refusal.
    """
    if sop_class in (STORAGE_COMMITMENT, MODALITY_WORKLIST):
        return [syntax for syntax in offered if syntax in _PLAIN_SYNTAXES]
    readable = [syntax for syntax in offered if syntax in DECODERS]
    return readable or [syntax for syntax in offered if syntax != UNNAMED]


def _declare_storage_classes(event: Event) -> dict[uid.UID, SOPClassCommonExtendedNegotiation]:
    """Tell pynetdicom, for this association alone, that even the classes that it does not know are for storage."""
    items = {}
    for context in event.assoc.acceptor.supported_contexts:
        if context.abstract_syntax and is_storage_class(context.abstract_syntax):
            item = SOPClassCommonExtendedNegotiation()
            item.sop_class_uid = context.abstract_syntax
            item.service_class_uid = STORAGE_SERVICE
            items[context.abstract_syntax] = item
    return items
