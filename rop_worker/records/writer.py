"""Reading an infant's record from the ledger, and the one writer that adds facts to it."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from datetime import date, datetime
from typing import Any

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from rop_clinical.record import (
    Enrolled,
    Event,
    ExamEntry,
    ExaminedAtBedside,
    Fact,
    Facts,
    Record,
    Source,
    TakenBack,
    derive,
    surviving_ids,
)
from rop_worker.config.settings import Settings
from rop_worker.ledger import Action, AuditEntry, DoubtedExam, Exam, Infant, StoredFact, now
from rop_worker.ledger.counting import recount
from rop_worker.ledger.database import hold_records
from rop_worker.ledger.facts import cached_columns, columns_of, doubt_columns, fact_in
from rop_worker.ledger.orders import cache_orders, note_cancellations
from rop_worker.ledger.work import exam_states
from rop_worker.text.errors import UserError

MOST_EXAMS = 100  # Far more than one infant has. A camera that sends one ID for everyone would reach it.


@dataclass(frozen=True)
class Actor:
    """Who changes a record, and why."""

    name: str
    reason: str = ""
    source: Source = Source.PERSON
    at: datetime | None = None  # When they said it, if that was not just now.
    origin: str | None = None  # A digest of the message or the roster's row.

    def audit(self, session: Session, action: Action, what: str, subject: Infant | Exam) -> None:
        """Enter what was done in the audit trail."""
        entry = AuditEntry(action=action, peer=self.name, what=what, detail=self.reason or None)
        if isinstance(subject, Exam):
            entry.exam_id = subject.id
            entry.infant_id = subject.infant_id
        else:
            entry.infant_id = subject.id
        session.add(entry)


def read_record(session: Session, infant_id: str) -> Record:
    """Derive the record that an infant is part of from its facts."""
    record_id = session.get_one(Infant, infant_id).record_id
    return derive(record_id, _facts_of(session, [record_id]))


def read_records(session: Session, record_ids: Collection[str]) -> dict[str, Record]:
    """Derive several records, given their own ids, with one query."""
    facts: dict[str, list[Fact[Any]]] = {record_id: [] for record_id in record_ids}
    stored = select(Infant.record_id, StoredFact).join(StoredFact).where(Infant.record_id.in_(record_ids))
    for record_id, row in session.execute(stored):
        facts[record_id].append(fact_in(row))
    return {record_id: derive(record_id, own) for record_id, own in facts.items()}


class RecordWriter:
    """Adds facts to the records of some infants, in a session of `Ledger.write`.

    It holds the lock RECORDS from the moment that it is made, so what it has read stays true. `save` derives the
    records afresh, writes every column that caches them, and has the reports that they change looked at again.
    """

    def __init__(self, session: Session, settings: Settings, *infant_ids: str) -> None:
        hold_records(session.connection())
        self._session = session
        self._settings = settings
        record_ids = select(Infant.record_id).where(Infant.id.in_(infant_ids))
        rows = select(Infant).where(Infant.record_id.in_(record_ids)).execution_options(populate_existing=True)
        self._infants = {infant.id: infant for infant in session.scalars(rows)}
        if not set(infant_ids) <= set(self._infants):
            raise UserError("that infant's record has been erased")
        self._first = infant_ids[0]
        self._facts = _facts_of(session, {infant.record_id for infant in self._infants.values()})
        self._saved = self._derive()
        self._current: dict[str, Record] | None = self._saved

    @property
    def record(self) -> Record:
        """The record of the first infant, with all that has been entered so far."""
        return self.record_of(self._first)

    def record_of(self, infant_id: str) -> Record:
        """Return the record of any of the infants."""
        if self._current is None:
            self._current = self._derive()
        return self._current[infant_id]

    def infant(self, infant_id: str) -> Infant:
        """Return the row of any infant in the records."""
        return self._infants[infant_id]

    def enter(self, actor: Actor, infant_id: str, event: Event, day: date | None = None) -> None:
        """Add a fact. Its day is the one on which the actor said it, unless another is given."""
        entered_at = now()
        at = actor.at or entered_at
        fact = Fact(
            number=0,
            infant_id=infant_id,
            event=event,
            day=day or self._settings.local_time(at, self._infants[infant_id].unit).date(),
            at=at,
            entered_at=entered_at,
            source=actor.source,
            author=actor.name,
            reason=actor.reason,
        )
        row = StoredFact(**columns_of(fact), origin=actor.origin)
        self._session.add(row)
        self._session.flush()
        self._facts.append(replace(fact, number=row.id))
        self._current = None

    def enrol(self, actor: Actor, infant_id: str) -> None:
        """Add an enrolment, under the guideline of the infant's unit."""
        self.enter(actor, infant_id, Enrolled(self._settings.guideline_of(self._infants[infant_id].unit)))

    def take_back(self, actor: Actor, fact: Fact[Any]) -> None:
        """Say that a fact was a mistake."""
        self.enter(actor, fact.infant_id, TakenBack(fact.number))

    def save(self, *, just_reported: str | None = None) -> Record:
        """Bring the cache and the reports up to date, and return the first infant's record.

        `just_reported` is an exam whose report already shows what has been entered.
        """
        records = {infant_id: self.record_of(infant_id) for infant_id in self._infants}
        for infant in self._infants.values():
            for column, value in cached_columns(records[infant.id], infant.id, infant.patient_id).items():
                setattr(infant, column, value)
            cache_orders(self._session, self._settings, infant, records[infant.id])
            note_cancellations(self._session, infant, self._saved[infant.id], records)
        self._update_exams(self._saved.values(), records.values(), just_reported)
        self._session.flush()
        units = {infant.id: infant.unit for infant in self._infants.values()}
        recount(self._session.connection(), self._saved.values(), records.values(), units, just_reported)
        self._saved = records
        return self.record

    def _derive(self) -> dict[str, Record]:
        """Return the record of each infant."""
        survivors = surviving_ids(self._infants, Facts(self._facts))
        records = {}
        for record_id in set(survivors.values()):
            facts = [fact for fact in self._facts if survivors[fact.infant_id] == record_id]
            records[record_id] = derive(record_id, facts)
        return {infant_id: records[record_id] for infant_id, record_id in survivors.items()}

    def _update_exams(self, before: Iterable[Record], after: Iterable[Record], just_reported: str | None) -> None:
        """Cache what the records now say of their exams, and reopen each exam whose report may change."""
        entries: dict[str, ExamEntry] = {}
        for record in after:
            entries.update((entry.id, entry) for entry in record.exams)
        earlier = _what_reports_take(before)
        later = _what_reports_take(after)
        changed = {exam_id for exam_id in earlier | later if earlier.get(exam_id) != later.get(exam_id)}
        if not changed:
            return
        self._session.execute(delete(DoubtedExam).where(DoubtedExam.exam_id.in_(changed)))
        locked = locked_exams(self._session, changed & set(later))
        for exam in locked:
            if exam.at_bedside:
                exam_states.record_changed(exam)
        exams = [exam for exam in locked if not exam.at_bedside]
        exams.sort(key=lambda exam: entries[exam.id].when)
        for exam in exams:
            entry = entries[exam.id]
            exam.day = entry.day
            exam.readers_disagree = entry.readers_disagree
            exam.needs_second_look = entry.needs_second_look
            doubt = doubt_columns(entry)
            if doubt:
                self._session.add(DoubtedExam(**doubt))
        for exam in exams[-MOST_EXAMS:]:
            if exam.image_count and exam.id != just_reported:
                exam_states.record_changed(exam)


