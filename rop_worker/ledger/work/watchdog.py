"""Notices a task that hangs. A thread cannot be ended safely, so its process exits and is restarted."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_watching: ContextVar["Watchdog | None"] = ContextVar("watchdog", default=None)


def progressed(next_wait_seconds: float = 0) -> None:
    """Note that this thread's task has made progress, and may next wait this long without counting as hung."""
    watchdog = _watching.get()
    if watchdog:
        watchdog.deadline = time.monotonic() + next_wait_seconds + watchdog.seconds


class Watchdog:
    """Watches one task at a time, which may take any time as long as it makes progress."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.deadline = math.inf

    @contextmanager
    def watch(self) -> Iterator[None]:
        """Watch this thread for the length of the block."""
        token = _watching.set(self)
        progressed()
        try:
            yield
        finally:
            self.deadline = math.inf
            _watching.reset(token)

    @property
    def is_hung(self) -> bool:
        """Whether the task has gone too long without progress."""
        return time.monotonic() > self.deadline
