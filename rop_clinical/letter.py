"""What a letter to an infant's family can truly say. It rests on what a person has signed, never on the model."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, time
from enum import StrEnum

from rop_clinical.follow_up.history import worst_as_read
from rop_clinical.follow_up.reading import EyeReading, Reading
from rop_clinical.follow_up.treatments import Treatment
from rop_clinical.grades import Etrop, Laterality, Plus, Priority
from rop_clinical.record import (
    Closure,
    Duty,
    ExamEntry,
    ExaminedAtBedside,
    Fact,
    Record,
    What,
    first_entered_at,
)
from rop_clinical.record.appointments import miss_since_last_seen


class NoLetter(ValueError):
    """No true letter can be made. The message says why, and what would allow one."""


class Form(StrEnum):
    """The occasion of a letter. It sets the title and the opening, and every form says all that is owed."""

    DISCHARGE = "discharge"
    MISSED_VISIT = "missed-visit"
    TREATMENT = "treatment"


class Finding(StrEnum):
    """What was signed for one eye, as coarsely as a parent is told it."""

    NO_ROP = "no_rop"
    STILL_GROWING = "still_growing"
    VESSEL_CHANGES = "vessel_changes"
    ROP = "rop"
    ROP_AGAIN = "rop_again"
    SEVERE = "severe"
    DETACHED = "detached"
    NOT_SEEN = "not_seen"


@dataclass(frozen=True)
class Appointment:
    """A booked visit that has yet to come."""

    on: date
    at: time | None


@dataclass(frozen=True, kw_only=True)
class Letter:
    """All that a letter says of the infant's eyes and visits, in no language."""

    form: Form
    written_on: date
    is_before_first_exam: bool = False
    examined_on: date | None = None  # Of the findings.
    findings: Mapping[Laterality, Finding] = field(default_factory=dict)  # Empty if it can claim none.
    has_other_findings: bool = False  # The reader saw something that is not ROP.
    treatments: tuple[Treatment, ...] = ()  # The latest of each eye.
    is_just_treated: bool = False  # The check after a treatment is still owed.
    follow_up_until: date | None = None  # After an injection, unless that day has passed.
    to_treat: frozenset[Laterality] = frozenset()
    treat_by: date | None = None
    examine_by: date | None = None
    needs_bedside: bool = False
    appointment: Appointment | None = None
    place: str = ""  # Of the appointment, if the booking names one.
    handed_over_to: str = ""
    missed_on: date | None = None
    is_call_back: bool = False  # An exam is not settled, so the letter asks for a check as soon as possible.

    @property
    def last_safe_day(self) -> date | None:
        """The day by which the infant must next be seen, if the letter gives one."""
        return min(filter(None, (self.treat_by, self.examine_by)), default=None)

    @property
    def ends_screening(self) -> bool:
        """Whether it says that no more checks are needed."""
        return self.last_safe_day is None and not self.is_call_back

    @property
    def is_booked_too_late(self) -> bool:
        """Whether the appointment is after the last safe day, and an earlier one is still possible."""
        if self.appointment is None or self.last_safe_day is None:
            return False
        return self.appointment.on > max(self.last_safe_day, self.written_on)


def letter_for(
    record: Record,
    readings: Mapping[str, Sequence[Reading]],
    today: date,
    form: Form | None = None,
    *,
    with_unread_images: Collection[str] = (),
) -> Letter:
    """Return the letter that the record allows today. Raises NoLetter.

    `readings` are those that stand, by exam. `with_unread_images` are exams with images that the record may not yet
    know of, and that no reader has seen.

    An exam is settled once it is known to be this infant's, and its readers have seen every image and agree. Until
    then, the only letter is one that calls the family back after a missed visit. It gives no finding, and no date but
    that of a settled order to treat.
    """
    _refuse_if_closed(record)
    exams = [entry for entry in record.exams if not entry.fact.event.is_historical]
    last = _last_examination([exam for exam in exams if not exam.doubts], record.facts.of(ExaminedAtBedside))
    missed_on = _missed_on(record)
    unsettled = _unsettled(record, exams, last, with_unread_images)
    if unsettled:
        _refuse_unless_called_back(unsettled, form, missed_on)
        form = Form.MISSED_VISIT
        duties = [duty for duty in record.unmet if duty.what is What.TREATMENT and duty.exam_id not in unsettled]
    else:
        form = form or _usual_form(record, missed_on)
        _refuse_wrong_form(record, form, missed_on)
        duties = list(record.unmet)
    if form is not Form.MISSED_VISIT:
        missed_on = None

    letter = Letter(
        form=form,
        written_on=today,
        is_before_first_exam=last is None and not record.exams and not record.treatments,
        missed_on=missed_on,
        is_call_back=bool(unsettled),
    )
    if last and not unsettled:
        letter = _with_findings(letter, last.day, _readings_to_tell(record, exams, last, readings))
    letter = _with_treatments(letter, record)
    letter = _with_duties(letter, duties)
    return _with_next_visit(letter, record)


