"""The files in the data folder. Paths are made of our own ids and digests, never of anything a sender wrote."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from rop_worker.errors import UserError

_ABANDONED_SECONDS = 86_400  # Other processes may share the folder, so a recent draft is not ours to remove.


class Spool:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.reports = root / "reports"
        self._exams = root / "exams"
        self.drafts = root / "drafts"

    def prepare(self) -> None:
        try:
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            if all(map(_is_ours, self.root.iterdir())):  # A folder with other uses keeps its mode.
                with suppress(PermissionError):  # A mounted volume may belong to another user.
                    self.root.chmod(0o700)
            for folder in (self.reports, self._exams, self.drafts):
                folder.mkdir(mode=0o700, exist_ok=True)
                with suppress(PermissionError):  # A restored backup may have lost its modes.
                    folder.chmod(0o700)
            with self.draft():
                _sync_folder(self.root)
            for draft in self.drafts.iterdir():
                with suppress(FileNotFoundError):
                    if time.time() - draft.stat().st_mtime > _ABANDONED_SECONDS:
                        draft.unlink()
        except OSError as error:
            raise UserError(f"cannot use {self.root} as the data folder: {error.strerror}") from None

    def image(self, exam_id: str, digest: str) -> Path:
        return self._exams / exam_id / f"{digest}.dcm"

    def header(self, exam_id: str, digest: str) -> Path:
        """What retention leaves of an image."""
        return self._exams / exam_id / f"{digest}.header.dcm"

    def image_or_header(self, exam_id: str, digest: str) -> Path:
        image, header = self.image(exam_id, digest), self.header(exam_id, digest)
        return header if header.exists() and not image.exists() else image

    def grades(self, exam_id: str, digest: str) -> Path:
        return self._exams / exam_id / f"{digest}.grades.zip"

    def report(self, exam_id: str, revision: int, extension: str = "pdf") -> Path:
        return self.reports / exam_id / f"revision-{revision}.{extension}"

    def report_object(self, exam_id: str, revision: int, kind: str) -> Path:
        return self.report(exam_id, revision, f"{kind}.dcm")

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.root).free

    def size_bytes(self) -> int:
        return shutil.disk_usage(self.root).total

    def write(self, path: Path, content: bytes) -> None:
        with self.draft(content) as draft:
            draft.keep_as(path)

    @contextmanager
    def draft(self, content: bytes = b"") -> Iterator["Draft"]:
        """A file that vanishes at the end of the block, unless it has been kept."""
        descriptor, name = tempfile.mkstemp(dir=self.drafts)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(content)
                if content and hasattr(os, "posix_fadvise"):
                    # Linux starts writing at this advice, so the disk works while the caller does.
                    file.flush()
                    os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
                yield Draft(Path(name), file)
        finally:
            Path(name).unlink(missing_ok=True)


class Draft:
    def __init__(self, path: Path, file: IO[bytes]) -> None:
        self._path = path
        self._finished = False
        self.file = file

    def finish(self) -> None:
        """Sync and close. This is the slow part of `keep_as`, for a caller to do before it takes a lock."""
        if not self._finished:
            self.file.flush()
            os.fsync(self.file.fileno())
            self.file.close()
            self._finished = True

    def keep_as(self, path: Path) -> None:
        """From here on the file is at `path`, whole, even after a power cut."""
        self.finish()
        if not path.parent.exists():
            path.parent.mkdir(mode=0o700, exist_ok=True)
            _sync_folder(path.parent.parent)
        self._path.replace(path)
        _sync_folder(path.parent)


def _is_ours(path: Path) -> bool:
    return path.name in ("reports", "exams", "drafts", "lost+found") or path.name.startswith("ledger.sqlite")


def _sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
