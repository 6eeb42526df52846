"""Enrolling or dismissing a newborn whom the patient feed has listed. The board shows the list."""

from http import HTTPStatus

from fastapi import APIRouter, Response
from sqlalchemy.orm import Session
from starlette.exceptions import HTTPException

from rop_worker.ledger import RECORDS, ListedNewborn
from rop_worker.records.feed import newborns
from rop_worker.records.feed.apply import take_over_listed
from rop_worker.records.patients import details
from rop_worker.text.errors import UserError
from rop_worker.web.access import Caller, Id, Keeper, Typed
from rop_worker.web.care.board import details_typed_by, show_board
from rop_worker.web.pages import go_to

router = APIRouter()


@router.post("/newborns/{newborn_id}/enrol")
def enrol(caller: Keeper, newborn_id: Id) -> Response:
    """Follow the newborn, with what the feed has said and any birth data that are typed."""
    settings = caller.room.settings
    try:
        with caller.room.ledger.write(lock=RECORDS) as session:
            newborn = _find(session, caller, newborn_id)
            typed = details_typed_by(caller)
            id_in_unit = details.IdInUnit(newborn.unit, newborn.patient_id, newborn.issuer)
            infant = details.enrol(session, settings, caller.actor, id_in_unit, typed, is_new=True)
            take_over_listed(session, settings)
    except UserError as error:
        return _refused(caller, error)
    return go_to(f"/infants/{infant.id}", "enrolled")


@router.post("/newborns/{newborn_id}/dismiss")
def dismiss(caller: Keeper, newborn_id: Id) -> Response:
    """Say that the newborn needs no screening."""
    try:
        with caller.room.ledger.write(lock=RECORDS) as session:
            newborns.dismiss(session, caller.actor, _find(session, caller, newborn_id))
    except UserError as error:
        return _refused(caller, error)
    return go_to("/infants", "dismissed")


def _find(session: Session, caller: Caller, newborn_id: str) -> ListedNewborn:
    """Find a listed newborn. One of another unit is answered as one that does not exist."""
    newborn = session.get(ListedNewborn, newborn_id)
    if newborn is None or not caller.may_act_in(newborn.unit):
        raise HTTPException(HTTPStatus.NOT_FOUND, "That newborn is not on your units' list. It may have a record now.")
    if newborn.is_settled:
        raise UserError("that newborn is no longer on the list")
    return newborn


def _refused(caller: Caller, error: UserError) -> Response:
    return show_board(caller, Typed(), HTTPStatus.UNPROCESSABLE_ENTITY, error=error, is_about_newborn=True)
