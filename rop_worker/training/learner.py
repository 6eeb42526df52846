"""What the training loop and the cross-validation need to know about one kind of network."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from rop_clinical.grades import Basis, weakest_basis
from rop_worker.evaluation.predictions import Prediction
from rop_worker.grading.bundle.card import Card
from rop_worker.training.photos import Photo
from rop_worker.training.recipe import Schedule

NetworkT = TypeVar("NetworkT", bound=nn.Module)
OutputT = TypeVar("OutputT")  # A trained network's output for one photograph, before any threshold is applied.
CalibrationT = TypeVar("CalibrationT")  # The thresholds that turn that output into grades.


@dataclass(frozen=True)
class Example:
    """One label, and the photographs that it describes."""

    photos: tuple[Photo, ...]  # Several if the label belongs to an eye or an exam.
    label: Hashable  # Examples with the same label are one class when the sampler balances the classes.
    targets: Mapping[str, float] = field(default_factory=dict)  # By output, for a network that has several.


class Learner(ABC, Generic[NetworkT, OutputT, CalibrationT]):
    """One kind of network: how it is built, what it learns from, its loss, and how its outputs become grades.

    A run calls `examples`, `check` and `prepare` first. The training loop calls `build_network`, `load` and `loss`.
    The trained network then goes through `finish`, `observe`, `calibrate` and `predict`.
    """

    name: str  # The prefix of its weights in a bundle.
    repeatable = False  # Whether every GPU operation that it uses has a deterministic algorithm.

    def __init__(self, schedule: Schedule, device: torch.device, starting_sha256: str) -> None:
        self.schedule = schedule
        self.device = device
        self.starting_sha256 = starting_sha256  # The checksum of the weights that training starts from.

    @abstractmethod
    def examples(self, photos: Sequence[Photo]) -> list[Example]:
        """Return the examples that this network can learn from, given the photographs' labels."""

    @abstractmethod
    def check(self, training: Sequence[Example]) -> None:
        """Raise UserError if there are too few labels to learn anything."""

    @abstractmethod
    def prepare(self, photo: Photo) -> object:
        """Preprocess a photograph, and cache the result on disk so that later epochs only read it."""

    @abstractmethod
    def build_network(self, training: Sequence[Example]) -> NetworkT:
        """Return the network, with its starting weights."""

    @abstractmethod
    def load(self, example: Example, rng: np.random.Generator | None) -> Any:
        """Return an example as one member of a batch. It is augmented at random if `rng` is given."""

    @abstractmethod
    def loss(self, network: NetworkT, batch: list[Any]) -> Tensor:
        """Return the mean loss over a batch."""

    @abstractmethod
    def observe(self, network: NetworkT, photo: Photo) -> OutputT:
        """Run the trained network on one photograph, and return its uncalibrated output."""

    @abstractmethod
    def calibrate(
        self, training: Sequence[Example], unseen: Sequence[Example], observed: Mapping[Photo, OutputT]
    ) -> CalibrationT:
        """Fit the thresholds to the `unseen` examples, whose outputs come from networks that did not train on them."""

    @abstractmethod
    def predict(self, calibration: CalibrationT, photo: Photo, observed: OutputT) -> Prediction:
        """Return the grades that this network gives a photograph, without the bundle's other networks."""

    @abstractmethod
    def card_fields(self, calibration: CalibrationT, base: Card) -> dict[str, Any]:
        """Return the fields of the base bundle's card that the trained network changes."""

    def finish(self, network: NetworkT, training: Sequence[Example]) -> None:
        """Make any last change to the trained network, before it is tested."""

    def check_trained(self, network: NetworkT, training: Sequence[Example]) -> None:
        """Raise UserError if the network must not go into a bundle."""

    def learning_rate_factor(self, weight_name: str) -> float:
        """Return what the recipe's learning rate is multiplied by for this weight."""
        return 1.0

    def testable(self, photos: Sequence[Photo]) -> list[Photo]:
        """Return the photographs that the starting weights were not trained on, since only those give fair figures."""
        return list(photos)

    def error(self, network: NetworkT, validation: Sequence[Example]) -> float:
        """Return the validation error that early stopping watches. By default it is the mean loss."""
        batch_size = self.schedule.batch_size
        total = 0.0
        for start in range(0, len(validation), batch_size):
            batch = [self.load(example, None) for example in validation[start : start + batch_size]]
            total += self.loss(network, batch).item() * len(batch)
        return total / len(validation)

    def has_enough_labels(self, examples: Iterable[Example]) -> bool:
        """Whether the examples reach the recipe's `min_labels` and `min_patients`."""
        rows = [example.photos[0].row for example in examples]
        patients = {row.patient for row in rows}
        return len(rows) >= self.schedule.min_labels and len(patients) >= self.schedule.min_patients

    @property
    def label_minimum(self) -> str:
        """What `has_enough_labels` asks for, in words for a message."""
        return f"at least {self.schedule.min_labels} labels from {self.schedule.min_patients} patients"


AnyLearner = Learner[Any, Any, Any]


def photos_of(examples: Iterable[Example]) -> list[Photo]:
    """Return the photographs of all the examples, in order and with any repeats."""
    return [photo for example in examples for photo in example.photos]


def basis_of(examples: Iterable[Example]) -> Basis:
    """Return who made the examples' labels. One label by a model makes the whole set model-labelled."""
    return weakest_basis(photo.row.basis for photo in photos_of(examples))
