"""What is due for each step, in the order in which it is served."""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, exists, func, select
from sqlalchemy.orm import Session

from rop_clinical import Priority
from rop_worker.ledger.database import Ledger
from rop_worker.ledger.tables import Delivery, Exam, Hold, Image, Outbox, Precedence, SignedReading, now
from rop_worker.ledger.work.exam_states import TRIES
from rop_worker.ledger.work.leases import is_free, lock_exam
from rop_worker.text.errors import UserError
from rop_worker.text.escaping import printable

_LISTED = 8


def image_is_due() -> ColumnElement[bool]:
    """Whether `grade` should take an image."""
    return Image.due_at <= now()


def exam_is_quiet() -> ColumnElement[bool]:
    """Whether an exam's quiet period is over. An open association prolongs it, but not for a new urgent finding."""
    moment = now()
    held = exists().where(Hold.exam_id == Exam.id, Hold.until > moment, Hold.leased_until > moment)
    shows_urgent = exists().where(Image.exam_id == Exam.id, Image.urgent, Image.superseded.is_(None))
    return (Exam.due_at <= moment) & (~held | (shows_urgent & Exam.priority.is_distinct_from(Priority.URGENT)))


def exam_is_due() -> ColumnElement[bool]:
    """Whether `issue` should take an exam: it is quiet, and each image has findings or has failed often enough."""
    ungraded = exists().where(Image.exam_id == Exam.id, Image.due_at.is_not(None), Image.failures < TRIES)
    return exam_is_quiet() & ~ungraded


def delivery_is_due() -> ColumnElement[bool]:
    """Whether an object should be sent now."""
    return Delivery.undelivered() & (Delivery.due_at <= now())


def outbox_is_due() -> ColumnElement[bool]:
    """Whether `deliver` should take an outbox."""
    return exists().where(Delivery.outbox_id == Outbox.id, delivery_is_due())


def exams_to_grade(ledger: Ledger, *, live_for: timedelta | None = None) -> Sequence[str]:
    """The first few exams with images that are due. With `live_for`, only live ones that have waited so long."""
    due = select(Image.exam_id).where(image_is_due(), is_free(Image)).order_by(Image.due_at).limit(_LISTED)
    if live_for is not None:
        due = due.where(Image.precedence != Precedence.HISTORICAL, Image.received_at <= now() - live_for)
    with ledger.read() as session:
        for precedence in Precedence:  # Each is one range of an index, however long the backlog.
            found = session.scalars(due.where(Image.precedence == precedence)).all()
            if found:
                return list(dict.fromkeys(found))
    return []


def exams_to_issue(ledger: Ledger) -> Sequence[str]:
    """The first few exams that are ready for a report."""
    due = select(Exam.id).where(exam_is_due(), is_free(Exam)).order_by(Exam.precedence, Exam.due_at)
    with ledger.read() as session:
        return session.scalars(due.limit(_LISTED)).all()


def outboxes_to_deliver(ledger: Ledger, among: Collection[str] | None) -> Sequence[str]:
    """The outboxes with something to send, of all or of those named."""
    due = select(Outbox.id).where(outbox_is_due(), is_free(Outbox))
    if among is not None:
        due = due.where(Outbox.id.in_(among))
    with ledger.read() as session:
        return session.scalars(due).all()


def next_deadline(ledger: Ledger) -> datetime | None:
    """When the next quiet period ends."""
    with ledger.read() as session:
        return session.scalar(select(func.min(Exam.due_at)).where(Exam.due_at > now()))


def has_signatures(session: Session) -> bool:
    """Whether any exam has ever been signed here."""
    return session.scalar(select(SignedReading.id).limit(1)) is not None


def locked_exam(session: Session, start: str) -> Exam:
    """The one exam whose id begins with `start`, locked for a change."""
    exam_id = find_exam(session, start)
    lock_exam(session, exam_id)
    return session.get_one(Exam, exam_id, populate_existing=True)


def find_exam(session: Session, start: str) -> str:
    """The one exam id that begins with `start`. Raises UserError if there is none, or more than one."""
    begins = Exam.id.startswith(printable(start.strip().lower()), autoescape=True)
    found = session.scalars(select(Exam.id).where(begins).limit(2)).all()
    if not found or not start.strip():
        raise UserError(f"no exam's id begins with {start!r}; rop status --patient ID lists a patient's exams")
    if len(found) > 1:
        raise UserError(f"several exams' ids begin with {start!r}; give more of it")
    return found[0]
