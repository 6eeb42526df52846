"""Starting a process quickly."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def loading() -> Iterator[None]:
    """Pause the garbage collector for a block that loads what the process keeps, and exempt all that for good."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
