"""What an infant is owed. A duty ends only in the ways that this module gives, whatever else arrives."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from enum import StrEnum
from itertools import islice

from rop_clinical.follow_up.plans import Plan, Treatment, TreatmentDetails, TreatmentKind, after_treatment_due
from rop_clinical.follow_up.reading import Decision
from rop_clinical.grades import Laterality, Priority
from rop_clinical.record.exams import ExamEntry
from rop_clinical.record.facts import ExaminedAtBedside, Fact, Interval, Owed, Reopened, Treated, What


@dataclass(frozen=True)
class Duty:
    """Something that an infant is owed, and where it comes from."""

    what: What
    by: date
    eye: Laterality | None = None
    deadline: date | None = None  # The last day for a treatment.
    exam_id: str | None = None  # The exam that opened it, if one did.
    signed_at: datetime | None = None  # When a reader ordered it, if one did.
    awaits_reader: bool = False  # It is an unsigned urgent exam's, and the infant has been photographed since.
    may_be_twins: bool = False  # Its exam may be a twin's, so this infant's treatment or closure does not end it.
    is_from_correction: bool = False  # The corrected reading of a bedside examination opened it.
    deferred_from: date | None = None  # Its first date, if a clinician has put it off.

    @property
    def owed(self) -> Owed:
        """The duty without its origin."""
        return Owed(self.what, self.eye, self.by)

    @property
    def is_pressing(self) -> bool:
        """Whether it is a treatment or a bedside examination."""
        return self.what in (What.TREATMENT, What.BEDSIDE)

    @property
    def is_unsigned_alarm(self) -> bool:
        """Whether it is the bedside examination for an urgent exam that nobody has signed."""
        return self.what is What.BEDSIDE and self.signed_at is None


class Ending(StrEnum):
    """How a duty ended."""

    DONE = "done"
    NOT_NEEDED = "not needed"  # A reader has decided otherwise since.
    CLOSED = "closed"  # The infant died or was handed over, or a person said that screening was complete.


@dataclass(frozen=True)
class DutyCourse:
    """A duty from its opening to its end, if it has ended."""

    duty: Duty
    opened_on: date
    entered_at: datetime  # When what opened it was entered.
    ending: Ending | None = None
    ended_on: date | None = None

    def ended(self, ending: Ending, day: date) -> "DutyCourse":
        """The same duty, ended in this way."""
        return DutyCourse(self.duty, self.opened_on, self.entered_at, ending, day)


@dataclass(frozen=True)
class Examination:
    """An exam by photographs or at the bedside, as far as duties are concerned."""

    day: date
    entered_at: datetime
    done_by: datetime  # It took place no later than this.
    opens: tuple[Duty, ...]
    plan: Plan | None  # What a reader decided for this infant, if one did.
    signed_at: datetime | None
    ends_duties: bool  # False while it has no report, or may be another infant's.
    stops_screening: bool
    spared_at: Mapping[Laterality, datetime]  # The eyes that it says are not to be treated after all, and since when.
    is_at_bedside: bool = False
    is_incomplete: bool = False
    is_doubted: bool = False


def examinations_of(
    exams: Iterable[ExamEntry], at_bedside: Iterable[Fact[ExaminedAtBedside]], follow_up_until: date | None
) -> list[Examination]:
    """Both kinds, oldest first. Old studies are left out.

    On one day the bedside has the last word, except over photographs that were taken after its outcome was entered.
    """
    found = [_by_photographs(exam, follow_up_until) for exam in exams if not exam.fact.event.is_historical]
    for fact in at_bedside:
        plan = fact.event.plan
        stops = _stops(plan, fact.day, follow_up_until)
        ordered = () if stops else _ordered(plan, fact.day, fact.at)
        is_correction = fact.event.first_entered_at is not None
        examination = Examination(
            day=fact.day,
            entered_at=first_entered_at(fact),
            done_by=first_entered_at(fact),
            opens=tuple(replace(duty, is_from_correction=is_correction) for duty in ordered),
            plan=plan,
            signed_at=fact.at,
            ends_duties=True,
            stops_screening=stops,
            spared_at=dict.fromkeys(plan.not_to_treat, fact.at),
            is_at_bedside=True,
        )
        earlier = [each for each in found if (each.day, each.done_by) <= (fact.day, examination.done_by)]
        found.insert(len(earlier), examination)
    return found


def first_entered_at(fact: Fact[ExaminedAtBedside]) -> datetime:
    """When a bedside examination was entered, whatever has been corrected in it since."""
    return fact.event.first_entered_at or fact.entered_at


def duties_after(examinations: Sequence[Examination], treatments: Sequence[Fact[Treated]]) -> list[Duty]:
    """What these examinations and treatments have opened, and none of them has ended."""
    return [course.duty for course in courses_of(examinations, treatments) if course.ending is None]


def courses_of(examinations: Sequence[Examination], treatments: Sequence[Fact[Treated]]) -> list[DutyCourse]:
    """Every duty that these examinations and treatments have opened, with the first of them that ended it."""
    ending = [examination for examination in examinations if examination.ends_duties]
    last_day = ending[-1].day if ending else date.min
    courses = []
    passed = 0
    for examination in examinations:
        if examination.ends_duties:
            passed += 1
        for duty in examination.opens:
            # What is done for this infant says nothing of an exam that may be another's.
            later = () if examination.is_doubted else islice(ending, passed, None)
            if duty.is_unsigned_alarm and last_day > examination.day:
                duty = replace(duty, awaits_reader=True)
            courses.append(_course_of(duty, examination, later, treatments))
    for treatment in distinct_treatments(treatments):
        entered_at = min(fact.entered_at for fact in treatments if fact.day == treatment.on)
        course = DutyCourse(Duty(What.CHECK, after_treatment_due(treatment), treatment.side), treatment.on, entered_at)
        checked_on = next((each.day for each in ending if each.day > treatment.on), None)
        courses.append(course.ended(Ending.DONE, checked_on) if checked_on else course)
    return courses


def distinct_treatments(facts: Iterable[Fact[Treated]]) -> list[Treatment]:
    """Oldest first. One that was entered twice counts once, and the later entry amends its details."""
    details: dict[tuple[TreatmentKind, Laterality, date], TreatmentDetails] = {}
    for fact in facts:
        treatment = fact.event.kind, fact.event.side, fact.day
        details[treatment] = details.get(treatment, TreatmentDetails()).amended_by(fact.event.details)
    distinct = [Treatment(*treatment, known) for treatment, known in details.items()]
    return sorted(distinct, key=lambda given: (given.on, given.kind, given.side is Laterality.LEFT))


def course_of_reopening(fact: Fact[Reopened], examinations: Sequence[Examination]) -> DutyCourse:
    """The exam that a reopened record is owed, until it is done or a reader has decided anew."""
    course = DutyCourse(Duty(What.EXAM, fact.event.due), fact.day, fact.entered_at)
    ending = [examination for examination in examinations if examination.ends_duties]
    for each in ending:
        if each.day >= fact.day and each.entered_at > fact.entered_at:
            return course.ended(Ending.DONE, each.day)
    latest = ending[-1] if ending else None
    if latest and not latest.is_at_bedside and latest.signed_at and latest.signed_at > fact.entered_at:
        return course.ended(Ending.NOT_NEEDED, latest.signed_at.date())
    return course


def most_pressing_first(duties: Iterable[Duty]) -> tuple[Duty, ...]:
    """By kind, then by date, then the right eye first."""

    def order(duty: Duty) -> tuple[int, date, bool]:
        return list(What).index(duty.what), duty.by, duty.eye is Laterality.LEFT

    return tuple(sorted(duties, key=order))


def _by_photographs(exam: ExamEntry, follow_up_until: date | None) -> Examination:
    report = exam.fact.event.report
    plan = exam.reading.event.plan if exam.reading else None
    is_certain = exam.is_signed and not (exam.doubts or exam.readers_disagree or exam.needs_second_look)
    stops = plan is not None and is_certain and _stops(plan, exam.day, follow_up_until)

    opens: list[Duty] = []
    for reading in exam.other_readings:
        opens += _ordered(reading.event.plan, exam.day, reading.at)
    if exam.reading and not stops:
        opens += _ordered(exam.reading.event.plan, exam.day, exam.reading.at)
    for opinion in exam.opinions:
        if opinion.event.plan.decision is not Decision.STOP:
            opens += _ordered(opinion.event.plan, exam.day, opinion.at)
    if exam.is_rejected:
        opens = [duty for duty in opens if duty.is_pressing]
    elif report is None:
        opens.append(Duty(What.EXAM, exam.day))
    elif exam.reading is None:
        opens.append(_advised(report.by_model, exam.day))
    elif report.by_unread and not exam.is_signed:
        opens.append(_advised(report.by_unread, exam.day))

    return Examination(
        day=exam.day,
        entered_at=exam.fact.event.arrived,
        done_by=exam.taken_by,
        opens=tuple(replace(duty, exam_id=exam.id, may_be_twins=exam.may_be_twins) for duty in opens),
        plan=plan,
        signed_at=exam.reading.at if exam.reading else None,
        ends_duties=report is not None and not exam.doubts and not exam.is_rejected,
        stops_screening=stops and not exam.is_rejected,
        spared_at=_spared_at(exam),
        is_incomplete=report is None or (plan or report).priority is Priority.INCOMPLETE,
        is_doubted=bool(exam.doubts),
    )


def _spared_at(exam: ExamEntry) -> dict[Laterality, datetime]:
    """A reader's reason not to treat does not hold while another reader disagrees."""
    if exam.readers_disagree:
        return {}
    oldest_first = sorted(exam.readings, key=lambda reading: reading.at)
    return {side: reading.at for reading in oldest_first for side in reading.event.plan.not_to_treat}


