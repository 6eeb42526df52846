"""Altered copies of a training view, which keep the whole-image score from leaning on accidents of the data."""

import cv2
import numpy as np

from rop_clinical import Point
from rop_worker.grading.preprocess.view import SIZE, Array, View, find_view

_NARROW = 0.72  # The diameter of a peripheral cut-out, as a share of the field's.
_DISC_MARGIN = 20


def other_camera(view: View, rng: np.random.Generator) -> View | None:
    """The same retina mirrored and turned, with another tint, resolution and JPEG quality."""
    angle = rng.uniform(0, 360) if rng.random() < 0.4 else rng.normal(0, 12)
    turn = cv2.getRotationMatrix2D((SIZE / 2, SIZE / 2), angle, 1)
    rgb = cv2.warpAffine(cv2.flip(view.rgb, 1), turn, (SIZE, SIZE))
    rgb = 255 * (rgb / 255) ** rng.uniform(0.8, 1.2) * rng.uniform(0.85, 1.1, 3)
    side = int(rng.integers(400, SIZE))
    rgb = cv2.resize(np.clip(rgb, 0, 255).astype(np.uint8), (side, side), interpolation=cv2.INTER_AREA)
    _, encoded = cv2.imencode(".jpg", rgb[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(70, 96))])
    return find_view(np.ascontiguousarray(np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))[..., ::-1]))


def without_disc(view: View, disc: Point | None, ridge: Array, rng: np.random.Generator) -> View | None:
    """A smaller field that leaves out the disc and keeps most of any ridge, or None if there is no such field.

    Nearly all normal photographs show the disc and most diseased ones do not. Cutting both kinds
    this way removes that shortcut, and stands in for the peripheral views of a healthy eye.
    """
    radius = _NARROW * SIZE / 2
    rows, columns = np.ogrid[:SIZE, :SIZE]
    for angle in rng.permutation(24) * np.pi / 12:
        x, y = SIZE / 2 + (SIZE / 2 - radius) * np.array([np.cos(angle), np.sin(angle)])
        inside = np.hypot(columns - x, rows - y) < radius
        clear_of_disc = disc is None or np.hypot(disc[0] - x, disc[1] - y) > radius + _DISC_MARGIN
        if clear_of_disc and (ridge & inside).sum() >= 0.6 * ridge.sum() and view.field[inside].mean() > 0.8:
            return find_view(view.rgb * inside[..., None])
    return None
