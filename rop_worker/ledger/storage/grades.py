"""One image's findings and pictures, in a zip file beside it."""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal
from zipfile import BadZipFile, ZipFile

from pydantic import BaseModel, ValidationError

from reports import Picture
from rop_clinical import ImageFindings, Laterality, Refusal
from rop_worker import __version__
from rop_worker.files.atomic import sync
from rop_worker.grading.results import GradedImage
from rop_worker.ledger.storage.spool import Spool


@dataclass(frozen=True)
class FrameResult:
    """What became of one frame, or of a whole object that was refused."""

    number: int | None  # From 1, and only in an object of several frames.
    findings: ImageFindings
    graded: GradedImage | None = None  # None if the grader never saw it; `findings.refusal` says why.
    fault: str | None = None  # Why its file could not be read, which is no fault of the image.
    view: bytes = b""  # From `mapping.describe_view`.


@dataclass(frozen=True)
class SavedFrame:
    """What the zip file's index holds of one frame."""

    number: int | None
    findings: ImageFindings
    size: tuple[int, int] | None = None  # None if it has no picture.
    picture: str | None = None  # SHA-256 of the preview, which no lossless encoding changes.


class Grades(BaseModel):
    """The zip file's index: the findings of every frame, and what gave them."""

    format: Literal[1] = 1
    grader: str  # As `grader_name` gives it.
    frames: list[SavedFrame]

    @property
    def model_version(self) -> str:
        """The model that gave these findings."""
        return self.grader.partition(" ")[2].rsplit(" ", 2)[0]


def grader_name(model_version: str, operating_point: str, regrades: int) -> str:
    """Name all that findings depend on beside the image, so that a change of any part shows."""
    return f"{__version__} {model_version} {operating_point} {regrades}"


def refused_object(source: str, sides: Iterable[Laterality | None], refusal: Refusal) -> list[ImageFindings]:
    """A whole object as not graded: one entry for each eye that it shows."""
    distinct = list(dict.fromkeys(sides)) or [None]
    if len(distinct) == 1:
        return [ImageFindings(source, distinct[0], refusal)]
    return [ImageFindings(f"{source}#{side or 'unknown'}", side, refusal) for side in distinct]


def count_failed(frames: Sequence[SavedFrame]) -> int:
    """The frames on which grading failed."""
    return sum(frame.findings.refusal is Refusal.FAILED for frame in frames)


def save_grades(spool: Spool, path: Path, grader: str, results: Iterable[FrameResult]) -> list[SavedFrame]:
    """Store an image's results as they come. Those with failures never replace earlier ones that had fewer."""
    frames = []
    with spool.draft() as draft:
        with ZipFile(draft, "w") as archive:
            for result in results:
                if result.graded is None:
                    frames.append(SavedFrame(result.number, result.findings))
                    continue
                picture = hashlib.sha256(result.graded.preview).hexdigest()
                frames.append(SavedFrame(result.number, result.findings, result.graded.size, picture))
                archive.writestr(f"{result.number or 1}.jpg", result.graded.preview)
                archive.writestr(f"{result.number or 1}.png", result.graded.masks or b"")
                archive.writestr(f"{result.number or 1}.view", result.view)
            archive.writestr("index.json", Grades(grader=grader, frames=frames).model_dump_json())
        earlier = load_grades(path) if count_failed(frames) else None
        if earlier is None or count_failed(frames) <= count_failed(earlier.frames):
            sync(draft)
            spool.keep(draft, path)
    return frames


def load_grades(path: Path) -> Grades | None:
    """An image's findings. None if they are missing or damaged."""
    try:
        with ZipFile(path) as archive:
            return Grades.model_validate_json(archive.read("index.json"))
    except (FileNotFoundError, BadZipFile, KeyError, ValidationError):
        return None


def picture_key(exam_id: str, digest: str, frame: SavedFrame) -> str | None:
    """The name by which a report document finds a frame's picture, if it has one."""
    if frame.size is None:
        return None
    columns, rows = frame.size
    return f"{exam_id}/{digest}/{frame.number or 1}/{columns}/{rows}"


def load_picture(spool: Spool, key: str) -> Picture | None:
    """The picture that `picture_key` named. None if it is gone, as after the retention period."""
    exam_id, digest, number, columns, rows = key.split("/")
    try:
        with ZipFile(spool.grades(exam_id, digest)) as archive:
            preview = archive.read(f"{number}.jpg")
            masks = archive.read(f"{number}.png")
    except (FileNotFoundError, BadZipFile, KeyError):
        return None
    return Picture((int(columns), int(rows)), preview, masks or None)


def load_views(path: Path, number: str = "") -> Iterator[bytes]:
    """Yield the vessel pattern by which each frame, or the numbered one, is joined to other views, if it is kept."""
    with suppress(OSError, BadZipFile), ZipFile(path) as archive:
        for name in archive.namelist():
            frame, _, kind = name.partition(".")
            if kind != "view" or number not in ("", frame):
                continue
            view = archive.read(name)
            if view:
                yield view


def load_view(spool: Spool, key: str | None) -> bytes:
    """The view of the frame that `picture_key` named, or nothing."""
    if key is None:
        return b""
    exam_id, digest, number, *_ = key.split("/")
    return next(load_views(spool.grades(exam_id, digest), number), b"")


def remove_pictures(spool: Spool, path: Path, keep: Collection[int | None]) -> None:
    """Leave the findings of every frame, and the pictures of the frames numbered in `keep`."""
    grades = load_grades(path)
    if grades is None:
        path.unlink(missing_ok=True)
        return
    for place, frame in enumerate(grades.frames):
        if frame.number not in keep:
            grades.frames[place] = replace(frame, size=None)
    with spool.draft() as draft:
        with ZipFile(path) as whole, ZipFile(draft, "w") as archive:
            for frame in grades.frames:
                if frame.size:
                    for name in (f"{frame.number or 1}.jpg", f"{frame.number or 1}.png"):
                        archive.writestr(name, whole.read(name))
            archive.writestr("index.json", grades.model_dump_json())
        sync(draft)
        spool.keep(draft, path)
