"""Page one as plain JSON values."""

from dataclasses import asdict
from typing import Any

from reports import wording
from reports.course import Course
from reports.document import ReportDocument
from rop_clinical import EyeReading, Reading, summarise


def result_of(document: ReportDocument) -> dict[str, Any]:
    """Return the report as JSON values. This is format 1, to which keys are only ever added."""
    if document.withdrawn:
        return {"withdrawn": document.withdrawal, "flags": document.flag_texts, "status": document.status.value}
    gestation = document.birth.gestational_age
    age = document.postmenstrual_age
    course = Course.of(document)
    model = summarise(document.exam)
    by_model = {key: model[key] for key in ("priority", "advice", "reasons")}
    result = model | {
        "priority": document.priority.value,
        "advice": wording.advice(document),
        "reasons": wording.each_reason(document),
        "by_model": by_model,
        "at_bedside": document.at_bedside,
        "status": document.status.value,
        "reading": document.reading and _reading(document.reading, is_current=document.reading_is_current),
        "opinions": [_reading(opinion, is_current=document.reading_is_current) for opinion in document.opinions],
        "readers_disagree": document.readers_disagree,
        "deadlines": {side.value: day.isoformat() for side, day in document.deadlines.items()},
        "next_exam": document.next_exam and document.next_exam.isoformat(),
        "owed": [
            {"what": owed.what.value, "eye": owed.eye and owed.eye.value, "by": owed.by.isoformat()}
            for owed in document.owed
        ],
        "treatments": [
            {"kind": given.kind.value, "side": given.side.value, "on": given.on.isoformat()} | asdict(given.details)
            for given in document.treatments
        ],
        "follow_up_until": document.follow_up_until and document.follow_up_until.isoformat(),
        "flags": document.flag_texts,
        "retake": wording.retakes(document),
        "why_views_missing": document.why_views_missing or None,
        "historical": document.historical,
        "gestational_age_days": gestation and gestation.days,
        "postmenstrual_age_days": age and age.days,
        "birth_weight_grams": document.birth.weight_grams,
        "worsening": course.worse,
        "later_exams": course.overtaken,
        "earlier_laser": course.treated_before,
    }
    if document.at_bedside:
        return result | {"by_model": None, "not_assessed": ""}
    return result


def _reading(reading: Reading, *, is_current: bool) -> dict[str, Any]:
    return {
        "eyes": {side.value: _eye(eye) for side, eye in reading.eyes.items()},
        "priority": reading.priority.value,
        "decision": reading.decision.value,
        "treat": [side.value for side in reading.eyes_to_treat],
        "next_exam": reading.next_exam and reading.next_exam.isoformat(),
        "comment": reading.comment,
        "reader": reading.reader,
        "signed_at": reading.signed_at.isoformat(),
        "accepted_suggestion": reading.accepted_suggestion,
        "blind": reading.blind,
        "covers_all_images": is_current,
    }


def _eye(eye: EyeReading) -> dict[str, Any]:
    grades = {
        "stage": eye.stage,
        "substage": eye.substage,
        "zone": eye.zone,
        "plus": eye.plus,
        "etrop": eye.etrop,
        "severity": eye.severity,
    }
    values = {name: None if grade is None else grade.value for name, grade in grades.items()}
    return asdict(eye) | values | {"clock_hours": sorted(eye.clock_hours)}
