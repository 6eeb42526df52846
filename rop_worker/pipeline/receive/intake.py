"""What the listener does with an object: into the spool, into its exam, and only then Success."""

import logging
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from pydicom import Dataset
from sqlalchemy import bindparam, delete, insert, select, update
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from dicom_node import Association, CannotUnderstandError, DicomError, Header, Kind, OutOfResourcesError, Received
from dicom_node.conformance import DOCUMENT_CLASSES
from dicom_node.objects.dataset import parse_received
from dicom_node.objects.header import header_of
from dicom_node.scu.commitment import Commitment
from reports import is_own_object
from rop_worker.config.settings import Settings
from rop_worker.ledger import LEASE, Action, AuditEntry, Exam, Hold, Image, Ledger, now
from rop_worker.ledger.commitments import record_commitment
from rop_worker.ledger.spool import Draft, Spool
from rop_worker.ledger.tables import Correction
from rop_worker.monitoring.logs import describe
from rop_worker.monitoring.metrics import Metrics
from rop_worker.records.corrections import lock_copies, mark_twins, supersede
from rop_worker.records.duplicates import describe_copy, difference, digest_of
from rop_worker.records.grouping import is_same_visit, taken_at

log = logging.getLogger(__name__)


# What every image needs is built once, since building a statement takes longer than running it.
_ANY_WITH_UID = select(Image.id).where(Image.sop_instance_uid == bindparam("uid")).limit(1)
_LOCK_STUDY = select(Exam).where(Exam.study_uid == bindparam("study")).order_by(Exam.id).with_for_update()
_EXTEND_HOLD = update(Hold).where(Hold.exam_id == bindparam("exam"), Hold.association == bindparam("holder"))
_ADD_HOLD, _ADD_TO_AUDIT = insert(Hold), insert(AuditEntry)


class Intake:
    def __init__(self, settings: Settings, ledger: Ledger, spool: Spool, metrics: Metrics) -> None:
        self._settings = settings
        self._ledger = ledger
        self._spool = spool
        self._metrics = metrics
        self._holding: set[str] = set()
        self._hashing = ThreadPoolExecutor(2, "hashing")

    def on_store(self, received: Received) -> None:
        outcome = "refused"
        try:
            with self._metrics.step_seconds.labels("store").time():
                outcome = self._store(received)
        except (CannotUnderstandError, DicomError, OutOfResourcesError) as error:
            self._note_declined(received, str(error))
            raise
        except OSError as error:
            self._note_declined(received, describe(error))
            raise OutOfResourcesError(f"cannot write to the data folder: {describe(error)}") from None
        except SQLAlchemyError as error:
            raise OutOfResourcesError(f"cannot write to the ledger: {describe(error)}") from None
        finally:
            self._metrics.received.labels(outcome).inc()

    def on_commitment(self, association: Association, information: Dataset) -> None:
        """Only the destination that was asked knows the transaction's random UID, whatever title it calls with."""
        if not record_commitment(self._ledger, Commitment.read(information)):
            raise CannotUnderstandError("no commitment was asked for under this transaction")

    def on_close(self, association: Association) -> None:
        if association.id in self._holding:
            self._holding.remove(association.id)
            with self._ledger.write() as session:
                session.execute(delete(Hold).where(Hold.association == association.id))

    def renew_holds_until(self, stop: threading.Event) -> None:
        while not stop.wait(LEASE.total_seconds() / 4):
            try:
                with self._ledger.write(lock="holds") as session:
                    ours = Hold.association.in_(self._holding.copy())
                    session.execute(update(Hold).where(ours).values(leased_until=now() + LEASE))
                    session.execute(delete(Hold).where(Hold.leased_until < now()))
            except SQLAlchemyError:
                log.debug("the ledger did not answer when holds were renewed")

    def fault(self) -> str | None:
        """Why images would be refused now."""
        if self._spool.free_bytes() < self._settings.min_free_megabytes * 10**6:
            return "the data folder's disk is nearly full"
        return None

    def _note_declined(self, received: Received, why: str) -> None:
        with suppress(SQLAlchemyError), self._ledger.write() as session:
            _audit(session, received, Action.DECLINED, detail=why)

    def _store(self, received: Received) -> str:
        dataset, pixels = parse_received(received.data)
        header = header_of(dataset)
        if header.kind is Kind.NOT_AN_IMAGE and header.sop_class_uid not in DOCUMENT_CLASSES:
            raise CannotUnderstandError("the object is neither an image nor a known kind of document")
        if header.kind is Kind.NOT_AN_IMAGE or is_own_object(dataset):
            why = "no image" if header.kind is Kind.NOT_AN_IMAGE else "one of our own"
            with self._ledger.write() as session:
                _audit(session, received, Action.IGNORED, header, detail=why)
            return "ignored"
        if fault := self.fault():
            raise OutOfResourcesError(fault)
        digest = self._hashing.submit(digest_of, received.data)  # On another core, while this one writes.
        with self._spool.draft(received.data) as draft:
            image = describe_copy(received.data, dataset, header, pixels, digest)
            image.sender = _caller(received.association)
            draft.finish()
            return self._file_in_exam(received, header, image, draft)

    def _file_in_exam(self, received: Received, header: Header, image: Image, draft: Draft) -> str:
        # With neither a study nor a patient, nothing but the series says that two images show one infant.
        study = header.study_uid or ("" if header.patient_id else header.series_uid or image.pixels)
        self._holding.add(received.association.id)
        with self._ledger.write(lock=f"study {study}") as session:
            moment = image.received_at = now()
            exams, copies = _lock(session, study, header.patient_id, image)
            exam = _exam_of_copy(exams, copies, study, header) or _exam_for(session, exams, study, header)
            image.exam_id = exam.id
            same = next((copy for copy in copies if difference(copy, image) is Correction.NONE), None)
            _audit(session, received, Action.DUPLICATE if same else Action.RECEIVED, header, exam.id)
            if same:
                same.resent_at = moment
                if not (path := self._spool.image(exam.id, same.digest)).exists():  # Lost, or removed by retention.
                    draft.keep_as(path)
                    exam.removed_at = None
                # A sender that starts again is waited for, but one that never stops must not hold the report back.
                if exam.due_at and moment - exam.last_received_at < timedelta(seconds=self._settings.hold_seconds):
                    self._keep_open(session, exam, received.association)
                return "duplicate"
            draft.keep_as(self._spool.image(exam.id, image.digest))
            session.add(image)
            exam.image_count += 1
            exam.last_received_at = moment
            exam.reopen(moment)
            changed: set[Exam] = set()
            for copy in copies:
                changed |= supersede(session, copy, image)
            # This exam is due first: decoding may show that what looks like a twin is a correction.
            for other in (exam, *(changed | mark_twins(exams)) - {exam}):
                self._keep_open(session, other, received.association)
        if exam.changes == 1:
            log.info("exam %s: receiving from %r", exam.id, received.association.calling_ae_title)
        return "stored"

    def _keep_open(self, session: Session, exam: Exam, association: Association) -> None:
        moment = now()
        exam.due_at = moment + timedelta(seconds=self._settings.quiet_seconds)
        times = {"until": moment + timedelta(seconds=self._settings.hold_seconds), "leased_until": moment + LEASE}
        connection = session.connection()
        if not connection.execute(_EXTEND_HOLD, {"exam": exam.id, "holder": association.id, **times}).rowcount:
            connection.execute(_ADD_HOLD, {"exam_id": exam.id, "association": association.id, **times})


