"""Smooth random patterns, and the arithmetic of painting with them."""

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter

from rop_worker.demo.phantom.eye import Array

_TILE = 256
_GRAIN = 4  # Pixels of the tile across one blot.


class Texture:
    """An endless pattern of unit variance. It is a function of place, so every view of an eye finds it the same."""

    def __init__(self, random: np.random.Generator) -> None:
        tile = gaussian_filter(random.standard_normal((_TILE, _TILE), np.float32), _GRAIN / 2, mode="wrap")
        self._tile = np.pad(tile / tile.std(), (0, 2), mode="wrap")

    def blots(self, places: Array, size: float) -> Array:
        """Round blots about `size` across. Each size gives an unrelated pattern."""
        spots = places * complex(_GRAIN / size * np.exp(97j * size))
        return self._read(spots.real + 1000 * size, spots.imag)

    def spokes(self, radii: Array, bearings: Array, repeats: int, length: float) -> Array:
        """Blots drawn out along the radius to `length`, with 64 times `repeats` of them side by side in a full turn."""
        return self._read(radii * (_GRAIN / length), bearings * (repeats * _TILE / (2 * np.pi)))

    def _read(self, *coordinates: Array) -> Array:
        x, y = (values - np.floor(values / _TILE) * _TILE for values in coordinates)  # OpenCV's own wrapping is slow.
        return cv2.remap(self._tile, x, y, cv2.INTER_LINEAR)


def ramp(values: Array, start: float, end: float) -> Array:
    """Rises smoothly from 0 at `start` to 1 at `end`."""
    share = np.clip((values - start) / (end - start), 0, 1)
    return share * share * (3 - 2 * share)


def bell(values: Array, width: Array | float) -> Array:
    """A Gaussian curve that is 1 at zero, and about a third at `width`."""
    return np.exp(-np.minimum(np.square(values / width), 30))


def blur(layer: Array, sigma: float) -> Array:
    """Apply a Gaussian blur of `sigma` pixels."""
    return cv2.GaussianBlur(layer, (0, 0), sigma)


def coat(rgb: Array, colour: Array | tuple[float, float, float], opacity: Array) -> None:
    """Paint over a picture, which has one plane for each colour, in place."""
    rgb += (np.asarray(colour, np.float32)[:, None, None] - rgb) * opacity


def absorb(rgb: Array, absorbance: tuple[float, float, float], thickness: Array) -> None:
    """Darken a picture in place, as a layer of blood or pigment does."""
    rgb *= np.exp(-np.array(absorbance, np.float32)[:, None, None] * thickness)
