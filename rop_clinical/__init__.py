"""Clinical rules for ROP screening: pure functions on frozen values."""

from rop_clinical.advice import DEFAULT_ADVICE, AdviceTable, FollowUp, advise
from rop_clinical.ages import Age, postmenstrual_age
from rop_clinical.etrop import etrop_grade, etrop_type
from rop_clinical.eye import DEFAULT_MIN_VIEWS, EyeResult, Gap, assess_eye, reading_order
from rop_clinical.findings import Box, Circle, ImageFindings, Point, Refusal, Vascular
from rop_clinical.grades import (
    Basis,
    Etrop,
    Grade,
    Laterality,
    Plus,
    Priority,
    Severity,
    Sign,
    Stage,
    Zone,
    at_least,
    not_assessed,
    rank,
    worst,
)
from rop_clinical.history import EyeGrades, Visit, Worsening, worsening
from rop_clinical.severity import image_severity, is_clear, severity_of
from rop_clinical.summary import read_visit, summarise
from rop_clinical.triage import (
    ADVICE,
    NOT_ASSESSED_NOTICE,
    PRELIMINARY_NOTICE,
    Cause,
    ExamResult,
    Reason,
    assess_exam,
    eye_name,
)

__all__ = [
    "ADVICE",
    "DEFAULT_ADVICE",
    "DEFAULT_MIN_VIEWS",
    "NOT_ASSESSED_NOTICE",
    "PRELIMINARY_NOTICE",
    "AdviceTable",
    "Age",
    "Basis",
    "Box",
    "Cause",
    "Circle",
    "Etrop",
    "ExamResult",
    "EyeGrades",
    "EyeResult",
    "FollowUp",
    "Gap",
    "Grade",
    "ImageFindings",
    "Laterality",
    "Plus",
    "Point",
    "Priority",
    "Reason",
    "Refusal",
    "Severity",
    "Sign",
    "Stage",
    "Vascular",
    "Visit",
    "Worsening",
    "Zone",
    "advise",
    "assess_exam",
    "assess_eye",
    "at_least",
    "etrop_grade",
    "etrop_type",
    "eye_name",
    "image_severity",
    "is_clear",
    "not_assessed",
    "postmenstrual_age",
    "rank",
    "read_visit",
    "reading_order",
    "severity_of",
    "summarise",
    "worsening",
    "worst",
]
