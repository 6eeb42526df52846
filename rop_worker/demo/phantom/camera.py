"""A contact wide-field camera: where it is aimed, its uneven light, the eye's haze, and its sensor."""

from dataclasses import dataclass
from enum import StrEnum

import cv2
import numpy as np
from numpy.typing import NDArray

from rop_clinical import Laterality, Point, Stage
from rop_worker.demo.phantom.eye import Array, Eye
from rop_worker.demo.phantom.lens import COLUMNS, PIXELS, ROWS, PhantomLens
from rop_worker.demo.phantom.retina import paint_retina
from rop_worker.demo.phantom.texture import Texture, absorb, bell, blur, coat, ramp

_FIELD_RADIUS = 308  # Pixels: the frame cuts off the top and bottom of the circle.


class Aim(StrEnum):
    """The fundus views of the imaging protocol, in its order."""

    DISC = "disc"
    TEMPORAL = "temporal"
    NASAL = "nasal"
    SUPERIOR = "superior"
    INFERIOR = "inferior"


_TARGETS = {Aim.DISC: 2.5, Aim.TEMPORAL: 9.8, Aim.NASAL: -4.5, Aim.SUPERIOR: 2.5 - 4.4j, Aim.INFERIOR: 2.5 + 4.4j}


@dataclass(frozen=True)
class Phantom:
    """A photograph, and the truth about it. Points are (column, row), and None when out of sight."""

    rgb: NDArray[np.uint8]  # 480 x 640 x 3.
    disc: Point | None
    fovea: Point | None
    pixels_per_mm: float  # At the centre of the field; the lens squeezes its edge by about a tenth.
    field_mask: NDArray[np.bool_]
    disc_mask: NDArray[np.bool_]
    vessel_mask: NDArray[np.bool_]  # Leaves out twigs narrower than about a pixel.
    ridge_mask: NDArray[np.bool_]
    scar_mask: NDArray[np.bool_]
    detachment_mask: NDArray[np.bool_]  # Stages 4 and 5, which have no `ridge_mask`.
    aggressive_mask: NDArray[np.bool_]  # The flat new vessels, loops and haemorrhages.


def photograph(eye: Eye, aim: Aim = Aim.DISC, take: int = 0, shift: complex = 0) -> Phantom:
    """One view of the eye. Another `take` is the same view with the camera held a little differently.

    `shift` moves the aim by so many millimetres: temporally, plus `1j` times inferiorly.
    """
    random = eye.random(f"{aim} {take}")
    lens = PhantomLens(
        target=_TARGETS[aim] + shift + complex(*random.uniform(-0.5, 0.5, 2)),
        centre=complex(COLUMNS / 2 + random.uniform(0, 20), ROWS / 2 + random.uniform(-8, 8)),
        scale=eye.random("magnification").uniform(36, 41),
        roll=random.uniform(-0.1, 0.1),
        mirrored=eye.side == Laterality.RIGHT,
    )
    retina = paint_retina(eye, lens)
    offsets = (PIXELS - lens.centre) / _FIELD_RADIUS
    outwards = float(np.angle(lens.centre - lens.project(np.array(0))))
    field = (np.abs(offsets) < 1) & (PIXELS.real < COLUMNS - 7)

    def locate(place: complex) -> Point | None:
        pixel = lens.project(np.array(place))
        column = float(pixel.real)
        row = float(pixel.imag)
        in_frame = 0 <= column <= COLUMNS - 1 and 0 <= row <= ROWS - 1
        return (column, row) if in_frame and field[round(row), round(column)] else None

    return Phantom(
        rgb=_record(_light(retina.rgb, eye, offsets, outwards, random), field, random),
        disc=None if eye.disc_hidden else locate(0),
        fovea=None if eye.stage == Stage.FIVE else locate(eye.fovea),
        pixels_per_mm=lens.scale,
        field_mask=field,
        disc_mask=retina.disc & field,
        vessel_mask=retina.vessels & field,
        ridge_mask=retina.ridge & field,
        scar_mask=retina.scars & field,
        detachment_mask=retina.detachment & field,
        aggressive_mask=retina.aggressive & field,
    )


def _light(retina: Array, eye: Eye, offsets: Array, outwards: float, random: np.random.Generator) -> Array:
    """A ring of light, partly shaded by the pupil, and scattered back as a veil on the side it is tilted to.

    `offsets` are in field radii, and `outwards` is the bearing in the frame that leads away from the disc.
    """

    coarse = offsets[2::4, 2::4]  # All of it is smooth but the glint on the rim.
    unevenness = Texture(random)
    coarse = coarse + 0.05 * (unevenness.blots(coarse, 0.5) + 1j * unevenness.blots(coarse, 0.45))

    def towards(reach: float, spread: float = np.pi) -> Array:
        return np.abs(coarse - complex(reach * np.exp(1j * (outwards + random.uniform(-spread, spread)))))

    def enlarge(layer: Array) -> Array:
        return cv2.resize(layer, (COLUMNS, ROWS))

    softness = enlarge(ramp(towards(0.25), 0.45, 1.2))
    focused = [blur(plane, 0.55) for plane in retina]
    rgb = np.stack([plane + (blur(plane, 1.5) - plane) * softness for plane in focused])
    shade = random.uniform(0.5, 1.1) * ramp(towards(0.15), 0.45, 1.3)
    shade += random.uniform(0.1, 0.25) * bell(towards(0.15), 0.35)
    shade -= random.uniform(0.1, 0.25) * bell(towards(0.55), 0.45)
    absorb(rgb, (1.0, 1.1, 1.0), enlarge(shade))
    veil = random.uniform(0.35, 0.65) * ramp(towards(0.95, 1.3), random.uniform(0.9, 1.4), 0.15)
    coat(rgb, eye.colours.haze * random.uniform(0.95, 1.2), enlarge(veil + random.uniform(0.06, 0.16)))
    glint = enlarge(random.uniform(0.2, 0.9) * bell(towards(1), 0.9))
    coat(rgb, (255, 225, 180), glint * bell(np.abs(offsets) - 0.996, 0.005))
    return rgb * random.uniform(0.9, 1.02)


def _record(light: Array, field: Array, random: np.random.Generator) -> NDArray[np.uint8]:
    """Video noise, mostly in brightness, and colour at a lower resolution than brightness."""
    luma, *chroma = cv2.split(cv2.cvtColor(cv2.merge(list(light)), cv2.COLOR_RGB2YCrCb))
    noise = random.standard_normal((3, ROWS, COLUMNS), np.float32)
    luma += 1.5 * blur(noise[0], 0.45) + 0.1 * random.standard_normal((ROWS, 1), np.float32)
    chroma = [blur(plane + 2.3 * speckle, 1.0) for plane, speckle in zip(chroma, noise[1:], strict=True)]
    rgb = cv2.cvtColor(cv2.merge([luma, *chroma]), cv2.COLOR_YCrCb2RGB)
    rgb *= blur(field.astype(np.float32), 0.6)[..., None]
    return np.clip(rgb + 0.5, 0, 255).astype(np.uint8)
