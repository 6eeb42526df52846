"""Plus disease in one image, from the network's outputs or from the vessels' measures."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtr

from rop_clinical import Basis, Grade, ImageFindings, Plus, Vascular, at_least
from rop_worker.grading.bundle.card import Calibration, VascularNorms
from rop_worker.grading.decide.grades import Answers
from rop_worker.grading.measure.measurements import Measurements
from rop_worker.grading.measure.vessels import Vessels
from rop_worker.grading.results import PLUS_OUTPUTS, PLUS_SCORE


def with_plus(measured: Measurements, answers: Answers, calibration: Calibration, *, poor: bool) -> ImageFindings:
    """Normal vessels need a good view of the disc. Worse ones can blur the disc beyond finding."""
    findings = measured.located
    if measured.vessels and not poor:
        findings = replace(findings, vascular=vascular_score(measured.vessels, calibration.vascular))
    plus = answers.grade(list(Plus), PLUS_OUTPUTS)
    if plus is None and findings.vascular:
        return replace(findings, plus=measured_plus(findings.vascular, calibration.vascular))
    if plus is None or (plus.estimate is Plus.NORMAL and (poor or not findings.disc)):
        return findings
    if PLUS_SCORE in answers.outputs:
        findings = replace(findings, plus_score=round(float(np.clip(5 + 2 * measured.logits[PLUS_SCORE], 1, 9)), 1))
    return replace(findings, plus=plus, plus_probability=answers.probability("plus"))


def vascular_score(vessels: Vessels, norms: VascularNorms) -> Vascular:
    """Plus disease is tortuosity and width together, and they count equally."""
    score = norms.combined.z(norms.tortuosity.z(vessels.log_tortuosity) + norms.calibre.z(vessels.log_calibre))
    return Vascular(round(score, 2), round(100 * float(ndtr(score)), 2))


def measured_plus(vascular: Vascular, norms: VascularNorms) -> Grade[Plus]:
    """No expert's labels stand behind the cut-offs, so worse vessels can never be ruled out."""
    percentile = 100 * ndtr(vascular.score)
    if percentile >= norms.plus_percentile:
        return Grade(Plus.PLUS, at_least(Plus.PRE_PLUS), Basis.MEASURED)
    estimate = Plus.PRE_PLUS if percentile >= norms.pre_plus_percentile else Plus.NORMAL
    return Grade(estimate, frozenset({estimate}), Basis.MEASURED, at_least(estimate) - {estimate})
