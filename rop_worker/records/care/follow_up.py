"""What a person records of an infant's care: treatments, bedside examinations, and the end of screening.

Each function takes a session of `Ledger.write` with the lock RECORDS, raises UserError before it changes anything, and
returns the record as it then is.
"""

from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass
from datetime import date, timedelta
from typing import TypeVar

from sqlalchemy.orm import Session

from rop_clinical import Decision, Laterality, Plan, TreatmentDetails, TreatmentKind
from rop_clinical.record import (
    Closed,
    Closure,
    Duty,
    Event,
    ExaminedAtBedside,
    Fact,
    Record,
    Reopened,
    Source,
    Treated,
    earliest_of_each,
)
from rop_worker.config.settings import Settings
from rop_worker.ledger import Action, Infant
from rop_worker.ledger.work import exam_states
from rop_worker.records.writer import Actor, RecordWriter, locked_exams
from rop_worker.text.errors import UserError

_YEAR = timedelta(days=365)
_NO_DETAILS = TreatmentDetails()
_LONGEST_DETAIL = 200
E = TypeVar("E", bound=Event)


@dataclass(frozen=True)
class TreatedEyes:
    """Which eyes were treated, how and on which day."""

    kind: TreatmentKind
    sides: Collection[Laterality]
    day: date

    @property
    def text(self) -> str:
        """Its words in the audit trail, as in "laser of R and L on 2027-01-04"."""
        return f"{self.kind} of {' and '.join(self.sides)} on {self.day}"


def record_treatment(
    session: Session,
    settings: Settings,
    actor: Actor,
    infant: Infant,
    treated: TreatedEyes,
    details: TreatmentDetails = _NO_DETAILS,
) -> Record:
    """Record a treatment of these eyes. One that is on record already counts once, and takes any new details."""
    kind = treated.kind
    day = treated.day
    _check_details(kind, details)
    writer = RecordWriter(session, settings, infant.id)
    check_day(writer.record, day, settings.today(infant.unit))
    repeatable = facts_after_the_photographs(day, writer.record.facts.of(Treated), writer.record)
    recorded = {(fact.event.kind, fact.event.side) for fact in repeatable if not fact.event.is_amendment}
    known = {(given.kind, given.side): given.details for given in writer.record.treatments if given.on == day}
    for side in treated.sides:
        earlier = known.get((kind, side))
        if earlier is not None and earlier.amended_by(details) != earlier:
            writer.enter(actor, infant.id, Treated(kind, side, details, is_amendment=True), day)
        elif (kind, side) not in recorded:
            writer.enter(actor, infant.id, Treated(kind, side, details), day)
    actor.audit(session, Action.TREATED, treated.text, infant)
    return writer.save()


def undo_treatment(
    session: Session, settings: Settings, actor: Actor, infant: Infant, treated: TreatedEyes, number: int | None = None
) -> Record:
    """Take back a treatment that was entered by mistake or, with the `number` of an amendment, only that."""
    writer = RecordWriter(session, settings, infant.id)
    facts = [fact for fact in writer.record.facts.of(Treated) if fact.day == treated.day]
    facts = [fact for fact in facts if fact.event.kind is treated.kind and fact.event.side in treated.sides]
    what = treated.text
    if number is not None:
        facts = [fact for fact in facts if fact.number == number and fact.event.is_amendment]
        what = f"such details of the {what}"
    if not facts:
        raise UserError("no such treatment is recorded")
    for fact in facts:
        writer.take_back(actor, fact)
    actor.audit(session, Action.TREATED, f"no {what}", infant)
    return writer.save()


def record_bedside_exam(
    session: Session, settings: Settings, actor: Actor, infant: Infant, plan: Plan, day: date
) -> Record:
    """Record the outcome of an examination that was not signed here. Of two on one day, the later has the last word."""
    writer = RecordWriter(session, settings, infant.id)
    check_day(writer.record, day, settings.today(infant.unit))
    if plan.decision is Decision.STOP:
        if plan.next_exam:
            raise UserError("a decision to stop has no next date")
        refuse_to_end_after_injection(writer.record, day)
    if plan.next_exam and not day <= plan.next_exam <= day + _YEAR:
        raise UserError(f"the next date must be within a year after the examination of {day}")
    same_day = facts_after_the_photographs(day, writer.record.facts.of(ExaminedAtBedside), writer.record)
    is_repeat = bool(same_day) and same_day[-1].event.plan == plan
    if not is_repeat:
        writer.enter(actor, infant.id, ExaminedAtBedside(plan), day)
    actor.audit(session, Action.EXAMINED, f"{plan.decision}, on {day}", infant)
    return writer.save()


def undo_bedside_exam(
    session: Session, settings: Settings, actor: Actor, infant: Infant, day: date, number: int | None = None
) -> Record:
    """Take back the outcome that this fact gives, or else the one that was last entered for this day.

    If it was signed here, its report is withdrawn.
    """
    writer = RecordWriter(session, settings, infant.id)
    facts = [fact for fact in writer.record.facts.of(ExaminedAtBedside) if fact.day == day]
    facts = [fact for fact in facts if number in (None, fact.number)]
    if not facts:
        raise UserError(f"no examination's outcome is recorded for {day}")
    mistake = facts[-1]
    writer.take_back(actor, mistake)
    if mistake.event.exam_id:
        (exam,) = locked_exams(session, [mistake.event.exam_id])
        exam.withdrawal = actor.reason.strip() or "it was entered by mistake"
        exam_states.contents_changed(exam)
        actor.audit(session, Action.WITHDRAWN, "bedside examination", exam)
    actor.audit(session, Action.EXAMINED, f"no examination on {day}", infant)
    return writer.save()


