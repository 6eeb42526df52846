"""What a person records to get an infant to its next visit: where it is, bookings, missed visits and deferrals.

Each function takes a session of `Ledger.write` with the lock RECORDS, raises UserError before it changes anything, and
returns the record as it then is.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import date, time, timedelta

from sqlalchemy.orm import Session

from rop_clinical.plurals import count
from rop_clinical.record import (
    Admitted,
    Booked,
    BookingCancelled,
    Contacted,
    Deferred,
    Discharged,
    Duty,
    GuardianGiven,
    Place,
    Record,
    Source,
    VisitMissed,
    as_deferred,
    can_be_deferred,
    was_seen_on,
)
from rop_worker.config.settings import Settings
from rop_worker.ledger import Action, Infant
from rop_worker.records.care.follow_up import check_day, check_length
from rop_worker.records.writer import Actor, RecordWriter
from rop_worker.text.errors import UserError

LONGEST_PLACE = 100
_FURTHEST_BOOKING = timedelta(days=366)
_LONGEST_DEFERRAL_WEEKS = 8
# What a person can take back with `take_back`, and its name in the audit trail.
ENTRIES: dict[type, str] = {
    Admitted: "move",
    Discharged: "move",
    GuardianGiven: "guardian's details",
    Booked: "booking",
    BookingCancelled: "cancellation",
    Contacted: "call",
    VisitMissed: "missed visit",
    Deferred: "deferral",
}


class LateBooking(UserError):
    """The appointment is later than a duty, which the person has yet to confirm."""


def typed_time(typed: str) -> time | None:
    """Read a time of day such as 9:30 or 14.00. Return None if it is empty. Raises UserError."""
    if not typed.strip():
        return None
    parts = re.fullmatch(r"([01]?[0-9]|2[0-3])[:.]([0-5][0-9])", typed.strip())
    if parts is None:
        raise UserError("give the time on the 24-hour clock, as in 09:30")
    return time(int(parts[1]), int(parts[2]))


def move(session: Session, settings: Settings, actor: Actor, infant: Infant, place: Place, name: str = "") -> Record:
    """Say where the infant is now. `name` is the ward and cot, or the other hospital."""
    name = " ".join(name.split())
    check_length("name of the place", name, LONGEST_PLACE)
    if place is Place.HOME and name:
        raise UserError("a ward or a hospital is named, but the infant is said to be at home")
    writer = RecordWriter(session, settings, infant.id)
    before = writer.record.whereabouts
    known_name = before.ward if before.place is Place.WARD else before.hospital
    if (before.place, known_name) != (place, name):
        event = Admitted(name) if place is Place.WARD else Discharged(place, name)
        writer.enter(actor, infant.id, event)
    actor.audit(session, Action.UPDATED, "record: whereabouts", infant)
    return writer.save()


def book(
    session: Session, settings: Settings, actor: Actor, infant: Infant, booking: Booked, confirmed: str | bool = False
) -> Record:
    """Book an appointment, in place of any other.

    One that is later than a duty raises LateBooking, unless `confirmed` is True or is that error's own words.
    """
    check_length("name of the place", booking.place, LONGEST_PLACE)
    writer = RecordWriter(session, settings, infant.id)
    record = writer.record
    today = settings.today(infant.unit)
    _refuse_if_nothing_is_owed(record)
    if not today <= booking.on <= today + _FURTHEST_BOOKING:
        raise UserError(f"an appointment is for today, {today}, or a day in the year after it")
    booking = replace(booking, due=record.due)
    if record.appointment and record.appointment.event == booking:
        return record
    warning = _lateness(record.duties, booking.on)
    if warning and confirmed not in (True, warning):
        raise LateBooking(warning)
    writer.enter(actor, infant.id, booking)
    what = f"for {booking.on}"
    if warning:
        what += ", which is late"
    actor.audit(session, Action.BOOKED, what, infant)
    return writer.save()


def cancel_booking(session: Session, settings: Settings, actor: Actor, infant: Infant, number: int | None) -> Record:
    """Leave the infant with no appointment. With a `number`, do so only if that fact is the booking that stands."""
    writer = RecordWriter(session, settings, infant.id)
    appointment = writer.record.appointment
    if appointment is None:
        raise UserError("this infant has no appointment")
    if number not in (None, appointment.number):
        raise UserError("the appointment has been changed since the page was opened; look at it again")
    writer.enter(actor, infant.id, BookingCancelled())
    actor.audit(session, Action.BOOKED, f"cancelled for {appointment.event.on}", infant)
    return writer.save()


def record_missed_visit(
    session: Session, settings: Settings, actor: Actor, infant: Infant, day: date | None = None
) -> Record:
    """Record that the infant was not brought. Without a day, it is the appointment that was missed."""
    writer = RecordWriter(session, settings, infant.id)
    record = writer.record
    today = settings.today(infant.unit)
    _refuse_if_nothing_is_owed(record)
    day = day or day_that_may_be_missed(record, today)
    if day is None:
        raise UserError("no appointment has come yet; give the day of the visit that was missed")
    check_day(record, day, today)
    if was_seen_on(day, record.facts, record.entries):
        raise UserError(f"the infant was seen on {day}")
    is_new_day = day not in {fact.day for fact in record.facts.of(VisitMissed)}
    is_booked_again = record.appointment is not None and record.appointment.event.on == day
    if is_new_day or is_booked_again:
        writer.enter(actor, infant.id, VisitMissed(), day)
    actor.audit(session, Action.MISSED, f"visit of {day}", infant)
    return writer.save()


def day_that_may_be_missed(record: Record, today: date) -> date | None:
    """Return the day of an appointment that has come, or else of the visit that is already recorded as missed."""
    if record.appointment and record.appointment.event.on <= today:
        return record.appointment.event.on
    if record.missed_visit:
        return record.missed_visit.day
    return None


def defer(session: Session, settings: Settings, actor: Actor, infant: Infant, until: date) -> Record:
    """Put off each exam that is due before this day. The actor's reason says why."""
    writer = RecordWriter(session, settings, infant.id)
    record = writer.record
    today = settings.today(infant.unit)
    _refuse_if_nothing_is_owed(record)
    if not actor.reason.strip():
        raise UserError("give the reason for the deferral")
    exams = [duty for duty in record.duties if can_be_deferred(duty)]
    if not exams:
        raise UserError(f"the {record.owed[0].text} cannot be deferred; only a routine screening exam can be")
    if until < today:
        raise UserError(f"{until} is in the past")
    latest = max(today, min(duty.deferred_from or duty.by for duty in exams)) + timedelta(weeks=_LONGEST_DEFERRAL_WEEKS)
    if until > latest:
        raise UserError(f"an exam is deferred by {_LONGEST_DEFERRAL_WEEKS} weeks at most, which is until {latest}")
    moved = [duty for duty in exams if (duty.deferred_from or duty.by) < until]
    if not moved:
        raise UserError(f"no exam was due before {until}, so there is nothing to defer")
    if any(duty.by != until for duty in moved):
        writer.enter(actor, infant.id, Deferred(until, tuple(as_deferred(duty) for duty in moved)))
    actor.audit(session, Action.DEFERRED, f"exam, until {until}", infant)
    return writer.save()


