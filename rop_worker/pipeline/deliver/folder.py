"""Put files in a folder that another program watches."""

import os
import shutil
import uuid
from contextlib import suppress
from pathlib import Path

from dicom_node import Disposition, SendResult
from dicom_node.objects.dataset import open_source
from dicom_node.scu.outcomes import unopened
from rop_worker.files.atomic import sync


def store_in_folder(folder: Path, name: str, source: Path | bytes) -> SendResult:
    """Write a file, which appears whole or not at all.

    The folder is never made, since it may be a share that is not mounted.
    """
    try:
        file = open_source(source)
    except OSError as error:
        return unopened(error)
    # Not `replacing`: its draft has the final name, in a subfolder that a watcher may search or a share may forbid.
    draft = folder / f".{uuid.uuid4().hex}.part"
    try:
        with file, open(draft, "xb", opener=lambda path, flags: os.open(path, flags, 0o640)) as copy:
            shutil.copyfileobj(file, copy)
            copy.flush()
            os.fsync(copy.fileno())
        draft.replace(folder / name)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        return SendResult(Disposition.RETRY, f"cannot write to the folder: {error.strerror}", not_taken=True)
    with suppress(OSError):  # A drop box cannot be opened for reading, and some shares cannot sync a folder.
        sync(folder)
    return SendResult(Disposition.DELIVERED, "written")


def probe_folder(folder: Path) -> SendResult:
    """Return DELIVERED if files can be put in the folder now. Nothing is written."""
    if os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK):  # noqa: PTH112 - never raises
        return SendResult(Disposition.DELIVERED, "writable")
    return SendResult(Disposition.RETRY, "it is not a folder that this user can write to")
