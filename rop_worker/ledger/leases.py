"""Leases: one task at a time on a row, and another soon after the first one dies."""

import logging
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from sqlalchemy import ColumnElement, or_, update
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from rop_worker.ledger.database import Ledger
from rop_worker.ledger.tables import Leasable, now
from rop_worker.pipeline.runtime.watchdog import progressed

log = logging.getLogger(__name__)

LEASE = timedelta(seconds=30)


class LeaseLost(Exception):
    """Another task has taken the row over; this one must leave no further trace."""


def is_free(table: type[Leasable]) -> ColumnElement[bool]:
    return or_(table.leased_until.is_(None), table.leased_until < now())


class Lease:
    def __init__(self, ledger: Ledger, table: type[Leasable], row_id: str) -> None:
        self._ledger = ledger
        self._table = table
        self._row_id = row_id
        self._token = uuid.uuid4().hex

    @contextmanager
    def write(self) -> Iterator[Session]:
        """A transaction that locks the row, and begins only if the lease is still ours."""
        progressed()
        with self._ledger.write() as session:
            if not self._update(session, self._ours(), leased_until=now() + LEASE):
                raise LeaseLost
            yield session

    def take(self, when: ColumnElement[bool]) -> bool:
        with self._ledger.write() as session:
            return self._update(session, is_free(self._table) & when, lease=self._token, leased_until=now() + LEASE)

    def renew_until(self, done: threading.Event) -> None:
        while not done.wait(LEASE.total_seconds() / 4):
            try:
                with self._ledger.write() as session:
                    self._update(session, self._ours(), leased_until=now() + LEASE)
            except SQLAlchemyError:
                log.warning("the ledger did not answer when a lease was renewed")

    def release(self) -> None:
        with self._ledger.write() as session:
            self._update(session, self._ours(), lease=None, leased_until=None)

    def _ours(self) -> ColumnElement[bool]:
        return self._table.lease == self._token

    def _update(self, session: Session, when: ColumnElement[bool], **values: object) -> bool:
        statement = update(self._table).where(self._table.id == self._row_id, when).values(**values)
        return session.connection().execute(statement).rowcount == 1


@contextmanager
def leased(ledger: Ledger, table: type[Leasable], row_id: str, when: ColumnElement[bool]) -> Iterator[Lease | None]:
    """Hold a row for the length of the block. None if another task has it, or `when` is not true of it."""
    lease = Lease(ledger, table, row_id)
    if not lease.take(when):
        yield None
        return
    done = threading.Event()
    threading.Thread(target=lease.renew_until, args=(done,), name="lease", daemon=True).start()
    try:
        yield lease
    except LeaseLost:
        log.warning("%s %s was taken over by another worker", table.__name__.lower(), row_id)
    finally:
        done.set()
        lease.release()
