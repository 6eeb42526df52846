"""What the audit measures count: each visit and each treatment that an infant has been owed, and what came of it.

Nothing here depends on today's date, so a case can be stored. Its dates say when it becomes a failure.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import date, timedelta
from enum import StrEnum

from rop_clinical.record.audit.duty_history import duty_history
from rop_clinical.record.deferrals import after_deferrals, deferrals_of
from rop_clinical.record.derive import Record
from rop_clinical.record.duties import Duty, DutyCourse, Ending
from rop_clinical.record.facts import Transferred, What

LOST_AFTER = timedelta(days=14)  # An infant who is this long overdue is lost to follow-up.


class CaseOutcome(StrEnum):
    """What came of a case, the worst first."""

    OPEN = "open"
    MISSED = "missed"  # It ended undone, when it was already overdue.
    LATE = "late"
    DEFERRED = "deferred"  # It was done by the date of a deferral that was made in time.
    UNKNOWN = "unknown"  # The infant was seen, and the record cannot say whether that was in time.
    ON_TIME = "on time"
    EXCUSED = "excused"  # It ended undone before it was overdue, as by a death or a hand-over.


@dataclass(frozen=True, kw_only=True)
class Case:
    """One visit or one decision to treat, however many duties it stands for."""

    what: What
    day: date  # The day on which the figures count it.
    unit: str  # The unit whose figures count it.
    outcome: CaseOutcome
    due: date  # Before any deferral. For a treatment, the deadline.
    last_day: date  # The last on which it is not overdue. Only a deferral that was made in time moves this.
    ended_on: date | None
    lost_on: date | None  # From when the infant counts as lost, unless the case is done or ends before.


def cases_of(record: Record, present_unit: str) -> list[Case]:
    """Return a record's cases, in the order of their days.

    Duties that end together count once, by the one that was due first.
    """
    courses = [course for course in duty_history(record) if not _is_same_visit(course)]
    cases = [_case_of(course, record, present_unit) for course in courses]
    earliest_first = sorted(zip(courses, cases, strict=True), key=_when_due)
    doubted_exams = {exam.id for exam in record.entries if exam.doubts}

    first_exams = []
    visits: dict[object, Case] = {}
    eyes_to_treat: dict[object, Case] = {}
    for course, case in earliest_first:
        end = _shared_end(course, doubted_exams)
        if case.what is What.TREATMENT:
            eyes_to_treat.setdefault((course.duty.eye, end), case)
        elif case.what is What.FIRST_EXAM:  # It has measures of its own, so no other duty may stand for it.
            first_exams.append(case)
        else:
            visits.setdefault(end, case)
    treatments = _one_for_each_decision(eyes_to_treat.values())
    return sorted([*first_exams, *visits.values(), *treatments], key=lambda case: case.day)


def _when_due(timed: tuple[DutyCourse, Case]) -> tuple[date, date]:
    _, case = timed
    return case.last_day, case.due


def _shared_end(course: DutyCourse, doubted_exams: Collection[str]) -> object:
    """Return a key that is equal for duties that end together.

    A later exam does not end an unsigned urgent exam's duty, or a doubted exam's, together with the rest.
    """
    if course.duty.is_unsigned_alarm or course.duty.exam_id in doubted_exams:
        return course.ending, course.ended_on, course.opened_on
    return course.ending, course.ended_on


def _one_for_each_decision(eyes_to_treat: Iterable[Case]) -> list[Case]:
    """Count the two eyes of one decision to treat once, by the worse outcome."""
    worst_first = sorted(eyes_to_treat, key=lambda case: list(CaseOutcome).index(case.outcome))
    by_day: dict[date, Case] = {}
    for case in worst_first:
        by_day.setdefault(case.day, case)
    return list(by_day.values())


def _is_same_visit(course: DutyCourse) -> bool:
    """Whether a duty was ended on its exam's own day, by a retake or an outcome. That is no further visit."""
    duty = course.duty
    is_from_exam = (duty.what is What.EXAM and (duty.exam_id or duty.signed_at)) or duty.is_unsigned_alarm
    return bool(is_from_exam) and course.ending is not Ending.CLOSED and course.ended_on == course.opened_on


