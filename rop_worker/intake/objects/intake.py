"""The listener's handlers: whether an object is kept, ignored or refused, and its way onto the disk."""

import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from pydicom import Dataset
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from dicom_node import (
    Arrival,
    Association,
    CannotUnderstandError,
    DicomError,
    Header,
    ObjectKind,
    OutOfResourcesError,
    OverLimitError,
    Received,
)
from dicom_node.conformance import DOCUMENT_CLASSES
from dicom_node.objects.dataset import parse_received, text
from dicom_node.objects.header import header_of
from dicom_node.objects.subject import may_hold_a_photograph
from dicom_node.scu.commitment import Commitment
from reports import is_own_object
from reports.wording import people
from rop_clinical import Refusal
from rop_worker.config.settings import Settings
from rop_worker.files.atomic import sync
from rop_worker.intake.objects.audit import audit_object, sender_of, storable_uid
from rop_worker.intake.objects.holds import Holds
from rop_worker.intake.objects.joining import ArrivedImage, ExamJoiner, Filed
from rop_worker.intake.objects.loss_recorder import LossRecorder
from rop_worker.ledger import LEASE, Action, Infant, Ledger
from rop_worker.ledger.storage.spool import Spool
from rop_worker.ledger.work.commitments import record_commitment
from rop_worker.monitoring.metrics import Metrics
from rop_worker.records.exams.duplicates import describe_copy, digest_of
from rop_worker.records.exams.grouping import has_overlong_identifier
from rop_worker.records.exams.losses import HEADER_BYTES, LostObject, is_image_of_an_exam, settle_losses
from rop_worker.records.exams.requests import take_request
from rop_worker.records.exams.withdrawals import honour_rejection_note
from rop_worker.records.patients.identity import LONGEST_IDENTIFIER
from rop_worker.records.patients.linking import other_ids_of
from rop_worker.records.units import Units, is_imported
from rop_worker.text.errors import describe

log = logging.getLogger(__name__)

_LONGEST_PHOTOGRAPHER = 100


