"""Publishes the work that the ledger says is due. It keeps no state, so any number may run, or restart."""

import logging
import threading
from collections.abc import Collection

from kombu.exceptions import OperationalError
from sqlalchemy import ColumnElement, exists, select
from sqlalchemy.exc import SQLAlchemyError

from rop_worker.pipeline.broker import Publisher, Queue
from rop_worker.pipeline.ledger import Delivery, Exam, Hold, Ledger, Outbox, is_free, now
from rop_worker.pipeline.logs import describe

log = logging.getLogger(__name__)

_INTERVAL_SECONDS = 0.25
_BATCH = 50


def exam_is_due() -> ColumnElement[bool]:
    moment = now()
    held = exists().where(Hold.exam_id == Exam.id, Hold.until > moment, Hold.leased_until > moment)
    return (Exam.due_at <= moment) & ~held


def delivery_is_due() -> ColumnElement[bool]:
    return Delivery.undelivered() & (Delivery.due_at <= now())


def outbox_is_due() -> ColumnElement[bool]:
    return exists().where(Delivery.outbox_id == Outbox.id, delivery_is_due())


class Sweeper:
    def __init__(self, ledger: Ledger, publisher: Publisher, outbox_ids: Collection[str]) -> None:
        self._ledger = ledger
        self._publisher = publisher
        self._outbox_ids = list(outbox_ids)

    def sweep(self) -> None:
        exams = select(Exam.id).where(exam_is_due(), is_free(Exam)).order_by(Exam.due_at).limit(_BATCH)
        outboxes = select(Outbox.id).where(Outbox.id.in_(self._outbox_ids), outbox_is_due(), is_free(Outbox))
        for queue, due in ((Queue.GRADE, exams), (Queue.DELIVER, outboxes)):
            with self._ledger.read() as session:
                ids = session.scalars(due).all()
            # Filling only an empty queue keeps it short while workers are away, and refills one that was wiped.
            if ids and self._publisher.is_empty(queue):
                for row_id in ids:
                    self._publisher.publish(queue, row_id)

    def run_until(self, stop: threading.Event) -> None:
        failing = False
        while not stop.wait(_INTERVAL_SECONDS):
            try:
                self.sweep()
            except (SQLAlchemyError, OperationalError) as error:
                if not failing:
                    log.error("the ledger or the broker does not answer (%s); work waits for it", describe(error))
                failing = True
            else:
                if failing:
                    log.info("the ledger and the broker answer again")
                failing = False
