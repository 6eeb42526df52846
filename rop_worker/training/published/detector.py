"""Training the detector, and choosing the probability from which each class of box is reported."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median_low
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rop_clinical import Basis, Box, Grade, ImageFindings, Stage
from rop_worker.evaluation.predictions import Prediction
from rop_worker.evaluation.statistics.outlines import match_boxes
from rop_worker.grading.bundle.card import Card, DetectorCard
from rop_worker.grading.bundle.folder import sha256
from rop_worker.grading.decide.published import LESIONS, candidate_boxes, in_source, reported_boxes, with_boxes
from rop_worker.grading.networks.detector import FOUND_CLASSES, OWN_LAYERS, RIDGE_STAGES, Detector, detector_picture
from rop_worker.grading.preprocess.view import SIZE
from rop_worker.text.errors import UserError
from rop_worker.training.files import Arrays, cache_key, cached
from rop_worker.training.learner import Example, Learner, basis_of
from rop_worker.training.photos import Photo
from rop_worker.training.published.detector_augmentation import augmented
from rop_worker.training.published.detector_boxes import (
    class_number,
    class_of_label,
    classes_looked_for,
    labels_of_class,
    stages_of,
)
from rop_worker.training.published.detector_loss import BoxedPicture, detector_loss
from rop_worker.training.published.pretrained import backbone_weights, find_weights, read_weights, start_from
from rop_worker.training.recipe import DetectorRecipe

_THRESHOLDS = tuple(twentieths / 20 for twentieths in range(2, 20))
_BACKBONE_FACTOR = 0.1  # The pretrained layers' share of the learning rate.


class DetectorLearner(Learner[Detector, list[Box], DetectorCard]):
    """Trains a Faster R-CNN to box ridges and the other FOUND_CLASSES, and to give each ridge a stage."""

    name = "detector"

    def __init__(self, recipe: DetectorRecipe, work: Path, device: torch.device) -> None:
        self._weights = find_weights(recipe.architecture, recipe.weights)
        super().__init__(recipe, device, sha256(self._weights))
        self._recipe = recipe
        # The weights of a whole Faster R-CNN fit only the full pyramid, whatever the recipe has inherited.
        self._is_faster_rcnn = any(name.startswith("rpn.") for name in read_weights(self._weights))
        self._light = recipe.light and not self._is_faster_rcnn
        self._cache = work / f"detector-pictures-{cache_key(recipe.size)}"
        self._boxed: frozenset[str] = frozenset()  # Those of FOUND_CLASSES that have a box anywhere in training.
        self._early_weights: set[str] = set()

    def examples(self, photos: Sequence[Photo]) -> list[Example]:
        """Return an example for each photograph in which some class was looked for."""
        examples = []
        for photo in photos:
            if photo.row.boxes:
                shown = sorted(name for name, boxes in photo.row.boxes.items() if boxes)
                examples.append(Example((photo,), tuple(shown)))
        return examples

    def check(self, training: Sequence[Example]) -> None:
        """Raise UserError unless some class has enough boxes."""
        if not self._learnable_labels(training):
            raise UserError(f"the detector needs boxes, or ridge or disc masks: for some class, {self.label_minimum}")

    def prepare(self, photo: Photo) -> Arrays:
        """Return the detector's picture of a photograph, and the origin and scale of its view."""

        def make() -> Arrays:
            view = photo.view()
            placement = np.array([*view.origin, view.scale])
            return {"picture": detector_picture(view, self._recipe.size), "placement": placement}

        return cached(self._cache / f"{photo.sha256}.npz", make)

    def build_network(self, training: Sequence[Example]) -> Detector:
        """Return the detector, with a pretrained backbone or with all of a pretrained Faster R-CNN."""
        recipe = self._recipe
        stages = "stage-3" in self._learnable_labels(training)
        detector = Detector(recipe.architecture, recipe.size, light=self._light, stages=stages)
        weights = read_weights(self._weights)
        if self._is_faster_rcnn:
            start_from(detector, weights, fresh=OWN_LAYERS)
        else:
            start_from(detector.backbone.body, backbone_weights(weights))
        self._boxed = frozenset(name for name in FOUND_CLASSES if _examples_showing(training, labels_of_class(name)))
        self._early_weights = _early_weights(detector.eval().backbone.body)
        return detector.to(memory_format=torch.channels_last)

    def learning_rate_factor(self, weight_name: str) -> float:
        """Return less than 1 for the pretrained backbone."""
        return _BACKBONE_FACTOR if weight_name.startswith("backbone.body.") else 1.0

    def load(self, example: Example, rng: np.random.Generator | None) -> BoxedPicture:
        """Return the example's picture, with its boxes in that picture's pixels."""
        photo = example.photos[0]
        arrays = self.prepare(photo)
        picture = arrays["picture"]
        left, top, scale = arrays["placement"]
        labels = []
        in_source_frame = []
        for label, boxes in photo.row.boxes.items():
            for box in boxes:
                labels.append(label)
                in_source_frame.append(box)
        in_view = (np.array(in_source_frame).reshape(-1, 4) - [left, top, left, top]) / scale
        edges = np.clip(in_view * len(picture) / SIZE, 0, len(picture))
        if rng:
            picture, edges = augmented(picture, edges, rng)
        top_lefts, bottom_rights = np.hsplit(edges, 2)
        inside = (bottom_rights - top_lefts >= 1).all(axis=1)
        classes = np.array([class_number(class_of_label(label)) for label in labels], int)
        stages, stage_weight = stages_of(photo, labels)
        return BoxedPicture(
            picture=picture,
            edges=edges[inside].astype(np.float32),
            classes=classes[inside],
            stages=stages[inside],
            stage_weight=stage_weight,
            unsought=self._boxed - classes_looked_for(photo),
        )

    def loss(self, network: Detector, batch: list[BoxedPicture]) -> Tensor:
        """Return the loss, with the backbone's early layers frozen."""
        with _frozen(network.backbone.body, self._early_weights):
            return detector_loss(network, batch, self.device)

    def error(self, network: Detector, validation: Sequence[Example]) -> float:
        """Return 1 - F1, in which a box counts by its probability. The loss would rise as the proposals improve."""
        hits = 0.0
        total = 1.0
        for example in validation:
            photo = example.photos[0]
            item = self.load(example, None)
            found = self.observe(network, photo)
            for name in classes_looked_for(photo):
                drawn = item.edges[item.classes == class_number(name)] * SIZE / self._recipe.size
                boxes = [box for box in found if box.label in labels_of_class(name)]
                hits += sum(probability for hit, probability in match_boxes(drawn.tolist(), boxes) if hit)
                total += len(drawn) + sum(box.probability for box in boxes)
        return 1 - 2 * hits / total

    def observe(self, network: Detector, photo: Photo) -> list[Box]:
        """Return every box that the detector proposes, however unlikely, in the view's pixels."""
        return candidate_boxes(*network.find(self.prepare(photo)["picture"]))

    def calibrate(
        self, training: Sequence[Example], unseen: Sequence[Example], observed: Mapping[Photo, list[Box]]
    ) -> DetectorCard:
        """Return the detector's card, with a threshold for each label that had enough boxes."""
        recipe = self._recipe
        basis = basis_of(training)
        if any(map(_has_model_labels, training)):
            basis = Basis.MODEL_LABELLED
        thresholds = {}
        for label in self._learnable_labels(training):
            thresholds[label] = _best_threshold(class_of_label(label), unseen, observed)
        return DetectorCard(
            layout=2,
            architecture=recipe.architecture,
            size=recipe.size,
            light=self._light,
            basis=basis,
            cuts=thresholds,
        )

    def predict(self, calibration: DetectorCard, photo: Photo, observed: list[Box]) -> Prediction:
        """Return the detector's findings. The unlikely boxes are kept too, for the ROC and precision-recall curves."""
        view = photo.view()
        found = [in_source(box, view) for box in observed if box.label in calibration.cuts]
        findings = with_boxes(ImageFindings("", None), calibration, reported_boxes(calibration, found))
        if "stage-3" in calibration.cuts and not findings.stage.assessed:
            findings = replace(findings, stage=Grade(Stage.NONE, frozenset({Stage.NONE}), calibration.basis))
        prediction = replace(Prediction.of(photo.row, findings), boxes=tuple(found), flagged=None)
        if not calibration.cuts.keys() & set(LESIONS):
            return prediction
        return replace(prediction, rop_probability=_highest_probability(found, LESIONS), flagged=findings.shows_rop)

    def card_fields(self, calibration: DetectorCard, base: Card) -> dict[str, Any]:
        """Return the detector's card, and add its findings to what the bundle assesses."""
        assesses = base.assesses | {"boxes": calibration.basis}
        if "laser" in calibration.cuts:
            assesses["laser-scars"] = calibration.basis
        return {"detector": calibration, "assesses": assesses}

    def _learnable_labels(self, training: Sequence[Example]) -> list[str]:
        """List the labels that the trained detector will give its boxes."""

        def has_enough(*labels: str) -> bool:
            return self.has_enough_labels(_examples_showing(training, labels))

        names = [name for name in FOUND_CLASSES if has_enough(*labels_of_class(name))]
        # A detector that has not learnt to tell stage 3 from the milder stages would give every ridge one stage.
        if has_enough("stage-1", "stage-2") and has_enough("stage-3"):
            names.remove("ridge")
            return [*RIDGE_STAGES, *names]
        return names


