"""Removing an infant for good."""

import shutil
from contextlib import suppress

from sqlalchemy import delete, select

from rop_worker.ledger import (
    Action,
    AuditEntry,
    Delivery,
    Exam,
    Hold,
    Image,
    Infant,
    Ledger,
    Loss,
    OtherId,
    RecordedTreatment,
    Revision,
    SignedReading,
)
from rop_worker.ledger.spool import Spool
from rop_worker.records.infants import Actor, exams_of, members, record_of


def erase(ledger: Ledger, spool: Spool, actor: Actor, infant_id: str) -> int:
    """Delete a record's rows and files, and leave one audit entry that names nobody. Returns the number of exams."""
    with ledger.read() as session:
        found = [exam.id for exam in exams_of(session, record_of(session, infant_id))]
    _remove_files(spool, found)  # First, so that an erasure that is cut short can be run again.
    with ledger.write() as session:
        record = record_of(session, infant_id)
        infants = [row.id for row in members(session, record)]
        exams = [exam.id for exam in exams_of(session, record)]
        # An exam that was reassigned away stays, and its headers go on naming this infant.
        for exam in session.scalars(select(Exam).where(Exam.sent_infant_id.in_(infants), Exam.id.not_in(exams))):
            exam.sent_infant_id = ""
        revisions = select(Revision.id).where(Revision.exam_id.in_(exams))
        session.execute(delete(AuditEntry).where(AuditEntry.exam_id.in_(exams) | AuditEntry.infant_id.in_(infants)))
        session.execute(delete(Delivery).where(Delivery.revision_id.in_(revisions)))
        for of_exam in (Revision, SignedReading, Loss, Hold, Image):
            session.execute(delete(of_exam).where(of_exam.exam_id.in_(exams)))
        session.execute(delete(Exam).where(Exam.id.in_(exams)))
        for of_infant in (OtherId, RecordedTreatment):
            session.execute(delete(of_infant).where(of_infant.infant_id.in_(infants)))
        session.execute(delete(Infant).where(Infant.id.in_(infants)))
        what = f"record {record.id[:8]}, with {len(exams)} exams"
        session.add(AuditEntry(action=Action.ERASED, peer=actor.name, what=what, detail=actor.reason or None))
    _remove_files(spool, exams)  # A worker may have written meanwhile.
    ledger.checkpoint()
    return len(exams)


def _remove_files(spool: Spool, exam_ids: list[str]) -> None:
    for exam_id in exam_ids:
        for folder in (spool.image(exam_id, "").parent, spool.report(exam_id, 1).parent):
            with suppress(FileNotFoundError):
                shutil.rmtree(folder)