def take_back(
    session: Session,
    settings: Settings,
    actor: Actor,
    infant: Infant,
    kinds: Collection[type],
    number: int | None = None,
) -> Record:
    """Take back a person's entry of one of these kinds of `ENTRIES`: the fact with this number, or else the last."""
    writer = RecordWriter(session, settings, infant.id)
    known = writer.record.facts
    facts = [fact for fact in known.all if type(fact.event) in kinds and known.stands(fact)]
    facts = [fact for fact in facts if fact.source is Source.PERSON and number in (None, fact.number)]
    if not facts:
        raise UserError("there is no such entry to take back")
    mistake = max(facts, key=lambda fact: fact.number)
    writer.take_back(actor, mistake)
    actor.audit(session, Action.UPDATED, f"record: took back the {ENTRIES[type(mistake.event)]}", infant)
    return writer.save()


def _refuse_if_nothing_is_owed(record: Record) -> None:
    if not record.duties:
        raise UserError(f"this record is closed ({record.closure}); reopen it first")


def _lateness(duties: Sequence[Duty], day: date) -> str:
    """Name the most pressing duty that an appointment on this day would be late for. Empty if there is none."""
    duty = next((each for each in duties if each.by < day), None)
    if duty is None:
        return ""
    warning = f"{day} is {count((day - duty.by).days, 'day')} after the {duty.owed.text} is due, on {duty.by}"
    if duty.deadline and duty.deadline < day:
        warning += f", and after its deadline of {duty.deadline}"
    return warning
