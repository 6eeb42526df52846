"""Plus disease in one image, from the network's outputs or from the vessels' measures."""

from dataclasses import replace

import numpy as np

from rop_clinical import ImageFindings, Plus, Vascular, VesselScale
from rop_worker.grading.bundle.card import Calibration, VascularNorms
from rop_worker.grading.decide.grades import CalibratedOutputs
from rop_worker.grading.measure.measurements import Measurements
from rop_worker.grading.measure.vessels import Vessels
from rop_worker.grading.results import PLUS_OUTPUTS, PLUS_SCORE

# In standard deviations of normal infants.
_TORTUOUS = 2.0
_NEAR = 1.4  # Heavy haze lowers a score by this much.


def with_plus(
    measured: Measurements, outputs: CalibratedOutputs, calibration: Calibration, *, is_poor: bool
) -> ImageFindings:
    """Return the located findings with plus: the network's if the bundle has learnt it, and else the measured one.

    Only a good view of the disc is called normal. Plus is reported without one, since it can blur the disc beyond
    finding.
    """
    findings = measured.located
    learnt = outputs.grade(list(Plus), PLUS_OUTPUTS)
    if not is_poor:
        scale = vessel_scale(calibration.vascular, is_learnt=learnt is not None)
        findings = replace(findings, vessel_scale=scale)
        vascular = vascular_score(measured.vessels, scale)
        if vascular:
            findings = replace(findings, vascular=vascular, plus=scale.grade(vascular))
    if learnt is None:
        return findings
    if learnt.estimate is Plus.NORMAL and (is_poor or not findings.disc):
        return findings
    if PLUS_SCORE in outputs.outputs:
        findings = replace(findings, plus_score=plus_score(measured.logits[PLUS_SCORE]))
    return replace(findings, plus=learnt, plus_probability=outputs.probability("plus"))


def plus_score(output: float) -> float:
    """Return the score of 1-9 that the network's output PLUS_SCORE stands for."""
    return round(float(np.clip(5 + 2 * output, 1, 9)), 1)


def vascular_score(vessels: Vessels | None, scale: VesselScale) -> Vascular | None:
    """Score the vessels, if there are any. Those that may score too low can show plus, but never its absence."""
    if vessels is None:
        return None
    vascular = scale.score(vessels.log_tortuosity, vessels.log_calibre)
    if scale.cut_offs and scale.grade(vascular).floor is not Plus.NORMAL:
        return vascular
    if vessels.is_faint:
        return None
    if scale.cut_offs is None:
        return vascular
    is_near_pre_plus = vascular.score >= scale.cut_offs.pre_plus - _NEAR
    # Haze thins even dark vessels, and leaves their course as it is. Quadrants that are out of view may be the worse.
    may_be_too_low = vessels.log_tortuosity >= scale.tortuous_from or len(vessels.quadrants) < 3
    if is_near_pre_plus and may_be_too_low:
        return None
    return vascular


def vessel_scale(norms: VascularNorms, *, is_learnt: bool) -> VesselScale:
    """Return the scale that scores vessels, on which a standard deviation of tortuosity or of calibre counts equally.

    It has no cut-offs if the network has learnt plus, since the network then gives the grade.
    """
    cut_offs = None if is_learnt else norms.cut_offs
    return VesselScale(
        per_tortuosity=1 / (norms.tortuosity.deviation * norms.combined.deviation),
        per_calibre=1 / (norms.calibre.deviation * norms.combined.deviation),
        offset=norms.combined.z(norms.tortuosity.z(0) + norms.calibre.z(0)),
        tortuous_from=norms.tortuosity.mean + _TORTUOUS * norms.tortuosity.deviation,
        cut_offs=cut_offs,
    )