def reconsider(session: Session, exam_ids: Collection[str]) -> None:
    """Have these exams reported again, if another exam has changed what their reports would say."""
    for exam in locked_exams(session, exam_ids):
        if exam.image_count:
            exam_states.record_changed(exam)


def locked_exams(session: Session, exam_ids: Collection[str]) -> list[Exam]:
    """Lock these exams and return them as they are now. They are locked in one order, so that nothing deadlocks."""
    if not exam_ids:
        return []
    locking = select(Exam).where(Exam.id.in_(exam_ids)).order_by(Exam.id).with_for_update()
    return list(session.scalars(locking.execution_options(populate_existing=True)))


def _facts_of(session: Session, record_ids: Collection[str]) -> list[Fact[Any]]:
    infant_ids = select(Infant.id).where(Infant.record_id.in_(record_ids))
    return [fact_in(row) for row in session.scalars(select(StoredFact).where(StoredFact.infant_id.in_(infant_ids)))]


def _what_reports_take(records: Iterable[Record]) -> dict[str, tuple[object, ...]]:
    """Return, for each exam, a value that changes whenever what its report takes from the record does.

    A later exam is no reason to revise an earlier one, so it is no part of that value.
    """
    taken: dict[str, tuple[object, ...]] = {}
    for record in {record.id: record for record in records}.values():
        given = {name: getattr(record.details, name) for name, by in record.sources.items() if by is not Source.CAMERA}
        shared = record.id, record.infant_ids, record.apart, given
        at_bedside = record.facts.of(ExaminedAtBedside)
        for fact in at_bedside:
            if fact.event.exam_id:
                treatments = [treatment for treatment in record.treatments if treatment.on <= fact.day]
                taken[fact.event.exam_id] = shared, fact.number, treatments
        earlier_exams = 0  # A hash of them, since a list for each exam would grow with the square of their number.
        for exam in record.exams:
            treatments = [treatment for treatment in record.treatments if treatment.on <= exam.day]
            outcomes = [fact.number for fact in at_bedside if fact.day <= exam.day]
            taken[exam.id] = shared, _state_of(exam), exam.fact.infant_id, treatments, outcomes, earlier_exams
            if exam.fact.event.report:
                earlier_exams = hash((earlier_exams, exam.id, exam.day, exam.doubts))
    return taken


def _state_of(exam: ExamEntry) -> tuple[object, ...]:
    """Return all that a report takes from the record's entry for its own exam."""
    reading_ids = tuple(fact.event.reading_id for fact in (*exam.readings, *exam.other_readings))
    stated_name = exam.fact.event.details.name if exam.doubts else None
    return (
        exam.day,
        exam.doubts,
        stated_name,
        exam.fact.event.is_historical,
        reading_ids,
        exam.reading is None,
        exam.needs_second_look,
    )
