"""An infant's other exams, as their latest revisions report them."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from sqlalchemy.orm import Session

from reports import OtherExam, ReportDocument, SourceImage
from rop_clinical import ImageFindings, Laterality, Priority, read_visit
from rop_worker.ledger import Correction, Exam, Infant, Revision
from rop_worker.ledger.grades import load_grades, picture_key
from rop_worker.ledger.spool import Spool
from rop_worker.records.corrections import most_credible_first
from rop_worker.records.identity import NOT_COMPARED, InfantIdentity
from rop_worker.records.infants import exams_of, record_of

_MOST_EXAMS = 100  # Far more than one infant has. A camera that sends one ID for everyone would reach it.
_DISPUTED = "Another exam of this infant holds photographs that were also sent as another's, and is not compared."


def other_exams(session: Session, exam: Exam) -> list[Exam]:
    """The latest of the other exams in this one's record that have images."""
    exams = exams_of(session, record_of(session, exam.infant_id))
    return [other for other in exams if other.id != exam.id and other.image_count][-_MOST_EXAMS:]


def unconfirmed_history(session: Session, exam: Exam, alike: Iterable[Infant]) -> list[Priority]:
    """The priorities of earlier exams that may be this infant's: under its ID, or of a like infant seen before it."""
    others = other_exams(session, exam)
    first_visit = min(each.visit for each in (exam, *others))
    priorities = [
        other.priority for other in others if other.taken_at < exam.taken_at and _is_contradicted(exam, other)
    ]
    priorities += [other.last_priority for other in alike if other.last_exam and other.last_exam < first_visit]
    return [priority for priority in priorities if priority]


def read_history(session: Session, spool: Spool, exam: Exam) -> tuple[list[OtherExam], list[str]]:
    """The infant's other reported exams, and a flag for each kind that is left out."""
    history = []
    flags: dict[str, None] = {}
    for other in other_exams(session, exam):
        if other.priority is None or _awaits_correction(other):
            continue
        if other.disputed:
            flags[_DISPUTED] = None
            continue
        if _is_contradicted(exam, other):
            flags[NOT_COMPARED] = None
            continue
        doubt = ""
        if _is_under_one_id(exam, other):
            doubt = _identity(exam).doubt(_identity(other), shared_study=other.shared_study)
        if found := _as_other_exam(spool, other.revisions[-1], doubt):
            history.append(found)
    return history, list(flags)


def _is_under_one_id(exam: Exam, other: Exam) -> bool:
    """Otherwise a person or another identifier has joined them, and differing details are to be expected."""
    return exam.infant_id == exam.sent_infant_id == other.sent_infant_id


def _is_contradicted(exam: Exam, other: Exam) -> bool:
    return _is_under_one_id(exam, other) and _identity(exam).is_contradicted_by(_identity(other))


def _identity(exam: Exam) -> InfantIdentity:
    return InfantIdentity(exam.patient_id, exam.issuer, most_credible_first(exam.counted_images)[0].labels)


def _awaits_correction(exam: Exam) -> bool:
    """Its latest revision may rest on images that have proved to be of another infant or the other eye."""
    wrong = (Correction.IDENTITY, Correction.SIDE, Correction.WITHDRAWN)
    return exam.revisions[-1].basis != exam.basis and any(image.superseded in wrong for image in exam.images)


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
