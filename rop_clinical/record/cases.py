"""What the audit measures count: each visit and each treatment that an infant has been owed, and what came of it.

Nothing here depends on today's date, so a case can be stored. Its dates say when it becomes a failure.
"""

from dataclasses import dataclass
from datetime import date, timedelta
from enum import StrEnum

from rop_clinical.record.deferrals import after_deferrals, deferrals_of
from rop_clinical.record.derive import Record
from rop_clinical.record.duties import Duty, DutyCourse, Ending
from rop_clinical.record.duty_history import duty_history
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
    day: date  # On which it counts.
    unit: str  # In which it counts.
    outcome: CaseOutcome
    due: date  # Before any deferral. For a treatment, the deadline.
    last_day: date  # On which it is not yet overdue. Only a deferral that was made in time moves this.
    ended_on: date | None
    lost_on: date | None  # From when the infant counts as lost, unless the case is done or ends before.


def cases_of(record: Record, present_unit: str) -> list[Case]:
    """A record's cases, in the order of their days."""
    first_exams = []
    visits: dict[object, Case] = {}
    eyes: dict[object, Case] = {}
    in_doubt = {exam.id for exam in record.entries if exam.doubts}
    timed = [(course, _case_of(course, record, present_unit)) for course in duty_history(record)]
    for course, case in sorted(timed, key=lambda pair: (pair[1].last_day, pair[1].due)):
        duty = course.duty
        if _is_same_visit(course):
            continue
        # Duties that end together count once, by the earliest. A later exam does not end these two kinds with the rest.
        stands_alone = duty.is_unsigned_alarm or duty.exam_id in in_doubt
        end = course.ending, course.ended_on, course.opened_on if stands_alone else None
        if duty.what is What.TREATMENT:
            eyes.setdefault((duty.eye, end), case)
        elif duty.what is What.FIRST_EXAM:  # It has measures of its own, so no other duty may stand for it.
            first_exams.append(case)
        else:
            visits.setdefault(end, case)
    treatments: dict[date, Case] = {}
    for case in sorted(eyes.values(), key=lambda case: list(CaseOutcome).index(case.outcome)):
        treatments.setdefault(case.day, case)  # Two eyes of one decision count once, by the worse outcome.
    return sorted([*first_exams, *visits.values(), *treatments.values()], key=lambda case: case.day)


def _is_same_visit(course: DutyCourse) -> bool:
    """A retake, or an outcome that is entered for an exam's own day, is no visit that was kept."""
    duty = course.duty
    is_from_exam = (duty.what is What.EXAM and (duty.exam_id or duty.signed_at)) or duty.is_unsigned_alarm
    return bool(is_from_exam) and course.ending is not Ending.CLOSED and course.ended_on == course.opened_on


def _case_of(course: DutyCourse, record: Record, present_unit: str) -> Case:
    duty = course.duty
    due = duty.deadline or duty.by
    last_day = _last_day(duty, record)
    outcome = _outcome(course, due, last_day)
    if _cannot_be_timed(course, outcome, record):
        outcome = CaseOutcome.UNKNOWN
    lost_on = max(due, after_deferrals(duty, record.facts).by) + LOST_AFTER
    is_lost_for_good = outcome is CaseOutcome.MISSED and (course.ended_on or date.min) >= lost_on
    day = _day_of(course)
    return Case(
        what=duty.what,
        day=day,
        unit=_unit_on(min(day, course.ended_on or day), record, present_unit),
        outcome=outcome,
        due=due,
        last_day=last_day,
        ended_on=course.ended_on,
        lost_on=lost_on if outcome is CaseOutcome.OPEN or is_lost_for_good else None,
    )


def _day_of(course: DutyCourse) -> date:
    """A treatment counts on the day of its decision, and a visit on the day that it was due.

    An infant who is enrolled when it is already overdue counts from then, so that it changes no earlier month.
    """
    if course.duty.what is What.TREATMENT:
        return course.opened_on
    known_since = min(course.opened_on, course.ended_on or course.opened_on)
    return max(course.duty.by, known_since)


def _last_day(duty: Duty, record: Record) -> date:
    last_day = duty.deadline or duty.by
    for deferral in deferrals_of(duty, record.facts):
        if deferral.day > last_day:
            break
        last_day = max(deferral.event.until, duty.by)
    return last_day


def _outcome(course: DutyCourse, due: date, last_day: date) -> CaseOutcome:
    if course.ended_on is None:
        return CaseOutcome.OPEN
    if course.ending is not Ending.DONE:
        return CaseOutcome.EXCUSED if course.ended_on <= last_day else CaseOutcome.MISSED
    if course.ended_on <= due:
        return CaseOutcome.ON_TIME
    return CaseOutcome.DEFERRED if course.ended_on <= last_day else CaseOutcome.LATE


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
    """The day of a transfer still belongs to the unit that the infant leaves."""
    for transfer in record.facts.of(Transferred):
        if transfer.day >= day:
            return transfer.event.from_unit
    return present_unit
