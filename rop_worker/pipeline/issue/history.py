"""An infant's other exams, as their latest revisions report them."""

from collections.abc import Iterator
from contextlib import suppress

from sqlalchemy.orm import Session

from reports import OtherExam, ReportDocument, SourceImage
from rop_clinical import ImageFindings, Laterality, Priority, read_visit
from rop_worker.ledger import Correction, Exam, Revision
from rop_worker.ledger.storage.grades import load_grades, picture_key
from rop_worker.ledger.storage.spool import Spool
from rop_worker.records.reading.bedside_exams import bedside_visit


def as_reported(session: Session, spool: Spool, exam_id: str, *, hides_blind: bool = False) -> OtherExam | None:
    """An exam, for the history of another. None unless a report of it stands, or it was signed at the bedside."""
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
    visit = read_visit(revision.result, exam.taken_at.replace(tzinfo=None), revision.model_version)
    has_findings = revision.priority in (Priority.REVIEW, Priority.URGENT)
    return OtherExam(visit, dict(_key_images(spool, revision)), has_findings=has_findings)


def _awaits_correction(exam: Exam) -> bool:
    """Its latest revision may rest on images that have proved to be of another infant or the other eye."""
    wrong = (Correction.IDENTITY, Correction.SIDE, Correction.WITHDRAWN)
    return exam.revisions[-1].basis != exam.basis and any(image.superseded in wrong for image in exam.images)


def _key_images(spool: Spool, revision: Revision) -> Iterator[tuple[Laterality, tuple[SourceImage, ImageFindings]]]:
    """Of a revision that has no document. A lost picture must not cost another exam its report."""
    for side in Laterality:
        for key in revision.key_images.get(side, [])[-1:]:
            with suppress(OSError):
                grades = load_grades(spool.grades(revision.exam_id, key["digest"]))
                for frame in grades.frames if grades else ():
                    if frame.number == key["frame"]:
                        picture = picture_key(revision.exam_id, key["digest"], frame)
                        yield side, (SourceImage(picture=picture), frame.findings)
