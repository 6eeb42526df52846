"""What the service does for the records by the clock: enrolling from rosters, and completing migrated ones."""

import logging
import threading
from contextlib import suppress
from datetime import timedelta

from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError

from dicom_node import DicomError, Header, read_header
from rop_worker.config.settings import Settings
from rop_worker.errors import UserError, describe
from rop_worker.ledger import Closure, Exam, Image, Infant, Ledger, now
from rop_worker.ledger.spool import Spool
from rop_worker.records.enrolment import enrol_from_rosters
from rop_worker.records.follow_up import reopen_record
from rop_worker.records.infants import exams_of
from rop_worker.records.linking import describe_infant

log = logging.getLogger(__name__)

_INTERVAL_SECONDS = 60
_RECENT = timedelta(weeks=4)
_AT_A_TIME = 100


def keep_records_until(settings: Settings, ledger: Ledger, spool: Spool, stop: threading.Event) -> None:
    """Run at start, and then each minute."""
    while not stop.is_set():
        try:
            while not stop.is_set() and describe_migrated(ledger, spool):
                pass
            enrol_from_rosters(settings, ledger)
        except UserError as error:
            log.warning("nobody is enrolled from a roster: %s", error)
        except SQLAlchemyError as error:
            log.warning("the records wait for the ledger (%s)", describe(error))
        stop.wait(_INTERVAL_SECONDS)


def describe_migrated(ledger: Ledger, spool: Spool) -> int:
    """Read the names and birth dates of some infants whom a migration made. Returns their number."""
    with ledger.read() as session:
        headers: dict[str, Header | None] = {}
        for infant_id in session.scalars(select(Infant.id).where(~Infant.is_described).limit(_AT_A_TIME)).all():
            latest = select(Image).join(Exam).where(Exam.infant_id == infant_id).order_by(Image.id.desc())
            headers[infant_id] = None
            with suppress(OSError, DicomError):
                if image := session.scalar(latest.limit(1)):
                    headers[infant_id] = read_header(spool.image_or_header(image.exam_id, image.digest))
    if headers:
        with ledger.write() as session:
            for infant in session.scalars(select(Infant).where(Infant.id.in_(headers))):
                infant.is_described = True
                if header := headers[infant.id]:
                    describe_infant(infant, header)
                    # A migration sees only dates, and takes an exam from a camera with a wrong clock for an old one.
                    for exam in exams_of(session, infant)[-1:] if infant.closure is Closure.NOT_FOLLOWED else ():
                        if infant.born and exam.visit < infant.born and now() - exam.last_received_at < _RECENT:
                            reopen_record(infant, exam.last_received_at.date())
    return len(headers)
