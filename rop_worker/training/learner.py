"""What the training loop and the cross-validation need to know about one kind of network."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from rop_clinical.grades import Basis, weakest_basis
from rop_worker.grading.opinion import Opinion
from rop_worker.grading.preprocess.view import View
from rop_worker.training.photos import Photo
from rop_worker.training.recipe import Schedule

N = TypeVar("N", bound=nn.Module)
C = TypeVar("C", bound=BaseModel)
ONE_SIDED = "each fold needs both normal and diseased photographs to calibrate on; `rop data split` spreads them"


@dataclass(frozen=True)
class Example:
    photos: tuple[Photo, ...]  # Several if the label belongs to an eye or an exam.
    label: Hashable  # Examples with the same one are a class, for balancing.
    targets: Mapping[str, float] = field(default_factory=dict)  # By output, for a network that has several.


class Learner(ABC, Generic[N, C]):
    def __init__(self, schedule: Schedule, device: torch.device, start: str) -> None:
        self.schedule, self.device = schedule, device
        self.start = start  # The checksum of the weights that training builds on.

    @abstractmethod
    def examples(self, photos: Sequence[Photo]) -> list[Example]: ...

    @abstractmethod
    def check(self, training: Sequence[Example], validation: Sequence[Example]) -> None:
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
    def loss(self, network: N, batch: list[Any]) -> Tensor: ...

    @abstractmethod
    def calibrate(self, network: N, training: Sequence[Example], validation: Sequence[Example]) -> C: ...

    @abstractmethod
    def opinion(self, network: N, card: C, photo: Photo, view: View) -> Opinion: ...

    def error(self, network: N, validation: Sequence[Example]) -> float:
        """What early stopping watches."""
        examples, total = iter(validation), 0.0
        while batch := [self.load(example, None) for example in islice(examples, self.schedule.batch_size)]:
            total += self.loss(network, batch).item() * len(batch)
        return total / len(validation)

    def adapt(self, card: C, examples: Sequence[Example], weights: dict[str, Tensor]) -> None:
        """A chance to change the screen's weights."""

    def enough(self, examples: Iterable[Example]) -> bool:
        rows = [example.photos[0].row for example in examples]
        patients = {row.patient for row in rows}
        return len(rows) >= self.schedule.min_labels and len(patients) >= self.schedule.min_patients

    @property
    def quorum(self) -> str:
        return f"at least {self.schedule.min_labels} labels from {self.schedule.min_patients} patients"


def basis_of(examples: Iterable[Example]) -> Basis:
    return weakest_basis(photo.row.basis for example in examples for photo in example.photos)
