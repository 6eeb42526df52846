"""Real ridges made fainter, or moved onto healthy eyes, since the labelled sets hold mostly plain ones.

A ridge's relief is the logarithm of the picture over what would be there without the ridge. Adding it to another
picture's logarithm draws the ridge in that picture's own light.
"""

import cv2
import numpy as np
from numpy.random import Generator

from rop_worker.grading.preprocess.view import SIZE, Array, disk, smooth_within

_MARGIN = 6  # Pixels around a drawn ridge that still belong to it.
_FILL_SIGMA = 12.0
_BLACK_LEVEL = 8.0  # It keeps the logarithm of dark pixels from being mostly noise.
_LEAST_IN_VIEW = 0.5


def relief_of(rgb: Array, field: Array, ridge: Array) -> Array:
    """Return the relief of whatever lies under the mask `ridge`. It fades to 0 around it."""
    widened = cv2.dilate(ridge, disk(_MARGIN)) > 127
    logarithm = np.log(rgb + np.float32(_BLACK_LEVEL))
    fill = smooth_within(logarithm, field & ~widened, _FILL_SIGMA)
    weight = cv2.GaussianBlur(widened.astype(np.float32), (0, 0), 2.5)
    weight[~field] = 0
    return np.clip(logarithm - fill, -1, 1) * weight[..., None]


def with_relief(rgb: Array, relief: Array) -> Array:
    """Return the picture with a relief added, or taken away if it is negative."""
    changed = (rgb + np.float32(_BLACK_LEVEL)) * np.exp(relief) - _BLACK_LEVEL
    return np.clip(changed.round(), 0, 255).astype(np.uint8)


def moved(relief: Array, ridge: Array, field: Array, rng: Generator) -> tuple[Array, Array] | None:
    """Return a relief and its mask turned and shifted, as far in as zone I, or None if too little stays in `field`."""
    scale = rng.uniform(0.7, 1.1)
    transform: Array = cv2.getRotationMatrix2D((SIZE / 2, SIZE / 2), rng.uniform(0, 360), scale)
    transform[:, -1] += rng.normal(0, 0.06 * SIZE, 2)  # The last column is the shift.
    mask = cv2.warpAffine(ridge, transform, (SIZE, SIZE))
    mask[~field] = 0
    if mask.sum() < _LEAST_IN_VIEW * scale**2 * ridge.sum():
        return None
    return cv2.warpAffine(relief, transform, (SIZE, SIZE)), mask
