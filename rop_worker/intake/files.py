"""The files that a person brings, what becomes of each, and the limits on them."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path

from dicom_node import Side
from rop_clinical import Refusal
from rop_worker.files.finding import find_files, in_full
from rop_worker.intake.days import DatedBy
from rop_worker.ledger import now
from rop_worker.records.patients.details import OLDEST_INFANT

MOST_FILES = 500

_LEAST_TO_TELL_APART = 2**14  # Copies that failed near their start may all be alike, but for their times.


@dataclass(frozen=True)
class BroughtFile:
    """A file to import. Its name may hold a patient's, so it is shown only to the person who brought it."""

    path: Path = field(repr=False)
    name: str = field(repr=False)  # With its folders, as in "baby/OD/1.jpg".
    modified: datetime | None = None  # Where the person keeps it. An upload need not say.

    def fingerprint(self) -> str:
        """Return digits that tell this file from another of the same name, or an empty string if nothing does."""
        try:
            size = self.path.stat().st_size
            with self.path.open("rb") as file:
                start = file.read(2**20)
        except OSError:
            return ""
        marks = b"%d %b" % (size, start)
        if len(start) - start.count(0) < _LEAST_TO_TELL_APART:
            if self.modified is None or self.modified < now() - OLDEST_INFANT:  # A clock that was never set.
                return ""
            marks += self.modified.astimezone(UTC).isoformat(timespec="milliseconds").encode()
        return str(int.from_bytes(hashlib.sha256(marks).digest()[:6]))


class Fate(StrEnum):
    """What became of a file."""

    STORED = "stored"
    REPEAT = "repeat"  # It was imported before, and counts once.
    PASSED_OVER = "passed-over"  # It shows no eye.
    REFUSED = "refused"  # It may show an eye, and could not be kept.
    OTHER_INFANT = "other-infant"  # It names another infant, or lies among files that do.
    UNDATED = "undated"  # It is not kept until a person gives its day.


@dataclass(frozen=True)
class FileOutcome:
    """What became of one file. It holds no result of grading."""

    file: BroughtFile
    fate: Fate
    why: str = ""  # In words that name no patient.
    exam_id: str | None = None  # The exam that has its images.
    side: Side | None = None  # That of a photograph that an exam has.
    lacks_side: bool = False
    dated_by: DatedBy | None = None  # Of a new image with no date in a DICOM header.
    refusal: Refusal | None = None  # How its exam lists it, if it counts as lost.
    sop_instance_uid: str = ""  # Of another infant's DICOM file.
    fingerprint: str = ""  # Of a file whose content was refused.

    @property
    def is_refused(self) -> bool:
        """Whether it may show an eye and was not kept."""
        return self.fate in (Fate.REFUSED, Fate.OTHER_INFANT, Fate.UNDATED)

    @property
    def verdict(self) -> str:
        """Why the file was left out, as in "Refused, as video is not imported". It is empty if there is no cause."""
        if not self.why:
            return ""
        if self.is_refused:
            return f"Refused, as {self.why}"
        return f"Passed over, as {self.why}"


def files_in(folder: Path, passed_over: Callable[[Path], None] = lambda _: None) -> list[BroughtFile]:
    """Return the files that `rop grade` would take from a folder, or one named file.

    Raises UserError if there are none.
    """
    return [brought_from(folder, path) for path in find_files([folder.absolute()], passed_over)]


def brought_from(folder: Path, path: Path) -> BroughtFile:
    """Describe a file that was found in `folder`, or that `folder` itself names.

    The file's name begins with its folder's, which may give its side.
    """
    top = folder if folder.is_dir() else folder.parent
    name = in_full(path).relative_to(in_full(top).parent)
    try:
        modified = modified_time(path.stat().st_mtime)
    except OSError:  # The import refuses it.
        modified = None
    return BroughtFile(path, name.as_posix(), modified)


def modified_time(seconds: float) -> datetime:
    """Return a file's modified time. It is kept between the years 1970 and 9000, which every time zone can express."""
    latest = datetime(9000, 1, 1, tzinfo=UTC).timestamp()
    return datetime.fromtimestamp(min(max(seconds, 0), latest), UTC)
