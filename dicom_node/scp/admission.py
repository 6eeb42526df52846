"""Who gets in: a connection's first byte, TLS, the allowed callers, and who gives way when there are too many."""

import errno
import logging
import socket
import ssl
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from ipaddress import ip_address
from socketserver import BaseRequestHandler, ThreadingTCPServer
from typing import Any, NamedTuple

from dicom_node.addresses import AllowedCaller
from dicom_node.errors import ListenError
from dicom_node.privacy import log_failure
from dicom_node.scp.connection import Connection
from dicom_node.tls import describe_failure
from dicom_node.transport import cut_off

log = logging.getLogger(__name__)


class RejectionCode(NamedTuple):
    """The fields of an A-ASSOCIATE-RJ."""

    result: int  # 1 is permanent, and 2 transient.
    source: int
    reason: int


class Rejection(NamedTuple):
    """Why a caller is turned away."""

    code: RejectionCode  # For the caller.
    cause: str  # For the log.


ARTIM_SECONDS = 10  # The standard's name for the time in which a new connection must send its A-ASSOCIATE-RQ.
MAX_WAITING = 256  # Well under 1,024, the usual limit on open files and the highest that the sender can select on.
_YIELD_AFTER_SECONDS = 10  # An association that has been silent this long gives its place to a caller who needs one.
_ASSOCIATE_RQ_BYTE = b"\x01"
_TLS_HANDSHAKE_BYTE = b"\x16"
_CALLING_TITLE_UNKNOWN = RejectionCode(result=1, source=1, reason=3)
_CALLED_TITLE_UNKNOWN = RejectionCode(result=1, source=1, reason=7)
_VERSION_UNKNOWN = RejectionCode(result=1, source=2, reason=2)
_LOCAL_LIMIT_EXCEEDED = RejectionCode(result=2, source=3, reason=2)


@contextmanager
def binding(protocol: str, host: str, port: int, allowed: Sequence[AllowedCaller]) -> Iterator[str]:
    """Yield the address to listen on, which must be loopback unless some callers are named. Raises ListenError."""
    try:
        found = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        first_by_family: dict[int, str] = {}
        for family, *_, socket_address in found:
            first_by_family.setdefault(family, str(socket_address[0]))
        address = first_by_family.get(socket.AF_INET) or first_by_family[socket.AF_INET6]
        if not allowed and not ip_address(address).is_loopback:
            raise ListenError(f"refusing to listen on {address} without a list of allowed callers")
        yield address
    except OSError as error:
        cause = "the port is already in use" if error.errno == errno.EADDRINUSE else error.strerror
        raise ListenError(f"cannot listen for {protocol} on {host}:{port}: {cause}") from None


