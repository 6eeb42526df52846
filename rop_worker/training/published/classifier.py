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
from rop_worker.training.calibration import normal_below, temperature
from rop_worker.training.files import cached, key
from rop_worker.training.learner import Example, Learner, basis_of
from rop_worker.training.photos import Photo
from rop_worker.training.published.pretrained import find_weights, read_weights, start_from
from rop_worker.training.recipe import ClassifierRecipe

Allowed = tuple[bool, ...]  # For each severity.


def allowed_severities(labels: Labels) -> Allowed | None:
    """None if the labels say nothing of severity. A treated or ungradable eye has none."""
    if labels.laser or labels.gradable is False:
        return None
    stages = [stage for stage in Stage if labels.stage in (None, stage) and labels.rop in (None, stage > Stage.NONE)]
    signs = list(Plus) if labels.plus is None else [labels.plus]
    left = {severity_of(stage, plus) for stage, plus in product(stages, signs)}
    if labels.severity:
        left = {labels.severity}
    elif labels.rop is False and labels.plus is None:  # Nobody files plus disease under normal.
        left = {Severity.NORMAL}
    return tuple(severity in left for severity in Severity) if 0 < len(left) < len(Severity) else None


class ClassifierLearner(Learner[Classifier, Array, ClassifierCard]):
    name = "classifier"

    def __init__(self, recipe: ClassifierRecipe, work: Path, device: torch.device) -> None:
        self._weights = find_weights(recipe.architecture, recipe.weights)
        super().__init__(recipe, device, sha256(self._weights))
        self._recipe = recipe
        self._cache = work / f"classifier-pictures-{key(recipe.size)}"

    def examples(self, photos: Sequence[Photo]) -> list[Example]:
        return [Example((photo,), label) for photo in photos if (label := allowed_severities(photo.labels))]

    def check(self, training: Sequence[Example]) -> None:
        diseased = [example for example in training if not _allowed(example)[0]]
        if not self.enough(diseased) or not self.enough(_exactly(Severity.NORMAL, training)):
            raise UserError(
                f"the classifier needs normal and diseased photographs, labelled one by one: of each, {self.quorum}"
            )

    def prepare(self, photo: Photo) -> Array:
        path, size = self._cache / f"{photo.sha256}.npz", self._recipe.size
        return cached(path, lambda: {"picture": classifier_picture(photo.view(), size)})["picture"]

    def network(self, training: Sequence[Example]) -> Classifier:
        classifier = Classifier(self._recipe.architecture, self._recipe.size)
        last = classifier.network.pretrained_cfg["classifier"]
        start_from(classifier.network, read_weights(self._weights), fresh=[last])
        torch.nn.init.zeros_(classifier.network.get_classifier().weight)
        return classifier.to(memory_format=torch.channels_last)

    def load(self, example: Example, rng: np.random.Generator | None) -> tuple[Array, Array]:
        picture = self.prepare(example.photos[0]).astype(np.float32)
        return _altered(picture, rng) if rng else picture, _allowed(example)

    def loss(self, network: Classifier, batch: list[tuple[Array, Array]]) -> Tensor:
        """Cross-entropy, with the classes that a label leaves open counted as one."""
        pictures, allowed = (torch.from_numpy(np.stack(part)).to(self.device) for part in zip(*batch, strict=True))
        chances = network(pictures).float().log_softmax(1)
        return -chances.masked_fill(~allowed, -torch.inf).logsumexp(1).mean()

    def observe(self, network: Classifier, photo: Photo) -> Array:
        return network.read(self.prepare(photo))[0]

    def calibrate(
        self, training: Sequence[Example], unseen: Sequence[Example], observed: Mapping[Photo, Array]
    ) -> ClassifierCard:
        if len({_allowed(example)[0] for example in unseen}) < 2:
            raise UserError("each fold needs both normal and diseased photographs; `rop data split` spreads them")
        logits = np.array([observed[example.photos[0]] for example in unseen])
        allowed = np.array([_allowed(example) for example in unseen])
        scale, bias = temperature(logits, allowed)
        diseased = 1 - softmax(logits * scale + bias, axis=1)[~allowed[:, 0], 0]
        return ClassifierCard(
            architecture=self._recipe.architecture,
            size=self._recipe.size,
            basis=basis_of(training),
            scale=scale,
            bias=bias.tolist(),
            named=[severity for severity in list(Severity)[1:] if self.enough(_exactly(severity, training))],
            normal_below=normal_below(diseased.tolist()),
        )

    def predict(self, calibration: ClassifierCard, photo: Photo, observed: Array) -> Prediction:
        none = Grade(Stage.NONE, frozenset({Stage.NONE}), calibration.basis)
        normal = ImageFindings("", None, looks_normal=True, stage=none)
        below = calibration.normal_below[OperatingPoint.BALANCED]
        return Prediction.of(photo.row, with_severity(normal, calibration, observed, below))

    def card_fields(self, calibration: ClassifierCard, base: Card) -> dict[str, Any]:
        return {"classifier": calibration, "assesses": base.assesses | {"severity": calibration.basis}}


def _allowed(example: Example) -> Array:
    return np.array(example.label)


def _exactly(severity: Severity, examples: Sequence[Example]) -> list[Example]:
    return [example for example in examples if example.label == tuple(other is severity for other in Severity)]


def _altered(picture: Array, rng: np.random.Generator) -> Array:
    """Rotation, brightness and noise, as published, and a mirror."""
    size = len(picture)
    turn = cv2.getRotationMatrix2D((size / 2, size / 2), rng.uniform(-180, 180), 1)
    picture = cv2.warpAffine(np.ascontiguousarray(picture[:, :: rng.choice([-1, 1])]), turn, (size, size))
    noise = rng.standard_normal(picture.shape, np.float32) * np.float32(rng.uniform(0, 4))
    return np.clip(picture * np.float32(rng.uniform(0.75, 1.25)) + noise, 0, 255)
