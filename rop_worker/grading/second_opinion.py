"""Runs the published detector and classifier for the grader. This module does not import torch."""

from collections.abc import Sequence
from dataclasses import dataclass

from rop_clinical import Box, ImageFindings, Severity
from rop_worker.grading.bundle.card import Card
from rop_worker.grading.decide import published
from rop_worker.grading.inference.interface import NetworkName, Networks
from rop_worker.grading.measure.structures import Structures, finite
from rop_worker.grading.preprocess.view import Array, View
from rop_worker.grading.results import OperatingPoint


@dataclass(frozen=True)
class SecondOpinion:
    """What a bundle's published networks say of one view. It changes nothing if the bundle has neither."""

    card: Card
    operating_point: OperatingPoint
    view: View
    boxes: Sequence[Box]  # The detector's, in the pixels of the view.
    severity_logits: Array | None  # The classifier's.
    activation_map: Array | None  # Where the classifier sees disease.

    def with_landmarks(self, structures: Structures) -> Structures:
        """Add the detector's disc and fovea. Call this before measuring, since zone and plus start from them."""
        return published.with_landmarks(structures, self.boxes)

    def with_grades(self, findings: ImageFindings) -> ImageFindings:
        """Add the detector's boxes and the classifier's severity. They can raise a grade, and never lower one."""
        detector = self.card.detector
        if detector:
            boxes = [published.in_source(box, self.view) for box in self.boxes]
            findings = published.with_boxes(findings, detector, boxes)
        classifier = self.card.classifier
        if classifier and self.severity_logits is not None:
            normal_below = classifier.normal_below[self.operating_point]
            findings = published.with_severity(findings, classifier, self.severity_logits, normal_below)
        return findings

    def heat_map(self, findings: ImageFindings) -> Array | None:
        """Return where the classifier sees disease, unless the findings from `with_grades` say that it sees none."""
        if findings.predicted_severity.estimate is Severity.NORMAL:
            return None
        return self.activation_map


def second_opinion(networks: Networks, view: View, operating_point: OperatingPoint) -> SecondOpinion:
    """Run whichever published networks the bundle has. Raises FloatingPointError after an overflow."""

    def run(name: NetworkName) -> list[Array]:
        return [finite(output) for output in networks.run(name, view.pixels)]

    card = networks.card
    boxes: list[Box] = []
    if card.detector:
        candidates = published.candidate_boxes(*run(NetworkName.DETECTOR))
        boxes = published.reported_boxes(card.detector, candidates)
    severity_logits = None
    activation_map = None
    if card.classifier:
        severity_logits, activation_map = run(NetworkName.CLASSIFIER)
    return SecondOpinion(card, operating_point, view, boxes, severity_logits, activation_map)