def _stops(plan: Plan, day: date, follow_up_until: date | None) -> bool:
    """After an injection, screening cannot end before `follow_up_until`."""
    return plan.decision is Decision.STOP and day >= (follow_up_until or date.min)


def _advised(interval: Interval, day: date) -> Duty:
    if interval.is_urgent:
        return Duty(What.BEDSIDE, day)
    return Duty(What.EXAM, day + timedelta(days=interval.days))


def _ordered(plan: Plan, day: date, signed_at: datetime) -> Iterator[Duty]:
    """The duties that a reader's decision opens. A "stop" that cannot hold leaves an exam by the rules."""
    if plan.decision is Decision.TREAT:
        for eye, days in plan.treat_within.items():
            deadline = day + timedelta(days=days)
            by = min(plan.next_exam or day, deadline)
            yield Duty(What.TREATMENT, by, eye, deadline, signed_at=signed_at)
    elif plan.decision is Decision.BEDSIDE:
        yield Duty(What.BEDSIDE, plan.next_exam or day + timedelta(days=1), signed_at=signed_at)
    else:
        yield Duty(What.EXAM, plan.next_exam or day + timedelta(days=plan.days), signed_at=signed_at)


def _course_of(
    duty: Duty, opened_by: Examination, later: Iterable[Examination], treatments: Iterable[Fact[Treated]]
) -> DutyCourse:
    """A duty ends at the earlier of the treatment and the examination that would end it."""
    course = DutyCourse(duty, opened_by.day, opened_by.entered_at)
    treated_on = min(_days_treated(duty, opened_by, treatments), default=None)
    ended_by = next((each for each in later if _ends(each, duty, opened_by)), None)
    if treated_on and (ended_by is None or treated_on <= ended_by.day):
        return course.ended(Ending.DONE, treated_on)
    if ended_by is None:
        return course
    if duty.what is What.TREATMENT or (duty.what is What.BEDSIDE and not ended_by.is_at_bedside):
        return course.ended(Ending.NOT_NEEDED, ended_by.day)
    return course.ended(Ending.DONE, ended_by.day)


