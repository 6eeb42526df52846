"""Whether two photographs show the same vessels, and where.

Like patches propose a fit, the fit is drawn onto the vessels' centre lines, and it stands only if far more of
those lines coincide than the trees of two different eyes can be made to.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rop_clinical import Lens
from rop_worker.grading.preprocess.view import Array
from rop_worker.mapping.vessel_pattern import PIXEL, VesselPattern

_LENS = Lens()
_PROPOSALS = 2
_LIKEST = 150  # Pairs of patches that may vote.
_FEWEST_VOTES = 16
_TOLERANCES = (12, 10, 8, 6, 5, 4, 3, 3)  # In pixels, for each round of fitting.
# How far each term of `_terms` is expected to stray. Position, turn and scale are free.
_EXPECTED = np.tile([10, 10, 0.08, 0.03, 0.03, 0.02, 0.02], 2)
_CHANCE = 0.08  # The share of points that coincide when the best fit is made between different eyes.
# Look-alike eyes pass one of these at a time: a long shared arcade passes the first, and a like disc the last.
_LEAST_EVIDENCE = 5.0
_LEAST_SHARE = 0.25
_FEWEST_AGREEING = 20
_GLANCE = 96  # Patches of each view, for `may_overlap`.
_FEWEST_VOTES_AT_A_GLANCE = 10


@dataclass(frozen=True)
class Overlap:
    """The same points of the retina in two views."""

    here: Array
    there: Array
    evidence: float  # The points that coincide beyond chance, over the root of all the points in the overlap.

    def reversed(self) -> "Overlap":
        """The same overlap, seen from the other photograph."""
        return Overlap(self.there, self.here, self.evidence)


def register(view: VesselPattern, other: VesselPattern) -> Overlap | None:
    """Where two views overlap. None unless their vessels prove it."""
    ours, theirs, turns = _like_patches(view, other)
    here, there = _LENS.undistort(view.points), _LENS.undistort(other.points)
    for voters in _proposals(here[ours], there[theirs], turns, _FEWEST_VOTES):
        fitted = _fit(view, other, here, there, ours[voters], theirs[voters])
        if fitted is None:
            continue
        placed, normals = fitted
        if (np.abs(placed[ours] - there[theirs]) < 8 * PIXEL).sum() < _FEWEST_AGREEING:
            continue
        nearest, coincide = _pair(other, there, placed, normals, 3.5)
        coincide &= np.abs(_along(there[nearest] - placed, other.normals[nearest])) < 1.5 * PIXEL
        shared = _LENS.distort(placed)
        points = np.sqrt((nearest >= 0).sum() * _count_within(other, shared[nearest >= 0])) + 1
        evidence = (coincide.sum() - _CHANCE * points) / np.sqrt(points)
        if evidence >= _LEAST_EVIDENCE and coincide.sum() >= _LEAST_SHARE * points:
            return Overlap(view.points[coincide], shared[coincide], float(evidence))
    return None


def may_overlap(view: VesselPattern, other: VesselPattern) -> bool:
    """A guess from the boldest vessels alone, in a tenth of the time of `register`. It may miss faint overlaps."""
    ours, theirs, turns = _like_patches(view, other, _GLANCE, _GLANCE // 3)
    here, there = _LENS.undistort(view.points[ours]), _LENS.undistort(other.points[theirs])
    return next(_proposals(here, there, turns, _FEWEST_VOTES_AT_A_GLANCE), None) is not None


def _like_patches(
    view: VesselPattern, other: VesselPattern, patches: int | None = None, pairs: int = _LIKEST
) -> tuple[Array, Array, Array]:
    """The points of each view whose surroundings are most alike, and the turn that each pair implies."""
    likeness = view.comparable[:patches, 0] @ other.comparable[:patches].reshape(-1, 128).T
    best = likeness.argmax(axis=1)
    # A patch that is more like some third patch counts for less.
    chosen = np.argsort(likeness.max(axis=0)[best] - 2 * likeness[np.arange(len(best)), best])[:pairs]
    match, reverse = np.divmod(best[chosen], 2)
    ours, theirs = view.landmarks[chosen], other.landmarks[match]
    return ours, theirs, other.normals[theirs] / view.normals[ours] * (1 - 2 * reverse)


def _proposals(here: Array, there: Array, turns: Array, fewest: int) -> Iterator[Array]:
    """The largest sets of pairs that agree with each other on a turn and a shift."""
    here, there, turns = (part.astype(np.complex64) for part in (here, there, turns))
    apart = here[:, None] - here
    distance = np.abs(apart)
    misfit = np.abs(there[:, None] - there - apart * (turns[:, None] + turns) / 2)
    agree = (misfit < 0.03 + 0.22 * distance) & (_along(turns[:, None], turns) > 0.9) & (distance > 0.08)
    support = agree.astype(np.float32)
    support *= support @ support  # For each two that agree, how many others agree with both.
    for _ in range(_PROPOSALS):
        leader = support.sum(axis=1).argmax()
        voters = support[leader] > 0.4 * support[leader].max()
        voters[leader] = True
        if voters.sum() < fewest:
            return
        yield voters
        support[voters] = support[:, voters] = 0


def _fit(
    view: VesselPattern, other: VesselPattern, here: Array, there: Array, ours: Array, theirs: Array
) -> tuple[Array, Array] | None:
    """The view's points and normals among the other's, starting from pairs that match. None if they part company."""
    turn, shift = np.polyfit(here[ours], there[theirs], 1)
    if not 0.6 < abs(turn) < 1.7:
        return None
    tilt = 1 - _LENS.curvature * np.conj(shift) * turn / abs(turn) * here
    tilted = here / tilt
    terms = _terms(tilted - tilted[ours].mean())

    # A matched pair fixes both directions.
    ours, theirs, normals = np.tile(ours, 2), np.tile(theirs, 2), np.repeat([1, 1j], len(ours))
    misfit = np.zeros(len(ours))
    for _ in range(2):
        factors = _solve(terms[ours], there[theirs], normals / (1 + misfit**2), 10)
        misfit = np.abs(terms[ours] @ factors - there[theirs]) / (8 * PIXEL)

    # A point on a vessel fixes only the direction across it.
    turned = view.normals * np.exp(1j * np.angle(factors[1] / tilt**2))
    for tolerance in _TOLERANCES:
        placed = terms @ factors
        nearest, close = _pair(other, there, placed, turned, tolerance + 2)
        if close.sum() < 30:
            return None
        targets, normals = there[nearest[close]], other.normals[nearest[close]]
        misfit = 2 * _along(targets - placed[close], normals) / (tolerance * PIXEL)
        factors = _solve(terms[close], targets, normals / np.sqrt(1 + misfit**2), 1.5 * tolerance)
    return terms @ factors, turned


def _terms(places: Array) -> Array:
    """A shift, a turn with a scale, and the bends that the eye's own optics add."""
    mirrored = places.conj()
    bends = places**2, mirrored, places * mirrored, mirrored**2, places**2 * mirrored
    return np.column_stack([np.ones_like(places), places, *bends])


