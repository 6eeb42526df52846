"""The networks that `rop train` has added to a bundle, if any."""

from collections.abc import Mapping
from typing import TypeVar

import torch

from rop_worker.grading.backbone import Description
from rop_worker.grading.bundle.card import Card
from rop_worker.grading.bundle.folder import weights_under
from rop_worker.grading.classifier import Classifier, classifier_opinion, classifier_picture
from rop_worker.grading.detector import Detector, detector_opinion, detector_picture
from rop_worker.grading.evidence import Evidence
from rop_worker.grading.experts import Experts, Features, experts_opinion
from rop_worker.grading.opinion import NO_OPINION, Opinion, merge
from rop_worker.grading.preprocess.view import View
from rop_worker.grading.results import OperatingPoint

N = TypeVar("N", bound=torch.nn.Module)


class Additions:
    def __init__(
        self, card: Card, weights: Mapping[str, torch.Tensor], point: OperatingPoint, device: torch.device
    ) -> None:
        def load(name: str, network: N) -> N:
            network.load_state_dict(weights_under(name, weights))
            return network.eval().to(device)

        self._card, self._point = card, point
        if card.experts:
            self._experts = load("experts", Experts())
        if classifier := card.classifier:
            self._classifier = load("classifier", Classifier(classifier.architecture, classifier.size))
        if detector := card.detector:
            self._detector = load("detector", Detector(detector.architecture, detector.size, light=detector.light))

    def detect(self, view: View) -> Opinion:
        """This comes first, since its landmarks go into the evidence."""
        if card := self._card.detector:
            return detector_opinion(card, self._detector.read(detector_picture(view, card.size)), view)
        return NO_OPINION

    def opine(self, view: View, description: Description, evidence: Evidence, detected: Opinion) -> Opinion:
        opinions = [detected]
        if experts := self._card.experts:
            values = self._experts.read(Features.of(description, evidence))
            opinions.append(experts_opinion(experts, values, experts.normal_below[self._point]))
        if card := self._card.classifier:
            logits, places = self._classifier.read(classifier_picture(view, card.size))
            opinions.append(classifier_opinion(card, logits, places, card.normal_below[self._point]))
        return merge(opinions)
