"""What the grader needs of the networks, wherever they run. This module does not import torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Protocol

from rop_worker.grading.bundle.card import Card

if TYPE_CHECKING:
    from numpy.typing import NDArray


class NetworkName(StrEnum):
    """A bundle always has the first of these networks, and may have the published two."""

    GRADING = "grading"
    DETECTOR = "detector"
    CLASSIFIER = "classifier"


@dataclass(frozen=True)
class ComputedBatch:
    """One batch that a GPU has computed."""

    views: int  # Without the copies that pad it to a fixed size.
    seconds: float
    gpu_bytes: int  # The memory that the process holds there.


class Networks(Protocol):
    """A loaded bundle. Any number of threads may run its networks at once."""

    card: Card
    heads: Mapping[str, "NDArray[Any]"]  # The weights that a format 1 bundle applies to its network's outputs.
    is_on_gpu: bool

    def run(self, name: NetworkName, pixels: "NDArray[Any]") -> Sequence["NDArray[Any]"]:
        """Return one network's outputs for the `View.pixels` of one view."""
        ...
