"""Where each case, infant and exam stands today, as SQL. A measure's counts and its list both use these."""

from collections import Counter, defaultdict
from datetime import timedelta

from sqlalchemy import ColumnElement, case, false, func, or_, select
from sqlalchemy.orm import Session

from rop_clinical import Priority
from rop_clinical.record import CaseOutcome, What
from rop_worker.ledger import CountedCase, CountedExam, now
from rop_worker.records.figures.measures import Standing
from rop_worker.records.figures.scope import Scope

READING_LIMIT = timedelta(hours=24)
LIMIT_MINUTES = READING_LIMIT // timedelta(minutes=1)

_OF_ENDED = {
    CaseOutcome.ON_TIME: Standing.ON_TIME,
    CaseOutcome.LATE: Standing.LATE,
    CaseOutcome.MISSED: Standing.OVERDUE,
    CaseOutcome.DEFERRED: Standing.DONE_AS_DEFERRED,
    CaseOutcome.EXCUSED: Standing.EXCUSED,
    CaseOutcome.UNKNOWN: Standing.UNKNOWN,
}
_SEEN = CaseOutcome.ON_TIME, CaseOutcome.LATE, CaseOutcome.DEFERRED, CaseOutcome.UNKNOWN
_UNDONE = CaseOutcome.OPEN, CaseOutcome.MISSED


def cases_in(scope: Scope, kinds: tuple[What, ...], outcomes: tuple[CaseOutcome, ...]) -> ColumnElement[bool]:
    """Return the condition that a case counts. Naming its kinds and outcomes lets the index find the period."""
    counts = CountedCase.outcome.in_(outcomes) & CountedCase.what.in_(kinds) & scope.holds(CountedCase)
    if scope.is_backlog:
        counts &= (CountedCase.outcome == CaseOutcome.OPEN) & _is_past_its_date(scope)
    return counts & ~_may_tell_of_hidden(scope)


def exams_in(session: Session, scope: Scope) -> ColumnElement[bool]:
    """Return the condition that an exam counts for the time to reading."""
    counts = scope.holds(CountedExam)
    if scope.is_backlog:
        counts &= CountedExam.signed_priority.is_(None)  # This lets the index find them.
        counts &= standing_of_exam(session, scope) == Standing.OVERDUE.value
    return counts


def standing_of_case(scope: Scope) -> ColumnElement[str]:
    """Return a case's standing. An open case is overdue from the day after its last, in its unit's time zone."""
    today = scope.today(CountedCase)
    return case(
        *((CountedCase.outcome == outcome, standing.value) for outcome, standing in _OF_ENDED.items()),
        (CountedCase.last_day < today, Standing.OVERDUE.value),
        (CountedCase.last_day > CountedCase.due, Standing.DEFERRED.value),
        else_=Standing.NOT_DUE.value,
    )


def _is_lost(scope: Scope) -> ColumnElement[bool]:
    """Return the condition that a case makes its infant lost to follow-up."""
    return CountedCase.lost_on <= scope.today(CountedCase)


def count_cases(session: Session, scope: Scope) -> dict[What, Counter[Standing]]:
    """Count the cases of each kind by their standing. Those that have ended are counted from the index alone."""
    counts: defaultdict[What, Counter[Standing]] = defaultdict(Counter)
    ended = select(CountedCase.outcome, CountedCase.what, func.count())
    ended = ended.where(cases_in(scope, tuple(What), tuple(_OF_ENDED))).group_by(CountedCase.outcome, CountedCase.what)
    for outcome, what, count in session.execute(ended):
        counts[what][_OF_ENDED[outcome]] += count
    standing = standing_of_case(scope).label("standing")
    still_open = select(standing, CountedCase.what, func.count())
    still_open = still_open.where(cases_in(scope, tuple(What), (CaseOutcome.OPEN,)))
    for name, what, count in session.execute(still_open.group_by("standing", CountedCase.what)):
        counts[what][Standing(name)] += count
    return counts


def followed_cases(scope: Scope) -> ColumnElement[bool]:
    """Return the condition that a case puts its infant in the denominator of those who may be lost."""
    is_seen = CountedCase.outcome.in_(_SEEN)
    return cases_in(scope, tuple(What), (*_SEEN, *_UNDONE)) & (is_seen | _is_past_its_date(scope))


def standing_of_infant(scope: Scope) -> ColumnElement[str]:
    """Return the standing that one of `followed_cases` gives its infant. The worst of them is the infant's."""
    return case(
        (_is_lost(scope), Standing.LOST.value),
        (CountedCase.outcome.in_(_UNDONE), Standing.OVERDUE.value),
        else_=Standing.ON_TIME.value,
    )


def count_infants(session: Session, scope: Scope) -> Counter[Standing]:
    """Count the infants who are lost, those who are overdue and not lost, and the others who were seen."""
    infants = func.count(CountedCase.record_id.distinct())
    followed = session.scalars(select(infants).where(followed_cases(scope))).one()
    undone = select(infants, infants.filter(_is_lost(scope))).where(cases_in(scope, tuple(What), _UNDONE))
    overdue, lost = session.execute(undone.where(_is_past_its_date(scope))).one()
    return Counter({Standing.LOST: lost, Standing.OVERDUE: overdue - lost, Standing.ON_TIME: followed - overdue})


def standing_of_exam(session: Session, scope: Scope) -> ColumnElement[str]:
    """Return an exam's standing, by the time that it waited for a reading.

    An unsigned exam is no failure if it was read elsewhere, or is from before its unit signed any exam here.
    """
    return case(
        (CountedExam.wait_minutes <= LIMIT_MINUTES, Standing.ON_TIME.value),
        (CountedExam.wait_minutes > LIMIT_MINUTES, Standing.LATE.value),
        (CountedExam.is_read_elsewhere | ~_is_signed_here(session, scope), Standing.UNKNOWN.value),
        (CountedExam.arrived_at < now() - READING_LIMIT, Standing.OVERDUE.value),
        else_=Standing.NOT_DUE.value,
    )


def count_exams(session: Session, scope: Scope) -> int:
    """Return how many exams count for the time to reading."""
    return session.scalars(select(func.count()).select_from(CountedExam).where(exams_in(session, scope))).one()


def _is_past_its_date(scope: Scope) -> ColumnElement[bool]:
    return (CountedCase.outcome == CaseOutcome.MISSED) | (CountedCase.last_day < scope.today(CountedCase))


def _is_signed_here(session: Session, scope: Scope) -> ColumnElement[bool]:
    """Return the condition that an exam is no older than the first that was signed in its unit."""
    conditions = []
    for unit in scope.todays:
        is_signed = CountedExam.signed_priority.in_(Priority)  # Naming them lets the index find the unit.
        since = session.scalar(select(func.min(CountedExam.day)).where(is_signed, CountedExam.unit == unit))
        if since:
            conditions.append((CountedExam.unit == unit) & (CountedExam.day >= since))
    return or_(false(), *conditions)


def _may_tell_of_hidden(scope: Scope) -> ColumnElement[bool]:
    """Return the condition that a case could tell a blind reader the model's result.

    That result sets what is owed from the exam's day on. Only a first exam's date does not depend on it.
    """
    since = {exam.record_id: exam.day for exam in sorted(scope.hidden, key=lambda exam: exam.day, reverse=True)}
    if not since:
        return false()
    is_later = CountedCase.day >= case(since, value=CountedCase.record_id)
    return CountedCase.record_id.in_(since) & is_later & (CountedCase.what != What.FIRST_EXAM)
