"""How a further network makes an image's findings worse. None of these functions lowers a grade."""

from dataclasses import replace

from rop_clinical import Basis, Grade, ImageFindings, Refusal, Stage, at_least, worst
from rop_clinical.grades import T, widened
from rop_worker.grading.measure.quality import LEAST_OF_THE_FIELD


def not_normal(findings: ImageFindings) -> ImageFindings:
    """Return the findings without their claim that the view looks normal and has no ROP."""
    stage = findings.stage
    if stage.estimate is Stage.NONE:
        stage = widened(stage, set(Stage) - stage.unassessed)
    return replace(findings, looks_normal=False, stage=stage)


def suspected(findings: ImageFindings) -> ImageFindings:
    """Return the findings of a view in which a network suspects disease, but finds it less likely than not.

    If the view was refused although most of it was seen, it now goes to a reader.
    """
    is_mostly_seen = findings.refusal is not Refusal.POOR and (findings.quality or 0) >= LEAST_OF_THE_FIELD
    if is_mostly_seen:
        findings = replace(findings, refusal=None)
    return not_normal(findings)


def raised(own: Grade[T], estimate: T | None, least: T, basis: Basis) -> Grade[T]:
    """Return the worse of a view's own grade and another network's.

    The other network's has this `estimate`, and leaves `least` and every worse value possible.
    """
    other = Grade(estimate, at_least(least), basis)
    if not own.assessed:
        return other
    return worst(type(least), [own, other])


def with_lesion(findings: ImageFindings, stage: Stage | None, basis: Basis) -> ImageFindings:
    """Return the findings of a view in which a network has found ROP, of this stage if it names one.

    The stage below the named one stays possible.
    """
    if findings.retake and stage and stage <= Stage.THREE:  # That network may have seen the same glare.
        stage = None
    least = Stage.ONE
    if stage and stage > Stage.ONE:
        least = Stage(stage - 1)
    return replace(findings, refusal=None, looks_normal=False, stage=raised(findings.stage, stage, least, basis))
