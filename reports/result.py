"""Page one as plain JSON values."""

from typing import Any

from reports.course import Course
from reports.document import ReportDocument
from rop_clinical import summarise


def result_of(document: ReportDocument) -> dict[str, Any]:
    """The result in format 1, to which keys are only ever added."""
    if document.withdrawn:
        return {"withdrawn": document.withdrawal, "flags": list(document.flags)}
    gestation, age, course = document.birth.gestational_age, document.postmenstrual_age, Course.of(document)
    return summarise(document.exam) | {
        "flags": list(document.flags),
        "historical": document.historical,
        "gestational_age_days": gestation and gestation.days,
        "postmenstrual_age_days": age and age.days,
        "birth_weight_grams": document.birth.weight_grams,
        "worsening": course.worse,
        "later_exams": course.overtaken,
        "earlier_laser": course.treated_before,
    }
