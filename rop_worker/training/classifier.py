"""Teaching the severity classifier. A label may leave several classes open, as "ROP" alone does."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from rop_clinical import Plus, Severity, Stage, severity_of
from rop_worker.datasets.rows import Labels
from rop_worker.errors import UserError
from rop_worker.grading.backbone import standardise
from rop_worker.grading.bundle.card import ClassifierCard
from rop_worker.grading.bundle.folder import sha256
from rop_worker.grading.classifier import Classifier, classifier_opinion, classifier_picture
from rop_worker.grading.opinion import Opinion
from rop_worker.grading.preprocess.view import Array, View
from rop_worker.grading.results import OperatingPoint
from rop_worker.training.files import cached, key
from rop_worker.training.learner import ONE_SIDED, Example, Learner, basis_of
from rop_worker.training.photos import Photo
from rop_worker.training.pretrained import find_weights, read_weights, start_from
from rop_worker.training.recipe import ClassifierRecipe
from rop_worker.training.thresholds import normal_below, temperature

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


class ClassifierLearner(Learner[Classifier, ClassifierCard]):
    def __init__(self, recipe: ClassifierRecipe, work: Path, device: torch.device) -> None:
        self._weights = find_weights(recipe.architecture, recipe.weights)
        super().__init__(recipe, device, sha256(self._weights))
        self._recipe = recipe
        self._cache = work / f"classifier-pictures-{key(recipe.size)}"

    def examples(self, photos: Sequence[Photo]) -> list[Example]:
        return [Example((photo,), label) for photo in photos if (label := allowed_severities(photo.labels))]

    def check(self, training: Sequence[Example], validation: Sequence[Example]) -> None:
        diseased = [example for example in training if not _allowed(example)[0]]
        if not self.enough(diseased) or not self.enough(_exactly(Severity.NORMAL, training)):
            raise UserError(
                f"the classifier needs normal and diseased photographs, labelled one by one: of each, {self.quorum}"
            )
        if len({_allowed(example)[0] for example in validation}) < 2:
            raise UserError(ONE_SIDED)

    def prepare(self, photo: Photo) -> Array:
        def make() -> dict[str, Array]:
            view = photo.view()
            assert view is not None
            return {"picture": classifier_picture(view, self._recipe.size)}

        return cached(self._cache / f"{photo.sha256}.npz", make)["picture"]

    def network(self, training: Sequence[Example]) -> Classifier:
        classifier = Classifier(self._recipe.architecture, self._recipe.size)
        last = classifier.network.pretrained_cfg["classifier"]
        start_from(classifier.network, read_weights(self._weights), fresh=last)
        torch.nn.init.zeros_(classifier.network.get_classifier().weight)
        return classifier.to(memory_format=torch.channels_last)

    def load(self, example: Example, rng: np.random.Generator | None) -> tuple[Array, Array]:
        picture = self.prepare(example.photos[0]) / np.float32(255)
        return standardise(_altered(picture, rng) if rng else picture), _allowed(example)

    def loss(self, network: Classifier, batch: list[tuple[Array, Array]]) -> Tensor:
        """Cross-entropy, with the classes that a label leaves open counted as one."""
        pictures, allowed = (torch.from_numpy(np.stack(part)).to(self.device) for part in zip(*batch, strict=True))
        chances = network(pictures.permute(0, 3, 1, 2)).float().log_softmax(1)
        return -chances.masked_fill(~allowed, -torch.inf).logsumexp(1).mean()

    def calibrate(
        self, network: Classifier, training: Sequence[Example], validation: Sequence[Example]
    ) -> ClassifierCard:
        logits = np.array([network.read(self.prepare(example.photos[0]))[0] for example in validation])
        allowed = np.array([_allowed(example) for example in validation])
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

    def opinion(self, network: Classifier, card: ClassifierCard, photo: Photo, view: View) -> Opinion:
        logits, places = network.read(classifier_picture(view, card.size))
        return classifier_opinion(card, logits, places, card.normal_below[OperatingPoint.BALANCED])


def _allowed(example: Example) -> Array:
    return np.array(example.label)


def _exactly(severity: Severity, examples: Sequence[Example]) -> list[Example]:
    return [example for example in examples if example.label == tuple(other is severity for other in Severity)]


def _altered(picture: Array, rng: np.random.Generator) -> Array:
    """Rotation, brightness and noise, as published, and a mirror."""
    size = len(picture)
    turn = cv2.getRotationMatrix2D((size / 2, size / 2), rng.uniform(-180, 180), 1)
    picture = cv2.warpAffine(np.ascontiguousarray(picture[:, :: rng.choice([-1, 1])]), turn, (size, size))
    noise = rng.standard_normal(picture.shape, np.float32) * np.float32(rng.uniform(0, 0.015))
    return np.clip(picture * np.float32(rng.uniform(0.75, 1.25)) + noise, 0, 1)
