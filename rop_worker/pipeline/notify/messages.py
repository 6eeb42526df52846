"""The words of each notification. None holds a patient's details: exams and records go by their random ids."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from reports import wording
from rop_clinical.record import OpenOrder, unacknowledged
from rop_worker.config.settings import Settings
from rop_worker.ledger import CancelledOrder, Exam, Infant, now
from rop_worker.ledger.hospital import Notification, Topic
from rop_worker.pipeline.notify.daily_list import daily_list
from rop_worker.records.feed.newborns import waiting_newborns
from rop_worker.records.reading.orders import order_in_words, orders_of

_MOST_LISTED = 20


@dataclass(frozen=True)
class _Message:
    title: str
    page: str  # Where to go in the reading room.
    command: str  # What to run at a site that has no reading room.
    lines: list[str]


def message_of(session: Session, settings: Settings, row: Notification) -> tuple[str, str] | None:
    """Return a notification's title and body, or None if its occasion has just ended."""
    message = _WRITERS[row.topic](session, settings, row)
    if not message.lines:
        return None
    title = message.title
    site_name = settings.of_unit(row.unit).site_name
    if site_name:
        title += f", {site_name}"
    if row.unit:
        title += f" ({row.unit})"
    way = _link(settings, message.page) or f"Run {message.command}"
    return title, "\n".join([way, *message.lines])  # The way comes first, since a text message is cut short.


def _link(settings: Settings, page: str) -> str:
    if not settings.web_url:
        return ""
    return f"{settings.web_url.rstrip('/')}/{page}"


def _order(session: Session, _: Settings, row: Notification) -> _Message:
    record = session.get_one(Infant, row.infant_id).record_id
    waiting = unacknowledged(orders_of(session, record))
    lines = [_order_line(record, each) for each in waiting]
    if lines:
        lines.append(f"This repeats until someone in the unit acknowledges it.{_unanswered_for(row)}")
    is_treatment = any(each.order.deadline for each in waiting)
    title = "ROP TREATMENT ordered" if is_treatment else "ROP BEDSIDE examination ordered"
    command = f"rop infant show {record[:8]}, then rop acknowledge --infant {record[:8]} --by NAME"
    return _Message(title, f"orders/{record}", command, lines)


def _cancelled(session: Session, _: Settings, row: Notification) -> _Message:
    """Say which orders are cancelled and which stand, so that nobody takes one eye's cancellation for both."""
    record = session.get_one(Infant, row.infant_id).record_id
    gone = select(CancelledOrder.what).filter_by(infant_id=row.infant_id, at=row.since).order_by(CancelledOrder.what)
    lines = [f"Record {record[:8]}: {what} is no longer ordered." for what in session.scalars(gone)]
    if lines:
        lines += [f"Still ordered: {order_in_words(each.order)}." for each in orders_of(session, record)]
        lines.append("If you did not expect this, ask the ophthalmologist.")
    return _Message("ROP order CANCELLED", f"orders/{record}", f"rop infant show {record[:8]}", lines)


def _deadline(session: Session, settings: Settings, row: Notification) -> _Message:
    record = session.get_one(Infant, row.infant_id).record_id
    treatments = [each for each in orders_of(session, record) if each.order.deadline and not each.is_carried_over]
    lines = [_order_line(record, each) for each in treatments]
    if lines:
        lines.append("No treatment is recorded. Arrange it now, or record it. This repeats each morning until then.")
    is_late = any(each.order.last_day < settings.today(row.unit) for each in treatments)
    title = "ROP treatment PAST ITS DEADLINE" if is_late else "ROP treatment NEAR ITS DEADLINE"
    return _Message(title, f"orders/{record}", f"rop infant show {record[:8]}", lines)


def _order_line(record: str, each: OpenOrder) -> str:
    line = f"Record {record[:8]}: {order_in_words(each.order)}."
    if each.is_in_doubt:
        line += " Its exam may be another infant's, so check whose it is."
    return line


def _unanswered_for(row: Notification) -> str:
    minutes = (now() - row.since) // timedelta(minutes=1)
    if minutes <= 0:
        return ""
    return f" Nobody has acknowledged it for {minutes} min."


