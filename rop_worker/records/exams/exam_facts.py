"""Keeps an exam's facts in step with its row: when it begins, is reported, is signed, moves or is withdrawn."""

from dataclasses import replace

from sqlalchemy import select
from sqlalchemy.orm import Session

from rop_clinical import Plan
from rop_clinical.record import Details, Examined, ExamRemoved, Read, Record, Removal, Source
from rop_worker.config.settings import Settings
from rop_worker.ledger import Exam, Image, Precedence, SignedReading, StoredFact
from rop_worker.ledger.facts import fact_in, from_json
from rop_worker.records.writer import Actor, RecordWriter, locked_exams

SERVICE = Actor("the service", source=Source.CAMERA)


def latest_examined(session: Session, exam: Exam) -> Examined:
    """Return what was last entered of an exam, under any infant, as it applies to the infant who has the exam now."""
    entered = select(StoredFact).where(StoredFact.exam_id == exam.id, StoredFact.kind == Examined.__name__)
    history: list[Examined] = [fact_in(row).event for row in session.scalars(entered.order_by(StoredFact.id.desc()))]
    is_reassigned = exam.infant_id != exam.sent_infant_id
    as_sent = next((each.details for each in history if not each.is_reassigned), Details())
    return replace(
        history[0],
        details=Details() if is_reassigned else as_sent,
        is_reassigned=is_reassigned,
        is_historical=exam.precedence == Precedence.HISTORICAL,
    )


def enter_exam(writer: RecordWriter, actor: Actor, exam: Exam, examined: Examined) -> None:
    """Enter an exam and its readings under its infant, as far as they are not there already."""
    record = writer.record_of(exam.infant_id)
    entry = record.exam(exam.id)
    if entry is None or entry.fact.event != examined or entry.fact.infant_id != exam.infant_id:
        writer.enter(actor, exam.infant_id, examined, examined.arrived.date())
    entered = {fact.event.reading_id for fact in record.facts.of(Read) if fact.infant_id == exam.infant_id}
    for row in exam.readings:
        if row.id not in entered:
            reader = Actor(row.reading["reader"], at=row.signed_at)
            writer.enter(reader, exam.infant_id, read_in(row))


def read_in(row: SignedReading) -> Read:
    """Return the event by which a signed reading stands in the record."""
    return Read(
        exam_id=row.exam_id,
        reading_id=row.id,
        signed_for=row.signed_for,
        photographs=frozenset(row.photographs),
        plan=from_json(Plan, row.plan),
        reader=row.signed_by,
        is_opinion=row.is_opinion,
        saw_model=row.saw_model,
    )


def remove_exam(session: Session, settings: Settings, actor: Actor, exam: Exam, how: Removal) -> Record:
    """Take an exam that has no images left out of its record.

    If its readings have gone with its photographs to other exams, those are entered first, so that no duty lapses while
    their reports are on the way.
    """
    uids = {image.sop_instance_uid for image in exam.images}
    holders = select(Image.exam_id).where(Image.sop_instance_uid.in_(uids), Image.superseded.is_(None))
    others = [other for other in locked_exams(session, set(session.scalars(holders))) if other.readings]
    writer = RecordWriter(session, settings, exam.infant_id, *(other.infant_id for other in others))
    for other in others:
        examined = latest_examined(session, other)
        enter_exam(writer, SERVICE, other, replace(examined, photographs=examined.photographs | other.photographs))
    entry = next((entry for entry in writer.record.entries if entry.id == exam.id), None)
    if entry and (how is Removal.WITHDRAWN or not entry.is_rejected):  # A person's word outranks the PACS's.
        writer.enter(actor, exam.infant_id, ExamRemoved(exam.id, how))
    return writer.save()
