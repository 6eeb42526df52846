"""Publishes the work that the ledger says is due. It keeps no state, so any number may run, or restart."""

import logging
import math
import threading
import time
from collections.abc import Collection, Sequence
from datetime import timedelta

from sqlalchemy import ColumnElement, exists, select
from sqlalchemy.exc import SQLAlchemyError

from rop_worker.pipeline.broker import BrokerAway, Publisher, Queue
from rop_worker.pipeline.ledger import Delivery, Exam, Hold, Ledger, Outbox, is_free, now
from rop_worker.pipeline.logs import describe
from rop_worker.pipeline.retention import remove_expired
from rop_worker.pipeline.spool import Spool
from rop_worker.settings import Settings

log = logging.getLogger(__name__)

_INTERVAL_SECONDS = 0.25
_FAILING_INTERVAL_SECONDS = 1
_RETENTION_INTERVAL_SECONDS = 60
_LOG_SECONDS = 60
_BATCH = 50


def exam_is_due() -> ColumnElement[bool]:
    moment = now()
    held = exists().where(Hold.exam_id == Exam.id, Hold.until > moment, Hold.leased_until > moment)
    return (Exam.due_at <= moment) & ~held


def delivery_is_due() -> ColumnElement[bool]:
    return Delivery.undelivered() & (Delivery.due_at <= now())


def outbox_is_due() -> ColumnElement[bool]:
    return exists().where(Delivery.outbox_id == Outbox.id, delivery_is_due())


def due_exams(ledger: Ledger, overdue: timedelta = timedelta()) -> Sequence[str]:
    due = select(Exam.id).where(exam_is_due(), is_free(Exam), Exam.due_at <= now() - overdue)
    with ledger.read() as session:
        return session.scalars(due.order_by(Exam.due_at).limit(_BATCH)).all()


def due_outboxes(ledger: Ledger, among: Collection[str] | None) -> Sequence[str]:
    due = select(Outbox.id).where(outbox_is_due(), is_free(Outbox))
    with ledger.read() as session:
        return session.scalars(due if among is None else due.where(Outbox.id.in_(among))).all()


class Sweeper:
    """`outbox_ids` is None in a listener, which leaves the choice of destinations to the workers."""

    def __init__(self, ledger: Ledger, publisher: Publisher, outbox_ids: Collection[str] | None) -> None:
        self._ledger = ledger
        self._publisher = publisher
        self._outbox_ids = None if outbox_ids is None else list(outbox_ids)

    def sweep(self) -> None:
        due = {Queue.GRADE: due_exams(self._ledger), Queue.DELIVER: due_outboxes(self._ledger, self._outbox_ids)}
        for queue, ids in due.items():
            # Filling only an empty queue keeps it short while workers are away, and refills one that was wiped.
            if ids and self._publisher.is_empty(queue):
                for row_id in ids:
                    self._publisher.publish(queue, row_id)

    def run_until(self, stop: threading.Event) -> None:
        logged: dict[str, float] = {}
        fault = None
        while not stop.wait(_FAILING_INTERVAL_SECONDS if fault else _INTERVAL_SECONDS):
            fault = self._try_sweep()
            if fault and time.monotonic() > logged.get(fault, -math.inf) + _LOG_SECONDS:
                logged[fault] = time.monotonic()
                log.error("%s", fault)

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
