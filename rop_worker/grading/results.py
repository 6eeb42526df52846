"""What the grader hands back. Free of torch, so any process can hold these."""

from dataclasses import dataclass
from enum import StrEnum

from rop_clinical import ImageFindings

MASKS = ("ridge", "vessels", "disc")


class OperatingPoint(StrEnum):
    """How much evidence an image needs to be called normal."""

    SENSITIVE = "sensitive"
    BALANCED = "balanced"
    SPECIFIC = "specific"


@dataclass(frozen=True)
class GradedImage:
    findings: ImageFindings
    size: tuple[int, int]  # Columns and rows of the source frame.
    preview: bytes  # JPEG of the whole frame, at most 640 pixels on its longer side.
    masks: bytes | None  # PNG of the preview's size: ridge in red, vessels in green, disc in blue. None if not graded.
