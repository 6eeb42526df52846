"""What the ledger says about exams, as plain values."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum
from typing import Any

from sqlalchemy import ColumnElement, Select, case, exists, false, func, select
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.orm import Session, aliased, selectinload
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from rop_clinical import Priority
from rop_worker.ledger import (
    Delivery,
    DeliveryState,
    Exam,
    ExamState,
    Image,
    Infant,
    Ledger,
    Loss,
    Precedence,
    Revision,
    find_exam,
)
from rop_worker.ledger.storage.spool import Spool
from rop_worker.monitoring.states import State
from rop_worker.records.infants import match_id
from rop_worker.records.results.give_up import is_urgent_and_dropped

_WHOLE = (
    selectinload(Exam.revisions).selectinload(Revision.deliveries).joinedload(Delivery.outbox),
    selectinload(Exam.losses),
    selectinload(Exam.infant),
)


@dataclass(frozen=True)
class Filter:
    """Which exams to list. An exam must match every field that is given."""

    state: State | None = None
    priority: Priority | None = None
    patient_id: str | None = None
    study_uid: str | None = None
    since: datetime | None = None  # Of its last image.


class Urgency(IntEnum):
    """The order of a list of unfinished exams."""

    URGENT = 0
    UNKNOWN = 1  # It may be urgent, or withdraw a report that was.
    REVIEW = 2
    INCOMPLETE = 3
    ROUTINE = 4
    HISTORICAL = 5


def read_status(ledger: Ledger, spool: Spool, limit: int, only: Filter | None = None) -> dict[str, Any]:
    """Totals, up to `limit` exams, and whether more match. The unfinished ones come first, led by the urgent."""
    with ledger.read() as session:
        ids = _choose(session, limit + 1, only or Filter())
        return {
            "totals": {
                "exams": _totals(session, Exam, ExamState.REPORTED),
                "deliveries": _totals(session, Delivery, DeliveryState.DELIVERED),
            },
            "exams": describe_exams(session, spool, ids[:limit]),
            "has_more": len(ids) > limit,
        }


def describe_exams(session: Session, spool: Spool, exam_ids: Sequence[str]) -> list[dict[str, Any]]:
    """These exams as plain values, in this order."""
    exams = {exam.id: exam for exam in session.scalars(select(Exam).where(Exam.id.in_(exam_ids)).options(*_WHOLE))}
    return [_describe(exams[exam_id], spool) for exam_id in exam_ids if exam_id in exams]  # One may be just erased.


def urgency(is_hidden: ColumnElement[bool]) -> ColumnElement[int]:
    """An exam's `Urgency`. Hidden exams all have the same, so that their order tells nothing."""
    shows_urgent = exists().where(Image.exam_id == Exam.id, Image.urgent, Image.superseded.is_(None))
    return case(
        (Exam.precedence == Precedence.HISTORICAL, Urgency.HISTORICAL.value),
        (is_hidden, Urgency.UNKNOWN.value),
        (Exam.priority == Priority.URGENT, Urgency.URGENT.value),
        ((Exam.state != ExamState.REPORTED) & shows_urgent, Urgency.URGENT.value),  # No report says so yet.
        (Exam.priority == Priority.REVIEW, Urgency.REVIEW.value),
        (Exam.priority == Priority.INCOMPLETE, Urgency.INCOMPLETE.value),
        (Exam.priority == Priority.ROUTINE, Urgency.ROUTINE.value),
        else_=Urgency.UNKNOWN.value,
    )


def has_delivery(state: DeliveryState) -> ColumnElement[bool]:
    """The condition that some object of an exam is pending, or parked."""
    return Exam.id.in_(select(Revision.exam_id).join(Delivery).where(Delivery.state == state))


def read_history(ledger: Ledger, spool: Spool, exam_id: str) -> dict[str, Any]:
    """One exam as `read_status` gives it, with every object received and every revision issued."""
    with ledger.read() as session:
        exam = session.get_one(Exam, find_exam(session, exam_id), options=_WHOLE)
        return _describe(exam, spool) | {
            "received": [_describe_image(image) for image in exam.images],
            "revisions": [_describe_revision(revision, spool) for revision in exam.revisions],
            "removed_at": _instant(exam.removed_at),
        }


