"""The `deliver` task: empty one destination's outbox, most pressing report first, and never give up."""

import logging
import threading
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session, joinedload

from dicom_node import Disposition, SendResult
from dicom_node.scu.commitment import Commitment
from dicom_node.scu.outcomes import DUPLICATE_NOTE
from reports import OutputKind
from rop_worker.config.settings import Settings
from rop_worker.ledger import (
    Action,
    Delivery,
    DeliveryState,
    Lease,
    Ledger,
    Outbox,
    leased,
    now,
)
from rop_worker.ledger.storage.spool import Spool
from rop_worker.ledger.work.commitments import is_unanswered, record_commitment, record_failed_request
from rop_worker.ledger.work.outboxes import drop_superseded, is_superseded, most_pressing
from rop_worker.ledger.work.queries import outbox_is_due
from rop_worker.ledger.work.watchdog import progressed
from rop_worker.monitoring.metrics import Metrics
from rop_worker.pipeline.deliver.channels import Channel, DimseChannel, Parcel
from rop_worker.pipeline.deliver.history import SentObject, objects_to_reject
from rop_worker.pipeline.deliver.parcels import audit_entry, parcel_of, with_enhanced_sr
from rop_worker.pipeline.deliver.recording import Recorder, next_try
from rop_worker.pipeline.deliver.rejection import settle_note
from rop_worker.records.exams.duplicates import is_intact

log = logging.getLogger(__name__)

_BATCH = 16  # Objects at a time, so that an urgent report can overtake a large exam's images.
_ASSOCIATION_SECONDS = 300  # More than the sender's own time limits add up to, for a report.
_IMAGE_SECONDS = 60  # The further time for each image, beside a second for each megabyte.
_SAME_ASSOCIATION_SECONDS = 30  # How long an association is kept open for a commitment's result.


@dataclass
class _Try:
    """A delivery, the parcel that was last sent for it, and what came of that."""

    delivery: Delivery
    parcel: Parcel
    outcome: SendResult