class Server(ThreadingTCPServer):
    """Gives each connection a thread at once, so that a silent one blocks no other.

    `serve_connection` gets those that begin as they should. It also gets the caller's host and port, and the moment on
    the monotonic clock by which the A-ASSOCIATE-RQ must have come.
    """

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128

    def __init__(
        self,
        address: str,
        port: int,
        tls: ssl.SSLContext | None,
        serve_connection: Callable[["Server", socket.socket, str, int, float], None],
    ) -> None:
        self.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self._tls = tls
        self._serve_connection = serve_connection
        self._waiting: dict[socket.socket, None] = {}  # Oldest first.
        self._lock = threading.Lock()
        self._warn_once = lru_cache(256)(lambda message, _minute: log.warning("%s", message))
        super().__init__((address, port), BaseRequestHandler)

    def get_request(self) -> tuple[socket.socket, tuple[str, int]]:
        """Accept a connection. If too many have yet to associate, hang up on the oldest."""
        connection, address = super().get_request()
        if self._tls:
            connection = self._tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
        with self._lock:
            self._waiting[connection] = None
            if len(self._waiting) > MAX_WAITING:
                oldest = next(iter(self._waiting))
                del self._waiting[oldest]
                cut_off(oldest)
        return connection, address

    def finish_request(self, request: Any, client_address: Any) -> None:
        """Serve one connection, on its own thread."""
        host, port = client_address[:2]
        deadline = time.monotonic() + ARTIM_SECONDS
        try:
            if self.begins_properly(request, host, deadline):
                self._serve_connection(self, request, host, port, deadline)
        finally:
            self.stop_waiting(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Log a failure without its message, which may quote a patient's details."""
        log_failure(log, sys.exception())

    def stop_waiting(self, connection: socket.socket) -> None:
        """Count the connection no longer among those that have yet to associate."""
        with self._lock:
            self._waiting.pop(connection, None)

    def drop_waiting(self) -> None:
        """Hang up on every connection that has yet to associate."""
        with self._lock:
            for connection in self._waiting:
                cut_off(connection)

    def warn(self, message: str) -> None:
        """Log a message, at most once a minute: a caller that is turned away often tries again at once."""
        self._warn_once(message, time.monotonic() // 60)

    def begins_properly(self, connection: socket.socket, host: str, deadline: float) -> bool:
        """Whether a connection begins as it should, after any TLS handshake."""
        try:
            connection.settimeout(ARTIM_SECONDS)
            first = socket.socket.recv(connection, 1, socket.MSG_PEEK)  # From under TLS, which cannot peek.
            if self._tls and first == _ASSOCIATE_RQ_BYTE:
                self.warn(f"Dropped a connection from {host}: it does not use TLS, and this port does")
            if not self._tls and first == _TLS_HANDSHAKE_BYTE:
                self.warn(f"Dropped a connection from {host}: this port does not use TLS")
            if not isinstance(connection, ssl.SSLSocket):
                return first == _ASSOCIATE_RQ_BYTE
            if first != _TLS_HANDSHAKE_BYTE:
                return False
            connection.settimeout(max(deadline - time.monotonic(), 0.001))
            connection.do_handshake()
        except ssl.SSLError as error:
            self.warn(f"Dropped a connection from {host}: the TLS handshake failed: {describe_failure(error)}")
            return False
        except OSError:
            return False
        return True


class Admission:
    """The callers that have an association, of which there may be `max_associations`."""

    def __init__(self, ae_title: str, allowed: Sequence[AllowedCaller], max_associations: int) -> None:
        self.allowed = tuple(allowed)
        self.callers: tuple[Connection, ...] = ()
        self._ae_title = ae_title
        self._max_associations = max_associations
        self._lock = threading.Lock()

    def enter(self, caller: Connection) -> Rejection | None:
        """Give the caller a place, or else return why not."""
        new = caller.association
        if not caller.offers_version_1:
            return Rejection(_VERSION_UNKNOWN, "it does not offer version 1 of the protocol")
        if self.allowed and not any(rule.admits(new.calling_ae_title, new.host) for rule in self.allowed):
            return Rejection(_CALLING_TITLE_UNKNOWN, "not an allowed caller")
        if self.allowed and new.called_ae_title != self._ae_title:
            return Rejection(
                _CALLED_TITLE_UNKNOWN, f"it called {new.called_ae_title!r}, and this node is {self._ae_title!r}"
            )
        with self._lock:
            if not self._make_room():
                return Rejection(_LOCAL_LIMIT_EXCEEDED, f"{self._max_associations} associations are open")
            self.callers += (caller,)
        return None

    def leave(self, caller: Connection) -> None:
        """Free the caller's place."""
        with self._lock:
            self.callers = tuple(other for other in self.callers if other is not caller)

    def _make_room(self) -> bool:
        """Return whether there is a place. Some routers never release, so the longest silent may be hung up on."""
        staying = [caller for caller in self.callers if not caller.fault]
        if len(staying) < self._max_associations:
            return True
        since = time.monotonic() - _YIELD_AFTER_SECONDS
        silent = [caller for caller in staying if not caller.our_turn.is_set() and caller.heard_at < since]
        if silent:
            longest = min(silent, key=lambda caller: caller.heard_at)
            longest.end(ConnectionError("it was silent, and another caller needed its place"))
        return bool(silent)
