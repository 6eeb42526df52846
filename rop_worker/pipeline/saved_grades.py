"""One image's findings and pictures, saved beside it so that a retry or a later revision need not grade it again."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from pydantic import BaseModel, ValidationError

from reports import Picture
from rop_clinical import ImageFindings
from rop_worker.pipeline.spool import Spool
from rop_worker.pipeline.supervisor import Frame


@dataclass(frozen=True)
class SavedFrame:
    number: int | None
    findings: ImageFindings
    size: tuple[int, int] | None = None  # None if it has no picture.


class _Index(BaseModel):
    grader: str  # The release, model and operating point. Under any other, the image is graded again.
    frames: list[SavedFrame]


def save_grades(spool: Spool, path: Path, grader: str, frames: Iterable[Frame]) -> list[SavedFrame]:
    saved = []
    with spool.draft() as draft:
        with ZipFile(draft.file, "w") as archive:
            for frame in frames:
                saved.append(SavedFrame(frame.number, frame.findings, frame.graded.size if frame.graded else None))
                if frame.graded:
                    archive.writestr(f"{frame.number or 1}.jpg", frame.graded.preview)
                    archive.writestr(f"{frame.number or 1}.png", frame.graded.masks or b"")
            archive.writestr("index.json", _Index(grader=grader, frames=saved).model_dump_json())
        draft.keep_as(path)
    return saved


def load_grades(path: Path, grader: str) -> list[SavedFrame] | None:
    try:
        with ZipFile(path) as archive:
            index = _Index.model_validate_json(archive.read("index.json"))
    except (FileNotFoundError, BadZipFile, ValidationError):
        return None
    return index.frames if index.grader == grader else None


def load_picture(path: Path, frame: SavedFrame) -> Picture | None:
    if frame.size is None:
        return None
    with ZipFile(path) as archive:
        name = frame.number or 1
        return Picture(frame.size, archive.read(f"{name}.jpg"), archive.read(f"{name}.png") or None)
