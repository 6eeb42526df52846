"""An exam's result as plain JSON values: the documented shape of `rop grade --json`."""

from datetime import datetime
from typing import Any

from rop_clinical.eye import EyeResult
from rop_clinical.findings import ImageFindings, Vascular
from rop_clinical.grades import Basis, Grade, Laterality, Plus, Priority, Sign, Stage, T, Zone, not_assessed
from rop_clinical.history import EyeGrades, Visit
from rop_clinical.severity import image_severity
from rop_clinical.triage import ExamResult


def summarise(exam: ExamResult) -> dict[str, Any]:
    return {
        "priority": exam.priority.value,
        "advice": exam.advice,
        "guideline": exam.guideline,
        "reasons": [reason.text for reason in exam.reasons],
        "severity": _grade(exam.severity),
        "eyes": [_eye(eye) for eye in exam.eyes],
    }


def read_visit(summary: dict[str, Any], when: datetime, model_version: str) -> Visit:
    """From what `summarise` gave. A stored result may lack the keys for aggressive ROP, treatment and plus score."""
    eyes = (
        EyeGrades(
            eye["laterality"] and Laterality(eye["laterality"]),
            _read_grade(Stage, eye["stage"]),
            _read_grade(Zone, eye["zone"]),
            _read_grade(Plus, eye["plus"]),
            eye["vascular"] and Vascular(**eye["vascular"]),
            _read_grade(Sign, eye["aggressive"]) if "aggressive" in eye else not_assessed(Sign),
            eye.get("treated", False),
            eye.get("plus_score"),
        )
        for eye in summary["eyes"]
    )
    return Visit(when, model_version, Priority(summary["priority"]), tuple(eyes))


def _read_grade(scale: type[T], grade: dict[str, Any]) -> Grade[T]:
    estimate = None if grade["estimate"] is None else scale(grade["estimate"])
    return Grade(estimate, frozenset(map(scale, grade["possible"])), Basis(grade["basis"]))


def _grade(grade: Grade[Any]) -> dict[str, Any]:
    return {
        "estimate": None if grade.estimate is None else grade.estimate.value,
        "possible": [value.value for value in grade.ordered],
        "basis": grade.basis.value,
    }


def _vascular(vascular: Vascular | None) -> dict[str, float] | None:
    return None if vascular is None else {"score": vascular.score, "percentile": vascular.percentile}


def _signs(result: EyeResult | ImageFindings) -> dict[str, Any]:
    return {
        "aggressive": _grade(result.aggressive),
        "laser": _grade(result.laser),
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
        "gaps": [gap.value for gap in eye.gaps],
        "images": [_image(image) for image in eye.images],
    }


def _image(image: ImageFindings) -> dict[str, Any]:
    return {
        "source": image.source,
        "gradable": image.gradable,
        "refusal": image.refusal and image.refusal.value,
        "reason": image.refusal and image.refusal.text,
        "quality": image.quality,
        "rop_probability": image.rop_probability,
        "stage": _grade(image.stage),
        "plus": _grade(image.plus),
        "zone": _grade(image.zone),
        "severity": _grade(image_severity(image)),
        **_signs(image),
        "possible_laser": image.possible_laser,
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
