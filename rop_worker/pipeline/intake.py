"""What the listener does with an object: into the spool, into its exam, and only then Success."""

import hashlib
import logging
import threading
import uuid
from datetime import UTC, datetime, time, timedelta

from sqlalchemy import delete, select, update
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from dicom_node import Association, Header, Kind, OutOfResourcesError, Received, read_dataset
from dicom_node.header import header_of
from reports import is_own_object
from rop_worker.pipeline.ledger import LEASE, Exam, ExamState, Hold, Image, Ledger, now
from rop_worker.pipeline.logs import describe
from rop_worker.pipeline.metrics import Metrics
from rop_worker.pipeline.spool import Spool
from rop_worker.settings import Settings

log = logging.getLogger(__name__)

_ACROSS_MIDNIGHT = timedelta(hours=2)  # Images this close together are one visit, whatever their dates.


class Intake:
    def __init__(self, settings: Settings, ledger: Ledger, spool: Spool, metrics: Metrics) -> None:
        self._settings = settings
        self._ledger = ledger
        self._spool = spool
        self._metrics = metrics
        self._holding: set[str] = set()

    def on_store(self, received: Received) -> None:
        outcome = "refused"
        try:
            with self._metrics.step_seconds.labels("store").time():
                outcome = self._store(received)
        except OSError as error:
            raise OutOfResourcesError(f"cannot write to the data folder: {describe(error)}") from None
        except SQLAlchemyError as error:
            raise OutOfResourcesError(f"cannot write to the ledger: {describe(error)}") from None
        finally:
            self._metrics.received.labels(outcome).inc()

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

    def _store(self, received: Received) -> str:
        dataset = read_dataset(received.data)
        header = header_of(dataset)
        if header.kind is Kind.NOT_AN_IMAGE or is_own_object(dataset):
            return "ignored"
        if fault := self.fault():
            raise OutOfResourcesError(fault)
        digest = _digest(received.data)
        # With neither a study nor a patient, nothing but the series says that two images show one infant.
        study = header.study_uid or ("" if header.patient_id else header.series_uid or digest)
        self._holding.add(received.association.id)
        with self._spool.draft(received.data) as draft, self._ledger.write(lock=f"study {study}") as session:
            exam, duplicate = _find_exam(session, study, header, digest)
            draft.keep_as(self._spool.image(exam.id, digest))
            if not duplicate:
                self._add_image(session, exam, received, header, digest)
            if exam.state is not ExamState.REPORTED:
                self._keep_open(session, exam, received.association)
        if exam.image_count == 1 and not duplicate:
            log.info("exam %s: receiving from %r", exam.id, received.association.calling_ae_title)
        return "duplicate" if duplicate else "stored"

    def _add_image(self, session: Session, exam: Exam, received: Received, header: Header, digest: str) -> None:
        exam.image_count += 1
        exam.last_received_at = now()
        if exam.state is ExamState.REPORTED:
            exam.state = ExamState.WAITING
        session.add(
            Image(
                exam_id=exam.id,
                sop_instance_uid=header.sop_instance_uid,
                digest=digest,
                size=len(received.data),
                sender=received.association.calling_ae_title,
                received_at=exam.last_received_at,
            )
        )

    def _keep_open(self, session: Session, exam: Exam, association: Association) -> None:
        moment = now()
        exam.due_at = moment + timedelta(seconds=self._settings.quiet_seconds)
        until = moment + timedelta(seconds=self._settings.hold_seconds)
        session.merge(Hold(exam_id=exam.id, association=association.id, until=until, leased_until=moment + LEASE))


def _find_exam(session: Session, study: str, header: Header, digest: str) -> tuple[Exam, bool]:
    """The image's exam, locked or new, and whether it has this image already."""
    identity = {"study_uid": study, "patient_id": header.patient_id, "issuer": header.issuer}
    visits = session.scalars(select(Exam).filter_by(**identity).order_by(Exam.visit).with_for_update()).all()
    known = session.scalar(select(Image.exam_id).where(Image.exam_id.in_(v.id for v in visits), Image.digest == digest))
    if known:
        return session.get_one(Exam, known), True
    taken = _taken_at(header)
    for exam in sorted(visits, key=lambda visit: abs(visit.taken_at - taken)):
        if exam.visit == taken.date() or abs(exam.taken_at - taken) < _ACROSS_MIDNIGHT:
            return exam, False
    exam = Exam(id=uuid.uuid4().hex, **identity, visit=taken.date(), taken_at=taken, last_received_at=now())
    session.add(exam)
    session.flush()
    return exam, False


def _taken_at(header: Header) -> datetime:
    """By the wall clock. The zone is a formality: these times are only compared with each other."""
    for day, clock in ((header.acquisition_date, header.acquisition_time), (header.study_date, header.study_time)):
        if day:
            return datetime.combine(day, clock or time(12), UTC)
    return datetime.now().replace(tzinfo=UTC)


def _digest(file: bytes) -> str:
    """Of the data set alone: the file meta before it is the receiver's, and changes with its version."""
    meta_end = 144 + int.from_bytes(file[140:144], "little")
    return hashlib.sha256(memoryview(file)[meta_end:]).hexdigest()
