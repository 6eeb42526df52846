"""Signing an exam's reading, and acknowledging an urgent result."""

from pydantic import TypeAdapter
from sqlalchemy.orm import Session

from rop_clinical import Decision, Reading
from rop_worker.config.settings import Settings
from rop_worker.errors import UserError
from rop_worker.ledger import Action, Closure, Exam, SignedReading, locked_exam, now
from rop_worker.records.follow_up import close_record, refresh_due, reopen_record
from rop_worker.records.infants import Actor, exams_of, record_of

_READING = TypeAdapter(Reading)


class ExamChanged(UserError):
    """What the reader saw is no longer the latest."""


def sign(session: Session, settings: Settings, account: str, exam_id: str, revision: int, reading: Reading) -> None:
    """Store a reading of this revision, from which the service issues a final one. Raises ExamChanged or UserError."""
    exam = locked_exam(session, exam_id)
    if exam.readings and exam.readings[-1].revision >= revision:
        raise ExamChanged(f"{reading_of(exam.readings[-1]).reader} has signed this exam meanwhile")
    if not exam.image_count:
        raise ExamChanged("this exam has been withdrawn")
    if not exam.revisions or exam.revision != revision:
        raise ExamChanged(f"revision {revision} is not the latest of this exam")
    latest = exam.revisions[-1]
    if exam.counted_images[-1].id > latest.last_image_id or latest.withdrawn or latest.infant_id != exam.infant_id:
        raise ExamChanged("images or a correction have arrived, and a new revision is on its way")
    actor, record = Actor(account), record_of(session, exam.infant_id)
    is_last = [each for each in exams_of(session, record) if each.image_count][-1] is exam
    if is_last and reading.decision is Decision.STOP:
        if record.closure not in (Closure.DIED, Closure.HANDED_OVER):
            close_record(session, settings, actor, record, Closure.COMPLETE)
    elif is_last and record.closure is Closure.COMPLETE:  # As when a "stop" is corrected.
        record.closure, record.due = None, reading.next_exam or settings.today(exam.unit)
    row = SignedReading(revision=revision, last_image_id=latest.last_image_id, signed_by=account, signed_at=now())
    row.reading = _READING.dump_python(reading, mode="json")
    exam.readings.append(row)
    exam.awaits_reading, exam.acknowledged_at = False, now()
    exam.reopen(now())
    actor.audit(session, Action.SIGNED, f"revision {revision}", exam)


def take_back_stop(session: Session, settings: Settings, exam: Exam, infant_id: str) -> None:
    """Reopen a record that was closed on a reading of this exam, whose reports are now withdrawn."""
    record = record_of(session, infant_id)
    is_stop = bool(exam.readings) and reading_of(exam.readings[-1]).decision is Decision.STOP
    has_later = any(each.image_count and each.taken_at > exam.taken_at for each in exams_of(session, record))
    if is_stop and not has_later and record.closure is Closure.COMPLETE:
        reopen_record(record, settings.today(record.unit))
        refresh_due(session, settings, record)


def acknowledge(session: Session, actor: Actor, exam: Exam) -> None:
    """Note that the unit knows of an exam's urgent result."""
    exam.acknowledged_at = now()
    actor.audit(session, Action.ACKNOWLEDGED, f"revision {exam.revision}", exam)


def reading_of(row: SignedReading) -> Reading:
    """The reading that a row holds."""
    return _READING.validate_python(row.reading)
