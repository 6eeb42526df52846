"""An infant's record as its pages show it: the exams with their grades, and every fact in words."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import date
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from reports import wording
from rop_clinical import Plan, Priority, Visit, eye_name, read_visit
from rop_clinical.record import (
    DETAIL_NAMES,
    Acknowledged,
    Admitted,
    Booked,
    BookingCancelled,
    Closed,
    Closure,
    Confirmed,
    Contacted,
    Deferred,
    DetailsGiven,
    Discharged,
    Duty,
    Enrolled,
    ExamEntry,
    Examined,
    ExaminedAtBedside,
    ExamRemoved,
    Fact,
    GuardianGiven,
    GuidelineChanged,
    KeptApart,
    Merged,
    Owed,
    Read,
    Record,
    Removal,
    Reopened,
    ReportedAlive,
    Source,
    TakenBack,
    Transferred,
    Treated,
    VisitMissed,
    detail_in_words,
    earliest_of_each,
)
from rop_worker.ledger import Exam, Infant, Revision
from rop_worker.records.care.visits import ENTRIES
from rop_worker.records.infants import exams_of, members
from rop_worker.records.reading.bedside_exams import bedside_visit
from rop_worker.records.reading.blinding import visible_duties
from rop_worker.records.reading.orders import acknowledgement_in_words
from rop_worker.records.reading.readings import reading_of, standing_reading
from rop_worker.web.access import KEEPERS, Caller
from rop_worker.web.reading.blind import is_hidden

_MOST_VISITS = 40  # A camera that sends one ID for everyone would pass it.
_REMOVALS = {
    Removal.WITHDRAWN: "was withdrawn",
    Removal.REJECTED: "was rejected in the PACS",
    Removal.REASSIGNED: "was moved to another infant",
    Removal.SENT_AGAIN: "was sent again under another patient ID, study or date",
}


@dataclass(frozen=True)
class TimelineExam:
    """An exam that is in the record, or was withdrawn from it."""

    exam: Exam
    entry: ExamEntry | None  # None if it is withdrawn, or was at the bedside.
    grades: Visit | None  # The reader's, or else the model's. None without a report, or while it is hidden.
    is_hidden: bool = False  # It awaits the caller's blind reading.

    @property
    def priority(self) -> Priority | None:
        """As far as the caller may see it. A bedside examination has one before its report is issued."""
        if self.is_hidden:
            return None
        return self.grades.priority if self.exam.at_bedside and self.grades else self.exam.priority


@dataclass(frozen=True)
class TimelineEntry:
    """One fact on the timeline."""

    day: date
    fact: Fact[Any]
    words: str
    stands: bool
    visit: TimelineExam | None = None  # For the line of an exam that is still this infant's.

    @property
    def kind(self) -> str:
        """The name of its event's class."""
        return type(self.fact.event).__name__

    @property
    def is_visit_entry(self) -> bool:
        """Whether it is a person's booking, call or the like, which one form takes back."""
        return self.fact.source is Source.PERSON and type(self.fact.event) in ENTRIES


@dataclass(frozen=True)
class Timeline:
    """A record, with the infants and exams in it that the caller may see."""

    record: Record
    infants: list[Infant]  # The surviving one first.
    visits: list[TimelineExam]  # Oldest first.
    duties: list[Duty]  # The most pressing first.
    followed_in: str  # The unit of the surviving row, which the caller may not see.
    exams_left_out: int  # The oldest, if there are too many to show.

    @property
    def is_passed_on(self) -> bool:
        """Whether the infant was transferred to a unit that the caller does not see."""
        return self.followed_in != self.infants[0].unit and bool(self.record.facts.of(Transferred))

    @property
    def hides_an_exam(self) -> bool:
        """Whether one of its exams awaits the caller's blind reading."""
        return any(visit.is_hidden for visit in self.visits)

    @property
    def owed(self) -> list[Owed]:
        """The earliest duty of each kind for each eye."""
        return earliest_of_each(self.duties)

    def unit_of(self, fact: Fact[Any]) -> str:
        """The unit of the row that a visible fact stands under."""
        return next(infant.unit for infant in self.infants if infant.id == fact.infant_id)