@dataclass(frozen=True)
class DeliverTask:
    """Delivers what the outboxes hold. `channels` has the way to each one's destination."""

    settings: Settings
    ledger: Ledger
    spool: Spool
    metrics: Metrics
    channels: Mapping[str, Channel]  # By outbox id.
    stopping: threading.Event

    def __call__(self, outbox_id: str) -> bool:
        """Send all that is due in an outbox. Return False if nothing was due, or another worker has it."""
        lease = Lease(self.ledger, Outbox, [outbox_id])
        with leased(lease, outbox_is_due()) as is_ours:
            while is_ours and not self.stopping.is_set():
                batch = self.begin(lease, outbox_id)
                if not batch:
                    break
                self._deliver(lease, self.channels[outbox_id], batch)
            return is_ours

    def begin(self, lease: Lease, outbox_id: str) -> Sequence[Delivery]:
        """Return the due deliveries of the most pressing revision, with this attempt counted."""
        with lease.write() as session:
            while True:
                first = most_pressing(session, outbox_id)
                if first is None:
                    return ()
                if is_superseded(first):
                    drop_superseded(session, first.revision.exam)
                    continue
                deliveries = _batch_of(session, first)
                for delivery in deliveries:
                    delivery.attempts += 1
                    delivery.possible_stores += 1
                    delivery.due_at = next_try(self.settings, delivery)
                if deliveries:
                    return deliveries

    def _deliver(self, lease: Lease, channel: Channel, deliveries: Sequence[Delivery]) -> None:
        """Send one batch, record what came of it, and ask for commitment if the destination gives it."""
        destination = channel.destination
        deliveries = [delivery for delivery in deliveries if not self._park_if_damaged(lease, delivery)]
        deliveries = [delivery for delivery in deliveries if not self._drop_if_needless(lease, delivery)]
        if not deliveries:
            return
        tries, is_away = self._send(lease, channel, deliveries)
        transaction_uid = f"2.25.{uuid.uuid4().int}" if destination.commits else None
        entries = [audit_entry(destination.address, each.delivery, each.parcel) for each in tries]
        with lease.write() as session:
            recorder = Recorder(self.settings, self.metrics, session, transaction_uid)
            for each, entry in zip(tries, entries, strict=True):
                current = session.get(Delivery, each.delivery.id, with_for_update=True)
                if current is None:  # Its infant was erased while the answer was awaited.
                    return
                recorder.record(current, entry, each.outcome)
            first = tries[0]
            if all(each.outcome.disposition is Disposition.DELIVERED for each in tries):
                recorder.time_exam(first.delivery)
            if is_away:
                recorder.postpone_outbox(first.delivery, first.outcome.detail)
        # Commitment is asked for only now, since its result may come before the request returns.
        stored = [(entry.sop_class_uid, entry.sop_instance_uid) for entry in entries if entry.transaction_uid]
        if transaction_uid and stored and isinstance(channel, DimseChannel):
            self._ask_for_commitment(lease, channel, transaction_uid, stored)

    def _send(self, lease: Lease, channel: Channel, deliveries: Sequence[Delivery]) -> tuple[list[_Try], bool]:
        """Send each delivery, and follow up any refusal that can be got round. Also say if the destination is away."""
        patience = _longest_seconds(deliveries)
        parcels = [self._parcel_for(channel, delivery) for delivery in deliveries]
        with self.metrics.step_seconds.labels("deliver").time():
            outcomes, is_away = self._store(channel, parcels, patience)
            tries = list(map(_Try, deliveries, parcels, outcomes))
            for each in tries:
                if each.delivery.kind == OutputKind.SR and each.outcome.class_refused:
                    _resend_as_enhanced_sr(channel, each, patience)
            for each in tries:
                if each.delivery.kind == OutputKind.REJECTION:
                    self._settle_note(lease, channel, each)
        return tries, is_away

    def _parcel_for(self, channel: Channel, delivery: Delivery) -> Parcel:
        parcel = parcel_of(self.ledger, self.spool, delivery)
        if delivery.kind == OutputKind.SR and channel.destination.options.get("sr") == "enhanced":
            return with_enhanced_sr(parcel)
        return parcel

    def _park_if_damaged(self, lease: Lease, delivery: Delivery) -> bool:
        """Park an image whose file is damaged, and return whether it was.

        A PACS keeps the first copy of a UID that it gets, so a damaged image waits until it is sent to us again.
        """
        image = delivery.image
        with suppress(OSError):  # Sending it will name the fault.
            if image and not is_intact(self.spool.image(image.exam_id, image.digest), image):
                with lease.write() as session:
                    row = session.get_one(Delivery, delivery.id)
                    row.state = DeliveryState.PARKED
                    row.error = "its file in the data folder is damaged; send it again"
                return True
        return False

    def _objects_to_reject(self, note: Delivery) -> list[SentObject]:
        with self.ledger.read() as session:
            return objects_to_reject(session, note.id)

    def _drop_if_needless(self, lease: Lease, delivery: Delivery) -> bool:
        """Drop a rejection note whose destination was sent nothing of the report, and return whether it was."""
        if delivery.kind != OutputKind.REJECTION or self._objects_to_reject(delivery):
            return False
        _drop_note(lease, delivery)
        return True

    def _settle_note(self, lease: Lease, channel: Channel, tried: _Try) -> None:
        """Follow up the answer to a rejection note, and leave in `tried` the note and outcome that decide its delivery.

        The delivery is dropped if there proves to be nothing to hide.
        """

        def store(parcel: Parcel) -> SendResult:
            progressed(_ASSOCIATION_SECONDS)
            return channel.store([parcel])[0]

        if isinstance(tried.parcel.source, Path):  # The note could not be read.
            return
        delivery = tried.delivery
        answered = settle_note(tried.parcel, tried.outcome, self._objects_to_reject(delivery), store)
        if not answered:
            _drop_note(lease, delivery)
            return
        *earlier, deciding = answered
        with lease.write() as session:
            is_erased = session.get(Delivery, delivery.id) is None
            for note, outcome in earlier:
                if outcome.disposition is Disposition.DELIVERED and outcome.status != DUPLICATE_NOTE and not is_erased:
                    entry = audit_entry(channel.destination.address, delivery, note)
                    session.add(entry.followed_by(Action.DELIVERED, outcome.detail))
        tried.parcel = deciding.note
        tried.outcome = deciding.outcome

    def _store(self, channel: Channel, parcels: Sequence[Parcel], patience: float) -> tuple[list[SendResult], bool]:
        """Send the parcels. Return the outcome of each, and whether the destination is away altogether."""
        settled: list[SendResult] = []
        while len(settled) < len(parcels):
            progressed(patience)
            outcomes = channel.store(parcels[len(settled) :])
            if self.stopping.is_set() or not all(outcome.is_unanswered for outcome in outcomes):
                return settled + outcomes, False
            # Silence may be about the first object alone. Only if a probe fails too is everything else made to wait.
            progressed(patience)
            probe = channel.probe()
            if probe.disposition is Disposition.RETRY:
                # Its cause is the clearer: a web server hangs up on a large request that it will not let in.
                return settled + [replace(probe, status=None, not_taken=each.not_taken) for each in outcomes], True
            settled.append(outcomes[0])
        return settled, False

    def _ask_for_commitment(
        self, lease: Lease, channel: DimseChannel, transaction_uid: str, stored: Sequence[tuple[str, str]]
    ) -> None:
        deadline = time.monotonic()
        if channel.destination.options["commit"] == "same":
            deadline += min(_SAME_ASSOCIATION_SECONDS, self.settings.commitment_seconds)

        def on_answer(answer: Commitment) -> None:
            record_commitment(self.ledger, answer)

        def is_worth_waiting() -> bool:
            in_time = time.monotonic() < deadline and not self.stopping.is_set()
            return in_time and is_unanswered(self.ledger, transaction_uid)

        progressed(_ASSOCIATION_SECONDS)
        outcome = channel.request_commitment(transaction_uid, stored, on_answer, is_worth_waiting)
        if outcome.disposition is not Disposition.DELIVERED:
            with lease.write() as session:
                refused = outcome.disposition is Disposition.REFUSED
                record_failed_request(session, transaction_uid, outcome.detail, refused=refused)


