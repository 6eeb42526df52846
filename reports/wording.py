"""Findings in plain words, shared by the PDF and the SR so that they say the same."""

from collections.abc import Iterable, Sequence
from enum import Enum
from itertools import groupby
from typing import Any

from reports.report import Report
from reports.subject import one_line
from rop_clinical import (
    AfterLaser,
    Basis,
    Box,
    Etrop,
    ExamResult,
    EyeGrades,
    EyeResult,
    Gap,
    Grade,
    ImageFindings,
    Plus,
    Severity,
    Sign,
    Stage,
    Vascular,
    Zone,
    image_severity,
)

TITLE = "ROP screening report"
LANDMARKS = ("disc", "fovea")  # The classes of box that are anatomy, and no finding.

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
    Basis: {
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
_BOXES = {
    **{f"stage-{stage.value}": f"Stage {stage.value}" for stage in Stage},
    "plus": "Plus disease",
    "disc": "Optic disc",
    "fovea": "Fovea",
    "laser": "Laser scars",
    "ridge": "Ridge",
    "detachment": "Detachment",
}
_GAPS = {
    Gap.TOO_FEW_VIEWS: "take more distinct views",
    Gap.NO_DISC_VIEW: "take a view of the disc",
    Gap.NO_TEMPORAL_VIEW: "take a temporal view",
    Gap.SIDE_UNKNOWN: "label each image right or left",
    Gap.IMAGE_UNSEEN: "send again or retake what was not read",
    Gap.SIDE_CONFLICT: "check which eye was imaged",
}


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def name_of(value: Enum) -> str:
    return sentence(_NAMES[type(value)][value])


def verdict(grade: Grade[Any]) -> str:
    """The estimate or, without one, the range that is left."""
    if not grade.assessed:
        return "Not assessed"
    if grade.estimate is not None:
        return name_of(grade.estimate)
    if _undetermined(grade):
        return "Undetermined"
    if _has_only_a_floor(grade):
        return f"{name_of(grade.ordered[0])} or worse"
    return _ZONE_RANGES.get(grade.possible) or sentence(_listing(grade.ordered, " or "))


def verdict_for(result: EyeResult | ImageFindings, grade: Grade[Any]) -> str:
    """The verdict on one of its grades, which says so if treatment is why there is none."""
    if not result.after_laser or grade.assessed or isinstance(grade.ordered[0], Plus | Sign):
        return verdict(grade)
    return "Treated; not staged" if isinstance(grade.ordered[0], Stage) else "Not given after treatment"


def after_laser(result: EyeResult | ImageFindings) -> str:
    """What a treated eye shows in place of a stage. Finding nothing is no assurance, so that goes unsaid."""
    found = result.after_laser
    return name_of(found) if found and found is not AfterLaser.NO_RIDGE else ""


def not_excluded(grade: Grade[Any]) -> str:
    """What the verdict leaves open and does not itself say."""
    if not grade.assessed or (grade.estimate is None and not _undetermined(grade) and not _has_only_a_floor(grade)):
        return ""
    if isinstance(grade.ordered[0], Sign):
        return "Not excluded" if grade.estimate is not Sign.PRESENT and Sign.PRESENT in grade.possible else ""
    if grade.candidates == set(Zone):
        return "Not excluded: any zone, including zone I"
    said = grade.ordered[0] if _has_only_a_floor(grade) else grade.estimate
    others = [value for value in grade.ordered if value is not said and not _all_clear(value)]
    return f"Not excluded: {_listing(others, ', ')}" if others else ""


def basis(grade: Grade[Any]) -> str:
    return name_of(grade.basis) if grade.assessed else ""


def extent(result: EyeResult | ImageFindings) -> str:
    if not result.clock_hours:
        return ""
    hours = f"{count(len(result.clock_hours), 'clock hour')} ({_ranges(sorted(result.clock_hours), ', ')})"
    return f"Extent: about {hours}; disc not in view" if result.clock_hours_approximate else f"Extent: {hours}"


def grades_in_brief(eye: EyeGrades) -> str:
    """Stage, zone and plus on one line."""
    aggressive = eye.aggressive.candidates == {Sign.PRESENT}
    signs = ["treated"] * eye.treated + ["aggressive ROP"] * aggressive
    if not eye.stage.assessed and not eye.plus.assessed:
        return sentence(", ".join(signs)) or "Not graded"
    grades: dict[str, Grade[Any]] = {
        **({"stage": eye.stage} if eye.shows_rop or not signs else {}),
        **({"zone": eye.zone} if eye.shows_rop else {}),
        "plus": eye.plus,
    }
    words = signs + [
        f"{name} {verdict(grade).lower()}" if _undetermined(grade) else verdict(grade) for name, grade in grades.items()
    ]
    return sentence(", ".join(word[0].lower() + word[1:] for word in words))


def probability(value: float) -> str:
    """Never 0.00 or 1.00, which would read as certainty."""
    return "< 0.01" if value < 0.005 else "> 0.99" if value >= 0.995 else f"{value:.2f}"


def chance(what: str, value: float | None) -> str:
    return "" if value is None else sentence(f"{what} probability {probability(value)}".lstrip())


def rop_chance(result: EyeResult | ImageFindings) -> str:
    """Empty for a treated eye, whose scars and remnants it would count."""
    return "" if result.after_laser else chance("ROP", result.rop_probability)


def plus_score(value: float | None) -> str:
    return "" if value is None else f"Plus score {value:.1f} on the 1-9 scale"


def box_name(box: Box) -> str:
    return _BOXES.get(box.label, box.label)


def named_boxes(image: ImageFindings) -> list[Box]:
    """The surest box of each class, which stands for the rest: an eye may have dozens of laser scars."""
    surest: dict[str, Box] = {}
    for box in sorted(image.boxes, key=lambda box: -box.probability):
        surest.setdefault(box.label, box)
    return list(surest.values())


def vascular(value: Vascular) -> str:
    return f"Vascular score {value.score:+.1f} SD, percentile {min(value.percentile, 99):.0f}"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def views(eye: EyeResult) -> str:
    graded = f"{len(eye.gradable_images)} of {count(len(eye.images), 'image')} graded"
    return f"{graded}, {count(eye.distinct_views, 'distinct view')}"


def retake(eye: EyeResult) -> str:
    return sentence("; ".join(_GAPS[gap] for gap in eye.gaps if gap in _GAPS))


def reasons(exam: ExamResult) -> list[str]:
    """One line for each eye, the most pressing first."""
    by_eye: dict[str, list[str]] = {}
    for reason in exam.reasons:
        by_eye.setdefault(reason.eye, []).append(reason.finding)
    return [f"{eye}: {'; '.join(causes)}" for eye, causes in by_eye.items()]


def status(report: Report) -> str:
    return "WITHDRAWN" if report.withdrawn else report.exam.priority.value.upper()


def replacement(report: Report) -> str:
    """What this report does to an earlier one, if anything."""
    earlier = report.replaces
    if earlier is None:
        return ""
    name = f"revision {earlier.revision}"
    return f"Do not act on {name}: it is withdrawn" if report.withdrawn else f"This report replaces {name}"


def numbered_images(exam: ExamResult) -> dict[str, str]:
    """The short name of each image, by its source: R1 is the right eye's worst."""
    return {
        image.source: f"{eye.laterality or 'U'}{number}"
        for eye in exam.eyes
        for number, image in enumerate(eye.images, 1)
    }


def key_image(eye: EyeResult) -> ImageFindings:
    """The image that stands for the eye."""
    return key_among(eye.images)


def key_among(worst_first: Sequence[ImageFindings]) -> ImageFindings:
    worst = worst_first[0]
    if image_severity(worst).estimate is Severity.SEMI_URGENT:  # Plus has no outline to show, and a ridge has.
        return next((other for other in worst_first if other.shows_rop), worst)
    return worst


def image_label(report: Report, image: ImageFindings) -> str:
    source = report.image(image)
    return one_line(source.label or (source.reference.sop_instance_uid if source.reference else image.source))


def _all_clear(value: Enum) -> bool:
    return any(value is clear for clear in (Stage.NONE, Plus.NORMAL, Sign.ABSENT, Severity.NORMAL, Etrop.NEITHER))


def _undetermined(grade: Grade[Any]) -> bool:
    return grade.estimate is None and (_all_clear(grade.ordered[0]) or grade.possible == set(Zone))


def _has_only_a_floor(grade: Grade[Any]) -> bool:
    """A range too long to list in a verdict. Stages and zones have short forms of their own."""
    named = isinstance(grade.ordered[0], Etrop | Severity)
    return named and grade.estimate is None and len(grade.possible) > 2 and not _undetermined(grade)


def _listing(values: list[Any], separator: str) -> str:
    """Stages in their order, and anything else worst first."""
    if isinstance(values[0], Stage):
        return f"stage {_ranges(values, separator)}"
    return separator.join(_NAMES[type(value)][value] for value in reversed(values))


def _ranges(numbers: Iterable[int], separator: str) -> str:
    runs = ([int(n) for _, n in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    return separator.join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
