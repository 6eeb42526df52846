"""A reader's orders as the unit sees them, and their acknowledgement. They show what to do, and no finding."""

from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, ValidationError
from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session

from rop_clinical.record import OpenOrder, unacknowledged
from rop_worker.config.web import Role
from rop_worker.ledger import RECORDS, DoubtedExam, Infant, OrderedInfant
from rop_worker.records.reading.orders import (
    OrdersChanged,
    acknowledge_orders,
    has_signed,
    order_as_json,
    orders_of,
    state_of,
    undo_acknowledgement,
)
from rop_worker.text.errors import UserError
from rop_worker.web.access import ON_ROUND, Caller, Id, OnRound, SignedIn
from rop_worker.web.api import first_fault
from rop_worker.web.pages import go_to, page

router = APIRouter()
_MOST_LISTED = 30


@dataclass(frozen=True)
class Ordered:
    """An infant's open orders, for one caller."""

    infant: Infant  # The surviving one.
    orders: list[OpenOrder]
    doubts: dict[str | None, DoubtedExam]  # By exam.
    may_acknowledge: bool
    must_name_someone: bool  # The caller gave an order or only reads for the unit, and so cannot speak for it.

    @property
    def waiting(self) -> list[OpenOrder]:
        """The orders that the unit has not acknowledged."""
        return unacknowledged(self.orders)

    @property
    def doubt_of_all(self) -> DoubtedExam | None:
        """The doubted exam that every order comes from, if there is one. The page then goes by that exam's name."""
        exam_ids = {each.exam_id for each in self.orders}
        if len(exam_ids) != 1:
            return None
        return self.doubts.get(exam_ids.pop())

    @property
    def state(self) -> str:
        """What an acknowledgement sends back, to say which orders were shown."""
        return state_of(self.orders)


@dataclass(frozen=True)
class Awaiting:
    """The most pressing of the infants whose orders nobody has acknowledged."""

    rows: list[Ordered]
    total: int


class _Posted(BaseModel):
    model_config = ConfigDict(extra="forbid")

    state: str
    confirmed_by: str = ""


def ordered_for(session: Session, caller: Caller, infant: Infant) -> Ordered:
    """Read the orders of a record's surviving infant, which `templates/order.html` takes as `ordered`."""
    orders = orders_of(session, infant.id)
    waiting = unacknowledged(orders)
    account = caller.account
    is_of_unit = account.has(Role.IMAGER, Role.COORDINATOR, unit=infant.unit)
    is_signer = has_signed(account.name, waiting) or has_signed(account.full_name, waiting)
    doubted = select(DoubtedExam).where(DoubtedExam.exam_id.in_([each.exam_id for each in orders]))
    return Ordered(
        infant=infant,
        orders=orders,
        doubts={doubt.exam_id: doubt for doubt in session.scalars(doubted)},
        may_acknowledge=account.has(*ON_ROUND, unit=infant.unit),
        must_name_someone=is_signer or not is_of_unit,
    )


def awaiting_the_unit(session: Session, caller: Caller, unit: str) -> Awaiting:
    """List the infants whose orders wait, which `templates/awaiting_the_unit.html` takes as `awaiting`."""
    waiting = _waiting(caller, unit)
    infants = session.scalars(waiting.limit(_MOST_LISTED)).all()
    total = session.execute(select(func.count()).select_from(waiting.subquery())).scalar_one()
    return Awaiting([ordered_for(session, caller, infant) for infant in infants], total)


def _waiting(caller: Caller, unit: str = "") -> Select[Infant]:
    """Select the infants whose orders wait, treatments first. The latest lead, so that no backlog hides a new one."""
    waiting = select(Infant).join(OrderedInfant).where(OrderedInfant.is_waiting, caller.within(Infant, unit))
    return waiting.order_by(Infant.turn, OrderedInfant.entered_at.desc(), Infant.id)


@router.get("/orders/{infant_id}")
def orders_page(caller: SignedIn, infant_id: Id) -> Response:
    """Show an infant's orders. A notification links to this page."""
    return _show(caller, infant_id)


@router.post("/orders/{infant_id}/acknowledge")
def acknowledge(caller: OnRound, infant_id: Id) -> Response:
    """Acknowledge the orders that the form showed, or take that back."""
    try:
        with caller.room.ledger.write(lock=RECORDS) as session:
            infant = _survivor(session, caller, infant_id)
            if caller.text("undo"):
                undo_acknowledgement(session, caller.room.settings, caller.actor, infant)
                return go_to(f"/orders/{infant.id}")
            _acknowledge(session, caller, infant, caller.text("state"), caller.text("confirmed_by"))
    except UserError as error:
        return _show(caller, infant_id, HTTPStatus.UNPROCESSABLE_ENTITY, error=error)
    return go_to(f"/orders/{infant_id}", "acknowledged")


@router.get("/api/orders")
def list_orders(caller: SignedIn) -> list[dict[str, Any]]:
    """List the infants with orders that nobody has acknowledged."""
    caller.audit_view("list of orders")
    with caller.room.ledger.read() as session:
        infants = session.scalars(_waiting(caller)).all()
        return [_described(ordered_for(session, caller, infant)) for infant in infants]


@router.post("/api/infants/{infant_id}/acknowledgements")
def post_acknowledgement(caller: OnRound, infant_id: Id) -> Response:
    """Acknowledge the orders that `GET /api/orders` gave. A repeat counts once."""
    try:
        with caller.room.ledger.write(lock=RECORDS) as session:
            infant = _survivor(session, caller, infant_id)
            posted = _Posted.model_validate_json(caller.body)
            _acknowledge(session, caller, infant, posted.state, posted.confirmed_by.replace("\0", "").strip())
            return JSONResponse(_described(ordered_for(session, caller, infant)), HTTPStatus.CREATED)
    except OrdersChanged as error:
        raise HTTPException(HTTPStatus.CONFLICT, str(error)) from None
    except ValidationError as error:
        raise HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, first_fault(error.errors())) from None
    except UserError as error:
        raise HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, str(error)) from None


def _survivor(session: Session, caller: Caller, infant_id: str) -> Infant:
    """Find the infant as it is now known. The orders are for its present unit, so the caller must be of that unit."""
    record_id = session.scalar(select(Infant.record_id).where(Infant.id == infant_id))
    return caller.find(session, Infant, record_id or infant_id)


def _acknowledge(session: Session, caller: Caller, infant: Infant, state: str, confirmed_by: str) -> None:
    ordered = ordered_for(session, caller, infant)
    if ordered.waiting and ordered.must_name_someone and not confirmed_by:
        raise UserError("the unit must acknowledge this; name the person there who has confirmed it to you")
    acknowledge_orders(session, caller.room.settings, caller.actor, infant, confirmed_by=confirmed_by, state=state)


def _show(caller: Caller, infant_id: str, status: int = HTTPStatus.OK, **values: Any) -> Response:
    with caller.room.ledger.read() as session:
        infant = _survivor(session, caller, infant_id)
        response = page(caller, "orders", status, ordered=ordered_for(session, caller, infant), **values)
    caller.audit_view("orders", infant_id=infant.id)
    return response


def _described(ordered: Ordered) -> dict[str, Any]:
    infant = ordered.infant
    return {
        "record": infant.id,
        "patient_id": infant.patient_id,
        "name": infant.name,
        "unit": infant.unit,
        "state": ordered.state,
        "orders": [order_as_json(each) for each in ordered.orders],
    }
