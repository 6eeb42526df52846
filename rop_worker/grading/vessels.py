"""Tortuosity and calibre of the vessels around the optic disc, the two signs of plus disease."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter

from rop_clinical import Circle
from rop_worker.grading.profiles import centre_lines, cross_sections, length, normals, peak_shape, smooth
from rop_worker.grading.view import SIZE, Array, View

# In disc diameters.
_RING = (0.7, 4.0)
_SHORTEST = 0.45
_COURSE = 0.25  # Bends longer than about six times this are the vessel's course, not tortuosity.
_LEAST_PER_QUADRANT = 0.8
_LEAST_IN_ALL = 4.0

_OFFSETS = np.arange(-8, 8.01, 0.5)
_SEARCH = np.arange(-3, 3.01, 0.5)


@dataclass(frozen=True)
class Quadrant:
    length: float  # Of the vessels measured, in disc diameters.
    tortuosity: float  # How much longer they are than their own smoothed course.
    calibre: float  # Their width at half depth, in disc diameters.


@dataclass(frozen=True)
class Vessels:
    quadrants: tuple[Quadrant, ...]  # Those with enough vessel in view.

    @property
    def log_tortuosity(self) -> float:
        return self._log_mean([quadrant.tortuosity + 0.002 for quadrant in self.quadrants])

    @property
    def log_calibre(self) -> float:
        return self._log_mean([quadrant.calibre for quadrant in self.quadrants])

    def _log_mean(self, values: list[float]) -> float:
        return float(np.log(np.average(values, weights=[quadrant.length for quadrant in self.quadrants])))


def measure_vessels(view: View, mask: Array, disc: Circle) -> Vessels | None:
    """The mask only says where to look: course and width come from the image. None if too little is in view."""
    diameter = 2 * disc.radius
    rows, columns = np.ogrid[:SIZE, :SIZE]
    distance = np.hypot(columns - disc.centre[0], rows - disc.centre[1]) / diameter
    darkness = -view.relief[..., 1]
    points = []  # Per point of each vessel: quadrant, weight, tortuosity, calibre.
    for rough in centre_lines(mask & (distance > _RING[0]) & (distance < _RING[1]), round(_SHORTEST * diameter)):
        line = _follow_darkest(darkness, rough)
        depth, width = peak_shape(cross_sections(darkness, line, _OFFSETS).mean(axis=0), _OFFSETS)
        if depth > 0:
            tortuosity = length(line) / length(smooth(line, _COURSE * diameter)) - 1
            quadrant = (line > disc.centre) @ [1, 2]
            points.append(np.column_stack([quadrant, np.tile([depth, tortuosity, width / diameter], (len(line), 1))]))
    if not points:
        return None

    table = np.concatenate(points)
    quadrants = []
    for index in range(4):
        inside = table[table[:, 0] == index]
        if len(inside) >= _LEAST_PER_QUADRANT * diameter:
            # Weighting by depth lets the main vessels speak, and not faint ones whose course is mostly noise.
            tortuosity, calibre = np.average(inside[:, 2:], weights=inside[:, 1], axis=0)
            quadrants.append(Quadrant(len(inside) / diameter, float(tortuosity), float(calibre)))
    enough = len(quadrants) >= 2 and sum(quadrant.length for quadrant in quadrants) >= _LEAST_IN_ALL
    return Vessels(tuple(quadrants)) if enough else None


def _follow_darkest(darkness: Array, line: Array) -> Array:
    sections = gaussian_filter(cross_sections(darkness, line, _SEARCH), (1.5, 1.0), mode="nearest")
    weights = np.square(sections - sections.min(axis=1, keepdims=True)) ** 2 + 1e-12
    shift = weights @ _SEARCH / weights.sum(axis=1)
    return smooth(line + normals(line) * shift[:, None], 2.0)
