"""How a view is framed: where its landmarks lie in the camera's field, and which parts of the field are hidden."""

import numpy as np

from rop_clinical import FieldPart, Framing, Point
from rop_worker.grading.measure.geometry import Landmarks
from rop_worker.grading.measure.quality import CELL_CENTRES
from rop_worker.grading.measure.visibility import Visibility
from rop_worker.grading.preprocess.view import SIZE, Array

_RADIUS = SIZE / 2
_MIDDLE = 0.45  # In radii. The rest of the field is divided into four sectors.
_LEAST_SEEN = 0.7  # A part of which less than this share was seen is hidden.


def _parts() -> dict[FieldPart, Array]:
    """Return the cells of each part of the field."""
    across, down = np.moveaxis(CELL_CENTRES / _RADIUS - 1, -1, 0)
    is_outer = np.hypot(across, down) > _MIDDLE
    return {
        FieldPart.MIDDLE: ~is_outer,
        FieldPart.LEFT: is_outer & (-across > abs(down)),
        FieldPart.RIGHT: is_outer & (across > abs(down)),
        FieldPart.TOP: is_outer & (-down > abs(across)),
        FieldPart.BOTTOM: is_outer & (down > abs(across)),
    }


_PARTS = _parts()


def measure_framing(visibility: Visibility, landmarks: Landmarks) -> Framing:
    """Return the view's framing. A hidden part is put down to the fault that hides the most of it."""
    hidden = {}
    for part, cells in _PARTS.items():
        if visibility.share_seen(cells) < _LEAST_SEEN:
            sizes = {fault: mask[cells].sum() for fault, mask in visibility.hidden.items()}
            hidden[part] = max(sizes, key=sizes.__getitem__)
    disc = None
    if landmarks.disc:
        disc = _from_the_middle(landmarks.disc.centre)
    fovea = None
    if landmarks.fovea:
        fovea = _from_the_middle(landmarks.fovea)
    return Framing(disc, fovea, hidden)


def _from_the_middle(point: Point) -> Point:
    """Return how far a point of the view lies across and down from the middle of the field, in radii."""
    column, row = point
    return round(float(column) / _RADIUS - 1, 2), round(float(row) / _RADIUS - 1, 2)
