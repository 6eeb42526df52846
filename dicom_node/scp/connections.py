"""What happens to a connection before it is an association: the first byte, TLS, and a cap on those that wait."""

import logging
import socket
import ssl
import sys
import threading
import time
from collections.abc import Callable
from functools import lru_cache
from socketserver import BaseRequestHandler, ThreadingTCPServer
from typing import Any

from dicom_node.privacy import log_failure
from dicom_node.transport import cut_off

log = logging.getLogger(__name__)

GREETING_SECONDS = 10
MAX_WAITING = 256  # Well under 1,024, the usual limit on open files and the highest that the sender can select on.
_A_ASSOCIATE_RQ, _TLS_HANDSHAKE = b"\x01", b"\x16"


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
            if self._greets(request, host, deadline):
                self._converse(self, request, host, port, deadline)
        finally:
            self.stop_waiting(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        log_failure(log, sys.exception())

    def stop_waiting(self, connection: socket.socket) -> None:
        with self._lock:
            self._waiting.pop(connection, None)

    def drop_waiting(self) -> None:
        with self._lock:
            for connection in self._waiting:
                cut_off(connection)

    def warn(self, message: str) -> None:
        """At most once a minute for each message: a caller that is turned away often tries again at once."""
        self._warn_once(message, time.monotonic() // 60)

    def _greets(self, connection: socket.socket, host: str, deadline: float) -> bool:
        try:
            connection.settimeout(GREETING_SECONDS)
            first = socket.socket.recv(connection, 1, socket.MSG_PEEK)  # From under TLS, which cannot peek.
            if first == (_A_ASSOCIATE_RQ if self._tls else _TLS_HANDSHAKE):
                cause = "it does not use TLS, and this port does" if self._tls else "this port does not use TLS"
                self.warn(f"Dropped a connection from {host}: {cause}")
            if not isinstance(connection, ssl.SSLSocket):
                return first == _A_ASSOCIATE_RQ
            if first != _TLS_HANDSHAKE:
                return False
            connection.settimeout(max(deadline - time.monotonic(), 0.001))
            connection.do_handshake()
        except ssl.SSLError as error:
            cause = getattr(error, "verify_message", None) or str(error.reason).lower().replace("_", " ")
            self.warn(f"Dropped a connection from {host}: the TLS handshake failed: {cause}")
            return False
        except OSError:
            return False
        return True
