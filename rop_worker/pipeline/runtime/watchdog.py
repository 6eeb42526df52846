"""Ends a task that hangs. Celery's solo pool ignores time limits, and the others fork.

A task may take any time as long as it makes progress. One that makes none gets `TaskHung` raised in its thread. One
that is stuck where Python cannot interrupt it, in native code or on a dead mount, can only end with its process.
"""

import ctypes
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

log = logging.getLogger(__name__)

_GRACE_SECONDS = 30
_watching: ContextVar["Watchdog | None"] = ContextVar("watchdog", default=None)


class TaskHung(Exception):
    def __init__(self) -> None:
        super().__init__()
        progressed()  # This runs in the task's thread, so the interruption has got through.


def progressed(next_wait_seconds: float = 0) -> None:
    """This thread's task is getting on. It may now wait this long for something that has a time limit of its own."""
    if watchdog := _watching.get():
        watchdog.extend(next_wait_seconds)


class Watchdog:
    """Watches one task at a time."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._lock = threading.Lock()
        self._thread_id: int | None = None
        self._deadline = 0.0
        self._interrupted = False

    @contextmanager
    def watch(self) -> Iterator[None]:
        token = _watching.set(self)
        self.extend(0)
        self._thread_id = threading.get_ident()
        try:
            yield
        finally:
            with self._lock:
                self._thread_id = None
            _watching.reset(token)

    def extend(self, seconds: float) -> None:
        self._deadline, self._interrupted = time.monotonic() + seconds + self._seconds, False

    def check(self) -> bool:
        """Interrupt the task if it is overdue. False if an interruption has not ended it."""
        with self._lock:
            if self._thread_id is None or time.monotonic() < self._deadline:
                return True
            if self._interrupted:
                return False
            log.error("a task has made no progress for %g s, and is being ended", self._seconds)
            self._deadline, self._interrupted = time.monotonic() + _GRACE_SECONDS, True
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self._thread_id), ctypes.py_object(TaskHung))
            return True
