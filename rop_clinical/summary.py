"""An exam's result as plain JSON values: the documented shape of `rop grade --json`."""

from typing import Any

from rop_clinical.eye import EyeResult
from rop_clinical.findings import ImageFindings, Vascular
from rop_clinical.grades import Grade
from rop_clinical.severity import image_severity
from rop_clinical.triage import ExamResult


def summarise(exam: ExamResult) -> dict[str, Any]:
    return {
        "priority": exam.priority.value,
        "advice": exam.advice,
        "reasons": [reason.text for reason in exam.reasons],
        "severity": _grade(exam.severity),
        "eyes": [_eye(eye) for eye in exam.eyes],
    }


def _grade(grade: Grade[Any]) -> dict[str, Any]:
    return {
        "estimate": None if grade.estimate is None else grade.estimate.value,
        "possible": [value.value for value in grade.ordered],
        "basis": grade.basis.value,
    }


def _vascular(vascular: Vascular | None) -> dict[str, float] | None:
    return None if vascular is None else {"score": vascular.score, "percentile": vascular.percentile}


def _eye(eye: EyeResult) -> dict[str, Any]:
    return {
        "laterality": eye.laterality and eye.laterality.value,
        "stage": _grade(eye.stage),
        "plus": _grade(eye.plus),
        "zone": _grade(eye.zone),
        "severity": _grade(eye.severity),
        "etrop": _grade(eye.etrop),
        "rop_probability": eye.rop_probability,
        "vascular": _vascular(eye.vascular),
        "clock_hours": sorted(eye.clock_hours),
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
        "vascular": _vascular(image.vascular),
        "clock_hours": sorted(image.clock_hours),
        "disc": image.disc and {"centre": list(image.disc.centre), "radius": image.disc.radius},
        "fovea": image.fovea and list(image.fovea),
        "implied_laterality": image.implied_laterality and image.implied_laterality.value,
    }
