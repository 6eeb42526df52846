"""The retinal arteries and veins of one eye.

Trunks leave the disc, the temporal ones arching round the macula. Branches then grow, longest first, towards
whatever retina is furthest from a vessel. Each vessel is as wide as the number of ends that it feeds demands.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.interpolate import CubicSpline

from rop_worker.demo.phantom.eye import Array, Eye, meander

_STEP = 0.1  # Millimetres between the points of a vessel.
_SITES = 1000  # Places that a branch may grow to.
_BRANCHES = 100
_FOVEAL_CLEARING = 0.7
_MACULA_RADIUS = 2.0
_NOISE = 8000  # The length of the random sequence from which each vessel takes its bends.
# The least that aggressive ROP has.
_SEVERE_TORTUOSITY = 5.5
_SEVERE_CALIBRE = 1.9
_RIM = 22.0  # Trunks are drawn this far, and cut where the vessels end.

# The courses of the upper half's trunks, with the fovea on the real axis. The lower half mirrors them.
_ARCADE = (-0.05 - 0.1j, 0.1 - 0.9j, 1.3 - 2.7j, 3.8 - 3.9j, 7 - 3.9j, 10.5 - 3.1j, 14 - 2.4j, _RIM - 2j)
_UPRIGHT = (-0.08 - 0.1j, -0.12 - 0.9j, -0.2 - 3j, 0.7 - 6j, 2.3 - 9.5j, 4.2 - 13j, 7 - _RIM * 1j)
_NASAL = (-0.1 - 0.08j, -0.6 - 0.55j, -2.2 - 1.7j, -5 - 3.4j, -9 - 5.5j, -13 - 7.5j, -_RIM - 11j)


@dataclass(frozen=True)
class Tree:
    """The arteries or the veins, as short straight segments."""

    segments: Array  # One row of two places for each short piece of vessel.
    widths: Array  # Of each segment, in millimetres.


@lru_cache(maxsize=4)  # An eye is photographed several times over.
def grow_vessels(eye: Eye) -> tuple[Tree, Tree]:
    """The arteries and the veins."""
    return (
        _Growth(eye, "arteries", arch=0.86, wavelength=1.5).tree(end_width=0.0115),
        _Growth(eye, "veins", arch=1.0, wavelength=2.1).tree(end_width=0.018),
    )


def grow_shunts(eye: Eye) -> Tree:
    """The loops of aggressive ROP: vessels that run along the vascular front, or turn back from it."""
    random = eye.random("shunts")
    courses = []
    widths = []
    for bearing in np.linspace(-np.pi, np.pi, 44, endpoint=False) + random.normal(0, 0.05, 44):
        turn = np.linspace(-1, 1, 60) * random.uniform(1.6, 3.1)
        bearings = bearing + random.uniform(0.35, 1.1) / eye.ridge_distance * np.sin(turn)
        behind = random.uniform(0.05, 0.5) + random.uniform(0.25, 0.7) * (1 - np.cos(turn))
        course = (eye.reach(bearings) - behind) * np.exp(1j * bearings)
        course += 0.06 * (meander(random, 60, 2.5) + 1j * meander(random, 60, 2.5))
        courses.append(np.stack([course[:-1], course[1:]], axis=1))
        widths.append(np.full(59, random.uniform(0.04, 0.085)))
    return Tree(np.vstack(courses), np.concatenate(widths))


class _Growth:
    """Vessels are laid out on smooth courses, and their meanders kept apart, so tortuosity never alters the tree."""

    def __init__(self, eye: Eye, name: str, arch: float, wavelength: float) -> None:
        self._eye = eye
        self._random = eye.random(name)
        self._wavelength = wavelength
        self._places, self._headings, self._meanders = (np.empty(0, np.complex64) for _ in range(3))
        self._vessels: list[tuple[int, int, int]] = []  # First point, point after the last, and parent point or -1.
        self._noise = meander(self._random, _NOISE, 6)
        axis = eye.fovea / abs(eye.fovea)
        for half in (1, -1):
            spread = eye.random(f"arcade {half}").uniform(0.88, 1.18) * arch
            for course, height in ((_ARCADE, spread), (_UPRIGHT, 1.0), (_NASAL, arch**3)):
                knots = np.array(course)
                self._add_trunk((knots.real + 1j * half * height * knots.imag) * axis)
        self._add_branches()

    def tree(self, end_width: float) -> Tree:
        ends = np.zeros(len(self._places))
        for first, last, parent in reversed(self._vessels):
            unseen_twigs = np.linspace(1 + (last - first) / 30, 0.3, last - first)
            ends[first:last] = np.cumsum(ends[first:last][::-1])[::-1] + unseen_twigs
            if parent >= 0:
                ends[parent] += ends[first]
        tortuosity = self._eye.tortuosity
        calibre = self._eye.calibre
        if self._eye.aggressive:
            tortuosity = max(tortuosity, _SEVERE_TORTUOSITY)
            calibre = max(calibre, _SEVERE_CALIBRE)
        places = self._places + tortuosity * self._meanders
        starts = np.concatenate([np.arange(first, last - 1) for first, last, _ in self._vessels])
        starts = starts[self._eye.beyond_front(places[starts + 1]) < 0]
        widths = end_width * calibre * ends[starts] ** 0.42
        return Tree(np.stack([places[starts], places[starts + 1]], axis=1), widths)

    def _add_trunk(self, knots: Array) -> None:
        scatter = np.minimum(0.05 + 0.06 * np.abs(knots), 0.4)
        knots = knots + scatter * (self._random.standard_normal((len(knots), 2)) @ (1, 1j))
        along = np.append(0, np.cumsum(np.abs(np.diff(knots))))
        course = CubicSpline(along, knots)(np.arange(0, along[-1], _STEP))
        self._add(course[np.cumsum(self._eye.beyond_front(course) > 0.2) == 0], parent=-1)

    def _add_branches(self) -> None:
        eye = self._eye
        random = self._random
        # The camera lingers on the temporal side, and vessels crowd up to a ridge.
        bearings = random.vonmises(0, 1.1, _SITES)
        sites = np.sqrt(random.uniform(0.01, 1.03, _SITES)) * eye.reach(bearings) * np.exp(1j * bearings)
        sites = sites[np.abs(sites - eye.fovea) > _FOVEAL_CLEARING].astype(np.complex64)
        demand = random.uniform(0.7, 1, len(sites)) * (1 + 0.7 * np.exp(-np.abs(sites - eye.fovea) / 3))
        if eye.arrested:
            crowding = 1.2 * np.exp(-np.abs(eye.beyond_front(sites)) / 0.4)
            demand *= 1 + np.where(sites.real > 0, crowding, 0)
        demand *= 0.8 + 0.2 * np.cos(np.angle(sites))
        gaps = np.abs(sites[:, None] - self._places[::8]).min(axis=1)
        for _ in range(_BRANCHES):
            neediest = np.argmax(gaps * demand)
            gaps[neediest] = 0
            course = self._branch_to(sites[neediest])
            if course is not None:
                gaps = np.minimum(gaps, np.abs(sites[:, None] - course[::-4]).min(axis=1))

    def _branch_to(self, site: complex) -> Array | None:
        """Branch from the nearest vessel that can reach the site at an acute angle, running away from the disc."""
        places = self._places[::3]
        headings = self._headings[::3]
        offsets = site - places
        lengths = np.abs(offsets) + 1e-6
        radii = np.abs(places)
        ease = ((offsets * headings.conj()).real / lengths - 0.35) / lengths
        allowed = (radii > 1.6) & (abs(site) - radii > 0.2 * lengths)
        if site.real > 0:  # No vessel crosses the raphe, which runs from the disc through the fovea.
            allowed &= (places * self._eye.fovea.conjugate()).imag * (site / self._eye.fovea).imag > 0
        parent = 3 * int(np.argmax(np.where(allowed, ease, 0)))
        if not allowed[parent // 3]:
            return None
        start = self._places[parent]
        chord = site - start
        if abs(chord) < 5 * _STEP:
            return None
        # It leaves at a wider angle than the chord, then bends back towards the periphery.
        bow = np.sign((chord / self._headings[parent]).imag) * self._random.uniform(-0.1, 0.4)
        steps = round(abs(chord) / _STEP)
        share = np.arange(steps + 1) / steps
        course = start + chord * (share + 1j * bow * share * (1 - share))
        # Only a vessel that ends in the macula may enter it.
        if np.abs(course - self._eye.fovea).min() < min(0.85 * abs(site - self._eye.fovea), _MACULA_RADIUS):
            return None
        self._add(course, parent)
        return course

    def _add(self, course: Array, parent: int) -> None:
        count = len(course)
        random = self._random
        headings = np.append(course[1:] - course[:-1], course[-1] - course[-2])
        headings /= np.abs(headings)
        along = np.arange(count) * _STEP
        slow, pace, swell = (self._noise[first : first + count] for first in random.integers(_NOISE // 2, size=3))
        phase = random.uniform(0, 2 * np.pi) + np.cumsum(np.exp(0.4 * pace)) * 2 * np.pi * _STEP / self._wavelength
        sideways = 1j * headings * (1 - np.exp(-along / 0.6))
        meanders = sideways * 0.03 * np.exp(0.35 * swell) * np.sin(phase)
        if parent >= 0:  # A branch moves with the point that it springs from.
            meanders += self._meanders[parent] * np.exp(-along / 0.5)
        corners = np.cumsum(random.uniform(0.5, 1.8, count // 4 + 2)) - 1
        drift = 0.08 * slow + np.interp(along, corners, random.normal(0, 0.09, len(corners)))
        self._vessels.append((len(self._places), len(self._places) + count, parent))
        self._places = np.append(self._places, (course + sideways * drift).astype(np.complex64))
        self._headings = np.append(self._headings, headings.astype(np.complex64))
        self._meanders = np.append(self._meanders, meanders)
