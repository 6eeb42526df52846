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

# Disease that has no ridge must still keep an image from looking normal.
_WITHOUT_A_RIDGE = ("lesion", "unfamiliar", "aggressive", "laser", "stage-4", "stage-5")
# Stage 3 is urgent, so it stays possible on less evidence than the calibration asks of other stages.
_STAGE_3_POSSIBLE_FROM = 0.03
_BEYOND_DOUBT = 0.99  # An ROP probability.


def assessed_by(outputs: Mapping[str, Output]) -> dict[str, Basis]:
    """What each grade rests on, in a bundle with these outputs."""
    measured = dict.fromkeys(("plus", "zone"), Basis.MEASURED)
    lacking = dict.fromkeys(("aggressive-rop", "laser-scars", "vascularisation"), Basis.NOT_ASSESSED)
    learnt = {grade: outputs[name].basis for grade, name in GRADES.items() if name in outputs}
    return learnt | {grade: basis for grade, basis in (measured | lacking).items() if grade not in learnt}


def decide(measured: Measurements, calibration: Calibration, point: OperatingPoint) -> ImageFindings:
    """The findings, with the refusal of a picture that is no infant's retina, or a poor view with no disease."""
    answers = CalibratedOutputs(measured.logits, calibration.outputs)
    if answers.is_positive("misread"):
        return ImageFindings("", None, Refusal.WRONG_COLOUR)
    has_ridge = bool(measured.located.ridge)
    # A detached retina is unlike any that the network knows, and must not be refused while ROP is the likelier.
    if answers.is_positive("foreign") and not (
        has_ridge and answers.probabilities["rop"] > answers.probabilities["foreign"]
    ):
        return ImageFindings("", None, Refusal.NOT_INFANT_FUNDUS)

    quality = measured.quality
    is_poor = quality.is_poor or answers.is_positive("poor")
    fault = _why_not_normal(measured, answers, calibration, point)
    other_disease = any(map(answers.is_positive, _WITHOUT_A_RIDGE))
    is_normal = answers.probabilities["rop"] < calibration.normal_below[point] and not other_disease and not fault
    findings = replace(
        with_plus(measured, answers, calibration, poor=is_poor),
        rop_probability=answers.probability("rop"),
        looks_normal=is_normal,
        stage=_stage(answers, measured, is_normal=is_normal),
        aggressive=answers.grade(list(Sign), ["aggressive"]) or not_assessed(Sign),
        aggressive_probability=answers.probability("aggressive"),
        laser=answers.grade(list(Sign), ["laser"]) or not_assessed(Sign),
        laser_probability=answers.probability("laser"),
        possible_laser=answers.is_positive("scars") or answers.is_positive("laser"),
    )
    if not findings.stage.estimate:
        findings = replace(findings, ridge=(), zone=not_assessed(Zone), clock_hours=frozenset())
    if answers.is_positive("rop") and _may_be_glare(answers, measured) and not other_disease:
        findings = replace(findings, retake=Refusal.GLARE, ridge=measured.located.ridge)
    diseased = answers.is_positive("rop") or other_disease or findings.plus.estimate in (Plus.PRE_PLUS, Plus.PLUS)
    return replace(findings, refusal=None if diseased or findings.possible_laser else fault)


def _why_not_normal(
    measured: Measurements, answers: CalibratedOutputs, calibration: Calibration, point: OperatingPoint
) -> Refusal | None:
    """Return the fault for which a view that shows no disease is refused, if it has one."""
    quality = measured.quality
    if quality.is_poor:
        return quality.fault
    if answers.is_positive("poor"):
        return Refusal.POOR
    chance = answers.probabilities["rop"]
    if chance >= calibration.normal_below[point]:
        return None  # It goes to a reader, since a refusal would let the exam's other views clear the eye.
    # What is hidden could have held the rest of the evidence, so a little doubt is enough to ask for another view.
    if quality.hides_periphery or chance >= calibration.normal_below[OperatingPoint.SENSITIVE]:
        return quality.fault
    return None


def _may_be_glare(answers: CalibratedOutputs, measured: Measurements) -> bool:
    """A real ridge is the first thing to whiten in a bright photograph, so one that is beyond doubt is no glare."""
    return measured.quality.ridge_may_be_glare and answers.probabilities["rop"] < _BEYOND_DOUBT


def _stage(answers: CalibratedOutputs, measured: Measurements, *, is_normal: bool) -> Grade[Stage]:
    """Stages 1 and 2 are named only for a ridge, and not beside a lesion, which may be a detachment.

    No stage up to 3 is named for what may be glare.
    """
    rop = answers.outputs["rop"]
    stage = answers.grade(list(Stage)[1:], STAGE_OUTPUTS)
    assert stage is not None
    if is_normal:
        return Grade(Stage.NONE, frozenset({Stage.NONE}), rop.basis, stage.unassessed)

    is_named = stage.floor >= Stage.THREE or (bool(measured.located.ridge) and not answers.is_positive("lesion"))
    may_be_glare = _may_be_glare(answers, measured) and stage.floor <= Stage.THREE
    if not answers.is_positive("rop") or not is_named or may_be_glare:
        return Grade(None, frozenset(Stage) - stage.unassessed, rop.basis, stage.unassessed)

    lowest = min(stage.possible)
    highest = max(stage.possible)
    if answers.probabilities["rop"] <= 1 - rop.doubt:
        lowest = Stage.NONE
    # The worst of a ridge may lie in the part that is hidden.
    if measured.quality.fault or answers.probabilities["stage-3"] >= _STAGE_3_POSSIBLE_FROM:
        highest = max(highest, Stage.THREE)
    return replace(stage, possible=frozenset(value for value in Stage if lowest <= value <= highest))