def _solve(terms: Array, targets: Array, normals: Array, noise: float) -> Array:
    """The factors that bring the terms nearest the targets along the normals, whose lengths are weights."""
    across = terms * normals.conj()[:, None]
    design = np.hstack([across.real, -across.imag])
    prior = np.diag((noise * PIXEL / _EXPECTED) ** 2)
    real, imaginary = np.linalg.solve(design.T @ design + prior, design.T @ _along(targets, normals)).reshape(2, -1)
    return real + 1j * imaginary


def _pair(other: VesselPattern, there: Array, placed: Array, normals: Array, pixels: float) -> tuple[Array, Array]:
    """The other's nearest point to each, and whether that is close by on a vessel that runs the same way."""
    nearest = other.nearest(_LENS.distort(placed))
    parallel = np.abs(_along(normals, other.normals[nearest])) > 0.92
    return nearest, (nearest >= 0) & parallel & (np.abs(there[nearest] - placed) < pixels * PIXEL)


def _count_within(view: VesselPattern, region: Array) -> int:
    """How many of the view's points lie among the points of a convex region."""
    directions = np.exp(2j * np.pi * np.arange(16) / 16)
    furthest = _along(region[:, None], directions).max(axis=0, initial=-np.inf)
    return int((_along(view.points[:, None], directions) <= furthest).all(axis=1).sum())


def _along(vectors: Array, directions: Array) -> Array:
    return vectors.real * directions.real + vectors.imag * directions.imag
