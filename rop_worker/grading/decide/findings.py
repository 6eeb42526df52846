"""An image's findings. Each comes from one output of the network, or from one measure."""

from collections.abc import Mapping
from dataclasses import replace

from rop_clinical import Basis, Grade, ImageFindings, Plus, Refusal, Sign, Stage, Zone, not_assessed
from rop_worker.grading.bundle.card import Calibration, Output
from rop_worker.grading.decide.grades import Answers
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


def assessed_by(outputs: Mapping[str, Output]) -> dict[str, Basis]:
    """What each grade rests on, in a bundle with these outputs."""
    measured = dict.fromkeys(("plus", "zone"), Basis.MEASURED)
    lacking = dict.fromkeys(("aggressive-rop", "laser-scars", "vascularisation"), Basis.NOT_ASSESSED)
    learnt = {grade: outputs[name].basis for grade, name in GRADES.items() if name in outputs}
    return learnt | {grade: basis for grade, basis in (measured | lacking).items() if grade not in learnt}


def decide(measured: Measurements, calibration: Calibration, point: OperatingPoint) -> ImageFindings:
    """The findings, with the refusal of a picture that is no infant's retina, or a poor view with no disease."""
    answers = Answers(measured.logits, calibration.outputs)
    if answers.yes("misread"):
        return ImageFindings("", None, Refusal.WRONG_COLOUR)
    has_ridge = bool(measured.located.ridge)
    # A detached retina is unlike any that the network knows, and must not be refused while ROP is the likelier.
    if answers.yes("foreign") and not (has_ridge and answers.chances["rop"] > answers.chances["foreign"]):
        return ImageFindings("", None, Refusal.NOT_INFANT_FUNDUS)
    fault = measured.quality.refusal or (Refusal.POOR if answers.yes("poor") else None)
    # What has no ridge must still keep an image from looking normal.
    other_disease = any(map(answers.yes, ("lesion", "unfamiliar", "aggressive", "laser", "stage-4", "stage-5")))
    normal = answers.chances["rop"] < calibration.normal_below[point] and not other_disease and not fault
    findings = replace(
        with_plus(measured, answers, calibration, poor=bool(fault)),
        rop_probability=answers.probability("rop"),
        looks_normal=normal,
        stage=_stage(answers, normal=normal, has_ridge=has_ridge),
        aggressive=answers.grade(list(Sign), ["aggressive"]) or not_assessed(Sign),
        aggressive_probability=answers.probability("aggressive"),
        laser=answers.grade(list(Sign), ["laser"]) or not_assessed(Sign),
        laser_probability=answers.probability("laser"),
        possible_laser=answers.yes("scars") or answers.yes("laser"),
    )
    if not findings.stage.estimate:
        findings = replace(findings, ridge=(), zone=not_assessed(Zone), clock_hours=frozenset())
    diseased = answers.yes("rop") or other_disease or findings.plus.estimate in (Plus.PRE_PLUS, Plus.PLUS)
    return replace(findings, refusal=None if diseased or findings.possible_laser else fault)


def _stage(answers: Answers, *, normal: bool, has_ridge: bool) -> Grade[Stage]:
    """Stages 1 and 2 are named only for a ridge, and not beside a lesion, which may be a detachment."""
    rop = answers.outputs["rop"]
    stage = answers.grade(list(Stage)[1:], STAGE_OUTPUTS)
    assert stage is not None
    if normal:
        return Grade(Stage.NONE, frozenset({Stage.NONE}), rop.basis, stage.unassessed)
    named = stage.floor >= Stage.THREE or (has_ridge and not answers.yes("lesion"))
    if not answers.yes("rop") or not named:
        return Grade(None, frozenset(Stage) - stage.unassessed, rop.basis, stage.unassessed)
    doubtful = answers.chances["rop"] <= 1 - rop.doubt
    return replace(stage, possible=frozenset(map(Stage, range(max(stage.possible) + 1)))) if doubtful else stage
