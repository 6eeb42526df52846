"""Connections to PostgreSQL that give up on a server that has stopped answering.

A frozen server's kernel still acknowledges every packet, so TCP's timeouts never fire, and the server cannot enforce
its own. psycopg has no limit on the wait for an answer. So a thread shuts down the socket of a call that is overdue.
"""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

import psycopg
from sqlalchemy import URL, Engine, create_engine, event
from sqlalchemy.pool import ConnectionPoolEntry

# A call may wait for the pool, for a pooled connection's ping, and then for a new connection or a statement.
# Together these stay under the 10 s in which a sender is answered.
_POOL_SECONDS = 2
_PING_SECONDS = 2
_CONNECT_SECONDS = 3
_OPTIONS: dict[str, Any] = {
    "connect_timeout": _CONNECT_SECONDS,
    "client_encoding": "utf8",
    "prepare_threshold": None,  # PgBouncer gives each transaction whichever server connection is free.
    # For calls without a limit: a machine that vanishes is given up on in half a minute, not the kernel's hours.
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 4,
    "tcp_user_timeout": 30_000,
}


def postgresql_engine(url: URL, answer_seconds: float) -> Engine:
    """An engine whose calls fail after `answer_seconds`, or after the limit then set on their driver connection."""
    # The parameters hold patient ids, and would be quoted in errors.
    engine = create_engine(url, hide_parameters=True, pool_pre_ping=True, pool_timeout=_POOL_SECONDS)

    @event.listens_for(engine, "do_connect")
    def connect(_dialect: object, _entry: object, arguments: list[str], options: dict[str, Any]) -> _Connection:
        connection = _Connection.connect(*arguments, **options | _OPTIONS, cursor_factory=_Cursor)
        connection.answer_seconds = answer_seconds
        return connection

    @event.listens_for(engine, "checkin")
    def limit_next_ping(connection: _Connection | None, _entry: ConnectionPoolEntry) -> None:
        if connection is not None:
            connection.answer_seconds = _PING_SECONDS

    return engine


class _Connection(psycopg.Connection[Any]):
    answer_seconds: float

    def commit(self) -> None:
        with _DEADLINES.watch(self):
            super().commit()

    def rollback(self) -> None:
        with _DEADLINES.watch(self):
            super().rollback()


class _Cursor(psycopg.Cursor[Any]):
    def execute(self, *arguments: Any, **options: Any) -> Self:
        with _DEADLINES.watch(self.connection):
            return super().execute(*arguments, **options)

    def executemany(self, *arguments: Any, **options: Any) -> None:
        with _DEADLINES.watch(self.connection):
            super().executemany(*arguments, **options)


class _Deadlines:
    """The calls that this process has in flight, each as its socket and the time by which it must be answered."""

    def __init__(self) -> None:
        self._calls: dict[socket.socket, float] = {}
        self._lock = threading.Lock()
        threading.Thread(target=self._end_overdue_calls, name="ledger deadlines", daemon=True).start()

    @contextmanager
    def watch(self, connection: Any) -> Iterator[None]:
        # A duplicate, since libpq may close its descriptor and the number then go to another socket.
        with socket.socket(fileno=socket.dup(connection.fileno())) as duplicate:
            deadline = time.monotonic() + connection.answer_seconds
            with self._lock:
                self._calls[duplicate] = deadline
            try:
                yield
            except psycopg.OperationalError as error:
                if time.monotonic() > deadline:
                    raise psycopg.OperationalError(f"no answer within {connection.answer_seconds:g} s") from error
                raise
            finally:
                with self._lock:
                    del self._calls[duplicate]

    def _end_overdue_calls(self) -> None:
        while True:
            time.sleep(0.25)
            with self._lock:
                for duplicate, deadline in self._calls.items():
                    if time.monotonic() > deadline:
                        with suppress(OSError):
                            duplicate.shutdown(socket.SHUT_RDWR)


_DEADLINES = _Deadlines()
