"""An eye's views in one frame: where each lies, the zone and clock hours of its ridge there, and what was imaged.

A place is a complex number, across + down * 1j, as the examiner faces the eye. On the map the disc is at 0, and a
place's distance from 0 is its distance from the disc along the retina, in distances from the disc to the fovea.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, TypeVar

from rop_clinical.assessment.findings import ImageFindings, Point
from rop_clinical.assessment.vessel_scale import Vascular
from rop_clinical.grades import Basis, Grade, Plus, Zone, not_assessed, rank, worst

Places = TypeVar("Places", bound=Any)  # One complex number, or an array of them.

# In premature infants the fovea lies 3.76 disc widths from a disc 1.05 mm wide and 1.41 mm high
# (De Silva et al., IOVS 2006), which is 3.25 diameters of the circle with the disc's area.
FOVEA_IN_DIAMETERS = 3.25
ZONE_EDGES = {Zone.ONE: 2.0, Zone.POSTERIOR_TWO: 2 + 2 / 3.76}
_NO_PLUS = not_assessed(Plus)


class Quadrant(StrEnum):
    """A quarter of the retina, around the optic disc."""

    TEMPORAL = "temporal"
    SUPERIOR = "superior"
    INFERIOR = "inferior"
    NASAL = "nasal"


@dataclass(frozen=True)
class Lens:
    """How a camera lays the curved retina flat. The defaults fit RetCam and Neo photographs alike.

    Places in a view are from the middle of its field, in radii. Undistorted, they are the stereographic projection
    of a sphere, so that aiming the camera elsewhere moves them by a Möbius transformation.
    """

    distortion: float = 0.07
    curvature: float = 0.13  # 0 would be a flat retina.

    def undistort(self, places: Places) -> Places:
        """Remove the lens's radial distortion from places in a view."""
        return places / (1 - self.distortion * abs(places) ** 2)

    def distort(self, places: Places) -> Places:
        """Undo `undistort`. A place that the lens cannot show stays far outside the field."""
        return 2 * places / (1 + abs(1 + 4 * self.distortion * abs(places) ** 2) ** 0.5)

    def unroll(self, places: Places) -> Places:
        """Move each undistorted place to its distance from 0 along the curved retina.

        That is an arc tangent. This form is within 1% of it up to the equator, and takes arrays without a library.
        """
        return Lens(self.curvature / 3).distort(places)

    def roll(self, places: Places) -> Places:
        """Undo `unroll`."""
        return Lens(self.curvature / 3).undistort(places)


@dataclass(frozen=True)
class PlacedView:
    """One photograph's place on an eye's map, and what the map makes of its ridge."""

    source: str
    # The camera's field, in the pixels of the source frame.
    centre: Point
    radius: float
    outline: tuple[Point, ...]
    # Complex a, b and c, by which (a * w + b) / (c * w + 1) aims an undistorted place w as if at the disc.
    transform: tuple[Point, Point, Point]
    error: float  # How far from its true place on the map a point of this view may lie.
    # Its ridge, as measured on the map.
    ridge_distance: float | None = None  # From the disc to the ridge's most posterior part.
    zone: Grade[Zone] | None = None
    clock_hours: frozenset[int] = frozenset()


@dataclass(frozen=True)
class EyeMap:
    """Two or more views of one eye, joined in a frame that has the optic disc at its middle."""

    placed: tuple[PlacedView, ...]  # First the view of the disc, to which the others are joined.
    lens: Lens
    unit: float  # The distance from the disc to the fovea, in radii of a field.
    disc_radius: float
    fovea: Point | None
    reach: Mapping[Quadrant, float] = field(default_factory=dict)  # How far out each was seen. Empty without a side.
    # The vessels, as measured in all its views together.
    vascular: Vascular | None = None
    plus: Grade[Plus] = _NO_PLUS

    def view(self, source: str) -> PlacedView | None:
        """Return the placed view of this source, if it was placed."""
        return next((view for view in self.placed if view.source == source), None)

    def to_map(self, view: PlacedView, pixels: Places) -> Places:
        """Return where pixels of a view's source frame lie on the map."""
        a, b, c = (complex(*factor) for factor in view.transform)
        places = self.lens.undistort((pixels - complex(*view.centre)) / view.radius)
        return self.lens.unroll((a * places + b) / (c * places + 1)) / self.unit

    def to_view(self, view: PlacedView, places: Places) -> Places:
        """Return where places on the map lie in the pixels of a view's source frame."""
        a, b, c = (complex(*factor) for factor in view.transform)
        places = self.lens.roll(places * self.unit)
        return self.lens.distort((places - b) / (a - c * places)) * view.radius + complex(*view.centre)

    def zone(self, image: ImageFindings) -> Grade[Zone]:
        """Return an image's zone, sharpened by the map and never further out than the image alone claims."""
        view = self.view(image.source)
        if view is None or view.zone is None:
            return image.zone
        if image.zone.estimate is None and rank(image.zone.floor) <= rank(view.zone.floor):
            return view.zone
        return worst(Zone, [image.zone, view.zone])

    def clock_hours(self, image: ImageFindings) -> frozenset[int]:
        """Return an image's clock hours on the map, where a turn of the camera cannot make one ridge count twice."""
        view = self.view(image.source)
        if view is None or not view.clock_hours:
            return image.clock_hours
        if view is self.placed[0]:  # The map is turned as this view is, so the image's own hours hold too.
            return view.clock_hours | image.clock_hours
        return view.clock_hours


@dataclass(frozen=True)
class JoinedViews:
    """What comparing the vessels of an exam's images has shown, by `ImageFindings.source`."""

    maps: tuple[EyeMap, ...] = ()  # At most one for each side.
    repeats: frozenset[str] = frozenset()  # Each shows almost the same retina as another that is not listed.
    in_both_eyes: frozenset[str] = frozenset()  # Each has the vessels of an image labelled as the other eye.

    def maps_of(self, images: Sequence[ImageFindings]) -> list[EyeMap]:
        """Return the maps on which any of these images is placed."""
        maps = []
        for eye_map in self.maps:
            if any(eye_map.view(image.source) for image in images):
                maps.append(eye_map)
        return maps


NOTHING_JOINED = JoinedViews()


def zone_at(distance: float) -> Zone:
    """Return the zone at so many disc-to-fovea distances from the disc."""
    for zone, edge in ZONE_EDGES.items():
        if distance < edge:
            return zone
    return Zone.TWO


def measured_zone(distance: float | None, nearest: float, furthest: float, *, fovea_seen: bool) -> Grade[Zone]:
    """Return the zone of a ridge that lies between two distances from the disc, and most likely at `distance`."""
    # This allows for a misplaced fovea, and for wide-angle distortion. Without the fovea, distances are scaled by the
    # disc, and discs vary in size more than eyes do.
    tolerance = 0.2 if fovea_seen else 0.4
    innermost = zone_at(nearest * (1 - tolerance))
    outermost = zone_at(furthest * (1 + tolerance))
    if outermost is Zone.TWO:  # Zone III begins where the nasal retina ends, which no photograph here shows.
        outermost = Zone.THREE
    possible = frozenset(zone for zone in Zone if rank(outermost) <= rank(zone) <= rank(innermost))
    estimate = None if distance is None else zone_at(distance)
    return Grade(estimate, possible, Basis.MEASURED)
