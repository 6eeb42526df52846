"""From the segmenter's probabilities to a ridge, a disc and vessels."""

from dataclasses import dataclass

import cv2
import numpy as np

from rop_clinical import Circle
from rop_worker.grading.view import Array

_CUT = 0.4
_SMALLEST_DISC = 120  # Pixels of a view; a whole infant disc covers about 1,200.
_SMALLEST_RIDGE_PIECE = 100


@dataclass(frozen=True)
class Structures:
    ridge: Array  # Booleans over the view, as are the next two.
    vessels: Array
    disc: Array
    ridge_strength: float  # The log of the confident ridge area.

    @property
    def disc_circle(self) -> Circle | None:
        """The circle of the disc's area."""
        if not self.disc.any():
            return None
        rows, columns = np.nonzero(self.disc)
        return Circle((float(columns.mean()), float(rows.mean())), float(np.sqrt(len(rows) / np.pi)))


def find_structures(probabilities: Array) -> Structures:
    ridge, vessels, disc = cv2.split(probabilities)
    pieces = _pieces(ridge, _CUT, _SMALLEST_RIDGE_PIECE)
    discs = _pieces(disc, 0.5, _SMALLEST_DISC)
    nothing = np.zeros(ridge.shape, bool)
    return Structures(
        ridge=np.any([nothing, *pieces], axis=0),
        vessels=vessels > _CUT,
        disc=max(discs, key=lambda piece: disc[piece].sum(), default=nothing),
        ridge_strength=float(np.log1p(np.square(ridge).sum() / 20)),
    )


def _pieces(probability: Array, cut: float, smallest: int) -> list[Array]:
    count, labels, stats, _ = cv2.connectedComponentsWithStats((probability > cut).astype(np.uint8))
    return [labels == label for label in range(1, count) if stats[label, cv2.CC_STAT_AREA] >= smallest]
