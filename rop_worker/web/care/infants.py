"""An infant's page, and the changes that people make there."""

from collections.abc import Callable
from dataclasses import fields
from http import HTTPStatus

from fastapi import APIRouter, Response
from sqlalchemy.orm import Session

from rop_clinical import Decision, Laterality, TreatmentDetails, TreatmentKind, plan_without_grades
from rop_clinical.record import Closure, Record
from rop_worker.ledger import RECORDS, Exam, Infant, locked_exam
from rop_worker.records.care import follow_up
from rop_worker.records.care.visits import LateBooking
from rop_worker.records.exams import withdrawals
from rop_worker.records.infants import exams_of, infants_with_id
from rop_worker.records.patients import details, merges
from rop_worker.records.reading.readings import acknowledge
from rop_worker.records.writer import read_record
from rop_worker.text.errors import UserError
from rop_worker.web.access import Anyone, Caller, Id, Keeper
from rop_worker.web.accounts import short_digest
from rop_worker.web.care.board import details_typed_by
from rop_worker.web.care.orders import ordered_for
from rop_worker.web.care.timeline import timeline_of
from rop_worker.web.care.timeline_lines import lines_of
from rop_worker.web.care.undo import undo_button
from rop_worker.web.dates import read_date, required_date
from rop_worker.web.pages import go_to, page
from rop_worker.web.reading.blind import awaits_blind_reading

router = APIRouter()
_Change = Callable[[Session, Infant], None]


class _Unconfirmed(Exception):
    """A change names another infant by a typed ID, and the person has yet to see who that is."""

    def __init__(self, response: Response, shown_id: str) -> None:
        self.response = response
        self.shown_id = shown_id


@router.get("/infants/{infant_id}")
def infant_page(caller: Anyone, infant_id: Id) -> Response:
    """Show an infant's record and timeline."""
    return _show(caller, infant_id)


@router.post("/infants/{infant_id}/details")
def edit_details(caller: Keeper, infant_id: Id) -> Response:
    """Correct the details that are typed, or take a correction back."""

    def change(session: Session, infant: Infant) -> None:
        settings = caller.room.settings
        if caller.text("undo"):
            details.undo_edit(session, settings, caller.actor, infant, fact_number(caller))
            return
        if caller.text("given") and not caller.text("family"):
            raise UserError("give the family name too, since a name is corrected as a whole")
        details.edit_details(session, settings, caller.actor, infant, details_typed_by(caller))

    return change_record(caller, infant_id, change)


@router.post("/infants/{infant_id}/treatments")
def record_treatment(caller: Keeper, infant_id: Id) -> Response:
    """Record a treatment, or take one back."""

    def change(session: Session, infant: Infant) -> None:
        day = read_date(caller.text("on"), "the treatment's date")
        if not (_sides(caller) and day and caller.text("kind") in list(TreatmentKind)):
            raise UserError("give the treatment, the eye and the date")
        settings = caller.room.settings
        treatment = follow_up.TreatedEyes(TreatmentKind(caller.text("kind")), _sides(caller), day)
        if caller.text("undo"):
            follow_up.undo_treatment(session, settings, caller.actor, infant, treatment, fact_number(caller))
            return
        typed = TreatmentDetails(**{each.name: caller.text(each.name) for each in fields(TreatmentDetails)})
        follow_up.record_treatment(session, settings, caller.actor, infant, treatment, typed)

    return change_record(caller, infant_id, change)


@router.post("/infants/{infant_id}/outcomes")
def record_outcome(caller: Keeper, infant_id: Id) -> Response:
    """Record what was decided at a bedside examination, or take that back."""

    def change(session: Session, infant: Infant) -> None:
        settings = caller.room.settings
        day = required_date(caller.text("on"), "the examination's date")
        if caller.text("undo"):
            follow_up.undo_bedside_exam(session, settings, caller.actor, infant, day, fact_number(caller))
            return
        if caller.text("decision") not in list(Decision):
            raise UserError("say what was decided")
        plan = plan_without_grades(
            Decision(caller.text("decision")),
            read_date(caller.text("next"), "the next date"),
            _sides(caller) or list(Laterality),
            aggressive=bool(caller.text("aggressive")),
            gives_reason=bool(caller.text("reason")),
        )
        follow_up.record_bedside_exam(session, settings, caller.actor, infant, plan, day)

    return change_record(caller, infant_id, change)


