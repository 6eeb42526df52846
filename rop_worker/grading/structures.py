"""From the segmenter's probabilities to a ridge, a disc and vessels."""

from dataclasses import dataclass

import cv2
import numpy as np

from rop_clinical import Circle
from rop_worker.grading.preprocess.view import Array

_CUT = 0.45
_DISC_CUT = 0.7
_SMALLEST_DISC = 120  # Pixels of a view; a whole infant disc covers about 1,200.
_SMALLEST_RIDGE_PIECE = 100
_SPECK = 0.25  # Of the largest piece. A smaller one is most often a macular reflex, and would read as zone I.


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
    ridge, vessels, disc = np.moveaxis(probabilities, 2, 0)
    pieces = _pieces(ridge, _CUT, _SMALLEST_RIDGE_PIECE)
    largest = max((piece.sum() for piece in pieces), default=0)
    pieces = [piece for piece in pieces if piece.sum() >= _SPECK * largest]
    discs = _pieces(disc, _DISC_CUT, _SMALLEST_DISC)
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
