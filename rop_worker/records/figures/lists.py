"""The infants behind an audit measure, with the failures first."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

from sqlalchemy import ColumnElement, Row, Select, case, func, select
from sqlalchemy.orm import Session, joinedload

from rop_clinical.record import CaseOutcome, Owed
from rop_worker.ledger import CountedCase, CountedExam, Exam, Infant
from rop_worker.records.figures.measures import LOST, READ, Counts, Measure, MeasureLine, Standing
from rop_worker.records.figures.scope import Scope
from rop_worker.records.figures.standings import (
    cases_in,
    count_exams,
    count_infants,
    exams_in,
    followed_cases,
    standing_of_case,
    standing_of_exam,
    standing_of_infant,
)

_WORST_FIRST = Standing.LOST, Standing.OVERDUE, Standing.LATE


@dataclass(frozen=True)
class ListEntry:
    """One line of a list."""

    line: MeasureLine
    infant: Infant  # As the unit in which it counts knew it, which a transfer does not change.
    record: Infant  # As it is followed now.
    unit: str
    day: date
    case: CountedCase | None = None
    exam: Exam | None = None
    wait: timedelta | None = None  # For an exam's first signing.

    @property
    def what(self) -> str:
        """What was owed, in words."""
        if self.case is None:
            return "reading"
        return Owed(self.case.what, None, self.case.due).text


def list_behind(session: Session, scope: Scope, measure: Measure, most: int) -> tuple[list[ListEntry], int]:
    """Return the first lines of a measure's list, and how many it has in all."""
    if measure is READ:
        listed = _listed_exams(session, session.execute(_exams(session, scope).limit(most)).all())
        return listed, count_exams(session, scope)
    if measure is LOST:
        listed = _listed_cases(session, measure, session.execute(_infants(scope).limit(most)).all())
        return listed, count_infants(session, scope).total()
    listed = _listed_cases(session, measure, session.execute(_cases(scope, measure).limit(most)).all())
    return listed, session.scalars(select(func.count()).where(cases_in(scope, measure.kinds, tuple(CaseOutcome)))).one()


def _cases(scope: Scope, measure: Measure) -> Select[Any, str]:
    standing = standing_of_case(scope)
    cases = select(CountedCase, standing).where(cases_in(scope, measure.kinds, tuple(CaseOutcome)))
    return cases.order_by(_turn(measure, standing), CountedCase.day, CountedCase.record_id)


def _infants(scope: Scope) -> Select[Any, str]:
    """Return the query that gives each infant once, with the earliest of its worst cases."""
    standing = standing_of_infant(scope)
    worst_first = _turn(LOST, standing), CountedCase.day
    place = func.row_number().over(partition_by=CountedCase.record_id, order_by=worst_first)
    ranked = select(CountedCase.id, place.label("place")).where(followed_cases(scope)).subquery()
    worst = select(CountedCase, standing).join(ranked, ranked.c.id == CountedCase.id).where(ranked.c.place == 1)
    return worst.order_by(*worst_first, CountedCase.record_id)


def _exams(session: Session, scope: Scope) -> Select[Any, str]:
    standing = standing_of_exam(session, scope)
    exams = select(CountedExam, standing).where(exams_in(session, scope))
    return exams.order_by(_turn(READ, standing), CountedExam.day, CountedExam.arrived_at)


def _turn(measure: Measure, standing: ColumnElement[str]) -> ColumnElement[int]:
    """Return a list's sort key: the failures, worst first, then what is shown apart, and then the successes."""
    turns = {}
    for line in measure.lines:
        for each in line.standings:
            if each in _WORST_FIRST and (line.counts is Counts.FAILED or measure is LOST):
                turns[each.value] = _WORST_FIRST.index(each)
            elif line.counts is Counts.APART:
                turns[each.value] = len(_WORST_FIRST)
    return case(turns, value=standing, else_=len(_WORST_FIRST) + 1)


def _listed_cases(session: Session, measure: Measure, rows: Sequence[Row[Any, str]]) -> list[ListEntry]:
    members = _members(session, {counted.record_id for counted, _ in rows})
    listed = []
    for counted, standing in rows:
        record = members[counted.record_id][0]
        infant = next((each for each in members[record.id] if each.unit == counted.unit), record)
        listed.append(ListEntry(measure.line_of(standing), infant, record, counted.unit, counted.day, case=counted))
    return listed


def _listed_exams(session: Session, rows: Sequence[Row[Any, str]]) -> list[ListEntry]:
    found = select(Exam).where(Exam.id.in_([counted.exam_id for counted, _ in rows]))
    exams = {exam.id: exam for exam in session.scalars(found.options(joinedload(Exam.infant), joinedload(Exam.doubt)))}
    members = _members(session, {exam.infant.record_id for exam in exams.values()})
    listed = []
    for counted, standing in rows:
        exam = exams[counted.exam_id]
        record = members[exam.infant.record_id][0]
        wait = None if counted.wait_minutes is None else timedelta(minutes=counted.wait_minutes)
        listed.append(
            ListEntry(READ.line_of(standing), exam.infant, record, counted.unit, counted.day, None, exam, wait)
        )
    return listed


def _members(session: Session, record_ids: Collection[str]) -> dict[str, list[Infant]]:
    """Return the infants of each record, with the surviving one first."""
    members: defaultdict[str, list[Infant]] = defaultdict(list)
    infants = select(Infant).where(Infant.record_id.in_(record_ids))
    for infant in session.scalars(infants.order_by(Infant.id != Infant.record_id, Infant.is_retired, Infant.id)):
        members[infant.record_id].append(infant)
    return members
