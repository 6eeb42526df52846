"""From evidence to findings: the one place where thresholds apply."""

from dataclasses import replace

from scipy.special import expit, ndtr

from rop_clinical import Basis, Grade, ImageFindings, Laterality, Plus, Refusal, Sign, Stage, Vascular, at_least, rank
from rop_worker.grading.bundle.card import Calibration, Spread, Staging, VascularNorms
from rop_worker.grading.evidence import Evidence
from rop_worker.grading.opinion import NO_OPINION, Opinion
from rop_worker.grading.quality import Quality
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
_STILL_OBJECTS = 0.85  # The screen's own probability from which no other network can clear an image.


def judge(
    evidence: Evidence,
    calibration: Calibration,
    point: OperatingPoint,
    source: str,
    laterality: Laterality | None,
    opinion: Opinion = NO_OPINION,
) -> ImageFindings:
    probability, suspicious = _screen(evidence, calibration, point, opinion)
    fault = _fault(evidence.quality, opinion)
    ridge = evidence.ridge if suspicious and evidence.ridge_strength > calibration.ridge_above else None

    # A macular reflex mimics a ridge, so another witness must agree before one is staged. Blur and glare do too,
    # so in a poor image two must. An unconfirmed ridge still leaves the image suspicious.
    agreeing = (evidence.whole_score > 0) + (evidence.patch_score > 0) + (Stage.NONE not in opinion.stage.candidates)
    overruled = "stage" in opinion.replaces and not opinion.suspicious
    if agreeing < (2 if fault else 1) or (overruled and evidence.ridge_strength <= calibration.clear_ridge_above):
        ridge = None
    # A poor or strange image still counts when it shows disease.
    alarming = opinion.finds_disease or (suspicious and evidence.whole_score > calibration.alarming_above)
    if evidence.adult_score > 0:
        return ImageFindings(source, laterality, Refusal.NOT_INFANT_FUNDUS)
    if evidence.novelty > calibration.foreign_above * (_BENEFIT_OF_DOUBT if alarming else 1):
        # A spoiled retina is unfamiliar too, and then the fault is what the nurse needs to hear.
        return ImageFindings(source, laterality, fault if fault and evidence.warm else Refusal.NOT_INFANT_FUNDUS)
    if fault and not ridge and not alarming:
        return ImageFindings(source, laterality, fault, quality=round(evidence.quality.usable, 2))

    looks_normal = not suspicious and not fault and evidence.novelty <= calibration.unfamiliar_above
    findings = ImageFindings(
        source,
        laterality,
        rop_probability=probability,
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
    if evidence.vessels and not fault:
        vascular = vascular_score(evidence.vessels, calibration.vascular)
        findings = replace(findings, vascular=vascular, plus=plus_grade(vascular, calibration.vascular))
    return with_opinion(findings, opinion, vessels_seen=evidence.disc is not None and not fault)


def with_opinion(findings: ImageFindings, opinion: Opinion, *, vessels_seen: bool) -> ImageFindings:
    """Grades learnt from labels take the place of the screen's."""
    marked = Sign.PRESENT in (opinion.aggressive.estimate, opinion.laser.estimate)
    findings = replace(
        findings,
        rop_probability=_rounded(findings.rop_probability),
        looks_normal=findings.looks_normal and not marked,
        predicted_severity=opinion.severity,
        aggressive=opinion.aggressive,
        aggressive_probability=_rounded(opinion.aggressive_probability),
        laser=opinion.laser,
        laser_probability=_rounded(opinion.laser_probability),
        boxes=opinion.boxes,
    )
    # Plus is judged around the disc. But it can blur the disc beyond finding, so it is never dropped for want of one.
    if (vessels_seen and opinion.plus.assessed) or opinion.plus.estimate in (Plus.PRE_PLUS, Plus.PLUS):
        plus, probability = _plus(findings.plus, opinion), _rounded(opinion.plus_probability)
        findings = replace(findings, plus=plus, plus_probability=probability, plus_score=opinion.plus_score)
    return replace(findings, stage=_stage(findings.stage, opinion, looks_normal=findings.looks_normal))


def _stage(own: Grade[Stage], opinion: Opinion, *, looks_normal: bool) -> Grade[Stage]:
    theirs, has_ridge = opinion.stage, Stage.NONE not in own.candidates
    if Stage.NONE not in theirs.candidates:
        replaced = "stage" in opinion.replaces and theirs.estimate
        return theirs if replaced or (theirs.estimate or 0.5) >= (own.estimate or 0) else own
    if has_ridge and "stage" in opinion.replaces:  # The ridge stands, but the screen no longer names its stage.
        return Grade(None, at_least(Stage.ONE), ASSESSES["rop"])
    return own if has_ridge or looks_normal else Grade(None, frozenset(Stage), own.basis)


def _plus(own: Grade[Plus], opinion: Opinion) -> Grade[Plus]:
    theirs = opinion.plus
    if own.estimate is None or theirs.estimate is None or rank(theirs.estimate) >= rank(own.estimate):
        return theirs
    if "plus" not in opinion.replaces:
        return own
    # A head may have learnt which hospital had the plus disease. Vessels measured as plus are never called normal.
    disputed = own.estimate is Plus.PLUS and theirs.estimate is Plus.NORMAL
    return Grade(Plus.PRE_PLUS, frozenset(Plus), own.basis) if disputed else theirs


def _screen(
    evidence: Evidence, calibration: Calibration, point: OperatingPoint, opinion: Opinion
) -> tuple[float, bool]:
    """The ROP probability, and whether anything forbids calling the image normal."""
    objection = opinion.suspicious or evidence.ridge_strength > calibration.clear_ridge_above
    own = float(expit(calibration.rop_logit(evidence.witnesses)))
    if "rop" in opinion.replaces:  # Its labels may lack some kind of disease, so strong evidence still flags.
        strong = own >= _STILL_OBJECTS or evidence.whole_score > calibration.alarming_above
        return opinion.rop_probability or 0.0, objection or strong
    unlike_normal = own >= calibration.normal_below[point] or evidence.whole_score > calibration.whole_above[point]
    return max(own, opinion.rop_probability or 0.0), objection or unlike_normal


def _fault(quality: Quality, opinion: Opinion) -> Refusal | None:
    """A quality head can add a fault, and never excuses one that was measured."""
    return quality.refusal or (Refusal.POOR if opinion.poor else None)


def _rounded(probability: float | None) -> float | None:
    return None if probability is None else round(probability, 4)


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
