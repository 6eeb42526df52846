"""What the grading processes are given, and what they reply. Quick to load, so that they can be started first."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel, ConfigDict

from rop_clinical import Laterality, Refusal
from rop_worker.grading.inference.interface import ComputedBatch, Networks
from rop_worker.grading.results import GradedImage, OperatingPoint
from rop_worker.monitoring.logs import current_exam

if TYPE_CHECKING:
    from rop_worker.grading.grader import Grader

NICENESS = 5  # Receiving and reporting go before grading, which fills every core.


@dataclass(frozen=True)
class Model:
    """Which bundle to grade with, and how. Each process loads its own part of it."""

    folder: Path | None = None
    operating_point: OperatingPoint = OperatingPoint.BALANCED
    device: str = "auto"

    def load_networks(self, on_batch: Callable[[ComputedBatch], None]) -> Networks:
        """Load the networks, in the network process. Raises UserError."""
        from rop_worker.grading.inference.loading import load_networks

        return load_networks(self.folder, self.device, on_batch=on_batch)

    def load_grader(self, networks: Networks) -> "Grader":
        """Make the grader that uses those networks, in a frame process. Raises UserError."""
        from rop_worker.grading.grader import Grader

        return Grader(networks, self.operating_point)


@dataclass(frozen=True)
class Request:
    """One frame of a file, for a frame process to grade."""

    path: Path
    is_dicom: bool
    index: int
    laterality: Laterality | None
    has_more: bool = False  # Later frames of the file may be asked for.
    pixels: int = 0  # In the frame, if its header says.
    precedence: int = 0  # The lowest goes first.
    exam: str | None = field(default_factory=current_exam.get)  # For the log.


class Reply(BaseModel):
    """A frame process's message, once it has started and after each request.

    It is sent as JSON, never as a pickle: that process handles whatever a sender made.
    """

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    fault: str | None = None  # At start: why it cannot grade. To a request: why its file cannot be read.
    graded: GradedImage | None = None
    view: bytes = b""  # The graded frame's pattern of vessels, which joins it to the eye's other views.
    refusal: Refusal | None = None  # Why the frame could not be decoded.


class Loaded(BaseModel):
    """The network process's first message. Each later one is a `ComputedBatch`."""

    version: str = ""  # Of the model.
    is_on_gpu: bool = False
    fault: str | None = None  # Why the model has not loaded.
