"""What the grader hands back, and the names of what the networks give. Any process can import this quickly."""

from dataclasses import dataclass
from enum import StrEnum

from rop_clinical import ImageFindings

MASKS = ("ridge", "vessels", "disc")
MAPS = (*MASKS, "fovea")  # What the grading network draws.

# The grading network's outputs, each one logit. That of a stage asks "is this ROP of that stage, or worse?"
STAGE_OUTPUTS = ("stage-2", "stage-3", "stage-4", "stage-5")
PLUS_OUTPUTS = ("pre-plus", "plus")
LABELLED_OUTPUTS = ("rop", *STAGE_OUTPUTS, *PLUS_OUTPUTS, "aggressive", "laser", "poor")
# The guards say that a picture shows laser scars, shows some other lesion, is no infant's retina, or has misread
# colours. They learn from altered photographs, and from those of adults and of lasered eyes, with no manifest.
GUARD_OUTPUTS = ("scars", "lesion", "foreign", "misread")
PLUS_SCORE = "plus-score"  # The one output that is not a logit. It is (score - 5) / 2, for a score of 1-9.
OUTPUTS = (*LABELLED_OUTPUTS, *GUARD_OUTPUTS, PLUS_SCORE)

# The published detector's nine classes, and `ridge` for stages 1-3 undivided. A trained detector relies on the order.
BOX_CLASSES = ("stage-1", "stage-2", "stage-3", "stage-4", "stage-5", "plus", "disc", "fovea", "laser", "ridge")


class OperatingPoint(StrEnum):
    """How much evidence an image needs to be called normal."""

    SENSITIVE = "sensitive"
    BALANCED = "balanced"
    SPECIFIC = "specific"


@dataclass(frozen=True)
class GradedImage:
    """The findings of one frame, with the pictures and the vessels' trace that are stored beside them."""

    findings: ImageFindings
    size: tuple[int, int]  # Columns and rows of the source frame.
    preview: bytes  # JPEG of the whole frame, at most 640 pixels on its longer side.
    # PNG of the preview's size: ridge in red, vessels in green, disc in blue, a heat map in alpha. None if not graded.
    masks: bytes | None
    trace: bytes = b""  # Of its vessels, from `store_trace`. The eye's map measures plus from it.
