"""Clinical rules for ROP screening: pure functions on frozen values.

grades      the scales of the International Classification of ROP
assessment  from each photograph's findings to each eye's grades and the exam's priority
follow_up   advice, signed readings, treatments, guidelines, and the comparison with earlier exams
record      an infant's facts, and what it is owed
letter      what a letter to the family may say
"""

from rop_clinical.ages import Age, postmenstrual_age
from rop_clinical.assessment.etrop import etrop_grade, etrop_type
from rop_clinical.assessment.eye import DEFAULT_MIN_VIEWS, EyeResult, Gap, assess_eye, eye_name, reading_order
from rop_clinical.assessment.eye_map import (
    FOVEA_IN_DIAMETERS,
    ZONE_EDGES,
    EyeMap,
    JoinedViews,
    Lens,
    PlacedView,
    Quadrant,
    measured_zone,
)
from rop_clinical.assessment.findings import AfterLaser, Box, Circle, FieldPart, Framing, ImageFindings, Point
from rop_clinical.assessment.refusals import Outcome, Refusal
from rop_clinical.assessment.severity import image_severity, is_clear, is_unlike_normal, severity_of
from rop_clinical.assessment.triage import (
    ADVICE,
    DEVICE_NOTICE,
    NOT_ASSESSED_NOTICE,
    PRELIMINARY_NOTICE,
    Cause,
    ExamResult,
    Reason,
    assess_exam,
    not_assessed_notice,
    priority_of_some,
    side_flags,
)
from rop_clinical.assessment.vessel_scale import PlusCutOffs, Vascular, VesselScale
from rop_clinical.follow_up.advice import DEFAULT_ADVICE, AdviceTable, FollowUp, advise, may_have_more_views
from rop_clinical.follow_up.guidelines import Guideline, first_exam_due
from rop_clinical.follow_up.history import EyeGrades, Visit, Worsening, with_history, worsening
from rop_clinical.follow_up.plans import Plan, days_to_next_exam, plan_of, plan_without_grades
from rop_clinical.follow_up.reading import Decision, EyeReading, Reading, Substage, suggested_reading
from rop_clinical.follow_up.reading_warnings import reading_warnings
from rop_clinical.follow_up.treatments import (
    Treatment,
    TreatmentDetails,
    TreatmentKind,
    after_treatment_due,
    follow_up_until,
)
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
from rop_clinical.summary import read_grade, read_visit, summarise

__all__ = [
    "ADVICE",
    "DEFAULT_ADVICE",
    "DEFAULT_MIN_VIEWS",
    "DEVICE_NOTICE",
    "FOVEA_IN_DIAMETERS",
    "NOT_ASSESSED_NOTICE",
    "PRELIMINARY_NOTICE",
    "ZONE_EDGES",
    "AdviceTable",
    "AfterLaser",
    "Age",
    "Basis",
    "Box",
    "Cause",
    "Circle",
    "Decision",
    "Etrop",
    "ExamResult",
    "EyeGrades",
    "EyeMap",
    "EyeReading",
    "EyeResult",
    "FieldPart",
    "FollowUp",
    "Framing",
    "Gap",
    "Grade",
    "Guideline",
    "ImageFindings",
    "JoinedViews",
    "Laterality",
    "Lens",
    "Outcome",
    "PlacedView",
    "Plan",
    "Plus",
    "PlusCutOffs",
    "Point",
    "Priority",
    "Quadrant",
    "Reading",
    "Reason",
    "Refusal",
    "Severity",
    "Sign",
    "Stage",
    "Substage",
    "Treatment",
    "TreatmentDetails",
    "TreatmentKind",
    "Vascular",
    "VesselScale",
    "Visit",
    "Worsening",
    "Zone",
    "advise",
    "after_treatment_due",
    "assess_exam",
    "assess_eye",
    "at_least",
    "days_to_next_exam",
    "etrop_grade",
    "etrop_type",
    "eye_name",
    "first_exam_due",
    "follow_up_until",
    "image_severity",
    "is_clear",
    "is_unlike_normal",
    "may_have_more_views",
    "measured_zone",
    "not_assessed",
    "not_assessed_notice",
    "plan_of",
    "plan_without_grades",
    "postmenstrual_age",
    "priority_of_some",
    "rank",
    "read_grade",
    "read_visit",
    "reading_order",
    "reading_warnings",
    "severity_of",
    "side_flags",
    "suggested_reading",
    "summarise",
    "with_history",
    "worsening",
    "worst",
]
