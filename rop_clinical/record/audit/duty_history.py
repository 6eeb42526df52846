"""Every duty that a record has had, with when and how it ended."""

from rop_clinical.record.closures import outlasts_closure
from rop_clinical.record.derive import Record
from rop_clinical.record.duties import DutyCourse, Ending
from rop_clinical.record.exams import is_after_closure
from rop_clinical.record.facts import Closed, Closure, Fact


def duty_history(record: Record) -> list[DutyCourse]:
    """Return each duty with the date that it had before any deferral. Those that have not ended are owed now.

    What was left undone when a migration found that nobody followed the infant is left out.
    """
    if not record.facts.of(Closed):
        return list(record.courses)
    history = []
    for course in record.courses:
        closure = _closure_that_ended(course, record)
        if closure is None:
            history.append(course)
        elif closure.event.closure is not Closure.NOT_FOLLOWED:
            history.append(course.ended(Ending.CLOSED, closure.day))
    return history


def _closure_that_ended(course: DutyCourse, record: Record) -> Fact[Closed] | None:
    """Return the first closure that came while a duty was open, and that the duty did not outlast.

    A closure that has since yielded still ended the duty, so an infant who is handed back was not late meanwhile.
    """
    duty = course.duty
    if duty.is_pressing and duty.may_be_twins:
        return None
    if course.ending is None and record.closed_by is None:
        return None
    exam = record.exam(duty.exam_id) if duty.exam_id else None
    is_reassigned = exam is not None and exam.fact.event.is_reassigned
    closures = []
    for closure in record.facts.of(Closed):
        was_open = course.ended_on is None or closure.day < course.ended_on
        if not was_open or closure.event.closure is Closure.DIED:
            continue
        came_later = is_after_closure(closure, course.opened_on, course.entered_at)
        if not came_later and not outlasts_closure(duty, closure, is_reassigned=is_reassigned):
            closures.append(closure)
    if course.ending is None and record.closed_by:
        closures.append(record.closed_by)
    return min(closures, key=lambda closure: closure.day, default=None)
