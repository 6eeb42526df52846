"""Whether a record is closed.

A death ends every duty, and only a fact that takes it back reopens the record. Any other closure yields to what happens
after it, and to a treatment or a bedside examination that is owed and that its author cannot have known of.
"""

from collections.abc import Sequence

from rop_clinical.record.duties import Duty
from rop_clinical.record.examinations import Examination
from rop_clinical.record.exams import ExamEntry, is_after_closure
from rop_clinical.record.facts import (
    Closed,
    Closure,
    Enrolled,
    Fact,
    Facts,
    Merged,
    Reopened,
    ReportedAlive,
    Source,
    Treated,
    What,
)
from rop_clinical.record.merges import surviving_ids


def death_in(facts: Facts) -> Fact[Closed] | None:
    """Return the earliest report of the infant's death that has not been taken back."""
    deaths = [fact for fact in facts.ever(Closed) if fact.event.closure is Closure.DIED]
    standing = [fact for fact in deaths if fact.source is not Source.FEED and facts.stands(fact)]
    for infant_id in {fact.infant_id for fact in deaths}:
        from_feed = [fact for fact in deaths if fact.source is Source.FEED and fact.infant_id == infant_id]
        # The feed can take back only the deaths that it has reported itself.
        for alive in facts.of(ReportedAlive):
            from_feed = [fact for fact in from_feed if (fact.at, fact.number) > (alive.at, alive.number)]
        # Once a person has taken one of them back, the feed cannot close the record by repeating it.
        if all(facts.stands(fact) for fact in from_feed):
            standing += from_feed
    return min(standing, key=lambda fact: (fact.day, fact.number), default=None)


def standing_closure(
    facts: Facts, exams: Sequence[ExamEntry], examinations: Sequence[Examination], duties: Sequence[Duty]
) -> Fact[Closed] | None:
    """Return the latest closure other than a death, unless it has yielded to a later event or to an open duty."""
    closures = [fact for fact in facts.of(Closed) if fact.event.closure is not Closure.DIED]
    if not closures:
        return None
    latest = max(closures, key=lambda fact: (fact.day, fact.number))
    if _has_care_resumed(latest, facts, examinations):
        return None
    closed_ids = _infants_closed_by(latest, facts)
    merged_since = {exam.id for exam in exams if exam.fact.infant_id not in closed_ids}
    reassigned = {exam.id for exam in exams if exam.fact.event.is_reassigned}
    for duty in duties:
        if duty.may_be_twins:
            continue
        if duty.exam_id in merged_since:
            return None
        if outlasts_closure(duty, latest, is_reassigned=duty.exam_id in reassigned):
            return None
    return latest


def why_closed(
    closed_by: Fact[Closed] | None, examinations: Sequence[Examination], duties: Sequence[Duty]
) -> Closure | None:
    """Return why the record is closed, or None if it is open. One that is owed nothing is closed without a fact."""
    if closed_by:
        return closed_by.event.closure
    if duties:
        return None
    if any(examination.stops_screening for examination in examinations):
        return Closure.COMPLETE
    return Closure.NOT_FOLLOWED


def outlasts_closure(duty: Duty, closure: Fact[Closed], *, is_reassigned: bool) -> bool:
    """Whether a duty keeps the record open, though its exam was before the closure.

    `is_reassigned` says that a person moved the duty's exam here from another infant.
    """
    is_complete = closure.event.closure is Closure.COMPLETE
    if _was_signed_after(closure, duty):
        return is_complete or duty.is_pressing
    if not duty.is_pressing:
        return False
    handed_over = closure.event.owed
    if handed_over is None:  # An old closure, from when a treatment could be recorded and a bedside exam could not.
        return is_complete and duty.what is What.TREATMENT
    if any(owed.what is duty.what and owed.eye is duty.eye for owed in handed_over):
        return False
    if duty.signed_at is not None or is_reassigned:
        return True
    return is_complete and not duty.awaits_reader


def _was_signed_after(closure: Fact[Closed], duty: Duty) -> bool:
    """Whether a reader ordered the duty after the closure was entered.

    The outcome of a bedside examination is as old as the examination, however late it is entered. A correction is new.
    """
    is_from_reading = duty.exam_id is not None or duty.is_from_correction
    return is_from_reading and duty.signed_at is not None and duty.signed_at > closure.entered_at


def _has_care_resumed(closure: Fact[Closed], facts: Facts, examinations: Sequence[Examination]) -> bool:
    """Whether the infant was examined, treated or enrolled after the closure, or its record was reopened."""
    treatments = [fact for fact in facts.of(Treated) if not fact.event.is_amendment]
    enrolments = [fact for fact in facts.of(Enrolled) if fact.source is not Source.CAMERA]
    events: list[Examination | Fact[Treated | Enrolled | Reopened]]
    events = [*examinations, *treatments, *enrolments, *facts.of(Reopened)]
    return any(is_after_closure(closure, event.day, event.entered_at) for event in events)


def _infants_closed_by(closure: Fact[Closed], facts: Facts) -> set[str]:
    """Return the infants who made up the record when it was closed. It says nothing of any that were merged since."""
    infant_ids = {fact.infant_id for fact in facts.all}
    facts_then = Facts(fact for fact in facts.all if fact.number < closure.number)
    # A transfer's merge is entered anew if the sending unit changes the infant's ID afterwards.
    merges_then = Facts(fact for fact in facts_then.of(Merged) if facts.stands(fact) or fact.event.is_for_transfer)
    survivors = surviving_ids(infant_ids, merges_then)
    return {infant_id for infant_id in infant_ids if survivors[infant_id] == survivors[closure.infant_id]}
