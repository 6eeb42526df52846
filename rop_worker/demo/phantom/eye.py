"""One eye's anatomy.

A place on the retina is a complex number of millimetres from the centre of the disc: the real part runs temporally
and the imaginary part inferiorly. So the two eyes of one seed mirror each other.
"""

from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d

from rop_clinical import Laterality, Stage, Zone

Array = NDArray[Any]
Colour = tuple[int, int, int]

# The means of infants of 32-50 weeks (De Silva et al., IOVS 2006).
DISC_WIDTH = 1.05
DISC_HEIGHT = 1.41
FOVEA_DISTANCE = 4.4
_DISC_DIAMETER = FOVEA_DISTANCE / 3.76
_HEALTHY_REACH = 16.0  # Of the vessels in an eye without a ridge.
_BEARINGS = np.linspace(-np.pi, np.pi, 1441)


class Colouring(Enum):
    """How pigment and the camera's white balance tint an eye: its choroid, its pigment, and the haze before it."""

    ORANGE = (238, 128, 52), (140, 92, 44), (178, 146, 92)
    RED = (228, 92, 62), (122, 68, 58), (164, 112, 98)
    GOLDEN = (240, 156, 64), (158, 128, 62), (150, 142, 84)
    PINK = (232, 112, 92), (160, 92, 84), (194, 134, 124)
    OLIVE = (214, 122, 68), (112, 100, 56), (138, 142, 100)

    def __init__(self, choroid: Colour, pigment: Colour, haze: Colour) -> None:
        self.choroid, self.pigment, self.haze = (np.array(colour, np.float32) for colour in (choroid, pigment, haze))


@dataclass(frozen=True)
class Eye:
    """An eye to draw. The seed settles whatever the other values leave open.

    Eyes that differ only in tortuosity and calibre have the same vessel tree.
    """

    side: Laterality = Laterality.RIGHT
    seed: int = 0
    stage: Stage = Stage.NONE  # 1-3 are a temporal ridge, 4 a detachment behind it, and 5 a total one.
    ridge_distance: float = 12.5  # Millimetres from the disc to the ridge's nearest point. Zone I ends at 8.8.
    tortuosity: float = 1.0  # Scales the vessels' meanders: 1 is normal, and about 4 looks like plus disease.
    calibre: float = 1.0  # Scales the vessels' widths: 1 is normal, and about 1.6 looks like plus disease.
    laser_scars: bool = False  # On the avascular retina, which then begins at `ridge_distance`.
    colouring: Colouring | None = None  # None leaves it to the seed.
    aggressive: bool = False  # Flat new vessels at `ridge_distance`, and severe plus whatever the values above.

    def __post_init__(self) -> None:
        if self.aggressive and self.stage != Stage.NONE:
            raise ValueError("aggressive ROP is drawn flat, without a stage")
        for name, low, high in (("ridge_distance", 6, 15), ("tortuosity", 0, 8), ("calibre", 0.5, 3)):
            if not low <= getattr(self, name) <= high:
                raise ValueError(f"{name} must be between {low} and {high}")

    def random(self, part: str) -> np.random.Generator:
        """The random numbers of one part of the eye, which no other part draws on."""
        return np.random.default_rng([self.seed, *part.encode()])

    @property
    def zone(self) -> Zone | None:
        """Where the ridge or the aggressive ROP lies, if there is any."""
        if self.stage in (Stage.NONE, Stage.FIVE) and not self.aggressive:
            return None
        beyond_zone_one = self.ridge_distance - 2 * FOVEA_DISTANCE
        if beyond_zone_one < 0:
            return Zone.ONE
        return Zone.POSTERIOR_TWO if beyond_zone_one < 2 * _DISC_DIAMETER else Zone.TWO

    @cached_property
    def colours(self) -> Colouring:
        """The colouring that was asked for, or else one that the seed chooses."""
        return self.colouring or list(Colouring)[self.random("colouring").integers(len(Colouring))]

    @cached_property
    def fovea(self) -> complex:
        """A little below the level of the disc."""
        return complex(FOVEA_DISTANCE * np.exp(1j * self.random("fovea").uniform(0.03, 0.16)))

    @property
    def arrested(self) -> bool:
        """Whether the vessels stop short at `ridge_distance`."""
        return self.stage != Stage.NONE or self.laser_scars or self.aggressive

    @cached_property
    def disc_hidden(self) -> bool:
        """Whether scar tissue has closed the funnel of a total detachment, as in stage 5B."""
        return self.stage == Stage.FIVE and self.random("closure").random() < 0.5

    def beyond_front(self, places: Array) -> Array:
        """How far each place lies past the end of the vessels; negative where the retina is vascular."""
        return np.abs(places) - self.reach(np.angle(places))

    def reach(self, bearings: Array) -> Array:
        """The distance from the disc at which the vessels end, in each direction."""
        return np.interp(bearings, _BEARINGS, self._front).astype(np.float32)

    @cached_property
    def _front(self) -> Array:
        """A wavering circle, nearest the disc in a shallow notch beyond the fovea."""
        random = self.random("front")
        off_raphe = _BEARINGS - np.angle(self.fovea) - random.uniform(-0.08, 0.08)
        front = 0.14 * meander(random, len(_BEARINGS), 12) - 0.7 * np.exp(-np.abs(np.hypot(off_raphe, 0.03)) / 0.16)
        front += 0.5 * np.sin(off_raphe) ** 2
        if self.stage >= Stage.THREE:
            front += 0.05 * meander(random, len(_BEARINGS), 3)
        nearest = self.ridge_distance if self.arrested else _HEALTHY_REACH
        return nearest + np.maximum(front - front[np.abs(off_raphe) < 0.5].min(), 0)


def meander(random: np.random.Generator, count: int, smoothness: float) -> Array:
    """A smooth random sequence of unit variance, which turns about every four times `smoothness` values."""
    values = gaussian_filter1d(random.standard_normal(count), smoothness, mode="wrap")
    return values * np.sqrt(2 * np.sqrt(np.pi) * smoothness)
