"""Answer C-ECHO and C-STORE, handing each object to a plain function, and take Storage Commitment results."""

import errno
import logging
import socket
import ssl
import sys
import threading
import time
import traceback
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path
from typing import Self

from pydicom import Dataset
from pydicom.uid import DeflatedExplicitVRLittleEndian
from pynetdicom import evt
from pynetdicom.association import Association as Link
from pynetdicom.dimse_messages import C_STORE_RQ
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.events import Event

from dicom_node.addresses import AllowedCaller
from dicom_node.arrival import Arrival, Budget
from dicom_node.conformance import ACCEPTED_CLASSES, ACCEPTED_SYNTAXES, STORAGE_COMMITMENT, VERIFICATION
from dicom_node.connections import GREETING_SECONDS, Connection, Server
from dicom_node.errors import CannotUnderstandError, DicomError, ListenError, OutOfResourcesError
from dicom_node.limits import IDLE_SECONDS, MAX_ASSOCIATIONS, MAX_OBJECT_BYTES
from dicom_node.transport import MAX_PDU_BYTES, application_entity, hang_up, tune

log = logging.getLogger(__name__)

_SUCCESS, _OUT_OF_RESOURCES, _CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
_PROCESSING_FAILURE, _INVALID_ARGUMENT = 0x0110, 0x0115
# The result, source and reason of an A-ASSOCIATE-RJ.
_CALLING_TITLE_UNKNOWN, _CALLED_TITLE_UNKNOWN, _LOCAL_LIMIT_EXCEEDED = (1, 1, 3), (1, 1, 7), (2, 3, 2)
_YIELD_AFTER_SECONDS = 10  # An association that has been silent this long gives its place to a caller who needs one.
_MOST_INFLATION = 1032  # Of deflate.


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
    heard_at: float = field(default_factory=time.monotonic)
    busy: bool = False
    leaving: bool = False
    arrival: Arrival | None = None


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

    Objects wait in nameless files in `scratch_folder`, or else the system's temporary folder. Those that `on_store`
    has been given at one moment add up to `max_object_bytes` at most.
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
        on_commitment: Callable[[Association, Dataset], None] | None = None,
        ssl_context: ssl.SSLContext | None = None,
        scratch_folder: Path | None = None,
        max_associations: int = MAX_ASSOCIATIONS,
        idle_seconds: float = IDLE_SECONDS,
        max_object_bytes: int = MAX_OBJECT_BYTES,
    ) -> None:
        self.host, self.port = host, port
        self._on_store, self._on_open, self._on_close = on_store, on_open, on_close
        self._on_reject, self._on_decline, self._on_commitment = on_reject, on_decline, on_commitment
        self._ssl_context = ssl_context
        self._scratch_folder = scratch_folder
        self._allowed = tuple(allowed)
        self._max_associations = max_associations
        self._idle_seconds = idle_seconds
        self._max_object_bytes = max_object_bytes
        self._open: dict[Link, _Open] = {}
        self._admission = threading.Lock()
        self._memory = Budget(max_object_bytes)
        self._server: Server | None = None
        self._entity = application_entity(ae_title)
        # pynetdicom would count connections that have not yet asked for an association, and may never.
        self._entity.maximum_associations = sys.maxsize
        self._entity.acse_timeout = GREETING_SECONDS
        self._entity.network_timeout = idle_seconds
        self._entity.add_supported_context(VERIFICATION)
        if on_commitment:
            self._entity.add_supported_context(STORAGE_COMMITMENT, scu_role=True, scp_role=True)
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
                    (evt.EVT_CONN_OPEN, lambda event: tune(event.assoc, GREETING_SECONDS, MAX_PDU_BYTES)),
                    (evt.EVT_REQUESTED, self._requested),
                    (evt.EVT_ESTABLISHED, self._established),
                    (evt.EVT_PDU_RECV, self._heard),
                    (evt.EVT_C_STORE, self._store),
                    (evt.EVT_N_EVENT_REPORT, self._committed),
                ],
                server_class=Server,
                request_handler=Connection,
            )
        except OSError as error:
            cause = "the port is already in use" if error.errno == errno.EADDRINUSE else error.strerror
            raise ListenError(f"cannot listen for DICOM on {self.host}:{self.port}: {cause}") from None
        assert isinstance(server, Server)
        server.tls, server.ended = self._ssl_context, self._ended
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
        self._wait_until_idle(GREETING_SECONDS)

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
        link, caller, server = event.assoc, event.assoc.requestor, event.assoc._server
        request, wrapper = caller.primitive, link.dul.socket
        assert request is not None and isinstance(server, Server) and wrapper and wrapper.socket
        calling, called = request.calling_ae_title, request.called_ae_title
        association = Association(uuid.uuid4().hex, calling, called, caller.address, caller.port)
        if self._allowed and not any(rule.admits(calling, caller.address) for rule in self._allowed):
            reason, cause = _CALLING_TITLE_UNKNOWN, "not an allowed caller"
        elif self._allowed and called != self.ae_title:
            reason, cause = _CALLED_TITLE_UNKNOWN, f"it called {called!r}, and this node is {self.ae_title!r}"
        elif not self._admit(link, association):
            reason, cause = _LOCAL_LIMIT_EXCEEDED, f"{self._max_associations} associations are open"
        else:
            server.stop_waiting(wrapper.socket)
            tune(link, self._idle_seconds)
            # Take the caller's first choice. pynetdicom would take ours, and make the caller transcode.
            for context in request.presentation_context_definition_list:
                usable = [syntax for syntax in context.transfer_syntax if syntax in ACCEPTED_SYNTAXES]
                if usable and context.abstract_syntax in ACCEPTED_CLASSES:
                    context.transfer_syntax = [usable[0]]
            _notify(self._on_open, association)
            return
        server.warn(f"Rejected {calling!r} at {caller.address}: {cause}")
        _notify(self._on_reject, association)
        _reject(link, reason)

    def _admit(self, link: Link, association: Association) -> bool:
        """Some routers never release. When they have filled every place, the longest silent is hung up on."""
        with self._admission:
            states = {other: state for other, state in self._open.copy().items() if not state.leaving}
            if len(states) >= self._max_associations:
                since = time.monotonic() - _YIELD_AFTER_SECONDS
                silent = [other for other, state in states.items() if not state.busy and state.heard_at < since]
                if not silent:
                    return False
                longest = min(silent, key=lambda other: states[other].heard_at)
                states[longest].leaving = True
                hang_up(longest)
            self._open[link] = _Open(association)
            return True

    def _established(self, event: Event) -> None:
        caller, server = event.assoc.requestor, event.assoc._server
        assert isinstance(server, Server)
        if not event.assoc.accepted_contexts:
            server.warn(f"{caller.ae_title!r} at {caller.address} offered no SOP class and syntax that this node takes")

    def _ended(self, association: Link) -> None:
        if state := self._open.get(association):
            if state.arrival:
                state.arrival.discard()
            _notify(self._on_close, state.association)
            del self._open[association]

    def _heard(self, event: Event) -> None:
        """Runs before each PDU is added to the message that is being gathered."""
        state, message = self._open.get(event.assoc), event.assoc.dimse.message
        if state:
            state.heard_at = time.monotonic()
        if not state or not message or not message.data_set or isinstance(message.data_set, Arrival):
            return
        if isinstance(message, C_STORE_RQ):
            message.data_set = state.arrival = self._arrival(message.data_set.getvalue())
        elif message.data_set.tell() + message.encoded_command_set.tell() > MAX_PDU_BYTES:
            hang_up(event.assoc)  # A commitment result for 2,000 images is a quarter of this.

    def _arrival(self, beginning: bytes) -> Arrival:
        return Arrival(beginning, self._max_object_bytes, self._scratch_folder)

    def _store(self, event: Event) -> Dataset:
        state = self._open[event.assoc]
        response = Dataset()
        state.busy = True
        try:
            self._hand_over(event, state.association)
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
        finally:
            state.heard_at, state.busy = time.monotonic(), False
        caller = state.association
        log.warning("Refused an object from %r at %s: %s", caller.calling_ae_title, caller.host, cause)
        response.ErrorComment = cause.encode("ascii", "replace").decode().replace("\\", "/")[:64]
        return response

    def _hand_over(self, event: Event, association: Association) -> None:
        request, syntax = event.request, event.context.transfer_syntax
        assert isinstance(request, C_STORE) and request.DataSet is not None
        if not isinstance(request.DataSet, Arrival):  # It came in one PDU with its command.
            request.DataSet = self._arrival(request.DataSet.getvalue())
        arrival = request.DataSet
        if arrival.size > self._max_object_bytes:
            _notify(self._on_decline, association)
            raise CannotUnderstandError(
                f"the object is larger than the limit of {self._max_object_bytes / 2**20:g} MiB"
            )
        with self._memory.take(arrival.size * (_MOST_INFLATION if syntax == DeflatedExplicitVRLittleEndian else 1)):
            try:
                data = event.encoded_dataset() + arrival.content()  # pynetdicom has only the file meta to give.
            except OSError as error:
                _notify(self._on_decline, association)
                raise OutOfResourcesError(f"cannot write a temporary file: {error.strerror}") from None
            finally:
                arrival.discard()
            sop_class, instance = str(request.AffectedSOPClassUID), str(request.AffectedSOPInstanceUID)
            self._on_store(Received(association, sop_class, instance, str(syntax), data))

    def _committed(self, event: Event) -> tuple[int, None]:
        if not self._on_commitment or event.context.abstract_syntax != STORAGE_COMMITMENT:
            return _PROCESSING_FAILURE, None
        try:
            self._on_commitment(self._open[event.assoc].association, event.event_information)
        except CannotUnderstandError:
            return _INVALID_ARGUMENT, None
        except Exception as error:  # noqa: BLE001 - pynetdicom would answer the same, but log it nowhere
            _log_failure(error)
            return _PROCESSING_FAILURE, None
        return _SUCCESS, None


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