@router.post("/infants/{infant_id}/close")
def close(caller: Keeper, infant_id: Id) -> Response:
    """End the screening."""

    def change(session: Session, infant: Infant) -> None:
        refuse_while_blind(session, caller, infant)
        closure = next((each for each in Closure if each == caller.text("closure")), Closure.NOT_FOLLOWED)
        day = read_date(caller.text("on"), "the day of the death")
        follow_up.close_record(session, caller.room.settings, caller.actor, infant, closure, caller.text("to"), day)

    return change_record(caller, infant_id, change)


@router.post("/infants/{infant_id}/reopen")
def reopen(caller: Keeper, infant_id: Id) -> Response:
    """Take back the closure that the page showed."""

    def change(session: Session, infant: Infant) -> None:
        closure = read_record(session, infant.id).closure
        if closure and caller.text("closure") not in ("", closure):
            raise UserError("this record has changed since the page was opened; look at it again")
        follow_up.reopen_record(session, caller.room.settings, caller.actor, infant)

    return change_record(caller, infant_id, change)


@router.post("/infants/{infant_id}/merge")
def merge(caller: Keeper, infant_id: Id) -> Response:
    """Put this record under another ID, once the person has seen whose that is."""

    def change(session: Session, infant: Infant) -> None:
        other = _other(session, caller, infant.unit)
        old = read_record(session, infant.id)
        new = read_record(session, other.id)
        if old.id != new.id:
            _ask_first(session, caller, "merge", old, new, merges.conflicts_of_merge(old, new))
        merges.merge(session, caller.room.settings, caller.actor, infant, other)

    return change_record(caller, infant_id, change)


@router.post("/infants/{infant_id}/unmerge")
def unmerge(caller: Keeper, infant_id: Id) -> Response:
    """Give a merged ID its own record again. The form names the merge, so a stale page cannot undo another."""

    def change(session: Session, infant: Infant) -> None:
        standing = merges.merge_of(read_record(session, infant.id), infant.id)
        if standing and standing.event.is_for_transfer:
            raise UserError("this ID was transferred; take the transfer back instead")
        merges.unmerge(session, caller.room.settings, caller.actor, infant, fact_number(caller))

    return change_record(caller, infant_id, change, "parted", also_after_transfer=True)


@router.post("/exams/{exam_id}/reassign")
def reassign(caller: Keeper, exam_id: Id) -> Response:
    """Give an exam to another infant of its unit, or a withdrawn one back to its own."""

    def change(session: Session, _: Infant) -> None:
        exam = locked_exam(session, exam_id)
        other = _other(session, caller, exam.unit)
        before = read_record(session, exam.infant_id)
        after = read_record(session, other.id)
        if before.id != after.id and other.unit == exam.unit:
            conflicts = withdrawals.conflicts_of_reassignment(exam, before, after)
            _ask_first(session, caller, "reassign", before, after, conflicts, exam)
        withdrawals.reassign(session, caller.room.settings, caller.actor, exam, other)

    return _change_exam(caller, exam_id, change)


@router.post("/exams/{exam_id}/withdraw")
def withdraw(caller: Keeper, exam_id: Id) -> Response:
    """Withdraw an exam, or only the images that another infant's also holds."""

    def change(session: Session, _: Infant) -> None:
        exam = locked_exam(session, exam_id)
        only_shared = bool(caller.text("shared"))
        withdrawals.withdraw(session, caller.room.settings, caller.actor, exam, only_shared=only_shared)

    return _change_exam(caller, exam_id, change)


@router.post("/exams/{exam_id}/confirm")
def confirm(caller: Keeper, exam_id: Id) -> Response:
    """Say that a doubted exam is this infant's, or take that back."""

    def change(session: Session, _: Infant) -> None:
        exam = locked_exam(session, exam_id)
        if caller.text("undo"):
            details.undo_confirmation(session, caller.room.settings, caller.actor, exam)
        else:
            details.confirm_exam(session, caller.room.settings, caller.actor, exam)

    return _change_exam(caller, exam_id, change)


