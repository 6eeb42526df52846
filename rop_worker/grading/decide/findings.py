"""An image's findings. Each comes from one output of the network, or from one measure."""

from collections.abc import Mapping
from dataclasses import replace

from rop_clinical import Basis, Grade, ImageFindings, Plus, Refusal, Sign, Stage, Zone, not_assessed
from rop_worker.grading.bundle.card import Calibration, Output
from rop_worker.grading.decide.grades import CalibratedOutputs
from rop_worker.grading.decide.plus import with_plus
from rop_worker.grading.measure.measurements import Measurements
from rop_worker.grading.results import PLUS_SCORE, STAGE_OUTPUTS, OperatingPoint

# The output behind each grade that a card's `assesses` names.
GRADES = {
    "rop": "rop",
    "stage": "stage-3",
    "plus": "plus",
    PLUS_SCORE: PLUS_SCORE,
    "aggressive-rop": "aggressive",
    "laser-scars": "laser",
    "quality": "poor",
}
# What a grade rests on in a bundle that has no output for it.
_BASIS_WITHOUT_AN_OUTPUT = {
    "plus": Basis.MEASURED,
    "zone": Basis.MEASURED,
    "aggressive-rop": Basis.NOT_ASSESSED,
    "laser-scars": Basis.NOT_ASSESSED,
    "vascularisation": Basis.NOT_ASSESSED,
}

# Disease that has no ridge must still keep an image from looking normal.
_WITHOUT_A_RIDGE = ("lesion", "unfamiliar", "aggressive", "laser", "stage-4", "stage-5")
# Stage 3 is urgent, so it stays possible on less evidence than the calibration asks of other stages.
_STAGE_3_POSSIBLE_FROM = 0.03
_CERTAIN_ROP = 0.99  # An ROP probability.


def assessed_by(outputs: Mapping[str, Output]) -> dict[str, Basis]:
    """Return what each grade rests on, in a bundle with these outputs."""
    bases = {grade: outputs[name].basis for grade, name in GRADES.items() if name in outputs}
    for grade, basis in _BASIS_WITHOUT_AN_OUTPUT.items():
        bases.setdefault(grade, basis)
    return bases


def decide(measured: Measurements, calibration: Calibration, point: OperatingPoint) -> ImageFindings:
    """Return a view's findings.

    A picture that is no infant's retina is refused. So is a poor view, unless it shows disease.
    """
    outputs = CalibratedOutputs(measured.logits, calibration.outputs)
    if outputs.is_positive("misread"):
        return ImageFindings("", None, Refusal.WRONG_COLOUR)
    if _is_foreign(outputs, measured):
        return ImageFindings("", None, Refusal.NOT_INFANT_FUNDUS)

    is_poor = measured.quality.is_poor or outputs.is_positive("poor")
    fault = _fault_of_view(measured, outputs, calibration, point)
    has_other_disease = any(outputs.is_positive(name) for name in _WITHOUT_A_RIDGE)
    is_normal = outputs.probabilities["rop"] < calibration.normal_below[point] and not has_other_disease and not fault
    findings = replace(
        with_plus(measured, outputs, calibration, is_poor=is_poor),
        rop_probability=outputs.probability("rop"),
        looks_normal=is_normal,
        stage=_stage(outputs, measured, is_normal=is_normal),
        aggressive=outputs.grade(list(Sign), ["aggressive"]) or not_assessed(Sign),
        aggressive_probability=outputs.probability("aggressive"),
        laser=outputs.grade(list(Sign), ["laser"]) or not_assessed(Sign),
        laser_probability=outputs.probability("laser"),
        possible_laser=outputs.is_positive("scars") or outputs.is_positive("laser"),
    )
    if not findings.stage.estimate:  # A ridge is reported only with a stage of 1 or more.
        findings = replace(findings, ridge=(), zone=not_assessed(Zone), clock_hours=frozenset())
    if outputs.is_positive("rop") and _may_be_glare(outputs, measured) and not has_other_disease:
        findings = replace(findings, retake=Refusal.GLARE, ridge=measured.located.ridge)

    has_plus = findings.plus.estimate in (Plus.PRE_PLUS, Plus.PLUS)
    if outputs.is_positive("rop") or has_other_disease or has_plus or findings.possible_laser:
        return findings
    return replace(findings, refusal=fault)


def _is_foreign(outputs: CalibratedOutputs, measured: Measurements) -> bool:
    """Whether the picture is no infant's retina.

    A detached retina is unlike any that the network knows, so a view with a ridge counts as a retina if its
    output for ROP is higher than its output for a foreign picture.
    """
    if not outputs.is_positive("foreign"):
        return False
    is_rop_likelier = outputs.probabilities["rop"] > outputs.probabilities["foreign"]
    return not (measured.located.ridge and is_rop_likelier)


def _fault_of_view(
    measured: Measurements, outputs: CalibratedOutputs, calibration: Calibration, point: OperatingPoint
) -> Refusal | None:
    """Return the fault for which a view that shows no disease is refused, if it has one."""
    quality = measured.quality
    if quality.is_poor:
        return quality.fault
    if outputs.is_positive("poor"):
        return Refusal.POOR
    probability = outputs.probabilities["rop"]
    if probability >= calibration.normal_below[point]:
        return None  # It goes to a reader, since a refusal would let the exam's other views clear the eye.
    # What is hidden could have held the rest of the evidence, so a slight suspicion is enough to ask for another view.
    if quality.hides_periphery or probability >= calibration.normal_below[OperatingPoint.SENSITIVE]:
        return quality.fault
    return None


def _may_be_glare(outputs: CalibratedOutputs, measured: Measurements) -> bool:
    """Whether what looks like a ridge may be the edge of a dazzled patch.

    A real ridge is the first thing to whiten in a bright photograph, so it is not taken for glare if ROP is certain.
    """
    return measured.quality.ridge_may_be_glare and outputs.probabilities["rop"] < _CERTAIN_ROP


def _stage(outputs: CalibratedOutputs, measured: Measurements, *, is_normal: bool) -> Grade[Stage]:
    """Return the view's stage, which has no estimate if the view is neither normal nor clearly of one stage.

    Stages 1 and 2 are named only for a ridge, and not beside a lesion, which may be a detachment. No stage up to 3 is
    named for what may be glare.
    """
    rop = outputs.outputs["rop"]
    stage = outputs.grade(list(Stage)[1:], STAGE_OUTPUTS)
    assert stage is not None
    if is_normal:
        return Grade(Stage.NONE, frozenset({Stage.NONE}), rop.basis, stage.unassessed)

    has_plain_ridge = bool(measured.located.ridge) and not outputs.is_positive("lesion")
    can_be_named = stage.floor >= Stage.THREE or has_plain_ridge
    may_be_glare = _may_be_glare(outputs, measured) and stage.floor <= Stage.THREE
    if not outputs.is_positive("rop") or not can_be_named or may_be_glare:
        return Grade(None, frozenset(Stage) - stage.unassessed, rop.basis, stage.unassessed)

    lowest = min(stage.possible)
    highest = max(stage.possible)
    if outputs.probabilities["rop"] <= 1 - rop.doubt:
        lowest = Stage.NONE
    # The worst of a ridge may lie in the part that is hidden.
    if measured.quality.fault or outputs.probabilities["stage-3"] >= _STAGE_3_POSSIBLE_FROM:
        highest = max(highest, Stage.THREE)
    return replace(stage, possible=frozenset(value for value in Stage if lowest <= value <= highest))
