"""When an infant is next examined: after an exam, a reading or a treatment."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from datetime import date, timedelta
from enum import StrEnum
from itertools import product

from rop_clinical.ages import Age
from rop_clinical.assessment.eye import eye_name
from rop_clinical.assessment.triage import ExamResult
from rop_clinical.follow_up.advice import AdviceTable
from rop_clinical.follow_up.guidelines import longest_interval
from rop_clinical.follow_up.reading import Decision, EyeReading, Reading
from rop_clinical.grades import Etrop, Laterality, Plus, Priority, Stage, Zone, rank

_WEEK = 7
_DAYS_BY_PRIORITY = {Priority.URGENT: 0, Priority.INCOMPLETE: 1}
_WITHOUT_TREATMENT = (Decision.RE_IMAGE, Decision.STOP)
_LEAST_PRESSING_FIRST = (Decision.STOP, Decision.RE_IMAGE, Decision.BEDSIDE, Decision.TREAT)
_AFTER_INJECTION = Age.of(65)
_EARLIEST_BIRTH = Age.of(22)
_EARLIEST_INJECTION = Age.of(30)


class TreatmentKind(StrEnum):
    LASER = "laser"
    INJECTION = "injection"
    OPERATION = "operation"


@dataclass(frozen=True, kw_only=True)
class TreatmentDetails:
    """How one eye was treated, in the words of whoever recorded it. Any of them may be empty."""

    drug: str = ""
    dose: str = ""  # With its unit.
    laser: str = ""  # Such as the kind of laser, its power and the number of burns.
    operator: str = ""
    complication: str = ""

    @property
    def text(self) -> str:
        """Such as "ranibizumab 0.2 mg; by Dr Example; complication: vitreous haemorrhage"."""
        parts = [f"{self.drug} {self.dose}".strip(), self.laser]
        if self.operator:
            parts.append(f"by {self.operator}")
        if self.complication:
            parts.append(f"complication: {self.complication}")
        return "; ".join(part for part in parts if part)

    def amended_by(self, later: "TreatmentDetails") -> "TreatmentDetails":
        """These details, with whatever a later entry of the same treatment adds or corrects."""
        given = {name: words for name, words in asdict(later).items() if words}
        return replace(self, **given)


@dataclass(frozen=True)
class Treatment:
    kind: TreatmentKind
    side: Laterality
    on: date
    details: TreatmentDetails = TreatmentDetails()

    @property
    def text(self) -> str:
        """Without the eye."""
        return f"treated by {self.kind} on {self.on}"


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What an ophthalmologist has decided, without the grades."""

    decision: Decision
    priority: Priority
    next_exam: date | None  # Their own date.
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


def after_treatment_due(treatment: Treatment) -> date:
    """The last day for the first check: three days after an injection, otherwise a week."""
    return treatment.on + timedelta(days=3 if treatment.kind is TreatmentKind.INJECTION else _WEEK)


def follow_up_until(treatments: Iterable[Treatment], born: date | None, gestation: Age | None) -> date | None:
    """After an injection, the day of 65 weeks' postmenstrual age. Unknown birth data give the latest it can be."""
    injections = [treatment for treatment in treatments if treatment.kind is TreatmentKind.INJECTION]
    if not injections:
        return None
    if born:
        day, age = born, gestation or _EARLIEST_BIRTH
    else:
        day, age = min(injection.on for injection in injections), _EARLIEST_INJECTION
    return max(day + timedelta(days=_AFTER_INJECTION.days - age.days), *map(after_treatment_due, injections))


def days_to_next_exam(exam: ExamResult, priority: Priority, table: AdviceTable) -> int:
    """For an unsigned exam: the days that this priority allows, or fewer if the site's table says so."""
    days = [_DAYS_BY_PRIORITY.get(priority, _WEEK)]
    for eye in exam.eyes:
        for findings in product(eye.zone.candidates, eye.stage.candidates, eye.plus.candidates):
            days += _site_days(table, *findings)
    return min(days)


def plan_of(reading: Reading, table: AdviceTable) -> Plan:
    """What a reading orders.

    It says why an eye is not to be treated after all if it finds that eye short of type 1, has a comment, and decides
    that screening goes on by photographs or ends.
    """
    days = [_DAYS_BY_PRIORITY.get(reading.priority, _WEEK)]
    for eye in reading.eyes.values():
        if eye.assessable:
            days += _site_days(table, *_findings(eye))
        else:
            days.append(_DAYS_BY_PRIORITY[Priority.INCOMPLETE])
    gives_reason = bool(reading.comment.strip()) and reading.decision in _WITHOUT_TREATMENT
    milder = [side for side, eye in reading.eyes.items() if eye.assessable and eye.etrop is not Etrop.TYPE_1]
    return Plan(
        decision=reading.decision,
        priority=reading.priority,
        next_exam=None if reading.decision is Decision.STOP else reading.next_exam,
        days=min(days),
        treat_within={side: _days_to_treat(reading.eyes[side].aggressive) for side in reading.eyes_to_treat},
        not_to_treat=frozenset(milder if gives_reason else ()),
    )


