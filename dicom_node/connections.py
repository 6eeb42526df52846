"""What happens to a connection before it is an association: the first byte, TLS, and a cap on those that wait."""

import logging
import selectors
import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from socketserver import BaseServer
from typing import Any

from pynetdicom import evt
from pynetdicom.association import Association as Link
from pynetdicom.transport import RequestHandler, ThreadedAssociationServer

log = logging.getLogger(__name__)

GREETING_SECONDS = 10
MAX_WAITING = 256  # Well under 1,024, the usual limit on open files and the highest that pynetdicom can select on.
_A_ASSOCIATE_RQ, _TLS_HANDSHAKE = b"\x01", b"\x16"


class Server(ThreadedAssociationServer):
    """Gives each connection a thread at once. pynetdicom's would let one silent TLS caller block all the others."""

    daemon_threads = True
    request_queue_size = 128
    tls: ssl.SSLContext | None
    ended: Callable[[Link], None]

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._waiting: dict[socket.socket, None] = {}  # Oldest first.
        self._lock = threading.Lock()
        self._warn_once = lru_cache(256)(lambda message, _minute: log.warning("%s", message))
        super().__init__(*arguments, **options)

    def get_request(self) -> tuple[socket.socket, tuple[str, int]]:
        connection, address = super().get_request()
        if self.tls:
            connection = self.tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
        with self._lock:
            self._waiting[connection] = None
            if len(self._waiting) > MAX_WAITING:
                oldest = next(iter(self._waiting))
                del self._waiting[oldest]
                with suppress(OSError):
                    socket.socket.shutdown(oldest, socket.SHUT_RDWR)
        return connection, address

    def stop_waiting(self, connection: socket.socket) -> None:
        with self._lock:
            self._waiting.pop(connection, None)

    def warn(self, message: str) -> None:
        """At most once a minute for each message: a caller that is turned away often tries again at once."""
        self._warn_once(message, time.monotonic() // 60)

    def shutdown(self) -> None:
        # pynetdicom's own also removes the server from a list that only AE.start_server adds it to.
        BaseServer.shutdown(self)
        self.server_close()


class Connection(RequestHandler):
    server: Server

    def handle(self) -> None:
        """Spend pynetdicom's two polling threads on a connection only once it has begun to speak."""
        try:
            if self._greets():
                association = self._create_association()
                evt.trigger(association, evt.EVT_CONN_OPEN, {"address": self.client_address})
                association.start()
                association.join()
                self.server.ended(association)
        finally:
            self.server.stop_waiting(self.request)
            self.request.close()

    def _greets(self) -> bool:
        connection, host = self.request, self.client_address[0]
        try:
            connection.settimeout(GREETING_SECONDS)
            first = socket.socket.recv(connection, 1, socket.MSG_PEEK)  # From under TLS, which cannot peek.
            if first == (_A_ASSOCIATE_RQ if self.server.tls else _TLS_HANDSHAKE):
                cause = "it does not use TLS, and this port does" if self.server.tls else "this port does not use TLS"
                self.server.warn(f"Dropped a connection from {host}: {cause}")
            if not self.server.tls:
                return first == _A_ASSOCIATE_RQ
            if first != _TLS_HANDSHAKE:
                return False
            connection.do_handshake()
            with selectors.PollSelector() as selector:
                selector.register(connection, selectors.EVENT_READ)
                return bool(connection.pending() or selector.select(GREETING_SECONDS))
        except ssl.SSLError as error:
            cause = getattr(error, "verify_message", None) or str(error.reason).lower().replace("_", " ")
            self.server.warn(f"Dropped a connection from {host}: the TLS handshake failed: {cause}")
            return False
        except OSError:
            return False
