"""The sentences of a transfer summary. They may hold users' text, unescaped."""

from datetime import date

from reports.transfer import GradedExam, TransferSummary
from reports.wording.duties import follow_up_after_injection
from reports.wording.grades import name_of
from reports.wording.plain import sentence
from reports.wording.readings import which_eyes
from rop_clinical import Decision, Plan
from rop_clinical.record import Closure, Deferred, Duty, Record, Transferred, VisitMissed


def closure(record: Record) -> str:
    """Return how the record was closed, if it was."""
    closed = record.closed_by
    if record.closure is Closure.DIED and closed:
        return f"The infant died on {closed.day}."
    if record.closure is Closure.HANDED_OVER and closed:
        return f"Handed over to {closed.event.to} on {closed.day}. Nothing is tracked here since."
    if record.closure is Closure.COMPLETE and closed and record.unmet:
        return f"Closed as complete on {closed.day}, with no ophthalmologist's decision to stop on record."
    if record.closure is Closure.COMPLETE:
        return "Screening is complete, by an ophthalmologist's decision."
    if record.closure:
        return "This infant is not followed here."
    return ""


def duties_to_pass_on(record: Record) -> list[Duty]:
    """Return the earliest duty of each kind for each eye. A hand-over ends none for the team that takes over.

    A duty that is only the model's, or may be another infant's, is listed beside one that holds, and never hides it.
    """
    duties = record.unmet if record.closure is Closure.HANDED_OVER else record.duties
    doubted = {exam.id for exam in record.exams if exam.doubts}
    earliest: dict[tuple[object, ...], Duty] = {}
    for duty in duties:
        earliest.setdefault((duty.what, duty.eye, duty.signed_at is None, duty.exam_id in doubted), duty)
    return list(earliest.values())


def duty_in_full(duty: Duty, today: date) -> str:
    """Return a duty with its dates, such as "Treatment of the left eye: due 2027-01-11, deadline 2027-01-14"."""
    words = f"{sentence(duty.owed.text)}: due {duty.by}"
    if duty.deadline:
        words += f", deadline {duty.deadline}"
    if duty.last_day < today:
        words += ". OVERDUE"
    return words


def remarks_on(duty: Duty, record: Record) -> list[str]:
    """Return the reasons, if any, why a duty's date is not simply an ophthalmologist's order for this infant."""
    remarks = []
    exam = record.exam(duty.exam_id) if duty.exam_id else None
    if duty.deferred_from:
        remarks.append(f"Deferred from {duty.deferred_from}.")
    if exam and duty.signed_at is None:
        remarks.append(f"From the unsigned result of {exam.day}: no reader has set this date.")
    if exam and exam.doubts:
        remarks.append(f"The exam of {exam.day} may be another infant's.")
    return remarks


def after_injection(record: Record) -> str:
    """Return how long follow-up must run, if the infant has had an injection."""
    if record.follow_up_until is None or record.closure is Closure.DIED:
        return ""
    return follow_up_after_injection(
        record.follow_up_until, has_birth_data=bool(record.details.born and record.gestation)
    )


def appointment(summary: TransferSummary) -> str:
    """Return the booked visit, with anything that is wrong with it. It is empty if nothing is owed."""
    duties = duties_to_pass_on(summary.record)
    if not duties:
        return ""
    if summary.record.appointment is None:
        return "No appointment is booked."
    booked = summary.record.appointment.event
    words = f"Appointment: {booked.text}."
    if booked.on < summary.created.date():
        return f"{words} That day has passed, and no visit is on record."
    if booked.on > min(duty.last_day for duty in duties):
        return f"{words} That is LATER than the infant is due."
    return words


def cautions(exam: GradedExam) -> list[str]:
    """Return the reasons, if any, why an exam's grades cannot simply be relied on."""
    entry = exam.entry
    if entry is None:
        return []
    found = []
    if entry.doubts:
        found.append(f"IN DOUBT ({', '.join(sorted(entry.doubts))}): it may be another infant's.")
    if not exam.readings and exam.by_model:
        found.append("NOT SIGNED: the model's result.")
    elif not exam.readings:
        found.append("NOT SIGNED, and not yet graded.")
    elif exam.has_unread_images:
        found.append("UNREAD: images came after the signing.")
    if entry.readers_disagree:
        found.append("The readers DISAGREE, and the more pressing duties hold.")
    if entry.needs_second_look:
        found.append("Signed without sight of the model's urgent result. It awaits a SECOND LOOK.")
    if not entry.is_clock_believed:
        found.append("Dated by its arrival, not by the camera.")
    return found


def outcome(plan: Plan) -> str:
    """Return what was decided at an examination that was signed elsewhere."""
    words = name_of(plan.decision)
    if plan.decision is Decision.TREAT:
        words = f"Treat {which_eyes(plan.treat_within)}"
    if plan.not_to_treat:
        words += f"; no treatment is needed for {which_eyes(plan.not_to_treat)}"
    if plan.next_exam:
        words += f", by {plan.next_exam}"
    return words


def interruptions(record: Record) -> list[tuple[date, str]]:
    """Return the missed visits, deferrals and transfers, each with its day, oldest first."""
    found = [(fact.day, _with_reason("Missed a visit", fact.reason)) for fact in record.facts.of(VisitMissed)]
    for deferral in record.facts.of(Deferred):
        words = f"Deferred until {deferral.event.until} by {deferral.author}"
        found.append((deferral.day, _with_reason(words, deferral.reason)))
    for move in record.facts.of(Transferred):
        found.append((move.day, f"Transferred from {move.event.from_unit or 'no unit'} to {move.event.to_unit}"))
    return sorted(found)


def _with_reason(words: str, reason: str) -> str:
    return f"{words}: {reason}" if reason else words
