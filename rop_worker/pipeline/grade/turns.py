"""Lets frames be graded side by side, or one of them with no other in hand."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Turns:
    """A readers-writer lock. A frame that is to go alone waits for those in hand, and no other begins meanwhile."""

    def __init__(self) -> None:
        self._entrance = threading.Lock()
        self._changed = threading.Condition()
        self._in_hand = 0

    @contextmanager
    def together(self) -> Iterator[None]:
        """Take a turn beside any number of others."""
        with self._entrance, self._changed:
            self._in_hand += 1
        try:
            yield
        finally:
            with self._changed:
                self._in_hand -= 1
                self._changed.notify_all()

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Take a turn beside no other."""
        with self._entrance:
            with self._changed:
                self._changed.wait_for(lambda: self._in_hand == 0)
            yield