def finding_of(eye: EyeReading) -> Finding:
    """Return the gravest thing that the reader saw. An eye that could not be assessed is never called clear."""
    if eye.detached:
        return Finding.DETACHED
    if eye.aggressive or eye.plus is Plus.PLUS or eye.etrop in (Etrop.TYPE_1, Etrop.REFER):
        return Finding.SEVERE
    if eye.reactivation:
        return Finding.ROP_AGAIN
    if eye.shows_rop:
        return Finding.ROP
    if not eye.assessable:
        return Finding.NOT_SEEN
    if eye.plus is Plus.PRE_PLUS or eye.persistent_avascular_retina:
        return Finding.VESSEL_CHANGES
    if eye.incomplete_vascularisation:
        return Finding.STILL_GROWING
    return Finding.NO_ROP


def _with_findings(letter: Letter, examined_on: date, readings: Sequence[Reading]) -> Letter:
    if not readings:
        return letter
    eyes: list[EyeReading] = []
    for reading in readings:
        eyes += reading.eyes.values()
    return replace(
        letter,
        examined_on=examined_on,
        findings={side: finding_of(_gravest(readings, side)) for side in Laterality},
        has_other_findings=any(eye.other_findings.strip() for eye in eyes),
    )


def _with_treatments(letter: Letter, record: Record) -> Letter:
    latest_of_each_eye = {given.side: given for given in record.treatments}
    follow_up_until = record.follow_up_until
    if follow_up_until and follow_up_until < letter.written_on:
        follow_up_until = None
    return replace(
        letter,
        treatments=tuple(latest_of_each_eye.values()),
        is_just_treated=any(duty.what is What.CHECK for duty in record.unmet),
        follow_up_until=follow_up_until,
    )


def _with_duties(letter: Letter, duties: Sequence[Duty]) -> Letter:
    to_treat = [duty for duty in duties if duty.what is What.TREATMENT]
    to_examine = [duty for duty in duties if duty.what is not What.TREATMENT]
    return replace(
        letter,
        to_treat=frozenset(duty.eye for duty in to_treat if duty.eye),
        treat_by=min((duty.last_day for duty in to_treat), default=None),
        examine_by=min((duty.by for duty in to_examine), default=None),
        needs_bedside=any(duty.what is What.BEDSIDE for duty in duties),
    )


def _with_next_visit(letter: Letter, record: Record) -> Letter:
    """Add who has taken over the care, and the booked visit unless its day has passed."""
    if not record.unmet:
        return letter
    if record.closed_by:
        letter = replace(letter, handed_over_to=record.closed_by.event.to)
    if record.appointment is None or record.appointment.event.on < letter.written_on:
        return letter
    booked = record.appointment.event
    if record.closure is Closure.HANDED_OVER and not booked.place:  # It would be taken for a visit to the new team.
        return letter
    return replace(letter, appointment=Appointment(booked.on, booked.time), place=booked.place)


_Examination = ExamEntry | Fact[ExaminedAtBedside]


def _last_examination(exams: Sequence[ExamEntry], at_bedside: Sequence[Fact[ExaminedAtBedside]]) -> _Examination | None:
    """Return the latest examination. On one day that is the bedside, unless photographs were taken after it."""
    bedside = max(at_bedside, key=lambda fact: (fact.day, first_entered_at(fact)), default=None)
    if not exams:
        return bedside
    if bedside and (bedside.day, first_entered_at(bedside)) >= (exams[-1].day, exams[-1].taken_by):
        return bedside
    return exams[-1]


def _refuse_if_closed(record: Record) -> None:
    if record.closure is Closure.DIED:
        raise NoLetter("this infant has died, so no letter is made")
    if record.closure is Closure.NOT_FOLLOWED:
        raise NoLetter("this infant is not followed here; reopen the record first")
    if record.closure is Closure.COMPLETE and record.unmet:
        raise NoLetter(
            "the record is closed as complete, but no ophthalmologist's decision to stop screening is on record; "
            "sign or enter that decision, or reopen the record"
        )
    if record.closure is Closure.HANDED_OVER and not record.unmet:
        raise NoLetter("the care is handed over with nothing owed, so there is no next visit to write about")


