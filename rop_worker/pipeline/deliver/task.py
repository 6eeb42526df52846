"""The `deliver` task: empty one destination's outbox, most pressing report first, and never give up."""

import hashlib
import logging
import threading
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path

from pydicom.errors import InvalidDicomError
from sqlalchemy import select, update
from sqlalchemy.orm import Session, joinedload

from dicom_node import DicomError, Disposition, SendResult, read_header
from dicom_node.scu.commitment import Commitment
from dicom_node.scu.outcomes import DUPLICATE_NOTE
from reports import OutputKind, ReportDocument
from reports.dicom.enhanced_sr import as_enhanced_sr
from reports.dicom.rejection import note_listing
from rop_worker.config.destinations import MESSAGES, PLAIN_FILES
from rop_worker.config.settings import Settings
from rop_worker.ledger import (
    Action,
    AuditEntry,
    Delivery,
    DeliveryState,
    Image,
    Lease,
    Ledger,
    Outbox,
    Revision,
    leased,
    now,
)
from rop_worker.ledger.storage.spool import Spool
from rop_worker.ledger.work.back_off import back_off
from rop_worker.ledger.work.commitments import await_commitment, is_unanswered, record_commitment, record_failed_request
from rop_worker.ledger.work.outboxes import drop_superseded, is_superseded, most_pressing
from rop_worker.ledger.work.queries import delivery_is_due, outbox_is_due
from rop_worker.ledger.work.watchdog import progressed
from rop_worker.monitoring.metrics import Metrics
from rop_worker.pipeline.deliver.channels import Channel, DimseChannel, Parcel
from rop_worker.pipeline.deliver.history import SentObject, follows_final, has_earlier_report, objects_to_reject
from rop_worker.pipeline.deliver.rejection import Answer, settle_note
from rop_worker.records.exams.duplicates import is_intact

log = logging.getLogger(__name__)

_PARKED_RETRY = timedelta(hours=1)  # Someone may have put the destination right.
_TRIES_IN_DOUBT = 20  # For a failure that may or may not pass, before it is parked.
_BATCH = 16  # Objects at a time, so that an urgent report can overtake a large exam's images.
_ASSOCIATION_SECONDS = 300  # More than the sender's own time limits add up to, for a report.
_IMAGE_SECONDS = 60  # And for each image, beside a second for each megabyte.
_SAME_ASSOCIATION_SECONDS = 30
_UNREADABLE = (OSError, InvalidDicomError, AttributeError, ValueError)


