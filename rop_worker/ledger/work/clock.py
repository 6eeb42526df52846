"""Puts deadlines right after the clock has been set back.

Work waits for a time in the ledger. One that was written while the clock was fast would hold its work up for as long as
the clock was wrong. Each kind of wait has a longest length, so a deadline beyond that is brought in.
"""

import logging
import threading
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, exists, select, true, update
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import InstrumentedAttribute

from rop_worker.config.settings import Settings
from rop_worker.ledger.database import Ledger
from rop_worker.ledger.hospital import HistoryRequest, Notification
from rop_worker.ledger.tables import Delivery, DeliveryState, Exam, Hold, Image, Outbox, Restore, now
from rop_worker.ledger.work.exam_states import LONGEST_RETRY
from rop_worker.ledger.work.leases import LEASE
from rop_worker.text.errors import describe

log = logging.getLogger(__name__)

SKEW = timedelta(seconds=40)  # Twice what the clocks of two machines may differ by.
_INTERVAL_SECONDS = 5
_HOUR = timedelta(hours=1)
_DAY = timedelta(days=1)
_FOR_EARLIER_EXAMS = timedelta(minutes=10)


class _Wait(NamedTuple):
    """A column of deadlines, and the longest time ahead that one can rightly be in these rows."""

    column: InstrumentedAttribute[Any]
    rows: ColumnElement[bool]
    longest: timedelta

    def is_too_long(self, moment: datetime) -> ColumnElement[bool]:
        return self.rows & (self.column > moment + self.longest + SKEW)


def keep_deadlines_until(settings: Settings, ledger: Ledger, stop: threading.Event) -> None:
    """Check the deadlines at start, and then every few seconds."""
    while not stop.is_set():
        try:
            bring_deadlines_in(settings, ledger)
        except SQLAlchemyError as error:
            log.debug("deadlines wait for the ledger (%s)", describe(error))
        stop.wait(_INTERVAL_SECONDS)


def bring_deadlines_in(settings: Settings, ledger: Ledger) -> None:
    """Shorten each wait that is longer than its kind can be."""
    moment = now()
    with ledger.read() as session:
        too_long = [
            wait for wait in _waits(settings) if session.scalar(select(exists().where(wait.is_too_long(moment))))
        ]
    for wait in too_long:
        with ledger.write() as session:
            shorten = update(wait.column.class_).values({wait.column: moment + wait.longest})
            session.execute(shorten.where(wait.is_too_long(moment)))
    if too_long:
        log.warning("the clock has been set back, so work that waited for a later time is brought forward")


def _waits(settings: Settings) -> list[_Wait]:
    none = timedelta()
    quiet = timedelta(seconds=settings.quiet_seconds)
    hold = max(timedelta(seconds=settings.hold_seconds), _FOR_EARLIER_EXAMS)
    retry = timedelta(seconds=settings.max_retry_seconds)
    repeat = timedelta(minutes=settings.repeat_minutes)
    escalation = timedelta(minutes=settings.escalate_minutes)
    is_pending = Delivery.state == DeliveryState.PENDING
    is_second_contact = Notification.contact.startswith("escalate_to")
    is_untried = (Notification.sent == 0) & (Notification.failures == 0) & ~is_second_contact
    return [
        _Wait(Exam.due_at, Exam.attempts == 0, quiet),
        _Wait(Exam.due_at, Exam.attempts > 0, max(quiet, LONGEST_RETRY)),
        _Wait(Exam.leased_until, Exam.due_at.is_not(None), LEASE),
        _Wait(Hold.until, true(), hold),
        _Wait(Image.due_at, (Image.failures == 0) | Image.error.is_not(None), none),
        _Wait(Image.due_at, true(), _DAY),
        _Wait(Image.leased_until, Image.due_at.is_not(None), LEASE),
        _Wait(Delivery.due_at, is_pending & (Delivery.attempts == 0) & Delivery.error.is_(None), none),
        _Wait(Delivery.due_at, is_pending & (Delivery.uncommitted == 0), retry),
        _Wait(Delivery.due_at, Delivery.undelivered() & (Delivery.uncommitted == 0), max(retry, _HOUR)),
        _Wait(Delivery.due_at, Delivery.undelivered(), max(retry, _DAY)),
        _Wait(Restore.at, true(), none),  # Until then, every exam would count as one from before the restore.
        _Wait(Outbox.leased_until, true(), LEASE),
        _Wait(Notification.due_at, is_untried, none),
        _Wait(Notification.due_at, ~is_second_contact, repeat),
        _Wait(Notification.due_at, true(), max(repeat, escalation)),
        _Wait(Notification.leased_until, Notification.due_at.is_not(None), LEASE),
        _Wait(HistoryRequest.due_at, HistoryRequest.error.is_(None) & (HistoryRequest.attempts == 0), none),
        _Wait(HistoryRequest.due_at, true(), _HOUR),
    ]
