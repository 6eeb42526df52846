"""Tortuosity and calibre of the vessels around the optic disc, the two signs of plus disease.

Both are read from the image at every point on a vessel's centre. A skeleton would serve worse: which way it
runs at each fork and crossing changes with the slightest noise. Points here are complex numbers, column + row * 1j.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.ndimage import map_coordinates

from rop_clinical import Circle, Point
from rop_worker.grading.measure.curvature import Curvature
from rop_worker.grading.networks.shape import GREEN
from rop_worker.grading.preprocess.view import Array, View, filled

_SMALLEST_DIAMETER = 30.0  # Of an infant's disc, in the pixels of a view.

# In disc diameters.
_INNER_RADIUS = 0.7  # Of the ring around the disc in which vessels are measured.
_OUTER_RADIUS = 4.0
_REACH = 0.25  # How far a vessel is followed each way from a point.
_LEAST_PER_QUADRANT = 0.8
_LEAST_IN_ALL = 5.0

# Noise makes a straight vessel seem to turn, by about as many radians as the noise is strong against the vessel.
_USUAL_NOISE = 0.05  # Clean photographs have up to this much, and the norms allow for it.
_MOST_NOISE = 0.15  # Beyond this, the course of a vessel cannot be read.
_TURN_EXPONENT = 0.32  # In normal infants, a vessel's turn grows as this power of the distance that it is followed.
_LEAST_DEPTH = 0.04  # Clean photographs reach it in two quadrants.

_STEPS = 4  # In which a vessel is followed.
_OFFSETS = np.arange(-8, 8.01, 0.5)  # The pixels to either side of a vessel at which its profile is sampled.


@dataclass(frozen=True, eq=False)
class Trace:
    """Short pieces of a view's vessels. Every array has a row for each, and all but `places` can be added up."""

    diameter: float  # The size of disc that set how far each was followed, in pixels.
    places: Array
    lengths: Array  # In pixels.
    weights: Array  # The square of the vessel's strength, so that main vessels count and faint ones hardly do.
    turns: Array  # Radians, times the weight.
    noises: Array  # The square of the noise around the vessel.
    profiles: Array  # The darkness from the vessel's centre outwards, as the mean of its two sides, times the weight.


@dataclass(frozen=True)
class QuadrantVessels:
    """The measures of the vessels in one quadrant around the disc."""

    length: float  # Of the vessels measured, in disc diameters.
    weight: float  # How much clearly seen vessel it holds.
    tortuosity: float  # Radians turned in half a disc diameter.
    calibre: float  # Width at half depth in disc diameters, times the root of the depth, which offsets soft focus.
    depth: float  # How much darker the vessels are than the retina, as a share of its brightness.

    @classmethod
    def combined(cls, parts: Sequence["QuadrantVessels"]) -> "QuadrantVessels":
        """Return the weighted mean of what several views show of one quadrant."""
        weights = [part.weight for part in parts]
        return cls(
            length=sum(part.length for part in parts),
            weight=sum(weights),
            tortuosity=float(np.average([part.tortuosity for part in parts], weights=weights)),
            calibre=float(np.average([part.calibre for part in parts], weights=weights)),
            depth=float(np.average([part.depth for part in parts], weights=weights)),
        )