@dataclass(frozen=True)
class DeliverTask:
    settings: Settings
    ledger: Ledger
    spool: Spool
    metrics: Metrics
    channels: Mapping[str, Channel]  # By outbox id.
    stopping: threading.Event

    def __call__(self, outbox_id: str) -> bool:
        """False if there was nothing to do."""
        lease = Lease(self.ledger, Outbox, [outbox_id])
        with leased(lease, outbox_is_due()) as is_ours:
            while is_ours and not self.stopping.is_set() and (batch := self.begin(lease, outbox_id)):
                self._send(lease, self.channels[outbox_id], batch)
            return is_ours

    def begin(self, lease: Lease, outbox_id: str) -> Sequence[Delivery]:
        """Due objects of the most pressing revision, with this attempt counted."""
        with lease.write() as session:
            while first := most_pressing(session, outbox_id):
                if is_superseded(first):
                    drop_superseded(session, first.revision.exam)
                    continue
                deliveries = _batch_of(session, first)
                for delivery in deliveries:
                    delivery.attempts += 1
                    delivery.possible_stores += 1
                    delivery.due_at = self._next_try(delivery)
                if deliveries:
                    return deliveries
            return ()

    def _send(self, lease: Lease, channel: Channel, deliveries: Sequence[Delivery]) -> None:
        destination = channel.destination
        deliveries = [delivery for delivery in deliveries if not self._park_if_damaged(lease, delivery)]
        deliveries = [delivery for delivery in deliveries if not self._drop_if_needless(lease, delivery)]
        if not deliveries:
            return
        patience = _ASSOCIATION_SECONDS + sum(_IMAGE_SECONDS + d.image.size / 10**6 for d in deliveries if d.image)
        parcels = [self._parcel(delivery) for delivery in deliveries]
        srs = [index for index, delivery in enumerate(deliveries) if delivery.kind == OutputKind.SR]
        for index in srs:
            if destination.options.get("sr") == "enhanced":
                parcels[index] = _older(parcels[index])
        with self.metrics.step_seconds.labels("deliver").time():
            outcomes, away = self._store(channel, parcels, patience)
            for index in srs:
                if outcomes[index].class_refused and (older := _older(parcels[index])) is not parcels[index]:
                    progressed(patience)
                    parcels[index], (outcomes[index],) = older, channel.store([older])
            for index, delivery in enumerate(deliveries):
                if delivery.kind == OutputKind.REJECTION:
                    answer = parcels[index], outcomes[index]
                    parcels[index], outcomes[index] = self._settle_note(lease, channel, delivery, *answer)
        transaction_uid = f"2.25.{uuid.uuid4().int}" if destination.commits else None
        entries = [_entry(destination.address, *pair) for pair in zip(deliveries, parcels, strict=True)]
        with lease.write() as session:
            for delivery, entry, outcome in zip(deliveries, entries, outcomes, strict=True):
                current = session.get(Delivery, delivery.id, with_for_update=True)
                if current is None:  # Its infant was erased while the answer was awaited.
                    return
                self._record(session, current, entry, outcome, transaction_uid)
            if all(outcome.disposition is Disposition.DELIVERED for outcome in outcomes):
                self._time_exam(session, deliveries[0])
            if away:
                queued = (Delivery.state == DeliveryState.PENDING) & Delivery.transaction_uid.is_(None)
                session.execute(
                    update(Delivery)
                    .where(Delivery.outbox_id == deliveries[0].outbox_id, queued | delivery_is_due())
                    .values(due_at=self._next_try(deliveries[0]), error=outcomes[0].detail)
                )
        # Only now, since the answer may come before the request returns.
        stored = [(entry.sop_class_uid, entry.sop_instance_uid) for entry in entries if entry.transaction_uid]
        if transaction_uid and stored and isinstance(channel, DimseChannel):
            self._ask_for_commitment(lease, channel, transaction_uid, stored)

    def _park_if_damaged(self, lease: Lease, delivery: Delivery) -> bool:
        """A PACS keeps the first copy of a UID that it gets, so a damaged image waits for its resend."""
        image = delivery.image
        with suppress(OSError):  # Sending it will name the fault.
            if image and not is_intact(self.spool.image(image.exam_id, image.digest), image):
                with lease.write() as session:
                    row = session.get_one(Delivery, delivery.id)
                    row.state, row.error = DeliveryState.PARKED, "its file in the data folder is damaged; send it again"
                return True
        return False

    def _time_exam(self, session: Session, before: Delivery) -> None:
        """Only a first report's first arrival: a regrade or a resend says nothing of how long exams take."""
        is_of_images = before.revision.last_image_id is not None
        if (
            is_of_images
            and before.revision.number == 1
            and not (before.image_id or before.delivered_at or before.uncommitted or before.revision.historical)
        ):
            received = session.get_one(Image, before.revision.last_image_id).received_at
            self.metrics.exam_seconds.labels("delivered").observe((now() - received).total_seconds())

    def _parcel(self, delivery: Delivery) -> Parcel:
        exam_id, number = delivery.revision.exam_id, delivery.revision.number
        if image := delivery.image:
            return Parcel(f"{exam_id}-image-{image.id}.dcm", self.spool.image(exam_id, image.digest))
        name = f"{exam_id}-revision-{number}"
        if extension := PLAIN_FILES.get(delivery.kind):
            return Parcel(f"{name}.{extension}", self.spool.report(exam_id, number, extension))
        if delivery.kind not in MESSAGES:
            path = self.spool.report_object(exam_id, number, delivery.kind)
            source = self._rejection_note(path, delivery) if delivery.kind == OutputKind.REJECTION else path
            return Parcel(f"{name}-{delivery.kind}.dcm", source)
        with self.ledger.read() as session:
            document = ReportDocument.from_json(session.get_one(Revision, delivery.revision_id).document or {})
            after_final = follows_final(session, delivery.id)
        # An exam that is given to another infant is another result, and its withdrawal stands on the first one's chart.
        result_id = hashlib.sha256(f"{exam_id} {delivery.revision.infant_id}".encode()).hexdigest()[:20]
        return Parcel(result_id, self.spool.report(exam_id, number), document, after_final)

    def _objects_to_reject(self, note: Delivery) -> list[SentObject]:
        with self.ledger.read() as session:
            return objects_to_reject(session, note.id)

    def _drop_if_needless(self, lease: Lease, delivery: Delivery) -> bool:
        """A destination that was sent nothing of a report gets no rejection note for it."""
        if delivery.kind != OutputKind.REJECTION or self._objects_to_reject(delivery):
            return False
        _drop_note(lease, delivery)
        return True

    def _rejection_note(self, path: Path, delivery: Delivery) -> Path | bytes:
        """The note, listing only what this destination was sent. If it cannot be read, sending will say so."""
        references = [each.reference for each in self._objects_to_reject(delivery)]
        with suppress(*_UNREADABLE):
            return note_listing(path.read_bytes(), references)
        return path

    def _settle_note(
        self, lease: Lease, channel: Channel, delivery: Delivery, note: Parcel, outcome: SendResult
    ) -> Answer:
        """The note and answer that decide the delivery, which is dropped if there proves to be nothing to hide."""

        def store(parcel: Parcel) -> SendResult:
            progressed(_ASSOCIATION_SECONDS)
            return channel.store([parcel])[0]

        if isinstance(note.source, Path):
            return note, outcome
        answers = settle_note(note, outcome, self._objects_to_reject(delivery), store)
        if not answers:
            _drop_note(lease, delivery)
            return note, outcome
        with lease.write() as session:
            is_erased = session.get(Delivery, delivery.id) is None
            for parcel, answer in answers[:-1]:
                if answer.disposition is Disposition.DELIVERED and answer.status != DUPLICATE_NOTE and not is_erased:
                    entry = _entry(channel.destination.address, delivery, parcel)
                    session.add(entry.followed_by(Action.DELIVERED, answer.detail))
        return answers[-1]

    def _store(self, channel: Channel, parcels: Sequence[Parcel], patience: float) -> tuple[list[SendResult], bool]:
        """Each object's outcome, and whether the destination is away altogether."""
        settled: list[SendResult] = []
        while len(settled) < len(parcels):
            progressed(patience)
            outcomes = channel.store(parcels[len(settled) :])
            if self.stopping.is_set() or not all(outcome.is_unanswered for outcome in outcomes):
                return settled + outcomes, False
            # Silence may be about the first object alone. Only if a probe fails too is everything else made to wait.
            progressed(patience)
            if (probe := channel.probe()).disposition is Disposition.RETRY:
                # Its cause is the clearer: a web server hangs up on a large request that it will not let in.
                return settled + [replace(probe, status=None, not_taken=each.not_taken) for each in outcomes], True
            settled.append(outcomes[0])
        return settled, False

    def _record(
        self, session: Session, delivery: Delivery, entry: AuditEntry, outcome: SendResult, transaction_uid: str | None
    ) -> None:
        if transaction_uid and outcome.is_duplicate:  # Commitment will show whether it does have the object.
            outcome = replace(outcome, disposition=Disposition.DELIVERED)
        if not outcome.may_be_stored:
            delivery.possible_stores -= 1
        self.metrics.deliveries.labels(entry.peer, outcome.disposition).inc()
        what, destination = f"exam {entry.exam_id}: {entry.what}", entry.peer
        if delivery.state in (DeliveryState.DELIVERED, DeliveryState.MOVED):  # Committed or given up meanwhile.
            if outcome.disposition is Disposition.DELIVERED:
                session.add(entry.followed_by(Action.DELIVERED, outcome.detail))
            return
        if outcome.disposition is Disposition.DELIVERED and transaction_uid:
            entry.action, entry.detail, entry.transaction_uid = Action.SENT, outcome.detail, transaction_uid
            await_commitment(session, delivery, entry, self.settings.commitment_seconds)
            log.info("%s sent to %s, and awaits commitment", what, destination)
            return
        if outcome.disposition is Disposition.DELIVERED:
            delivery.settle()
            session.add(entry.followed_by(Action.DELIVERED, outcome.detail))
            log.info("%s delivered to %s", what, destination)
            return
        repeated = delivery.error == outcome.detail
        if not repeated:  # An outage is one entry, however long it lasts.
            action = Action.REFUSED if outcome.disposition is Disposition.REFUSED else Action.POSTPONED
            session.add(entry.followed_by(action, outcome.detail))
        if outcome.disposition is Disposition.REFUSED and _has_nothing_to_withdraw(delivery):
            session.add(delivery.drop("it has none of the reports that this withdraws"))
            return
        if outcome.disposition is Disposition.REFUSED:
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
        delivery.error, delivery.transaction_uid = outcome.detail, None

    def _ask_for_commitment(
        self, lease: Lease, channel: DimseChannel, transaction_uid: str, stored: Sequence[tuple[str, str]]
    ) -> None:
        hold = _SAME_ASSOCIATION_SECONDS if channel.destination.options["commit"] == "same" else 0
        deadline = time.monotonic() + min(hold, self.settings.commitment_seconds)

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

    def _next_try(self, delivery: Delivery) -> datetime:
        longest = timedelta(seconds=self.settings.max_retry_seconds)
        return now() + back_off(delivery.attempts, first=timedelta(seconds=1), longest=longest)