def _lock(session: Session, study: str, patient_id: str, image: Image) -> tuple[list[Exam], list[Image]]:
    """As `lock_copies`. The usual image has a new UID, and so no copies to look for."""
    if study and not session.connection().execute(_ANY_WITH_UID, {"uid": image.sop_instance_uid}).first():
        return list(session.scalars(_LOCK_STUDY, {"study": study})), []
    return lock_copies(session, study, patient_id, image)


def _caller(association: Association) -> str:
    return f"{association.calling_ae_title}@{association.host}"


def _audit(
    session: Session,
    received: Received,
    action: Action,
    header: Header | None = None,
    exam_id: str | None = None,
    detail: str | None = None,
) -> None:
    named = header or received
    sop_class, sop_instance = (uid.replace("\0", "")[:256] for uid in (named.sop_class_uid, named.sop_instance_uid))
    entry = {
        "action": action,
        "peer": _caller(received.association),
        "what": "image" if exam_id else "object",
        "sop_class_uid": sop_class,
        "sop_instance_uid": sop_instance,
        "detail": detail,
        "exam_id": exam_id,
    }
    session.connection().execute(_ADD_TO_AUDIT, entry)


def _exam_of_copy(exams: list[Exam], copies: list[Image], study: str, header: Header) -> Exam | None:
    """The exam that has this photograph already, unless the header now says that it belongs elsewhere."""
    taken = taken_at(header)
    for exam in exams:
        if (
            any(copy.exam_id == exam.id for copy in copies)
            and (exam.study_uid, exam.patient_id) == (study, header.patient_id)
            and (exam.issuer == header.issuer or not (exam.issuer and header.issuer))  # A PACS may add or drop it.
            and (taken is None or is_same_visit(exam.taken_at, taken))
        ):
            return exam
    return None


def _exam_for(session: Session, exams: list[Exam], study: str, header: Header) -> Exam:
    """The exam that the header names. A new one joins `exams`."""
    identity = (study, header.patient_id, header.issuer)
    taken = taken_at(header) or datetime.now().replace(tzinfo=UTC)
    for exam in sorted(exams, key=lambda visit: abs(visit.taken_at - taken)):
        if (exam.study_uid, exam.patient_id, exam.issuer) == identity and is_same_visit(exam.taken_at, taken):
            return exam
    exam = Exam(
        id=uuid.uuid4().hex,
        study_uid=study,
        patient_id=header.patient_id,
        issuer=header.issuer,
        visit=taken.date(),
        taken_at=taken,
        last_received_at=now(),
    )
    session.add(exam)
    session.flush()
    exams.append(exam)
    return exam
