"""An infant's other exams, as their latest revisions report them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from sqlalchemy.orm import Session

from reports import OtherExam, ReportDocument, SourceImage
from rop_clinical import ImageFindings, Laterality, Priority, read_visit
from rop_worker.ledger import Correction, Exam, Revision
from rop_worker.ledger.storage.grades import SavedFrame, load_grades, picture_key
from rop_worker.ledger.storage.spool import Spool
from rop_worker.records.reading.bedside_exams import bedside_visit


def as_reported(session: Session, spool: Spool, exam_id: str, *, hides_blind: bool = False) -> OtherExam | None:
    """Return an exam as it stands in another's history, or None unless it has a report or was signed at the bedside.

    With `hides_blind`, an exam that awaits a blind reading gives None too.
    """
    exam = session.get(Exam, exam_id)
    if exam is None or not exam.is_reportable or (hides_blind and exam.is_blind):
        return None
    if exam.at_bedside:
        visit = bedside_visit(exam)
        return OtherExam(visit, has_findings=visit.priority in (Priority.REVIEW, Priority.URGENT))
    if exam.priority is None or _awaits_correction(exam):
        return None
    revision = exam.revisions[-1]
    if revision.document:
        return ReportDocument.from_json(revision.document).as_other_exam()
    # Release 0.1.0 stored no document.
    visit = read_visit(revision.result, exam.taken_at.replace(tzinfo=None), revision.model_version)
    has_findings = revision.priority in (Priority.REVIEW, Priority.URGENT)
    return OtherExam(visit, dict(_key_images(spool, revision)), has_findings=has_findings)


def _awaits_correction(exam: Exam) -> bool:
    """Whether the latest revision may rest on images that have proved to be of another infant or the other eye."""
    wrong = (Correction.IDENTITY, Correction.SIDE, Correction.WITHDRAWN)
    return exam.revisions[-1].basis != exam.basis and any(image.superseded in wrong for image in exam.images)


def _key_images(spool: Spool, revision: Revision) -> Iterator[tuple[Laterality, tuple[SourceImage, ImageFindings]]]:
    """Yield each eye's key image of a revision that has no document.

    A lost image is left out, so that it cannot hold up the report of another exam.
    """
    for side in Laterality:
        keys = revision.key_images.get(side)
        if not keys:
            continue
        digest = keys[-1]["digest"]
        for frame in _saved_frames(spool, revision.exam_id, digest):
            if frame.number == keys[-1]["frame"]:
                yield side, (SourceImage(picture=picture_key(revision.exam_id, digest, frame)), frame.findings)


def _saved_frames(spool: Spool, exam_id: str, digest: str) -> Sequence[SavedFrame]:
    with suppress(OSError):
        grades = load_grades(spool.grades(exam_id, digest))
        if grades:
            return grades.frames
    return ()
