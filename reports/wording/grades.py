"""Grades, ranges and scores in words."""

from collections.abc import Iterable
from enum import Enum
from typing import Any

from reports.wording.plain import in_sentence, sentence
from rop_clinical import (
    AfterLaser,
    Basis,
    Decision,
    Etrop,
    EyeGrades,
    EyeReading,
    EyeResult,
    Grade,
    ImageFindings,
    Plus,
    Severity,
    Sign,
    Stage,
    Vascular,
    Zone,
)
from rop_clinical.plurals import count

IF_TREATED = "If treated, stage, zone and ETROP type do not apply"

_NAMES: dict[type[Enum], dict[Any, str]] = {
    Stage: {stage: f"stage {stage.value}" if stage else "no ROP seen" for stage in Stage},
    Plus: {Plus.NORMAL: "no plus", Plus.PRE_PLUS: "pre-plus", Plus.PLUS: "plus"},
    Zone: {Zone.THREE: "zone III", Zone.TWO: "zone II", Zone.POSTERIOR_TWO: "posterior zone II", Zone.ONE: "zone I"},
    Severity: {severity: severity.value for severity in Severity},
    Sign: {Sign.ABSENT: "not seen", Sign.PRESENT: "present"},
    AfterLaser: {
        AfterLaser.NO_RIDGE: "no ridge found",
        AfterLaser.RIDGE: "signs of ROP seen: active ROP not excluded",
        AfterLaser.MAYBE_UNTREATED: "severe or posterior ROP, possibly untreated",
        AfterLaser.DETACHMENT: "retinal detachment seen",
    },
    Etrop: {
        Etrop.NEITHER: "neither type",
        Etrop.TYPE_2: "type 2",
        Etrop.REFER: "bedside referral",
        Etrop.TYPE_1: "type 1",
    },
    Decision: {
        Decision.RE_IMAGE: "continue screening",
        Decision.BEDSIDE: "examine at the bedside",
        Decision.TREAT: "treat",
        Decision.STOP: "stop screening",
    },
    Basis: {
        Basis.SIGNED: "signed by the reader",
        Basis.EXPERT_LABELLED: "learnt from expert labels",
        Basis.MODEL_LABELLED: "learnt from model-made labels",
        Basis.MEASURED: "measured in the image",
        Basis.NOT_ASSESSED: "not assessed",
    },
}
_ZONE_RANGES = {
    frozenset({Zone.THREE, Zone.TWO}): "Zone II or III",
    frozenset({Zone.THREE, Zone.TWO, Zone.POSTERIOR_TWO}): "Zone II (possibly posterior) or III",
    frozenset({Zone.TWO, Zone.POSTERIOR_TWO}): "Zone II, possibly posterior",
    frozenset({Zone.TWO, Zone.POSTERIOR_TWO, Zone.ONE}): "Zone I or II",
    frozenset({Zone.POSTERIOR_TWO, Zone.ONE}): "Zone I or posterior II",
}


def name_of(value: Enum) -> str:
    """Return the name of a value on any of the clinical scales."""
    return sentence(_NAMES[type(value)][value])


def verdict(grade: Grade[Any]) -> str:
    """Return a grade in words: its estimate or, without one, the range that is left."""
    if not grade.assessed:
        return "Not assessed"
    if grade.estimate is not None:
        return name_of(grade.estimate)
    if _undetermined(grade):
        return "Undetermined"
    if _has_only_a_floor(grade):
        return f"{name_of(grade.ordered[0])} or worse"
    return _ZONE_RANGES.get(grade.possible) or sentence(_listing(grade.ordered, " or "))


def labelled(name: str, grade: Grade[Any]) -> str:
    """Return a grade after its label, such as "Stage: 2" or "Severity: mild"."""
    return f"{name}: {in_sentence(verdict(grade)).removeprefix(f'{name.lower()} ')}"


def not_excluded(grade: Grade[Any]) -> str:
    """Return the worse or other values that a grade leaves possible and its verdict does not name, if any.

    What the model can never assess is left to `not_assessed_notice`.
    """
    verdict_lists_all = grade.estimate is None and not _undetermined(grade) and not _has_only_a_floor(grade)
    if not grade.assessed or verdict_lists_all:
        return ""
    mildest = grade.ordered[0]
    if isinstance(mildest, Sign):
        may_be_present = grade.estimate is not Sign.PRESENT and Sign.PRESENT in grade.possible
        return "Not excluded" if may_be_present else ""
    if grade.candidates == set(Zone):
        return "Not excluded: any zone, including zone I"
    in_verdict = mildest if _has_only_a_floor(grade) else grade.estimate
    others = [value for value in grade.ordered if value is not in_verdict and not _all_clear(value)]
    if not others:
        return ""
    return f"Not excluded: {_listing(others, ', ')}"