def of_patient_and_study(only: Filter) -> list[ColumnElement[bool]]:
    """The conditions on an exam for these two parts of a filter."""
    wanted: list[ColumnElement[bool]] = []
    if only.patient_id is not None:
        wanted.append(Exam.infant_id.in_(infants_under(only.patient_id)))
    if only.study_uid is not None:
        wanted.append((Exam.study_uid == only.study_uid) | (Exam.other_study_uid == only.study_uid))
    return wanted


def infants_under(patient_id: str) -> Select[Any]:
    """Selects every row of the records that have this ID."""
    named = select(Infant.record_id).where(Infant.match_id == match_id(patient_id), Infant.patient_id == patient_id)
    return select(Infant.id).where(Infant.record_id.in_(named))


def _totals(session: Session, table: type[Exam | Delivery], usual: ExamState | DeliveryState) -> dict[str, int]:
    """Count rows by state. Nearly all rows are in the usual one, and are quicker to count without reading them."""
    others = [state for state in type(usual) if state is not usual]
    counting = select(func.count()).select_from(table)
    counts = [counting.where(table.state == state).scalar_subquery() for state in others]
    everything, *each = session.execute(select(counting.scalar_subquery(), *counts)).one()
    found = dict(zip(others, each, strict=True))
    return {state.value: found.get(state, everything - sum(each)) for state in type(usual)}


def _choose(session: Session, limit: int, only: Filter) -> list[str]:
    ids: dict[str, None] = {}
    for query in _queries(only):
        if len(ids) < limit:
            ids |= dict.fromkeys(session.scalars(query.where(Exam.id.not_in(ids)).limit(limit - len(ids))))
    return list(ids)


def _queries(only: Filter) -> list[Select[Any]]:
    """The groups of the list, in their order. An exam that is in two stands in the first."""
    wanted = of_patient_and_study(only)
    if only.priority:
        wanted.append(Exam.priority == only.priority)
    if only.since:
        wanted.append(Exam.last_received_at >= only.since)
    if only.state:
        wanted.append(_is_in(only.state))
    exams = select(Exam.id).where(*wanted)
    latest = exams.order_by(Exam.last_received_at.desc())
    if only.patient_id is not None or only.study_uid is not None:
        return [latest]

    rank = urgency(is_hidden=false())
    in_order = exams.order_by(rank, Exam.last_received_at)
    dropped = in_order.where(is_urgent_and_dropped())
    unfinished = {
        State.FAILED: in_order.where(Exam.state == ExamState.FAILED),
        State.PARKED: in_order.where(has_delivery(DeliveryState.PARKED)),
        State.DELIVERING: in_order.where(has_delivery(DeliveryState.PENDING)),
        State.GRADING: in_order.where(Exam.state == ExamState.GRADING),
        State.WAITING: in_order.where(Exam.state == ExamState.WAITING),
    }
    if only.state in unfinished:
        return [unfinished[only.state]]
    if only.state:
        return [dropped, latest]

    lacking_images = in_order.where(Exam.id.in_(select(Loss.exam_id).where(~Loss.given_up)))
    groups = [unfinished.pop(State.FAILED), lacking_images, *unfinished.values()]
    urgent = [group.where(rank == Urgency.URGENT.value) for group in groups]
    if only.priority is Priority.URGENT:
        # Whoever is on call looks here, and a backlog of old studies must not fill it.
        urgent.append(latest.where(Exam.precedence != Precedence.HISTORICAL))
    return [dropped, *urgent, *groups, latest]


class _Unindexed(FunctionElement[str]):
    """A column whose index SQLite must not use. It keeps no statistics to show that most rows have one value."""

    inherit_cache = True


@compiles(_Unindexed)
def _compile_unindexed(element: _Unindexed, compiler: SQLCompiler, **options: Any) -> str:
    column = compiler.process(element.clauses, **options)
    if compiler.dialect.name == "sqlite":
        return f"+{column}"  # An expression has no index.
    return column


def _is_in(state: State) -> ColumnElement[bool]:
    """The condition that `_state` would give this state for an exam."""
    if state in (State.WAITING, State.GRADING, State.FAILED):
        return _Unindexed(Exam.state) == state.value
    delivery = aliased(Delivery)
    of = aliased(Revision)
    has = exists().where(of.exam_id == Exam.id, delivery.revision_id == of.id)
    parked = has.where(_Unindexed(delivery.state) == DeliveryState.PARKED.value)
    pending = has.where(_Unindexed(delivery.state) == DeliveryState.PENDING.value)
    once_reported = {
        State.PARKED: parked,
        State.DELIVERING: pending & ~parked,
        State.WITHDRAWN: Exam.priority.is_(None) & ~parked & ~pending,
        State.DELIVERED: Exam.priority.is_not(None) & ~Exam.unsent & ~parked & ~pending,
        State.REPORTED: Exam.priority.is_not(None) & Exam.unsent & ~parked & ~pending,
    }
    return (_Unindexed(Exam.state) == ExamState.REPORTED.value) & once_reported[state]


