"""Takes an infant's name and birth date from its stored images, where its record has none of its own.

That is so after the upgrade from release 0.1.0, which kept no details, and after one patient ID has been split between
units. Both mark the infant with `is_described = False`. The headers are read afterwards, a few at a time, so that years
of images do not hold up the service's start.
"""

from contextlib import suppress

from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_node import DicomError, Header, read_header
from rop_clinical.record import Closure, DetailsGiven
from rop_worker.config.settings import Settings
from rop_worker.ledger import RECORDS, Exam, Image, Infant, Ledger, now
from rop_worker.ledger.storage.spool import Spool
from rop_worker.records.exams.exam_facts import SERVICE
from rop_worker.records.patients.linking import details_in
from rop_worker.records.writer import RecordWriter
from rop_worker.text.errors import UserError

_RECENT_DAYS = 28
_AT_A_TIME = 20


def describe_from_headers(settings: Settings, ledger: Ledger, spool: Spool) -> int:
    """Describe a few of the infants who are marked, and return how many. Call it until it returns 0."""
    with ledger.read() as session:
        infant_ids = session.scalars(select(Infant.id).where(~Infant.is_described).limit(_AT_A_TIME)).all()
        headers = {infant_id: _latest_header(session, spool, infant_id) for infant_id in infant_ids}
    for infant_id, header in headers.items():
        with suppress(UserError), ledger.write(lock=RECORDS) as session:
            writer = RecordWriter(session, settings, infant_id)
            writer.infant(infant_id).is_described = True
            if header:
                _describe(writer, infant_id, header)
    return len(headers)


def _latest_header(session: Session, spool: Spool, infant_id: str) -> Header | None:
    latest = select(Image).join(Exam).where(Exam.infant_id == infant_id).order_by(Image.id.desc())
    with suppress(OSError, DicomError):
        image = session.scalar(latest.limit(1))
        if image:
            return read_header(spool.image_or_header(image.exam_id, image.digest))
    return None


def _describe(writer: RecordWriter, infant_id: str, header: Header) -> None:
    """Enter the header's details, and follow the infant after all if its birth date shows that its exam is recent.

    A migration sees only the exam's date, and so takes one from a camera with a wrong clock for an old study.
    """
    writer.enter(SERVICE, infant_id, DetailsGiven(details_in(header)))
    record = writer.record
    for exam in record.exams:
        is_recent = (now() - exam.fact.event.arrived).days < _RECENT_DAYS and not exam.fact.event.is_historical
        closed = writer.record.closed_by
        if is_recent and not exam.is_clock_believed and closed and closed.event.closure is Closure.NOT_FOLLOWED:
            writer.take_back(SERVICE, closed)
    writer.save()
