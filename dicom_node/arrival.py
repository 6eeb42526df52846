"""Keep the listener's memory bounded, however many callers send however much."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any

_IN_MEMORY_BYTES = 2**20


class Arrival(BytesIO):
    """Stands in for the buffer in which pynetdicom gathers an object, and moves a large one to a nameless file.

    Writing never fails. An object that cannot be kept runs to its end, so that it can be refused by status.
    pynetdicom's own way is a process-wide switch, has no limit, and leaves files behind after an abort.
    """

    def __init__(self, beginning: bytes, limit: int, folder: Path | None) -> None:
        super().__init__()
        self.size = 0
        self.error: OSError | None = None
        self._limit = limit
        self._file = SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=str(folder) if folder else None)  # noqa: SIM115
        self.write(beginning)

    def write(self, fragment: Any) -> int:
        self.size += len(fragment)
        if self.size > self._limit:
            self.discard()
        elif not self._file.closed:
            try:
                self._file.write(fragment)
            except OSError as error:
                self.error = error
                self.discard()
        return len(fragment)

    def content(self) -> bytes:
        """Raises the OSError that writing met."""
        if self.error:
            raise self.error
        self._file.seek(0)
        return self._file.read()

    def discard(self) -> None:
        with suppress(OSError):  # Closing flushes, which fails again on a full disk.
            self._file.close()


class Budget:
    """Bytes that threads take in turn, so that a stream of small objects cannot keep a large one waiting."""

    def __init__(self, size: int) -> None:
        self._size = self._free = size
        self._turn = threading.Lock()
        self._returned = threading.Condition()

    @contextmanager
    def take(self, size: int) -> Iterator[None]:
        size = min(size, self._size)
        with self._turn, self._returned:
            self._returned.wait_for(lambda: self._free >= size)
            self._free -= size
        try:
            yield
        finally:
            with self._returned:
                self._free += size
                self._returned.notify()