def _best_threshold(name: str, unseen: Sequence[Example], observed: Mapping[Photo, list[Box]]) -> float:
    """Return the threshold with the best F1 score for which photographs show a class. Of equals, take the middle one.

    A box that fits a ridge loosely still finds the disease, so the fit does not count here.
    """
    labels = labels_of_class(name)

    def count_flagged(examples: Sequence[Example], threshold: float) -> int:
        return sum(_highest_probability(observed[example.photos[0]], labels) >= threshold for example in examples)

    searched = [example for example in unseen if name in classes_looked_for(example.photos[0])]
    positives = _examples_showing(searched, labels)
    f1_scores = {}
    for threshold in _THRESHOLDS:
        true_positives = count_flagged(positives, threshold)
        f1_scores[threshold] = 2 * true_positives / max(1, count_flagged(searched, threshold) + len(positives))
    best = max(f1_scores.values())
    return median_low(threshold for threshold, f1 in f1_scores.items() if f1 == best)


def _highest_probability(boxes: Sequence[Box], labels: Sequence[str]) -> float:
    return max((box.probability for box in boxes if box.label in labels), default=0.0)


def _examples_showing(examples: Sequence[Example], labels: Sequence[str]) -> list[Example]:
    """Return the examples that have a box with any of these labels."""
    showing = []
    for example in examples:
        boxes = example.photos[0].row.boxes
        if any(boxes.get(label) for label in labels):
            showing.append(example)
    return showing


def _has_model_labels(example: Example) -> bool:
    """Whether the example has a model-made outline or stage of its ridge, which training may use."""
    labels = example.photos[0].model_labels
    return bool(labels.ridge or labels.stage)


def _early_weights(body: nn.Module) -> set[str]:
    """Name the weights before the pyramid's finest level. As in torchvision's Faster R-CNN, they are not trained."""
    weights = dict(body.named_parameters())
    finest = body(torch.zeros(1, 3, 64, 64))[0]
    gradients = torch.autograd.grad(finest.sum(), list(weights.values()), allow_unused=True)
    return {name for name, gradient in zip(weights, gradients, strict=True) if gradient is not None}


@contextmanager
def _frozen(network: nn.Module, names: Iterable[str]) -> Iterator[None]:
    """Keep these weights out of one pass's gradient. A bundle would leave out weights that stayed frozen."""
    weights = [network.get_parameter(name) for name in names]
    for weight in weights:
        weight.requires_grad_(False)
    try:
        yield
    finally:
        for weight in weights:
            weight.requires_grad_(True)
