"""The forms on an infant's page that get it to its next visit."""

from fastapi import APIRouter, Response
from sqlalchemy.orm import Session

from rop_clinical.record import Booked, Contacted, Place
from rop_worker.ledger import Infant
from rop_worker.records.care import guardians, transfers, visits
from rop_worker.text.errors import UserError
from rop_worker.web.access import Caller, Id, Keeper, Reader
from rop_worker.web.care.infants import change_record, fact_number, refuse_while_blind
from rop_worker.web.dates import read_date, required_date

router = APIRouter()


@router.post("/infants/{infant_id}/whereabouts")
def move(caller: Keeper, infant_id: Id) -> Response:
    """Say where the infant is."""

    def change(session: Session, infant: Infant) -> None:
        if caller.text("place") not in list(Place):
            raise UserError("say whether the infant is on a ward, at home or in another hospital")
        place = Place(caller.text("place"))
        visits.move(session, caller.room.settings, caller.actor, infant, place, caller.text("name"))

    return change_record(caller, infant_id, change, "recorded")


@router.post("/infants/{infant_id}/guardian")
def give_guardian(caller: Keeper, infant_id: Id) -> Response:
    """Give the guardian's name, phone number or language."""

    def change(session: Session, infant: Infant) -> None:
        given = guardians.typed_guardian(caller.text("name"), caller.text("phone"), caller.text("language"))
        guardians.give_guardian(session, caller.room.settings, caller.actor, infant, given)

    return change_record(caller, infant_id, change, "recorded")


@router.post("/infants/{infant_id}/bookings")
def book(caller: Keeper, infant_id: Id) -> Response:
    """Book an appointment. The box that confirms a late one holds the warning, so it confirms no other date."""

    def change(session: Session, infant: Infant) -> None:
        refuse_while_blind(session, caller, infant)
        day = required_date(caller.text("on"), "the appointment's date")
        booking = Booked(day, visits.typed_time(caller.text("at")), caller.text("place"))
        visits.book(session, caller.room.settings, caller.actor, infant, booking, caller.text("confirmed"))

    return change_record(caller, infant_id, change, "booked")


@router.post("/infants/{infant_id}/bookings/cancel")
def cancel_booking(caller: Keeper, infant_id: Id) -> Response:
    """Cancel the appointment that the page showed."""

    def change(session: Session, infant: Infant) -> None:
        visits.cancel_booking(session, caller.room.settings, caller.actor, infant, fact_number(caller))

    return change_record(caller, infant_id, change, "recorded")


@router.post("/infants/{infant_id}/calls")
def log_call(caller: Keeper, infant_id: Id) -> Response:
    """Log a call to the family."""

    def change(session: Session, infant: Infant) -> None:
        if caller.text("reached") not in ("yes", "no"):
            raise UserError("say whether the family was reached")
        call = Contacted(caller.text("reached") == "yes", caller.text("note"))
        day = read_date(caller.text("on"), "the call's date")
        guardians.log_call(session, caller.room.settings, caller.actor, infant, call, day)

    return change_record(caller, infant_id, change, "recorded")


@router.post("/infants/{infant_id}/missed-visits")
def record_missed_visit(caller: Keeper, infant_id: Id) -> Response:
    """Record that the infant was not brought."""

    def change(session: Session, infant: Infant) -> None:
        day = read_date(caller.text("on"), "the visit's date")
        visits.record_missed_visit(session, caller.room.settings, caller.actor, infant, day)

    return change_record(caller, infant_id, change, "recorded")


@router.post("/infants/{infant_id}/deferrals")
def defer(caller: Reader, infant_id: Id) -> Response:
    """Put off the next exam, which only an ophthalmologist may."""

    def change(session: Session, infant: Infant) -> None:
        refuse_while_blind(session, caller, infant)
        until = required_date(caller.text("until"), "the new date")
        visits.defer(session, caller.room.settings, caller.actor, infant, until)

    return change_record(caller, infant_id, change, "recorded")


@router.post("/infants/{infant_id}/transfers")
def transfer(caller: Keeper, infant_id: Id) -> Response:
    """Pass the infant to another unit, or take that back."""
    settings = caller.room.settings

    def change(session: Session, infant: Infant) -> None:
        if not caller.text("unit"):
            raise UserError("choose the receiving unit")
        transfers.transfer(session, settings, caller.actor, infant, caller.text("unit"), caller.text("patient_id"))

    def undo(session: Session, infant: Infant) -> None:
        transfers.undo_transfer(session, settings, caller.actor, infant, _named_fact(caller))

    if caller.text("undo"):
        return change_record(caller, infant_id, undo, "recorded", also_after_transfer=True)
    return change_record(caller, infant_id, change, "transferred")


@router.post("/infants/{infant_id}/take-back")
def take_back(caller: Keeper, infant_id: Id) -> Response:
    """Take back an entry that was a mistake. Taking back a deferral only brings the exam forward, so any keeper may."""

    def change(session: Session, infant: Infant) -> None:
        visits.take_back(session, caller.room.settings, caller.actor, infant, visits.ENTRIES, _named_fact(caller))

    return change_record(caller, infant_id, change, "recorded")


def _named_fact(caller: Caller) -> int:
    number = fact_number(caller)
    if number is None:
        raise UserError("say which entry to take back")
    return number
