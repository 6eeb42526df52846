"""The work that is stuck, and what an admin can do about it."""

from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from fastapi import APIRouter, Response
from sqlalchemy import ColumnElement, func, select, true
from sqlalchemy.orm import Session

from rop_worker.ledger import Action, Delivery, DeliveryState, Exam, ExamState, Outbox, Revision
from rop_worker.monitoring.status import Urgency, describe_exams, has_delivery, urgency
from rop_worker.records.results.give_up import give_up, is_urgent_and_dropped, removed_destinations
from rop_worker.records.results.retry import try_now
from rop_worker.web.access import Admin, Caller, Id
from rop_worker.web.pages import go_to, page
from rop_worker.web.reading.blind import hidden_from

router = APIRouter()
_MOST_LISTED = 50


@dataclass(frozen=True)
class Stuck:
    """The most pressing exams that are stuck in one way."""

    exams: list[dict[str, Any]]  # As `rop status --json` gives them.
    total: int


@dataclass(frozen=True)
class Removed:
    """A destination that is no longer in the settings, and the caller's exams that still wait for it."""

    address: str
    exam_count: int
    urgent_count: int  # A hidden exam is not counted.


@router.get("/operations")
def operations(caller: Admin) -> Response:
    """Show the exams that have failed, and those whose reports have not been delivered."""
    return _show(caller)


@router.post("/exams/{exam_id}/retry")
def retry(caller: Admin, exam_id: Id) -> Response:
    """End an exam's waits after failures, and say what came of it."""
    with caller.room.ledger.write() as session:
        caller.actor.audit(session, Action.RETRIED, "exam", caller.find(session, Exam, exam_id))
    return _show(caller, retried=try_now(caller.room.ledger, caller.room.settings, exam_id))


@router.post("/operations/give-up")
def give_up_on_destination(caller: Admin) -> Response:
    """Drop what the caller's units have waiting for a destination that is no longer in the settings."""
    address = caller.text("destination")
    with caller.room.ledger.read() as session:
        offered = [each.address for each in _removed(session, caller)]
    if address not in offered:
        error = "nothing was given up: that destination is in the settings, or nothing of your units waits for it"
        return _show(caller, HTTPStatus.UNPROCESSABLE_ENTITY, error=error)
    if not caller.text("reason"):
        error = "nothing was given up: say why, and who was told of any urgent report"
        return _show(caller, HTTPStatus.UNPROCESSABLE_ENTITY, error=error)
    give_up(caller.room.ledger, caller.actor, [address], _is_ours(caller))
    return go_to("/operations", "gave-up")


def _show(caller: Caller, status: int = HTTPStatus.OK, **outcome: Any) -> Response:
    caller.audit_view("list of stuck work")
    with caller.room.ledger.read() as session:
        values = {
            "dropped": _stuck(session, caller, is_urgent_and_dropped()),
            "failed": _stuck(session, caller, Exam.state == ExamState.FAILED),
            "parked": _stuck(session, caller, has_delivery(DeliveryState.PARKED)),
            "delivering": _stuck(
                session, caller, has_delivery(DeliveryState.PENDING) & ~has_delivery(DeliveryState.PARKED)
            ),
            "removed": _removed(session, caller),
            "retried": None,
            "page_behind": "/operations",
        }
    return page(caller, "operations", status, **(values | outcome))


def _is_ours(caller: Caller) -> ColumnElement[bool]:
    """The condition that the caller is an admin of an exam's unit. Another role may let it see more units."""
    units = caller.account.units_as(*caller.allowed_roles)
    return Exam.unit.in_(units) if units else true()


def _stuck(session: Session, caller: Caller, is_stuck: ColumnElement[bool]) -> Stuck:
    exams = select(Exam.id, func.count().over().label("total")).where(_is_ours(caller), is_stuck)
    in_order = exams.order_by(urgency(hidden_from(caller)), Exam.last_received_at, Exam.id)
    rows = session.execute(in_order.limit(_MOST_LISTED)).all()
    described = describe_exams(session, caller.room.spool, [row.id for row in rows])
    total = rows[0].total if rows else 0
    return Stuck(described, total)


def _removed(session: Session, caller: Caller) -> list[Removed]:
    found = []
    for address in removed_destinations(session, caller.room.settings):
        waiting = select(Revision.exam_id).join(Delivery).join(Outbox)
        waiting = waiting.where(Delivery.undelivered(), Outbox.destination == address)
        is_urgent = urgency(hidden_from(caller)) == Urgency.URGENT
        counts = select(func.count(), func.count().filter(is_urgent)).select_from(Exam)
        exam_count, urgent_count = session.execute(counts.where(_is_ours(caller), Exam.id.in_(waiting))).one()
        if exam_count:
            found.append(Removed(address, exam_count, urgent_count))
    return found
