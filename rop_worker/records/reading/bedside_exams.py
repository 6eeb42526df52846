"""Signing an examination by ophthalmoscopy. It is an exam without images, which is reported like any other.

The functions that store take a session of `Ledger.write` with the lock RECORDS, and raise UserError.
"""

import uuid
from dataclasses import replace
from datetime import UTC, date, datetime, time
from typing import Any

from sqlalchemy.orm import Session

from reports.identity import derive_uid
from rop_clinical import AdviceTable, Decision, Reading, Visit, plan_of
from rop_clinical.record import (
    Closure,
    ExaminedAtBedside,
    Fact,
    Record,
    What,
    derive,
    first_entered_at,
    unstored_fact,
)
from rop_worker.config.settings import Settings
from rop_worker.ledger import Action, Exam, Infant, SignedReading, now
from rop_worker.ledger.facts import to_json
from rop_worker.ledger.work import exam_states
from rop_worker.records.care.follow_up import check_day, facts_after_the_photographs, refuse_to_end_after_injection
from rop_worker.records.reading.readings import ExamChanged, reading_of
from rop_worker.records.results.documents import NO_MODEL
from rop_worker.records.writer import Actor, RecordWriter
from rop_worker.text.errors import UserError


def new_bedside_exam(settings: Settings, infant: Infant, day: date) -> Exam:
    """Return the row for an examination on this day. It is stored only when it is signed."""
    exam_id = uuid.uuid4().hex
    local_now = settings.local_time(now(), infant.unit).replace(tzinfo=None)
    # Its time is not asked for, so it counts as late as it can have been. Cameras' times are labelled UTC too.
    taken_at = min(local_now, datetime.combine(day, time(23, 59, 59))).replace(tzinfo=UTC)
    return Exam(
        id=exam_id,
        at_bedside=True,
        unit=infant.unit,
        infant_id=infant.id,
        sent_infant_id=infant.id,
        patient_id=infant.patient_id,
        issuer=infant.issuer,
        study_uid=str(derive_uid("study", exam_id)),
        visit=day,
        day=day,
        taken_at=taken_at,
        last_taken_at=taken_at,
        last_received_at=now(),
        image_count=0,
        revision=0,
    )


def sign_at_bedside(
    session: Session, settings: Settings, account: str, exam: Exam, reading: Reading, advice: AdviceTable
) -> Record:
    """Store a new examination's reading, or the correction of a locked one's, from which a report is issued."""
    writer = RecordWriter(session, settings, exam.infant_id)
    event = bedside_event_of(writer.record, exam, reading, advice, settings.today(exam.unit))
    corrected = writer.record.bedside_exam(exam.id)
    row = SignedReading(
        revision=exam.revision,
        photographs=[],
        signed_for=exam.infant_id,
        signed_by=account,
        signed_at=now(),
        reading=to_json(replace(reading, accepted_suggestion=False)),
        plan=to_json(event.plan),
    )
    exam.readings.append(row)
    session.add(exam)
    session.flush()
    exam_states.signed(exam)
    reader = Actor(reading.reader, at=row.signed_at)
    if corrected:
        writer.take_back(reader, corrected)
    writer.enter(reader, exam.infant_id, event, exam.day)
    Actor(account).audit(session, Action.SIGNED, f"bedside examination of {exam.day}", exam)
    return writer.save()


def bedside_event_of(
    record: Record, exam: Exam, reading: Reading, advice: AdviceTable, today: date
) -> ExaminedAtBedside:
    """Return what signing this reading would enter in the record. Raises UserError if the record does not allow it."""
    if not exam.is_reportable:
        raise ExamChanged("this examination has been withdrawn")
    check_day(record, exam.day, today)
    if record.closure is Closure.DIED and record.closed_by and exam.day > record.closed_by.day:
        raise UserError(f"this infant is recorded as having died on {record.closed_by.day}")
    if reading.decision is Decision.STOP:
        refuse_to_end_after_injection(record, exam.day)
    corrected = record.bedside_exam(exam.id)
    # A comment is a reason not to treat only the eyes whose treatment is owed from another examination.
    others = derive(record.id, _without(record, corrected))
    owed = {duty.eye for duty in others.unmet if duty.what is What.TREATMENT}
    plan = plan_of(reading, advice)
    plan = replace(plan, not_to_treat=plan.not_to_treat & owed)
    first_entered = first_entered_at(corrected) if corrected else None
    return ExaminedAtBedside(plan, exam.id, first_entered)


def as_if_signed_at_bedside(record: Record, exam: Exam, event: ExaminedAtBedside) -> Record:
    """Return the record as it would be with this examination. Nothing is stored."""
    number = max((fact.number for fact in record.facts.all), default=0) + 1
    fact = replace(unstored_fact(exam.infant_id, event, now(), number), day=exam.day)
    return derive(record.id, [*_without(record, record.bedside_exam(exam.id)), fact])


def already_signed(session: Session, record: Record, account: str, day: date, reading: Reading) -> Exam | None:
    """Return the examination that this would only repeat, as after a double click or an answer that was lost."""
    same_day = facts_after_the_photographs(day, record.facts.of(ExaminedAtBedside), record)
    exam_id = same_day[-1].event.exam_id if same_day else None
    if exam_id is None:
        return None
    exam = session.get_one(Exam, exam_id)
    signed = reading_of(exam.readings[-1])
    is_same = signed == replace(reading, signed_at=signed.signed_at, accepted_suggestion=False)
    if is_same and exam.readings[-1].signed_by == account:
        return exam
    return None


def bedside_visit(exam: Exam) -> Visit:
    """Return an examination as it is compared over time, by its latest reading."""
    reading = reading_of(exam.readings[-1])
    return Visit(exam.taken_at.replace(tzinfo=None), NO_MODEL, reading.priority, (), at_bedside=True).as_read(reading)


def _without(record: Record, left_out: Fact[Any] | None) -> list[Fact[Any]]:
    return [fact for fact in record.facts.all if fact is not left_out]
