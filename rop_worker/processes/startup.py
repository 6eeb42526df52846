"""Starting a process quickly."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def loading() -> Iterator[None]:
    """For a block that loads what the process keeps to its end. The garbage collector never searches that."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
