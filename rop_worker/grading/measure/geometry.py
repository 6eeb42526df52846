"""Zone, clock hours and side, from the disc and the fovea. Distances are in the pixels of a view."""

from dataclasses import dataclass

import numpy as np

from rop_clinical import FOVEA_IN_DIAMETERS, Basis, Circle, Grade, Laterality, Point, Zone, measured_zone
from rop_worker.grading.measure.ridge_position import clock_hours_of, posterior_distance
from rop_worker.grading.preprocess.view import SIZE, Array, inset

# How far a fovea can lie from the disc, in disc diameters.
_NEAREST_FOVEA = 2.0
_FURTHEST_FOVEA = 5.0
_USUAL_FOVEA_DISTANCE = 0.25 * SIZE
WHOLE_DISC_MARGIN = 0.7  # A disc is whole if its centre lies this many of its radii inside the field.


@dataclass(frozen=True)
class Landmarks:
    """The disc and the fovea of one view, as far as they were found, and what follows from their places."""

    field: Array
    disc: Circle | None
    fovea: Point | None

    @classmethod
    def checked(cls, field: Array, disc: Circle | None, fovea: Point | None) -> "Landmarks":
        """Return the landmarks, without a fovea that cannot be right."""
        found = cls(field, disc, fovea)
        if found._has_plausible_fovea():
            return found
        return cls(field, disc, None)

    @property
    def has_whole_disc(self) -> bool:
        """Whether the disc lies clear of the rim, so that its size can be trusted."""
        if self.disc is None:
            return False
        return bool(self._are_inside(np.array([self.disc.centre]), WHOLE_DISC_MARGIN * self.disc.radius).all())

    @property
    def fovea_distance(self) -> float:
        """The distance from the disc to the fovea: measured, or else from the disc's size, or else the usual one."""
        if self.disc and self.fovea:
            return float(np.hypot(*np.subtract(self.fovea, self.disc.centre)))
        if self.disc and self.has_whole_disc:
            return FOVEA_IN_DIAMETERS * 2 * self.disc.radius
        return _USUAL_FOVEA_DISTANCE

    @property
    def zone_one(self) -> Circle | None:
        """The circle around the disc whose radius is twice the distance to the fovea, if the disc is in view."""
        if self.disc is None:
            return None
        return Circle(self.disc.centre, 2 * self.fovea_distance)

    @property
    def side(self) -> Laterality | None:
        """The eye that the landmarks imply, if they lie roughly level.

        In an upright, unmirrored photograph of a right eye, the disc is to the right of the fovea.
        """
        if not self.disc or not self.fovea:
            return None
        across, down = np.subtract(self.disc.centre, self.fovea)
        if abs(across) < 1.2 * abs(down):
            return None
        if across > 0:
            return Laterality.RIGHT
        return Laterality.LEFT

    @property
    def temporal_point(self) -> Point | None:
        """A point in the field beyond posterior zone II, level with the fovea and on its far side, if there is one."""
        if not self.fovea:
            return None
        across, down = self.fovea - self._disc_positions().mean(axis=0)
        if abs(across) <= abs(down):
            return None
        column, row = self.fovea + 1.6 * self.fovea_distance * np.array([across, down]) / np.hypot(across, down)
        if not self._are_inside(np.array([[column, row]])).all():
            return None
        return column, row

    def periphery(self, points: Array) -> Array:
        """Whether each point may lie beyond zone I, where nearly every ridge does. Without the disc, any may."""
        if not self.zone_one:
            return np.ones(points.shape[:-1], bool)
        return np.linalg.norm(points - self.zone_one.centre, axis=-1) > self.zone_one.radius

    def temporal_periphery(self, points: Array) -> Array:
        """Whether each point lies beyond zone I and within 45 degrees of the line from the disc through the fovea."""
        if not self.fovea:
            return np.zeros(points.shape[:-1], bool)
        disc = self._disc_positions().mean(axis=0)
        outwards = (self.fovea - disc) / (np.linalg.norm(self.fovea - disc) + 1e-6)
        distances = np.linalg.norm(points - disc, axis=-1)
        is_temporal = (points - disc) @ outwards > np.cos(np.pi / 4) * distances
        return is_temporal & (distances > 2 * self.fovea_distance)

    def zone(self, ridge: Array) -> Grade[Zone]:
        """Return the zone of the ridge's most posterior part: an estimate with the disc in view, else only a range."""
        discs = self._disc_positions()
        if not len(discs):
            return Grade(None, frozenset(Zone), Basis.MEASURED)
        points = _points_of(ridge)[::5]
        from_each_disc = np.linalg.norm(points - discs[:, None], axis=2)
        distances = posterior_distance(from_each_disc) / self.fovea_distance
        likeliest = distances[0] if self.disc else None
        return measured_zone(likeliest, distances.min(), distances.max(), fovea_seen=bool(self.fovea))

    def clock_hours(self, ridge: Array) -> frozenset[int]:
        """Return the hours in which the ridge is seen, around the disc or the place that the fovea implies for it."""
        discs = self._disc_positions()
        if not len(discs):
            return frozenset()
        across, down = (_points_of(ridge) - discs.mean(axis=0)).T
        return clock_hours_of(across, down)

    def _has_plausible_fovea(self) -> bool:
        """Whether the fovea can belong to the disc or, if no disc was found, to one that lies out of view."""
        if not (self.disc and self.fovea):
            return len(self._disc_positions()) > 0
        diameters = self.fovea_distance / (2 * self.disc.radius)
        if diameters <= _NEAREST_FOVEA:
            return False
        return diameters < _FURTHEST_FOVEA or not self.has_whole_disc  # A disc on the rim looks smaller than it is.

    def _disc_positions(self) -> Array:
        """Return where the disc is or, when it is out of view, every place that the fovea leaves for it."""
        if self.disc:
            return np.array([self.disc.centre])
        if not self.fovea:
            return np.empty((0, 2))
        angles = np.linspace(0, 2 * np.pi, 36, endpoint=False)
        ring = np.column_stack([np.cos(angles), np.sin(angles)]) * _USUAL_FOVEA_DISTANCE
        places = self.fovea + np.concatenate([ring * stretch for stretch in (0.8, 1.0, 1.3)])
        return places[~self._are_inside(places)]

    def _are_inside(self, points: Array, margin: float = 0) -> Array:
        """Whether each point lies in the field, and at least `margin` pixels from its rim."""
        field = self.field
        if margin:
            field = inset(field, round(margin))
        columns, rows = np.clip(np.round(points), 0, SIZE - 1).astype(int).T
        return field[rows, columns]


def _points_of(mask: Array) -> Array:
    """Return the column and the row of each pixel of a mask."""
    return np.argwhere(mask)[:, ::-1]
