"""Teaching the severity classifier. A label may leave several classes open, as "ROP" alone does."""

from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from rop_clinical import Grade, ImageFindings, Plus, Severity, Stage, severity_of
from rop_worker.datasets.rows import Labels
from rop_worker.evaluation.predictions import Prediction
from rop_worker.grading.bundle.card import Card, ClassifierCard
from rop_worker.grading.bundle.folder import sha256
from rop_worker.grading.decide.published import with_severity
from rop_worker.grading.networks.classifier import Classifier, classifier_picture
from rop_worker.grading.preprocess.view import Array
from rop_worker.grading.results import OperatingPoint
from rop_worker.text.errors import UserError
from rop_worker.training.calibration import fit_temperature, normal_below
from rop_worker.training.files import cache_key, cached
from rop_worker.training.learner import Example, Learner, basis_of
from rop_worker.training.photos import Photo
from rop_worker.training.published.pretrained import find_weights, read_weights, start_from
from rop_worker.training.recipe import ClassifierRecipe

Allowed = tuple[bool, ...]  # For each severity, whether it fits a photograph's labels.

_NORMAL = list(Severity).index(Severity.NORMAL)


def allowed_severities(labels: Labels) -> Allowed | None:
    """Return which severities fit the labels, or None if they give no severity, as for a lasered or ungradable eye."""
    if labels.laser or labels.gradable is False:
        return None
    if labels.severity:
        possible = {labels.severity}
    elif labels.rop is False and labels.plus is None:  # Nobody files plus disease under normal.
        possible = {Severity.NORMAL}
    else:
        stages = list(Stage) if labels.stage is None else [labels.stage]
        if labels.rop is not None:
            stages = [stage for stage in stages if (stage > Stage.NONE) == labels.rop]
        plus_grades = list(Plus) if labels.plus is None else [labels.plus]
        possible = {severity_of(stage, plus) for stage, plus in product(stages, plus_grades)}
    if not possible or possible == set(Severity):
        return None
    return tuple(severity in possible for severity in Severity)