def basis(grade: Grade[Any]) -> str:
    """Return what the grade rests on, if it was assessed."""
    return name_of(grade.basis) if grade.assessed else ""


def extent(result: EyeResult | ImageFindings | EyeReading) -> str:
    """Return the clock hours of the ridge, if there are any."""
    if not result.clock_hours:
        return ""
    hours = f"{count(len(result.clock_hours), 'clock hour')} ({_ranges(sorted(result.clock_hours), ', ')})"
    if not isinstance(result, EyeReading) and result.clock_hours_approximate:
        return f"Extent: about {hours}; disc not in view"
    return f"Extent: {hours}"


def grades_in_brief(eye: EyeGrades) -> str:
    """Return the stage, zone and plus on one line, as in "Stage 4A, zone I, plus"."""
    terms = []
    if eye.treated:
        terms.append("laser scars")
    if eye.aggressive.candidates == {Sign.PRESENT}:
        terms.append("aggressive ROP")
    if not eye.stage.assessed and not eye.plus.assessed:
        return sentence(", ".join(terms)) or "Not graded"
    if eye.shows_rop or not terms:
        terms.append(_term("stage", eye.stage) + (eye.substage or ""))
    if eye.shows_rop:
        terms.append(_term("zone", eye.zone))
    terms.append(_term("plus", eye.plus))
    return sentence(", ".join(terms))


def probability(value: float) -> str:
    """Return a probability to two places. It is never 0.00 or 1.00, which would read as certainty."""
    if value < 0.005:
        return "< 0.01"
    if value >= 0.995:
        return "> 0.99"
    return f"{value:.2f}"


def named_probability(what: str, value: float | None) -> str:
    """Return a probability with its name, such as "ROP probability 0.93", if it is known."""
    if value is None:
        return ""
    return sentence(f"{what} probability {probability(value)}".lstrip())


def plus_score(value: float | None) -> str:
    """Return the plus score with its scale, if it is known."""
    if value is None:
        return ""
    return f"Plus score {value:.1f} on the 1-9 scale"


def vascular(value: Vascular | None) -> str:
    """Return the vascular score with its unit, if it is known."""
    if value is None:
        return ""
    return f"Vascular score {value.score:+.1f} SD"


def signs(result: EyeResult | ImageFindings) -> dict[str, Grade[Sign]]:
    """Return the grades of aggressive ROP and of laser scars by their names, if they were assessed."""
    named = {"Aggressive ROP": result.aggressive, "Laser scars": result.laser}
    return {name: sign for name, sign in named.items() if sign.assessed}


def _term(name: str, grade: Grade[Any]) -> str:
    """Return the verdict as it stands in a list. An undetermined grade is named, as in "zone undetermined"."""
    if _undetermined(grade):
        return f"{name} {verdict(grade).lower()}"
    return in_sentence(verdict(grade))


def _all_clear(value: Enum) -> bool:
    return any(value is clear for clear in (Stage.NONE, Plus.NORMAL, Sign.ABSENT, Severity.NORMAL, Etrop.NEITHER))


def _undetermined(grade: Grade[Any]) -> bool:
    return grade.estimate is None and (_all_clear(grade.ordered[0]) or grade.possible == set(Zone))


def _has_only_a_floor(grade: Grade[Any]) -> bool:
    """Whether the range is too long to list, so that the verdict is its mildest value "or worse".

    Stages and zones have short forms of their own.
    """
    named = isinstance(grade.ordered[0], Etrop | Severity)
    return named and grade.estimate is None and len(grade.possible) > 2 and not _undetermined(grade)


def _listing(values: list[Any], separator: str) -> str:
    """List values of one scale: stages in their order, and anything else worst first."""
    if isinstance(values[0], Stage):
        return f"stage {_ranges(values, separator)}"
    return separator.join(_NAMES[type(value)][value] for value in reversed(values))


def _ranges(numbers: Iterable[int], separator: str) -> str:
    """List rising numbers with each run as a range, as in "1-3, 7"."""
    runs: list[list[int]] = []
    for number in map(int, numbers):
        if runs and runs[-1][-1] == number - 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    ranges = []
    for run in runs:
        if len(run) == 1:
            ranges.append(str(run[0]))
        else:
            ranges.append(f"{run[0]}-{run[-1]}")
    return separator.join(ranges)