@dataclass(frozen=True)
class Vessels:
    """The measures of the vessels around the disc, in one view or in several."""

    quadrants: tuple[QuadrantVessels, ...]  # Those with enough vessel in view.

    @classmethod
    def of(cls, views: Sequence[Mapping[int, QuadrantVessels]]) -> "Vessels | None":
        """Put together what `measure_quadrants` found in each view. Return None if too little vessel is in view."""
        quadrants = []
        for number in range(4):
            parts = [view[number] for view in views if number in view]
            if sum(part.length for part in parts) >= _LEAST_PER_QUADRANT:
                quadrants.append(QuadrantVessels.combined(parts))
        if len(quadrants) < 2 or sum(quadrant.length for quadrant in quadrants) < _LEAST_IN_ALL:
            return None
        return cls(tuple(quadrants))

    @property
    def is_faint(self) -> bool:
        """Whether glare or haze has left the vessels clear in fewer than two quadrants."""
        return sum(quadrant.depth >= _LEAST_DEPTH for quadrant in self.quadrants) < 2

    @property
    def log_tortuosity(self) -> float:
        """The logarithm of the quadrants' weighted mean tortuosity."""
        return self._log_mean([quadrant.tortuosity for quadrant in self.quadrants])

    @property
    def log_calibre(self) -> float:
        """The logarithm of the quadrants' weighted mean calibre."""
        return self._log_mean([quadrant.calibre for quadrant in self.quadrants])

    def _log_mean(self, values: list[float]) -> float:
        return float(np.log(np.average(values, weights=[quadrant.weight for quadrant in self.quadrants]) + 1e-6))


class _DarkLines:
    """How strongly, and in which direction, a dark line runs through any point."""

    def __init__(self, darkness: Array) -> None:
        curvature = Curvature.of(darkness, sigma=1.5)
        is_crest = curvature.total < 0
        self.strength = np.where(is_crest, np.hypot(curvature.cosine, curvature.sine) - curvature.total, 0)
        self._cosine = cv2.GaussianBlur(curvature.cosine, (0, 0), 1)
        self._sine = cv2.GaussianBlur(curvature.sine, (0, 0), 1)

    def direction(self, points: Array) -> Array:
        """Return one of the two directions along the line at each point, with a length of 1."""
        doubled_angle = np.arctan2(_sample(self._sine, points), _sample(self._cosine, points))
        return np.exp(0.5j * doubled_angle)

    def centres(self, mask: Array) -> Array:
        """Return the points of a mask at which a line is stronger than to either side."""
        rows, columns = np.nonzero(mask & (self.strength > 0))
        points = columns + 1j * rows
        across = 1j * self.direction(points)
        beside = np.maximum(_sample(self.strength, points + across), _sample(self.strength, points - across))
        return points[self.strength[rows, columns] >= beside]

    def follow(self, points: Array, heading: Array, distance: float) -> tuple[Array, Array]:
        """Return the heading after `distance` along the line, and the line's least strength on the way."""
        weakest = _sample(self.strength, points)
        for _ in range(_STEPS):
            points = points + heading * distance / _STEPS
            direction = self.direction(points)
            points_back = (direction * heading.conj()).real < 0
            heading = np.where(points_back, -direction, direction)
            weakest = np.minimum(weakest, _sample(self.strength, points))
        return heading, weakest


def measure_vessels(view: View, mask: Array, disc: Circle, unseen: Sequence[Sequence[Point]] = ()) -> Vessels | None:
    """Measure the vessels of one view that holds the whole disc. Return None if too little vessel is in view."""
    diameter = disc_diameter(disc.radius)
    trace = trace_vessels(view, mask, diameter, unseen)
    from_the_disc = (trace.places - complex(*disc.centre)) / diameter
    return Vessels.of([measure_quadrants(trace, from_the_disc, diameter)])


def disc_diameter(radius: float) -> float:
    """Return the diameter to measure by. A disc that is partly hidden looks small, and its vessels would seem wide."""
    return max(2 * radius, _SMALLEST_DIAMETER)


