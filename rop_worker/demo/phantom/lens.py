"""Where the retina falls in a frame."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rop_worker.demo.phantom.eye import Array

COLUMNS = 640
ROWS = 480
PIXELS = (np.arange(COLUMNS) + 1j * np.arange(ROWS)[:, None]).astype(np.complex64)
_COMPRESSION = 26.0  # Millimetres; the smaller, the more a wide-angle lens squeezes the edge of its field.


@dataclass(frozen=True)
class PhantomLens:
    """A wide-angle lens. Pixels, like places on the retina, are complex numbers: column + row * 1j."""

    target: complex  # The place on the lens's axis.
    centre: complex  # The pixel on its axis.
    scale: float  # Pixels per millimetre there.
    roll: float  # Radians.
    mirrored: bool  # The temporal side of a right eye is on the left.

    def project(self, places: Array) -> Array:
        """The pixel on which each place of the retina falls."""
        offsets = (places - self.target) * np.exp(1j * self.roll)
        radii = np.abs(offsets) / _COMPRESSION + 1e-6
        return self.centre + self._mirror(offsets * np.tanh(radii) / radii * self.scale)

    @cached_property
    def places(self) -> Array:
        """The place that each pixel shows."""
        offsets = self._mirror(PIXELS - self.centre) / self.scale
        radii = np.abs(offsets) / _COMPRESSION + 1e-6
        return self.target + offsets * (np.arctanh(radii) / radii) * complex(np.exp(-1j * self.roll))

    def _mirror(self, offsets: Array) -> Array:
        return -offsets.conj() if self.mirrored else offsets
