"""Signing an exam's reading, and acknowledging an urgent result."""

from collections.abc import Iterable
from dataclasses import replace

from sqlalchemy.orm import Session

from rop_clinical import DEFAULT_ADVICE, AdviceTable, Decision, Plan, Reading, plan_of
from rop_clinical.record import ExamEntry, Read, Record, derive, unstored_fact
from rop_worker.config.settings import Settings
from rop_worker.errors import UserError
from rop_worker.ledger import Action, Exam, Image, SignedReading, exam_states, locked_exam, now
from rop_worker.ledger.facts import from_json, to_json
from rop_worker.records.exam_facts import enter_exam
from rop_worker.records.filing import is_filed_rightly
from rop_worker.records.follow_up import refuse_to_end_after_injection
from rop_worker.records.writer import Actor, RecordWriter


class ExamChanged(UserError):
    """What the reader saw is no longer the latest."""


def sign(
    session: Session,
    settings: Settings,
    account: str,
    exam_id: str,
    revision: int,
    reading: Reading,
    advice: AdviceTable = DEFAULT_ADVICE,
) -> Record:
    """Store a reading of this revision, from which the service issues a final one. Raises ExamChanged or UserError."""
    exam = locked_exam(session, exam_id)
    writer = RecordWriter(session, settings, exam.infant_id)
    entry = _entry_as_read(session, writer.record, exam, revision)
    if reading.decision is Decision.STOP and not entry.fact.event.is_historical and not entry.names_another:
        refuse_to_end_after_injection(writer.record, entry.day)
    latest = exam.revisions[-1]
    row = SignedReading(
        revision=revision,
        last_image_id=latest.last_image_id,
        photographs=sorted(exam.photographs),
        signed_for=latest.filed_under,
        signed_by=account,
        signed_at=now(),
        reading=to_json(reading),
        plan=to_json(_plan_in(writer.record, entry, reading, advice)),
    )
    exam.readings.append(row)
    exam_states.signed(exam)
    session.flush()
    enter_exam(writer, Actor(account), exam, entry.fact.event)
    Actor(account).audit(session, Action.SIGNED, f"revision {revision}", exam)
    return writer.save()


def as_if_signed(record: Record, entry: ExamEntry, reading: Reading, advice: AdviceTable) -> Record:
    """The record as it would be once this reading was signed. Nothing is stored."""
    earlier_ids = [fact.event.reading_id for fact in record.facts.of(Read)]
    read = Read(
        exam_id=entry.id,
        reading_id=max(earlier_ids, default=0) + 1,
        signed_for=record.id,
        photographs=entry.fact.event.photographs,
        plan=_plan_in(record, entry, reading, advice),
    )
    fact = unstored_fact(entry.fact.infant_id, read, reading.signed_at, record.facts.all[-1].number + 1)
    return derive(record.id, [*record.facts.all, fact])


def carry_readings(source: Exam, moved: Image, target: Exam) -> None:
    """A reading belongs to the photographs that were read, so copy those of one that has moved to another exam."""
    known = {(row.signed_at, row.signed_by) for row in target.readings}
    for row in source.readings:
        if _has_read(row.photographs, moved) and (row.signed_at, row.signed_by) not in known:
            same = ("last_image_id", "photographs", "signed_for", "signed_by", "signed_at", "reading", "plan")
            target.readings.append(SignedReading(**{name: getattr(row, name) for name in same}))


def acknowledge(session: Session, actor: Actor, exam: Exam) -> None:
    """Note that the unit knows of an exam's urgent result."""
    exam_states.acknowledged(exam)
    actor.audit(session, Action.ACKNOWLEDGED, f"revision {exam.revision}", exam)


def standing_reading(session: Session, entry: ExamEntry | None) -> SignedReading | None:
    """The reading that an exam's report shows, if it has one."""
    if entry is None or entry.reading is None:
        return None
    return session.get_one(SignedReading, entry.reading.event.reading_id)


def reading_of(row: SignedReading) -> Reading:
    """The reading that a row holds."""
    return from_json(Reading, row.reading)


def _plan_in(record: Record, entry: ExamEntry, reading: Reading, advice: AdviceTable) -> Plan:
    """A comment is a reason not to treat only the eyes whose treatment the reader can see to be owed."""
    plan = plan_of(reading, advice)
    owed = {duty.eye for duty in record.still_owed_at(entry)}
    if entry.reading:  # The reading that this one corrects may have ended them.
        owed |= entry.reading.event.plan.not_to_treat
    return replace(plan, not_to_treat=plan.not_to_treat & owed)


def _entry_as_read(session: Session, record: Record, exam: Exam, revision: int) -> ExamEntry:
    """The exam in its record. Raises ExamChanged unless this revision shows all that the exam now holds."""
    for row in exam.readings:
        if row.revision is not None and row.revision >= revision:
            raise ExamChanged(f"{reading_of(exam.readings[-1]).reader} has signed this exam meanwhile")
    entry = record.exam(exam.id)
    if entry is None or not exam.image_count:
        raise ExamChanged("this exam has been withdrawn")
    if not exam.revisions or exam.revision != revision:
        raise ExamChanged(f"revision {revision} is not the latest of this exam")
    latest = exam.revisions[-1]
    is_whole = exam.photographs <= entry.fact.event.photographs and exam.counted_images[-1].id <= latest.last_image_id
    if latest.withdrawn or not is_whole or not is_filed_rightly(record, entry, latest):
        raise ExamChanged("an image or a correction has come or been cut off, and a new revision is on its way")
    return entry


def _has_read(photographs: Iterable[str], image: Image) -> bool:
    return any(photograph.startswith(f"{image.photograph_number}:") for photograph in photographs)