def plan_without_grades(
    decision: Decision, next_exam: date | None, eyes: Collection[Laterality], *, aggressive: bool, gives_reason: bool
) -> Plan:
    """What was decided at an examination that was not read here. `eyes` are those to treat, or not to after all."""
    to_treat = eyes if decision is Decision.TREAT else ()
    return Plan(
        decision=decision,
        priority=decision.least_priority,
        next_exam=next_exam,
        days=_WEEK,
        treat_within=dict.fromkeys(to_treat, _days_to_treat(aggressive)),
        not_to_treat=frozenset(eyes if gives_reason and decision in _WITHOUT_TREATMENT else ()),
    )


def reading_warnings(reading: Reading, exam_date: date, today: date, table: AdviceTable) -> list[str]:
    """What the guideline and the calendar have against a reading, for the reader to confirm before signing."""
    warnings = []
    for side in Laterality:
        eye = reading.eyes[side]
        if eye.etrop is Etrop.TYPE_1 and reading.decision is not Decision.TREAT:
            warnings.append(f"{eye_name(side)}: type 1 ROP is treated within 72 hours, and the decision is not to.")
        elif eye.etrop is Etrop.TYPE_1 and side not in reading.eyes_to_treat:
            warnings.append(f"{eye_name(side)}: type 1 ROP is treated within 72 hours, and this eye is left out.")
        elif eye.etrop is Etrop.REFER and reading.decision is Decision.RE_IMAGE:
            warnings.append(f"{eye_name(side)}: these findings call for a bedside examination.")
        elif reading.decision is Decision.STOP:
            warnings += _against_stopping(side, eye)
    if reading.next_exam and reading.decision is not Decision.STOP:
        warnings += _against_the_date(reading, reading.next_exam, exam_date, today, table)
    return warnings


def _against_stopping(side: Laterality, eye: EyeReading) -> Iterator[str]:
    though = f"{eye_name(side)}: screening would stop, though"
    if eye.priority is not Priority.ROUTINE or eye.incomplete_vascularisation:
        yield f"{though} this eye is not shown to be clear."
    elif eye.zone not in (None, Zone.THREE):
        yield f"{though} the vessels have not reached zone III."
    elif eye.persistent_avascular_retina:
        yield f"{though} this eye has persistent avascular retina."


def _against_the_date(reading: Reading, day: date, exam_date: date, today: date, table: AdviceTable) -> Iterator[str]:
    if day < exam_date:
        yield f"The next examination is dated before this one, of {exam_date}."
    elif day < today:
        yield f"The next date, {day}, is past, so the infant will be overdue at once."
    if reading.decision is Decision.TREAT:
        days = min(_days_to_treat(reading.eyes[side].aggressive) for side in reading.eyes_to_treat)
        deadline = exam_date + timedelta(days=days)
        if day > deadline:
            yield f"The date is after the deadline for treatment, {deadline}. The treatment will be due by then."
        return
    latest = exam_date + timedelta(days=min(_allowed_days(eye, table) for eye in reading.eyes.values()))
    if day > latest:
        yield f"The next examination is later than the guideline allows for these findings: {latest}."


def _days_to_treat(is_aggressive: bool) -> int:
    """Type 1 ROP is treated within 72 hours, and aggressive ROP within 48."""
    return 2 if is_aggressive else 3


def _allowed_days(eye: EyeReading, table: AdviceTable) -> int:
    if not eye.assessable:
        return _DAYS_BY_PRIORITY[Priority.INCOMPLETE]
    days = _site_days(table, *_findings(eye))
    if eye.aggressive or eye.reactivation:
        days.append(_WEEK)
    if table.preset or not days:
        days.append(longest_interval(table.preset, *_findings(eye), regressing=eye.regression))
    return min(days)


def _findings(eye: EyeReading) -> tuple[Zone, Stage, Plus]:
    """Vessels whose end was not seen count as ending in zone II."""
    return eye.zone or Zone.TWO, eye.stage or Stage.NONE, eye.plus or Plus.NORMAL


def _site_days(table: AdviceTable, zone: Zone, stage: Stage, plus: Plus) -> list[int]:
    rows = (row for row in table.follow_up if zone in row.zone and stage in row.stage and plus in row.plus)
    return [row.days for row in rows if row.days is not None]
