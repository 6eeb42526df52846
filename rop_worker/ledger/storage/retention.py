"""Optional retention: removes the images and reports of exams that every destination has had for long enough.

The ledger's rows, each image's header and findings, and each eye's key picture stay. So a late image or a correction
still gives a revision that knows what the removed images showed.
"""

import logging
import threading
from contextlib import suppress
from datetime import datetime, timedelta
from io import BytesIO
from itertools import chain
from pathlib import Path

from pydicom import Dataset, FileMetaDataset, dcmwrite
from pydicom.uid import ExplicitVRLittleEndian
from pydicom.valuerep import STR_VR
from sqlalchemy import ColumnElement, and_, exists, select
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session, aliased

from dicom_node import DicomError, read_dataset
from rop_clinical import Priority
from rop_worker.config.settings import Settings
from rop_worker.ledger import Delivery, DeliveryState, Exam, ExamState, Infant, Ledger, OpinionRequest, Revision, now
from rop_worker.ledger.storage.grades import remove_pictures
from rop_worker.ledger.storage.spool import Spool
from rop_worker.ledger.work.queries import has_signatures
from rop_worker.text.errors import describe

log = logging.getLogger(__name__)

_INTERVAL_SECONDS = 60
_KEPT_SEQUENCES = ("AcquisitionContextSequence", "RequestAttributesSequence")  # Birth data, and the order's numbers.


def remove_expired_until(settings: Settings, ledger: Ledger, spool: Spool, stop: threading.Event) -> None:
    """Apply retention each minute, on a thread of its own so that years of old exams do not hold up today's."""
    while not stop.wait(_INTERVAL_SECONDS):
        try:
            remove_expired(settings, ledger, spool)
        except (SQLAlchemyError, OSError) as error:
            log.error("expired exams could not be removed (%s)", describe(error))


def remove_expired(settings: Settings, ledger: Ledger, spool: Spool) -> int:
    """Remove the files of the exams that have expired, and return how many exams that was.

    Any number of processes may call it, and it may be killed at any point.
    """
    if settings.retention_days is None:
        return 0
    with ledger.read() as session:
        is_read_here = bool(settings.web_url or settings.web_port) or has_signatures(session)
        expired = _expired(now() - timedelta(days=settings.retention_days)) & ~_is_still_needed(is_read_here)
        exam_ids = session.scalars(select(Exam.id).where(expired)).all()
    cleared = 0
    for exam_id in exam_ids:
        try:
            with ledger.write() as session:  # Committed first, so that the ledger never offers a file that is gone.
                exam = _lock(session, exam_id, expired)
                if exam:
                    for revision in exam.revisions:
                        # A report that no destination holds is the only copy, and stays.
                        revision.removed = any(map(_holds_report, revision.deliveries))
            with ledger.write() as session:
                exam = _lock(session, exam_id, expired)
                if exam:
                    _clear(spool, exam)
                    cleared += 1
                    log.info("exam %s: images and reports removed after the retention period", exam_id)
        except (OSError, DicomError, ValueError) as error:
            log.error("exam %s: cannot be removed after the retention period: %s", exam_id, describe(error))
    return cleared


def _holds_report(delivery: Delivery) -> bool:
    return delivery.state is DeliveryState.DELIVERED and delivery.kind in ("pdf", "sr", "plain-pdf")


def _lock(session: Session, exam_id: str, expired: ColumnElement[bool]) -> Exam | None:
    """Lock the exam and return it, unless an image or `rop retry` has come since it was found to have expired."""
    exam = session.get_one(Exam, exam_id, with_for_update=True)
    if session.scalar(select(Exam.id).where(Exam.id == exam_id, expired)):
        return exam
    return None


def _expired(cutoff: datetime) -> ColumnElement[bool]:
    of_exam = exists().where(Revision.exam_id == Exam.id, Delivery.revision_id == Revision.id)
    return and_(
        Exam.removed_at.is_(None),
        Exam.state == ExamState.REPORTED,
        Exam.last_received_at < cutoff,
        of_exam.where(Revision.number == Exam.revision, Delivery.state == DeliveryState.DELIVERED),
        ~of_exam.where(Delivery.undelivered() | (Delivery.delivered_at >= cutoff)),
    )


def _is_still_needed(is_read_here: bool) -> ColumnElement[bool]:
    """Whether somebody has yet to look at an exam's images: to read them, to say whose they are, or to treat."""
    own = aliased(Infant)
    of_record = exists().where(own.id == Exam.infant_id, Infant.id == own.record_id)
    needed = of_record.where(Infant.owes_something_pressing()) | Exam.doubt.has()
    needed |= Exam.readers_disagree | Exam.needs_second_look
    needed |= exists().where(OpinionRequest.exam_id == Exam.id) & (Exam.image_count > 0)
    if is_read_here:
        needed |= Exam.awaits_reading & (Exam.priority != Priority.ROUTINE)
    return needed


def _clear(spool: Spool, exam: Exam) -> None:
    key_images = list(chain.from_iterable(exam.revisions[-1].key_images.values()))
    for digest in {image.digest for image in exam.images}:
        image = spool.image(exam.id, digest)
        if image.exists():
            spool.write(spool.header(exam.id, digest), _header_alone(image))
            image.unlink()
        keep = {key["frame"] for key in key_images if key["digest"] == digest}
        remove_pictures(spool, spool.grades(exam.id, digest), keep)
    for revision in exam.revisions:
        if revision.removed:
            spool.remove_report(exam.id, revision.number)
    with suppress(OSError):
        spool.report(exam.id, exam.revision).parent.rmdir()
    for row in exam.images:
        row.due_at = None
    exam.removed_at = now()


def _header_alone(image: Path) -> bytes:
    """Its standard text attributes, which name the patient and the study and hold no thumbnail."""
    header = Dataset()
    for element in read_dataset(image):
        textual = element.VR in STR_VR or element.keyword in _KEPT_SEQUENCES
        if textual and not element.is_private and element.tag.group > 2:
            header.add(element)
    header.preamble = bytes(128)
    header.file_meta = FileMetaDataset()
    header.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    file = BytesIO()
    dcmwrite(file, header)
    return file.getvalue()