def close_record(
    session: Session,
    settings: Settings,
    actor: Actor,
    infant: Infant,
    closure: Closure,
    to: str = "",
    day: date | None = None,
) -> Record:
    """End an infant's screening here. `to` is whoever takes over the care, and `day` is today unless it is given."""
    writer = RecordWriter(session, settings, infant.id)
    record = writer.record
    today = settings.today(infant.unit)
    to = to.strip() if closure is Closure.HANDED_OVER else ""
    if closure is Closure.NOT_FOLLOWED or (closure is Closure.HANDED_OVER and not to):
        raise UserError("say why: screening is complete, the infant died, or care is handed over, and to whom")
    if day and closure is not Closure.DIED:
        raise UserError("only a death takes a date; any other closure is today's")
    check_day(record, day or today, today)
    if closure is Closure.DIED:
        return _record_death(session, writer, actor, infant, day)
    if record.closed_by and (record.closure, record.closed_by.event.to) == (closure, to):
        return record
    if record.closure is Closure.DIED:
        raise UserError("this infant is recorded as having died; if that is a mistake, reopen the record first")
    if closure is Closure.COMPLETE:
        _refuse_to_complete_while_owed(record.unmet)
        refuse_to_end_after_injection(record, today)
    handed_over = []
    what = f"record, {closure}"
    if to:
        handed_over = earliest_of_each(duty for duty in record.unmet if not duty.may_be_twins)
        what += f" to {to}"
    writer.enter(actor, infant.id, Closed(closure, to, tuple(handed_over)))
    actor.audit(session, Action.CLOSED, what, infant)
    return writer.save()


def reopen_record(session: Session, settings: Settings, actor: Actor, infant: Infant) -> Record:
    """Take back the closure. If a reader ended screening, or it never began, an exam is due today."""
    writer = RecordWriter(session, settings, infant.id)
    if writer.record.closure is None:
        raise UserError("this record is open")
    if writer.record.closure is Closure.DIED:
        for fact in writer.record.facts.of(Closed):
            if fact.event.closure is Closure.DIED:
                writer.take_back(actor, fact)
    elif writer.record.closed_by:
        writer.take_back(actor, writer.record.closed_by)
    else:
        writer.enter(actor, infant.id, Reopened(settings.today(infant.unit)))
    actor.audit(session, Action.REOPENED, "record", infant)
    return writer.save()


def refuse_to_end_after_injection(record: Record, day: date) -> None:
    """Raise UserError if screening cannot end on this day, since ROP can return long after an injection."""
    until = record.follow_up_until
    if until and day < until:
        raise UserError(f"after an injection, screening goes on until {until}; it can only be handed over before then")


def _record_death(session: Session, writer: RecordWriter, actor: Actor, infant: Infant, day: date | None) -> Record:
    """Enter a death beside any that the feed has reported, since the feed can take its own back.

    Giving another day corrects the death that a person entered before.
    """
    deaths = [fact for fact in writer.record.facts.of(Closed) if fact.event.closure is Closure.DIED]
    by_people = [fact for fact in deaths if fact.source is not Source.FEED]
    if by_people and (day is None or {fact.day for fact in by_people} == {day}):
        return writer.record
    for fact in by_people:
        writer.take_back(actor, fact)
    if day is None and writer.record.closure is Closure.DIED and writer.record.closed_by:
        day = writer.record.closed_by.day
    writer.enter(actor, infant.id, Closed(Closure.DIED), day)
    actor.audit(session, Action.CLOSED, f"record, {Closure.DIED}", infant)
    return writer.save()


def facts_after_the_photographs(day: date, facts: Iterable[Fact[E]], record: Record) -> list[Fact[E]]:
    """Return the facts of a day that were entered after its photographs were taken. Only these can be repeated."""
    taken = [exam.taken_by for exam in record.exams if exam.day == day]
    last_taken = max(taken, default=None)
    return [fact for fact in facts if fact.day == day and (last_taken is None or fact.entered_at >= last_taken)]


def _check_details(kind: TreatmentKind, details: TreatmentDetails) -> None:
    if (details.drug or details.dose) and kind is TreatmentKind.LASER:
        raise UserError("a laser treatment has no drug or dose; record an injection as a treatment of its own")
    if details.laser and kind is TreatmentKind.INJECTION:
        raise UserError("an injection has no laser details; record the laser as a treatment of its own")
    for name, words in asdict(details).items():
        check_length(name, words, _LONGEST_DETAIL)


def check_length(what: str, typed: str, longest: int) -> None:
    """Raise UserError if something that was typed is too long."""
    if len(typed) > longest:
        raise UserError(f"shorten the {what} to {longest} characters")


def _refuse_to_complete_while_owed(duties: Iterable[Duty]) -> None:
    pressing = earliest_of_each(duty for duty in duties if duty.is_pressing)
    if pressing:
        owed = " and ".join(each.text for each in pressing)
        remedy = "record the treatment or the examination's outcome, or hand the care over"
        raise UserError(f"screening is not complete while this is owed: {owed}; {remedy}")


def check_day(record: Record, day: date, today: date) -> None:
    """Raise UserError if nothing can have happened to the infant on this day."""
    if day > today:
        raise UserError(f"{day} is in the future")
    first_seen = record.exams[0].day if record.exams else today
    if day < max(record.details.born or date.min, first_seen - 2 * _YEAR):
        raise UserError(f"{day} is before the birth")
