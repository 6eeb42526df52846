"""Answer C-ECHO and C-STORE, handing each object to a plain function."""

import errno
import logging
import socket
import sys
import threading
import time
import traceback
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from ipaddress import ip_address
from socketserver import BaseServer
from typing import Self

from pydicom import Dataset
from pynetdicom import evt
from pynetdicom.association import Association as Link
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.events import Event
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from pynetdicom.transport import RequestHandler, ThreadedAssociationServer

from dicom_node.addresses import AllowedCaller
from dicom_node.conformance import ACCEPTED_CLASSES, ACCEPTED_SYNTAXES
from dicom_node.errors import CannotUnderstandError, DicomError, ListenError, OutOfResourcesError
from dicom_node.limits import MAX_OBJECT_BYTES
from dicom_node.transport import application_entity, hang_up, tune

log = logging.getLogger(__name__)

_SUCCESS, _OUT_OF_RESOURCES, _CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
# The result, source and reason of an A-ASSOCIATE-RJ.
_CALLING_TITLE_UNKNOWN, _CALLED_TITLE_UNKNOWN, _LOCAL_LIMIT_EXCEEDED = (1, 1, 3), (1, 1, 7), (2, 3, 2)
_A_ASSOCIATE_RQ = b"\x01"
_GREETING_SECONDS = 10


@dataclass(frozen=True)
class Association:
    """One caller's connection. `id` is unique across processes and restarts."""

    id: str
    calling_ae_title: str
    called_ae_title: str
    host: str
    port: int


@dataclass(frozen=True)
class Received:
    """One object. The UIDs are the sender's claims: never build a path from one."""

    association: Association
    sop_class_uid: str
    sop_instance_uid: str
    transfer_syntax_uid: str
    data: bytes = field(repr=False)
    """A complete DICOM file: preamble and file meta, then the data set exactly as it arrived."""


@dataclass
class _Open:
    association: Association
    oversized: bool = False


