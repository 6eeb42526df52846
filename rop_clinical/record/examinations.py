"""An infant's examinations, by photographs and at the bedside, in one list, and the duties that each of them opens."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta

from rop_clinical.follow_up.plans import Plan
from rop_clinical.follow_up.reading import Decision
from rop_clinical.grades import Laterality, Priority
from rop_clinical.record.duties import Duty
from rop_clinical.record.exams import ExamEntry
from rop_clinical.record.facts import ExaminedAtBedside, Fact, Interval, What


@dataclass(frozen=True)
class Examination:
    """An exam by photographs or at the bedside, with all that decides which duties it opens and ends."""

    day: date
    entered_at: datetime
    done_by: datetime  # It took place no later than this.
    opens: tuple[Duty, ...]
    plan: Plan | None  # What a reader decided for this infant, if one did.
    signed_at: datetime | None
    ends_duties: bool  # False while it has no report, or may be another infant's.
    stops_screening: bool
    # The eyes that need no treatment after all, each with the time at which a reader signed the reason.
    not_to_treat_since: Mapping[Laterality, datetime]
    is_at_bedside: bool = False
    is_incomplete: bool = False
    is_doubted: bool = False


def examinations_of(
    exams: Iterable[ExamEntry], at_bedside: Iterable[Fact[ExaminedAtBedside]], follow_up_until: date | None
) -> list[Examination]:
    """Return the examinations of both kinds, oldest first. Old studies are left out.

    A bedside examination comes after that day's photographs, except those that were taken after it was entered.
    """
    examinations = [_by_photographs(exam, follow_up_until) for exam in exams if not exam.fact.event.is_historical]
    for fact in at_bedside:
        bedside = _at_bedside(fact, follow_up_until)
        earlier = [each for each in examinations if (each.day, each.done_by) <= (bedside.day, bedside.done_by)]
        examinations.insert(len(earlier), bedside)
    return examinations


def first_entered_at(fact: Fact[ExaminedAtBedside]) -> datetime:
    """Return when a bedside examination was entered, whatever has been corrected in it since."""
    return fact.event.first_entered_at or fact.entered_at


def _at_bedside(fact: Fact[ExaminedAtBedside], follow_up_until: date | None) -> Examination:
    plan = fact.event.plan
    stops_screening = _stops_screening(plan, fact.day, follow_up_until)
    opens = [] if stops_screening else _duties_ordered(plan, fact.day, fact.at)
    is_correction = fact.event.first_entered_at is not None
    return Examination(
        day=fact.day,
        entered_at=first_entered_at(fact),
        done_by=first_entered_at(fact),
        opens=tuple(replace(duty, is_from_correction=is_correction) for duty in opens),
        plan=plan,
        signed_at=fact.at,
        ends_duties=True,
        stops_screening=stops_screening,
        not_to_treat_since=dict.fromkeys(plan.not_to_treat, fact.at),
        is_at_bedside=True,
    )


def _by_photographs(exam: ExamEntry, follow_up_until: date | None) -> Examination:
    report = exam.fact.event.report
    plan = None
    signed_at = None
    if exam.reading:
        plan = exam.reading.event.plan
        signed_at = exam.reading.at
    is_settled = exam.is_signed and not (exam.doubts or exam.readers_disagree or exam.needs_second_look)
    stops_screening = plan is not None and is_settled and _stops_screening(plan, exam.day, follow_up_until)

    opens = _duties_from_readers(exam, stops_screening=stops_screening)
    if exam.is_rejected:  # A reader's order to treat or to go to the bedside outlives the images.
        opens = [duty for duty in opens if duty.is_pressing]
    else:
        opens += _duties_from_model(exam)

    return Examination(
        day=exam.day,
        entered_at=exam.fact.event.arrived,
        done_by=exam.taken_by,
        opens=tuple(replace(duty, exam_id=exam.id, may_be_twins=exam.may_be_twins) for duty in opens),
        plan=plan,
        signed_at=signed_at,
        ends_duties=report is not None and not exam.doubts and not exam.is_rejected,
        stops_screening=stops_screening and not exam.is_rejected,
        not_to_treat_since=_not_to_treat_since(exam),
        is_incomplete=report is None or (plan or report).priority is Priority.INCOMPLETE,
        is_doubted=bool(exam.doubts),
    )


def _duties_from_readers(exam: ExamEntry, *, stops_screening: bool) -> list[Duty]:
    """Return the duties of every reading that stands for an exam, so that the most pressing reader's always hold."""
    readings = list(exam.other_readings)
    if exam.reading and not stops_screening:
        readings.append(exam.reading)
    readings += [opinion for opinion in exam.opinions if opinion.event.plan.decision is not Decision.STOP]
    duties = []
    for reading in readings:
        duties += _duties_ordered(reading.event.plan, exam.day, reading.at)
    return duties


def _duties_from_model(exam: ExamEntry) -> list[Duty]:
    """Return the duty for photographs that no reader has signed for, if there are any."""
    report = exam.fact.event.report
    if report is None:  # Nothing is known of the eyes yet, so the infant is still due.
        return [Duty(What.EXAM, exam.day)]
    if exam.reading is None:
        return [_duty_advised(report.by_model, exam.day)]
    if report.by_unread and not exam.is_signed:
        return [_duty_advised(report.by_unread, exam.day)]
    return []


def _duty_advised(interval: Interval, day: date) -> Duty:
    """Return the duty that the model's findings open: the bedside on the same day if they are urgent, else an exam."""
    if interval.is_urgent:
        return Duty(What.BEDSIDE, day)
    return Duty(What.EXAM, day + timedelta(days=interval.days))


def _duties_ordered(plan: Plan, day: date, signed_at: datetime) -> list[Duty]:
    """Return the duties that a reader's decision opens. A "stop" that cannot take effect opens an exam."""
    if plan.decision is Decision.TREAT:
        treatments = []
        for eye, days in plan.treat_within.items():
            deadline = day + timedelta(days=days)
            due = min(plan.next_exam or day, deadline)
            treatments.append(Duty(What.TREATMENT, due, eye, deadline, signed_at=signed_at))
        return treatments
    if plan.decision is Decision.BEDSIDE:
        due = plan.next_exam or day + timedelta(days=1)
        return [Duty(What.BEDSIDE, due, signed_at=signed_at)]
    due = plan.next_exam or day + timedelta(days=plan.days)
    return [Duty(What.EXAM, due, signed_at=signed_at)]


def _stops_screening(plan: Plan, day: date, follow_up_until: date | None) -> bool:
    """Whether the decision ends screening. After an injection, screening cannot end before `follow_up_until`."""
    if plan.decision is not Decision.STOP:
        return False
    return follow_up_until is None or day >= follow_up_until


def _not_to_treat_since(exam: ExamEntry) -> dict[Laterality, datetime]:
    """Return when a reader last said why each eye needs no treatment. That does not hold while readers disagree."""
    if exam.readers_disagree:
        return {}
    signed_at = {}
    for reading in sorted(exam.readings, key=lambda reading: reading.at):
        for side in reading.event.plan.not_to_treat:
            signed_at[side] = reading.at
    return signed_at