class ClassifierLearner(Learner[Classifier, Array, ClassifierCard]):
    """Trains a convolutional network to give a photograph one of the four severities."""

    name = "classifier"

    def __init__(self, recipe: ClassifierRecipe, work: Path, device: torch.device) -> None:
        self._weights = find_weights(recipe.architecture, recipe.weights)
        super().__init__(recipe, device, sha256(self._weights))
        self._recipe = recipe
        self._cache = work / f"classifier-pictures-{cache_key(recipe.size)}"

    def examples(self, photos: Sequence[Photo]) -> list[Example]:
        """Return an example for each photograph whose labels rule out some severity."""
        examples = []
        for photo in photos:
            allowed = allowed_severities(photo.labels)
            if allowed:
                examples.append(Example((photo,), allowed))
        return examples

    def check(self, training: Sequence[Example]) -> None:
        """Raise UserError unless there are enough normal photographs, and enough diseased ones."""
        normal = _labelled_as(Severity.NORMAL, training)
        diseased = [example for example in training if _is_diseased(example)]
        if not self.has_enough_labels(normal) or not self.has_enough_labels(diseased):
            raise UserError(
                "the classifier needs normal and diseased photographs, labelled one by one: "
                f"of each, {self.label_minimum}"
            )

    def prepare(self, photo: Photo) -> Array:
        """Return the photograph's view at the classifier's size."""
        path = self._cache / f"{photo.sha256}.npz"
        return cached(path, lambda: {"picture": classifier_picture(photo.view(), self._recipe.size)})["picture"]

    def build_network(self, training: Sequence[Example]) -> Classifier:
        """Return the pretrained network, with a new last layer."""
        classifier = Classifier(self._recipe.architecture, self._recipe.size)
        last = classifier.network.pretrained_cfg["classifier"]
        start_from(classifier.network, read_weights(self._weights), fresh=[last])
        torch.nn.init.zeros_(classifier.network.get_classifier().weight)
        return classifier.to(memory_format=torch.channels_last)

    def load(self, example: Example, rng: np.random.Generator | None) -> tuple[Array, Array]:
        """Return the example's picture, and the severities that fit its labels."""
        picture = self.prepare(example.photos[0]).astype(np.float32)
        if rng:
            picture = _augmented(picture, rng)
        return picture, _allowed(example)

    def loss(self, network: Classifier, batch: list[tuple[Array, Array]]) -> Tensor:
        """Return the cross-entropy, in which the severities that fit a label count as one class."""
        pictures = torch.from_numpy(np.stack([picture for picture, _ in batch])).to(self.device)
        allowed = torch.from_numpy(np.stack([severities for _, severities in batch])).to(self.device)
        log_probabilities = network(pictures).float().log_softmax(1)
        return -log_probabilities.masked_fill(~allowed, -torch.inf).logsumexp(1).mean()

    def observe(self, network: Classifier, photo: Photo) -> Array:
        """Return the logit of each severity."""
        logits, _ = network.read(self.prepare(photo))
        return logits

    def calibrate(
        self, training: Sequence[Example], unseen: Sequence[Example], observed: Mapping[Photo, Array]
    ) -> ClassifierCard:
        """Fit the temperature and the thresholds for normal, and list the severities that had enough labels."""
        if len({_is_diseased(example) for example in unseen}) < 2:
            raise UserError("each fold needs both normal and diseased photographs; `rop data split` spreads them")
        logits = np.array([observed[example.photos[0]] for example in unseen])
        allowed = np.array([_allowed(example) for example in unseen])
        scale, bias = fit_temperature(logits, allowed)
        rop_probabilities = 1 - softmax(logits * scale + bias, axis=1)[:, _NORMAL]
        is_diseased = ~allowed[:, _NORMAL]
        named: list[Severity] = []
        for severity in Severity:
            if severity is not Severity.NORMAL and self.has_enough_labels(_labelled_as(severity, training)):
                named.append(severity)
        return ClassifierCard(
            architecture=self._recipe.architecture,
            size=self._recipe.size,
            basis=basis_of(training),
            scale=scale,
            bias=bias.tolist(),
            named=named,
            normal_below=normal_below(rop_probabilities[is_diseased].tolist()),
        )

    def predict(self, calibration: ClassifierCard, photo: Photo, observed: Array) -> Prediction:
        """Return what the classifier makes of a photograph that the grading network has called normal."""
        no_stage = Grade(Stage.NONE, frozenset({Stage.NONE}), calibration.basis)
        normal = ImageFindings("", None, looks_normal=True, stage=no_stage)
        threshold = calibration.normal_below[OperatingPoint.BALANCED]
        return Prediction.of(photo.row, with_severity(normal, calibration, observed, threshold))

    def card_fields(self, calibration: ClassifierCard, base: Card) -> dict[str, Any]:
        """Return the classifier's card, and add severity to what the bundle assesses."""
        return {"classifier": calibration, "assesses": base.assesses | {"severity": calibration.basis}}


def _allowed(example: Example) -> Array:
    return np.array(example.label)


def _is_diseased(example: Example) -> bool:
    return not _allowed(example)[_NORMAL]


def _labelled_as(severity: Severity, examples: Sequence[Example]) -> list[Example]:
    """Return the examples whose labels fit this severity and no other."""
    label = tuple(other is severity for other in Severity)
    return [example for example in examples if example.label == label]


def _augmented(picture: Array, rng: np.random.Generator) -> Array:
    """Rotate the picture and change its brightness and noise, as Tong et al. did. Also mirror half of all pictures."""
    size = len(picture)
    turn = cv2.getRotationMatrix2D((size / 2, size / 2), rng.uniform(-180, 180), 1)
    direction = rng.choice([-1, 1])
    picture = cv2.warpAffine(np.ascontiguousarray(picture[:, ::direction]), turn, (size, size))
    noise = rng.standard_normal(picture.shape, np.float32) * np.float32(rng.uniform(0, 4))
    return np.clip(picture * np.float32(rng.uniform(0.75, 1.25)) + noise, 0, 255)
