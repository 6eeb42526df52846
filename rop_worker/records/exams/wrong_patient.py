"""Finds the exams of other infants, imaged the same day, whose retinal vessels match this exam's."""

from collections.abc import Iterator
from itertools import islice

from sqlalchemy import select
from sqlalchemy.orm import Session

from rop_worker.ledger import Exam, Infant, Precedence
from rop_worker.ledger.storage.grades import load_views
from rop_worker.ledger.storage.spool import Spool
from rop_worker.ledger.work import exam_states
from rop_worker.mapping import matching_exams
from rop_worker.records.writer import locked_exams

# The most of other infants' exams that one is compared with, before it and again after it, and the most views of each.
MOST_COMPARED_EXAMS = 6
MOST_COMPARED_VIEWS = 12


def find_matches(session: Session, spool: Spool, exam: Exam) -> list[str]:
    """Return the ids of the exams that match: those known to, and any among the few imaged nearest in time."""
    if not exam.patient_id or exam.precedence == Precedence.HISTORICAL:
        return []
    of_others = select(Exam).join(Exam.infant).where(Infant.record_id != exam.infant.record_id)
    of_others = of_others.where(Exam.image_count > 0, Exam.patient_id != "")
    known = session.scalars(of_others.where(Exam.id.in_(exam.vessel_matches))).all()
    if exam.revisions and exam.revisions[-1].basis == exam.basis:
        return [other.id for other in known]
    same_day = of_others.where(Exam.unit == exam.unit, Exam.visit == exam.visit)
    before = same_day.where(Exam.taken_at <= exam.taken_at).order_by(Exam.taken_at.desc())
    after = same_day.where(Exam.taken_at > exam.taken_at).order_by(Exam.taken_at)
    near = [*session.scalars(before.limit(MOST_COMPARED_EXAMS)), *session.scalars(after.limit(MOST_COMPARED_EXAMS))]
    near.sort(key=lambda other: abs(other.taken_at - exam.taken_at))
    if not known and not near:
        return []
    ours = list(islice(_views(spool, exam), 2 * MOST_COMPARED_VIEWS))
    if not ours:
        return []
    others = {other.id: islice(_views(spool, other), MOST_COMPARED_VIEWS) for other in (*known, *near)}
    return matching_exams(ours, others)


def record_matches(session: Session, exam: Exam, matches: list[str]) -> None:
    """Note the matches on both sides, and have the other exams that gain or lose one reported again."""
    changed = locked_exams(session, {*matches} ^ {*exam.vessel_matches})
    exam.vessel_matches = matches
    for other in changed:
        if other.image_count:
            exam_states.record_changed(other)
        its_matches = [each for each in other.vessel_matches if each != exam.id]
        if other.id in matches:
            its_matches.append(exam.id)
        other.vessel_matches = its_matches


def _views(spool: Spool, exam: Exam) -> Iterator[bytes]:
    for image in exam.counted_images:
        yield from load_views(spool.grades(exam.id, image.digest))
