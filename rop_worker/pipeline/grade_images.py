"""The findings of an exam's images: saved ones where they still hold, new ones otherwise."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import update

from dicom_node import MAX_FRAMES, DicomError, Header, Kind, read_header
from rop_clinical import ImageFindings, Refusal
from rop_worker.pipeline.ledger import Exam, Image, Lease
from rop_worker.pipeline.metrics import Metrics
from rop_worker.pipeline.saved_grades import SavedFrame, load_grades, save_grades
from rop_worker.pipeline.sender_metrics import tally
from rop_worker.pipeline.spool import Spool
from rop_worker.pipeline.supervisor import GraderUnavailable, Supervisor, refused_object

TRIES = 3  # Then an image is left out, or an exam is reported with whatever there is.


@dataclass(frozen=True)
class GradedObject:
    image: Image
    file: Path  # The object, or its header alone after retention.
    header: Header | None  # None if the file is lost or damaged.
    frames: list[SavedFrame]
    removed: bool = False


@dataclass(frozen=True)
class ImageGrading:
    """One attempt at one exam."""

    spool: Spool
    supervisor: Supervisor
    metrics: Metrics
    lease: Lease
    exam: Exam
    grader: str  # Saved grades hold only if they carry this name.

    def grade(self, images: Sequence[Image]) -> list[GradedObject]:
        objects = []
        last_resort = self.exam.attempts > TRIES
        grader_up = True
        room = MAX_FRAMES
        for image in images:
            file = self.spool.image_or_header(image.exam_id, image.digest)
            removed = file != self.spool.image(image.exam_id, image.digest)
            try:
                header = read_header(file)
            except (OSError, DicomError):
                if not last_resort:
                    raise
                header = None
            frames = self._saved(image, can_grade=header is not None and not removed)
            if frames is None and header and not removed:
                if header.kind is Kind.STILL_IMAGE and header.frames > room:
                    frames = _refused(header, Refusal.OVER_LIMIT)
                elif grader_up and image.attempts < TRIES:
                    try:
                        frames = self._grade_image(image)
                    except GraderUnavailable:
                        if not last_resort:
                            raise
                        grader_up = False
            # What an earlier model found is better than nothing.
            frames = frames or self._saved(image, can_grade=False) or _refused(header, Refusal.FAILED)
            room -= len(frames)
            objects.append(GradedObject(image, file, header, frames, removed))
        return objects

    def _saved(self, image: Image, *, can_grade: bool) -> list[SavedFrame] | None:
        frames = load_grades(self.spool.grades(image.exam_id, image.digest), self.grader if can_grade else None)
        failed = any(frame.findings.refusal is Refusal.FAILED for frame in frames or ())
        return None if failed and can_grade and self.exam.attempts == 1 else frames  # A new revision is a new chance.

    def _grade_image(self, image: Image) -> list[SavedFrame]:
        path = self.spool.grades(image.exam_id, image.digest)
        is_new = not path.exists()
        self._count_attempts(image, image.attempts + 1)  # First, in case this image takes the worker down.
        try:
            graded = self.supervisor.grade_file(self.spool.image(image.exam_id, image.digest), "")
            frames = save_grades(self.spool, path, self.grader, graded)
        except (OSError, GraderUnavailable):  # A full disk or a missing model is not the image's fault.
            self._count_attempts(image, image.attempts)
            raise
        with self.lease.write() as session:
            session.execute(update(Image).where(Image.id == image.id).values(attempts=0))
            if is_new:
                tally(session, image, (frame.findings for frame in frames))
        for frame in frames:
            self.metrics.count_frame(frame.findings)
        return frames

    def _count_attempts(self, image: Image, attempts: int) -> None:
        with self.lease.write() as session:
            session.execute(update(Image).where(Image.id == image.id).values(attempts=attempts))


def picture_digest(frames: Sequence[SavedFrame]) -> str | None:
    """Of what an object shows. None unless every frame was decoded."""
    pictures = [frame.picture for frame in frames if frame.picture]
    return hashlib.sha256("".join(pictures).encode()).hexdigest() if len(pictures) == len(frames) else None


def _refused(header: Header | None, refusal: Refusal) -> list[SavedFrame]:
    if header is None:
        return [SavedFrame(None, ImageFindings("", None, refusal))]
    return [SavedFrame(None, frame.findings) for frame in refused_object("", header, refusal)]
