"""The SR's vocabulary: verified standard codes where they exist, and a private scheme for the rest."""

from enum import Enum
from typing import Any

from pydicom.sr.coding import Code

from reports.wording import name_of, sentence
from rop_clinical import (
    AfterLaser,
    Basis,
    Decision,
    Etrop,
    Grade,
    Laterality,
    Plus,
    Priority,
    Quadrant,
    Severity,
    Sign,
    Stage,
    Zone,
)
from rop_clinical.follow_up.reading import Substage

SCHEME = "99ROPWORKER"
SCHEME_VERSION = "1"


def _private(value: str, meaning: str) -> Code:
    return Code(value, SCHEME, meaning)


# The rows of TID 1500 and of the templates that it includes.
TITLE = Code("126000", "DCM", "Imaging Measurement Report")
LANGUAGE = Code("121049", "DCM", "Language of Content Item and Descendants")
OBSERVER_TYPE = Code("121005", "DCM", "Observer Type")
OBSERVER_UID = Code("121012", "DCM", "Device Observer UID")
OBSERVER_NAME = Code("121013", "DCM", "Device Observer Name")
PERSON_NAME = Code("121008", "DCM", "Person Observer Name")
PROCEDURE_REPORTED = Code("121058", "DCM", "Procedure reported")
MEASUREMENTS = Code("126010", "DCM", "Imaging Measurements")
GROUP = Code("125007", "DCM", "Measurement Group")
TRACKING_ID = Code("112039", "DCM", "Tracking Identifier")
TRACKING_UID = Code("112040", "DCM", "Tracking Unique Identifier")
CATEGORY = Code("276214006", "SCT", "Finding category")
FINDING = Code("121071", "DCM", "Finding")
FINDING_SITE = Code("363698007", "SCT", "Finding Site")
LATERALITY = Code("272741003", "SCT", "Laterality")
ALGORITHM_NAME = Code("111001", "DCM", "Algorithm Name")
ALGORITHM_VERSION = Code("111003", "DCM", "Algorithm Version")
SOURCE_OF_MEASUREMENT = Code("121112", "DCM", "Source of Measurement")
IMAGE_REGION = Code("111030", "DCM", "Image Region")
SOURCE = Code("260753009", "SCT", "Source")

ENGLISH = Code("en-US", "RFC5646", "English (United States)")
DEVICE = Code("121007", "DCM", "Device")
PERSON = Code("121006", "DCM", "Person")
REJECTED_FOR_SAFETY = Code("113037", "DCM", "Rejected for Patient Safety Reasons")
PROCEDURE = Code("363679005", "SCT", "Imaging procedure")
OPHTHALMOSCOPY = Code("53524009", "SCT", "Ophthalmoscopy")
RETINA = Code("5665001", "SCT", "Retina")
OPTIC_DISC = Code("81016008", "SCT", "Optic nerve head")
FOVEA = Code("67046006", "SCT", "Fovea centralis")
SIDES = {Laterality.RIGHT: Code("24028007", "SCT", "Right"), Laterality.LEFT: Code("7771000", "SCT", "Left")}
ROP = Code("415297005", "SCT", "Retinopathy of prematurity")
PRESENT = Code("52101004", "SCT", "Present")
ABSENT = Code("272519000", "SCT", "Absent")
UNDETERMINED = Code("373068000", "SCT", "Undetermined")
STAGE = Code("258214002", "SCT", "Stage")
SEVERITY = Code("246112005", "SCT", "Severity")
FOLLOW_UP = Code("111053", "DCM", "Recommended Follow-up")
IMAGE_QUALITY = Code("111101", "DCM", "Image Quality")
PROBABILITY = Code("122157", "DCM", "Probability")
COMMENT = Code("121106", "DCM", "Comment")
GESTATION = Code("76516-4", "LN", "Gestational age at birth")
BIRTH_WEIGHT = Code("8339-4", "LN", "Birth weight")

NO_UNITS = Code("1", "UCUM", "no units")
PERCENT = Code("%", "UCUM", "percent")
DAYS = Code("d", "UCUM", "day")
GRAMS = Code("g", "UCUM", "gram")

