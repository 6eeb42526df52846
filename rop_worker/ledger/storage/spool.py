"""The files in the data folder. Paths are made of our own ids and digests, never of anything a sender wrote."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rop_worker.files.atomic import put_in_place, sync
from rop_worker.text.errors import UserError

READER_KEY = "reader-codes.key"  # It gives each reader the same code in every export of readings.
_ABANDONED_SECONDS = 86_400  # Other processes may share the folder, so a recent draft is not ours to remove.


class Spool:
    """The data folder: where each file is kept, and how it is written so that a crash leaves no part of one."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.reports = root / "reports"
        self._exams = root / "exams"
        self.drafts = root / "drafts"
        self.arrivals = root / "arrivals"
        self._folders = (self.reports, self._exams, self.drafts, self.arrivals)

    def prepare(self) -> None:
        """Make the folders, keep them private, and remove abandoned drafts. Raises UserError."""
        try:
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            if all(map(_is_ours, self.root.iterdir())):  # A folder with other uses keeps its mode.
                with suppress(PermissionError):  # A mounted volume may belong to another user.
                    self.root.chmod(0o700)
            for folder in self._folders:
                folder.mkdir(mode=0o700, exist_ok=True)
                with suppress(PermissionError):  # A restored backup may have lost its modes.
                    folder.chmod(0o700)
            self.probe()
            sync(self.root)
            for draft in self.drafts.iterdir():
                with suppress(FileNotFoundError):
                    if time.time() - draft.stat().st_mtime > _ABANDONED_SECONDS:
                        draft.unlink()
        except OSError as error:
            raise UserError(f"cannot use {self.root} as the data folder: {error.strerror}") from None

    def image(self, exam_id: str, digest: str) -> Path:
        """Where an image is kept."""
        return self._exams / exam_id / f"{digest}.dcm"

    def header(self, exam_id: str, digest: str) -> Path:
        """What retention leaves of an image."""
        return self._exams / exam_id / f"{digest}.header.dcm"

    def is_removed(self, exam_id: str, digest: str) -> bool:
        """Whether retention has left only an image's header."""
        return self.header(exam_id, digest).exists() and not self.image(exam_id, digest).exists()

    def image_or_header(self, exam_id: str, digest: str) -> Path:
        """The image, or its header if retention has left only that."""
        return self.header(exam_id, digest) if self.is_removed(exam_id, digest) else self.image(exam_id, digest)

    def grades(self, exam_id: str, digest: str) -> Path:
        """Where an image's findings and pictures are kept."""
        return self._exams / exam_id / f"{digest}.grades.zip"

    def report(self, exam_id: str, revision: int, extension: str = "pdf") -> Path:
        """Where a revision's file is kept."""
        return self.reports / exam_id / f"revision-{revision}.{extension}"

    def report_object(self, exam_id: str, revision: int, kind: str) -> Path:
        """Where a revision's DICOM object of this kind is kept."""
        return self.report(exam_id, revision, f"{kind}.dcm")

    def remove_report(self, exam_id: str, revision: int) -> None:
        """Remove every file of a revision."""
        for path in (self.reports / exam_id).glob(f"revision-{revision}.*"):
            path.unlink(missing_ok=True)

    def free_bytes(self) -> int:
        """The room left on the data folder's disk."""
        return shutil.disk_usage(self.root).free

    def size_bytes(self) -> int:
        """The size of the data folder's disk."""
        return shutil.disk_usage(self.root).total

    def probe(self) -> None:
        """Raise OSError unless every folder takes a new file."""
        for folder in self._folders:
            tempfile.TemporaryFile(dir=folder).close()

    def write(self, path: Path, content: bytes) -> None:
        """Write a file that appears whole or not at all."""
        with self.synced(content) as draft:
            self.keep(draft, path)

    @contextmanager
    def synced(self, content: bytes) -> Iterator[Path]:
        """Yield a draft that is on disk, ready to be kept."""
        with self.draft(content) as draft:
            sync(draft)
            yield draft

    @contextmanager
    def draft(self, content: bytes = b"") -> Iterator[Path]:
        """Yield a file that vanishes at the end of the block, unless it has been synced and kept."""
        descriptor, name = tempfile.mkstemp(dir=self.drafts)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(content)
                file.flush()
                if hasattr(os, "posix_fadvise"):
                    # Linux starts writing at this advice, so the disk works while the caller does.
                    os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
            yield Path(name)
        finally:
            Path(name).unlink(missing_ok=True)

    def keep(self, draft: Path, path: Path) -> None:
        """Put a synced draft in its place, and make its exam's folder if need be."""
        if not path.parent.exists():
            path.parent.mkdir(mode=0o700, exist_ok=True)
            sync(path.parent.parent)
        put_in_place(draft, path)


def _is_ours(path: Path) -> bool:
    own_names = ("reports", "exams", "drafts", "arrivals", "lost+found", READER_KEY)
    return path.name in own_names or path.name.startswith("ledger.")
