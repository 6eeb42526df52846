"""The four-level severity scale, derived from stage, plus and aggressive ROP."""

from rop_clinical.findings import ImageFindings
from rop_clinical.grades import Grade, Plus, Severity, Sign, Stage, at_least, not_assessed, rank, worst
from rop_clinical.treatment import as_treated


def severity_of(stage: Stage, plus: Plus) -> Severity:
    if stage >= Stage.THREE:
        return Severity.URGENT
    if plus is Plus.PLUS:
        return Severity.SEMI_URGENT
    return Severity.MILD if stage > Stage.NONE else Severity.NORMAL


def derive_severity(
    stage: Grade[Stage], plus: Grade[Plus], predicted: Grade[Severity], aggressive: Grade[Sign], *, looks_normal: bool
) -> Grade[Severity]:
    """Severity from the findings, or as predicted directly if that is worse. Only `looks_normal` allows normal."""
    if aggressive.candidates == {Sign.PRESENT}:
        return Grade(Severity.URGENT, at_least(Severity.URGENT), aggressive.basis)
    estimate = severity_of(min(stage.candidates), min(plus.candidates, key=rank))
    basis = plus.basis if estimate is Severity.SEMI_URGENT or not stage.assessed else stage.basis
    possible = frozenset(severity_of(s, p) for s in stage.possible for p in plus.possible)
    if aggressive.assessed and Sign.PRESENT in aggressive.possible:
        possible |= {Severity.URGENT}
    if not stage.assessed and not plus.assessed:
        derived = not_assessed(Severity)
    elif estimate is Severity.NORMAL and not looks_normal:
        derived = Grade(None, frozenset(Severity), basis)
    elif estimate is Severity.MILD and max(stage.candidates) >= Stage.THREE:  # ROP that is not staged is not mild.
        derived = Grade(None, possible, basis)
    else:
        derived = Grade(estimate, possible, basis)
    return worst(Severity, [derived, predicted]) if predicted.assessed else derived


def treated_severity(plus: Grade[Plus], predicted: Grade[Severity], aggressive: Grade[Sign]) -> Grade[Severity]:
    """A treated eye has a severity only if it is in danger."""
    severity = derive_severity(not_assessed(Stage), plus, predicted, aggressive, looks_normal=False)
    return severity if is_severe(severity) else not_assessed(Severity)


def is_severe(severity: Grade[Severity]) -> bool:
    return severity.candidates <= at_least(Severity.SEMI_URGENT)


def is_clear(image: ImageFindings) -> bool:
    """Whether every witness agrees that this image looks normal."""
    return is_clear_but_for_vessels(image) and Plus.NORMAL in image.plus.candidates


def is_clear_but_for_vessels(image: ImageFindings) -> bool:
    return (
        image.gradable
        and image.looks_normal
        and image.stage.estimate is Stage.NONE
        and (not image.predicted_severity.assessed or image.predicted_severity.estimate is Severity.NORMAL)
        and all(not sign.assessed or sign.estimate is Sign.ABSENT for sign in (image.aggressive, image.laser))
    )


def image_severity(image: ImageFindings) -> Grade[Severity]:
    if not image.gradable:
        return not_assessed(Severity)
    if image.after_laser or image.shows_laser:
        image = as_treated(image)
        return treated_severity(image.plus, image.predicted_severity, image.aggressive)
    return derive_severity(
        image.stage, image.plus, image.predicted_severity, image.aggressive, looks_normal=is_clear(image)
    )
