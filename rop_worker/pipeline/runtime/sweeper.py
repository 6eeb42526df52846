"""Wakes the workers for what the ledger says is due. It keeps no record, so any number may run, or restart."""

import logging
import math
import threading
import time
from collections.abc import Collection
from datetime import datetime

from sqlalchemy.exc import SQLAlchemyError

from rop_worker.ledger import Ledger, now
from rop_worker.ledger.work.queries import exams_to_grade, exams_to_issue, next_deadline, outboxes_to_deliver
from rop_worker.pipeline.runtime.broker import BrokerAway, Publisher, Queue
from rop_worker.text.errors import describe

log = logging.getLogger(__name__)

_INTERVAL_SECONDS = 0.25
_SHORTEST_INTERVAL_SECONDS = 0.02
_FAILING_INTERVAL_SECONDS = 1
_LOG_SECONDS = 60


class Sweeper:
    """Looks in the ledger for work that is due, and publishes it.

    `outbox_ids` is None in a listener, which leaves the choice of destinations to the workers.
    """

    def __init__(self, ledger: Ledger, publisher: Publisher, outbox_ids: Collection[str] | None = None) -> None:
        self._ledger = ledger
        self._publisher = publisher
        self.outbox_ids = outbox_ids
        self._woken = threading.Event()
        self._next_deadline: datetime | None = None

    def wake(self) -> None:
        """Sweep now, since something may have become due."""
        self._woken.set()

    def sweep(self) -> None:
        """Publish what is due."""
        self._next_deadline = next_deadline(self._ledger)
        due = {
            Queue.GRADE: exams_to_grade(self._ledger),
            Queue.ISSUE: exams_to_issue(self._ledger),
            Queue.DELIVER: outboxes_to_deliver(self._ledger, self.outbox_ids),
        }
        for queue, ids in due.items():
            # Filling only an empty queue keeps it short while workers are away, and refills one that was wiped.
            if ids and self._publisher.is_empty(queue):
                for row_id in ids:
                    self._publisher.publish(queue, row_id)

    def run_until(self, stop: threading.Event, *, only_when_woken: bool = False) -> None:
        """Sweep a few times a second, and log each kind of fault once a minute."""
        logged: dict[str, float] = {}
        rest_seconds = _SHORTEST_INTERVAL_SECONDS
        while not stop.wait(rest_seconds):
            if not only_when_woken:
                self._woken.wait(self._pause())
            elif not self._woken.wait(_INTERVAL_SECONDS):
                continue
            self._woken.clear()
            fault = self._try_sweep()
            rest_seconds = _FAILING_INTERVAL_SECONDS if fault else _SHORTEST_INTERVAL_SECONDS
            if fault and time.monotonic() > logged.get(fault, -math.inf) + _LOG_SECONDS:
                logged[fault] = time.monotonic()
                log.error("%s", fault)

    def _pause(self) -> float:
        """The seconds until the next sweep, which falls on an exam's deadline if one is near."""
        if self._next_deadline is None:
            return _INTERVAL_SECONDS
        left = (self._next_deadline - now()).total_seconds()
        return min(max(left, 0), _INTERVAL_SECONDS)

    def _try_sweep(self) -> str | None:
        try:
            self.sweep()
        except SQLAlchemyError as error:
            return f"the ledger does not answer ({describe(error)}); work waits for it"
        except BrokerAway as error:
            return f"the broker does not answer ({error}); workers look for work by the clock"
        return None
