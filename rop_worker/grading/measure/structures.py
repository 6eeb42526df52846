"""From the network's maps to a ridge, vessels, a disc and a fovea."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.special import expit

from rop_clinical import Circle, Point
from rop_worker.grading.preprocess.view import SIZE, Array, View
from rop_worker.grading.results import OUTPUTS

_CUT, _DISC_CUT = -0.2, 0.5  # Logits.
_FOVEA_PEAK = 0.3
_SMALLEST_DISC = 120  # Pixels of a view; a whole infant disc covers about 1,200.
_SMALLEST_RIDGE_PIECE = 100
_SPECK = 0.25  # Of the largest piece. A smaller one is most often a macular reflex, and would read as zone I.


@dataclass(frozen=True)
class Structures:
    ridge: Array  # Booleans over the view, as are the next two.
    vessels: Array
    disc: Array
    disc_circle: Circle | None  # Of the disc's area.
    fovea: Point | None


@dataclass(frozen=True)
class NetworkOutput:
    """What the network says of one view."""

    logits: Mapping[str, float]  # By output.
    structures: Structures


def interpret(view: View, outputs: Sequence[Array]) -> NetworkOutput:
    """What the network's outputs for one view mean."""
    maps, logits = outputs
    return NetworkOutput(dict(zip(OUTPUTS, logits.tolist(), strict=True)), find_structures(view, maps))


def finite(output: Array) -> Array:
    """In full precision. No comparison with NaN is true, so an overflow must not get as far as a threshold."""
    if not np.isfinite(output).all():
        raise FloatingPointError(f"a network's output in {output.dtype} is not finite")
    return output.astype(np.float32, copy=False)


def find_structures(view: View, maps: Array) -> Structures:
    """`maps` has the logits of MAPS, at half the view's resolution."""
    ridge, vessels, disc = (cv2.resize(layer, (SIZE, SIZE)) for layer in maps[:3])
    nothing = np.zeros((SIZE, SIZE), bool)
    pieces = _pieces((ridge > _CUT) & view.field, _SMALLEST_RIDGE_PIECE)
    largest = max((piece.sum() for piece in pieces), default=0)
    pieces = [piece for piece in pieces if piece.sum() >= _SPECK * largest]
    discs = _pieces((disc > _DISC_CUT) & view.field, _SMALLEST_DISC)
    best = max(discs, key=lambda piece: disc[piece].sum(), default=nothing)
    rows, columns = np.nonzero(best)
    circle = Circle((float(columns.mean()), float(rows.mean())), float(np.sqrt(len(rows) / np.pi))) if discs else None
    fovea = _peak(expit(maps[3]) * view.field[::2, ::2])
    return Structures(np.any([nothing, *pieces], axis=0), (vessels > _CUT) & view.field, best, circle, fovea)


def _pieces(mask: Array, smallest: int) -> list[Array]:
    count, labels, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    return [labels == label for label in range(1, count) if stats[label, cv2.CC_STAT_AREA] >= smallest]


def _peak(heat: Array) -> Point | None:
    """The middle of the highest hill, in the view's pixels."""
    if heat.max() < _FOVEA_PEAK:
        return None
    _, hills = cv2.connectedComponents((heat > 0.7 * heat.max()).astype(np.uint8))
    rows, columns = np.nonzero(hills == hills.flat[heat.argmax()])
    return 2 * float(columns.mean()) + 0.5, 2 * float(rows.mean()) + 0.5
