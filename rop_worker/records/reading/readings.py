"""Signing the reading of an exam's photographs, and acknowledging an urgent result."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from sqlalchemy import delete
from sqlalchemy.orm import Session

from reports import ReportDocument
from rop_clinical import (
    DEFAULT_ADVICE,
    AdviceTable,
    Decision,
    EyeReading,
    Laterality,
    Plan,
    Reading,
    plan_of,
    suggested_reading,
)
from rop_clinical.record import ExamEntry, Examined, Fact, Read, Record, derive, unstored_fact
from rop_worker.config.settings import Settings
from rop_worker.ledger import Action, Exam, ExamState, Image, OpinionRequest, SignedReading, locked_exam, now
from rop_worker.ledger.facts import from_json, to_json
from rop_worker.ledger.work import exam_states
from rop_worker.records.care.follow_up import refuse_to_end_after_injection
from rop_worker.records.exams.exam_facts import SERVICE, enter_exam
from rop_worker.records.exams.filing import filed_under, is_filed_rightly
from rop_worker.records.writer import Actor, RecordWriter, locked_exams
from rop_worker.text.errors import UserError

_COPIED = ("last_image_id", "photographs", "signed_for", "signed_by", "signed_at", "reading", "plan")


class ExamChanged(UserError):
    """What the reader saw is no longer the latest."""


@dataclass(frozen=True, kw_only=True)
class Signature:
    """A reading that an account is about to sign."""

    account: str
    reading: Reading
    advice: AdviceTable = DEFAULT_ADVICE  # The guideline of the exam's unit.
    resolves: bool = False  # It is to replace every reader's opinion.
    revision: int = 0  # The one that was read.
    images_seen: int | None = None  # How many the reader was shown, if that is known.
    readings_seen: int | None = None  # As for `refuse_if_overtaken`.


def sign(session: Session, settings: Settings, exam_id: str, signature: Signature) -> Record:
    """Store a reading, from which the service issues a final revision. Raises ExamChanged or UserError.

    It corrects the account's own reading, and stands beside any other reader's unless it resolves their opinions.
    """
    account = signature.account
    reading = signature.reading
    revision = signature.revision
    exam = locked_exam(session, exam_id)
    writer = RecordWriter(session, settings, exam.infant_id)
    refuse_if_overtaken(exam, account, revision, signature.readings_seen)
    entry = signable_entry(writer.record, exam)
    read = event_of(writer.record, entry, exam, signature)
    is_accepted = reading.accepted_suggestion and _is_as_suggested(exam, reading)
    signed_for = exam.revisions[-1].filed_under if exam.revisions else filed_under(session, entry).id
    row = SignedReading(
        revision=revision,
        last_image_id=exam.counted_images[-1].id,
        photographs=sorted(read.photographs),
        signed_for=signed_for,
        signed_by=account,
        signed_at=now(),
        is_opinion=read.is_opinion,
        saw_model=read.saw_model,
        reading=to_json(replace(reading, accepted_suggestion=is_accepted, blind=exam.is_blind)),
        plan=to_json(read.plan),
    )
    exam.readings.append(row)
    session.flush()
    if exam.is_blind:
        _unblind_earlier_exams(session, writer.record, entry)
    exam_states.signed(exam)
    session.execute(delete(OpinionRequest).filter_by(exam_id=exam.id, account_name=account))
    session.flush()
    enter_exam(writer, SERVICE, exam, _with_every_photograph(entry, exam))
    Actor(account).audit(session, Action.SIGNED, f"revision {revision}", exam)
    return writer.save()


def refuse_if_overtaken(exam: Exam, account: str, revision: int, readings_seen: int | None = None) -> None:
    """Raise ExamChanged if the exam has a signature or a revision that the reader has not seen.

    A reader has seen the first `readings_seen` signatures or, if that is None, those from before their revision.
    """
    if readings_seen is None:
        unseen = [row for row in exam.readings if row.revision is not None and row.revision >= revision]
    else:
        unseen = exam.readings[readings_seen:]
    if unseen and unseen[-1].signed_by == account:
        raise ExamChanged("you have signed this exam meanwhile; look at that reading before you correct it")
    if unseen:
        raise ExamChanged(f"{reading_of(unseen[-1]).reader} has signed this exam meanwhile")
    if revision > exam.revision:
        raise ExamChanged(f"this exam has no revision {revision}; give its latest, which is {exam.revision}")
    if revision == 0 and exam.revision:
        raise ExamChanged("this exam has been graded meanwhile; look at the result, and sign again")
    if revision != exam.revision:
        raise ExamChanged(f"revision {exam.revision} has come meanwhile; look at what is new, and sign again")


def signable_entry(record: Record, exam: Exam) -> ExamEntry:
    """Return the exam in its record. Raises ExamChanged while it is withdrawn, arriving, or about to be revised.

    An exam that the service fails to grade or report can be signed as it is, since a reader can still see its images.
    """
    entry = record.exam(exam.id)
    if entry is None or not exam.image_count:
        raise ExamChanged("this exam has been withdrawn")
    is_stuck = exam.state is ExamState.FAILED or any(image.failures for image in exam.counted_images)
    if not exam.revisions:
        is_in_quiet_period = exam.due_at is not None and exam.due_at > now() and not exam.attempts
        if is_in_quiet_period and not is_stuck:
            raise ExamChanged("this exam's images are still arriving; sign it once they have stopped")
        return entry
    latest = exam.revisions[-1]
    if latest.withdrawn or not is_filed_rightly(record, entry, latest):
        raise ExamChanged("this exam has moved to another patient ID, and a new revision is on its way")
    is_known = exam.photographs <= entry.fact.event.photographs
    if not (is_known and is_reported_whole(exam)) and not is_stuck:
        raise ExamChanged("an image or a correction has come or been cut off, and a new revision is on its way")
    return entry


def is_reported_whole(exam: Exam) -> bool:
    """Whether the latest revision covers the latest image."""
    return bool(exam.revisions) and exam.counted_images[-1].id <= (exam.revisions[-1].last_image_id or 0)


def event_of(record: Record, entry: ExamEntry, exam: Exam, signature: Signature) -> Read:
    """Return what a signature would enter in the record. Raises UserError if the record does not allow it."""
    account = signature.account
    reading = signature.reading
    if reading.decision is Decision.STOP and not entry.fact.event.is_historical and not entry.names_another:
        refuse_to_end_after_injection(record, entry.day)
    if signature.resolves and not entry.opinions:
        raise UserError("this exam has no second opinion to resolve")
    earlier_ids = [fact.event.reading_id for fact in record.facts.of(Read)]
    has_other_reader = any(fact.event.reader != account for fact in entry.readings)
    return Read(
        exam_id=entry.id,
        reading_id=max(earlier_ids, default=0) + 1,
        signed_for=record.id,
        photographs=exam.photographs,
        plan=_plan_in(record, entry, reading, signature.advice),
        reader=account,
        is_opinion=has_other_reader and not signature.resolves,
        saw_model=is_reported_whole(exam) and not exam.is_blind,
    )


def as_if_signed(record: Record, entry: ExamEntry, exam: Exam, read: Read) -> Record:
    """Return the record as it would be with this signature. Nothing is stored."""
    number = record.facts.all[-1].number
    examined = replace(entry.fact, event=_with_every_photograph(entry, exam), number=number + 1)
    signature = unstored_fact(entry.fact.infant_id, read, now(), number + 2)
    return derive(record.id, [*record.facts.all, examined, signature])


def carry_readings(source: Exam, moved: Image, target: Exam) -> None:
    """Copy the readings of a photograph that has moved to another exam, since they belong to what was read."""
    known = {(row.signed_at, row.signed_by) for row in target.readings}
    for row in source.readings:
        if has_read(row.photographs, moved) and (row.signed_at, row.signed_by) not in known:
            same = {name: getattr(row, name) for name in _COPIED}
            target.readings.append(SignedReading(**same, is_opinion=row.is_opinion, saw_model=row.saw_model))
            target.is_blind = False


def acknowledge(session: Session, actor: Actor, exam: Exam) -> None:
    """Note that the unit knows of an exam's urgent result."""
    exam_states.acknowledged(exam)
    actor.audit(session, Action.ACKNOWLEDGED, f"revision {exam.revision}", exam)


