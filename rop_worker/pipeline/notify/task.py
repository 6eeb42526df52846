"""Keeps a row for each occasion and contact, and sends those that are due. Any number of processes may do so."""

import logging
import threading
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from sqlalchemy import select, update
from sqlalchemy.exc import OperationalError, SQLAlchemyError
from sqlalchemy.orm import Session

from rop_worker.config.settings import Settings
from rop_worker.ledger import Action, AuditEntry, Lease, Ledger, is_free, leased, now
from rop_worker.ledger.hospital import Notification, NotifiedUnit, Topic
from rop_worker.ledger.work.back_off import back_off
from rop_worker.ledger.work.clock import SKEW
from rop_worker.monitoring.metrics import Metrics
from rop_worker.pipeline.notify.contacts import ESCALATE_TO, Contact, check_contacts, contacts_of, recipients
from rop_worker.pipeline.notify.messages import message_of
from rop_worker.pipeline.notify.occasions import Occasion, find_occasions
from rop_worker.text.errors import describe

log = logging.getLogger(__name__)

_INTERVAL_SECONDS = 1
_FIRST_RETRY = timedelta(seconds=5)
_LEFT_TO_OTHERS = timedelta(hours=1)  # How long a due row may wait for a process that has its contact.
_LOCK = "notifications"
_LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)
_REPEATED = (Topic.URGENT, Topic.ORDER)  # Until someone acknowledges them.
_PRESSING = (*_REPEATED, Topic.CANCELLED, Topic.DEADLINE)


@dataclass(frozen=True)
class _Changes:
    """What must be done to the notifications' rows, so that they match the present occasions."""

    added: list[Notification]
    ended: list[Notification]
    resumed: list[Notification]  # Unanswered alarms and orders, whose contact was out of the settings for a while.


