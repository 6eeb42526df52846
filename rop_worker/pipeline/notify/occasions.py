"""What people should be told now."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import func, select, union
from sqlalchemy.orm import Session, aliased

from rop_clinical import Priority
from rop_worker.config.settings import Settings
from rop_worker.ledger import (
    Action,
    AuditEntry,
    CancelledOrder,
    Exam,
    ExamState,
    Infant,
    Loss,
    OrderedInfant,
    Precedence,
    Revision,
    now,
)
from rop_worker.ledger.hospital import Notification, Topic
from rop_worker.pipeline.notify.daily_list import has_infants_to_chase
from rop_worker.records.care.round import AUDITED_VIEWS
from rop_worker.records.feed.newborns import waiting_newborns

_STALE = timedelta(days=3)  # What nobody began to tell for this long, as when there were no contacts, is not news.
_TIME_TO_RETAKE = timedelta(days=1)
_LONGEST_PAUSE = timedelta(minutes=10)  # Of an imager who has yet to press Finished.
_LONGEST_EXAM = timedelta(hours=1)


@dataclass(frozen=True)
class Occasion:
    """Something that holds now, and that a unit is to hear of."""

    topic: Topic
    unit: str
    since: datetime
    exam_id: str | None = None
    infant_id: str | None = None
    is_kept_from_readers: bool = False  # It would tell them the model's opinion of an exam that is to be read blind.

    @property
    def key(self) -> str:
        """A name for the occasion, which is the same in every process for as long as the occasion lasts."""
        return f"{self.topic}/{self.unit}/{self.exam_id or self.infant_id or ''}/{self.since.timestamp():.6f}"


def find_occasions(session: Session, settings: Settings, began: Mapping[str, datetime]) -> list[Occasion]:
    """Return what the units in `began` are to hear of now. It says since when each has had contacts."""
    pending = select(Notification.topic, Notification.exam_id, Notification.infant_id)
    being_told = {tuple(row) for row in session.execute(pending.where(Notification.due_at.is_not(None)))}

    def is_news(occasion: Occasion) -> bool:
        is_recent = occasion.since >= max(began[occasion.unit], now() - _STALE)
        return is_recent or (occasion.topic, occasion.exam_id, occasion.infant_id) in being_told

    found = [*_urgent(session), *_lost(session), *_incomplete(session), *_unread(session, settings)]
    found += [*_cancelled(session), *_transferred(session), *_discharged(session)]
    news = [occasion for occasion in found if occasion.unit in began and is_news(occasion)]
    news += _of_orders(session, settings, began)
    for unit in began:
        news += _overdue(session, settings, unit)
    return news


def _of_orders(session: Session, settings: Settings, began: Mapping[str, datetime]) -> Iterator[Occasion]:
    """Yield the orders that await acknowledgement, and the treatments near their deadline.

    An order never grows too old to tell, unless its last day was over before the unit had contacts.
    """
    is_open = OrderedInfant.is_waiting | (OrderedInfant.near_at <= now())
    rows = select(OrderedInfant, Infant.unit).join(Infant).where(is_open, Infant.unit.in_(began))
    for row, unit in session.execute(rows):
        is_past = row.last_day < settings.local_time(began[unit], unit).date()
        if is_past and row.entered_at < began[unit]:
            continue
        if row.is_waiting:
            yield Occasion(Topic.ORDER, unit, row.entered_at, infant_id=row.infant_id)
        if row.near_at and row.near_at <= now():
            this_morning = row.near_at + timedelta(days=(now() - row.near_at).days)
            yield Occasion(Topic.DEADLINE, unit, this_morning, infant_id=row.infant_id)


def _cancelled(session: Session) -> Iterator[Occasion]:
    recent = select(Infant.id, Infant.unit, CancelledOrder.at).select_from(CancelledOrder).join(Infant)
    for infant_id, unit, cancelled_at in session.execute(recent.where(CancelledOrder.at > now() - _STALE).distinct()):
        yield Occasion(Topic.CANCELLED, unit, cancelled_at, infant_id=infant_id)


def _urgent(session: Session) -> Iterator[Occasion]:
    recent = select(Revision.exam_id).where(Revision.is_alarm, Revision.created_at > now() - _STALE)
    being_told = select(Notification.exam_id).where(Notification.due_at.is_not(None))
    alarms = select(Exam.id, Exam.unit, func.max(Revision.created_at)).join(Revision).group_by(Exam.id, Exam.unit)
    alarms = alarms.where(Exam.id.in_(union(recent, being_told)), Revision.is_alarm)
    unanswered = alarms.where(Exam.priority == Priority.URGENT, Exam.acknowledged_at.is_(None))
    for exam_id, unit, issued_at in session.execute(unanswered):
        yield Occasion(Topic.URGENT, unit, issued_at, exam_id=exam_id)


def _incomplete(session: Session) -> Iterator[Occasion]:
    """Yield the incomplete exams. A set of images is told of once for each infant, however often it is reported."""
    latest = aliased(Revision)
    exams = select(Exam.id, latest.basis, func.min(Revision.created_at)).select_from(Exam).join(Revision)
    exams = exams.join(latest, (latest.exam_id == Exam.id) & (latest.number == Exam.revision))
    same_images = (Revision.basis == latest.basis) & (Revision.infant_id == latest.infant_id)
    is_recent = Exam.last_received_at > now() - _STALE
    incomplete = exams.where(Exam.priority == Priority.INCOMPLETE, is_recent, ~latest.historical, ~Exam.at_bedside)
    incomplete = incomplete.where(same_images, Revision.priority == Priority.INCOMPLETE)
    for exam_id, basis, issued_at in session.execute(incomplete.group_by(Exam.id, latest.basis)).all():
        if issued_at < now() - _TIME_TO_RETAKE:
            continue
        exam = session.get_one(Exam, exam_id)
        has_further_images = exam.basis != basis  # Their report will say whether it is still incomplete.
        if not has_further_images and not _is_still_being_taken(session, exam, issued_at):
            yield Occasion(Topic.INCOMPLETE, exam.unit, issued_at, exam_id=exam_id, is_kept_from_readers=exam.is_blind)


def _lost(session: Session) -> Iterator[Occasion]:
    """Yield the exams of which no image arrived whole. These fail after their quiet period, and have no report."""
    exams = select(Exam.id, Exam.unit, func.min(Loss.at)).join(Loss).group_by(Exam.id, Exam.unit)
    exams = exams.where(Exam.state == ExamState.FAILED, Exam.precedence != Precedence.HISTORICAL)
    for exam_id, unit, lost_at in session.execute(exams.where(~Exam.images.any(), ~Loss.given_up)):
        yield Occasion(Topic.LOST, unit, lost_at, exam_id=exam_id)


def _is_still_being_taken(session: Session, exam: Exam, issued_at: datetime) -> bool:
    """Whether an imager has opened the infant's tiles, and has neither finished nor stopped for long.

    Moving the speculum to the other eye outlasts the quiet period, and the tiles already show what is missing.
    """
    if exam.is_finished or exam.last_received_at < now() - _LONGEST_PAUSE:
        return False
    rows = select(Infant.id).where(Infant.record_id == exam.infant.record_id)
    opened = select(AuditEntry.id).where(AuditEntry.action == Action.VIEWED, AuditEntry.what == AUDITED_VIEWS)
    during_exam = AuditEntry.at.between(issued_at - _LONGEST_EXAM, issued_at)
    return session.scalar(opened.where(AuditEntry.infant_id.in_(rows), during_exam).limit(1)) is not None


def _unread(session: Session, settings: Settings) -> Iterator[Occasion]:
    if not (settings.web_url or settings.web_port):  # Reports are then read elsewhere, and none is ever signed here.
        return
    received = Exam.unread_since.between(now() - _STALE, now() - timedelta(hours=settings.unread_hours))
    unread = select(Exam.id, Exam.unit, Exam.unread_since).where(Exam.awaits_reading, received)
    for exam_id, unit, received_at in session.execute(unread):
        assert received_at
        yield Occasion(Topic.UNREAD, unit, received_at, exam_id=exam_id)


def _discharged(session: Session) -> Iterator[Occasion]:
    left = select(Infant.id, Infant.unit, Infant.discharged_at).where(Infant.discharged_at > now() - _STALE)
    for infant_id, unit, discharged_at in session.execute(left.where(Infant.closure.is_(None))):
        assert discharged_at
        yield Occasion(Topic.DISCHARGED, unit, discharged_at, infant_id=infant_id)


def _transferred(session: Session) -> Iterator[Occasion]:
    came = select(Infant.id, Infant.unit, Infant.transferred_at).where(Infant.transferred_at > now() - _STALE)
    for infant_id, unit, transferred_at in session.execute(came.where(Infant.due.is_not(None))):
        assert transferred_at
        yield Occasion(Topic.TRANSFERRED, unit, transferred_at, infant_id=infant_id)


def _overdue(session: Session, settings: Settings, unit: str) -> Iterator[Occasion]:
    zone = settings.of_unit(unit).time_zone
    listed_at = datetime.combine(settings.today(unit), settings.overdue_list_at, zone).astimezone()
    if listed_at > now():
        return
    if has_infants_to_chase(session, settings, unit) or waiting_newborns(session, [unit]):
        yield Occasion(Topic.OVERDUE, unit, listed_at)
