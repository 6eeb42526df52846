"""Tortuosity and calibre of the vessels around the optic disc, the two signs of plus disease.

Both are read from the image at every point on a vessel's centre. A skeleton would serve worse: which way it
runs at each fork and crossing changes with the slightest noise. Points here are complex numbers, column + row * 1j.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.ndimage import map_coordinates

from rop_clinical import Circle
from rop_worker.grading.preprocess.view import Array, View

# In disc diameters.
_RING = (0.7, 4.0)
_REACH = 0.25  # How far a vessel is followed each way from a point.
_LEAST_PER_QUADRANT = 0.8
_LEAST_IN_ALL = 5.0

_STEPS = 4
_OFFSETS = np.arange(-8, 8.01, 0.5)


@dataclass(frozen=True)
class Quadrant:
    length: float  # Of the vessels measured, in disc diameters.
    weight: float  # How much clearly seen vessel it holds.
    tortuosity: float  # Radians turned in half a disc diameter.
    calibre: float  # Width at half depth in disc diameters, times the root of the depth, which offsets soft focus.


@dataclass(frozen=True)
class Vessels:
    quadrants: tuple[Quadrant, ...]  # Those with enough vessel in view.

    @property
    def log_tortuosity(self) -> float:
        return self._log_mean([quadrant.tortuosity for quadrant in self.quadrants])

    @property
    def log_calibre(self) -> float:
        return self._log_mean([quadrant.calibre for quadrant in self.quadrants])

    def _log_mean(self, values: list[float]) -> float:
        return float(np.log(np.average(values, weights=[quadrant.weight for quadrant in self.quadrants]) + 1e-6))


class _DarkLines:
    """How strongly, and in which direction, a dark line runs through any point."""

    def __init__(self, darkness: Array) -> None:
        blurred = cv2.GaussianBlur(darkness, (0, 0), 1.5)
        xx, yy, xy = (np.asarray(cv2.Sobel(blurred, -1, *order), np.float32) for order in ((2, 0), (0, 2), (1, 1)))
        self.strength = np.where(xx + yy < 0, np.hypot(xx - yy, 2 * xy) - (xx + yy), 0)
        self._doubled_angle = [cv2.GaussianBlur(part, (0, 0), 1) for part in (xx - yy, 2 * xy)]

    def direction(self, points: Array) -> Array:
        cosine, sine = (_sample(part, points) for part in self._doubled_angle)
        return np.exp(0.5j * np.arctan2(sine, cosine))

    def centres(self, mask: Array) -> Array:
        rows, columns = np.nonzero(mask & (self.strength > 0))
        points = columns + 1j * rows
        across = 1j * self.direction(points)
        beside = np.maximum(_sample(self.strength, points + across), _sample(self.strength, points - across))
        return points[self.strength[rows, columns] >= beside]

    def follow(self, points: Array, heading: Array, distance: float) -> tuple[Array, Array]:
        """The heading after `distance` along the line, and the line's least strength on the way."""
        weakest = _sample(self.strength, points)
        for _ in range(_STEPS):
            points = points + heading * distance / _STEPS
            direction = self.direction(points)
            heading = np.where((direction * heading.conj()).real < 0, -direction, direction)
            weakest = np.minimum(weakest, _sample(self.strength, points))
        return heading, weakest


def measure_vessels(view: View, mask: Array, disc: Circle) -> Vessels | None:
    """The mask only says where to look: course and width come from the image. None if too little is in view."""
    diameter, centre = 2 * disc.radius, complex(*disc.centre)
    darkness = np.ascontiguousarray(-view.relief[..., 1], np.float32)
    lines = _DarkLines(darkness)
    points = lines.centres(mask)
    distance = np.abs(points - centre) / diameter
    points = points[(distance > _RING[0]) & (distance < _RING[1])]

    along = lines.direction(points)
    (ahead, first), (behind, second) = (lines.follow(points, way, _REACH * diameter) for way in (along, -along))
    turns = np.abs(np.angle(-ahead * behind.conj()))
    weights = np.minimum(first, second) ** 2  # The main vessels speak, not faint ones whose course is mostly noise.
    sections = _sample(darkness, points[:, None] + 1j * along[:, None] * _OFFSETS)

    quadrants = []
    places = (points.real > centre.real) + 2 * (points.imag > centre.imag)
    for place in range(4):
        inside = (places == place) & (weights > 0)
        if inside.sum() >= _LEAST_PER_QUADRANT * diameter:
            profile = np.average(sections[inside], axis=0, weights=weights[inside])
            depth, width = peak_shape((profile + profile[::-1]) / 2, _OFFSETS)
            tortuosity = float(np.average(turns[inside], weights=weights[inside]))
            calibre = width * depth**0.5 / diameter
            quadrants.append(Quadrant(inside.sum() / diameter, float(weights[inside].sum()), tortuosity, calibre))
    enough = len(quadrants) >= 2 and sum(quadrant.length for quadrant in quadrants) >= _LEAST_IN_ALL
    return Vessels(tuple(quadrants)) if enough else None


def peak_shape(profile: Array, offsets: Array) -> tuple[float, float]:
    """The height of a profile's central peak above its two flanks, and its width at half that height."""
    middle, flank = len(profile) // 2, max(1, len(profile) // 6)
    peak = profile - np.linspace(profile[:flank].mean(), profile[-flank:].mean(), len(profile))
    top = middle - flank + int(peak[middle - flank : middle + flank + 1].argmax())
    if peak[top] <= 0:
        return 0.0, 0.0
    width = 0.0
    for side in (peak[top:], peak[top::-1]):
        falling = np.minimum.accumulate(side)
        width += float(np.interp(-peak[top] / 2, -falling, np.arange(len(side))))
    return float(peak[top]), width * float(offsets[1] - offsets[0])


def _sample(layer: Array, points: Array) -> Array:
    return map_coordinates(layer, [points.imag, points.real], order=1)
