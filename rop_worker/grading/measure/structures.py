"""From the network's maps to a ridge, vessels, a disc and a fovea."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.special import expit

from rop_clinical import Circle, Point
from rop_worker.grading.networks.shape import DISC_MAP, FOVEA_MAP, MAP_STRIDE, RIDGE_MAP, VESSEL_MAP
from rop_worker.grading.preprocess.view import SIZE, Array, View
from rop_worker.grading.results import OUTPUTS

# The logits above which a pixel belongs to a mask.
_RIDGE_THRESHOLD = -0.2
_VESSEL_THRESHOLD = -0.2
_DISC_THRESHOLD = 0.5
_FOVEA_THRESHOLD = 0.3  # A probability, which the peak of the fovea's map must reach.
_SMALLEST_DISC = 120  # Pixels of a view; a whole infant disc covers about 1,200.
_SMALLEST_RIDGE_PIECE = 100
_SPECK = 0.25  # Of the largest piece. A smaller one is most often a macular reflex, and would read as zone I.


@dataclass(frozen=True)
class Structures:
    """What the network has drawn on a view. The three masks are booleans, one for each pixel."""

    ridge: Array
    vessels: Array
    disc: Array
    disc_circle: Circle | None  # It has the disc's centre and area.
    fovea: Point | None


@dataclass(frozen=True)
class NetworkOutput:
    """What the network says of one view."""

    logits: Mapping[str, float]  # By output.
    structures: Structures


def interpret(view: View, outputs: Sequence[Array]) -> NetworkOutput:
    """Return the network's outputs for one view as named logits and structures."""
    maps, logits = outputs
    return NetworkOutput(dict(zip(OUTPUTS, logits.tolist(), strict=True)), find_structures(view, maps))


def finite(output: Array) -> Array:
    """Return a network's output in full precision, or raise FloatingPointError after an overflow.

    No comparison with NaN is true, so it must not get as far as a threshold.
    """
    if not np.isfinite(output).all():
        raise FloatingPointError(f"a network's output in {output.dtype} is not finite")
    return output.astype(np.float32, copy=False)


def find_structures(view: View, maps: Array) -> Structures:
    """Find the structures in the logits of MAPS, which have half the view's resolution."""
    ridge = _find_ridge(_enlarged(maps[RIDGE_MAP]), view.field)
    vessels = (_enlarged(maps[VESSEL_MAP]) > _VESSEL_THRESHOLD) & view.field
    disc = _find_disc(_enlarged(maps[DISC_MAP]), view.field)
    fovea = _find_fovea(expit(maps[FOVEA_MAP]) * view.field[::MAP_STRIDE, ::MAP_STRIDE])
    return Structures(ridge, vessels, disc, _circle_of(disc), fovea)


def _enlarged(logits: Array) -> Array:
    return cv2.resize(logits, (SIZE, SIZE))


def _find_ridge(logits: Array, field: Array) -> Array:
    """Return the mask of the ridge, without its specks."""
    pieces = _pieces((logits > _RIDGE_THRESHOLD) & field, _SMALLEST_RIDGE_PIECE)
    largest = max((piece.sum() for piece in pieces), default=0)
    ridge = np.zeros_like(field)
    for piece in pieces:
        if piece.sum() >= _SPECK * largest:
            ridge |= piece
    return ridge


def _find_disc(logits: Array, field: Array) -> Array:
    """Return the mask of the piece that is most like a disc, or an empty mask."""
    pieces = _pieces((logits > _DISC_THRESHOLD) & field, _SMALLEST_DISC)
    return max(pieces, key=lambda piece: logits[piece].sum(), default=np.zeros_like(field))


def _circle_of(mask: Array) -> Circle | None:
    """Return the circle that has a mask's centre and area, or None for an empty mask."""
    rows, columns = np.nonzero(mask)
    if not len(rows):
        return None
    return Circle((float(columns.mean()), float(rows.mean())), float(np.sqrt(len(rows) / np.pi)))


def _pieces(mask: Array, smallest: int) -> list[Array]:
    """Return a mask for each connected piece that has at least `smallest` pixels."""
    count, labels, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    return [labels == label for label in range(1, count) if stats[label, cv2.CC_STAT_AREA] >= smallest]


def _find_fovea(probabilities: Array) -> Point | None:
    """Return the middle of the map's highest peak, in the pixels of the view, if that peak is high enough."""
    if probabilities.max() < _FOVEA_THRESHOLD:
        return None
    _, peaks = cv2.connectedComponents((probabilities > 0.7 * probabilities.max()).astype(np.uint8))
    rows, columns = np.nonzero(peaks == peaks.flat[probabilities.argmax()])
    return MAP_STRIDE * float(columns.mean()) + 0.5, MAP_STRIDE * float(rows.mean()) + 0.5
