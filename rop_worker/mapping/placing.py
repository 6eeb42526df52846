"""From the overlaps between an eye's views to its map: one lens, each view's place, and what is measured there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, dijkstra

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
from rop_worker.grading.measure.geometry import WHOLE_DISC_MARGIN
from rop_worker.grading.measure.ridge_position import clock_hours_of, posterior_distance
from rop_worker.grading.measure.vessels import disc_diameter
from rop_worker.grading.preprocess.view import Array
from rop_worker.mapping.coverage import Coverage, outlines_mask
from rop_worker.mapping.plus import with_plus
from rop_worker.mapping.registration import Overlap
from rop_worker.mapping.vessel_pattern import PIXEL, MappedView, VesselPattern

_USUAL_LENS = Lens()
_DISTORTIONS = np.linspace(-0.15, 0.25, 21)  # Those that are tried for a lens.
_OVERLAPS_FOR_THE_LENS = 8

# From the disc, in radii of a field.
_USUAL_FOVEA_DISTANCE = 0.5
_NEAREST_FOVEA = 0.3
_FURTHEST_FOVEA = 0.9

_COMPASS = 1j ** np.arange(4)  # Four directions, at right angles.


@dataclass(frozen=True)
class _Transform:
    """The Möbius transformation (a * w + b) / (c * w + d) as the matrix [[a, b], [c, d]], and its error in radii."""

    matrix: Array
    error: float

    @property
    def factors(self) -> Array:
        """The factors a, b and c, when d is 1."""
        return (self.matrix / self.matrix[1, 1]).flat[:3]


def draw_map(views: Sequence[MappedView], overlaps: Mapping[tuple[int, int], Overlap]) -> EyeMap | None:
    """Map the largest set of views that join a view of the disc. Return None if no two views do.

    There must be at least one overlap. Its key is two positions in `views`.
    """
    lens = _fit_lens(list(overlaps.values()))
    steps = {pair: _fit_step(overlap, lens) for pair, overlap in overlaps.items()}
    steps |= {(there, here): _fit_step(overlap.reversed(), lens) for (here, there), overlap in overlaps.items()}
    heres, theres = np.transpose(list(steps))
    step_errors = [step.error for step in steps.values()]
    graph = coo_array((step_errors, (theres, heres)), shape=(len(views), len(views))).tocsr()

    _, set_of_view = connected_components(graph)
    has_disc = [view.image.disc is not None for view in views]
    set_sizes = np.where(has_disc, np.bincount(set_of_view)[set_of_view], 0)
    first = int(set_sizes.argmax())
    disc = views[first].image.disc
    if disc is None or set_sizes[first] < 2:
        return None

    # Each view is joined along the path of least error, which runs from the disc's view to it.
    errors, previous = dijkstra(graph, indices=first, return_predecessors=True)
    aim = lens.undistort(views[first].pattern.place(disc.centre))
    matrices = {first: np.array([[1, -aim], [lens.curvature * aim.conjugate(), 1]])}
    for index in np.argsort(errors)[1 : set_sizes[first]].tolist():
        matrices[index] = matrices[previous[index]] @ steps[index, previous[index]].matrix
    placed = {}
    for index, matrix in matrices.items():
        placed[views[index]] = _placed(views[index], _Transform(matrix, errors.item(index)))
    return _measured(placed, lens, disc)


def _fit_lens(overlaps: Sequence[Overlap]) -> Lens:
    """Return the lens that best explains the overlaps. It stays near the usual one if they say little of it."""
    furthest_apart = sorted(overlaps, key=lambda overlap: -abs(np.mean(overlap.here - overlap.there)))
    telling = furthest_apart[:_OVERLAPS_FOR_THE_LENS]

    def misfit(distortion: float) -> float:
        errors = [_fit_transform(overlap, Lens(distortion)).error for overlap in telling]
        unusual = ((distortion - _USUAL_LENS.distortion) / 0.05) ** 2
        return sum((error / (0.5 * PIXEL)) ** 2 for error in errors) + unusual

    lens = Lens(round(float(min(_DISTORTIONS, key=misfit)), 2))
    # Turning a sphere makes c = -curvature * a * conj(b). The further it turned, the more that says.
    a, b, c = np.transpose([_fit_transform(overlap, lens).factors for overlap in telling])
    curvature = (0.02 * _USUAL_LENS.curvature - (c * b / a).real.sum()) / (0.02 + (np.abs(b) ** 2).sum())
    return replace(lens, curvature=round(float(np.clip(curvature, 0.001, 0.3)), 3))


def _fit_transform(overlap: Overlap, lens: Lens) -> _Transform:
    """Fit the transformation from one view to the other by least squares. Its error is the root mean square miss."""
    here = lens.undistort(overlap.here[::3])
    there = lens.undistort(overlap.there[::3])
    design = np.column_stack([here, np.ones_like(here), -here * there])
    (a, b, c), *_ = np.linalg.lstsq(design, there, rcond=None)
    miss = lens.distort((a * here + b) / (c * here + 1)) - overlap.there[::3]
    return _Transform(np.array([[a, b], [c, 1]]), float(np.sqrt(np.mean(np.abs(miss) ** 2))))


def _fit_step(overlap: Overlap, lens: Lens) -> _Transform:
    """Fit the transformation from one view to the other, with its likely error at the rim furthest from the overlap."""
    fitted = _fit_transform(overlap, lens)
    extrapolation = (1 + abs(overlap.here.mean())) / overlap.here.std()
    return replace(fitted, error=(fitted.error + PIXEL) * (1 + extrapolation**2 / 4))


def _placed(view: MappedView, transform: _Transform) -> PlacedView:
    pattern = view.pattern
    a, b, c = (_point(factor, 6) for factor in transform.factors)
    return PlacedView(
        source=view.image.source,
        centre=_point(pattern.centre, 1),
        radius=round(pattern.radius, 1),
        outline=tuple(_point(pattern.centre + pattern.radius * corner, 1) for corner in pattern.outline),
        transform=(a, b, c),
        error=transform.error,
    )


def _measured(placed: Mapping[MappedView, PlacedView], lens: Lens, disc: Circle) -> EyeMap:
    """Return the map of these views, with each ridge's zone and hours, how far out the retina was seen, and plus."""
    first = next(iter(placed))
    unscaled = EyeMap(tuple(placed.values()), lens, unit=1, disc_radius=0, fovea=None)
    fovea = _find_fovea(placed, unscaled)
    disc_radius = _disc_radius(unscaled, placed[first], disc)

    unit = _USUAL_FOVEA_DISTANCE
    if fovea:
        unit = abs(fovea)
    elif _is_whole(disc, first.pattern):
        unit = FOVEA_IN_DIAMETERS * 2 * disc_radius
    eye = replace(unscaled, unit=round(unit, 4), disc_radius=round(disc_radius / unit, 3))
    if fovea:
        eye = replace(eye, fovea=_point(fovea / unit, 3))

    views = []
    for view, at in placed.items():
        scaled = replace(at, error=round(at.error / unit, 3))
        views.append(_with_ridge(eye, scaled, view.image))
    reach = Coverage.of(eye, [view.image for view in placed]).reach(first.image.laterality)
    return with_plus(replace(eye, placed=tuple(views), reach=reach), placed, _disc_diameter(placed, eye))


