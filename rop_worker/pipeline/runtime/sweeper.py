"""Publishes the work that the ledger says is due. It keeps no record, so any number may run, or restart."""

import logging
import math
import threading
import time
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, exists, func, select
from sqlalchemy.exc import SQLAlchemyError

from rop_worker.config.settings import Settings
from rop_worker.ledger import Delivery, Exam, ExamState, Hold, Image, Ledger, Outbox, is_free, now
from rop_worker.ledger.retention import remove_expired
from rop_worker.ledger.spool import Spool
from rop_worker.monitoring.logs import describe
from rop_worker.pipeline.runtime.broker import BrokerAway, Publisher, Queue

log = logging.getLogger(__name__)

_INTERVAL_SECONDS = 0.25
_SHORTEST_INTERVAL_SECONDS = 0.02
_FAILING_INTERVAL_SECONDS = 1
_RETENTION_INTERVAL_SECONDS = 60
_LOG_SECONDS = 60
_BATCH = 50
# Early grading would slow the receiving of a burst of images, so it waits for a pause, or for this long.
_PAUSE, _WITHOUT_PAUSE = timedelta(seconds=0.5), timedelta(seconds=5)


def exam_is_due() -> ColumnElement[bool]:
    moment = now()
    held = exists().where(Hold.exam_id == Exam.id, Hold.until > moment, Hold.leased_until > moment)
    return (Exam.due_at <= moment) & ~held


def image_is_untried() -> ColumnElement[bool]:
    return (Image.attempts == 0) & Image.picture.is_(None) & Image.superseded.is_(None)


def exam_can_start_early() -> ColumnElement[bool]:
    moment = now()
    settled = (Exam.last_received_at <= moment - _PAUSE) | (Image.received_at <= moment - _WITHOUT_PAUSE)
    has_work = exists().where(Image.exam_id == Exam.id, image_is_untried(), settled)
    return (Exam.state == ExamState.WAITING) & (Exam.attempts == 0) & has_work


def delivery_is_due() -> ColumnElement[bool]:
    return Delivery.undelivered() & (Delivery.due_at <= now())


def outbox_is_due() -> ColumnElement[bool]:
    return exists().where(Delivery.outbox_id == Outbox.id, delivery_is_due())


def due_exams(ledger: Ledger, overdue: timedelta = timedelta()) -> Sequence[str]:
    due = select(Exam.id).where(exam_is_due(), is_free(Exam), Exam.due_at <= now() - overdue)
    with ledger.read() as session:
        return session.scalars(due.order_by(Exam.due_at).limit(_BATCH)).all()


def _early_exams(ledger: Ledger) -> Sequence[str]:
    early = select(Exam.id).where(exam_can_start_early(), is_free(Exam))
    with ledger.read() as session:
        return session.scalars(early.order_by(Exam.due_at).limit(_BATCH)).all()


def _deadlines(ledger: Ledger) -> tuple[datetime | None, datetime | None]:
    """The earliest of any exam, and the earliest that is still to come."""
    first = select(func.min(Exam.due_at))
    with ledger.read() as session:
        earliest = session.scalar(first)
        return earliest, earliest and session.scalar(first.where(Exam.due_at > now()))


def due_outboxes(ledger: Ledger, among: Collection[str] | None) -> Sequence[str]:
    due = select(Outbox.id).where(outbox_is_due(), is_free(Outbox))
    with ledger.read() as session:
        return session.scalars(due if among is None else due.where(Outbox.id.in_(among))).all()


class Sweeper:
    """`outbox_ids` is None in a listener, which leaves the choice of destinations to the workers."""

    def __init__(self, ledger: Ledger, publisher: Publisher, outbox_ids: Collection[str] | None = None) -> None:
        self._ledger = ledger
        self._publisher = publisher
        self.outbox_ids = None if outbox_ids is None else list(outbox_ids)
        self._woken = threading.Event()
        self._next_deadline: datetime | None = None

    def wake(self) -> None:
        """Sweep now, since something may have become due."""
        self._woken.set()

    def sweep(self) -> None:
        earliest, self._next_deadline = _deadlines(self._ledger)
        exams = (due_exams(self._ledger) or _early_exams(self._ledger)) if earliest else ()
        due = {Queue.GRADE: exams, Queue.DELIVER: due_outboxes(self._ledger, self.outbox_ids)}
        for queue, ids in due.items():
            # Filling only an empty queue keeps it short while workers are away, and refills one that was wiped.
            if ids and self._publisher.is_empty(queue):
                for row_id in ids:
                    self._publisher.publish(queue, row_id)

    def run_until(self, stop: threading.Event, *, only_when_woken: bool = False) -> None:
        logged: dict[str, float] = {}
        fault = None
        while not stop.wait(_FAILING_INTERVAL_SECONDS if fault else _SHORTEST_INTERVAL_SECONDS):
            if not self._woken.wait(_INTERVAL_SECONDS if only_when_woken else self._pause()) and only_when_woken:
                continue
            self._woken.clear()
            fault = self._try_sweep()
            if fault and time.monotonic() > logged.get(fault, -math.inf) + _LOG_SECONDS:
                logged[fault] = time.monotonic()
                log.error("%s", fault)

    def _pause(self) -> float:
        """Until the next sweep, which falls on an exam's deadline if one is near."""
        left = (self._next_deadline - now()).total_seconds() if self._next_deadline else math.inf
        return min(max(left, 0), _INTERVAL_SECONDS)

    def _try_sweep(self) -> str | None:
        try:
            self.sweep()
        except SQLAlchemyError as error:
            return f"the ledger does not answer ({describe(error)}); work waits for it"
        except BrokerAway as error:
            return f"the broker does not answer ({error}); workers look for work by the clock"
        return None


def remove_expired_until(settings: Settings, ledger: Ledger, spool: Spool, stop: threading.Event) -> None:
    """On a thread of its own, since a first removal of years of exams must not hold up today's."""
    while not stop.wait(_RETENTION_INTERVAL_SECONDS):
        try:
            remove_expired(settings, ledger, spool)
        except (SQLAlchemyError, OSError) as error:
            log.error("expired exams could not be removed (%s)", describe(error))
