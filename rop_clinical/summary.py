"""An exam's result as plain JSON values: the documented shape of `rop grade --json`."""

from datetime import datetime
from typing import Any

from rop_clinical.assessment.eye import EyeResult, Gap
from rop_clinical.assessment.findings import ImageFindings, Point
from rop_clinical.assessment.severity import image_severity
from rop_clinical.assessment.triage import ExamResult, not_assessed_notice
from rop_clinical.assessment.vessel_scale import Vascular
from rop_clinical.follow_up.history import EyeGrades, Visit
from rop_clinical.grades import (
    Basis,
    Grade,
    Laterality,
    Plus,
    Priority,
    Severity,
    Sign,
    Stage,
    T,
    Zone,
    not_assessed,
    rank,
)


def summarise(exam: ExamResult) -> dict[str, Any]:
    """Return the result as JSON values. This is format 1, to which keys are only ever added."""
    return {
        "priority": exam.priority.value,
        "advice": exam.advice,
        "guideline": exam.guideline,
        "reasons": [reason.text for reason in exam.reasons],
        "severity": _grade(exam.severity),
        "not_graded": {refusal.value: count for refusal, count in exam.refusals.items()},
        "not_assessed": not_assessed_notice(exam),
        "eyes": [_eye(eye) for eye in exam.eyes],
    }


def read_visit(summary: dict[str, Any], when: datetime, model_version: str) -> Visit:
    """Return the visit in what `summarise` gave. A stored result lacks any key that was added after it."""
    eyes = (
        EyeGrades(
            laterality=eye["laterality"] and Laterality(eye["laterality"]),
            stage=read_grade(Stage, eye["stage"]),
            zone=read_grade(Zone, eye["zone"]),
            plus=read_grade(Plus, eye["plus"]),
            aggressive=read_grade(Sign, eye["aggressive"]) if "aggressive" in eye else not_assessed(Sign),
            severity=read_grade(Severity, eye["severity"]),
            vascular=eye["vascular"] and Vascular(**eye["vascular"]),
            plus_score=eye.get("plus_score"),
            treated=eye.get("treated", False),
            side_disputed=eye.get("side_disputed", Gap.SIDE_CONFLICT in eye["gaps"]),
        )
        for eye in summary["eyes"]
    )
    return Visit(when, model_version, Priority(summary["priority"]), tuple(eyes))


def read_grade(scale: type[T], grade: dict[str, Any]) -> Grade[T]:
    """Return a grade from its JSON, whose "possible" also lists the values that the model cannot assess."""
    estimate = None if grade["estimate"] is None else scale(grade["estimate"])
    unassessed = frozenset(map(scale, grade.get("unassessed", ())))
    possible = frozenset(map(scale, grade["possible"])) - unassessed
    return Grade(estimate, possible, Basis(grade["basis"]), unassessed)


def _grade(grade: Grade[Any]) -> dict[str, Any]:
    estimate = None if grade.estimate is None else grade.estimate.value
    return {
        "estimate": estimate,
        "possible": [value.value for value in sorted(grade.not_ruled_out, key=rank)],
        "unassessed": [value.value for value in sorted(grade.unassessed, key=rank)],
        "basis": grade.basis.value,
    }


def _vascular(vascular: Vascular | None) -> dict[str, float] | None:
    if vascular is None:
        return None
    return {"score": vascular.score, "percentile": vascular.percentile}


def _signs(result: EyeResult | ImageFindings) -> dict[str, Any]:
    return {
        "aggressive": _grade(result.aggressive),
        "laser": _grade(result.laser),
        "possible_laser": result.possible_laser,
        "treated": result.after_laser is not None,
        "after_laser": result.after_laser and result.after_laser.value,
        "aggressive_probability": result.aggressive_probability,
        "laser_probability": result.laser_probability,
        "plus_probability": result.plus_probability,
        "plus_score": result.plus_score,
    }


def _eye(eye: EyeResult) -> dict[str, Any]:
    return {
        "laterality": eye.laterality and eye.laterality.value,
        "stage": _grade(eye.stage),
        "plus": _grade(eye.plus),
        "zone": _grade(eye.zone),
        "severity": _grade(eye.severity),
        "etrop": _grade(eye.etrop),
        **_signs(eye),
        "rop_probability": eye.rop_probability,
        "vascular": _vascular(eye.vascular),
        "clock_hours": sorted(eye.clock_hours),
        "clock_hours_approximate": eye.clock_hours_approximate,
        "distinct_views": eye.distinct_views,
        "map": _map(eye),
        "side_disputed": eye.side_disputed,
        "gaps": [gap.value for gap in eye.gaps],
        "images": [_image(image) for image in eye.images],
    }


def _map(eye: EyeResult) -> dict[str, Any]:
    left_out = [image.source for image in eye.left_out]
    if eye.map is None:
        return {"placed": [], "left_out": left_out, "reach": {}, "vascular": None}
    return {
        "placed": [view.source for view in eye.map.placed],
        "left_out": left_out,
        "reach": {quadrant.value: reach for quadrant, reach in eye.map.reach.items()},
        "vascular": _vascular(eye.map.vascular),
    }


def _image(image: ImageFindings) -> dict[str, Any]:
    outcome = image.outcome.value if image.outcome else "graded"
    return {
        "source": image.source,
        "gradable": image.gradable,
        "refusal": image.refusal and image.refusal.value,
        "outcome": outcome,
        "reason": image.refusal and image.refusal.text,
        "quality": image.quality,
        "unseen": [_outline(outline) for outline in image.unseen],
        "retake": image.retake and image.retake.value,
        "rop_probability": image.rop_probability,
        "stage": _grade(image.stage),
        "plus": _grade(image.plus),
        "zone": _grade(image.zone),
        "severity": _grade(image_severity(image)),
        **_signs(image),
        "vascular": _vascular(image.vascular),
        "clock_hours": sorted(image.clock_hours),
        "clock_hours_approximate": image.clock_hours_approximate,
        "boxes": [
            {"label": box.label, "probability": box.probability, "edges": [*box.top_left, *box.bottom_right]}
            for box in image.boxes
        ],
        "disc": image.disc and {"centre": list(image.disc.centre), "radius": image.disc.radius},
        "fovea": image.fovea and list(image.fovea),
        "implied_laterality": image.implied_laterality and image.implied_laterality.value,
    }


def _outline(points: tuple[Point, ...]) -> list[list[float]]:
    return [list(point) for point in points]