def standing_reading(session: Session, entry: ExamEntry | None) -> SignedReading | None:
    """Return the reading that an exam's report leads with, if it has one."""
    if entry is None or entry.reading is None:
        return None
    return row_of(session, entry.reading)


def row_of(session: Session, signature: Fact[Read]) -> SignedReading:
    """Return the row with all that was signed. The record's fact holds only the plan."""
    return session.get_one(SignedReading, signature.event.reading_id)


def reading_of(row: SignedReading) -> Reading:
    """Return the reading that a row holds."""
    return from_json(Reading, row.reading)


def latest_document(exam: Exam) -> ReportDocument | None:
    """Return the document of an exam's latest revision, if it has one."""
    stored = exam.revisions[-1].document if exam.revisions else None
    if not stored:
        return None
    return ReportDocument.from_json(stored)


def suggestion_for(exam: Exam, document: ReportDocument | None) -> Mapping[Laterality, EyeReading]:
    """Return the eyes as the model would fill them in, given the exam's latest document.

    A blind exam has no suggestion.
    """
    if document is None or document.withdrawn or exam.is_blind or exam.at_bedside:
        return {}
    return suggested_reading(document.exam)


def has_read(photographs: Iterable[str], image: Image) -> bool:
    """Whether an image is among the photographs of a reading, whatever has been corrected in it since."""
    return any(photograph.startswith(f"{image.photograph_number}:") for photograph in photographs)


def _unblind_earlier_exams(session: Session, record: Record, entry: ExamEntry) -> None:
    """An exam's report tells of the earlier ones, so those can no longer be read blind."""
    earlier = record.exams[: record.exams.index(entry)]
    for exam in locked_exams(session, [other.id for other in earlier if not other.is_signed]):
        exam.is_blind = False


def _is_as_suggested(exam: Exam, reading: Reading) -> bool:
    suggested = suggestion_for(exam, latest_document(exam))
    return bool(suggested) and all(reading.eyes[side] == eye for side, eye in suggested.items())


def _with_every_photograph(entry: ExamEntry, exam: Exam) -> Examined:
    """Return the exam's event with all its photographs.

    A report usually enters those in the record. An exam that is signed without one needs the signature to do so.
    """
    return replace(entry.fact.event, photographs=exam.photographs)


def _plan_in(record: Record, entry: ExamEntry, reading: Reading, advice: AdviceTable) -> Plan:
    """Return the plan that a reading gives.

    Its comment counts as a reason not to treat only for the eyes whose treatment the reader can see to be owed.
    """
    plan = plan_of(reading, advice)
    owed = {duty.eye for duty in record.still_owed_at(entry)}
    for earlier in entry.readings:  # A reading that this one replaces may have ended them.
        owed |= earlier.event.plan.not_to_treat
    return replace(plan, not_to_treat=plan.not_to_treat & owed)
