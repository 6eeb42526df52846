"""Whether two photographs show the same vessels, and where.

Patches that look alike propose a fit. The fit is then refined on the vessels' centre lines, by iterative closest
points. It stands only if far more of those lines coincide than those of two different eyes can be made to.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rop_clinical import Lens
from rop_worker.grading.preprocess.view import Array
from rop_worker.mapping.vessel_pattern import PIXEL, VesselPattern

_LENS = Lens()
_PROPOSALS = 2
_MOST_MATCHES = 150  # Pairs of patches that may vote.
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
        """Return the same overlap, seen from the other photograph."""
        return Overlap(self.there, self.here, self.evidence)


@dataclass(frozen=True)
class _Matches:
    """Pairs of points whose surroundings look alike, as indices into the points of each view."""

    ours: Array
    theirs: Array
    turns: Array  # The rotation that each pair implies, as a complex number of length 1.


@dataclass(frozen=True)
class _Fit:
    """A view's points and their normals, moved to where they lie among the other view's undistorted points."""

    points: Array
    normals: Array


def register(view: VesselPattern, other: VesselPattern) -> Overlap | None:
    """Return where two views overlap, or None unless their vessels prove that they do."""
    matches = _match_patches(view, other)
    here = _LENS.undistort(view.points)
    there = _LENS.undistort(other.points)
    for voters in _proposals(here[matches.ours], there[matches.theirs], matches.turns, _FEWEST_VOTES):
        fit = _fit(view, other, here, there, matches.ours[voters], matches.theirs[voters])
        if fit is None:
            continue
        agreeing = np.abs(fit.points[matches.ours] - there[matches.theirs]) < 8 * PIXEL
        if agreeing.sum() < _FEWEST_AGREEING:
            continue
        overlap = _proven_overlap(view, other, there, fit)
        if overlap:
            return overlap
    return None


def may_overlap(view: VesselPattern, other: VesselPattern) -> bool:
    """Guess from the boldest vessels alone, in a tenth of the time of `register`. It may miss faint overlaps."""
    matches = _match_patches(view, other, _GLANCE, _GLANCE // 3)
    here = _LENS.undistort(view.points[matches.ours])
    there = _LENS.undistort(other.points[matches.theirs])
    return next(_proposals(here, there, matches.turns, _FEWEST_VOTES_AT_A_GLANCE), None) is not None


def _proven_overlap(view: VesselPattern, other: VesselPattern, there: Array, fit: _Fit) -> Overlap | None:
    """Return the points that a fit lays on the other view's vessels, if they are far more than chance would."""
    nearest, coincide = _closest_points(other, there, fit, 3.5)
    coincide &= np.abs(_along(there[nearest] - fit.points, other.normals[nearest])) < 1.5 * PIXEL
    in_other = _LENS.distort(fit.points)
    is_in_its_field = nearest >= 0
    points_in_overlap = np.sqrt(is_in_its_field.sum() * _count_within(other, in_other[is_in_its_field])) + 1
    evidence = (coincide.sum() - _CHANCE * points_in_overlap) / np.sqrt(points_in_overlap)
    if evidence >= _LEAST_EVIDENCE and coincide.sum() >= _LEAST_SHARE * points_in_overlap:
        return Overlap(view.points[coincide], in_other[coincide], float(evidence))
    return None


def _match_patches(
    view: VesselPattern, other: VesselPattern, patches: int | None = None, most: int = _MOST_MATCHES
) -> _Matches:
    """Return the pairs that are most alike, among the boldest `patches` of each view, or among all."""
    our_descriptors = view.comparable[:patches, 0]
    their_descriptors = other.comparable[:patches].reshape(-1, our_descriptors.shape[1])  # Each one both ways round.
    likeness = our_descriptors @ their_descriptors.T
    best = likeness.argmax(axis=1)
    # A patch that is more like some third patch counts for less.
    chosen = np.argsort(likeness.max(axis=0)[best] - 2 * likeness[np.arange(len(best)), best])[:most]
    their_patches, is_turned = np.divmod(best[chosen], 2)
    ours = view.landmarks[chosen]
    theirs = other.landmarks[their_patches]
    return _Matches(ours, theirs, other.normals[theirs] / view.normals[ours] * np.where(is_turned, -1, 1))


