"""An infant's next appointment, a visit that it has missed, and what a coordinator must then arrange."""

from collections.abc import Iterator, Sequence
from datetime import date, datetime
from enum import StrEnum
from typing import NamedTuple

from rop_clinical.record.duties import Duty
from rop_clinical.record.examinations import first_entered_at
from rop_clinical.record.exams import ExamEntry
from rop_clinical.record.facts import (
    Booked,
    BookingCancelled,
    Deferred,
    ExaminedAtBedside,
    Fact,
    Facts,
    Treated,
    VisitMissed,
    What,
)


class Arrangement(StrEnum):
    """Why a coordinator must arrange an infant's next visit."""

    MISSED_VISIT = "missed visit"
    BOOKED_TOO_LATE = "booked too late"  # What is owed has changed since the booking, and is due before it.
    NO_APPOINTMENT = "no appointment"  # The infant has left the hospital.


class _Moment(NamedTuple):
    """When something happened. Moments of one day are ordered by their time of entry."""

    day: date
    entered_at: datetime


def next_appointment(facts: Facts, exams: Sequence[ExamEntry]) -> Fact[Booked] | None:
    """Return the latest booking, unless it was cancelled, kept or missed."""
    bookings = facts.of(Booked)
    if not bookings:
        return None
    booking = bookings[-1]
    if any(fact.number > booking.number for fact in facts.of(BookingCancelled)):
        return None
    missed = [_Moment(fact.day, fact.entered_at) for fact in facts.of(VisitMissed)]
    # On the appointment's own day, only what was entered after the booking can be that appointment.
    booked = _Moment(booking.event.on, booking.entered_at)
    if any(moment > booked for moment in [*_attendances(facts, exams), *missed]):
        return None
    return booking


def miss_since_last_seen(facts: Facts, exams: Sequence[ExamEntry]) -> Fact[VisitMissed] | None:
    """Return the latest missed visit, unless the infant has been seen on or after its day."""
    missed = max(facts.of(VisitMissed), key=lambda fact: (fact.day, fact.number), default=None)
    if missed is None:
        return None
    if any(seen.day >= missed.day for seen in _attendances(facts, exams)):
        return None
    return missed


def unanswered_miss(
    facts: Facts, exams: Sequence[ExamEntry], appointment: Fact[Booked] | None, duties: Sequence[Duty]
) -> Fact[VisitMissed] | None:
    """Return the missed visit on which a coordinator must still act.

    A new appointment answers it. So does a later deferral, unless something is owed that no deferral can move.
    """
    missed = miss_since_last_seen(facts, exams)
    if missed is None or appointment is not None:
        return None
    if any(duty.is_pressing or duty.what is What.CHECK for duty in duties):
        return missed
    if any(deferral.number > missed.number for deferral in facts.of(Deferred)):
        return None
    return missed


def was_seen_on(day: date, facts: Facts, exams: Sequence[ExamEntry]) -> bool:
    """Whether the infant was photographed, examined or treated on this day."""
    return any(seen.day == day for seen in _attendances(facts, exams))


def is_booked_too_late(appointment: Fact[Booked], due: date, facts: Facts, exams: Sequence[ExamEntry]) -> bool:
    """Whether the appointment is after the due date, and nobody has accepted that.

    Whoever confirmed a late booking did so for the duty of that time, and not for an earlier date or a new duty.
    """
    booked = appointment.event
    if booked.on <= due:
        return False
    if booked.due is None or due < booked.due:
        return True
    return any(seen.entered_at > appointment.entered_at for seen in _attendances(facts, exams))


def _attendances(facts: Facts, exams: Sequence[ExamEntry]) -> Iterator[_Moment]:
    """Yield each time that the infant is known to have been photographed, examined or treated."""
    for exam in exams:
        # An old study's day of arrival stands in for a date that is missing or impossible. Nobody was seen that day.
        is_undated_old_study = exam.fact.event.is_historical and not exam.is_clock_believed
        if not (exam.doubts or exam.is_rejected or is_undated_old_study):
            yield _Moment(exam.day, exam.fact.event.arrived)
    for bedside in facts.of(ExaminedAtBedside):
        yield _Moment(bedside.day, first_entered_at(bedside))
    for treatment in facts.of(Treated):
        if not treatment.event.is_amendment:
            yield _Moment(treatment.day, treatment.entered_at)
