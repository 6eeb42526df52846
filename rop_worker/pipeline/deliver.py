"""The `deliver` task: empty one destination's outbox, most pressing report first, and never give up."""

import logging
import threading
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from sqlalchemy import case, select, update

from dicom_node import Destination, Outcome, Result, echo, store
from rop_clinical import Priority, rank
from rop_worker.pipeline.ledger import Delivery, DeliveryState, Lease, Ledger, Outbox, Revision, leased, now
from rop_worker.pipeline.metrics import Metrics
from rop_worker.pipeline.spool import Spool
from rop_worker.pipeline.sweeper import delivery_is_due, outbox_is_due
from rop_worker.pipeline.watchdog import progressed
from rop_worker.settings import Settings

log = logging.getLogger(__name__)

_PARKED_RETRY = timedelta(hours=1)  # Someone may have put the destination right.
_TRIES_IN_DOUBT = 20  # For a failure that may or may not pass, before it is parked.
_ASSOCIATION_SECONDS = 300  # More than the sender's own time limits add up to.


def open_outboxes(ledger: Ledger, destinations: Sequence[Destination]) -> dict[str, Destination]:
    """The destinations by outbox id, with everything undelivered made due, since the settings may have been put right.

    What was waiting for a destination that is gone moves to those that lack it: correcting a mistyped address must
    not strand the reports written meanwhile.
    """
    with ledger.write(lock="outboxes") as session:
        known = {outbox.destination: outbox.id for outbox in session.scalars(select(Outbox))}
        outboxes = {known.get(str(to)) or uuid.uuid4().hex: to for to in dict.fromkeys(destinations)}
        session.add_all(Outbox(id=key, destination=str(to)) for key, to in outboxes.items() if str(to) not in known)
        session.execute(update(Delivery).where(Delivery.undelivered()).values(due_at=now()))
        for stranded in session.scalars(
            select(Delivery).where(Delivery.undelivered(), Delivery.outbox_id.not_in(outboxes))
        ).all():
            stranded.error = "this destination is no longer in send_to"
            siblings = stranded.revision.deliveries
            served = {d.outbox_id for d in siblings if d.kind == stranded.kind and d.state is not DeliveryState.MOVED}
            for outbox_id in outboxes.keys() - served:
                stranded.state = DeliveryState.MOVED
                returning = [d for d in siblings if (d.kind, d.outbox_id) == (stranded.kind, outbox_id)]
                if returning:
                    returning[0].state, returning[0].error = DeliveryState.PENDING, None
                else:
                    siblings.append(Delivery(kind=stranded.kind, outbox_id=outbox_id))
    return outboxes


@dataclass(frozen=True)
class DeliverTask:
    settings: Settings
    ledger: Ledger
    spool: Spool
    metrics: Metrics
    outboxes: Mapping[str, Destination]
    stopping: threading.Event

    def __call__(self, outbox_id: str) -> None:
        if outbox_id not in self.outboxes:
            return
        with leased(self.ledger, Outbox, outbox_id, outbox_is_due()) as lease:
            while lease and not self.stopping.is_set() and (batch := self._begin(lease, outbox_id)):
                self._send(lease, self.outboxes[outbox_id], *batch)

    def _begin(self, lease: Lease, outbox_id: str) -> tuple[Revision, Sequence[Delivery]] | None:
        """The due objects of the most pressing revision, with this attempt counted."""
        due = (Delivery.outbox_id == outbox_id) & delivery_is_due()
        urgency = case({priority.value: rank(priority) for priority in Priority}, value=Revision.priority)
        with lease.write() as session:
            most_pressing = select(Revision).join(Delivery).where(due).order_by(urgency.desc(), Revision.id).limit(1)
            revision = session.scalar(most_pressing)
            if revision is None:
                return None
            deliveries = session.scalars(
                select(Delivery).where(due, Delivery.revision_id == revision.id).order_by(Delivery.id)
            ).all()
            for delivery in deliveries:
                delivery.attempts += 1
                delivery.due_at = self._next_try(delivery)
            return revision, deliveries

    def _send(self, lease: Lease, destination: Destination, revision: Revision, deliveries: Sequence[Delivery]) -> None:
        paths = [self.spool.report_object(revision.exam_id, revision.number, d.kind) for d in deliveries]
        with self.metrics.step_seconds.labels("deliver").time():
            outcomes, away = self._store(destination, paths)
        with lease.write() as session:
            for delivery, outcome in zip(deliveries, outcomes, strict=True):
                self._record(session.get_one(Delivery, delivery.id), outcome, destination, revision)
            if away:
                waiting = (Delivery.state == DeliveryState.PENDING) | delivery_is_due()
                session.execute(
                    update(Delivery)
                    .where(Delivery.outbox_id == deliveries[0].outbox_id, waiting)
                    .values(due_at=self._next_try(deliveries[0]), error=outcomes[0].detail)
                )

    def _store(self, destination: Destination, paths: Sequence[Path]) -> tuple[list[Outcome], bool]:
        """Each object's outcome, and whether the destination is away altogether."""
        progressed(_ASSOCIATION_SECONDS)
        outcomes = store(destination, paths, ae_title=self.settings.ae_title)
        if not all(outcome.result is Result.RETRY and outcome.status is None for outcome in outcomes):
            return outcomes, False
        # Silence may be about the first object alone. Only if C-ECHO fails too is everything else made to wait.
        progressed(_ASSOCIATION_SECONDS)
        if echo(destination, ae_title=self.settings.ae_title).result is Result.RETRY:
            return outcomes, True
        progressed(_ASSOCIATION_SECONDS)
        return [outcomes[0], *store(destination, paths[1:], ae_title=self.settings.ae_title)], False

    def _record(self, delivery: Delivery, outcome: Outcome, destination: Destination, revision: Revision) -> None:
        self.metrics.deliveries.labels(str(destination), outcome.result).inc()
        what = f"exam {revision.exam_id}: revision {revision.number} {delivery.kind}"
        if outcome.result is Result.DELIVERED:
            delivery.state, delivery.delivered_at, delivery.error = DeliveryState.DELIVERED, now(), None
            log.info("%s delivered to %s", what, destination)
            return
        repeated = delivery.error == outcome.detail
        if outcome.result is Result.REFUSED:
            delivery.state, delivery.due_at = DeliveryState.PARKED, now() + _PARKED_RETRY
            log.error("%s parked, refused by %s: %s", what, destination, outcome.detail)
        elif outcome.may_be_permanent and repeated and delivery.attempts >= _TRIES_IN_DOUBT:
            if delivery.state is not DeliveryState.PARKED:
                log.error("%s parked, failing at %s: %s", what, destination, outcome.detail)
            delivery.state, delivery.due_at = DeliveryState.PARKED, self._next_try(delivery)  # It may yet pass.
        else:
            delivery.state, delivery.due_at = DeliveryState.PENDING, self._next_try(delivery)
            if not repeated:
                log.warning("%s waits for %s: %s", what, destination, outcome.detail)
        delivery.error = outcome.detail

    def _next_try(self, delivery: Delivery) -> datetime:
        return now() + timedelta(seconds=min(2 ** (delivery.attempts - 1), self.settings.max_retry_seconds))
