"""The four-level severity scale, derived from stage, plus and aggressive ROP."""

from itertools import product

from rop_clinical.assessment.findings import ImageFindings
from rop_clinical.grades import Grade, Plus, Severity, Sign, Stage, at_least, not_assessed, worst


def severity_of(stage: Stage, plus: Plus) -> Severity:
    """Return the severity of one stage with one state of the vessels."""
    if stage >= Stage.THREE:
        return Severity.URGENT
    if plus is Plus.PLUS:
        return Severity.SEMI_URGENT
    if stage > Stage.NONE:
        return Severity.MILD
    return Severity.NORMAL


def derive_severity(
    stage: Grade[Stage], plus: Grade[Plus], predicted: Grade[Severity], aggressive: Grade[Sign], *, looks_normal: bool
) -> Grade[Severity]:
    """Return the severity that the findings give, or the one that a model predicts directly if that is worse.

    It is never normal without `looks_normal`.
    """
    if aggressive.candidates == {Sign.PRESENT}:
        return Grade(Severity.URGENT, at_least(Severity.URGENT), aggressive.basis)
    derived = _from_stage_and_plus(stage, plus, aggressive, looks_normal=looks_normal)
    if predicted.assessed:
        return worst(Severity, [derived, predicted])
    return derived


def image_severity(image: ImageFindings) -> Grade[Severity]:
    """Return the severity that one image shows by itself."""
    if not image.gradable:
        return not_assessed(Severity)
    return derive_severity(
        image.stage, image.plus, image.predicted_severity, image.aggressive, looks_normal=is_clear(image)
    )


def is_clear(image: ImageFindings) -> bool:
    """Whether every finding agrees that this image looks normal."""
    scars = image.shows_laser or image.possible_laser
    return _retina_looks_normal(image) and Plus.NORMAL in image.plus.candidates and not scars


def is_unlike_normal(image: ImageFindings) -> bool:
    """Whether a graded image fails to look normal, and has no named ROP or plus to explain that."""
    vessels_named = image.plus.estimate is not None or Plus.NORMAL in image.plus.possible
    return image.gradable and not image.shows_rop and not (_retina_looks_normal(image) and vessels_named)


def _retina_looks_normal(image: ImageFindings) -> bool:
    return (
        image.gradable
        and image.looks_normal
        and image.stage.estimate is Stage.NONE
        and (not image.predicted_severity.assessed or image.predicted_severity.estimate is Severity.NORMAL)
        and all(not sign.assessed or sign.estimate is Sign.ABSENT for sign in (image.aggressive, image.laser))
    )


def _from_stage_and_plus(
    stage: Grade[Stage], plus: Grade[Plus], aggressive: Grade[Sign], *, looks_normal: bool
) -> Grade[Severity]:
    if not stage.assessed and not plus.assessed:
        return not_assessed(Severity)
    estimate = severity_of(stage.floor, plus.floor)
    rests_on_plus = estimate is Severity.SEMI_URGENT or not stage.assessed
    basis = plus.basis if rests_on_plus else stage.basis
    if estimate is Severity.NORMAL and not looks_normal:
        return Grade(None, frozenset(Severity), basis)

    possible = _severities(stage.possible, plus.possible)
    if aggressive.assessed and Sign.PRESENT in aggressive.possible:
        possible |= {Severity.URGENT}
    unassessed = _severities(stage.not_ruled_out, plus.not_ruled_out) - possible
    if estimate is Severity.MILD and max(stage.candidates) >= Stage.THREE:  # ROP that is not staged is not mild.
        return Grade(None, possible, basis, unassessed)
    return Grade(estimate, possible, basis, unassessed)


def _severities(stages: frozenset[Stage], vessels: frozenset[Plus]) -> frozenset[Severity]:
    return frozenset(severity_of(stage, plus) for stage, plus in product(stages, vessels))