def timeline_of(session: Session, caller: Caller, record: Record) -> Timeline:
    """Read a record's exams."""
    rows = members(session, record.id)
    sees_all = caller.has_received(rows[0])
    visible_exams = [exam for exam in exams_of(session, record.id) if sees_all or caller.sees(exam.unit)]
    exams = visible_exams[-_MOST_VISITS:]
    latest = select(Revision.exam_id, Revision.result).join(Exam).where(Revision.number == Exam.revision)
    results = {row.exam_id: row.result for row in session.execute(latest.where(Exam.id.in_([e.id for e in exams])))}
    entries = {entry.id: entry for entry in record.exams}
    places = {exam_id: place for place, exam_id in enumerate(entries)}
    visits = []
    for exam in sorted(exams, key=lambda exam: (exam.day, places.get(exam.id, len(places)))):
        if is_hidden(caller, exam):
            visits.append(TimelineExam(exam, entries.get(exam.id), None, is_hidden=True))
            continue
        if exam.at_bedside:
            visits.append(TimelineExam(exam, None, bedside_visit(exam) if exam.is_reportable else None))
            continue
        entry = entries.get(exam.id)
        grades = read_visit(results[exam.id], exam.taken_at, "") if exam.priority else None
        signed = standing_reading(session, entry)
        if grades and signed and entry and entry.is_signed:
            grades = grades.as_read(reading_of(signed))
        visits.append(TimelineExam(exam, entry, grades))
    infants = [infant for infant in rows if sees_all or caller.sees(infant.unit)]
    hidden_ids = {visit.exam.id for visit in visits if visit.is_hidden}
    return Timeline(
        record, infants, visits, visible_duties(record, hidden_ids), rows[0].unit, len(visible_exams) - len(exams)
    )


def lines_of(session: Session, caller: Caller, timeline: Timeline) -> list[TimelineEntry]:
    """Every fact that the caller may see, the latest first. What a source only repeats is shown once."""
    facts = timeline.record.facts
    words = _Words(session, caller, timeline)
    visits = {visit.exam.id: visit for visit in timeline.visits}
    visible = {infant.id for infant in timeline.infants}
    lines = []
    shown = [fact for fact in facts.all if fact.infant_id in visible]
    for fact in _without_repeats(_without_merges_of_transfers(shown)):
        event = fact.event
        if isinstance(event, Examined) and event.exam_id in visits and words.is_first(fact):
            visit = visits[event.exam_id]
            lines.append(TimelineEntry(visit.exam.day, fact, words.of(fact), True, visit))
        elif isinstance(event, ExaminedAtBedside) and event.exam_id in visits and facts.stands(fact):
            lines.append(TimelineEntry(fact.day, fact, words.of(fact), True, visits[event.exam_id]))
        elif isinstance(event, Examined):
            day = words.day_of(event.exam_id) if words.is_first(fact) else words.entered_on(fact)
            lines.append(TimelineEntry(day, fact, words.of(fact), True))
        else:
            lines.append(TimelineEntry(fact.day, fact, words.of(fact), facts.stands(fact)))
    return sorted(lines, key=lambda line: (line.day, line.fact.number), reverse=True)


def _without_merges_of_transfers(facts: Sequence[Fact[Any]]) -> Iterator[Fact[Any]]:
    """A transfer has a line of its own, which says all that its merge does."""
    merges = {fact.number for fact in facts if isinstance(fact.event, Merged) and fact.event.is_for_transfer}
    for fact in facts:
        is_undoing = isinstance(fact.event, TakenBack) and fact.event.number in merges
        if fact.number not in merges and not is_undoing:
            yield fact


def _without_repeats(facts: Iterator[Fact[Any]]) -> Iterator[Fact[Any]]:
    """Leaves out a feed's or a roster's unchanged statement, and what the service notes as it reports an exam."""
    last_said: dict[tuple[object, ...], object] = {}
    exams, readings = set(), set()
    for fact in facts:
        event = fact.event
        if isinstance(event, Examined):
            is_new = event.exam_id not in exams or fact.source is Source.PERSON
            exams.add(event.exam_id)
        elif isinstance(event, Read):
            is_new = event.reading_id not in readings
            readings.add(event.reading_id)
        elif fact.source in (Source.FEED, Source.ROSTER):
            topic = fact.infant_id, fact.source, _TOPICS.get(type(event), type(event))
            is_new = last_said.get(topic, ReportedAlive()) != event
            last_said[topic] = event
        else:
            is_new = True
        if is_new and not (isinstance(event, DetailsGiven) and not _said(event)):
            yield fact


_TOPICS: Mapping[type, type] = {
    Discharged: Admitted,
    ReportedAlive: Closed,
}  # Each pair says one thing, or its opposite.


def _said(event: DetailsGiven) -> dict[str, Any]:
    return {detail: value for detail, value in asdict(event.details).items() if value is not None}