def _is_whole(disc: Circle, pattern: VesselPattern) -> bool:
    """Whether the disc lies clear of the rim, so that its size can be trusted."""
    around = WHOLE_DISC_MARGIN * disc.radius * _COMPASS / pattern.radius
    return bool((pattern.nearest(pattern.place(disc.centre) + around) >= 0).all())


def _disc_radius(eye: EyeMap, view: PlacedView, disc: Circle) -> float:
    """Return the radius on the map of a circle in a view's source frame."""
    centre = complex(*disc.centre)
    return float(np.abs(eye.to_map(view, centre + disc.radius * _COMPASS) - eye.to_map(view, centre)).mean())


def _disc_diameter(placed: Mapping[MappedView, PlacedView], eye: EyeMap) -> float:
    """Return the disc's diameter on the map: the median of the views that hold it whole, or else the usual one."""
    diameters = []
    for view, at in placed.items():
        disc = view.image.disc
        if disc and _is_whole(disc, view.pattern):
            pixel = at.radius * PIXEL
            diameters.append(disc_diameter(disc.radius / pixel) * _disc_radius(eye, at, Circle(disc.centre, pixel)))
    if not diameters:
        return 1 / FOVEA_IN_DIAMETERS
    return float(np.median(diameters))


def _find_fovea(placed: Mapping[MappedView, PlacedView], eye: EyeMap) -> complex | None:
    """Return the median of the views' foveas, on the map.

    Those found without a disc are less sure, so they count only if there is no other, or if three can outvote one.
    """
    beside_a_disc = []
    plausible = []
    for view, at in placed.items():
        if not view.image.fovea:
            continue
        place = eye.to_map(at, complex(*view.image.fovea))
        if view.image.disc:
            beside_a_disc.append(place)
        if view.image.disc or _NEAREST_FOVEA < abs(place) < _FURTHEST_FOVEA:
            plausible.append(place)
    foveas = plausible
    if beside_a_disc and len(plausible) < 3:
        foveas = beside_a_disc
    if not foveas:
        return None
    return complex(np.median(np.abs(foveas)) * np.exp(1j * np.angle(sum(foveas))))


def _with_ridge(eye: EyeMap, view: PlacedView, image: ImageFindings) -> PlacedView:
    """Return the view with the distance, zone and clock hours that its ridge, if it has one, has on the map."""
    rows, columns = np.nonzero(outlines_mask(view, image.ridge))
    if not len(rows):
        return view
    places = (columns + 0.5 + 1j * (rows + 0.5)) * PIXEL - (1 + 1j)
    ridge = eye.to_map(view, complex(*view.centre) + view.radius * places)
    distance = float(posterior_distance(np.abs(ridge)))
    zone = measured_zone(distance, distance - view.error, distance + view.error, fovea_seen=eye.fovea is not None)
    clock_hours = clock_hours_of(ridge.real, ridge.imag)
    return replace(view, ridge_distance=round(distance, 3), zone=zone, clock_hours=clock_hours)


def _point(place: complex, digits: int) -> Point:
    return round(float(place.real), digits), round(float(place.imag), digits)