def trace_vessels(view: View, mask: Array, diameter: float, unseen: Sequence[Sequence[Point]]) -> Trace:
    """Follow each vessel outside the `unseen` outlines, which are in the pixels of the view's source frame.

    The mask only says where to look: course and width come from the image.
    """
    darkness = np.ascontiguousarray(-view.relief[..., GREEN], np.float32)
    lines = _DarkLines(darkness)
    points = lines.centres(mask & ~_mask_of(view, unseen))
    along = lines.direction(points)
    ahead, strength_ahead = lines.follow(points, along, _REACH * diameter)
    behind, strength_behind = lines.follow(points, -along, _REACH * diameter)
    weights = np.minimum(strength_ahead, strength_behind) ** 2
    turns = np.abs(np.angle(-ahead * behind.conj()))
    sections = _sample(darkness, points[:, None] + 1j * along[:, None] * _OFFSETS)
    profiles = (sections + sections[:, ::-1])[:, _OFFSETS >= 0] / 2
    noises = _sample(_noise(darkness), points) ** 2
    kept = weights > 0
    return Trace(
        diameter=diameter,
        places=points[kept],
        lengths=np.ones(len(points))[kept],
        weights=weights[kept],
        turns=(turns * weights)[kept],
        noises=noises[kept],
        profiles=(profiles * weights[:, None])[kept],
    )


def measure_quadrants(
    trace: Trace, places: Array, diameter: float, shares: Array | float = 1
) -> dict[int, QuadrantVessels]:
    """Measure one view's vessels in each quadrant around the disc, except where noise hides their course.

    `places` are those of the trace's pieces from the disc, in disc diameters. `diameter` is in the view's pixels.
    `shares` says how much each piece counts, for retina that other views show too.
    """
    in_ring = (np.abs(places) > _INNER_RADIUS) & (np.abs(places) < _OUTER_RADIUS)
    numbers = np.where(places.real > 0, 1, 0) + np.where(places.imag > 0, 2, 0)
    quadrants = {}
    for number in np.unique(numbers[in_ring]).tolist():
        counted = np.where(in_ring & (numbers == number), shares, 0.0)
        weight = float(counted @ trace.weights)
        noise = float(np.sqrt(counted @ trace.noises / weight))
        if noise > _MOST_NOISE:
            continue
        turn_from_noise = max(0.0, noise - _USUAL_NOISE)
        turn = max(0.0, float(counted @ trace.turns) / weight - turn_from_noise)
        one_side = counted @ trace.profiles / weight
        both_sides = np.concatenate([one_side[:0:-1], one_side])
        depth, width = peak_shape(both_sides, _OFFSETS)
        quadrants[number] = QuadrantVessels(
            length=float(counted @ trace.lengths) / diameter,
            weight=weight,
            tortuosity=turn * (diameter / trace.diameter) ** _TURN_EXPONENT,
            calibre=width * depth**0.5 / diameter,
            depth=depth,
        )
    return quadrants


def peak_shape(profile: Array, offsets: Array) -> tuple[float, float]:
    """Return the height of a profile's central peak above its two flanks, and its width at half that height."""
    middle = len(profile) // 2
    flank = max(1, len(profile) // 6)
    peak = profile - np.linspace(profile[:flank].mean(), profile[-flank:].mean(), len(profile))
    top = middle - flank + int(peak[middle - flank : middle + flank + 1].argmax())
    if peak[top] <= 0:
        return 0.0, 0.0
    width = 0.0
    for side in (peak[top:], peak[top::-1]):
        falling = np.minimum.accumulate(side)
        width += float(np.interp(-peak[top] / 2, -falling, np.arange(len(side))))
    return float(peak[top]), width * float(offsets[1] - offsets[0])


def _noise(darkness: Array) -> Array:
    """Return the strength of the finest grain around each pixel, in which a vessel has next to no part."""
    grain = cv2.Sobel(cv2.GaussianBlur(darkness, (0, 0), 1), -1, 2, 2)
    return cv2.blur(np.abs(grain), (25, 25))


def _mask_of(view: View, outlines: Sequence[Sequence[Point]]) -> Array:
    """Return the mask of a view that lies within outlines of its source frame."""
    polygons = []
    for outline in outlines:
        polygons.append(np.round([view.from_source(point) for point in outline]))
    return filled(polygons)


def _sample(layer: Array, points: Array) -> Array:
    """Return a layer's value at each point, interpolated between its pixels."""
    return map_coordinates(layer, [points.imag, points.real], order=1)