def _batch_of(session: Session, first: Delivery) -> list[Delivery]:
    """What is due of the same revision for the same destination, locked: its reports, or else some of its images."""
    # The state and the time are tested here, since with them a planner may read the whole outbox by its index.
    of_revision = select(Delivery).filter_by(revision_id=first.revision_id, outbox_id=first.outbox_id)
    locked = of_revision.order_by(Delivery.id).with_for_update(of=Delivery).execution_options(populate_existing=True)
    moment, batch = now(), []
    for delivery in session.scalars(locked.options(joinedload(Delivery.image), joinedload(Delivery.revision))).all():
        is_due = delivery.state in (DeliveryState.PENDING, DeliveryState.PARKED) and delivery.due_at <= moment
        if not is_due or delivery.turn != first.turn:
            continue
        if delivery.image and delivery.image.superseded:  # A PACS keeps the first copy of a UID that it gets.
            delivery.state, delivery.error = DeliveryState.MOVED, "a corrected copy goes in its place"
        else:
            batch.append(delivery)
    return batch[:_BATCH]


def _drop_note(lease: Lease, note: Delivery) -> None:
    with lease.write() as session:
        row = session.get(Delivery, note.id, with_for_update=True)
        if row and row.is_undelivered:
            session.add(row.drop("it has none of the objects that the note would reject"))


def _has_nothing_to_withdraw(delivery: Delivery) -> bool:
    """Whether it is a withdrawal for a health record that took nothing before it, as for a mistyped patient ID."""
    return delivery.revision.withdrawn and delivery.kind in MESSAGES and not has_earlier_report(delivery)


def _older(sr: Parcel) -> Parcel:
    """The same parcel if it is converted already, or cannot be read: sending it will then name the fault."""
    with suppress(*_UNREADABLE):
        if isinstance(sr.source, Path):
            return replace(sr, source=as_enhanced_sr(sr.source.read_bytes()))
    return sr


def _entry(destination: str, delivery: Delivery, parcel: Parcel) -> AuditEntry:
    entry = AuditEntry(peer=destination, what=delivery.what, exam_id=delivery.revision.exam_id, delivery_id=delivery.id)
    entry.sop_class_uid = entry.sop_instance_uid = ""
    with suppress(OSError, DicomError):
        header = read_header(parcel.source)
        entry.sop_class_uid, entry.sop_instance_uid = header.sop_class_uid, header.sop_instance_uid
    return entry
