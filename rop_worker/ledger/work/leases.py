"""Leases: one task at a time on a row, and another soon after the first one dies."""

import logging
import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

from sqlalchemy import ColumnElement, or_, select, update
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from rop_worker.ledger.database import Ledger, take_lock
from rop_worker.ledger.tables import Exam, Leasable, now
from rop_worker.ledger.work.watchdog import progressed

log = logging.getLogger(__name__)

LEASE = timedelta(seconds=30)


class LeaseLost(Exception):
    """Another task has taken a row over; this one must leave no further trace."""


def is_free(table: type[Leasable]) -> ColumnElement[bool]:
    """Whether no living task has the row."""
    return or_(table.leased_until.is_(None), table.leased_until < now())


def lock_exam(session: Session, exam_id: str) -> None:
    """Lock an exam in the listener's order, its study and patient first, so that none deadlock."""
    if session.get_bind().dialect.name != "sqlite":
        for study_uid, patient_id in session.execute(select(Exam.study_uid, Exam.patient_id).where(Exam.id == exam_id)):
            take_lock(session.connection(), f"study {study_uid}")
            take_lock(session.connection(), f"patient {patient_id or exam_id}")
        session.execute(select(Exam.id).where(Exam.id == exam_id).with_for_update())


class Lease:
    """One task's claim on some rows of one table. For an exam or its images, name the exam, which is locked first."""

    def __init__(
        self, ledger: Ledger, table: type[Leasable], ids: Sequence[str | int], exam_id: str | None = None
    ) -> None:
        self._ledger = ledger
        self._table = table
        self._exam_id = exam_id
        self._token = uuid.uuid4().hex
        self.ids = ids

    def take(self, when: ColumnElement[bool]) -> bool:
        """Take those of the rows that are free and of which `when` is true. False if there are none."""
        with self._transaction() as session:
            self.ids = self._update(session, is_free(self._table) & when, lease=self._token, leased_until=now() + LEASE)
        return bool(self.ids)

    @contextmanager
    def write(self, *, lock: str | None = None) -> Iterator[Session]:
        """A transaction that takes any `lock`, then locks the rows, and begins only if the lease is still ours."""
        progressed()
        with self._transaction(lock) as session:
            if not self._renew(session):
                raise LeaseLost
            yield session

    def renew_until(self, done: threading.Event) -> None:
        """Keep the lease from running out."""
        while not done.wait(LEASE.total_seconds() / 4):
            try:
                with self._transaction() as session:
                    self._renew(session)
            except SQLAlchemyError:
                log.warning("the ledger did not answer when a lease was renewed")

    def release(self) -> None:
        """Free the rows that are still ours."""
        with self._transaction() as session:
            self._update(session, self._table.lease == self._token, lease=None, leased_until=None)

    @contextmanager
    def _transaction(self, lock: str | None = None) -> Iterator[Session]:
        with self._ledger.write(lock=lock) as session:
            if self._exam_id:
                lock_exam(session, self._exam_id)
            yield session

    def _renew(self, session: Session) -> bool:
        renewed = self._update(session, self._table.lease == self._token, leased_until=now() + LEASE)
        return len(renewed) == len(self.ids)

    def _update(self, session: Session, when: ColumnElement[bool], **values: object) -> Sequence[str | int]:
        statement = update(self._table).where(self._table.id.in_(self.ids), when).values(**values)
        return session.connection().scalars(statement.returning(self._table.id)).all()


@contextmanager
def leased(lease: Lease, when: ColumnElement[bool]) -> Iterator[bool]:
    """Hold the rows for the length of the block. False if other tasks have them, or `when` is true of none."""
    if not lease.take(when):
        yield False
        return
    done = threading.Event()
    threading.Thread(target=lease.renew_until, args=(done,), name="lease", daemon=True).start()
    try:
        yield True
    except LeaseLost:
        log.warning("a task was taken over by another worker")
    finally:
        done.set()
        lease.release()
