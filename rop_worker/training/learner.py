"""What the training loop and the cross-validation need to know about one kind of network."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from rop_clinical.grades import Basis, weakest_basis
from rop_worker.evaluation.predictions import Prediction
from rop_worker.grading.bundle.card import Card
from rop_worker.training.photos import Photo
from rop_worker.training.recipe import Schedule

N = TypeVar("N", bound=nn.Module)
S = TypeVar("S")  # What a trained network sees in a photograph, before any threshold.
C = TypeVar("C")  # Its thresholds.


@dataclass(frozen=True)
class Example:
    photos: tuple[Photo, ...]  # Several if the label belongs to an eye or an exam.
    label: Hashable  # Examples with the same one are a class, for balancing.
    targets: Mapping[str, float] = field(default_factory=dict)  # By output, for a network that has several.


class Learner(ABC, Generic[N, S, C]):
    name: str  # Of its network in a bundle.
    repeatable = False  # Whether it can keep to those of a GPU's algorithms that give the same result in every run.

    def __init__(self, schedule: Schedule, device: torch.device, start: str) -> None:
        self.schedule, self.device = schedule, device
        self.start = start  # The checksum of the weights that training builds on.

    @abstractmethod
    def examples(self, photos: Sequence[Photo]) -> list[Example]:
        """What it can learn from."""

    @abstractmethod
    def check(self, training: Sequence[Example]) -> None:
        """Raises UserError if there are too few labels to learn anything."""

    @abstractmethod
    def prepare(self, photo: Photo) -> object:
        """Do, and keep on disk, the work on a photograph that every epoch would repeat."""

    @abstractmethod
    def network(self, training: Sequence[Example]) -> N:
        """With its starting weights."""

    @abstractmethod
    def load(self, example: Example, rng: np.random.Generator | None) -> Any:
        """One member of a batch; altered at random if there is an `rng`."""

    @abstractmethod
    def loss(self, network: N, batch: list[Any]) -> Tensor:
        """The mean over a batch."""

    @abstractmethod
    def observe(self, network: N, photo: Photo) -> S:
        """What the trained network sees in a photograph."""

    @abstractmethod
    def calibrate(self, training: Sequence[Example], unseen: Sequence[Example], observed: Mapping[Photo, S]) -> C:
        """Thresholds, from examples that were observed by a network that had not trained on them."""

    @abstractmethod
    def predict(self, calibration: C, photo: Photo, observed: S) -> Prediction:
        """The answers of this network alone."""

    @abstractmethod
    def card_fields(self, calibration: C, base: Card) -> dict[str, Any]:
        """Those that the trained network changes in the card of the bundle that it joins."""

    def finish(self, network: N, training: Sequence[Example]) -> None:
        """Make any last change to the trained network, before it is tested."""

    def check_trained(self, network: N, training: Sequence[Example]) -> None:
        """Raise UserError if the network must not go into a bundle."""

    def rate(self, weight_name: str) -> float:
        """This weight's share of the learning rate."""
        return 1.0

    def testable(self, photos: Sequence[Photo]) -> list[Photo]:
        """Those that its starting weights have not learnt from."""
        return list(photos)

    def error(self, network: N, validation: Sequence[Example]) -> float:
        """What early stopping watches."""
        examples, total = iter(validation), 0.0
        while batch := [self.load(example, None) for example in islice(examples, self.schedule.batch_size)]:
            total += self.loss(network, batch).item() * len(batch)
        return total / len(validation)

    def enough(self, examples: Iterable[Example]) -> bool:
        """Whether these are enough labels, from enough patients, to learn one answer from."""
        rows = [example.photos[0].row for example in examples]
        patients = {row.patient for row in rows}
        return len(rows) >= self.schedule.min_labels and len(patients) >= self.schedule.min_patients

    @property
    def quorum(self) -> str:
        """`enough`, in words."""
        return f"at least {self.schedule.min_labels} labels from {self.schedule.min_patients} patients"


def basis_of(examples: Iterable[Example]) -> Basis:
    """Who made their labels."""
    return weakest_basis(photo.row.basis for example in examples for photo in example.photos)
