"""What the published classifier and detector add to an image's findings. They never lower a grade."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import cv2
import numpy as np
from scipy.special import softmax

from rop_clinical import Box, Circle, Grade, ImageFindings, Plus, Severity, Sign, Stage, at_least
from rop_clinical.grades import highest
from rop_worker.grading.bundle.card import ClassifierCard, DetectorCard
from rop_worker.grading.decide.raising import not_normal, raised, suspected, with_lesion
from rop_worker.grading.measure.structures import Structures
from rop_worker.grading.preprocess.view import Array, View
from rop_worker.grading.results import BOX_CLASSES

_STAGES = {f"stage-{stage.value}": stage for stage in Stage if stage}
LESIONS = (*_STAGES, "ridge")
_ONE_IN_A_VIEW = ("plus", "disc", "fovea")
_POSSIBLE_FROM = 0.05  # A severity stays possible while it is this likely.
_SAME_LESION = 0.4  # The overlap at which two stages' boxes are rival readings of one lesion.


def with_severity(findings: ImageFindings, card: ClassifierCard, logits: Array, normal_below: float) -> ImageFindings:
    """Return the findings with the classifier's severity."""
    probabilities = dict(zip(Severity, softmax(logits * card.scale + card.bias).tolist(), strict=True))
    of_disease = 1 - probabilities[Severity.NORMAL]
    findings = replace(findings, rop_probability=highest([findings.rop_probability, round(of_disease, 4)]))
    if of_disease < normal_below:
        return replace(findings, predicted_severity=Grade(Severity.NORMAL, frozenset({Severity.NORMAL}), card.basis))
    if of_disease < 0.5:
        return replace(suspected(findings), predicted_severity=Grade(None, frozenset(Severity), card.basis))
    return replace(not_normal(findings), predicted_severity=_severity_of_disease(probabilities, card), refusal=None)


def _severity_of_disease(probabilities: Mapping[Severity, float], card: ClassifierCard) -> Grade[Severity]:
    """Return a grade whose estimate is the median severity, if the classifier's labels told that one apart."""
    unnamed = at_least(Severity.MILD) - set(card.named)
    possible = unnamed | {severity for severity, probability in probabilities.items() if probability >= _POSSIBLE_FROM}
    median = _median_severity(probabilities)
    if median in unnamed:
        return Grade(None, possible - {Severity.NORMAL}, card.basis)
    return Grade(median, possible | {median}, card.basis)


def _median_severity(probabilities: Mapping[Severity, float]) -> Severity:
    """Return the worst severity that is as likely as not to be reached."""
    reached = 0.0
    for severity in reversed(Severity):
        reached += probabilities[severity]
        if reached >= 0.5 - 1e-9:
            break
    return severity


def candidate_boxes(classes: Array, scores: Array, edges: Array) -> list[Box]:
    """Return the detector's outputs as boxes, likeliest first, in the pixels of the view."""
    boxes = []
    for number, score, (left, top, right, bottom) in zip(classes, scores.tolist(), edges.tolist(), strict=True):
        label = BOX_CLASSES[int(number) - 1]  # Class 0 is the background.
        boxes.append(Box(label, round(score, 3), (left, top), (right, bottom)))
    return boxes


def reported_boxes(card: DetectorCard, candidates: Sequence[Box]) -> list[Box]:
    """Choose the boxes to report from candidates that come likeliest first.

    Of those that reach their threshold, they are one box for each lesion, all laser scars, and the likeliest box of
    each other class.
    """
    kept = [box for box in candidates if box.probability >= card.cuts.get(box.label, np.inf)]
    lesions = _without_rivals([box for box in kept if box.label in LESIONS])
    scars = [box for box in kept if box.label == "laser"]
    likeliest = {box.label: box for box in reversed(kept) if box.label in _ONE_IN_A_VIEW}
    return [*lesions, *scars, *likeliest.values()]


def _without_rivals(lesions: Sequence[Box]) -> list[Box]:
    """Keep the likeliest of each set of boxes that overlap, by non-maximum suppression."""
    rectangles = [(*box.top_left, *_size(box)) for box in lesions]
    kept = cv2.dnn.NMSBoxes(rectangles, [box.probability for box in lesions], 0, _SAME_LESION)
    return [lesions[index] for index in kept]


def with_landmarks(structures: Structures, boxes: Sequence[Box]) -> Structures:
    """Return the structures with the detector's fovea, and with its disc if the grading network drew none.

    A boxed fovea has experts' labels behind it. A drawn disc is more exact than a boxed one.
    """
    circles = {box.label: _circle(box) for box in boxes}
    if "fovea" in circles:
        structures = replace(structures, fovea=circles["fovea"].centre)
    return replace(structures, disc_circle=structures.disc_circle or circles.get("disc"))


def with_boxes(findings: ImageFindings, card: DetectorCard, boxes: Sequence[Box]) -> ImageFindings:
    """Return the findings with the stage, plus and scars that the detector boxed.

    The lack of a box is no sign of health.
    """
    findings = replace(findings, boxes=tuple(boxes))
    labels = {box.label for box in boxes}
    lesions = [box for box in boxes if box.label in LESIONS]
    if lesions:
        stage = max((_STAGES[label] for label in labels if label in _STAGES), default=None)
        probability = highest([findings.rop_probability, *(box.probability for box in lesions)])
        findings = replace(with_lesion(findings, stage, card.basis), rop_probability=probability)
    if "plus" in labels:
        findings = replace(findings, refusal=None, plus=raised(findings.plus, Plus.PLUS, Plus.PRE_PLUS, card.basis))
    if "laser" in labels:
        laser = raised(findings.laser, Sign.PRESENT, Sign.ABSENT, card.basis)
        return replace(not_normal(findings), refusal=None, laser=laser, possible_laser=True)
    if "laser" in card.cuts and not findings.laser.assessed:
        return replace(findings, laser=Grade(Sign.ABSENT, frozenset(Sign), card.basis))
    return findings


def in_source(box: Box, view: View) -> Box:
    """Return a box of the view in the pixels of the source frame."""
    return Box(box.label, box.probability, view.to_source(box.top_left), view.to_source(box.bottom_right))


def _size(box: Box) -> tuple[float, float]:
    left, top = box.top_left
    right, bottom = box.bottom_right
    return right - left, bottom - top


def _circle(box: Box) -> Circle:
    """Return the circle around a box's middle whose diameter is the geometric mean of the box's sides."""
    left, top = box.top_left
    right, bottom = box.bottom_right
    width, height = _size(box)
    return Circle(((left + right) / 2, (top + bottom) / 2), float(np.sqrt(width * height)) / 2)
