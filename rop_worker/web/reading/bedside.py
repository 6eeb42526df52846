"""The page on which a reader signs a new bedside examination. Once signed, it has an exam's page."""

from http import HTTPStatus

from fastapi import APIRouter, Response
from sqlalchemy.orm import Session

from rop_worker.ledger import RECORDS, Exam, Infant
from rop_worker.records.reading.bedside_exams import new_bedside_exam
from rop_worker.records.writer import read_record
from rop_worker.text.errors import UserError
from rop_worker.web.access import Caller, Id, Reader
from rop_worker.web.care.timeline import timeline_of
from rop_worker.web.dates import required_date
from rop_worker.web.pages import go_to, page
from rop_worker.web.reading.reading_form import Checked, check, sign_form

router = APIRouter(prefix="/infants/{infant_id}/bedside-exams")


@router.get("")
def form_page(caller: Reader, infant_id: Id) -> Response:
    """Show the reading form beside the infant's record."""
    return _show(caller, infant_id)


@router.post("/draft")
def preview(caller: Reader, infant_id: Id) -> Response:
    """Answer with what follows from the form. Only the browser's tab holds it until it is signed."""
    with caller.room.ledger.read() as session:
        checked = _check(session, caller, caller.find_followed(session, infant_id))
        return page(caller, "derived", checked=checked, is_kept=True)


@router.post("")
def sign_examination(caller: Reader, infant_id: Id) -> Response:
    """Sign, and show the examination."""
    try:
        with caller.room.ledger.write(lock=RECORDS) as session:
            exam = sign_form(session, caller, _typed_exam(caller, caller.find_followed(session, infant_id)))
    except UserError as error:
        return _show(caller, infant_id, HTTPStatus.UNPROCESSABLE_ENTITY, refusal=error)
    return go_to(f"/exams/{exam.id}", "signed-here")


def _typed_exam(caller: Caller, infant: Infant) -> Exam:
    day = required_date(caller.text("on"), "the examination's date")
    return new_bedside_exam(caller.room.settings, infant, day)


def _check(session: Session, caller: Caller, infant: Infant) -> Checked:
    try:
        return check(session, caller, _typed_exam(caller, infant), caller.form)
    except UserError as error:
        checked = check(session, caller, None, caller.form)
        checked.faults.append(str(error))
        return checked


def _show(caller: Caller, infant_id: str, status: int = HTTPStatus.OK, refusal: UserError | None = None) -> Response:
    caller.audit_view("record", infant_id=infant_id)
    with caller.room.ledger.read() as session:
        infant = caller.find_followed(session, infant_id)
        return page(
            caller,
            "bedside",
            status,
            exam=None,
            infant=infant,
            timeline=timeline_of(session, caller, read_record(session, infant.id)),
            today=caller.room.settings.today(infant.unit),
            checked=_check(session, caller, infant),
            refusal=refusal,
            is_kept=True,
        )
