"""The warnings that a reader must confirm before signing a reading that departs from the guideline."""

from collections.abc import Iterator
from datetime import date, timedelta

from rop_clinical.assessment.eye import eye_name
from rop_clinical.follow_up.advice import AdviceTable
from rop_clinical.follow_up.guidelines import longest_interval
from rop_clinical.follow_up.plans import DAYS_BY_PRIORITY, WEEK, days_in_table, days_to_treat, zone_stage_and_plus
from rop_clinical.follow_up.reading import Decision, EyeReading, Reading
from rop_clinical.grades import Etrop, Laterality, Priority, Zone


def reading_warnings(reading: Reading, exam_date: date, today: date, table: AdviceTable) -> list[str]:
    """Return what the guideline and the calendar have against a reading."""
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
        days = min(days_to_treat(reading.eyes[side].aggressive) for side in reading.eyes_to_treat)
        deadline = exam_date + timedelta(days=days)
        if day > deadline:
            yield f"The date is after the deadline for treatment, {deadline}. The treatment will be due by then."
        return
    latest = exam_date + timedelta(days=min(_allowed_days(eye, table) for eye in reading.eyes.values()))
    if day > latest:
        yield f"The next examination is later than the guideline allows for these findings: {latest}."


def _allowed_days(eye: EyeReading, table: AdviceTable) -> int:
    """Return the most days that the site's table and its guideline allow before this eye is examined again."""
    if not eye.assessable:
        return DAYS_BY_PRIORITY[Priority.INCOMPLETE]
    days = days_in_table(table, *zone_stage_and_plus(eye))
    if eye.aggressive or eye.reactivation:
        days.append(WEEK)
    if table.preset or not days:
        days.append(longest_interval(table.preset, *zone_stage_and_plus(eye), regressing=eye.regression))
    return min(days)
