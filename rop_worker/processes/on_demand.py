"""A child process that runs only while there is work for it: it starts at the first request, and ends when idle."""

import atexit
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any

from rop_worker.processes.child import Child

_IDLE_SECONDS = 300


class OnDemandChild:
    """Starts a `Child` that runs `main` whenever there is none. Only one thread may use it at a time.

    `main` should take its requests from `requests_until_idle`.
    """

    def __init__(self, main: str, *, timeout_seconds: float, log_format: str) -> None:
        self._main = main
        self._timeout_seconds = timeout_seconds
        self._log_format = log_format
        self._child: Child | None = None

    def ask(self, request: object) -> bytes | None:
        """Send a request, and return the first message of its answer. Return None if the child crashes or hangs."""
        for _ in range(2):  # The first try may meet a child that is ending for being idle.
            child = self._running_child()
            child.send(request)
            message = child.receive(self._timeout_seconds)
            if message is not None or child.has_hung:
                break
        return message

    def receive(self) -> bytes | None:
        """Return the next message of the answer, or None if the child crashes or hangs."""
        assert self._child is not None
        return self._child.receive(self._timeout_seconds)

    def close(self) -> None:
        """End the child, if there is one. A later request starts another."""
        atexit.unregister(self.close)
        if self._child:
            self._child.end()

    def _running_child(self) -> Child:
        if self._child is None or not self._child.is_alive():
            self.close()
            self._child = Child(self._main, log_format=self._log_format)
            atexit.register(self.close)  # Python would otherwise wait for the child to become idle before it exits.
        return self._child


def requests_until_idle(parent: Connection) -> Iterator[Any]:
    """In the child, yield each request of the parent's, until none has come for some minutes."""
    while parent.poll(_IDLE_SECONDS):
        yield parent.recv()
