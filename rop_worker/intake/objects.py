"""What is done with a DICOM object, however it came: into the spool, into its exam, and only then Success."""

import logging
import threading
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from pydicom import Dataset
from sqlalchemy import bindparam, delete, insert, update
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from dicom_node import (
    AllowedCaller,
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
from rop_worker.ledger import LEASE, Action, AuditEntry, Correction, Exam, Hold, Image, Infant, Ledger, Precedence, now
from rop_worker.ledger.database import take_lock
from rop_worker.ledger.storage.spool import Spool
from rop_worker.ledger.work import exam_states
from rop_worker.ledger.work.commitments import record_commitment
from rop_worker.monitoring.metrics import Metrics
from rop_worker.records.exams.corrections import (
    find_copies,
    first_arrival,
    follow_withdrawn_copies,
    lock_exams,
    resolve_copies,
)
from rop_worker.records.exams.duplicates import describe_copy, difference, digest_of, is_intact
from rop_worker.records.exams.grouping import (
    ExamKey,
    has_overlong_identifier,
    is_in_study,
    precedence_of,
    taken_at,
)
from rop_worker.records.exams.losses import (
    HEADER_BYTES,
    ArrivalNote,
    LostObject,
    adopt_loss,
    is_image_of_an_exam,
    record_abandoned,
    record_loss,
    settle_losses,
)
from rop_worker.records.exams.opening import FirstImage, open_exam, raise_precedence
from rop_worker.records.exams.requests import miss_the_rest, request_history, take_request
from rop_worker.records.exams.withdrawals import honour_rejection_note, was_withdrawn
from rop_worker.records.patients.identity import LONGEST_IDENTIFIER
from rop_worker.records.patients.linking import link_other_ids, other_ids_of
from rop_worker.records.units import Units, is_imported
from rop_worker.text.errors import describe

log = logging.getLogger(__name__)

_MOST_UNRECORDED = 1000
_LONGEST_PHOTOGRAPHER = 100

# What every image needs is built once, since building a statement takes longer than running it.
_EXTEND_HOLD = update(Hold).where(Hold.exam_id == bindparam("exam"), Hold.association == bindparam("holder"))
_ADD_HOLD, _ADD_TO_AUDIT = insert(Hold), insert(AuditEntry)


@dataclass(frozen=True)
class _Arrived:
    """An image that is on disk, and has yet to join its exam."""

    association: Association
    header: Header
    other_ids: list[tuple[str, str]]
    described: dict[str, Any]  # The columns of its row that its content gives.
    draft: Path
    chosen: Infant | None


class Filed(NamedTuple):
    """What became of an object that was accepted."""

    outcome: str  # "stored", "duplicate" or "ignored".
    exam_id: str | None = None


class Intake:
    """The listener's handlers, through which pulled and imported objects go too."""

    def __init__(self, settings: Settings, ledger: Ledger, spool: Spool, metrics: Metrics) -> None:
        self._settings = settings
        self._ledger = ledger
        self._spool = spool
        self._metrics = metrics
        self._backfill = [AllowedCaller.parse(caller) for caller in settings.backfill_callers]
        self._units = Units(settings)
        self._holding: set[str] = set()
        self._notes: dict[str, ArrivalNote] = {}  # By association, which sends one object at a time.
        self._unrecorded: deque[LostObject] = deque(maxlen=_MOST_UNRECORDED)  # With neither ledger nor disk.
        self._hashing = ThreadPoolExecutor(2, "hashing")

    def on_begin(self, arrival: Arrival) -> None:
        """Note an object that has begun to arrive, in case this process dies."""
        with suppress(OSError):  # Then storing it will fail too, and be recorded.
            self._notes[arrival.association.id] = ArrivalNote(self._spool, self._lost(arrival, arrival.start))

    def on_loss(self, arrival: Arrival, why: str) -> None:
        """Record an object that did not arrive whole."""
        self._metrics.received.labels("refused").inc()
        lost = self._lost(arrival, arrival.start)
        lost.why = why
        if arrival.too_large:
            lost.action, lost.refusal = Action.DECLINED, Refusal.OVER_LIMIT
        self._lose(arrival.association, lost)

    def on_store(self, received: Received) -> None:
        """Keep an object, or raise the error that its sender is to be told."""
        self.take(received)

    def take(self, received: Received, chosen: Infant | None = None, uploader: str = "") -> Filed:
        """As `on_store`, and say where the object went.

        An imported object has no caller to give it a unit, so it has the unit of the infant who was chosen for it.
        `uploader` counts as its photographer, unless it names one.
        """
        filed = Filed("refused")
        try:
            with self._metrics.step_seconds.labels("store").time():
                filed = self._store(received, chosen, uploader)
        except (CannotUnderstandError, DicomError, OutOfResourcesError) as error:
            self._lose(received.association, self._declined(received, error, chosen))
            raise
        except Exception as error:  # Whatever it was, the image is not stored, and its exam must know.
            ledger_answers = not isinstance(error, SQLAlchemyError)
            place = "the data folder" if ledger_answers else "the ledger"
            refusal = OutOfResourcesError(f"cannot write to {place}: {describe(error)}")
            lost = self._declined(received, refusal, chosen)
            self._lose(received.association, lost, ledger_answers=ledger_answers)
            raise refusal from error
        finally:
            self._metrics.received.labels(filed.outcome).inc()
        if note := self._notes.pop(received.association.id, None):
            note.remove()
        return filed

    def on_commitment(self, association: Association, information: Dataset) -> None:
        """Take a commitment. Only the destination that was asked knows its random UID, whatever title it calls with."""
        if not record_commitment(self._ledger, Commitment.read(information)):
            raise CannotUnderstandError("no commitment was asked for under this transaction")

    def on_close(self, association: Association) -> None:
        """Let go of the exams that an association has kept open."""
        if association.id in self._holding:
            self._holding.remove(association.id)
            with self._ledger.write() as session:
                session.execute(delete(Hold).where(Hold.association == association.id))

    def keep_up_until(self, stop: threading.Event) -> None:
        """Record the losses that are waiting, and renew the holds of open associations."""
        renewed = time.monotonic()
        while not stop.wait(0.5):
            try:
                self.record_waiting_losses()
                if time.monotonic() > renewed + LEASE.total_seconds() / 4:
                    self._renew_holds()
                    renewed = time.monotonic()
            except (SQLAlchemyError, OSError) as error:
                log.debug("losses and holds wait for the ledger or the data folder: %s", describe(error))

    def record_waiting_losses(self) -> None:
        """Enter in the ledger the losses that could not be entered when they happened."""
        while self._unrecorded:
            record_loss(self._settings, self._ledger, self._spool, self._unrecorded[0])
            self._unrecorded.popleft()
        record_abandoned(self._settings, self._ledger, self._spool)

    def fault(self) -> str | None:
        """Why images would be refused now."""
        if self._spool.free_bytes() < self._settings.min_free_megabytes * 10**6:
            return "the data folder's disk is nearly full"
        return None

    def _renew_holds(self) -> None:
        with self._ledger.write(lock="holds") as session:
            ours = Hold.association.in_(self._holding.copy())
            session.execute(update(Hold).where(ours).values(leased_until=now() + LEASE))
            session.execute(delete(Hold).where(Hold.leased_until < now()))

    def _lose(self, association: Association, lost: LostObject, *, ledger_answers: bool = True) -> None:
        """In the ledger if it answers, else in the data folder, else in memory. The sender must not wait twice."""
        recorded = False
        if ledger_answers:
            with suppress(SQLAlchemyError):
                record_loss(self._settings, self._ledger, self._spool, lost)
                recorded = True
        if not recorded:
            try:
                ArrivalNote(self._spool, lost).abandon()
            except OSError:
                self._unrecorded.append(lost)
        if note := self._notes.pop(association.id, None):
            note.remove()

    def _unit_of(self, association: Association, chosen: Infant | None) -> str:
        return chosen.unit if chosen else self._units.of_sender(_sender(association))

    def _lost(self, named: Arrival | Received, start: bytes, chosen: Infant | None = None) -> LostObject:
        return LostObject(
            sender=_sender(named.association),
            unit=self._unit_of(named.association, chosen),
            sop_class_uid=_storable(named.sop_class_uid),
            sop_instance_uid=_storable(named.sop_instance_uid),
            start=bytes(start[:HEADER_BYTES]),
        )

    def _declined(self, received: Received, error: Exception, chosen: Infant | None) -> LostObject:
        lost = self._lost(received, received.data, chosen)
        lost.action, lost.why = Action.DECLINED, str(error)
        if not isinstance(error, OutOfResourcesError):  # Sending it again will not help.
            lost.refusal = Refusal.OVER_LIMIT if isinstance(error, OverLimitError) else Refusal.UNDECODABLE
        return lost

    def _store(self, received: Received, chosen: Infant | None, uploader: str) -> Filed:
        dataset, pixels = parse_received(received.data)
        header = header_of(dataset)
        unit = self._unit_of(received.association, chosen)
        if why := self._why_ignored(received.association, unit, dataset, header):
            ignore = partial(self._ignore, received.association, unit, dataset, header, why)
            self._ledger.write_with_records_if_needed(ignore)
            return Filed("ignored")
        if has_overlong_identifier(header):
            raise CannotUnderstandError(f"an ID or UID has over {LONGEST_IDENTIFIER} characters")
        if fault := self.fault():
            raise OutOfResourcesError(fault)
        digest = self._hashing.submit(digest_of, received.data)  # On another core, while this one writes.
        with self._spool.draft(received.data) as draft:
            described = describe_copy(received.data, dataset, header, pixels, digest)
            photographer = people(text(dataset, "OperatorsName")) or uploader
            described["photographer"] = photographer[:_LONGEST_PHOTOGRAPHER]
            sync(draft)  # The slow part, before any lock is taken.
            self._holding.add(received.association.id)
            arrival = _Arrived(received.association, header, other_ids_of(dataset), described, draft, chosen)
            return self._ledger.write_with_records_if_needed(partial(self._file_in_exam, arrival))

    def _why_ignored(self, association: Association, unit: str, dataset: Dataset, header: Header) -> str | None:
        """None if the object belongs in an exam. An image that a person imports always does."""
        if is_own_object(dataset):
            return "one of our own"
        has_no_image = header.kind is ObjectKind.NOT_AN_IMAGE
        if has_no_image and header.sop_class_uid in DOCUMENT_CLASSES:
            return "no image"
        if is_imported(_sender(association)) and not has_no_image:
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
        sender = _sender(association)
        _audit(session, association, Action.IGNORED, header, detail=why)
        if not is_own_object(dataset):
            honour_rejection_note(session, self._settings, dataset, unit, sender)
        take_request(session, _storable(header.sop_instance_uid), _storable(header.study_uid))
        settle_losses(session, header.sop_instance_uid, sender)

    def _precedence(self, association: Association, header: Header, unit: str) -> Precedence:
        backfill = [] if is_imported(_sender(association)) else self._backfill
        if any(caller.admits(association.calling_ae_title, association.host) for caller in backfill):
            return Precedence.HISTORICAL
        return precedence_of(header, self._settings.today(unit))

    def _file_in_exam(self, arrival: _Arrived, session: Session) -> Filed:
        """Whatever changes a record comes before the file is moved, since it may be run again."""
        association, header = arrival.association, arrival.header
        image = Image(**arrival.described, sender=_sender(association))
        key = ExamKey.of(header, image.pixels)
        take_lock(session.connection(), f"study {key.study_uid}")
        request = take_request(session, image.sop_instance_uid, header.study_uid)
        if arrival.chosen:
            key.unit = arrival.chosen.unit
            key.issuer = key.issuer or arrival.chosen.issuer
        else:
            key.unit = request.unit if request else self._units.of_sender(image.sender)
        key.issuer = key.issuer or self._settings.issuer_of(key.unit)
        image.precedence = self._precedence(association, header, key.unit)
        if request:
            image.precedence = max(image.precedence, request.precedence)
        image.received_at = image.due_at = now()

        copies = find_copies(session, image, key.unit)
        exams = lock_exams(session, key, copies)
        copies = copies and find_copies(session, image, key.unit)  # As they are, now that their exams are locked.
        exam = _exam_of_copy(exams, copies, key, header)
        if exam is None:
            # A copy sent under another study has been moved there, and is not that study's other eye.
            joinable = [each for each in exams if not copies or is_in_study(each, key)]
            arrived_at = first_arrival(session, image, copies)
            first = FirstImage(header, image.sender, image.precedence, arrived_at, was_asked_for=request is not None)
            exam = open_exam(session, self._settings, joinable, key, first)
        if exam not in exams:
            exams.append(exam)
        image.exam_id = exam.id
        if request and any(copy.exam_id == exam.id for copy in copies):
            image.precedence = exam.precedence  # It only came again with its series, which makes no old exam live.
        raise_precedence(session, self._settings, exam, image.precedence)
        link_other_ids(session, self._settings, exam, arrival.other_ids)

        for loss in settle_losses(session, image.sop_instance_uid, image.sender):
            adopt_loss(self._settings, session, exam, loss)
        if request:
            miss_the_rest(session, exam, request, image)
        elif not exam.image_count and image.precedence != Precedence.HISTORICAL:
            request_history(session, self._settings, exam)
        if was_withdrawn(session, exam, image):
            _audit(session, association, Action.DUPLICATE, header, exam.id, "it has been withdrawn")
            return Filed("duplicate", exam.id)
        same = next((copy for copy in copies if difference(copy, image) is Correction.NONE), None)
        _audit(session, association, Action.DUPLICATE if same else Action.RECEIVED, header, exam.id)
        if same:
            self._take_duplicate(exam, same, image, arrival.draft)
            # A sender that starts again is waited for, but one that never stops must not hold the report back.
            if exam.due_at and now() - exam.last_received_at < timedelta(seconds=self._settings.hold_seconds):
                self._keep_open(session, exam, association)
            return Filed("duplicate", exam.id)

        self._spool.keep(arrival.draft, self._spool.image(exam.id, image.digest))
        follow_withdrawn_copies(session, image, exam)
        session.add(image)
        exam_states.image_arrived(exam, image.received_at)
        for changed in {exam} | resolve_copies(session, image, copies, exams):
            self._keep_open(session, changed, association)
        if exam.changes == 1:
            log.info("exam %s: receiving from %r", exam.id, association.calling_ae_title)
        return Filed("stored", exam.id)

    def _take_duplicate(self, exam: Exam, stored: Image, resent: Image, draft: Path) -> None:
        """Mend the stored file if it is lost, removed or damaged, and try again an image that has no findings."""
        stored.resent_at = resent.received_at
        path = self._spool.image(exam.id, stored.digest)
        is_ungraded = stored.failures > 0 or stored.picture == stored.digest
        try:
            is_whole = stored.checksum is not None and is_intact(path, stored)
        except OSError:
            is_whole = False
        if is_ungraded or not is_whole:
            self._spool.keep(draft, path)
            stored.checksum, exam.removed_at = resent.checksum, None
        if is_ungraded:
            stored.grade_again()

    def _keep_open(self, session: Session, exam: Exam, association: Association) -> None:
        moment = now()
        exam_states.more_images_expected(exam, moment + timedelta(seconds=self._settings.quiet_seconds))
        times = {"until": moment + timedelta(seconds=self._settings.hold_seconds), "leased_until": moment + LEASE}
        connection = session.connection()
        if not connection.execute(_EXTEND_HOLD, {"exam": exam.id, "holder": association.id, **times}).rowcount:
            connection.execute(_ADD_HOLD, {"exam_id": exam.id, "association": association.id, **times})


def _exam_of_copy(exams: list[Exam], copies: Sequence[Image], key: ExamKey, header: Header) -> Exam | None:
    """The exam that has this photograph already, if it is sent under the same patient ID, study and date.

    It stays there under a corrected name, and an undated one stays though it counts as taken on arrival.
    """
    for exam in exams:
        is_same_day = taken_at(header) is None or exam.taken_at.date() <= key.visit <= exam.last_taken_at.date()
        if is_same_day and is_in_study(exam, key) and any(copy.exam_id == exam.id for copy in copies):
            exam.names += f" {key.names}" * (key.names not in exam.names)
            exam.sides = "RL" if key.sides not in exam.sides else exam.sides
            return exam
    return None


def _sender(association: Association) -> str:
    return f"{association.calling_ae_title}@{association.host}"


def _storable(uid: str) -> str:
    return uid.replace("\0", "")[:LONGEST_IDENTIFIER]


def _audit(
    session: Session,
    association: Association,
    action: Action,
    header: Header,
    exam_id: str | None = None,
    detail: str | None = None,
) -> None:
    entry = {
        "action": action,
        "peer": _sender(association),
        "what": "image" if exam_id else "object",
        "sop_class_uid": _storable(header.sop_class_uid),
        "sop_instance_uid": _storable(header.sop_instance_uid),
        "detail": detail,
        "exam_id": exam_id,
    }
    session.connection().execute(_ADD_TO_AUDIT, entry)
