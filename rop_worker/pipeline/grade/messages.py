"""What the grading child is asked, and what it replies. Quick to load, so that the child can be started first."""

from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from rop_clinical import Laterality, Refusal
from rop_worker.grading.results import GradedImage
from rop_worker.monitoring.logs import current_exam


@dataclass(frozen=True)
class Request:
    path: Path
    is_dicom: bool
    index: int
    laterality: Laterality | None
    exam: str | None = field(default_factory=current_exam.get)  # For the log.


class Reply(BaseModel):
    """Sent as JSON, never as a pickle: this process handles whatever a sender made."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    version: str | None = None  # At start: the model has loaded,
    in_flight: int = 1  # and grades this many frames at once,
    fault: str | None = None  # or why it has not. To a request: why its file cannot be read.
    graded: GradedImage | None = None  # To a request: the result,
    view: bytes = b""  # what joins it to the eye's other views,
    refusal: Refusal | None = None  # or why there is none.
    is_end: bool = False  # Of the job.
    gpu_bytes: int = 0
