"""What a format 1 bundle's label heads add to the findings of its screen. They never lower a grade."""

from collections.abc import Mapping
from dataclasses import replace

from rop_clinical import Basis, Grade, ImageFindings, Plus, PlusCutOffs, Stage
from rop_clinical.grades import highest
from rop_worker.grading.bundle.card import Output
from rop_worker.grading.decide.grades import CalibratedOutputs
from rop_worker.grading.decide.plus import plus_score
from rop_worker.grading.decide.raising import not_normal, raised, suspected, with_lesion
from rop_worker.grading.format1.conversion import STAGE_HEAD_OUTPUTS
from rop_worker.grading.results import PLUS_OUTPUTS, PLUS_SCORE


def with_added_grades(
    findings: ImageFindings, logits: Mapping[str, float], added: Mapping[str, Output], normal_below: float | None
) -> ImageFindings:
    """Return the findings with the worse of their own grades and those of the `added` outputs.

    `logits` are the label heads', and `normal_below` is the threshold of their output `rop`, if that is added.
    """
    outputs = CalibratedOutputs(logits, added)
    if normal_below is not None:
        findings = _with_rop(findings, outputs, normal_below)
    findings = _with_stage(findings, outputs)
    findings = _with_plus(findings, outputs)
    if PLUS_SCORE in added and findings.plus_probability is not None:
        findings = replace(findings, plus_score=plus_score(logits[PLUS_SCORE]))
    return findings


def with_disputed_plus(findings: ImageFindings, cut_offs: PlusCutOffs) -> ImageFindings:
    """Return the findings with pre-plus if a head calls the vessels normal and they measure as plus.

    A head may have learnt only which hospital had the plus disease.
    """
    if findings.plus.estimate is not Plus.NORMAL or findings.vascular is None:
        return findings
    if cut_offs.estimate(findings.vascular.score) is not Plus.PLUS:
        return findings
    return replace(findings, refusal=None, plus=Grade(Plus.PRE_PLUS, frozenset(Plus), Basis.MEASURED))


def _with_rop(findings: ImageFindings, outputs: CalibratedOutputs, normal_below: float) -> ImageFindings:
    findings = replace(findings, rop_probability=highest([findings.rop_probability, outputs.probability("rop")]))
    probability = outputs.probabilities["rop"]
    if probability < normal_below:
        return findings
    if probability < 0.5:
        return suspected(findings)
    return replace(not_normal(findings), refusal=None)


def _with_stage(findings: ImageFindings, outputs: CalibratedOutputs) -> ImageFindings:
    stage = outputs.grade(list(Stage), STAGE_HEAD_OUTPUTS)
    if stage is None or stage.floor <= findings.stage.floor:
        return findings
    return with_lesion(findings, stage.floor, stage.basis)


def _with_plus(findings: ImageFindings, outputs: CalibratedOutputs) -> ImageFindings:
    """Add the head's plus. Short of plus itself, that needs a good view of the disc, as it did in the first release."""
    plus = outputs.grade(list(Plus), PLUS_OUTPUTS)
    is_disc_well_seen = findings.disc is not None and findings.vessel_scale is not None
    if plus is None or not (is_disc_well_seen or plus.estimate is Plus.PLUS):
        return findings
    findings = replace(findings, plus_probability=outputs.probability("plus"))
    if plus.estimate is Plus.NORMAL:
        return findings
    return replace(findings, refusal=None, plus=raised(findings.plus, plus.estimate, plus.ordered[0], plus.basis))
