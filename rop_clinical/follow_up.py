"""When an infant is next examined: after an exam, a reading or a treatment."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, timedelta
from enum import StrEnum
from itertools import product

from rop_clinical.advice import AdviceTable
from rop_clinical.ages import Age
from rop_clinical.eye import eye_name
from rop_clinical.grades import Etrop, Laterality, Plus, Priority, Stage, Zone
from rop_clinical.guidelines import longest_interval
from rop_clinical.reading import Decision, EyeReading, Reading
from rop_clinical.triage import ExamResult

_WEEK = 7
_DAYS_BY_PRIORITY = {Priority.URGENT: 0, Priority.INCOMPLETE: 1}
_AFTER_INJECTION = Age.of(65)
_EARLIEST_BIRTH = Age.of(22)
_EARLIEST_INJECTION = Age.of(30)


class TreatmentKind(StrEnum):
    LASER = "laser"
    INJECTION = "injection"
    OPERATION = "operation"


@dataclass(frozen=True)
class Treatment:
    kind: TreatmentKind
    side: Laterality
    on: date

    @property
    def text(self) -> str:
        """Without the eye."""
        return f"treated by {self.kind} on {self.on}"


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


def next_exam_date(exam: ExamResult, day: date, table: AdviceTable, reading: Reading | None = None) -> date | None:
    """The reader's date, or none if they stop screening. Otherwise by priority and the site's table, from `day`."""
    if reading and reading.decision is Decision.STOP:
        return None
    if reading and reading.next_exam:
        return reading.next_exam
    if reading:
        priority = reading.priority
        findings = [_findings(eye) for eye in reading.eyes.values() if eye.assessable]
    else:
        priority = exam.priority
        ranges = (product(eye.zone.candidates, eye.stage.candidates, eye.plus.candidates) for eye in exam.eyes)
        findings = [found for possible in ranges for found in possible]
    by_table = [days for found in findings for days in _site_days(table, *found)]
    return day + timedelta(days=min([_DAYS_BY_PRIORITY.get(priority, _WEEK), *by_table]))


def reading_warnings(
    reading: Reading, exam_date: date, table: AdviceTable, follow_until: date | None = None
) -> list[str]:
    """What a reader should confirm before signing. `follow_until` is what `follow_up_until` gives."""
    warnings = []
    for side in Laterality:
        eye = reading.eyes[side]
        if eye.etrop is Etrop.TYPE_1 and reading.decision is not Decision.TREAT:
            warnings.append(f"{eye_name(side)}: type 1 ROP is treated within 72 hours, and the decision is not to.")
        elif eye.etrop is Etrop.REFER and reading.decision is Decision.RE_IMAGE:
            warnings.append(f"{eye_name(side)}: these findings call for a bedside examination.")
        elif reading.decision is Decision.STOP and (
            eye.priority is not Priority.ROUTINE or eye.incomplete_vascularisation
        ):
            warnings.append(f"{eye_name(side)}: screening would stop, though this eye is not shown to be clear.")
    if reading.decision is Decision.STOP:
        if follow_until and exam_date < follow_until:
            warnings.append(f"After an injection, follow-up runs until at least {follow_until}.")
    elif reading.next_exam:
        latest = exam_date + timedelta(days=min(_allowed_days(eye, table) for eye in reading.eyes.values()))
        if reading.next_exam > latest:
            warnings.append(f"The next examination is later than the guideline allows for these findings: {latest}.")
        if reading.next_exam < exam_date:
            warnings.append(f"The next examination is dated before this one, of {exam_date}.")
    return warnings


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