def _days_treated(duty: Duty, opened_by: Examination, treatments: Iterable[Fact[Treated]]) -> Iterator[date]:
    """A treatment ends the duty to treat that eye, and shows that the infant was seen at the bedside.

    One that was on record before the photographs were taken does not answer what they show.
    """
    if not duty.is_pressing or duty.may_be_twins:
        return
    for fact in treatments:
        came_first = fact.day == opened_by.day and not opened_by.is_at_bedside and fact.entered_at < opened_by.done_by
        is_new = not came_first and not fact.event.is_amendment
        if fact.day >= opened_by.day and is_new and duty.eye in (None, fact.event.side):
            yield fact.day


def _says_why_not(later: Examination, duty: Duty) -> bool:
    """A reader's comment cannot answer an order to treat that was given after it."""
    if duty.eye is None or duty.eye not in later.spared_at:
        return False
    assert duty.signed_at is not None
    return later.is_at_bedside or later.spared_at[duty.eye] > duty.signed_at


def _ends(later: Examination, duty: Duty, opened_by: Examination) -> bool:
    """Whether a later examination ends a duty."""
    if duty.what is What.TREATMENT:
        return _says_why_not(later, duty)
    if duty.what is What.BEDSIDE:
        return later.is_at_bedside or (duty.signed_at is None and later.plan is not None)
    is_wanted_retake = opened_by.is_incomplete and not later.is_incomplete
    return later.day > opened_by.day or later.is_at_bedside or later.stops_screening or is_wanted_retake