def _deliveries_to_show(exam: Exam) -> list[Delivery]:
    """Those of the latest revision, and any of an earlier one that are still undelivered."""
    shown = []
    for revision in exam.revisions:
        is_latest = revision.number == exam.revision
        for delivery in revision.deliveries:
            if delivery.is_undelivered or (is_latest and delivery.state is DeliveryState.DELIVERED):
                shown.append(delivery)
    return shown


def _describe(exam: Exam, spool: Spool) -> dict[str, Any]:
    deliveries = _deliveries_to_show(exam)
    return {
        "id": exam.id,
        "patient_id": exam.infant.patient_id,
        "unit": exam.unit,
        "study_uid": exam.study_uid,
        "visit": exam.day.isoformat(),
        "last_received_at": exam.last_received_at.isoformat(timespec="seconds"),
        "images": exam.image_count,
        "at_bedside": exam.at_bedside,
        "blind": exam.is_blind,
        "state": _state(exam, {delivery.state for delivery in deliveries}),
        "error": exam.error,
        "dropped": _why_dropped(exam),
        "historical": exam.precedence == Precedence.HISTORICAL,
        "missing": [
            {"sop_instance_uid": loss.sop_instance_uid, "sender": loss.sender, "at": _instant(loss.at), "why": loss.why}
            for loss in exam.losses
            if not loss.given_up
        ],
        "revision": exam.revision,
        "priority": exam.priority and exam.priority.value,
        "next_exam": exam.next_exam and exam.next_exam.isoformat(),
        "report": _report(exam.revisions[-1], spool) if exam.revisions else None,
        "result": exam.revisions[-1].result if exam.revisions else None,
        "deliveries": [_describe_delivery(delivery.revision, delivery) for delivery in deliveries],
    }


def _why_dropped(exam: Exam) -> str | None:
    """Why the tries at its report ended, if no destination has it."""
    if not exam.unsent:
        return None
    for revision in reversed(exam.revisions):
        for delivery in revision.deliveries:
            if delivery.image_id is None:
                return delivery.error if delivery.state is DeliveryState.MOVED else None
    return None


def _describe_revision(revision: Revision, spool: Spool) -> dict[str, Any]:
    return {
        "revision": revision.number,
        "created_at": _instant(revision.created_at),
        "priority": None if revision.withdrawn else revision.priority.value,
        "model_version": revision.model_version,
        "report": _report(revision, spool),
        "result": revision.result,
        "deliveries": [_describe_delivery(revision, delivery) for delivery in revision.deliveries],
    }


def _describe_delivery(revision: Revision, delivery: Delivery) -> dict[str, Any]:
    return {
        "revision": revision.number,
        "object": delivery.kind,
        "destination": delivery.outbox.destination,
        "state": delivery.state.value,
        "awaits_commitment": delivery.transaction_uid is not None and delivery.state is not DeliveryState.MOVED,
        "attempts": delivery.attempts,
        "error": delivery.error,
        "delivered_at": _instant(delivery.delivered_at),
    }


def _describe_image(image: Image) -> dict[str, Any]:
    return {
        "sop_instance_uid": image.sop_instance_uid,
        "received_at": _instant(image.received_at),
        "sender": image.sender,
        "corrects": image.correction and image.correction.value,
        "superseded": image.superseded and image.superseded.value,
    }


def _report(revision: Revision, spool: Spool) -> str | None:
    return None if revision.removed else str(spool.report(revision.exam_id, revision.number))


def _instant(moment: datetime | None) -> str | None:
    return moment.isoformat(timespec="milliseconds") if moment else None


def _state(exam: Exam, deliveries: set[DeliveryState]) -> str:
    """The exam's own state until it has a report, and then that of its deliveries."""
    if exam.state is not ExamState.REPORTED:
        return exam.state.value
    if DeliveryState.PARKED in deliveries:
        return State.PARKED.value
    if DeliveryState.PENDING in deliveries:
        return State.DELIVERING.value
    if exam.priority is None:
        return State.WITHDRAWN.value
    if exam.unsent:
        return State.REPORTED.value
    return State.DELIVERED.value
