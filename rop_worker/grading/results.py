"""What the grader hands back. Free of torch, so any process can hold these."""

from dataclasses import dataclass
from enum import StrEnum

from rop_clinical import ImageFindings

MASKS = ("ridge", "vessels", "disc")
# The published detector's nine classes, and `ridge` for stages 1-3 undivided. A trained detector relies on the order.
BOX_CLASSES = ("stage-1", "stage-2", "stage-3", "stage-4", "stage-5", "plus", "disc", "fovea", "laser", "ridge")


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
    # PNG of the preview's size: ridge in red, vessels in green, disc in blue, a heat map in alpha. None if not graded.
    masks: bytes | None
