"""Objects that were refused or cut off. Each is tied to its exam, which cannot be routine until it arrives.

While an object arrives, a locked note of it lies in the data folder. A note that nobody holds any more means that the
listener died, or could not reach the ledger, and any process may then record the loss.
"""

import fcntl
import logging
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from functools import partial
from typing import BinaryIO

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from sqlalchemy import Select, bindparam, select
from sqlalchemy.orm import Session

from dicom_node import DicomError, Header, read_dataset, read_header
from dicom_node.conformance import DOCUMENT_CLASSES
from dicom_node.objects.subject import may_hold_a_photograph
from reports import is_own_object
from rop_clinical import Refusal
from rop_worker.config.settings import Settings
from rop_worker.ledger import Action, AuditEntry, Exam, Image, Ledger, Loss, now
from rop_worker.ledger.database import take_lock
from rop_worker.ledger.storage.spool import Spool
from rop_worker.ledger.work import exam_states
from rop_worker.records.exams.corrections import lock_exams
from rop_worker.records.exams.duplicates import without_file_meta
from rop_worker.records.exams.grouping import ExamKey, has_overlong_identifier, precedence_of
from rop_worker.records.exams.opening import FirstImage, open_exam, raise_precedence
from rop_worker.records.units import is_imported

log = logging.getLogger(__name__)

HEADER_BYTES = 2**15  # Of an object's start, in which to look for its patient, study and side.
_CONCERNING = select(Loss).where(
    (Loss.sop_instance_uid == bindparam("uid")) | (Loss.exam_id.is_(None) & (Loss.sender == bindparam("sender")))
)


class LostObject(BaseModel):
    """What is known of an object that has not been stored."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    sender: str
    sop_class_uid: str
    sop_instance_uid: str
    unit: str = ""
    start: bytes = Field(repr=False)
    at: datetime = Field(default_factory=now)
    action: Action = Action.LOST
    refusal: Refusal = Refusal.NOT_RECEIVED
    why: str = "the listener stopped while it arrived"


class ArrivalNote:
    """A locked file that says what would be lost if this process died now. Raises OSError."""

    def __init__(self, spool: Spool, lost: LostObject) -> None:
        self._path = spool.arrivals / uuid.uuid4().hex
        self._file = self._path.open("xb", buffering=0)
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX)
            content = lost.model_dump_json().encode()
            if self._file.write(content) < len(content):
                raise OSError("the disk is full")
        except OSError:
            self.remove()
            raise

    def remove(self) -> None:
        """Remove the note, once the object is stored or its loss is recorded."""
        with suppress(OSError):
            self._path.unlink()
        self._file.close()

    def abandon(self) -> None:
        """Leave the loss to whichever process next reaches the ledger."""
        self._file.close()


def record_abandoned(settings: Settings, ledger: Ledger, spool: Spool) -> None:
    """Record the loss of each object whose note nobody holds."""
    for path in spool.arrivals.glob("[0-9a-f]*"):
        # No report may wait for a note that cannot be read.
        with suppress(OSError), path.open("r+b") as file, _unless_held(file) as content:
            if content:  # An empty one is about to be locked.
                with suppress(ValidationError):
                    record_loss(settings, ledger, spool, LostObject.model_validate_json(content))
                path.unlink()


def record_loss(settings: Settings, ledger: Ledger, spool: Spool, lost: LostObject) -> None:
    """Enter a loss in the audit trail and, if it may have shown an eye, in its exam."""
    exam_id = ledger.write_with_records_if_needed(partial(_enter_loss, settings, spool, lost))
    if exam_id:
        log.warning("exam %s: an image did not arrive: %s", exam_id, lost.why)


def _enter_loss(settings: Settings, spool: Spool, lost: LostObject, session: Session) -> str | None:
    """Return the id of the exam that lacks the object, if that is known."""
    header = _header(lost.start)
    key = None
    uid = lost.sop_instance_uid
    if header and header.study_uid:
        key = ExamKey.of(header, lost.sop_instance_uid, lost.unit, settings.issuer_of(lost.unit))
        take_lock(session.connection(), f"study {key.study_uid}")
        uid = header.sop_instance_uid or uid
    is_lost_image = _may_show_an_eye(session, lost, header) and not _is_stored(session, spool, uid, lost.start)
    exam = None
    if is_lost_image:
        if header and key:
            exam = _exam_named_by(session, settings, lost, header, key)
        else:  # It is of the exam that its sender has just sent, or of the next, which will adopt it.
            exam = _latest_exam(session, lost, settings)
        if exam:
            add_to_exam(settings, exam, _new_loss(lost, uid, header))
        if key is None:
            session.add(_new_loss(lost, uid, header))
    entry = AuditEntry(
        action=lost.action,
        peer=lost.sender,
        what="image" if is_lost_image else "object",
        sop_class_uid=lost.sop_class_uid,
        sop_instance_uid=uid,
        detail=lost.why,
        exam_id=exam.id if exam else None,
    )
    session.add(entry)
    return entry.exam_id


def _exam_named_by(session: Session, settings: Settings, lost: LostObject, header: Header, key: ExamKey) -> Exam:
    """Find or begin the exam that a lost object's header names."""
    first = FirstImage(header, lost.sender, precedence_of(header, settings.today(lost.unit)), lost.at)
    exam = open_exam(session, settings, lock_exams(session, key), key, first)
    if not exam.image_count:
        raise_precedence(session, settings, exam, first.precedence)
    return exam


