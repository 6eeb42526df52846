"""What the map of visibility means for one view: how much of the retina that matters was seen."""

from dataclasses import dataclass

import numpy as np

from rop_clinical import Refusal
from rop_worker.grading.measure.geometry import Landmarks
from rop_worker.grading.measure.visibility import STEP, Visibility, to_cells
from rop_worker.grading.preprocess.view import SIZE, Array

# The shares that must have been seen.
LEAST_OF_THE_FIELD = 0.5
_LEAST_OF_THE_PERIPHERY = 0.8
_ALL_BUT_WHOLE = 0.9

# Hidden periphery of less than this share of the field does not count, since a view of the disc may hold little.
_SLIVER = 0.08
_EDGE_OF_GLARE = 16  # Pixels. The edge of a dazzled patch is as bright and as long as a ridge.
_MOSTLY = 0.8  # A ridge with this share of its cells beside glare may be the glare's edge.

# The middle of each cell of the map, as a column and a row of the view.
CELL_CENTRES = np.dstack(np.meshgrid(*[np.arange(STEP // 2, SIZE, STEP)] * 2))


@dataclass(frozen=True)
class Quality:
    """How well a view could have shown a ridge."""

    usable: float  # The share of the field in which one could have been seen.
    fault: Refusal | None = None  # What hides the most, unless the view was all but wholly seen.
    is_poor: bool = False  # Most of the field is hidden, so nothing in it can be measured.
    hides_periphery: bool = False  # Too much is hidden of its temporal periphery, or of what may be that.
    ridge_may_be_glare: bool = False  # Something is dazzled, and no ridge was drawn away from it.


def assess_quality(visibility: Visibility, landmarks: Landmarks, ridge: Array) -> Quality:
    """Judge how well a view could have shown a ridge. `ridge` is the mask that the network drew."""
    usable = visibility.share_seen()
    is_poor = usable < LEAST_OF_THE_FIELD
    hides_periphery = _hides_periphery(visibility, landmarks)
    fault = None
    if usable < _ALL_BUT_WHOLE or hides_periphery:
        fault = visibility.fault
    # With no detail left to know a retina by, only its colours tell a poor view of one from some other picture.
    if is_poor and not visibility.has_retinal_colours:
        fault = Refusal.NOT_INFANT_FUNDUS

    ridge_cells = to_cells(ridge)
    ridge_may_be_glare = fault is Refusal.GLARE
    if ridge_cells.any():
        ridge_may_be_glare = bool(visibility.near_glare(_EDGE_OF_GLARE)[ridge_cells].mean() >= _MOSTLY)
    return Quality(usable, fault, is_poor, hides_periphery, ridge_may_be_glare)


def _hides_periphery(visibility: Visibility, landmarks: Landmarks) -> bool:
    """Whether too much is hidden of the temporal periphery or, with no fovea to say where that is, of any."""
    periphery = landmarks.periphery(CELL_CENTRES)
    if landmarks.fovea:
        periphery = landmarks.temporal_periphery(CELL_CENTRES)
    is_a_sliver = (periphery & visibility.unseen).sum() < _SLIVER * visibility.field.sum()
    return visibility.share_seen(periphery) < _LEAST_OF_THE_PERIPHERY and not is_a_sliver


def shows_temporal_periphery(visibility: Visibility, landmarks: Landmarks) -> bool:
    """Whether the view reaches temporally beyond posterior zone II, and a ridge could have been seen there."""
    if landmarks.temporal_point is None:
        return False
    return visibility.share_seen(landmarks.temporal_periphery(CELL_CENTRES)) >= _LEAST_OF_THE_PERIPHERY
