"""The functions that the programme's templates use to word and colour its figures."""

from rop_clinical import Plus, Priority, Stage, rank
from rop_clinical.record import Case, CaseOutcome, What
from rop_worker.records.figures.measures import Counts, MeasureLine, Standing

_Grade = Priority | Stage | Plus


def percent(part: int, whole: int) -> str:
    """Return a share as a whole percentage. Rounding never makes a failure vanish, as 0% or 100% would."""
    if not whole:
        return "\N{EN DASH}"
    share = 100 * part / whole
    if 0 < share < 1:
        return "<1%"
    if 99 < share < 100:
        return ">99%"
    return f"{share:.0f}%"


def agreement_style(by_model: _Grade | None, by_reader: _Grade, count: int) -> str:
    """Return the CSS class of a cell in the table of the model against the readers."""
    if not count:
        return "quiet"
    if by_model == by_reader:
        return "same"
    if by_model is not None and rank(by_model) < rank(by_reader):
        return "missed"
    return ""


def outcome_style(line: MeasureLine) -> str:
    """Return the CSS class of the badge that names an infant's line of a measure."""
    if line.counts is Counts.FAILED:
        return "urgent"
    if Standing.OVERDUE in line.standings:
        return "review"
    if line.counts is Counts.MET:
        return "routine"
    return "quiet"


def what_happened(case: Case) -> str:
    """Say what came of a visit or a treatment that was owed."""
    if case.outcome == CaseOutcome.UNKNOWN and case.what == What.BEDSIDE:
        return "Photographed again first"
    if not case.ended_on:
        return "Still owed"
    if case.outcome in (CaseOutcome.MISSED, CaseOutcome.EXCUSED):
        return f"Ended undone on {case.ended_on}"
    if case.what == What.TREATMENT:
        return f"Treated on {case.ended_on}"
    return f"Seen on {case.ended_on}"
