"""Setting up a process so that it starts and works quickly."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# The numbers of two parameters of glibc's `mallopt`.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


@contextmanager
def loading() -> Iterator[None]:
    """Pause the garbage collector while a block loads what the process keeps until it ends.

    The collector never searches those objects afterwards.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def keep_freed_memory() -> None:
    """Stop glibc from handing each picture's buffers back to the kernel, in a process that decodes many.

    Faulting them in again would be 7% of the time of grading, and a quarter of an import's.
    """
    library, _ = platform.libc_ver()
    if library == "glibc":
        glibc = ctypes.CDLL(None)
        glibc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        glibc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)