PATIENT_RESULT = _private("PATIENT", "Patient result")
EYE_RESULT = _private("EYE", "Eye result")
IMAGE_RESULT = _private("IMAGE", "Image result")
REGION = _private("REGION", "Image region")
STATUS = _private("STATUS", "Report status")
CURRENT = _private("CURRENT", "Preliminary result")
FINAL = _private("FINAL", "Final result")
CORRECTED = _private("CORRECTED", "Corrected result")
WITHDRAWN = _private("WITHDRAWN", "Withdrawn")
REVISION = _private("REVISION", "Report revision")
FLAG = _private("FLAG", "Flag")
PRIORITY = _private("PRIORITY", "Priority")
REASON = _private("REASON", "Reason")
PLUS = _private("PLUS", "Plus disease")
ZONE = _private("ZONE", "Zone")
ETROP = _private("ETROP", "ETROP type")
BASIS = _private("BASIS", "Basis")
POSSIBLE = _private("POSSIBLE", "Possible value")
ADEQUATE = _private("ADEQUATE", "Adequate set of views")
INADEQUATE = _private("INADEQUATE", "Inadequate set of views")
GRADED = _private("GRADED", "Graded")
NOT_GRADED = _private("NOT-GRADED", "Not graded")
SIDE_CONFLICT = _private("SIDE-CONFLICT", "Anatomy suggests the other eye")
JOINED_VIEWS = _private("JOINED-VIEWS", "Views joined in the map")
REACH = {
    quadrant: _private(f"REACH-{quadrant.name}", f"Reach of the {quadrant} views, in disc-to-fovea distances")
    for quadrant in Quadrant
}
VIEWS = _private("VIEWS", "Distinct gradable views")
USABLE = _private("USABLE", "Usable share of the field")
VASCULAR_SCORE = _private("VASC-SCORE", "Vascular score")
VASCULAR_PERCENTILE = _private("VASC-PERCENTILE", "Vascular percentile among normal infants")
EXTENT = _private("EXTENT", "Extent in clock hours")
CLOCK_HOURS = _private("CLOCK-HOURS", "Clock hours involved")
POSTMENSTRUAL_AGE = _private("PMA", "Postmenstrual age")
GUIDELINE = _private("GUIDELINE", "Guideline that the advice follows")
WORSENING = _private("WORSENING", "Worsening since an earlier exam")
LATER_EXAM = _private("LATER-EXAM", "Later exam of this infant")
KEY_IMAGE = _private("KEY-IMAGE", "Key image")
APPROXIMATE = _private("HOURS-APPROX", "Clock hours approximate, disc not in view")
BOX = _private("BOX", "Detected region")
LABEL = _private("LABEL", "Detector label")
RIDGE = _private("RIDGE", "Ridge or demarcation line")
AGGRESSIVE = _private("A-ROP", "Aggressive ROP")
LASER = _private("LASER", "Laser scars")
TREATED = _private("TREATED", "Eye with laser scars")
POSSIBLE_LASER = _private("POSSIBLE-LASER", "Possible laser scars; check the treatment record")
HISTORICAL = _private("HISTORICAL", "Old study, graded for the record")
SIDE_DISPUTED = _private("SIDE-DISPUTED", "Side in doubt")
EARLIER_LASER = _private("EARLIER-LASER", "Laser scars at an earlier exam only")
PLUS_SCORE = _private("PLUS-SCORE", "Plus score, 1 to 9")
PLUS_PROBABILITY = _private("P-PLUS", "Probability of plus disease")
AGGRESSIVE_PROBABILITY = _private("P-A-ROP", "Probability of aggressive ROP")
LASER_PROBABILITY = _private("P-LASER", "Probability of laser scars")
READING = _private("READING", "Signed reading")
EYE_READING = _private("EYE-READING", "Eye as read")
OPINION = _private("OPINION", "Another reader's signed reading")
EYE_OPINION = _private("EYE-OPINION", "Eye as another reader read it")
DISAGREE = _private("DISAGREE", "Readers disagree")
BLIND = _private("BLIND", "Read blind to the model")
BEDSIDE = _private("BEDSIDE", "Bedside examination")
DECISION = _private("DECISION", "Decision")
SIGNATURE = _private("SIGNATURE", "Signature")
ACCEPTED = _private("ACCEPTED", "Model's suggestion accepted")
MODEL_PRIORITY = _private("MODEL-PRIORITY", "Priority by the model")
IMMATURE = _private("IMMATURE", "Incomplete vascularisation")
REGRESSION = _private("REGRESSION", "Regression")
REACTIVATION = _private("REACTIVATION", "Reactivation")
NOTCH = _private("NOTCH", "Zone secondary to notch")
SUBSTAGE = _private("SUBSTAGE", "Substage")
AVASCULAR = _private("AVASCULAR", "Persistent avascular retina")
OTHER_FINDINGS = _private("OTHER-FINDINGS", "Other findings")
DEADLINE = _private("DEADLINE", "Treatment deadline")
NEXT_EXAM = _private("NEXT-EXAM", "Date of the next examination")
TREATMENT = _private("TREATMENT", "Recorded treatment")
FOLLOW_UNTIL = _private("FOLLOW-UNTIL", "Follow-up runs at least until")

_SNOMED_STAGES = {
    Stage.ONE: "408847006",
    Stage.TWO: "408848001",
    Stage.THREE: "408849009",
    Stage.FOUR: "408850009",
    Stage.FIVE: "408851008",
}
_PREFIXES = {
    Stage: "STAGE",
    Plus: "PLUS",
    Zone: "ZN",
    Severity: "SEV",
    Etrop: "ETROP",
    Priority: "PRI",
    Basis: "B",
    Decision: "DO",
}


def estimate_code(grade: Grade[Any]) -> Code:
    """Return the code for a grade's estimate, or "undetermined" if it has none."""
    if grade.estimate is None:
        return UNDETERMINED
    return code_of(grade.estimate)


def code_of(value: Enum) -> Code:
    """Return the code for a value on any of the clinical scales."""
    if isinstance(value, Stage) and value in _SNOMED_STAGES:
        return Code(_SNOMED_STAGES[value], "SCT", f"Retinopathy of prematurity stage {value.value}")
    if isinstance(value, Substage):
        return _private(f"STAGE-4{value}", f"Stage 4{value}")
    if isinstance(value, Sign):
        return PRESENT if value is Sign.PRESENT else ABSENT
    if isinstance(value, AfterLaser):
        return _private(f"TR-{value.removeprefix('maybe-')}".upper(), name_of(value))
    scale: Any = type(value)
    meaning = sentence(value.value) if scale in (Priority, Basis) else name_of(value)
    return _private(f"{_PREFIXES[scale]}-{str(value.value).removesuffix('-labelled')}".upper(), meaning)
