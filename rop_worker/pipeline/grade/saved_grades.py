"""One image's findings and pictures, saved beside it so that a retry or a later revision need not grade it again."""

import hashlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal
from zipfile import BadZipFile, ZipFile

from pydantic import BaseModel, ValidationError

from reports import Picture
from rop_clinical import ImageFindings
from rop_worker import __version__
from rop_worker.ledger.spool import Spool
from rop_worker.pipeline.grade.frames import Frame


@dataclass(frozen=True)
class SavedFrame:
    number: int | None
    findings: ImageFindings
    size: tuple[int, int] | None = None  # None if it has no picture.
    picture: str | None = None  # SHA-256 of the preview, which no lossless encoding changes.


class _Index(BaseModel):
    format: Literal[1] = 1
    grader: str  # The release, model, operating point and regrade. Under any other, the image is graded again.
    frames: list[SavedFrame]


def grader_name(model_version: str, operating_point: str, regrades: int) -> str:
    return f"{__version__} {model_version} {operating_point} {regrades}"


def save_grades(spool: Spool, path: Path, grader: str, frames: Iterable[Frame]) -> list[SavedFrame]:
    saved = []
    with spool.draft() as draft:
        with ZipFile(draft.file, "w") as archive:
            for frame in frames:
                if frame.graded is None:
                    saved.append(SavedFrame(frame.number, frame.findings))
                    continue
                picture = hashlib.sha256(frame.graded.preview).hexdigest()
                saved.append(SavedFrame(frame.number, frame.findings, frame.graded.size, picture))
                archive.writestr(f"{frame.number or 1}.jpg", frame.graded.preview)
                archive.writestr(f"{frame.number or 1}.png", frame.graded.masks or b"")
            archive.writestr("index.json", _Index(grader=grader, frames=saved).model_dump_json())
        draft.keep_as(path)
    return saved


def load_grades(path: Path, grader: str | None = None) -> list[SavedFrame] | None:
    """None unless they are whole, and by `grader` if one is named."""
    try:
        with ZipFile(path) as archive:
            index = _Index.model_validate_json(archive.read("index.json"))
    except (FileNotFoundError, BadZipFile, KeyError, ValidationError):
        return None
    return index.frames if grader in (None, index.grader) else None


def load_picture(path: Path, frame: SavedFrame) -> Picture | None:
    if frame.size is None:
        return None
    with ZipFile(path) as archive:
        name = frame.number or 1
        return Picture(frame.size, archive.read(f"{name}.jpg"), archive.read(f"{name}.png") or None)


def remove_pictures(spool: Spool, path: Path, keep: Collection[int | None]) -> None:
    """Leave the findings of every frame, and the pictures of the frames numbered in `keep`."""
    if load_grades(path) is None:
        path.unlink(missing_ok=True)
        return
    with ZipFile(path) as whole, spool.draft() as draft:
        index = _Index.model_validate_json(whole.read("index.json"))
        with ZipFile(draft.file, "w") as archive:
            for frame in index.frames:
                if frame.size and frame.number in keep:
                    for name in (f"{frame.number or 1}.jpg", f"{frame.number or 1}.png"):
                        archive.writestr(name, whole.read(name))
            index.frames = [frame if frame.number in keep else replace(frame, size=None) for frame in index.frames]
            archive.writestr("index.json", index.model_dump_json())
        draft.keep_as(path)
