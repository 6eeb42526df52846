"""From evidence to findings: the one place where thresholds apply."""

from dataclasses import replace

from scipy.special import expit, ndtr

from rop_clinical import Basis, Grade, ImageFindings, Laterality, Plus, Refusal, Stage, Vascular, at_least
from rop_worker.grading.card import Calibration, Spread, Staging, VascularNorms
from rop_worker.grading.evidence import Evidence
from rop_worker.grading.results import OperatingPoint
from rop_worker.grading.vessels import Vessels

ASSESSES = {
    "rop": Basis.EXPERT_LABELLED,
    "stage": Basis.MODEL_LABELLED,
    "plus": Basis.MEASURED,
    "zone": Basis.MEASURED,
    "aggressive-rop": Basis.NOT_ASSESSED,
    "laser-scars": Basis.NOT_ASSESSED,
    "vascularisation": Basis.NOT_ASSESSED,
}
_BENEFIT_OF_DOUBT = 1.2


def judge(
    evidence: Evidence, calibration: Calibration, point: OperatingPoint, source: str, laterality: Laterality | None
) -> ImageFindings:
    probability = float(expit(calibration.rop_logit(evidence.witnesses)))
    suspicious = (
        probability >= calibration.normal_below[point]
        or evidence.whole_score > calibration.whole_above[point]
        or evidence.ridge_strength > calibration.clear_ridge_above
    )
    ridge = evidence.ridge if suspicious and evidence.ridge_strength > calibration.ridge_above else None

    # A macular reflex mimics a ridge, so another witness must agree before one is staged. Blur and glare do too,
    # so in a poor image both must. An unconfirmed ridge still leaves the image suspicious.
    if (evidence.whole_score > 0) + (evidence.patch_score > 0) < (2 if evidence.quality.refusal else 1):
        ridge = None
    # A poor or strange image still counts when it shows disease.
    alarming = suspicious and evidence.whole_score > calibration.alarming_above
    if evidence.adult_score > 0:
        return ImageFindings(source, laterality, Refusal.NOT_INFANT_FUNDUS)
    if evidence.novelty > calibration.foreign_above * (_BENEFIT_OF_DOUBT if alarming else 1):
        # A spoiled retina is unfamiliar too, and then the fault is what the nurse needs to hear.
        return ImageFindings(source, laterality, evidence.quality.refusal or Refusal.NOT_INFANT_FUNDUS)
    if evidence.quality.refusal and not ridge and not alarming:
        return ImageFindings(source, laterality, evidence.quality.refusal, quality=round(evidence.quality.usable, 2))

    looks_normal = not suspicious and evidence.novelty <= calibration.unfamiliar_above
    findings = ImageFindings(
        source,
        laterality,
        rop_probability=round(probability, 4),
        looks_normal=looks_normal,
        stage=(
            Grade(Stage.NONE, frozenset({Stage.NONE}), ASSESSES["rop"])
            if looks_normal
            else Grade(None, frozenset(Stage), ASSESSES["rop"])
        ),
        quality=round(evidence.quality.usable, 2),
        disc=evidence.disc,
        fovea=evidence.fovea,
        zone_one=evidence.zone_one,
        shows_temporal=evidence.shows_temporal,
        implied_laterality=evidence.side,
        fingerprint=evidence.fingerprint,
    )
    if ridge:
        stage = stage_grade(ridge.look, calibration.staging)
        findings = replace(findings, stage=stage, zone=ridge.zone, clock_hours=ridge.clock_hours, ridge=ridge.outlines)
    if evidence.vessels and not evidence.quality.refusal:
        vascular = vascular_score(evidence.vessels, calibration.vascular)
        findings = replace(findings, vascular=vascular, plus=plus_grade(vascular, calibration.vascular))
    return findings


def stage_grade(look: list[float], staging: Staging) -> Grade[Stage]:
    """The labels behind it are a model's, so the stage below and all above stay possible."""
    score = staging.score(look)
    stage = 1 + (score >= staging.stage_2) + (score >= staging.stage_3)
    return Grade(Stage(stage), at_least(Stage(max(1, stage - 1))), ASSESSES["stage"])


def combine_signs(vessels: Vessels, tortuosity: Spread, calibre: Spread) -> float:
    """Plus disease is both signs together, and they count equally."""
    return tortuosity.z(vessels.log_tortuosity) + calibre.z(vessels.log_calibre)


def vascular_score(vessels: Vessels, norms: VascularNorms) -> Vascular:
    score = norms.combined.z(combine_signs(vessels, norms.tortuosity, norms.calibre))
    return Vascular(round(score, 2), round(100 * float(ndtr(score)), 2))


def plus_grade(vascular: Vascular, norms: VascularNorms) -> Grade[Plus]:
    """No expert's plus labels stand behind the cut-offs, so plus is never excluded."""
    if vascular.percentile >= norms.plus_percentile:
        return Grade(Plus.PLUS, at_least(Plus.PRE_PLUS), ASSESSES["plus"])
    estimate = Plus.PRE_PLUS if vascular.percentile >= norms.pre_plus_percentile else Plus.NORMAL
    return Grade(estimate, frozenset(Plus), ASSESSES["plus"])
