"""A photograph cut into overlapping views, each turned, distorted and exposed anew, with the truth carried along."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from rop_clinical import Circle, Zone, not_assessed
from rop_worker.grading.preprocess.view import SIZE, find_view

SIDE = 640
_RADIUS = 310
_SHARE = 0.68  # Of the whole field's radius that one view spans.


@dataclass(frozen=True)
class Cut:
    centre: complex  # In the whole photograph's pixels.
    turn: complex  # Its length is the view's radius in those pixels.
    distortion: float
    gain: float
    gamma: float

    def photograph(self, rgb):
        rows, columns = np.indices((SIDE, SIDE))
        places = (columns + 1j * rows - SIDE / 2 * (1 + 1j)) / _RADIUS
        source = self.centre + self.turn * places * self._stretch(np.abs(places))
        view = cv2.remap(rgb, source.real.astype(np.float32), source.imag.astype(np.float32), cv2.INTER_CUBIC)
        light = np.where(np.abs(places) < 1, self.gain * (1 - 0.25 * np.abs(places) ** 2), 0)
        return (255 * (view / 255) ** self.gamma * light[..., None]).clip(0, 255).astype(np.uint8)

    def locate(self, point):
        """Where the view shows a point of the whole photograph. None if it does not."""
        place = (complex(*point) - self.centre) / self.turn
        radii = np.linspace(0, 1, 200)
        radius = np.interp(abs(place), radii * self._stretch(radii), radii)
        pixel = SIDE / 2 * (1 + 1j) + _RADIUS * radius * place / abs(place)
        return (pixel.real, pixel.imag) if abs(place) < 0.97 else None

    def carried(self, whole, source):
        """The whole photograph's disc, fovea and ridge, as far as this view shows them, and no zone."""
        disc = self.locate(whole.disc.centre)
        outlines = (tuple(filter(None, map(self.locate, outline))) for outline in whole.ridge)
        return replace(
            whole,
            source=source,
            disc=disc and Circle(disc, whole.disc.radius * _RADIUS / abs(self.turn)),
            fovea=whole.fovea and self.locate(whole.fovea),
            ridge=tuple(outline for outline in outlines if len(outline) > 2),
            zone=not_assessed(Zone),
            zone_one=None,
            clock_hours=frozenset(),
        )

    def _stretch(self, radii):
        return (1 + self.distortion * radii**2) / (1 + self.distortion)


def taken_again(rgb, random):
    """The whole field, only turned and exposed anew."""
    middle, radius = _field(rgb)
    return _cut(middle, radius, 0, random)


def cut_in_two(rgb, whole, random):
    """A view of the disc and one of the ridge's nearest part, through one lens."""
    middle, radius = _field(rgb)
    disc = complex(*whole.disc.centre)
    ridge = min((complex(*point) for outline in whole.ridge for point in outline), key=lambda point: abs(point - disc))
    distortion = random.uniform(-0.05, 0.15)
    shifts = ((1 - _SHARE) * radius * (target - middle) / abs(target - middle) for target in (disc, ridge))
    return [_cut(middle + shift, _SHARE * radius, distortion, random) for shift in shifts]


def cut_through_disc(rgb, whole, random):
    """Two views that overlap, with the middle of the disc on the rim of each."""
    middle, radius = _field(rgb)
    disc = complex(*whole.disc.centre)
    inwards = np.angle(middle - disc)
    aims = (disc + _SHARE * radius * 0.97 * np.exp(1j * (inwards + turn)) for turn in (-0.45, 0.45))
    return [_cut(aim, _SHARE * radius, 0, random) for aim in aims]


def _field(rgb):
    view = find_view(rgb)
    radius = view.scale * SIZE / 2
    return complex(*view.origin) + radius * (1 + 1j), radius


def _cut(centre, radius, distortion, random):
    turn = radius * np.exp(1j * np.radians(random.uniform(-25, 25)))
    return Cut(centre, turn, distortion, gain=random.uniform(0.7, 1.3), gamma=random.uniform(0.85, 1.15))


def cut_all_round(rgb, count, random):
    """Views whose middles lie on a circle, so that each overlaps its neighbours."""
    middle, radius = _field(rgb)
    shifts = (1 - _SHARE) * radius * np.exp(2j * np.pi * np.arange(count) / count)
    return [_cut(middle + shift, _SHARE * radius, 0, random) for shift in shifts]
