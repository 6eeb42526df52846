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
from typing import Any

from dicom_node.addresses import AllowedCaller
from dicom_node.errors import ListenError
from dicom_node.privacy import log_failure
from dicom_node.scp.services import Connection
from dicom_node.tls import describe_failure
from dicom_node.transport import cut_off

log = logging.getLogger(__name__)

Rejection = tuple[int, int, int]
"""The result, source and reason of an A-ASSOCIATE-RJ."""

GREETING_SECONDS = 10
MAX_WAITING = 256  # Well under 1,024, the usual limit on open files and the highest that the sender can select on.
_YIELD_AFTER_SECONDS = 10  # An association that has been silent this long gives its place to a caller who needs one.
_ASSOCIATION_REQUEST, _TLS_HANDSHAKE = b"\x01", b"\x16"
_CALLING_TITLE_UNKNOWN, _CALLED_TITLE_UNKNOWN = (1, 1, 3), (1, 1, 7)
_VERSION_UNKNOWN, _LOCAL_LIMIT_EXCEEDED = (1, 2, 2), (2, 3, 2)


@contextmanager
def binding(protocol: str, host: str, port: int, allowed: Sequence[AllowedCaller]) -> Iterator[str]:
    """The address to listen on, which is a loopback one unless some callers are named. Raises ListenError."""
    try:
        found = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        address = str(min(found, key=lambda entry: entry[0] != socket.AF_INET)[4][0])
        if not allowed and not ip_address(address).is_loopback:
            raise ListenError(f"refusing to listen on {address} without a list of allowed callers")
        yield address
    except OSError as error:
        cause = "the port is already in use" if error.errno == errno.EADDRINUSE else error.strerror
        raise ListenError(f"cannot listen for {protocol} on {host}:{port}: {cause}") from None


class Server(ThreadingTCPServer):
    """Gives each connection a thread at once, so that a silent one blocks no other.

    `converse` gets those that begin as they should, with the caller's host and port, and the moment on the monotonic
    clock by which it must have asked for an association.
    """

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128

    def __init__(
        self,
        address: str,
        port: int,
        tls: ssl.SSLContext | None,
        converse: Callable[["Server", socket.socket, str, int, float], None],
    ) -> None:
        self.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self._tls, self._converse = tls, converse
        self._waiting: dict[socket.socket, None] = {}  # Oldest first.
        self._lock = threading.Lock()
        self._warn_once = lru_cache(256)(lambda message, _minute: log.warning("%s", message))
        super().__init__((address, port), BaseRequestHandler)

    def get_request(self) -> tuple[socket.socket, tuple[str, int]]:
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
        host, port = client_address[:2]
        deadline = time.monotonic() + GREETING_SECONDS
        try:
            if self.greets(request, host, deadline):
                self._converse(self, request, host, port, deadline)
        finally:
            self.stop_waiting(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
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
        """At most once a minute for each message: a caller that is turned away often tries again at once."""
        self._warn_once(message, time.monotonic() // 60)

    def greets(self, connection: socket.socket, host: str, deadline: float) -> bool:
        """Whether a connection begins as it should, after any TLS handshake."""
        try:
            connection.settimeout(GREETING_SECONDS)
            first = socket.socket.recv(connection, 1, socket.MSG_PEEK)  # From under TLS, which cannot peek.
            if first == (_ASSOCIATION_REQUEST if self._tls else _TLS_HANDSHAKE):
                cause = "it does not use TLS, and this port does" if self._tls else "this port does not use TLS"
                self.warn(f"Dropped a connection from {host}: {cause}")
            if not isinstance(connection, ssl.SSLSocket):
                return first == _ASSOCIATION_REQUEST
            if first != _TLS_HANDSHAKE:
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
    """The callers that have an association, of which there may be `places`."""

    def __init__(self, ae_title: str, allowed: Sequence[AllowedCaller], places: int) -> None:
        self.allowed = tuple(allowed)
        self.callers: tuple[Connection, ...] = ()
        self._ae_title, self._places = ae_title, places
        self._lock = threading.Lock()

    def enter(self, caller: Connection) -> tuple[Rejection, str] | None:
        """Give the caller a place, or else return why not: for the caller, and for the log."""
        new = caller.association
        if not caller.offers_version_1:
            return _VERSION_UNKNOWN, "it does not offer version 1 of the protocol"
        if self.allowed and not any(rule.admits(new.calling_ae_title, new.host) for rule in self.allowed):
            return _CALLING_TITLE_UNKNOWN, "not an allowed caller"
        if self.allowed and new.called_ae_title != self._ae_title:
            return _CALLED_TITLE_UNKNOWN, f"it called {new.called_ae_title!r}, and this node is {self._ae_title!r}"
        with self._lock:
            if not self._make_room():
                return _LOCAL_LIMIT_EXCEEDED, f"{self._places} associations are open"
            self.callers += (caller,)
        return None

    def leave(self, caller: Connection) -> None:
        """Free the caller's place."""
        with self._lock:
            self.callers = tuple(other for other in self.callers if other is not caller)

    def _make_room(self) -> bool:
        """Some routers never release. When they have filled every place, the longest silent is hung up on."""
        staying = [caller for caller in self.callers if not caller.fault]
        if len(staying) < self._places:
            return True
        since = time.monotonic() - _YIELD_AFTER_SECONDS
        silent = [caller for caller in staying if not caller.our_turn.is_set() and caller.heard_at < since]
        if silent:
            longest = min(silent, key=lambda caller: caller.heard_at)
            longest.end(ConnectionError("it was silent, and another caller needed its place"))
        return bool(silent)
