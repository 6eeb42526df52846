"""What the published classifier and detector add to an image's findings. They never lower a grade."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from scipy.special import softmax

from rop_clinical import Box, Circle, Grade, ImageFindings, Plus, Refusal, Severity, Sign, Stage, at_least, worst
from rop_clinical.grades import T, highest, widened
from rop_worker.grading.bundle.card import ClassifierCard, DetectorCard
from rop_worker.grading.measure.quality import LEAST_OF_THE_FIELD
from rop_worker.grading.measure.structures import Structures
from rop_worker.grading.preprocess.view import Array, View
from rop_worker.grading.results import BOX_CLASSES

_STAGES = {f"stage-{stage.value}": stage for stage in Stage if stage}
LESIONS = (*_STAGES, "ridge")
_LEFT_POSSIBLE = 0.05
_SAME_LESION = 0.4  # The overlap at which two stages' boxes are rival readings of one lesion.


def with_severity(findings: ImageFindings, card: ClassifierCard, logits: Array, normal_below: float) -> ImageFindings:
    """With the classifier's severity: the worst that is as likely as not, if its labels told that one apart."""
    chances = dict(zip(Severity, softmax(logits * card.scale + card.bias).tolist(), strict=True))
    probability = 1 - chances[Severity.NORMAL]
    findings = replace(findings, rop_probability=highest([findings.rop_probability, round(probability, 4)]))
    if probability < normal_below:
        return replace(findings, predicted_severity=Grade(Severity.NORMAL, frozenset({Severity.NORMAL}), card.basis))
    if probability < 0.5:
        if findings.refusal is not Refusal.POOR and (findings.quality or 0) >= LEAST_OF_THE_FIELD:
            findings = replace(findings, refusal=None)  # Only a part of it is hidden, so the doubt goes to a reader.
        return replace(_flagged(findings), predicted_severity=Grade(None, frozenset(Severity), card.basis))
    unnamed = at_least(Severity.MILD) - set(card.named)
    possible = unnamed | {severity for severity, chance in chances.items() if chance >= _LEFT_POSSIBLE}
    median = next(s for s in reversed(Severity) if sum(chances[worse] for worse in at_least(s)) >= 0.5 - 1e-9)
    if median in unnamed:
        severity = Grade(None, possible - {Severity.NORMAL}, card.basis)
    else:
        severity = Grade(median, possible | {median}, card.basis)
    return replace(_flagged(findings), predicted_severity=severity, refusal=None)


def candidate_boxes(classes: Array, scores: Array, edges: Array) -> list[Box]:
    """The detector's outputs as boxes, likeliest first, in the pixels of the view. Its class 0 is the background."""
    boxes = []
    for number, score, (left, top, right, bottom) in zip(classes, scores.tolist(), edges.tolist(), strict=True):
        boxes.append(Box(BOX_CLASSES[int(number) - 1], round(score, 3), (left, top), (right, bottom)))
    return boxes


def reported_boxes(card: DetectorCard, candidates: Sequence[Box]) -> list[Box]:
    """Of candidates with the likeliest first: lesions without their rivals, all scars, and the best of the rest."""
    kept = [box for box in candidates if box.probability >= card.cuts.get(box.label, np.inf)]
    lesions = [box for box in kept if box.label in LESIONS]
    rectangles = [(*box.top_left, *np.subtract(box.bottom_right, box.top_left).tolist()) for box in lesions]
    distinct = cv2.dnn.NMSBoxes(rectangles, [box.probability for box in lesions], 0, _SAME_LESION)
    best = {box.label: box for box in reversed(kept) if box.label in ("plus", "disc", "fovea")}
    return [*(lesions[at] for at in distinct), *(box for box in kept if box.label == "laser"), *best.values()]


def with_landmarks(structures: Structures, boxes: Sequence[Box]) -> Structures:
    """A drawn disc is more exact than a boxed one. A boxed fovea has experts' labels behind it."""
    circles = {box.label: _circle(box) for box in boxes}
    fovea = circles["fovea"].centre if "fovea" in circles else structures.fovea
    return replace(structures, disc_circle=structures.disc_circle or circles.get("disc"), fovea=fovea)


def with_boxes(findings: ImageFindings, card: DetectorCard, boxes: Sequence[Box]) -> ImageFindings:
    """With the stage, plus and scars that the detector boxed. No box is no sign of health."""

    def raised(own: Grade[T], estimate: T | None, least: T) -> Grade[T]:
        boxed = Grade(estimate, at_least(least), card.basis)
        return worst(type(least), [own, boxed]) if own.assessed else boxed

    labels = {box.label for box in boxes}
    findings = replace(findings, boxes=tuple(boxes))
    if lesions := [box for box in boxes if box.label in LESIONS]:
        stage = max((_STAGES[label] for label in labels & _STAGES.keys()), default=None)
        if findings.retake and stage and stage <= Stage.THREE:  # The box may hold the same glare.
            stage = None
        findings = replace(
            findings,
            refusal=None,
            looks_normal=False,
            rop_probability=highest([findings.rop_probability, *(box.probability for box in lesions)]),
            stage=raised(findings.stage, stage, Stage(max(1, (stage or 0) - 1))),
        )
    if "plus" in labels:
        findings = replace(findings, refusal=None, plus=raised(findings.plus, Plus.PLUS, Plus.PRE_PLUS))
    if "laser" in labels:
        laser = raised(findings.laser, Sign.PRESENT, Sign.ABSENT)
        return replace(_flagged(findings), refusal=None, laser=laser, possible_laser=True)
    if "laser" in card.cuts and not findings.laser.assessed:
        return replace(findings, laser=Grade(Sign.ABSENT, frozenset(Sign), card.basis))
    return findings


def in_source(box: Box, view: View) -> Box:
    """A box of the view, in the source frame."""
    return Box(box.label, box.probability, view.to_source(box.top_left), view.to_source(box.bottom_right))


def _flagged(findings: ImageFindings) -> ImageFindings:
    stage = findings.stage
    doubted = widened(stage, set(Stage) - stage.unassessed) if stage.estimate is Stage.NONE else stage
    return replace(findings, looks_normal=False, stage=doubted)


def _circle(box: Box) -> Circle:
    (left, top), (right, bottom) = box.top_left, box.bottom_right
    return Circle(((left + right) / 2, (top + bottom) / 2), float(np.sqrt((right - left) * (bottom - top))) / 2)
