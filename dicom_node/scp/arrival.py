"""Keep the listener's memory bounded, however many callers send however much."""

import ctypes
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

IN_MEMORY_BYTES = 2**20
# So many objects at a time may take more, which spares the usual photograph a trip to the disk and back.
FAVOURED, FAVOURED_BYTES = 2, 16 * 2**20
IN_HAND_BYTES = 16 * 2**20  # Of objects that are being stored at one moment. A larger one has its turn alone.
_M_ARENA_MAX = -8


def share_one_heap() -> None:
    """Have the process's threads share one heap. glibc gives each its own, which keeps what a large object freed."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


class Arrival:
    """An object as it comes in: in memory while there is room, then in a nameless file.

    Writing never fails. An object that cannot be kept runs to its end, so that it can be refused by status.
    """

    def __init__(self, start: bytes, limit: int, folder: Path | None, favours: threading.Semaphore) -> None:
        self.size = 0
        """Without `start`."""
        self._limit, self._folder, self._favours = limit, folder, favours
        self._favoured = False
        self._error: OSError | None = None
        self._file: IO[bytes] = BytesIO()
        self._file.write(start)

    def write(self, piece: memoryview) -> None:
        self.size += len(piece)
        if self.size > self._limit:
            self.close()
        elif not self._file.closed:
            try:
                if isinstance(memory := self._file, BytesIO) and not self._fits_in_memory():
                    self._file = TemporaryFile(dir=self._folder)  # noqa: SIM115
                    self._file.write(memory.getvalue())
                    self._return_favour()
                self._file.write(piece)
            except OSError as error:
                self._error = error
                self.close()

    def content(self) -> bytes:
        """Raises the OSError that writing met."""
        if self._error:
            raise self._error
        if isinstance(self._file, BytesIO):
            return self._file.getvalue()  # Unlike reading, this copies nothing.
        self._file.seek(0)
        return self._file.read()

    def close(self) -> None:
        with suppress(OSError):  # Closing flushes, which fails again on a full disk.
            self._file.close()
        self._return_favour()

    def _fits_in_memory(self) -> bool:
        if self.size > IN_MEMORY_BYTES and not self._favoured:
            self._favoured = self._favours.acquire(blocking=False)
        return self.size <= (FAVOURED_BYTES if self._favoured else IN_MEMORY_BYTES)

    def _return_favour(self) -> None:
        if self._favoured:
            self._favoured = False
            self._favours.release()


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