def _longest_seconds(deliveries: Sequence[Delivery]) -> float:
    """Return how long sending a batch may take before the watchdog takes the worker for stuck."""
    seconds: float = _ASSOCIATION_SECONDS
    for delivery in deliveries:
        if delivery.image:
            seconds += _IMAGE_SECONDS + delivery.image.size / 10**6
    return seconds


def _resend_as_enhanced_sr(channel: Channel, tried: _Try, patience: float) -> None:
    """Send an SR whose class was refused again in the older class, unless it was in that already."""
    enhanced = with_enhanced_sr(tried.parcel)
    if enhanced is not tried.parcel:
        progressed(patience)
        tried.parcel = enhanced
        tried.outcome = channel.store([enhanced])[0]


def _batch_of(session: Session, first: Delivery) -> list[Delivery]:
    """Lock and return what is due of one revision for one destination: its reports, or else some of its images."""
    # The state and the time are tested here, since with them a planner may read the whole outbox by its index.
    of_revision = select(Delivery).filter_by(revision_id=first.revision_id, outbox_id=first.outbox_id)
    locked = of_revision.order_by(Delivery.id).with_for_update(of=Delivery).execution_options(populate_existing=True)
    moment = now()
    batch = []
    for delivery in session.scalars(locked.options(joinedload(Delivery.image), joinedload(Delivery.revision))).all():
        is_due = delivery.state in (DeliveryState.PENDING, DeliveryState.PARKED) and delivery.due_at <= moment
        if not is_due or delivery.turn != first.turn:
            continue
        if delivery.image and delivery.image.superseded:  # A PACS keeps the first copy of a UID that it gets.
            delivery.state = DeliveryState.MOVED
            delivery.error = "a corrected copy goes in its place"
        else:
            batch.append(delivery)
    return batch[:_BATCH]


def _drop_note(lease: Lease, note: Delivery) -> None:
    with lease.write() as session:
        row = session.get(Delivery, note.id, with_for_update=True)
        if row and row.is_undelivered:
            session.add(row.drop("it has none of the objects that the note would reject"))