@router.post("/exams/{exam_id}/acknowledge")
def acknowledge_result(caller: Keeper, exam_id: Id) -> Response:
    """Note that the unit knows of an urgent result."""

    def change(session: Session, _: Infant) -> None:
        exam = locked_exam(session, exam_id)
        if caller.text("revision") != str(exam.revision):
            raise UserError("this exam has a new revision; look at it, and acknowledge that")
        acknowledge(session, caller.actor, exam)

    return _change_exam(caller, exam_id, change, "acknowledged")


def _show(
    caller: Caller, infant_id: str, status: int = HTTPStatus.OK, error: object = None, late: LateBooking | None = None
) -> Response:
    with caller.room.ledger.read() as session:
        record = read_record(session, caller.find(session, Infant, infant_id).id)
        timeline = timeline_of(session, caller, record)
        response = page(
            caller,
            "infant",
            status,
            infant=timeline.infants[0],
            timeline=timeline,
            ordered=ordered_for(session, caller, session.get_one(Infant, record.id)),
            lines=lines_of(session, caller, timeline),
            today=caller.room.settings.today(timeline.infants[0].unit),
            undo_button=undo_button,
            error=error,
            late=late,
        )
    caller.audit_view("record", infant_id=infant_id)
    return response


def refuse_while_blind(session: Session, caller: Caller, infant: Infant) -> None:
    """Raise UserError before a change whose answer could show a reader what the model made of a blind exam."""
    if awaits_blind_reading(caller, exams_of(session, infant.record_id)):
        raise UserError("this infant has an exam to be read blind; sign that first, or ask a coordinator")


def change_record(
    caller: Caller, infant_id: str, change: _Change, done: str = "saved", *, also_after_transfer: bool = False
) -> Response:
    """Make a change under the records' lock. If it is refused, show the infant's page with the cause.

    `also_after_transfer` lets a unit that has passed the infant on correct its own part of the history.
    """
    try:
        with caller.room.ledger.write(lock=RECORDS) as session:
            if also_after_transfer:
                change(session, caller.find(session, Infant, infant_id))
            else:
                change(session, caller.find_followed(session, infant_id))
    except _Unconfirmed as unconfirmed:
        caller.audit_view("record", infant_id=unconfirmed.shown_id)
        return unconfirmed.response
    except LateBooking as warning:
        return _show(
            caller, infant_id, HTTPStatus.UNPROCESSABLE_ENTITY, error=f"Not booked yet: {warning}", late=warning
        )
    except UserError as error:
        return _show(caller, infant_id, HTTPStatus.UNPROCESSABLE_ENTITY, error=error)
    return go_to(f"/infants/{infant_id}", done)


def _ask_first(
    session: Session,
    caller: Caller,
    action: str,
    old: Record,
    new: Record,
    conflicts: list[str],
    exam: Exam | None = None,
) -> None:
    """Raise _Unconfirmed, with a page that shows both infants, unless the form confirms exactly what it would show."""
    confirmation = short_digest("\n".join([old.id, new.id, *conflicts]))
    if caller.text("confirmed") == confirmation:
        return
    both = [timeline_of(session, caller, record) for record in (old, new)]
    shown = page(
        caller, "two_infants", action=action, both=both, conflicts=conflicts, exam=exam, confirmation=confirmation
    )
    raise _Unconfirmed(shown, new.id)


def _change_exam(caller: Caller, exam_id: str, change: _Change, done: str = "saved") -> Response:
    with caller.room.ledger.read() as session:
        infant_id = caller.find(session, Exam, exam_id).infant_id
    return change_record(caller, infant_id, change, done, also_after_transfer=True)


def _other(session: Session, caller: Caller, unit: str) -> Infant:
    """Find the infant whose ID was typed: the one in this unit, or else one in another of the caller's."""
    found = [each for each in infants_with_id(session, caller.text("other")) if caller.may_act_in(each.unit)]
    found = [each for each in found if each.unit == unit] or found
    if not found:
        raise UserError("no infant in your units has that ID; enrol the infant first")
    if len(found) > 1:
        raise UserError("several infants have that ID, under different issuers; use the rop command for this change")
    return found[0]


def _sides(caller: Caller) -> list[Laterality]:
    return [side for side in Laterality if side in caller.text("eye")]


def fact_number(caller: Caller) -> int | None:
    """Return the number of the fact that a form names, if it names one."""
    number = caller.text("fact")
    if number.isdecimal() and len(number) < 19:  # A longer one may not fit the ledger's column.
        return int(number)
    return None
