"""An infant's next appointment, a visit that it has missed, and what a coordinator must then arrange."""

from collections.abc import Iterator, Sequence
from datetime import date, datetime
from enum import StrEnum

from rop_clinical.record.duties import first_entered_at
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
)
from rop_clinical.record.whereabouts import Whereabouts


class Arrangement(StrEnum):
    """Why a coordinator must arrange an infant's next visit."""

    MISSED_VISIT = "missed visit"
    BOOKED_TOO_LATE = "booked too late"  # The due date has come forward since the booking, and is now before it.
    NO_APPOINTMENT = "no appointment"  # The infant has left the hospital.


def next_appointment(facts: Facts, exams: Sequence[ExamEntry]) -> Fact[Booked] | None:
    """The latest booking, unless it was cancelled, kept or missed."""
    bookings = facts.of(Booked)
    if not bookings:
        return None
    booking = bookings[-1]
    if any(fact.number > booking.number for fact in facts.of(BookingCancelled)):
        return None
    missed = [(fact.day, fact.entered_at) for fact in facts.of(VisitMissed)]
    # On the appointment's own day, only what was entered after the booking can be that appointment.
    booked = booking.event.on, booking.entered_at
    if any(moment > booked for moment in [*_attendances(facts, exams), *missed]):
        return None
    return booking


def unanswered_miss(
    facts: Facts, exams: Sequence[ExamEntry], appointment: Fact[Booked] | None
) -> Fact[VisitMissed] | None:
    """The latest missed visit, unless the infant has been seen since, has another appointment, or is deferred."""
    missed = max(facts.of(VisitMissed), key=lambda fact: (fact.day, fact.number), default=None)
    if missed is None or appointment is not None:
        return None
    if any(day >= missed.day for day, _ in _attendances(facts, exams)):
        return None
    if any(fact.number > missed.number for fact in facts.of(Deferred)):
        return None
    return missed


def was_seen_on(day: date, facts: Facts, exams: Sequence[ExamEntry]) -> bool:
    """Whether the infant was photographed, examined or treated on this day."""
    return any(attended == day for attended, _ in _attendances(facts, exams))


def what_to_arrange(
    due: date | None, whereabouts: Whereabouts, appointment: Fact[Booked] | None, missed: Fact[VisitMissed] | None
) -> Arrangement | None:
    """Nothing needs arranging for an infant who is owed nothing."""
    if due is None:
        return None
    if missed:
        return Arrangement.MISSED_VISIT
    if appointment is None:
        return Arrangement.NO_APPOINTMENT if whereabouts.has_left else None
    has_come_forward = appointment.event.due is None or due < appointment.event.due
    if due < appointment.event.on and has_come_forward:
        return Arrangement.BOOKED_TOO_LATE
    return None


def _attendances(facts: Facts, exams: Sequence[ExamEntry]) -> Iterator[tuple[date, datetime]]:
    """Each time that the infant is known to have been seen: the day, and when we heard of it."""
    for exam in exams:
        if not (exam.doubts or exam.is_rejected):
            yield exam.day, exam.fact.event.arrived
    for bedside in facts.of(ExaminedAtBedside):
        yield bedside.day, first_entered_at(bedside)
    for treatment in facts.of(Treated):
        if not treatment.event.is_amendment:
            yield treatment.day, treatment.entered_at
