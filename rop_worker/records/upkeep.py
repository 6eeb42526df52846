"""What the service does for the records by itself: rosters, listed newborns, guidelines and missing details."""

import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from rop_clinical import Guideline
from rop_clinical.record import GuidelineChanged, What
from rop_worker.config.settings import Settings
from rop_worker.ledger import RECORDS, Infant, Ledger, ListedNewborn
from rop_worker.ledger.storage.spool import Spool
from rop_worker.ledger.tables import turn_of
from rop_worker.records.birth.enrolment import RosterResult, enrol_from_rosters
from rop_worker.records.exams.exam_facts import SERVICE
from rop_worker.records.feed.apply import take_over_listed
from rop_worker.records.feed.newborns import forget_expired
from rop_worker.records.patients.describing import describe_from_headers
from rop_worker.records.writer import RecordWriter, read_record
from rop_worker.text.errors import UserError, describe

log = logging.getLogger(__name__)

_INTERVAL_SECONDS = 60


def keep_records_until(
    settings: Settings,
    ledger: Ledger,
    spool: Spool,
    count_rosters: Callable[[Sequence[RosterResult]], None],
    stop: threading.Event,
) -> None:
    """Run at start, and then each minute."""
    is_guideline_applied = False
    last_warnings: dict[str, str | None] = {}
    while not stop.is_set():
        try:
            results = enrol_from_rosters(settings, ledger)
            count_rosters(results)
            for result in results:
                if result.warning and result.warning != last_warnings.get(result.unit):
                    log.warning("%s", result.warning)
                last_warnings[result.unit] = result.warning
        except SQLAlchemyError as error:
            log.warning("the rosters wait for the ledger (%s)", describe(error))
        try:
            if not is_guideline_applied:
                apply_guideline(settings, ledger)
                is_guideline_applied = True
            while not stop.is_set() and describe_from_headers(settings, ledger, spool):
                pass
            tidy_listed_newborns(settings, ledger)
        except SQLAlchemyError as error:
            log.warning("the records wait for the ledger (%s)", describe(error))
        except Exception:  # This thread's end would stop the listener.
            log.exception("a record could not be brought up to date")
        stop.wait(_INTERVAL_SECONDS)


def tidy_listed_newborns(settings: Settings, ledger: Ledger) -> None:
    """Clear the entries of newborns who have a record by now, and of those who have grown too old."""
    with ledger.read() as session:
        if session.scalar(select(ListedNewborn.id).limit(1)) is None:
            return
    with ledger.write(lock=RECORDS) as session:
        take_over_listed(session, settings)
        forget_expired(session)


def apply_guideline(settings: Settings, ledger: Ledger) -> None:
    """Date each first exam by the guideline in the settings, which may have changed since the enrolment."""
    with ledger.read() as session:
        awaiting = select(Infant.id).where(Infant.due.is_not(None), Infant.turn == turn_of(What.FIRST_EXAM))
        record_ids = [key for key in session.scalars(awaiting).all() if _changed_guidelines(session, settings, key)]
    for record_id in record_ids:
        with suppress(UserError), ledger.write(lock=RECORDS) as session:  # It may have been erased meanwhile.
            writer = RecordWriter(session, settings, record_id)
            for infant_id, guideline in _changed_guidelines(session, settings, record_id).items():
                writer.enter(SERVICE, infant_id, GuidelineChanged(guideline))
            writer.save()


def _changed_guidelines(session: Session, settings: Settings, record_id: str) -> dict[str, Guideline | None]:
    changed = {}
    for infant_id, guideline in read_record(session, record_id).guidelines.items():
        current = settings.guideline_of(session.get_one(Infant, infant_id).unit)
        if current is not guideline:
            changed[infant_id] = current
    return changed