def _proposals(here: Array, there: Array, turns: Array, fewest: int) -> Iterator[Array]:
    """Yield the largest sets of pairs that agree with each other on a turn and a shift, each as a mask of the pairs."""
    here, there, turns = (part.astype(np.complex64) for part in (here, there, turns))
    apart = here[:, None] - here
    distance = np.abs(apart)
    misfit = np.abs(there[:, None] - there - apart * (turns[:, None] + turns) / 2)
    turn_alike = _along(turns[:, None], turns) > 0.9
    agree = (misfit < 0.03 + 0.22 * distance) & turn_alike & (distance > 0.08)
    support = agree.astype(np.float32)
    support *= support @ support  # For each two that agree, how many others agree with both.
    for _ in range(_PROPOSALS):
        leader = support.sum(axis=1).argmax()
        voters = support[leader] > 0.4 * support[leader].max()
        voters[leader] = True
        if voters.sum() < fewest:
            return
        yield voters
        support[voters] = 0
        support[:, voters] = 0


def _fit(
    view: VesselPattern, other: VesselPattern, here: Array, there: Array, ours: Array, theirs: Array
) -> _Fit | None:
    """Fit a view to another, starting from pairs of points that match. Return None if their vessels part company.

    `here` and `there` are the undistorted points of each view, and `ours` and `theirs` are indices into them.
    """
    turn, shift = np.polyfit(here[ours], there[theirs], 1)
    if not 0.6 < abs(turn) < 1.7:
        return None
    tilt = 1 - _LENS.curvature * np.conj(shift) * turn / abs(turn) * here
    tilted = here / tilt
    terms = _terms(tilted - tilted[ours].mean())
    factors = _fit_to_pairs(terms[ours], there[theirs])

    # A point on a vessel fixes only the direction across it.
    _, fitted_turn, *_ = factors
    turned = view.normals * np.exp(1j * np.angle(fitted_turn / tilt**2))
    for tolerance in _TOLERANCES:
        placed = terms @ factors
        nearest, is_close = _closest_points(other, there, _Fit(placed, turned), tolerance + 2)
        if is_close.sum() < 30:
            return None
        targets = there[nearest[is_close]]
        normals = other.normals[nearest[is_close]]
        misfit = 2 * _along(targets - placed[is_close], normals) / (tolerance * PIXEL)
        factors = _solve(terms[is_close], targets, normals / np.sqrt(1 + misfit**2), 1.5 * tolerance)
    return _Fit(terms @ factors, turned)


def _fit_to_pairs(terms: Array, targets: Array) -> Array:
    """Return the factors that bring matched points to their targets. In a second round, outliers count for less."""
    # A matched pair fixes both directions, so it is entered once for each.
    normals = np.repeat([1, 1j], len(targets))
    terms = np.concatenate([terms, terms])
    targets = np.concatenate([targets, targets])
    misfit = np.zeros(len(targets))
    for _ in range(2):
        factors = _solve(terms, targets, normals / (1 + misfit**2), 10)
        misfit = np.abs(terms @ factors - targets) / (8 * PIXEL)
    return factors


def _terms(places: Array) -> Array:
    """Return the terms of a fit at each place: a shift, a turn with a scale, and the bends of the eye's own optics."""
    mirrored = places.conj()
    bends = places**2, mirrored, places * mirrored, mirrored**2, places**2 * mirrored
    return np.column_stack([np.ones_like(places), places, *bends])


def _solve(terms: Array, targets: Array, normals: Array, noise: float) -> Array:
    """Return the factors that bring the terms nearest the targets along the normals, whose lengths are weights."""
    across = terms * normals.conj()[:, None]
    design = np.hstack([across.real, -across.imag])
    prior = np.diag((noise * PIXEL / _EXPECTED) ** 2)
    real, imaginary = np.linalg.solve(design.T @ design + prior, design.T @ _along(targets, normals)).reshape(2, -1)
    return real + 1j * imaginary


def _closest_points(other: VesselPattern, there: Array, fit: _Fit, pixels: float) -> tuple[Array, Array]:
    """Return the other view's nearest point to each fitted one, and whether it is close by on a parallel vessel."""
    nearest = other.nearest(_LENS.distort(fit.points))
    is_parallel = np.abs(_along(fit.normals, other.normals[nearest])) > 0.92
    is_close = np.abs(there[nearest] - fit.points) < pixels * PIXEL
    return nearest, (nearest >= 0) & is_parallel & is_close


def _count_within(view: VesselPattern, region: Array) -> int:
    """Count the view's points that lie among the points of a convex region."""
    directions = np.exp(2j * np.pi * np.arange(16) / 16)
    furthest = _along(region[:, None], directions).max(axis=0, initial=-np.inf)
    return int((_along(view.points[:, None], directions) <= furthest).all(axis=1).sum())


def _along(vectors: Array, directions: Array) -> Array:
    """Return how far each vector reaches in a direction, which is their dot product."""
    return vectors.real * directions.real + vectors.imag * directions.imag
