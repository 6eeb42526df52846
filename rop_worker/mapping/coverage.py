"""What an eye's views show of its retina. A view does not show the parts that its findings call unseen."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rop_clinical import EyeMap, ImageFindings, Laterality, PlacedView, Point, Quadrant
from rop_worker.grading.preprocess.view import SIZE, Array, filled
from rop_worker.mapping.vessel_pattern import PIXEL

_MERIDIANS = 72
_STEP = 0.02  # Along a meridian, in distances from the disc to the fovea.
_FURTHEST = 3.0  # In radii of a field. No camera sees that far from the disc.


@dataclass(frozen=True)
class Coverage:
    """How many views show each place on an eye's map."""

    counts: Array  # A row for each meridian, clockwise from 3 o'clock, and a column for each step from the disc.

    @classmethod
    def of(cls, eye: EyeMap, images: Sequence[ImageFindings]) -> "Coverage":
        """Count these images, each of which must be on the map."""
        directions = np.exp(2j * np.pi * np.arange(_MERIDIANS) / _MERIDIANS)
        places = directions[:, None] * np.arange(_STEP / 2, _FURTHEST / eye.unit, _STEP)
        unseen = {image.source: image.unseen for image in images}
        counts = np.zeros(places.shape, int)
        for view in eye.placed:
            if view.source in unseen:
                seen = outlines_mask(view, [view.outline]) & ~outlines_mask(view, unseen[view.source])
                counts += _look_up(seen, _in_mask(view, eye.to_view(view, places)))
        return cls(counts)

    def views_at(self, places: Array) -> Array:
        """Return the number of views that show each place."""
        steps = np.minimum(np.abs(places) / _STEP, self.counts.shape[1] - 1).astype(int)
        return self.counts[_meridian(places), steps]

    def reach(self, side: Laterality | None) -> dict[Quadrant, float]:
        """Return how much retina was seen along half of each quadrant's meridians, as a distance from the disc."""
        if side is None:
            return {}
        nasal = 1 if side is Laterality.RIGHT else -1
        middles = {Quadrant.TEMPORAL: -nasal, Quadrant.SUPERIOR: -1j, Quadrant.INFERIOR: 1j, Quadrant.NASAL: nasal}
        seen_along_meridian = _STEP * np.count_nonzero(self.counts, axis=1)
        fan = np.exp(1j * np.radians(np.arange(-45, 46, 360 / _MERIDIANS)))
        reach = {}
        for quadrant, middle in middles.items():
            reach[quadrant] = round(float(np.median(seen_along_meridian[_meridian(middle * fan)])), 2)
        return reach


def outlines_mask(view: PlacedView, outlines: Sequence[Sequence[Point]]) -> Array:
    """Fill outlines of a view's source frame, on the square of `SIZE` pixels that holds its field."""
    polygons = []
    for outline in outlines:
        corners = _in_mask(view, np.array([complex(*point) for point in outline]))
        polygons.append(np.column_stack([corners.real, corners.imag]))
    return filled(polygons)


def _in_mask(view: PlacedView, pixels: Array) -> Array:
    """Return where pixels of a view's source frame lie on the square that holds its field."""
    return ((pixels - complex(*view.centre)) / view.radius + (1 + 1j)) / PIXEL


def _look_up(mask: Array, places: Array) -> Array:
    """Return the mask's value at each place, and False outside it."""
    columns = np.clip(places.real + 1, 0, SIZE + 1).astype(int)
    rows = np.clip(places.imag + 1, 0, SIZE + 1).astype(int)
    return np.pad(mask, 1)[rows, columns]


def _meridian(places: Array) -> Array:
    """Return the number of the meridian nearest each place."""
    return np.round(np.angle(places) / (2 * np.pi) * _MERIDIANS).astype(int) % _MERIDIANS
