"""Removing an infant for good."""

import shutil
from contextlib import suppress

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from rop_worker.config.settings import Settings
from rop_worker.errors import UserError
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
from rop_worker.records.birth.roster import read_roster
from rop_worker.records.infants import Actor, add_infant, exams_of, match_id, members, reconsider, record_of
from rop_worker.records.withdrawals import disputing_exams


def erase(settings: Settings, ledger: Ledger, spool: Spool, actor: Actor, infant_id: str) -> tuple[int, int]:
    """Delete a record's rows and files, and leave one audit entry that names nobody.

    Returns the number of exams erased, and of those that stay since they were reassigned to another infant.
    """
    with ledger.read() as session:
        record = record_of(session, infant_id)
        _refuse_if_it_would_not_last(session, settings, members(session, record))
        found = [exam.id for exam in exams_of(session, record)]
    _remove_files(spool, found)  # First, so that an erasure that is cut short can be run again.
    with ledger.write() as session:
        record = record_of(session, infant_id)
        infants = [row.id for row in members(session, record)]
        own = exams_of(session, record)
        exams = [exam.id for exam in own]
        flagged = {other for exam in own for other in (*disputing_exams(session, exam), *exam.vessel_matches)}
        for other in session.scalars(select(Exam).where(Exam.id.in_(flagged))).all():
            reconsider(session, [other])
        reassigned = session.scalars(select(Exam).where(Exam.sent_infant_id.in_(infants), Exam.id.not_in(exams))).all()
        for exam in reassigned:
            exam.sent_infant_id = add_infant(session, exam.unit, "", "").id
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
    return len(exams), len(reassigned)


def _refuse_if_it_would_not_last(session: Session, settings: Settings, rows: list[Infant]) -> None:
    for row in rows:
        roster = settings.of_unit(row.unit).roster
        for listed in read_roster(roster) if roster and row.patient_id else ():
            if match_id(listed.id) == row.match_id:
                raise UserError(f"remove line {listed.line} of the roster first, or the infant is enrolled again")
    ids = [row.id for row in rows]
    standing = select(Exam.id).join(Revision).where(Revision.number == Exam.revision, Revision.infant_id.in_(ids))
    if exam_id := session.scalar(standing.where(Exam.infant_id.not_in(ids)).limit(1)):
        raise UserError(f"exam {exam_id[:8]} was reassigned from this infant; let the service revise its report first")


def _remove_files(spool: Spool, exam_ids: list[str]) -> None:
    for exam_id in exam_ids:
        for folder in (spool.image(exam_id, "").parent, spool.report(exam_id, 1).parent):
            with suppress(FileNotFoundError):
                shutil.rmtree(folder)
