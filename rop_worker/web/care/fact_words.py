"""Puts the facts of an infant's record into sentences, for its timeline."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from datetime import date
from typing import Any

from sqlalchemy.orm import Session

from reports import wording
from rop_clinical import Laterality, Plan, eye_name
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
    Enrolled,
    Examined,
    ExaminedAtBedside,
    ExamRemoved,
    Fact,
    GuardianGiven,
    GuidelineChanged,
    KeptApart,
    Merged,
    Read,
    Removal,
    Reopened,
    ReportedAlive,
    Source,
    TakenBack,
    Transferred,
    Treated,
    VisitMissed,
    detail_in_words,
)
from rop_worker.ledger import Exam, Infant
from rop_worker.records.reading.orders import acknowledgement_in_words
from rop_worker.web.access import KEEPERS, Caller
from rop_worker.web.care.timeline import Timeline

_REMOVALS = {
    Removal.WITHDRAWN: "was withdrawn",
    Removal.REJECTED: "was rejected in the PACS",
    Removal.REASSIGNED: "was moved to another infant",
    Removal.SENT_AGAIN: "was sent again under another patient ID, study or date",
}


def stated_details(event: DetailsGiven) -> dict[str, Any]:
    """Return the details that an event gives, by the names of their fields."""
    return {detail: value for detail, value in asdict(event.details).items() if value is not None}


class FactWords:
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
        """Whether this fact first put its exam in the record. A later one gave the exam back."""
        return self._first[fact.event.exam_id] is fact

    def day_of(self, exam_id: str) -> date:
        """Return the day of an exam."""
        return self._session.get_one(Exam, exam_id).day

    def entered_on(self, fact: Fact[Any]) -> date:
        """Return the day on which a fact was entered, in the unit's time zone."""
        return self._caller.room.settings.local_time(fact.entered_at, self._unit).date()

    def of(self, fact: Fact[Any]) -> str:
        """Return the sentence for a fact."""
        words = self._of_exam(fact) or self._of_care(fact.event) or self._of_record(fact)
        if words is None:
            raise TypeError(f"no words for {type(fact.event).__name__}")
        return words

    def _of_exam(self, fact: Fact[Any]) -> str | None:
        match fact.event:
            case Examined(exam_id=exam_id) if not self.is_first(fact):
                return f"The exam of {self.day_of(exam_id)} was given back to this infant"
            case Examined() if fact.source is Source.PERSON:
                return "Exam, moved here from another infant"
            case Examined():
                return "Exam"
            case ExamRemoved(exam_id, how):
                return f"The exam of {self.day_of(exam_id)} {_REMOVALS[how]}"
            case Read(exam_id=exam_id, plan=plan, is_opinion=is_opinion):
                signed = "Signed an opinion on" if is_opinion else "Signed"
                return f"{signed} the exam of {self.day_of(exam_id)} as {plan.priority}: {_decided(plan)}"
            case Confirmed(exam_id):
                return f"The exam of {self.day_of(exam_id)} is confirmed as this infant's"
            case ExaminedAtBedside(plan, exam_id):
                examined = "Bedside examination" if exam_id else "Examined"
                words = f"{examined}: {_decided(plan)}"
                if plan.not_to_treat:
                    words += f"; no treatment is needed for the {_eyes_in_words(plan.not_to_treat)}"
                return words
        return None

    def _of_care(self, event: object) -> str | None:
        match event:
            case Treated(kind, side, details, is_amendment):
                treatment = f"{kind.capitalize()}, {eye_name(side).lower()}"
                if is_amendment:
                    return f"Details added to the {treatment.lower()}: {details.text}"
                if details.text:
                    return f"{treatment}: {details.text}"
                return treatment
            case Admitted(location):
                return f"In hospital, at {location}" if location else "In hospital"
            case Discharged():
                return event.text
            case GuardianGiven(guardian) if self._sees_contacts:
                return f"Guardian: {guardian.text}"
            case GuardianGiven():
                return "The guardian's details were given"
            case Booked():
                return f"Booked for {event.text}"
            case BookingCancelled():
                return "The appointment was cancelled"
            case Contacted(was_reached, note):
                outcome = "and reached them" if was_reached else "with no answer"
                called = f"Called the family, {outcome}"
                if note and self._sees_contacts:
                    return f"{called}: {note}"
                return called
            case VisitMissed():
                return "Missed a visit"
            case Deferred(until):
                return f"The exam was deferred until {until}"
            case Transferred(from_unit, to_unit):
                return f"Transferred from {from_unit or 'no unit'} to {to_unit or 'no unit'}"
        return None

    def _of_record(self, fact: Fact[Any]) -> str | None:
        match fact.event:
            case DetailsGiven() as event:
                details = stated_details(event)
                said = [f"{DETAIL_NAMES[key]} {detail_in_words(key, value)}" for key, value in details.items()]
                return f"Details: {'; '.join(said)}"
            case Enrolled():
                return "Enrolled"
            case GuidelineChanged(guideline):
                return f"The first exam is now dated by {guideline or 'the earliest of the guidelines'}"
            case Closed() as event if self._hides_an_exam:  # What was still owed may follow from the model's opinion.
                return _closure_in_words(replace(event, owed=()))
            case Closed() as event:
                return _closure_in_words(event)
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
        return None

    def _id_of(self, infant_id: str) -> str:
        infant = self._session.get(Infant, infant_id)
        if infant is None:
            return "an erased record"
        if not self._caller.sees(infant.unit):
            return "another unit's record"
        return infant.patient_id


def _closure_in_words(closed: Closed) -> str:
    match closed.closure:
        case Closure.COMPLETE:
            return "Screening complete"
        case Closure.DIED:
            return "Died"
        case Closure.HANDED_OVER if closed.owed:
            owed = "; ".join(f"{each.text} by {each.by}" for each in closed.owed)
            return f"Handed over to {closed.to}, still owed: {owed}"
        case Closure.HANDED_OVER:
            return f"Handed over to {closed.to}"
    return "Not followed here"


def _decided(plan: Plan) -> str:
    words = wording.in_sentence(wording.name_of(plan.decision))
    if plan.treat_within:
        words += f" the {_eyes_in_words(plan.treat_within)}"
    if plan.next_exam:
        words += f", by {plan.next_exam}"
    return words


def _eyes_in_words(sides: Iterable[Laterality]) -> str:
    """Name one or both eyes, the right first."""
    return " and ".join(eye_name(side).lower() for side in sorted(sides, reverse=True))
