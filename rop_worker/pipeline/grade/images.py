"""The findings of an exam's images: saved ones where they still hold, new ones otherwise."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sqlalchemy import update
from sqlalchemy.orm import Session

from dicom_node import MAX_FRAMES, DicomError, Header, Kind, read_header
from rop_clinical import ImageFindings, Refusal
from rop_worker.ledger import Exam, Image, Lease
from rop_worker.ledger.spool import Spool
from rop_worker.pipeline.grade.frames import File, grade_files, refused_object
from rop_worker.pipeline.grade.saved_grades import SavedFrame, load_grades, save_grades
from rop_worker.pipeline.grade.supervisor import GraderUnavailable, Supervisor

TRIES = 3  # Then an image is left out, or an exam is reported with whatever there is.


@dataclass(frozen=True)
class GradedObject:
    image: Image
    file: Path  # The object, or its header alone after retention.
    header: Header | None  # None if the file is lost or damaged.
    frames: list[SavedFrame]
    removed: bool = False
    is_fresh: bool = False  # Its grades are saved, and the ledger and the metrics have yet to take them in.


@dataclass(frozen=True)
class ImageGrading:
    """One attempt at one exam."""

    spool: Spool
    supervisor: Supervisor
    lease: Lease
    exam: Exam
    grader: str  # Saved grades hold only if they carry this name.

    def grade(self, images: Sequence[Image]) -> list[GradedObject]:
        objects = []
        room = MAX_FRAMES
        for image in images:
            objects.append(found := self._as_found(image, room))
            room -= len(found.frames) or _frames_to_grade(found.header) or 1
        wanted = [found.image for found in objects if found.header and not (found.frames or found.removed)]
        # An image that was in hand when a worker went down goes alone, so that no other takes the blame for it.
        together = [image for image in wanted if image.attempts == 0]
        alone = [[image] for image in wanted if 0 < image.attempts < TRIES]
        graded: dict[int, list[SavedFrame]] = {}
        try:
            for group in filter(None, (together, *alone)):
                self._grade_group(group, graded)
        except GraderUnavailable:
            if self.exam.attempts <= TRIES:
                raise
        return [self._completed(found, graded.get(found.image.id)) for found in objects]

    def _as_found(self, image: Image, room: int) -> GradedObject:
        """With no frames if no saved grades hold."""
        file = self.spool.image_or_header(image.exam_id, image.digest)
        removed = file != self.spool.image(image.exam_id, image.digest)
        try:
            header = read_header(file)
        except (OSError, DicomError):
            if self.exam.attempts <= TRIES:
                raise
            header = None
        can_grade = header is not None and not removed
        saved = self._saved(image, can_grade=can_grade)
        if can_grade and _frames_to_grade(header) > max(room, 0) and not (saved and image.picture):
            return GradedObject(image, file, header, _refused(header, Refusal.OVER_LIMIT))
        return GradedObject(image, file, header, saved or [], removed, is_fresh=bool(saved and image.attempts))

    def _completed(self, found: GradedObject, graded: list[SavedFrame] | None) -> GradedObject:
        if graded:
            return replace(found, frames=graded, is_fresh=True)
        # What an earlier model found is better than nothing.
        frames = found.frames or self._saved(found.image, can_grade=False) or _refused(found.header, Refusal.FAILED)
        return replace(found, frames=frames)

    def _saved(self, image: Image, *, can_grade: bool) -> list[SavedFrame] | None:
        frames = load_grades(self.spool.grades(image.exam_id, image.digest), self.grader if can_grade else None)
        failed = any(frame.findings.refusal is Refusal.FAILED for frame in frames or ())
        return None if failed and can_grade and self.exam.attempts == 1 else frames  # A new revision is a new chance.

    def _grade_group(self, images: Sequence[Image], graded: dict[int, list[SavedFrame]]) -> None:
        count_attempts(self.lease, images, +1)  # First, in case one of them takes the worker down.
        try:
            files = (File(self.spool.image(image.exam_id, image.digest)) for image in images)
            for image, frames in zip(images, grade_files(self.supervisor, files), strict=True):
                path = self.spool.grades(image.exam_id, image.digest)
                graded[image.id] = save_grades(self.spool, path, self.grader, frames)
        except (OSError, GraderUnavailable):  # A full disk or a missing model is not the images' fault.
            count_attempts(self.lease, [image for image in images if image.id not in graded], -1)
            raise


def count_attempts(lease: Lease, images: Sequence[Image], change: int) -> None:
    chosen = Image.id.in_([image.id for image in images]) & (Image.attempts + change >= 0)  # A regrade resets them.
    with lease.write() as session:
        session.connection().execute(update(Image).where(chosen).values(attempts=Image.attempts + change))


def accept_grades(session: Session, objects: Sequence[GradedObject]) -> None:
    """End the images' attempts, and note what each shows."""
    for graded in objects:
        image, picture = graded.image, _picture_digest(graded.frames)
        if graded.is_fresh:
            values = {"attempts": 0, "picture": picture or image.picture or image.digest}
        elif picture and picture != image.picture:
            values = {"picture": picture}
        else:
            continue
        session.connection().execute(update(Image).where(Image.id == image.id).values(values))


def _frames_to_grade(header: Header | None) -> int:
    return header.frames if header and header.kind is Kind.STILL_IMAGE else 0


def _picture_digest(frames: Sequence[SavedFrame]) -> str | None:
    """Of what an object shows. None unless every frame was decoded."""
    pictures = [frame.picture for frame in frames if frame.picture]
    return hashlib.sha256("".join(pictures).encode()).hexdigest() if len(pictures) == len(frames) else None


def _refused(header: Header | None, refusal: Refusal) -> list[SavedFrame]:
    if header is None:
        return [SavedFrame(None, ImageFindings("", None, refusal))]
    return [SavedFrame(None, frame.findings) for frame in refused_object("", header, refusal)]