class _Words:
    """Puts the facts of one record into sentences."""

    def __init__(self, session: Session, caller: Caller, timeline: Timeline) -> None:
        self._session = session
        self._caller = caller
        self._unit = timeline.infants[0].unit
        self._sees_contacts = caller.account.has(*KEEPERS, unit=self._unit)
        self._hides_an_exam = timeline.hides_an_exam
        self._by_number = {fact.number: fact for fact in timeline.record.facts.all}
        self._first: dict[str, Fact[Examined]] = {}
        for fact in timeline.record.facts.ever(Examined):
            self._first.setdefault(fact.event.exam_id, fact)

    def is_first(self, fact: Fact[Examined]) -> bool:
        return self._first[fact.event.exam_id] is fact

    def day_of(self, exam_id: str) -> date:
        return self._session.get_one(Exam, exam_id).day

    def entered_on(self, fact: Fact[Any]) -> date:
        return self._caller.room.settings.local_time(fact.entered_at, self._unit).date()

    def of(self, fact: Fact[Any]) -> str:
        match fact.event:
            case DetailsGiven() as event:
                said = [f"{DETAIL_NAMES[key]} {detail_in_words(key, value)}" for key, value in _said(event).items()]
                return f"Details: {'; '.join(said)}"
            case Enrolled():
                return "Enrolled"
            case GuidelineChanged(guideline):
                return f"The first exam is now dated by {guideline or 'the earliest of the guidelines'}"
            case Examined(exam_id=exam_id):
                if not self.is_first(fact):
                    return f"The exam of {self.day_of(exam_id)} was given back to this infant"
                return "Exam, moved here from another infant" if fact.source is Source.PERSON else "Exam"
            case ExamRemoved(exam_id, how):
                return f"The exam of {self.day_of(exam_id)} {_REMOVALS[how]}"
            case Read(exam_id=exam_id, plan=plan, is_opinion=is_opinion):
                signed = "Signed an opinion on" if is_opinion else "Signed"
                return f"{signed} the exam of {self.day_of(exam_id)} as {plan.priority}: {_decided(plan)}"
            case Confirmed(exam_id):
                return f"The exam of {self.day_of(exam_id)} is confirmed as this infant's"
            case ExaminedAtBedside(plan, exam_id):
                spared = [eye_name(side).lower() for side in sorted(plan.not_to_treat, reverse=True)]
                why_not = f"; no treatment is needed for the {' and '.join(spared)}" if spared else ""
                examined = "Bedside examination" if exam_id else "Examined"
                return f"{examined}: {_decided(plan)}{why_not}"
            case Treated(kind, side, details, is_amendment):
                treatment = f"{kind.capitalize()}, {eye_name(side).lower()}"
                if is_amendment:
                    return f"Details added to the {treatment.lower()}: {details.text}"
                return f"{treatment}: {details.text}" if details.text else treatment
            case Admitted(location):
                return f"In hospital, at {location}" if location else "In hospital"
            case Discharged() as event:
                return event.text
            case GuardianGiven(guardian):
                return f"Guardian: {guardian.text}" if self._sees_contacts else "The guardian's details were given"
            case Booked() as event:
                return f"Booked for {event.text}"
            case BookingCancelled():
                return "The appointment was cancelled"
            case Contacted(was_reached, note):
                called = "Called the family, and reached them" if was_reached else "Called the family, with no answer"
                return f"{called}: {note}" if note and self._sees_contacts else called
            case VisitMissed():
                return "Missed a visit"
            case Deferred(until):
                return f"The exam was deferred until {until}"
            case Transferred(from_unit, to_unit):
                return f"Transferred from {from_unit or 'no unit'} to {to_unit or 'no unit'}"
            case Closed() as event if self._hides_an_exam:  # What was still owed may follow from the model's opinion.
                return closure_in_words(replace(event, owed=()))
            case Closed() as event:
                return closure_in_words(event)
            case Acknowledged() as event:
                return acknowledgement_in_words(event)
            case ReportedAlive():
                return "The death was reported in error"
            case Reopened(due):
                return f"Reopened, with an exam due by {due}"
            case Merged(into):
                return f"{self._id_of(fact.infant_id)} was merged into {self._id_of(into)}"
            case KeptApart(others):
                return f"Not the same infant as {', '.join(sorted(map(self._id_of, others)))}"
            case TakenBack(number):
                return f"Taken back: {self.of(self._by_number[number])}"
        raise TypeError(f"no words for {type(fact.event).__name__}")

    def _id_of(self, infant_id: str) -> str:
        infant = self._session.get(Infant, infant_id)
        if infant is None:
            return "an erased record"
        return infant.patient_id if self._caller.sees(infant.unit) else "another unit's record"


def closure_in_words(closed: Closed) -> str:
    """With what a hand-over left owing."""
    if closed.closure is Closure.HANDED_OVER:
        owed = "; ".join(f"{each.text} by {each.by}" for each in closed.owed or ())
        return f"Handed over to {closed.to}" + (f", still owed: {owed}" if owed else "")
    return {Closure.COMPLETE: "Screening complete", Closure.DIED: "Died"}.get(closed.closure, "Not followed here")


def _decided(plan: Plan) -> str:
    words = wording.in_sentence(wording.name_of(plan.decision))
    if plan.treat_within:
        words += " the " + " and ".join(eye_name(side).lower() for side in sorted(plan.treat_within, reverse=True))
    return f"{words}, by {plan.next_exam}" if plan.next_exam else words
