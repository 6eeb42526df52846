"""Zone, clock hours and side, from the disc and the fovea. Distances are in the pixels of a view."""

from dataclasses import dataclass

import numpy as np

from rop_clinical import FOVEA_IN_DIAMETERS, Basis, Circle, Grade, Laterality, Point, Zone, measured_zone
from rop_worker.grading.preprocess.view import SIZE, Array, inset

_PLAUSIBLE_DIAMETERS = (2.0, 5.0)
_USUAL_FOVEA_DISTANCE = 0.25 * SIZE


@dataclass(frozen=True)
class Landmarks:
    field: Array
    disc: Circle | None
    fovea: Point | None

    @classmethod
    def checked(cls, field: Array, disc: Circle | None, fovea: Point | None) -> "Landmarks":
        """Drop a fovea that cannot belong to the disc, or that would have the disc in view when it is not."""
        found = cls(field, disc, fovea)
        if disc and fovea:
            diameters = found.fovea_distance / (2 * disc.radius)
            plausible = diameters > _PLAUSIBLE_DIAMETERS[0] and (
                diameters < _PLAUSIBLE_DIAMETERS[1] or not found.whole_disc
            )
        else:
            plausible = len(found._disc_positions()) > 0
        return found if plausible else cls(field, disc, None)

    @property
    def whole_disc(self) -> bool:
        """Whether the disc lies clear of the rim, so that its size can be trusted."""
        return self.disc is not None and bool(self._inside(np.array([self.disc.centre]), 0.7 * self.disc.radius)[0])

    @property
    def fovea_distance(self) -> float:
        if self.disc and self.fovea:
            return float(np.hypot(*np.subtract(self.fovea, self.disc.centre)))
        return FOVEA_IN_DIAMETERS * 2 * self.disc.radius if self.disc and self.whole_disc else _USUAL_FOVEA_DISTANCE

    @property
    def zone_one(self) -> Circle | None:
        return self.disc and Circle(self.disc.centre, 2 * self.fovea_distance)

    @property
    def side(self) -> Laterality | None:
        """In an upright, unmirrored photograph the disc is to the right of the fovea in a right eye."""
        if not self.disc or not self.fovea:
            return None
        across, down = np.subtract(self.disc.centre, self.fovea)
        if abs(across) < 1.2 * abs(down):
            return None
        return Laterality.RIGHT if across > 0 else Laterality.LEFT

    @property
    def temporal_point(self) -> Point | None:
        """A point in the field beyond posterior zone II, level with the fovea and on its far side, if there is one."""
        if not self.fovea:
            return None
        across, down = self.fovea - self._disc_positions().mean(axis=0)
        if abs(across) <= abs(down):
            return None
        x, y = self.fovea + 1.6 * self.fovea_distance * np.array([across, down]) / np.hypot(across, down)
        return (x, y) if self._inside(np.array([[x, y]]))[0] else None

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
        """The zone of the ridge's most posterior part: an estimate with the disc in view, else only a range."""
        discs = self._disc_positions()
        if not len(discs):
            return Grade(None, frozenset(Zone), Basis.MEASURED)
        points = np.argwhere(ridge)[::5, ::-1]
        reach = np.percentile(np.linalg.norm(points - discs[:, None], axis=2), 2, axis=1) / self.fovea_distance
        return measured_zone(reach[0] if self.disc else None, reach.min(), reach.max(), fovea_seen=bool(self.fovea))

    def clock_hours(self, ridge: Array) -> frozenset[int]:
        """The hours in which the ridge is seen, around the disc or where the fovea says that it lies."""
        discs = self._disc_positions()
        if not len(discs):
            return frozenset()
        across, down = (np.argwhere(ridge)[:, ::-1] - discs.mean(axis=0)).T
        hours = np.round(np.arctan2(across, -down) * 6 / np.pi).astype(int) % 12
        return frozenset(int(hour) or 12 for hour in np.flatnonzero(np.bincount(hours) >= 40))

    def _disc_positions(self) -> Array:
        """Where the disc is or, when it is out of view, every place that the fovea leaves for it."""
        if self.disc:
            return np.array([self.disc.centre])
        if not self.fovea:
            return np.empty((0, 2))
        angles = np.linspace(0, 2 * np.pi, 36, endpoint=False)
        ring = np.column_stack([np.cos(angles), np.sin(angles)]) * _USUAL_FOVEA_DISTANCE
        places = self.fovea + np.concatenate([ring * stretch for stretch in (0.8, 1.0, 1.3)])
        return places[~self._inside(places)]

    def _inside(self, points: Array, margin: float = 0) -> Array:
        field = inset(self.field, round(margin)) if margin else self.field
        columns, rows = np.clip(np.round(points), 0, SIZE - 1).astype(int).T
        return field[rows, columns]
