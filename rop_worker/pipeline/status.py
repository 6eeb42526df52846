"""What the ledger says about exams, as plain values."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import Session, selectinload

from rop_worker.pipeline.ledger import Delivery, DeliveryState, Exam, ExamState, Ledger, Revision
from rop_worker.pipeline.spool import Spool


def read_status(ledger: Ledger, spool: Spool, limit: int) -> dict[str, Any]:
    """Totals and up to `limit` exams: the unfinished ones, oldest first, and then the latest."""
    with ledger.read() as session:
        exams = dict(session.execute(select(Exam.state, func.count()).group_by(Exam.state)).all())
        objects = dict(session.execute(select(Delivery.state, func.count()).group_by(Delivery.state)).all())
        return {
            "totals": {
                "exams": {state.value: exams.get(state, 0) for state in ExamState},
                "deliveries": {state.value: objects.get(state, 0) for state in DeliveryState},
            },
            "exams": [_describe(exam, spool) for exam in _choose(session, limit)],
        }


def _choose(session: Session, limit: int) -> Iterable[Exam]:
    undelivered = select(Revision.exam_id).join(Delivery).order_by(Revision.id)
    queries = (
        select(Exam.id).where(Exam.state == ExamState.FAILED),
        undelivered.where(Delivery.state == DeliveryState.PARKED),
        undelivered.where(Delivery.state == DeliveryState.PENDING),
        select(Exam.id).where(Exam.due_at.is_not(None)).order_by(Exam.due_at),
        select(Exam.id).order_by(Exam.last_received_at.desc()),
    )
    ids: dict[str, None] = {}
    for query in queries:
        with session.scalars(query.execution_options(yield_per=limit)) as found:
            for exam_id in found:
                if len(ids) == limit:
                    break
                ids[exam_id] = None
    whole = selectinload(Exam.revisions).selectinload(Revision.deliveries).joinedload(Delivery.outbox)
    exams = {exam.id: exam for exam in session.scalars(select(Exam).where(Exam.id.in_(ids)).options(whole))}
    return [exams[exam_id] for exam_id in ids]


def _describe(exam: Exam, spool: Spool) -> dict[str, Any]:
    # An earlier revision matters only while some of it is undelivered.
    deliveries = [
        (revision, delivery)
        for revision in exam.revisions
        for delivery in revision.deliveries
        if delivery.state is not DeliveryState.MOVED
        and (revision.number == exam.revision or delivery.state is not DeliveryState.DELIVERED)
    ]
    return {
        "id": exam.id,
        "patient_id": exam.patient_id,
        "study_uid": exam.study_uid,
        "visit": exam.visit.isoformat(),
        "last_received_at": exam.last_received_at.isoformat(timespec="seconds"),
        "images": exam.image_count,
        "state": _state(exam, {delivery.state for _, delivery in deliveries}),
        "error": exam.error,
        "revision": exam.revision,
        "priority": exam.priority and exam.priority.value,
        "report": str(spool.report(exam.id, exam.revision)) if exam.revision else None,
        "result": exam.revisions[-1].result if exam.revisions else None,
        "deliveries": [
            {
                "revision": revision.number,
                "object": delivery.kind,
                "destination": delivery.outbox.destination,
                "state": delivery.state.value,
                "attempts": delivery.attempts,
                "error": delivery.error,
            }
            for revision, delivery in deliveries
        ],
    }


def _state(exam: Exam, deliveries: set[DeliveryState]) -> str:
    """The exam's own state until it has a report, and then that of its deliveries."""
    if exam.state is not ExamState.REPORTED or not deliveries:
        return exam.state.value
    if DeliveryState.PARKED in deliveries:
        return "parked"
    return "delivering" if DeliveryState.PENDING in deliveries else "delivered"
