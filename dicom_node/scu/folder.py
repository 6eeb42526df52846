"""Put objects in a folder that another program watches."""

import os
import shutil
import uuid
from contextlib import suppress
from io import BytesIO
from pathlib import Path

from dicom_node.objects.dataset import Source
from dicom_node.scu.outcomes import Outcome, Result, unopened


def store_in_folder(folder: Path, name: str, source: Source) -> Outcome:
    """The file appears whole or not at all. The folder is never made: it may be a share that is not mounted."""
    try:
        file = BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb")  # noqa: SIM115
    except OSError as error:
        return unopened(error)
    draft = folder / f".{uuid.uuid4().hex}.part"
    try:
        with file, open(draft, "xb", opener=lambda path, flags: os.open(path, flags, 0o640)) as copy:
            shutil.copyfileobj(file, copy)
            copy.flush()
            os.fsync(copy.fileno())
        draft.replace(folder / name)
        _sync(folder)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        return Outcome(Result.RETRY, f"cannot write to the folder: {error.strerror}")
    return Outcome(Result.DELIVERED, "written")


def probe_folder(folder: Path) -> Outcome:
    if os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK):  # noqa: PTH112 - never raises
        return Outcome(Result.DELIVERED, "writable")
    return Outcome(Result.RETRY, "it is not a folder that this user can write to")


def _sync(folder: Path) -> None:
    # A drop box cannot be opened for reading, and some network file systems cannot sync a folder.
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
