"""Detached retina: grey, folded, too near the camera to be in focus, and held up by white scar tissue."""

from dataclasses import dataclass

import cv2
import numpy as np

from rop_worker.demo.phantom.eye import Array, Eye
from rop_worker.demo.phantom.texture import Texture, absorb, bell, blur, coat, ramp

_SHADOW = (1.0, 1.05, 0.95)
_BLOOD = (0.2, 0.7, 0.5)


@dataclass(frozen=True)
class Detachment:
    """What is left to paint once the vessels lie on the lifted retina."""

    mask: Array
    defocus: Array  # 0-1.
    fibrosis: Array  # The opacity of the scar tissue in front of the retina.
    fibrosis_colour: Array
    blood: Array

    def finish(self, rgb: Array) -> Array:
        """Paint it in place, and return the mask of what the scar tissue hides."""
        for plane in rgb:
            plane += (blur(plane, 2.0) - plane) * self.defocus
        coat(rgb, self.fibrosis_colour, self.fibrosis)
        absorb(rgb, _BLOOD, self.blood)
        return self.fibrosis > 0.6


def detach_partly(rgb: Array, eye: Eye, places: Array) -> Detachment:
    """Stage 4A: a thick fibrous ridge lifts a crescent of temporal retina, and the fovea is spared."""
    random = eye.random("detachment")
    texture = Texture(random)
    broad, patches, mottle = (texture.blots(places, size) for size in (2.6, 0.8, 0.2))
    beyond = eye.beyond_front(places) + 0.07 * patches
    bearings = np.angle(places / eye.fovea)
    extent = random.uniform(0.6, 0.95)
    presence = ramp(np.abs(bearings), extent + 0.25, extent - 0.4)
    depth = min(random.uniform(2.4, 3.8), eye.ridge_distance - abs(eye.fovea) - 0.7)
    # 1 at the ridge, and 0 where the retina is attached again.
    height = presence - np.where(beyond < 0, -beyond / depth, beyond / 3) * (1 + 0.07 * broad)
    lifted = ramp(height, 0, 0.35)
    folds = texture.spokes(np.abs(places), bearings + 0.012 * broad, 1, 4.5)
    absorb(rgb, _SHADOW, 0.2 * bell(height - 0.02, 0.1))
    coat(rgb, _grey(eye), lifted * (random.uniform(0.5, 0.65) + 0.15 * height))
    absorb(rgb, _SHADOW, lifted * (0.075 * folds + 0.1 - 0.25 * height))

    half = random.uniform(0.45, 0.7) * np.exp(0.18 * patches) * (0.35 + 0.65 * presence)
    strands = texture.spokes(np.abs(places), bearings, 1, 0.12)
    band = ramp(np.abs(beyond + 0.05 * mottle) / half, 1.5, 0.4) * ramp(presence, 0, 0.6)
    absorb(rgb, _SHADOW, 0.2 * presence * bell(beyond - 1.7 * half, 0.4))
    blood = 0.3 * presence * bell(beyond + half, 0.25) * ramp(patches + 0.4 * mottle, -0.5, 1.5)
    return Detachment(height > 0.1, lifted, band * (0.68 + 0.05 * strands), _white(eye), blood)


def detach_totally(rgb: Array, eye: Eye, places: Array) -> Detachment:
    """Stage 5: billows of retina fall into a funnel at the disc, which is open (5A) or closed by scar tissue (5B)."""
    random = eye.random("detachment")
    texture = Texture(random)
    broad, patches = (texture.blots(places, size) for size in (3.4, 0.9))
    radii = np.abs(places)
    bearings = cv2.phase(places.real, places.imag) + 0.05 * broad + random.uniform(-0.02, 0.02) * radii
    lobes = int(random.integers(5, 9))
    swing = lobes / 2 * bearings + 0.5 * np.sin(2 * bearings + random.uniform(0, 6)) + random.uniform(0, 3)
    billows = np.sqrt(np.sin(swing) ** 2 + 0.01)  # Rounded, with a sharp crease between each two.
    lifted = ramp(radii + 0.05 * patches, 0.6, 1.3)
    coat(rgb, _grey(eye), lifted * random.uniform(0.8, 0.92))
    creases = 0.5 * (1 - billows) ** 2 + 0.035 * texture.spokes(radii, bearings, 1, 5) * ramp(radii, 1, 5)
    absorb(rgb, _SHADOW, lifted * (creases + 0.55 * ramp(radii, 5, 0.5) + 0.04 * broad - 0.12))

    fibrosis = 0.55 * bell(eye.beyond_front(places) + 0.3 * broad, 1.0)
    if eye.disc_hidden:
        plaque = ramp(radii / random.uniform(2.2, 3.6) + 0.25 * billows + 0.05 * patches, 1.5, 0.6)
        fibrosis = np.maximum(fibrosis, plaque)
    blood = 0.35 * ramp(broad + 0.4 * patches, 1.5, 2.8) * lifted
    return Detachment(np.ones(radii.shape, bool), lifted, fibrosis, _white(eye), blood)


def _grey(eye: Eye) -> Array:
    return 0.5 * eye.colours.haze + (88, 88, 78)


def _white(eye: Eye) -> Array:
    return 0.3 * eye.colours.haze + (190, 186, 164)
