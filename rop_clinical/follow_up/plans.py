"""What is to happen after an exam or a reading: the days to the next exam, and the eyes to treat."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import date
from itertools import product

from rop_clinical.assessment.triage import ExamResult
from rop_clinical.follow_up.advice import AdviceTable
from rop_clinical.follow_up.reading import Decision, EyeReading, Reading
from rop_clinical.grades import Etrop, Laterality, Plus, Priority, Stage, Zone, rank

WEEK = 7
DAYS_BY_PRIORITY = {Priority.URGENT: 0, Priority.INCOMPLETE: 1}
_WITHOUT_TREATMENT = (Decision.RE_IMAGE, Decision.STOP)
_LEAST_PRESSING_FIRST = (Decision.STOP, Decision.RE_IMAGE, Decision.BEDSIDE, Decision.TREAT)


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What an ophthalmologist has decided, without the grades."""

    decision: Decision
    priority: Priority
    next_exam: date | None  # The date that they set, if they set one.
    days: int  # To the next exam by the rules, if they gave no date.
    treat_within: Mapping[Laterality, int]  # The eyes to treat, each with the days to its deadline.
    not_to_treat: frozenset[Laterality]  # The eyes for which they say why an earlier "treat" no longer holds.

    @property
    def urgency(self) -> tuple[int, int]:
        """A key by which the more pressing of two plans is the greater."""
        return rank(self.priority), _LEAST_PRESSING_FIRST.index(self.decision)

    def agrees_with(self, other: "Plan") -> bool:
        """Whether both give the same priority and decision, and treat the same eyes. Their dates may differ."""
        return self.urgency == other.urgency and set(self.treat_within) == set(other.treat_within)

    def asks_for_more_than(self, other: "Plan") -> bool:
        """Whether its priority or its decision is more pressing, or it may want anything done sooner than the other."""
        if any(ours > theirs for ours, theirs in zip(self.urgency, other.urgency, strict=True)):
            return True
        for side, days in self.treat_within.items():
            if side not in other.treat_within or days < other.treat_within[side]:
                return True
        if self.urgency != other.urgency and other.decision in (Decision.BEDSIDE, Decision.TREAT):
            return False
        if self.next_exam and other.next_exam:
            return self.next_exam < other.next_exam
        return self.next_exam != other.next_exam or self.days < other.days


def days_to_next_exam(exam: ExamResult, priority: Priority, table: AdviceTable) -> int:
    """Return the days from an unsigned exam to the next: what its priority allows, or the site's table if fewer."""
    days = [DAYS_BY_PRIORITY.get(priority, WEEK)]
    for eye in exam.eyes:
        for zone, stage, plus in product(eye.zone.candidates, eye.stage.candidates, eye.plus.candidates):
            days += days_in_table(table, zone, stage, plus)
    return min(days)


def plan_of(reading: Reading, table: AdviceTable) -> Plan:
    """Return what a reading orders."""
    days = [DAYS_BY_PRIORITY.get(reading.priority, WEEK)]
    for eye in reading.eyes.values():
        if eye.assessable:
            days += days_in_table(table, *zone_stage_and_plus(eye))
        else:
            days.append(DAYS_BY_PRIORITY[Priority.INCOMPLETE])
    next_exam = None if reading.decision is Decision.STOP else reading.next_exam
    return Plan(
        decision=reading.decision,
        priority=reading.priority,
        next_exam=next_exam,
        days=min(days),
        treat_within={side: days_to_treat(reading.eyes[side].aggressive) for side in reading.eyes_to_treat},
        not_to_treat=_eyes_not_to_treat(reading),
    )


def plan_without_grades(
    decision: Decision, next_exam: date | None, eyes: Collection[Laterality], *, aggressive: bool, gives_reason: bool
) -> Plan:
    """Return what was decided at an examination that was not read here.

    `eyes` are those to treat or, with a reason and another decision, those that need no treatment after all.
    """
    to_treat = eyes if decision is Decision.TREAT else ()
    not_to_treat = eyes if gives_reason and decision in _WITHOUT_TREATMENT else ()
    return Plan(
        decision=decision,
        priority=decision.least_priority,
        next_exam=next_exam,
        days=WEEK,
        treat_within=dict.fromkeys(to_treat, days_to_treat(aggressive)),
        not_to_treat=frozenset(not_to_treat),
    )


def days_to_treat(is_aggressive: bool) -> int:
    """Return the days to the deadline. Type 1 ROP is treated within 72 hours, and aggressive ROP within 48."""
    return 2 if is_aggressive else 3


def zone_stage_and_plus(eye: EyeReading) -> tuple[Zone, Stage, Plus]:
    """Return the findings by which an interval is looked up. Vessels whose end was not seen count as zone II."""
    return eye.zone or Zone.TWO, eye.stage or Stage.NONE, eye.plus or Plus.NORMAL


def days_in_table(table: AdviceTable, zone: Zone, stage: Stage, plus: Plus) -> list[int]:
    """Return the interval of each row of the site's table that covers these findings."""
    rows = (row for row in table.follow_up if zone in row.zone and stage in row.stage and plus in row.plus)
    return [row.days for row in rows if row.days is not None]


def _eyes_not_to_treat(reading: Reading) -> frozenset[Laterality]:
    """Return the eyes for which a reading says why an earlier "treat" no longer holds.

    It must find the eye short of type 1, have a comment, and decide that screening goes on by photographs or ends.
    """
    if not reading.comment.strip() or reading.decision not in _WITHOUT_TREATMENT:
        return frozenset()
    return frozenset(side for side, eye in reading.eyes.items() if eye.assessable and eye.etrop is not Etrop.TYPE_1)
