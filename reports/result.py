"""Page one as plain JSON values."""

from typing import Any

from reports.course import course_of
from reports.document import ReportDocument
from reports.report import Report, as_report
from reports.subject import subject_of
from rop_clinical import summarise


def result_of(document: ReportDocument | Report) -> dict[str, Any]:
    report = as_report(document)
    if report.withdrawn:
        return {"withdrawn": report.withdrawal, "flags": list(report.flags)}
    gestation, age, course = report.birth.gestational_age, subject_of(report).postmenstrual_age, course_of(report)
    return summarise(report.exam) | {
        "flags": list(report.flags),
        "gestational_age_days": gestation and gestation.days,
        "postmenstrual_age_days": age and age.days,
        "birth_weight_grams": report.birth.weight_grams,
        "worsening": course.worse if course else [],
        "later_exams": course.overtaken if course else [],
        "earlier_laser": course.treated_before if course else [],
    }
