"""Answer C-ECHO and C-STORE, handing each object to a plain function, and take Storage Commitment results."""

import errno
import logging
import socket
import ssl
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from ipaddress import ip_address
from pathlib import Path
from typing import Self

from pydicom import Dataset

from dicom_node.addresses import AllowedCaller, checked_ae_title
from dicom_node.conformance import VERIFICATION
from dicom_node.errors import ListenError, ProtocolError
from dicom_node.limits import IDLE_SECONDS, MAX_ASSOCIATIONS, MAX_OBJECT_BYTES
from dicom_node.privacy import log_failure
from dicom_node.scp.admission import Admission, Association, Caller
from dicom_node.scp.arrival import share_one_heap
from dicom_node.scp.connections import Server
from dicom_node.scp.negotiation import Proposal
from dicom_node.scp.services import Arrival, Received, Services
from dicom_node.scp.upper_layer import Ended, Link
from dicom_node.transport import cut_off

log = logging.getLogger(__name__)

_CLOSING_SECONDS = 10  # For the handlers that are running when their callers are hung up on.


class Listener:
    """A storage SCP, running on its own threads between `start` and `stop`.

    `on_store` returns once the object is safe, and the caller is then told Success. It refuses by raising
    OutOfResourcesError or CannotUnderstandError, whose message the caller sees. A DicomError counts as the
    second, and any other error as the first, so that the caller keeps the object and tries again.

    `on_open` runs before an association's first object, and `on_close` once after its last, however it ends.
    Different associations call them concurrently, from their own threads. `on_reject` hears of a caller that is
    turned away, and `on_decline` of an object that is refused before it can reach `on_store`.

    `on_commitment` gets the Event Information of a Storage Commitment result that a PACS brings on an association
    of its own. It raises CannotUnderstandError for a transaction that it does not know.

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
        on_decline: Callable[[Association], None] | None = None,
        on_begin: Callable[[Arrival], None] | None = None,
        on_loss: Callable[[Arrival, str], None] | None = None,
        on_commitment: Callable[[Association, Dataset], None] | None = None,
        ssl_context: ssl.SSLContext | None = None,
        scratch_folder: Path | None = None,
        max_associations: int = MAX_ASSOCIATIONS,
        idle_seconds: float = IDLE_SECONDS,
        max_object_bytes: int = MAX_OBJECT_BYTES,
    ) -> None:
        self.ae_title, self.host, self.port = checked_ae_title(ae_title), host, port
        self._on_open, self._on_close, self._on_reject = on_open, on_close, on_reject
        self._on_begin, self._on_loss = on_begin, on_loss
        self._ssl_context, self._idle_seconds = ssl_context, idle_seconds
        self._admission = Admission(self.ae_title, allowed, max_associations)
        self._services = Services(
            on_store, partial(_notify, on_decline), on_commitment, scratch_folder, max_object_bytes
        )
        self._server: Server | None = None

    @property
    def associations(self) -> tuple[Association, ...]:
        """Those open now."""
        return tuple(caller.association for caller in self._admission.callers)

    def start(self) -> None:
        """Bind and begin serving. Raises ListenError with one line that names the cause."""
        try:
            found = socket.getaddrinfo(self.host or None, self.port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
            address = str(min(found, key=lambda entry: entry[0] != socket.AF_INET)[4][0])
            if self._admission.is_open_to_all and not ip_address(address).is_loopback:
                raise ListenError(f"refusing to listen on {address} without a list of allowed callers")
            server = Server(address, self.port, self._ssl_context, self._converse)
        except OSError as error:
            cause = "the port is already in use" if error.errno == errno.EADDRINUSE else error.strerror
            raise ListenError(f"cannot listen for DICOM on {self.host}:{self.port}: {cause}") from None
        share_one_heap()
        self._server, self.port = server, server.server_address[1]
        threading.Thread(target=server.serve_forever, args=(0.1,), name="dicom-listener", daemon=True).start()

    def stop(self, drain_seconds: float = 5) -> None:
        """Stop accepting, give open associations `drain_seconds` to finish, then hang up on them."""
        server, self._server = self._server, None
        if server is None:
            return
        server.shutdown()
        server.server_close()
        self._wait_until_idle(drain_seconds)
        server.drop_waiting()
        for caller in self._admission.callers:
            cut_off(caller.connection)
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

    def _converse(self, server: Server, connection: socket.socket, host: str, port: int, deadline: float) -> None:
        link = Link(connection)
        try:
            proposal = link.read_proposal(deadline)
            association = Association(uuid.uuid4().hex, proposal.calling_ae_title, proposal.called_ae_title, host, port)
            caller = Caller(association, link, connection)
            if refusal := self._admission.enter(caller):
                server.warn(f"Rejected {association.calling_ae_title!r} at {host}: {refusal[1]}")
                _notify(self._on_reject, association)
                link.reject(refusal[0])
                return
            try:
                server.stop_waiting(connection)
                _notify(self._on_open, association)
                self._serve(server, caller, proposal)
            finally:
                _notify(self._on_close, association)
                self._admission.leave(caller)
        except Ended:
            pass
        except OSError as error:
            if isinstance(error, ProtocolError):
                server.warn(f"Dropped a connection from {host}: {error}")
            link.abort()

    def _serve(self, server: Server, caller: Caller, proposal: Proposal) -> None:
        accepted = caller.link.accept(proposal, self._services.syntaxes, self._idle_seconds)
        if len(accepted) < len(proposal.contexts) and all(one.sop_class == VERIFICATION for one in accepted.values()):
            title, host = caller.association.calling_ae_title, caller.association.host
            server.warn(f"{title!r} at {host} offered no SOP class and syntax that this node takes")
        self._services.serve(caller, accepted)


def _notify(callback: Callable[[Association], None] | None, association: Association) -> None:
    try:
        if callback:
            callback(association)
    except Exception as error:  # noqa: BLE001 - a fault in bookkeeping must not cost the caller its association
        log_failure(log, error)
