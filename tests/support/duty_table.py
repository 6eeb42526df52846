"""The table of duties, written a second time and apart from the product, for tests to compare the product with.

The table does not say which of two examinations on one day came first. So it gives two answers: what is certainly owed,
and what may be.
"""

from dataclasses import dataclass, field
from datetime import date, timedelta

WEEK = timedelta(days=7)


@dataclass(eq=False)
class Order:
    """What an ophthalmologist decided."""

    decision: str
    eyes: str = "RL"  # To treat, or not to after all.
    says_why_not: bool = False
    signed_for: object = None
    step: int = 0
    not_to_treat: str = ""  # Those of its eyes for which it counts as a reason.
    is_at_bedside: bool = False

    def answers(self, treat):
        return self.is_at_bedside or self.step > treat.step


@dataclass(eq=False)
class Visit:
    """An exam by photographs or at the bedside."""

    day: date
    step: int
    is_at_bedside: bool = False
    is_urgent: bool = False
    is_doubted: bool = False
    may_be_twins: bool = False
    is_timed_by_arrival: bool = False  # Its camera's clock was wrong.
    orders: list = field(default_factory=list)


@dataclass(eq=False)
class Treatment:
    kind: str
    eye: str
    day: date
    step: int


def _answers(treatment, visit):
    if visit.may_be_twins:
        return False
    if visit.is_timed_by_arrival and treatment.day == visit.day:
        return treatment.step > visit.step
    return treatment.day >= visit.day


class Table:
    """The duties of one record, whose infants are `ids`. A duty is (what, eye, date)."""

    def __init__(self, ids, visits, treatments):
        self.ids = ids
        self.visits = visits
        self.treatments = treatments

    def certain(self):
        return self._duties(lambda later, visit: later.day >= visit.day)

    def possible(self):
        return self._duties(lambda later, visit: later.day > visit.day)

    def own_order(self, visit):
        """The last one that was given for this infant."""
        return next((order for order in reversed(visit.orders) if order.signed_for in self.ids), None)

    def _duties(self, is_after):
        trusted = [visit for visit in self.visits if not visit.is_doubted]
        duties = set()
        for visit in self.visits:
            later = [other for other in trusted if other is not visit and is_after(other, visit)]
            if visit.is_doubted:
                later = []
            treated = {treatment.eye for treatment in self.treatments if _answers(treatment, visit)}
            duties.update(self._left_open(visit, later, treated))
        for treatment in self.treatments:
            if not any(visit.day > treatment.day for visit in trusted):
                wait = timedelta(days=3) if treatment.kind == "injection" else WEEK
                duties.add(("check", treatment.eye, treatment.day + wait))
        return duties

    def _left_open(self, visit, later, treated):
        """The duties that a visit opens, and that neither the later visits nor the treated eyes end."""
        later_orders = list(filter(None, map(self.own_order, later)))
        was_seen = treated or any(other.is_at_bedside for other in later)
        own = self.own_order(visit)
        if own is None and visit.is_urgent and not (was_seen or later_orders):
            yield "bedside", None, visit.day
        if own is None and not visit.is_urgent and not later:
            yield "exam", None, visit.day + WEEK
        for order in {own, *visit.orders[-1:]} - {None}:
            if order.decision == "treat":
                excused = {eye for other in later_orders if other.answers(order) for eye in other.not_to_treat}
                yield from (("treatment", eye, visit.day) for eye in set(order.eyes) - treated - excused)
            elif order.decision == "bedside":
                if not was_seen:
                    yield "bedside", None, visit.day + timedelta(days=1)
            elif not later and not (order is own and self.ends_screening(visit)):
                yield "exam", None, visit.day + WEEK

    def ends_screening(self, visit):
        """These infants are too young for screening to end after an injection."""
        own = self.own_order(visit)
        was_injected = any(treatment.kind == "injection" for treatment in self.treatments)
        return own is not None and own.decision == "stop" and not visit.is_doubted and not was_injected