def _new_loss(lost: LostObject, uid: str, header: Header | None) -> Loss:
    side = ""
    if header and len(set(header.lateralities)) == 1:
        side = header.lateralities[0] or ""
    return Loss(sop_instance_uid=uid, sender=lost.sender, at=lost.at, side=side, refusal=lost.refusal, why=lost.why)


def settle_losses(session: Session, sop_instance_uid: str, sender: str) -> list[Loss]:
    """Delete the losses of an object that has arrived, and return its sender's other losses of no known exam."""
    of_no_exam = []
    for loss in session.scalars(_CONCERNING, {"uid": sop_instance_uid, "sender": sender}).all():
        if sop_instance_uid and loss.sop_instance_uid == sop_instance_uid:
            if loss.exam_id:
                exam_states.contents_changed(session.get_one(Exam, loss.exam_id, with_for_update=True))
            session.delete(loss)
        elif loss.exam_id is None:
            of_no_exam.append(loss)
    return of_no_exam


def adopt_loss(settings: Settings, session: Session, exam: Exam, loss: Loss) -> None:
    """Take a loss of no known exam to be of the one that its sender sends next, if that is soon after."""
    is_recent = now() - loss.at < timedelta(seconds=settings.hold_seconds)
    if not (is_recent and add_to_exam(settings, exam, loss)):
        session.delete(loss)


def add_to_exam(settings: Settings, exam: Exam, loss: Loss) -> bool:
    """Make an exam lack an object. Return False if it lacks that one already, as when its sender keeps trying."""
    if any(known.sop_instance_uid == loss.sop_instance_uid for known in exam.losses):
        return False
    exam.losses.append(loss)
    exam_states.image_lost(exam, now() + timedelta(seconds=settings.quiet_seconds))
    return True


def exams_of_study(unit: str, patient_id: str, study_uid: str) -> Select[Exam]:
    """Return the query for the exams that a patient's study has given."""
    in_study = (Exam.study_uid == study_uid) | (Exam.other_study_uid == study_uid)
    return select(Exam).where(Exam.unit == unit, Exam.patient_id == patient_id, in_study)


def is_image_of_an_exam(session: Session, header: Header, unit: str) -> bool:
    """Whether this is an image in a study of photographs. It is then taken to show the eye, whatever its class."""
    if not (header.frames and header.study_uid):
        return False
    return session.scalars(exams_of_study(unit, header.patient_id, header.study_uid)).first() is not None


def _latest_exam(session: Session, lost: LostObject, settings: Settings) -> Exam | None:
    """Lock and return the exam that the lost object's sender has just sent an image to, if there is one."""
    recent = select(Exam.id).where(Exam.last_received_at > lost.at - timedelta(seconds=settings.hold_seconds))
    sent = select(Image.exam_id).where(Image.exam_id.in_(recent), Image.sender == lost.sender)
    exam_id = session.scalar(sent.order_by(Image.id.desc()).limit(1))
    if exam_id is None:
        return None
    return session.get_one(Exam, exam_id, with_for_update=True)


def _header(start: bytes) -> Header | None:
    try:
        header = read_header(start)
    except DicomError:
        return None
    if has_overlong_identifier(header):
        return None
    return header


def _is_stored(session: Session, spool: Spool, uid: str, start: bytes) -> bool:
    """Whether this was a repeat. Its UID alone does not say: it may be a correction, or a camera may reuse UIDs."""
    sent = without_file_meta(start)
    for image in session.scalars(select(Image).where(Image.sop_instance_uid == uid, Image.superseded.is_(None))):
        with suppress(OSError), spool.image(image.exam_id, image.digest).open("rb") as file:
            if without_file_meta(file.read(2 * HEADER_BYTES))[: len(sent)] == sent:
                return True
    return False


def _may_show_an_eye(session: Session, lost: LostObject, header: Header | None) -> bool:
    if header is None:
        return may_hold_a_photograph(lost.sop_class_uid, "", is_colour=False)
    if is_own_object(read_dataset(lost.start)):
        return False
    if is_imported(lost.sender) and header.frames:
        return True
    if may_hold_a_photograph(header.sop_class_uid or lost.sop_class_uid, header.modality, is_colour=header.is_colour):
        return True
    return header.sop_class_uid not in DOCUMENT_CLASSES and is_image_of_an_exam(session, header, lost.unit)


@contextmanager
def _unless_held(file: BinaryIO) -> Iterator[bytes]:
    """Lock a note and yield its content, or nothing if another has it or has removed it."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        yield b""
        return
    is_removed = os.fstat(file.fileno()).st_nlink == 0
    yield b"" if is_removed else file.read()
