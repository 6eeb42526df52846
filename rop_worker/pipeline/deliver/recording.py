"""What the outcome of a try does to its delivery, the audit trail, the log and the metrics."""

import logging
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from sqlalchemy import update
from sqlalchemy.orm import Session

from dicom_node import Disposition, SendResult
from rop_worker.config.destinations import MESSAGES
from rop_worker.config.settings import Settings
from rop_worker.ledger import (
    Action,
    AuditEntry,
    Delivery,
    DeliveryState,
    Image,
    now,
)
from rop_worker.ledger.work.back_off import back_off
from rop_worker.ledger.work.commitments import await_commitment
from rop_worker.ledger.work.queries import delivery_is_due
from rop_worker.monitoring.metrics import Metrics
from rop_worker.pipeline.deliver.history import has_earlier_report

log = logging.getLogger(__name__)

_FIRST_RETRY = timedelta(seconds=1)
_PARKED_RETRY = timedelta(hours=1)  # Someone may have put the destination right.
_TRIES_BEFORE_PARKING = 20  # For a failure that may or may not pass.


def next_try(settings: Settings, delivery: Delivery) -> datetime:
    """Return when to try a delivery again, if its latest try fails."""
    longest = timedelta(seconds=settings.max_retry_seconds)
    return now() + back_off(delivery.attempts, first=_FIRST_RETRY, longest=longest)


@dataclass(frozen=True)
class Recorder:
    """Records the outcomes of one batch, in one transaction of the ledger."""

    settings: Settings
    metrics: Metrics
    session: Session
    transaction_uid: str | None  # Of the Storage Commitment request that will follow, if the destination commits.

    def record(self, delivery: Delivery, entry: AuditEntry, outcome: SendResult) -> None:
        """Record one try. The caller holds the delivery's lock."""
        if self.transaction_uid and outcome.is_duplicate:  # Commitment will show whether it does have the object.
            outcome = replace(outcome, disposition=Disposition.DELIVERED)
        if not outcome.may_be_stored:
            delivery.possible_stores -= 1
        self.metrics.deliveries.labels(entry.peer, outcome.disposition).inc()
        is_stored = outcome.disposition is Disposition.DELIVERED
        if delivery.state in (DeliveryState.DELIVERED, DeliveryState.MOVED):  # Committed or given up meanwhile.
            if is_stored:
                self.session.add(entry.followed_by(Action.DELIVERED, outcome.detail))
        elif is_stored:
            self._record_success(delivery, entry, outcome)
        else:
            self._record_failure(delivery, entry, outcome)

    def time_exam(self, before: Delivery) -> None:
        """Measure how long an exam took, given a delivery as it was before its successful try.

        Only a first report's first arrival counts: a regrade or a resend says nothing of how long exams take.
        """
        revision = before.revision
        is_first_report = revision.number == 1 and revision.last_image_id is not None and not before.image_id
        is_resent = before.delivered_at or before.uncommitted
        if is_first_report and not is_resent and not revision.historical:
            received_at = self.session.get_one(Image, revision.last_image_id).received_at
            self.metrics.exam_seconds.labels("delivered").observe((now() - received_at).total_seconds())

    def postpone_outbox(self, tried: Delivery, why: str) -> None:
        """Make all that is queued for a destination that is away wait as long as the delivery that was tried."""
        is_queued = (Delivery.state == DeliveryState.PENDING) & Delivery.transaction_uid.is_(None)
        waiting = update(Delivery).where(Delivery.outbox_id == tried.outbox_id, is_queued | delivery_is_due())
        self.session.execute(waiting.values(due_at=next_try(self.settings, tried), error=why))

    def _record_success(self, delivery: Delivery, entry: AuditEntry, outcome: SendResult) -> None:
        if self.transaction_uid:
            entry.action = Action.SENT
            entry.detail = outcome.detail
            entry.transaction_uid = self.transaction_uid
            await_commitment(self.session, delivery, entry, self.settings.commitment_seconds)
            log.info("%s sent to %s, and awaits commitment", _subject(entry), entry.peer)
        else:
            delivery.settle()
            self.session.add(entry.followed_by(Action.DELIVERED, outcome.detail))
            log.info("%s delivered to %s", _subject(entry), entry.peer)

    def _record_failure(self, delivery: Delivery, entry: AuditEntry, outcome: SendResult) -> None:
        is_refused = outcome.disposition is Disposition.REFUSED
        is_repeated = delivery.error == outcome.detail
        if not is_repeated:  # An outage is one entry, however long it lasts.
            action = Action.REFUSED if is_refused else Action.POSTPONED
            self.session.add(entry.followed_by(action, outcome.detail))
        if is_refused and _has_nothing_to_withdraw(delivery):
            self.session.add(delivery.drop("it has none of the reports that this withdraws"))
            return
        if is_refused:
            delivery.state = DeliveryState.PARKED
            delivery.due_at = now() + _PARKED_RETRY
            log.error("%s parked, refused by %s: %s", _subject(entry), entry.peer, outcome.detail)
        elif outcome.may_be_permanent and is_repeated and delivery.attempts >= _TRIES_BEFORE_PARKING:
            if delivery.state is not DeliveryState.PARKED:
                log.error("%s parked, failing at %s: %s", _subject(entry), entry.peer, outcome.detail)
            delivery.state = DeliveryState.PARKED
            delivery.due_at = next_try(self.settings, delivery)  # It may yet pass.
        else:
            delivery.state = DeliveryState.PENDING
            delivery.due_at = next_try(self.settings, delivery)
            if not is_repeated:
                log.warning("%s waits for %s: %s", _subject(entry), entry.peer, outcome.detail)
        delivery.error = outcome.detail
        delivery.transaction_uid = None


def _subject(entry: AuditEntry) -> str:
    return f"exam {entry.exam_id}: {entry.what}"


def _has_nothing_to_withdraw(delivery: Delivery) -> bool:
    """Whether it is a withdrawal for a health record that took nothing before it, as for a mistyped patient ID."""
    return delivery.revision.withdrawn and delivery.kind in MESSAGES and not has_earlier_report(delivery)