class Notifier:
    """Tells each unit's contacts of its occasions.

    Make it before any report is issued: a unit hears only of what happens once it has had contacts.
    """

    def __init__(self, settings: Settings, ledger: Ledger, metrics: Metrics) -> None:
        check_contacts(settings)
        self._settings = settings
        self._ledger = ledger
        self._metrics = metrics
        self._contacts: dict[str, list[Contact]] = {}
        for unit in settings.unit_names:
            contacts = contacts_of(settings, unit)
            if contacts:
                self._contacts[unit] = contacts
        with ledger.write(lock=_LOCK) as session:
            known = {row.unit: row.since for row in session.scalars(select(NotifiedUnit))}
            self._began = {unit: known.get(unit) or now() for unit in self._contacts}
            session.add_all(NotifiedUnit(unit=unit, since=self._began[unit]) for unit in self._began.keys() - known)

    def run_until(self, stop: threading.Event) -> None:
        """Look every second, and at once after each message, so that an urgent one waits for one other at most."""
        while not stop.wait(_INTERVAL_SECONDS):
            try:
                while not stop.is_set() and self.send_next():
                    pass
            except SQLAlchemyError as error:
                log.debug("notifications wait for the ledger (%s)", describe(error))
            except Exception:  # This thread's end would stop the process, and its grading.
                log.exception("a notification failed")

    def send_next(self) -> bool:
        """Try the most pressing notification that is due. Return False if there is none."""
        self._plan()
        is_due = Notification.due_at <= now()
        with self._ledger.read() as session:
            rows = session.scalars(select(Notification).where(is_due, is_free(Notification))).all()
        for row in sorted(rows, key=lambda row: (list(Topic).index(row.topic), row.failures, row.due_at)):
            for contact in self._contacts.get(row.unit, ()):
                if contact.name == row.contact:
                    lease = Lease(self._ledger, Notification, [row.id])
                    with leased(lease, is_due) as is_ours:
                        if is_ours:
                            self._send(lease, row, contact)
                    return True
        return False

    def _plan(self) -> None:
        """Add the rows of new occasions, end those of occasions that are over, and resume those ended too soon."""
        self._correct_future_beginnings()
        with self._ledger.read() as session:
            changes = self._changes(session)
        if not (changes.added or changes.ended or changes.resumed):
            return
        with self._ledger.write(lock=_LOCK) as session:
            changes = self._changes(session)  # Another process may have made them meanwhile.
            for row in changes.ended:
                row.due_at = None
            for row in changes.resumed:
                row.due_at = now()
            in_locking_order = sorted(changes.added, key=lambda row: row.exam_id or "")
            session.add_all(in_locking_order)

    def _correct_future_beginnings(self) -> None:
        """Correct any unit that is noted as having had contacts only from some time in the future.

        A fast clock noted that time. The true one is not known, so the unit hears of everything recent.
        """
        wrong = [unit for unit, since in self._began.items() if since > now() + SKEW]
        if wrong:
            with self._ledger.write(lock=_LOCK) as session:
                session.execute(update(NotifiedUnit).where(NotifiedUnit.unit.in_(wrong)).values(since=_LONG_AGO))
            self._began |= dict.fromkeys(wrong, _LONG_AGO)

    def _changes(self, session: Session) -> _Changes:
        occasions = find_occasions(session, self._settings, self._began)
        wanted = {}
        for occasion in occasions:
            for contact in self._to_tell(occasion):
                wanted[occasion.key, contact.name] = (occasion, contact)
        lasting = {occasion.key for occasion in occasions}
        is_relevant = Notification.occasion.in_(lasting) | Notification.due_at.is_not(None)
        rows = {(row.occasion, row.contact): row for row in session.scalars(select(Notification).where(is_relevant))}
        changes = _Changes(added=[], ended=[], resumed=[])
        for key, row in rows.items():
            if key not in wanted and self._has_ended(row, lasting):
                changes.ended.append(row)
            elif key in wanted and row.topic in _REPEATED and row.due_at is None:
                changes.resumed.append(row)
        for key, (occasion, contact) in wanted.items():
            if key not in rows:
                changes.added.append(self._new_row(occasion, contact, changes.ended))
        return changes

    def _has_ended(self, row: Notification, lasting: Collection[str]) -> bool:
        """Whether a row that this process does not want is to be ended.

        One for a contact that this process lacks is left to the others for a while, as during a rolling change.
        """
        is_over = row.unit in self._contacts and row.occasion not in lasting
        return row.due_at is not None and (is_over or row.due_at < now() - _LEFT_TO_OTHERS)

    def _to_tell(self, occasion: Occasion) -> list[Contact]:
        contacts = self._contacts[occasion.unit]
        return recipients(contacts, occasion.topic, is_kept_from_readers=occasion.is_kept_from_readers)

    def _new_row(self, occasion: Occasion, contact: Contact, ended: Sequence[Notification]) -> Notification:
        return Notification(
            occasion=occasion.key,
            contact=contact.name,
            topic=occasion.topic,
            unit=occasion.unit,
            exam_id=occasion.exam_id,
            infant_id=occasion.infant_id,
            since=occasion.since,
            due_at=self._first_due(occasion, contact, ended),
        )

    def _first_due(self, occasion: Occasion, contact: Contact, ended: Sequence[Notification]) -> datetime:
        """Return when a contact is first to be told. Only a contact to escalate to has to wait.

        A new alarm or order that follows an unanswered one does not start that wait afresh.
        """
        if contact.setting != ESCALATE_TO or occasion.topic not in _REPEATED:
            return now()
        same = occasion.topic, occasion.exam_id, occasion.infant_id, contact.name
        replaced = [row.due_at for row in ended if (row.topic, row.exam_id, row.infant_id, row.contact) == same]
        began = min(occasion.since, now())  # A fast clock may have dated it.
        return min([began + timedelta(minutes=self._settings.escalate_minutes), *filter(None, replaced)])

    def _send(self, lease: Lease, due: Notification, contact: Contact) -> None:
        try:
            with self._ledger.read() as session:
                message = message_of(session, self._settings, due)
            if message is None:  # Its occasion has just ended, so the next plan ends its row.
                _put_off(lease, due)
                return
            is_sent = contact.send(*message, is_urgent=due.topic in _PRESSING)
        except OperationalError:
            raise
        except Exception:  # It counts as a failure, so that the other notifications have their turn.
            log.exception("a notification could not be written")
            is_sent = False
        self._record(lease, due, contact, is_sent)

    def _record(self, lease: Lease, due: Notification, contact: Contact, is_sent: bool) -> None:
        """Count and audit a try, and say when the notification is next due, if ever."""
        outcome = "sent" if is_sent else "failed"
        self._metrics.notifications.labels(due.topic, outcome).inc()
        repeat = timedelta(minutes=self._settings.repeat_minutes)
        with lease.write() as session:
            row = session.get_one(Notification, due.id)
            entry = AuditEntry(peer=str(contact), what=f"{row.topic} notification")
            entry.exam_id = row.exam_id
            entry.infant_id = row.infant_id
            if is_sent:
                entry.action = Action.DELIVERED
                row.sent += 1
                row.failures = 0
                next_at = now() + repeat if row.topic in _REPEATED else None
            else:
                entry.action = Action.POSTPONED
                entry.detail = f"{contact.service()} did not take it"
                row.failures += 1
                next_at = now() + back_off(row.failures, first=_FIRST_RETRY, longest=repeat)
                log.warning("the %s for %s waits: %s", entry.what, contact, entry.detail)
            if row.due_at is not None:  # Another process may have ended it meanwhile.
                row.due_at = next_at
            if row.failures <= 1:  # A run of failures has one entry.
                session.add(entry)


def _put_off(lease: Lease, due: Notification) -> None:
    with lease.write() as session:
        row = session.get_one(Notification, due.id)
        if row.due_at is not None:
            row.due_at = now() + _FIRST_RETRY
