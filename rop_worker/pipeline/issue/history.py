"""An infant's other exams, as their latest revisions report them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from sqlalchemy import select
from sqlalchemy.orm import Session, selectinload

from reports import OtherExam, ReportDocument, SourceImage
from rop_clinical import ImageFindings, Laterality, read_visit
from rop_worker.ledger import Correction, Exam, Revision
from rop_worker.ledger.grades import load_grades, picture_key
from rop_worker.ledger.spool import Spool
from rop_worker.records.corrections import most_credible_first
from rop_worker.records.infants import NOT_COMPARED, InfantIdentity

_MOST_EXAMS = 100  # Far more than one infant has. A camera that sends one ID for everyone would reach it.


def identity_of(exam: Exam) -> InfantIdentity:
    """The infant whom an exam with images names."""
    return InfantIdentity(exam.patient_id, exam.issuer, most_credible_first(exam.counted_images)[0].labels)


def exams_with_same_id(session: Session, exam: Exam) -> Sequence[Exam]:
    """The other exams under this patient ID that have images, latest first."""
    if not (exam.patient_id and exam.image_count):
        return ()
    others = select(Exam).where(Exam.patient_id == exam.patient_id, Exam.id != exam.id, Exam.image_count > 0)
    others = others.order_by(Exam.taken_at.desc()).limit(_MOST_EXAMS).options(selectinload(Exam.images))
    ours = identity_of(exam)
    return [other for other in session.scalars(others) if ours.has_same_id(identity_of(other))]


def read_history(session: Session, spool: Spool, exam: Exam) -> tuple[list[OtherExam], set[str]]:
    """The infant's other reported exams, and a flag if one under the same ID is left out."""
    history, flags = [], set()
    for other in exams_with_same_id(session, exam):
        if other.priority is None or _awaits_correction(other):
            continue
        ours, theirs = identity_of(exam), identity_of(other)
        if not ours.is_same_infant(theirs):
            flags.add(NOT_COMPARED)
        elif found := _as_other_exam(spool, other.revisions[-1], ours.doubt(theirs, shared_study=other.shared_study)):
            history.append(found)
    return history, flags


def _awaits_correction(exam: Exam) -> bool:
    """Its latest revision may rest on images that have proved to be of another infant or the other eye."""
    moved = any(image.superseded in (Correction.IDENTITY, Correction.SIDE) for image in exam.images)
    return moved and exam.due_at is not None


def _as_other_exam(spool: Spool, revision: Revision, doubt: str) -> OtherExam | None:
    if revision.document:
        return ReportDocument.from_json(revision.document).as_other_exam(doubt)
    visit = read_visit(revision.result, revision.exam.taken_at.replace(tzinfo=None), revision.model_version)
    return OtherExam(visit, dict(_key_images(spool, revision)), doubt)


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
