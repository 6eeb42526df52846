"""From the overlaps between an eye's views to its map: one lens, each view's place, and what is measured there."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from rop_clinical import (
    FOVEA_IN_DIAMETERS,
    Circle,
    EyeMap,
    ImageFindings,
    Lens,
    PlacedView,
    Point,
    measured_zone,
)
from rop_worker.grading.measure.vessels import disc_diameter
from rop_worker.grading.preprocess.view import Array
from rop_worker.mapping.coverage import Coverage, outlines_mask
from rop_worker.mapping.plus import with_plus
from rop_worker.mapping.registration import Overlap
from rop_worker.mapping.vessel_pattern import PIXEL, MappedView, VesselPattern

_USUAL = Lens()
_DISTORTIONS = np.linspace(-0.15, 0.25, 21)
_USUAL_FOVEA_DISTANCE = 0.5
_PLAUSIBLE_FOVEA_DISTANCES = (0.3, 0.9)
_RIDGE_IN_AN_HOUR = 40  # Pixels.
_COMPASS = 1j ** np.arange(4)


def draw_map(views: Sequence[MappedView], overlaps: Mapping[tuple[int, int], Overlap]) -> EyeMap | None:
    """The largest set of views that join a view of the disc, which is the first of them. None if no two join."""
    if not overlaps:
        return None
    # Slow to load, and the grading child only describes views.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components, dijkstra

    lens = _fit_lens(list(overlaps.values()))
    both_ways = {**overlaps, **{(there, here): overlap.reversed() for (here, there), overlap in overlaps.items()}}
    steps = {pair: _fit_step(overlap, lens) for pair, overlap in both_ways.items()}
    # Each view is joined along the path of least error, which runs from the disc's view to it.
    here, there = np.transpose(list(steps))
    graph = coo_array(([error for _, error in steps.values()], (there, here)), shape=(len(views), len(views))).tocsr()
    _, sets = connected_components(graph)
    sizes = np.bincount(sets)[sets] * [view.image.disc is not None for view in views]
    first = int(sizes.argmax())
    disc = views[first].image.disc
    if disc is None or sizes[first] < 2:
        return None
    errors, previous = dijkstra(graph, indices=first, return_predecessors=True)

    aim = lens.undistort(views[first].pattern.place(disc.centre))
    transforms = {first: np.array([[1, -aim], [lens.curvature * aim.conjugate(), 1]])}
    for index in np.argsort(errors)[1 : sizes[first]].tolist():
        transforms[index] = transforms[previous[index]] @ steps[index, previous[index]][0]
    placed = {
        views[index]: _placed(views[index], transform, errors.item(index)) for index, transform in transforms.items()
    }
    return _measured(placed, lens, disc)


def _fit_lens(overlaps: Sequence[Overlap]) -> Lens:
    """The lens that best explains the overlaps. Those that say little of it leave it as usual."""
    telling = sorted(overlaps, key=lambda overlap: -abs(np.mean(overlap.here - overlap.there)))[:8]

    def misfit(distortion: float) -> float:
        fits = (_fit_freely(overlap, Lens(distortion)) for overlap in telling)
        return sum((error / (0.5 * PIXEL)) ** 2 for _, error in fits) + ((distortion - _USUAL.distortion) / 0.05) ** 2

    lens = Lens(round(float(min(_DISTORTIONS, key=misfit)), 2))
    # Turning a sphere makes c = -curvature * a * conj(b). The further it turned, the more that says.
    a, b, c = np.transpose([_fit_freely(overlap, lens)[0].flat[:3] for overlap in telling])
    curvature = (0.02 * _USUAL.curvature - (c * b / a).real.sum()) / (0.02 + (np.abs(b) ** 2).sum())
    return replace(lens, curvature=round(float(np.clip(curvature, 0.001, 0.3)), 3))


def _fit_freely(overlap: Overlap, lens: Lens) -> tuple[Array, float]:
    """The Möbius transformation of least squares, as a matrix, and the root of its mean squared miss."""
    here, there = lens.undistort(overlap.here[::3]), lens.undistort(overlap.there[::3])
    a, b, c = np.linalg.lstsq(np.column_stack([here, np.ones_like(here), -here * there]), there, rcond=None)[0]
    miss = lens.distort((a * here + b) / (c * here + 1)) - overlap.there[::3]
    return np.array([[a, b], [c, 1]]), float(np.sqrt(np.mean(np.abs(miss) ** 2)))


def _fit_step(overlap: Overlap, lens: Lens) -> tuple[Array, float]:
    """The transformation from one view to the other, and how wrong it may be at the rim furthest from the overlap."""
    transform, miss = _fit_freely(overlap, lens)
    beyond = (1 + abs(overlap.here.mean())) / overlap.here.std()
    return transform, (miss + PIXEL) * (1 + beyond**2 / 4)


def _placed(view: MappedView, transform: Array, error: float) -> PlacedView:
    pattern = view.pattern
    a, b, c = (_point(factor, 6) for factor in (transform / transform[1, 1]).flat[:3])
    outline = tuple(_point(pattern.centre + pattern.radius * corner, 1) for corner in pattern.outline)
    return PlacedView(view.image.source, _point(pattern.centre, 1), round(pattern.radius, 1), outline, (a, b, c), error)


def _measured(placed: Mapping[MappedView, PlacedView], lens: Lens, disc: Circle) -> EyeMap:
    unscaled = EyeMap(tuple(placed.values()), lens, unit=1, disc_radius=0, fovea=None)
    first = next(iter(placed))
    fovea = _find_fovea(placed, unscaled)
    disc_radius = _disc_radius(unscaled, placed[first], disc)
    unit = _USUAL_FOVEA_DISTANCE
    if fovea:
        unit = abs(fovea)
    elif _is_whole(disc, first.pattern):
        unit = FOVEA_IN_DIAMETERS * 2 * disc_radius
    eye = replace(unscaled, unit=round(unit, 4), disc_radius=round(disc_radius / unit, 3))
    eye = replace(eye, fovea=_point(fovea / unit, 3) if fovea else None)
    views = tuple(
        _with_ridge(eye, replace(at, error=round(at.error / unit, 3)), view.image) for view, at in placed.items()
    )
    reach = Coverage.of(eye, [view.image for view in placed]).reach(first.image.laterality)
    return with_plus(replace(eye, placed=views, reach=reach), placed, _disc_diameter(placed, eye))


def _is_whole(disc: Circle, pattern: VesselPattern) -> bool:
    """Say whether the disc lies clear of the rim, so that its size can be trusted."""
    around = 0.7 * disc.radius * _COMPASS / pattern.radius
    return bool((pattern.nearest(pattern.place(disc.centre) + around) >= 0).all())


def _disc_radius(eye: EyeMap, view: PlacedView, disc: Circle) -> float:
    centre = complex(*disc.centre)
    return float(np.abs(eye.to_map(view, centre + disc.radius * _COMPASS) - eye.to_map(view, centre)).mean())


def _disc_diameter(placed: Mapping[MappedView, PlacedView], eye: EyeMap) -> float:
    """Take the median of the views that hold the whole disc. If none does, take the usual size for this fovea."""
    diameters = []
    for view, at in placed.items():
        disc = view.image.disc
        if disc and _is_whole(disc, view.pattern):
            pixel = at.radius * PIXEL
            diameters.append(disc_diameter(disc.radius / pixel) * _disc_radius(eye, at, Circle(disc.centre, pixel)))
    return float(np.median(diameters)) if diameters else 1 / FOVEA_IN_DIAMETERS


def _find_fovea(placed: Mapping[MappedView, PlacedView], eye: EyeMap) -> complex | None:
    """The median of the views' foveas.

    Those found without a disc are less sure, so they count only if there is no other, or if three can outvote one.
    """
    least, most = _PLAUSIBLE_FOVEA_DISTANCES
    found = {view: eye.to_map(at, complex(*view.image.fovea)) for view, at in placed.items() if view.image.fovea}
    beside_disc = [place for view, place in found.items() if view.image.disc]
    plausible = [place for view, place in found.items() if view.image.disc or least < abs(place) < most]
    foveas = beside_disc if beside_disc and len(plausible) < 3 else plausible
    if not foveas:
        return None
    return complex(np.median(np.abs(foveas)) * np.exp(1j * np.angle(sum(foveas))))


def _with_ridge(eye: EyeMap, view: PlacedView, image: ImageFindings) -> PlacedView:
    rows, columns = np.nonzero(outlines_mask(view, image.ridge))
    if not len(rows):
        return view
    places = (columns + 0.5 + 1j * (rows + 0.5)) * PIXEL - (1 + 1j)
    ridge = eye.to_map(view, complex(*view.centre) + view.radius * places)
    distance = float(np.percentile(np.abs(ridge), 2))
    zone = measured_zone(distance, distance - view.error, distance + view.error, fovea_seen=eye.fovea is not None)
    hours = np.bincount(np.round(np.angle(ridge * 1j) * 6 / np.pi).astype(int) % 12)
    clock_hours = frozenset(int(hour) or 12 for hour in np.flatnonzero(hours >= _RIDGE_IN_AN_HOUR))
    return replace(view, ridge_distance=round(distance, 3), zone=zone, clock_hours=clock_hours)


def _point(place: complex, digits: int) -> Point:
    return round(float(place.real), digits), round(float(place.imag), digits)
