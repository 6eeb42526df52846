"""Writing a file or a folder so that it appears whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path to write a file or make a folder at. It takes the place of `target` if the block succeeds."""
    with TemporaryDirectory(dir=target.parent, prefix=".partial-") as scratch:
        draft = Path(scratch, target.name)
        yield draft
        sync(draft)
        put_in_place(draft, target)


def put_in_place(draft: Path, target: Path) -> None:
    """Rename a draft that has been synced. From here on it is at `target`, even after a power cut."""
    draft.replace(target)
    sync(target.parent)


def sync(path: Path) -> None:
    """Wait until a file's content, or a folder's list of names, is on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
