"""How a clinician's deferral moves a duty. It moves only the duties that the clinician knew of."""

from dataclasses import replace

from rop_clinical.record.duties import Duty
from rop_clinical.record.facts import Deferred, DeferredDuty, Fact, Facts, Owed, What


def can_be_deferred(duty: Duty) -> bool:
    """Whether the duty is a routine screening exam, which is all that a clinician may put off.

    A treatment, a bedside examination and the check after a treatment keep their dates. So does a duty that may be a
    twin's, since the clinician's reason is about this infant.
    """
    return duty.what in (What.FIRST_EXAM, What.EXAM) and not duty.may_be_twins


def as_deferred(duty: Duty) -> DeferredDuty:
    """Return the duty as a deferral names it: by its first date, however often it has been put off since."""
    first_date = duty.deferred_from or duty.by
    return DeferredDuty(Owed(duty.what, duty.eye, first_date), duty.exam_id)


def deferrals_of(duty: Duty, facts: Facts) -> list[Fact[Deferred]]:
    """Return the deferrals of a duty, in the order of entry. A reader who signs afterwards sets the date anew."""
    if not can_be_deferred(duty):
        return []
    named = [fact for fact in facts.of(Deferred) if as_deferred(duty) in fact.event.duties]
    return [fact for fact in named if duty.signed_at is None or duty.signed_at <= fact.entered_at]


def after_deferrals(duty: Duty, facts: Facts) -> Duty:
    """Return the duty with the date of its latest deferral."""
    deferrals = deferrals_of(duty, facts)
    if not deferrals:
        return duty
    return replace(duty, by=deferrals[-1].event.until, deferred_from=duty.by)