def _urgent(session: Session, _: Settings, row: Notification) -> _Message:
    exam = session.get_one(Exam, row.exam_id).id
    lines = [f"Exam {exam[:8]} is urgent.{_unanswered_for(row)}", "This repeats until it is acknowledged or signed."]
    command = f"rop status {exam[:8]}, then rop acknowledge {exam[:8]}"
    return _Message("URGENT ROP result", f"exams/{exam}", command, lines)


def _incomplete(session: Session, _: Settings, row: Notification) -> _Message:
    exam = session.get_one(Exam, row.exam_id)
    result = exam.revisions[-1].result
    lines = [f"Exam {exam.id[:8]} is incomplete. {result.get('advice', '')}.", *result.get("retake", ())]
    if any(eye["laterality"] is None for eye in result["eyes"]):
        lines.append("Some photographs have no side. Give it on the round, beside the infant's tiles.")
    return _Message("Incomplete ROP exam", f"round/{exam.infant_id}", f"rop status {exam.id[:8]}", lines)


def _lost(session: Session, _: Settings, row: Notification) -> _Message:
    exam = session.get_one(Exam, row.exam_id)
    lines = [
        f"No image of exam {exam.id[:8]} arrived whole ({len(exam.losses)} lost), so nobody can read it.",
        "Send the images again from the camera, or take them again.",
    ]
    return _Message("ROP exam NOT RECEIVED", f"round/{exam.infant_id}", f"rop status {exam.id[:8]}", lines)


def _unread(session: Session, _: Settings, row: Notification) -> _Message:
    exam = session.get_one(Exam, row.exam_id)
    kind = "to be read blind" if exam.is_blind else f"priority {exam.priority}"
    line = f"Exam {exam.id[:8]}, {kind}, has been unread for {(now() - row.since) // timedelta(hours=1)} h."
    return _Message("Unread ROP exam", f"exams/{exam.id}", f"rop status {exam.id[:8]}", [line])


def _transferred(session: Session, _: Settings, row: Notification) -> _Message:
    record = session.get_one(Infant, row.infant_id).record_id
    line = f"The infant of record {record[:8]} has been transferred to your unit. See what is owed, and arrange it."
    return _Message("Transferred with ROP follow-up open", f"infants/{record}", f"rop infant show {record[:8]}", [line])


def _discharged(session: Session, _: Settings, row: Notification) -> _Message:
    record = session.get_one(Infant, row.infant_id).record_id
    line = f"The infant of record {record[:8]} has left the hospital. Arrange the next examination, or hand over."
    return _Message("Discharged with ROP follow-up open", f"infants/{record}", f"rop infant show {record[:8]}", [line])


def _overdue(session: Session, settings: Settings, row: Notification) -> _Message:
    """Write the daily list. A long one is cut, but never before an infant who is owed a treatment."""
    listed = daily_list(session, settings, row.unit)
    treatments = [each for each in listed if each.is_owed_treatment]
    shown = listed[: max(_MOST_LISTED, len(treatments))]
    lines = []
    for each in shown:
        link = _link(settings, f"infants/{each.record_id}")
        lines.append(f"{wording.sentence(each.words)}: {link or f'record {each.record_id[:8]}'}")
    if len(listed) > len(shown):
        lines.append(f"And {len(listed) - len(shown)} more, who are less pressing.")
    newborns = len(waiting_newborns(session, [row.unit]))
    if newborns:
        where = _link(settings, "infants#newborns") or "rop infant newborns"
        lines.append(f"{wording.count(newborns, 'newborn')} without usable birth data, to enrol or dismiss: {where}")
    return _Message(f"Overdue or to arrange in ROP screening: {len(listed) + newborns}", "infants", "rop due", lines)


_WRITERS: dict[Topic, Callable[[Session, Settings, Notification], _Message]] = {
    Topic.URGENT: _urgent,
    Topic.ORDER: _order,
    Topic.CANCELLED: _cancelled,
    Topic.DEADLINE: _deadline,
    Topic.LOST: _lost,
    Topic.INCOMPLETE: _incomplete,
    Topic.UNREAD: _unread,
    Topic.TRANSFERRED: _transferred,
    Topic.DISCHARGED: _discharged,
    Topic.OVERDUE: _overdue,
}