def _unsettled(
    record: Record, exams: Sequence[ExamEntry], last: _Examination | None, with_unread_images: Collection[str]
) -> dict[str, str]:
    """Return why each exam that the letter needs is not settled, by the exam's id, the latest first.

    The last exam must be settled, and so must any earlier one that still sets a date.
    """
    setting_dates = {duty.exam_id for duty in record.unmet}
    faults = {}
    for exam in reversed(exams):
        is_needed = exam is last or exam.id in setting_dates
        fault = _why_unsettled(exam, has_unread_images=exam.id in with_unread_images)
        if fault and (is_needed or exam.doubts):
            faults[exam.id] = fault
    return faults


def _why_unsettled(exam: ExamEntry, *, has_unread_images: bool) -> str:
    if exam.doubts:
        return f"the exam of {exam.day} may be another infant's; confirm, reassign or withdraw it first"
    if exam.reading is None:
        return (
            f"the exam of {exam.day} is not signed, and a letter rests only on a signed reading; "
            "have it signed, or enter the outcome if it was signed elsewhere"
        )
    if not exam.is_signed or has_unread_images:
        return f"images came after the exam of {exam.day} was signed; have it read again first"
    if exam.readers_disagree:
        return f"the readers of the exam of {exam.day} disagree; have the resolution signed first"
    if exam.needs_second_look:
        return f"the exam of {exam.day} awaits a reader's second look; have it signed again first"
    return ""


def _refuse_unless_called_back(unsettled: Mapping[str, str], form: Form | None, missed_on: date | None) -> None:
    fault = next(iter(unsettled.values()))
    if missed_on is None:
        raise NoLetter(fault)
    if form not in (None, Form.MISSED_VISIT):
        raise NoLetter(f"{fault}; a missed-visit letter can be made meanwhile")


def _missed_on(record: Record) -> date | None:
    """Return the day of the latest missed visit, unless the infant has been seen since or the record is closed."""
    missed = miss_since_last_seen(record.facts, record.entries)
    if missed is None or record.closure:
        return None
    return missed.day


def _usual_form(record: Record, missed_on: date | None) -> Form:
    if record.missed_visit and missed_on:
        return Form.MISSED_VISIT
    if any(duty.what in (What.TREATMENT, What.CHECK) for duty in record.unmet):
        return Form.TREATMENT
    return Form.DISCHARGE


def _refuse_wrong_form(record: Record, form: Form, missed_on: date | None) -> None:
    if form is Form.MISSED_VISIT and missed_on is None:
        raise NoLetter("no missed visit is on record since the infant was last seen; record it first")
    is_to_be_treated = any(duty.what is What.TREATMENT for duty in record.unmet)
    if form is Form.TREATMENT and not (is_to_be_treated or record.treatments):
        raise NoLetter("no treatment has been ordered or recorded for this infant")


def _readings_to_tell(
    record: Record, exams: Sequence[ExamEntry], last: _Examination, readings: Mapping[str, Sequence[Reading]]
) -> list[Reading]:
    """Return the readings of the last examination's day. There are none if only its outcome was entered.

    While another examination's order to treat or to go to the bedside stands, milder findings would reassure falsely.
    So none are told.
    """
    exam_ids = []
    signed_at = set()
    if isinstance(last, ExamEntry):
        for exam in exams:
            if exam.day == last.day:
                exam_ids.append(exam.id)
                signed_at |= {signature.at for signature in exam.readings}
        # Ophthalmoscopy reaches retina that photographs do not, so clear ones taken after it do not undo it.
        for bedside in record.facts.of(ExaminedAtBedside):
            if bedside.day == last.day and bedside.event.exam_id:
                exam_ids.append(bedside.event.exam_id)
                signed_at.add(bedside.at)
    else:
        signed_at.add(last.at)
        if last.event.exam_id:
            exam_ids.append(last.event.exam_id)
    if any(duty.is_pressing and duty.signed_at not in signed_at for duty in record.unmet):
        return []
    to_tell: list[Reading] = []
    for exam_id in exam_ids:
        to_tell += readings.get(exam_id, ())
    return to_tell


def _gravest(readings: Sequence[Reading], side: Laterality) -> EyeReading:
    """Return the gravest reading of an eye, leaving out any that could not assess it if a retake could."""
    seen = [reading for reading in readings if reading.eyes[side].priority is not Priority.INCOMPLETE]
    return worst_as_read(seen or readings, side)