class Listener:
    """A storage SCP, running on its own threads between `start` and `stop`.

    `on_store` returns once the object is safe, and the caller is then told Success. It refuses by raising
    OutOfResourcesError or CannotUnderstandError, whose message the caller sees. A DicomError counts as the
    second, and any other error as the first, so that the caller keeps the object and tries again.

    `on_open` runs before an association's first object, and `on_close` once after its last, however it ends.
    Different associations call them concurrently, from their own threads.

    With `allowed`, only those callers are admitted, and they must call `ae_title`. Without it, `host` must be a
    loopback address. Port 0 picks a free port.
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
        max_associations: int = 64,
        idle_seconds: float = 300,
        max_object_bytes: int = MAX_OBJECT_BYTES,
    ) -> None:
        self.host, self.port = host, port
        self._on_store, self._on_open, self._on_close = on_store, on_open, on_close
        self._allowed = tuple(allowed)
        self._max_associations = max_associations
        self._idle_seconds = idle_seconds
        self._max_object_bytes = max_object_bytes
        self._open: dict[Link, _Open] = {}
        self._server: _Server | None = None
        self._entity = application_entity(ae_title)
        # pynetdicom would count connections that have not yet asked for an association, and may never.
        self._entity.maximum_associations = sys.maxsize
        self._entity.acse_timeout = _GREETING_SECONDS
        self._entity.network_timeout = idle_seconds
        self._entity.add_supported_context(Verification)
        for sop_class in ACCEPTED_CLASSES:
            self._entity.add_supported_context(sop_class, list(ACCEPTED_SYNTAXES))

    @property
    def ae_title(self) -> str:
        return self._entity.ae_title

    @property
    def associations(self) -> tuple[Association, ...]:
        """Those open now."""
        return tuple(state.association for state in self._open.copy().values())

    def start(self) -> None:
        """Bind and begin serving. Raises ListenError with one line that names the cause."""
        try:
            found = socket.getaddrinfo(self.host or None, self.port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
            address = str(min(found, key=lambda entry: entry[0] != socket.AF_INET)[4][0])
            if not self._allowed and not ip_address(address).is_loopback:
                raise ListenError(f"refusing to listen on {address} without a list of allowed callers")
            server = self._entity.make_server(
                (address, self.port),
                evt_handlers=[
                    (evt.EVT_CONN_OPEN, lambda event: tune(event.assoc, _GREETING_SECONDS)),
                    (evt.EVT_REQUESTED, self._requested),
                    (evt.EVT_ESTABLISHED, self._established),
                    (evt.EVT_PDU_RECV, self._discard_oversized),
                    (evt.EVT_C_STORE, self._store),
                ],
                server_class=_Server,
                request_handler=_Connection,
            )
        except OSError as error:
            cause = "the port is already in use" if error.errno == errno.EADDRINUSE else error.strerror
            raise ListenError(f"cannot listen for DICOM on {self.host}:{self.port}: {cause}") from None
        assert isinstance(server, _Server)
        server.ended = self._ended
        self._server, self.port = server, server.server_address[1]
        threading.Thread(target=server.serve_forever, args=(0.1,), name="dicom-listener", daemon=True).start()

    def stop(self, drain_seconds: float = 5) -> None:
        """Stop accepting, give open associations `drain_seconds` to finish, then abort them."""
        server, self._server = self._server, None
        if server is None:
            return
        server.shutdown()
        self._wait_until_idle(drain_seconds)
        for association in server.active_associations:
            hang_up(association)
        self._wait_until_idle(_GREETING_SECONDS)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _wait_until_idle(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self._open and time.monotonic() < deadline:
            time.sleep(0.01)

    def _requested(self, event: Event) -> None:
        request = event.assoc.requestor.primitive
        assert request is not None
        calling, called, host = request.calling_ae_title, request.called_ae_title, event.assoc.requestor.address
        if self._allowed and not any(caller.admits(calling, host) for caller in self._allowed):
            log.warning("Rejected %r at %s: not an allowed caller", calling, host)
            _reject(event.assoc, _CALLING_TITLE_UNKNOWN)
        elif self._allowed and called != self.ae_title:
            log.warning("Rejected %r at %s: it called %r, and this node is %r", calling, host, called, self.ae_title)
            _reject(event.assoc, _CALLED_TITLE_UNKNOWN)
        elif len(self._open) >= self._max_associations:
            log.warning("Rejected %r at %s: %d associations are open", calling, host, self._max_associations)
            _reject(event.assoc, _LOCAL_LIMIT_EXCEEDED)
        else:
            tune(event.assoc, self._idle_seconds)
            # Take the caller's first choice. pynetdicom would take ours, and make the caller transcode.
            for context in request.presentation_context_definition_list:
                usable = [syntax for syntax in context.transfer_syntax if syntax in ACCEPTED_SYNTAXES]
                context.transfer_syntax = [*(usable[:1] or context.transfer_syntax)]

    def _established(self, event: Event) -> None:
        caller = event.assoc.requestor
        assert caller.primitive is not None
        called = caller.primitive.called_ae_title
        association = Association(uuid.uuid4().hex, caller.ae_title, called, caller.address, caller.port)
        self._open[event.assoc] = _Open(association)
        if not event.assoc.accepted_contexts:
            log.warning(
                "%r at %s offered no SOP class and syntax that this node takes", caller.ae_title, caller.address
            )
        _notify(self._on_open, association)

    def _ended(self, association: Link) -> None:
        if state := self._open.get(association):
            _notify(self._on_close, state.association)
            del self._open[association]

    def _discard_oversized(self, event: Event) -> None:
        """Let an object past the limit run to its end without keeping it, so that it can be refused by status."""
        message = event.assoc.dimse.message
        if message and message.data_set and message.data_set.tell() > self._max_object_bytes:
            message.data_set.seek(0)
            message.data_set.truncate()
            self._open[event.assoc].oversized = True

    def _store(self, event: Event) -> Dataset:
        state = self._open[event.assoc]
        oversized, state.oversized = state.oversized, False
        response = Dataset()
        try:
            self._on_store(self._received(event, state.association, oversized))
        except OutOfResourcesError as error:
            response.Status, cause = _OUT_OF_RESOURCES, str(error)
        except (CannotUnderstandError, DicomError) as error:
            response.Status, cause = _CANNOT_UNDERSTAND, str(error)
        except Exception as error:  # noqa: BLE001 - pynetdicom would answer 0xC211, which senders do not retry
            _log_failure(error)
            response.Status, cause = _OUT_OF_RESOURCES, "the object could not be stored"
        else:
            response.Status = _SUCCESS
            return response
        caller = state.association
        log.warning("Refused an object from %r at %s: %s", caller.calling_ae_title, caller.host, cause)
        response.ErrorComment = cause.encode("ascii", "replace").decode().replace("\\", "/")[:64]
        return response

    def _received(self, event: Event, association: Association, oversized: bool) -> Received:
        request = event.request
        assert isinstance(request, C_STORE) and request.DataSet is not None
        if oversized or request.DataSet.getbuffer().nbytes > self._max_object_bytes:
            raise CannotUnderstandError(
                f"the object is larger than the limit of {self._max_object_bytes / 2**20:g} MiB"
            )
        return Received(
            association,
            sop_class_uid=str(request.AffectedSOPClassUID),
            sop_instance_uid=str(request.AffectedSOPInstanceUID),
            transfer_syntax_uid=str(event.context.transfer_syntax),
            data=event.encoded_dataset(),
        )


class _Server(ThreadedAssociationServer):
    daemon_threads = True
    request_queue_size = 128
    ended: Callable[[Link], None]

    def shutdown(self) -> None:
        # pynetdicom's own also removes the server from a list that only AE.start_server adds it to.
        BaseServer.shutdown(self)
        self.server_close()


class _Connection(RequestHandler):
    server: _Server

    def handle(self) -> None:
        """Spend pynetdicom's two polling threads on a connection only once it has begun to speak DICOM."""
        try:
            self.request.settimeout(_GREETING_SECONDS)
            greeting = self.request.recv(1, socket.MSG_PEEK)
        except OSError:
            greeting = b""
        if greeting != _A_ASSOCIATE_RQ:
            self.request.close()
            return
        association = self._create_association()
        evt.trigger(association, evt.EVT_CONN_OPEN, {"address": self.client_address})
        association.start()
        association.join()
        self.request.close()
        self.server.ended(association)


def _reject(association: Link, reason: tuple[int, int, int]) -> None:
    association.acse.send_reject(*reason)
    association.kill()


def _notify(callback: Callable[[Association], None] | None, association: Association) -> None:
    try:
        if callback:
            callback(association)
    except Exception as error:  # noqa: BLE001 - pynetdicom would swallow it, into a log that is silenced
        _log_failure(error)


def _log_failure(error: Exception) -> None:
    """Log where it happened but not the message, which may quote the patient's details."""
    log.error("A handler raised %s\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