class Intake:
    """The listener's handlers, through which pulled and imported objects go too."""

    def __init__(self, settings: Settings, ledger: Ledger, spool: Spool, metrics: Metrics) -> None:
        self._settings = settings
        self._ledger = ledger
        self._spool = spool
        self._metrics = metrics
        self._units = Units(settings)
        self._holds = Holds(settings, ledger)
        self._losses = LossRecorder(settings, ledger, spool)
        self._joiner = ExamJoiner(settings, spool, self._units, self._holds)
        self._hashing = ThreadPoolExecutor(2, "hashing")

    def on_begin(self, arrival: Arrival) -> None:
        """Note an object that has begun to arrive, in case this process dies."""
        self._losses.begin_arrival(arrival.association, self._as_lost(arrival, arrival.start))

    def on_loss(self, arrival: Arrival, why: str) -> None:
        """Record an object that did not arrive whole."""
        self._metrics.received.labels("refused").inc()
        lost = self._as_lost(arrival, arrival.start)
        lost.why = why
        if arrival.too_large:
            lost.action = Action.DECLINED
            lost.refusal = Refusal.OVER_LIMIT
        self._losses.record(arrival.association, lost)

    def on_store(self, received: Received) -> None:
        """Keep an object, or raise the error that its sender is to be told."""
        self.take(received)

    def take(self, received: Received, chosen: Infant | None = None, uploader: str = "") -> Filed:
        """Keep an object as `on_store` does, and return where it went.

        An imported object has no caller to give it a unit, so it has the unit of the infant who was chosen for it.
        `uploader` counts as its photographer, unless it names one.
        """
        filed = Filed("refused")
        try:
            with self._metrics.step_seconds.labels("store").time():
                filed = self._store(received, chosen, uploader)
        except (CannotUnderstandError, DicomError, OutOfResourcesError) as error:
            self._losses.record(received.association, self._as_declined(received, error, chosen))
            raise
        except Exception as error:  # Whatever it was, the image is not stored, and its exam must know.
            ledger_answers = not isinstance(error, SQLAlchemyError)
            place = "the data folder" if ledger_answers else "the ledger"
            refusal = OutOfResourcesError(f"cannot write to {place}: {describe(error)}")
            lost = self._as_declined(received, refusal, chosen)
            self._losses.record(received.association, lost, ledger_answers=ledger_answers)
            raise refusal from error
        finally:
            self._metrics.received.labels(filed.outcome).inc()
        self._losses.end_arrival(received.association)
        return filed

    def on_commitment(self, association: Association, information: Dataset) -> None:
        """Record a destination's storage commitment.

        Only the destination that was asked knows the transaction's random UID, so its AE title is not checked.
        """
        if not record_commitment(self._ledger, Commitment.read(information)):
            raise CannotUnderstandError("no commitment was asked for under this transaction")

    def on_close(self, association: Association) -> None:
        """Let go of the exams that an association has kept open."""
        self._holds.release(association)

    def keep_up_until(self, stop: threading.Event) -> None:
        """Record the losses that are waiting, and renew the holds of open associations."""
        renewed = time.monotonic()
        while not stop.wait(0.5):
            try:
                self.record_waiting_losses()
                if time.monotonic() > renewed + LEASE.total_seconds() / 4:
                    self._holds.renew()
                    renewed = time.monotonic()
            except (SQLAlchemyError, OSError) as error:
                log.debug("losses and holds wait for the ledger or the data folder: %s", describe(error))

    def record_waiting_losses(self) -> None:
        """Enter in the ledger the losses that could not be entered when they happened."""
        self._losses.record_waiting()

    def fault(self) -> str | None:
        """Return why images would be refused now, or None if they would be taken."""
        if self._spool.free_bytes() < self._settings.min_free_megabytes * 10**6:
            return "the data folder's disk is nearly full"
        return None

    def _store(self, received: Received, chosen: Infant | None, uploader: str) -> Filed:
        association = received.association
        dataset, pixels = parse_received(received.data)
        header = header_of(dataset)
        unit = self._unit_of(association, chosen)
        why_ignored = self._why_ignored(association, unit, dataset, header)
        if why_ignored:
            ignore = partial(self._ignore, association, unit, dataset, header, why_ignored)
            self._ledger.write_with_records_if_needed(ignore)
            return Filed("ignored")
        if has_overlong_identifier(header):
            raise CannotUnderstandError(f"an ID or UID has over {LONGEST_IDENTIFIER} characters")
        fault = self.fault()
        if fault:
            raise OutOfResourcesError(fault)
        digest = self._hashing.submit(digest_of, received.data)  # On another core, while this one writes.
        with self._spool.draft(received.data) as draft:
            columns = describe_copy(received.data, dataset, header, pixels, digest)
            photographer = people(text(dataset, "OperatorsName")) or uploader
            columns["photographer"] = photographer[:_LONGEST_PHOTOGRAPHER]
            sync(draft)  # This is the slow part, so it comes before any lock is taken.
            self._holds.register(association)
            arrival = ArrivedImage(association, header, other_ids_of(dataset), columns, draft, chosen)
            return self._ledger.write_with_records_if_needed(partial(self._joiner.join, arrival))

    def _why_ignored(self, association: Association, unit: str, dataset: Dataset, header: Header) -> str | None:
        """Return None if the object belongs in an exam. An image that a person imports always does."""
        if is_own_object(dataset):
            return "one of our own"
        has_no_image = header.kind is ObjectKind.NOT_AN_IMAGE
        if has_no_image and header.sop_class_uid in DOCUMENT_CLASSES:
            return "no image"
        if is_imported(sender_of(association)) and not has_no_image:
            return None
        if may_hold_a_photograph(header.sop_class_uid, header.modality, is_colour=header.is_colour):
            return None
        if has_no_image:
            return "no image"
        with self._ledger.read() as session:
            if is_image_of_an_exam(session, header, unit):
                return None
        return "of another modality"

    def _ignore(
        self, association: Association, unit: str, dataset: Dataset, header: Header, why: str, session: Session
    ) -> None:
        """Acknowledge an object that is not kept. A rejection note still withdraws the images that it lists."""
        sender = sender_of(association)
        audit_object(session, association, Action.IGNORED, header, detail=why)
        if not is_own_object(dataset):
            honour_rejection_note(session, self._settings, dataset, unit, sender)
        take_request(session, storable_uid(header.sop_instance_uid), storable_uid(header.study_uid))
        settle_losses(session, header.sop_instance_uid, sender)

    def _unit_of(self, association: Association, chosen: Infant | None) -> str:
        if chosen:
            return chosen.unit
        return self._units.of_sender(sender_of(association))

    def _as_lost(self, named: Arrival | Received, start: bytes, chosen: Infant | None = None) -> LostObject:
        return LostObject(
            sender=sender_of(named.association),
            unit=self._unit_of(named.association, chosen),
            sop_class_uid=storable_uid(named.sop_class_uid),
            sop_instance_uid=storable_uid(named.sop_instance_uid),
            start=bytes(start[:HEADER_BYTES]),
        )

    def _as_declined(self, received: Received, error: Exception, chosen: Infant | None) -> LostObject:
        """An object that was refused for lack of room counts as not received, since it can be sent again."""
        lost = self._as_lost(received, received.data, chosen)
        lost.action = Action.DECLINED
        lost.why = str(error)
        if isinstance(error, OverLimitError):
            lost.refusal = Refusal.OVER_LIMIT
        elif not isinstance(error, OutOfResourcesError):
            lost.refusal = Refusal.UNDECODABLE
        return lost