def _case_of(course: DutyCourse, record: Record, present_unit: str) -> Case:
    duty = course.duty
    due = duty.last_day
    last_day = _last_day(duty, record)
    outcome = _outcome(course, due, last_day)
    if _cannot_be_timed(course, outcome, record):
        outcome = CaseOutcome.UNKNOWN
    day = _day_of(course)
    return Case(
        what=duty.what,
        day=day,
        unit=_unit_on(min(day, course.ended_on or day), record, present_unit),
        outcome=outcome,
        due=due,
        last_day=last_day,
        ended_on=course.ended_on,
        lost_on=_lost_on(course, outcome, record),
    )


def _lost_on(course: DutyCourse, outcome: CaseOutcome, record: Record) -> date | None:
    """Return the day from which the infant is lost to follow-up, if the duty is still open or ended undone after it."""
    latest_date = max(course.duty.last_day, after_deferrals(course.duty, record.facts).by)
    lost_on = latest_date + LOST_AFTER
    if course.ended_on is None:
        return lost_on if outcome is CaseOutcome.OPEN else None
    if outcome is CaseOutcome.MISSED and course.ended_on >= lost_on:
        return lost_on
    return None


def _day_of(course: DutyCourse) -> date:
    """Return the day on which a case counts: that of the decision for a treatment, and the due date for a visit.

    An infant who is enrolled when it is already overdue counts from then, so that it changes no earlier month.
    """
    if course.duty.what is What.TREATMENT:
        return course.opened_on
    known_since = min(course.opened_on, course.ended_on or course.opened_on)
    return max(course.duty.by, known_since)


def _last_day(duty: Duty, record: Record) -> date:
    """Return the last day on which a duty is not overdue. A deferral that was made after that day does not move it."""
    last_day = duty.last_day
    for deferral in deferrals_of(duty, record.facts):
        if deferral.day > last_day:
            break
        last_day = max(deferral.event.until, duty.by)
    return last_day


def _outcome(course: DutyCourse, due: date, last_day: date) -> CaseOutcome:
    if course.ended_on is None:
        return CaseOutcome.OPEN
    if course.ending is not Ending.DONE:
        if course.ended_on <= last_day:
            return CaseOutcome.EXCUSED
        return CaseOutcome.MISSED
    if course.ended_on <= due:
        return CaseOutcome.ON_TIME
    if course.ended_on <= last_day:
        return CaseOutcome.DEFERRED
    return CaseOutcome.LATE


def _cannot_be_timed(course: DutyCourse, outcome: CaseOutcome, record: Record) -> bool:
    """Whether the infant was seen, and the record lacks what it would take to call that on time or late.

    After an unsigned urgent exam, a site that reads in its PACS may have gone to the bedside without telling us. A
    first exam's date needs the birth date. Without the gestational age it is only the earliest that it could be.
    """
    duty = course.duty
    if duty.is_unsigned_alarm:
        until = course.ended_on or date.max
        return any(course.opened_on < exam.day <= until for exam in record.exams if not exam.doubts)
    if duty.what is not What.FIRST_EXAM or course.ending is not Ending.DONE:
        return False
    if record.details.born is None:
        return True
    has_old_study = any(exam.fact.event.is_historical for exam in record.exams)
    return outcome is CaseOutcome.LATE and (record.gestation is None or has_old_study)


def _unit_on(day: date, record: Record, present_unit: str) -> str:
    """Return the unit that followed the infant on this day. The day of a transfer belongs to the sending unit."""
    for transfer in record.facts.of(Transferred):
        if transfer.day >= day:
            return transfer.event.from_unit
    return present_unit
