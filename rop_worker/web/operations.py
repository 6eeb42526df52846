"""The work that is stuck."""

from fastapi import APIRouter, Response

from rop_worker.ledger import Action, Exam
from rop_worker.monitoring.states import State
from rop_worker.monitoring.status import Filter, read_status
from rop_worker.records.retry import try_now
from rop_worker.web.access import Admin, Id
from rop_worker.web.pages import go_to, page

router = APIRouter()
_STUCK_LISTED = 200


@router.get("/operations")
def operations(caller: Admin) -> Response:
    """The exams that have failed, and those whose reports have not been delivered."""
    stuck = {}
    for state in (State.FAILED, State.PARKED, State.DELIVERING):
        exams = read_status(caller.room.ledger, caller.room.spool, _STUCK_LISTED, Filter(state))["exams"]
        stuck[state] = [exam for exam in exams if caller.may_act_in(exam["unit"])]
    caller.audit_view("list of stuck work")
    return page(caller, "operations", stuck=stuck)


@router.post("/exams/{exam_id}/retry")
def retry(caller: Admin, exam_id: Id) -> Response:
    """End an exam's wait after a failure."""
    with caller.room.ledger.write() as session:
        caller.actor.audit(session, Action.RETRIED, "exam", caller.find(session, Exam, exam_id))
    try_now(caller.room.ledger, exam_id)
    return go_to("/operations", "retried")
