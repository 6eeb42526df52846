"""The four-level severity scale, derived from stage and plus."""

from rop_clinical.findings import ImageFindings
from rop_clinical.grades import Grade, Plus, Severity, Stage, not_assessed, rank, worst


def severity_of(stage: Stage, plus: Plus) -> Severity:
    if stage >= Stage.THREE:
        return Severity.URGENT
    if plus is Plus.PLUS:
        return Severity.SEMI_URGENT
    return Severity.MILD if stage > Stage.NONE else Severity.NORMAL


def derive_severity(
    stage: Grade[Stage], plus: Grade[Plus], predicted: Grade[Severity], *, looks_normal: bool
) -> Grade[Severity]:
    """Severity from stage and plus, or as predicted directly if that is worse. Only `looks_normal` allows normal."""
    estimate = severity_of(min(stage.candidates), min(plus.candidates, key=rank))
    basis = plus.basis if estimate is Severity.SEMI_URGENT or not stage.assessed else stage.basis
    possible = frozenset(severity_of(s, p) for s in stage.possible for p in plus.possible)
    if not stage.assessed and not plus.assessed:
        derived = not_assessed(Severity)
    elif estimate is Severity.NORMAL and not looks_normal:
        derived = Grade(None, frozenset(Severity), basis)
    else:
        derived = Grade(estimate, possible, basis)
    return worst(Severity, [derived, predicted]) if predicted.assessed else derived


def is_clear(image: ImageFindings) -> bool:
    """Whether every witness agrees that this image looks normal."""
    return (
        image.gradable
        and image.looks_normal
        and image.stage.estimate is Stage.NONE
        and Plus.NORMAL in image.plus.candidates
        and (not image.predicted_severity.assessed or image.predicted_severity.estimate is Severity.NORMAL)
    )


def image_severity(image: ImageFindings) -> Grade[Severity]:
    if not image.gradable:
        return not_assessed(Severity)
    return derive_severity(image.stage, image.plus, image.predicted_severity, looks_normal=is_clear(image))
