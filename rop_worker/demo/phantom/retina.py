"""The retina under even light, painted layer by layer from the choroid inwards."""

from dataclasses import dataclass

import cv2
import numpy as np

from rop_clinical import Stage
from rop_worker.demo.phantom.detachment import detach_partly, detach_totally
from rop_worker.demo.phantom.eye import DISC_HEIGHT, DISC_WIDTH, Array, Eye
from rop_worker.demo.phantom.lens import COLUMNS, ROWS, PhantomLens
from rop_worker.demo.phantom.texture import Texture, absorb, bell, blur, coat, ramp
from rop_worker.demo.phantom.vessels import Tree, grow_shunts, grow_vessels

_BLOOD = (0.2, 0.62, 0.42)  # Its absorbance of red, green and blue.
_MELANIN = (1.0, 0.9, 0.7)
_RIDGE_WIDTHS = {Stage.ONE: 0.12, Stage.TWO: 0.36, Stage.THREE: 0.7}  # Millimetres.
_FINE = 4  # Vessels are drawn this many times too large, since most are thinner than a pixel.
_THINNEST_IN_MASK = 0.03  # Millimetres.
_SCAR_SPACING = 0.85


@dataclass(frozen=True)
class Retina:
    """A painted retina, with a mask of each thing in it."""

    rgb: Array  # 3 x ROWS x COLUMNS.
    disc: Array
    vessels: Array
    ridge: Array
    scars: Array
    detachment: Array
    aggressive: Array


def paint_retina(eye: Eye, lens: PhantomLens) -> Retina:
    """Paint the part of an eye that the lens sees."""
    painter = _Painter(eye, lens)
    painter.macula()
    scars = painter.scars()
    disc = painter.disc()
    nothing = np.zeros((ROWS, COLUMNS), bool)
    if eye.stage <= Stage.THREE:
        vessels = painter.vessels()
        aggressive = painter.aggressive() if eye.aggressive else nothing
        return Retina(painter.rgb, disc, vessels, painter.ridge(), scars, nothing, aggressive)
    detach = detach_partly if eye.stage == Stage.FOUR else detach_totally
    detachment = detach(painter.rgb, eye, lens.places)
    vessels = painter.vessels()
    hidden = detachment.finish(painter.rgb)
    return Retina(painter.rgb, disc & ~hidden, vessels & ~hidden, nothing, scars & ~hidden, detachment.mask, nothing)


class _Painter:
    """Each method adds its layer to `rgb`, and returns the layer's mask if it has one."""

    def __init__(self, eye: Eye, lens: PhantomLens) -> None:
        self._eye = eye
        self._lens = lens
        self._places = lens.places
        texture = Texture(eye.random("texture"))
        self._texture = texture
        self._broad, self._patches, self._mottle, self._grain = (
            texture.blots(lens.places, size) for size in (3.1, 0.8, 0.2, 0.045)
        )
        self._beyond = eye.beyond_front(lens.places)
        self._from_fovea = np.abs(lens.places - eye.fovea)
        self.rgb = self._choroid()

    def _choroid(self) -> Array:
        """Choroidal vessels fan out from the posterior pole, and show wherever the pigment is thin."""
        eye = self._eye
        places = self._places
        texture = self._texture
        random = eye.random("choroid")
        outwards = places - 0.2 * eye.fovea
        radii = np.abs(outwards) + 0.1
        bearings = (
            cv2.phase(outwards.real, outwards.imag)
            + (0.16 * self._broad + 0.05 * self._patches + 0.012 * self._mottle) / radii
        )
        radii += 0.5 * self._patches + 0.9 * self._broad  # Hides the pattern's repeats.
        streaks = 0.024 * texture.spokes(radii, bearings, 3, 0.6) * ramp(self._from_fovea, 0.5, 5) * ramp(radii, 0.5, 3)
        streaks += 0.026 * texture.spokes(radii, bearings, 7, 0.3) * ramp(radii, 0.5, 4)
        streaks += 0.026 * texture.spokes(radii, bearings, 15, 0.22) * ramp(radii, 2, 8)
        boldness = random.uniform(0.4, 0.75) * np.exp(0.4 * texture.blots(places, 2.3))
        pigment = boldness * (streaks + 0.02 * self._mottle)
        pigment += 0.028 * self._grain + 0.02 * self._patches + 0.06 * self._broad
        pigment += 0.08 + 0.25 * ramp(np.abs(places), 2, 13)
        macula = np.abs(places - 1.25 * eye.fovea) + 0.3 * self._broad
        pigment += random.uniform(0.4, 0.65) * ramp(macula, 4.2, 1.4)
        # The long ciliary artery and nerve mark the horizontal meridian beyond the macula.
        along = places * complex(abs(eye.fovea) / eye.fovea)
        pigment += 0.13 * bell(along.imag + 0.08 * self._patches, 0.5) * ramp(along.real, 4, 7)

        rgb = np.tile(eye.colours.choroid[:, None, None], (1, ROWS, COLUMNS))
        rgb *= 1 + bell(np.abs(places - 1.3), 3.8) * np.array([0.03, 0.26, 0.15], np.float32)[:, None, None]
        coat(rgb, eye.colours.pigment, pigment)
        pallor = 0.3 * ramp(np.abs(places), 6, 16) + 0.25 * ramp(self._beyond, -4, 2)
        if eye.arrested:
            pallor += 0.08 * ramp(self._beyond, -0.8, 0.6)
        coat(rgb, eye.colours.haze, pallor)
        return rgb

    def macula(self) -> None:
        """The foveal pit, and the sheen of the young retina around it."""
        random = self._eye.random("macula")
        pit = bell(self._from_fovea, 0.42) * (1 + 0.25 * self._mottle) + 0.5 * bell(self._from_fovea, 1.2)
        absorb(self.rgb, (0.1, 0.14, 0.12), pit)
        ring = bell(self._from_fovea + 0.12 * self._patches - random.uniform(1.0, 1.9), 0.3)
        glints = ramp(0.7 * self._patches + 0.5 * self._mottle + 0.7 * self._grain, 0, 3)
        coat(self.rgb, (255, 205, 140), random.uniform(0.06, 0.18) * ring * glints)

    def disc(self) -> Array:
        places = self._places
        random = self._eye.random("disc")
        radii = np.sqrt((places.real / (DISC_WIDTH / 2)) ** 2 + (places.imag / (DISC_HEIGHT / 2)) ** 2)
        rough = radii + 0.015 * self._mottle
        halo = bell(rough - 1.15, 0.5) * (1 + 0.35 * np.tanh(places.real) + 0.15 * self._patches)
        absorb(self.rgb, _MELANIN, random.uniform(0.08, 0.24) * halo)
        colour = 0.5 * self._eye.colours.choroid + (140, 120, 80)
        coat(self.rgb, colour, ramp(rough, 1.12, 0.86) * (0.86 + 0.04 * self._mottle + 0.1 * np.tanh(2 * places.real)))
        coat(self.rgb, (275, 235, 185), random.uniform(0.2, 0.6) * bell(np.abs(places - 0.08), 0.2))
        return radii < 1

    def vessels(self) -> Array:
        arteries, veins = grow_vessels(self._eye)
        emerged = ramp(np.abs(self._places) + 0.06 * self._mottle, 0.02, 0.62) * (1 + 0.08 * self._mottle)
        for tree, darkness in ((arteries, 0.38), (veins, 0.72)):
            blood = self._draw(tree, shaded=True)
            absorb(self.rgb, _BLOOD, darkness * blur(blood, 0.6) * emerged)
        segments = np.vstack([arteries.segments, veins.segments])
        widths = np.append(arteries.widths, veins.widths)
        wide = widths >= _THINNEST_IN_MASK
        return self._draw(Tree(segments[wide], widths[wide]), shaded=False) >= 0.5

    def _draw(self, tree: Tree, *, shaded: bool) -> Array:
        """How much of each pixel the vessels cover; if shaded, times the depth of their blood."""
        ends = (self._lens.project(tree.segments) + 0.5 + 0.5j) * _FINE - (0.5 + 0.5j)
        points = np.round(np.stack([ends.real, ends.imag], axis=2)).astype(np.int32)
        seen = ((points[:, 0] > -40) & (points[:, 0] < np.array([COLUMNS, ROWS]) * _FINE + 40)).all(axis=1)
        points = points[seen]
        widths = np.round(tree.widths[seen] * self._lens.scale * _FINE * 2) / 2
        canvas = np.zeros((ROWS * _FINE, COLUMNS * _FINE), np.uint8)
        for width in np.unique(widths):
            # OpenCV's lines come in odd widths only, so the next one up is drawn, that much fainter.
            radius = max(1, int(np.ceil((width - 1) / 2)))
            depth = min(1.0, 0.3 + width / 24) if shaded else 1.0
            level = 255 * depth * width / (2 * radius + 1)
            cv2.polylines(canvas, list(points[widths == width]), False, level, 2 * radius)
        return cv2.resize(canvas, (COLUMNS, ROWS), interpolation=cv2.INTER_AREA).astype(np.float32) / 255

    def ridge(self) -> Array:
        """Stage 1 is a thin line, 2 a broad ridge with a flush behind it, and 3 a ragged one with a red fringe."""
        eye = self._eye
        beyond = self._beyond
        if eye.stage == Stage.NONE or beyond.max() < -2:
            return np.zeros((ROWS, COLUMNS), bool)
        random = eye.random("ridge")
        extent = random.uniform(0.42, 0.7)
        presence = ramp(np.abs(np.angle(self._places / eye.fovea)), extent + 0.2, extent - 0.25)
        half = _RIDGE_WIDTHS[eye.stage] / 2 * np.exp(0.16 * self._patches) * (0.5 + 0.5 * presence)
        white = 0.45 * eye.colours.haze + (170, 146, 104)
        strength = (
            presence
            * random.uniform(0.85, 1.15)
            * np.exp(0.2 * self._patches + 0.2 * self._broad + 0.05 * self._mottle)
        )
        beyond = beyond + 0.012 * self._mottle
        crest = 0.75 * bell(beyond, 1.3 * half) + 0.3 * bell(beyond - 0.3 * half * self._patches, 0.4 * half)
        crest *= 1 + 0.1 * self._grain
        if eye.stage >= Stage.TWO:
            absorb(self.rgb, _BLOOD, 0.03 * strength * bell(beyond + 2 * half, 0.25) * (1 + 0.5 * self._grain))
        if eye.stage == Stage.THREE:
            ragged = beyond + 0.06 * self._mottle
            crest = ramp(np.abs(ragged) / half, 1.3, 0.6) * (0.7 + 0.3 * bell(ragged - 0.5 * half, 0.1))
            tufts = ramp(self._texture.blots(self._places, 0.13), 1.0, 1.9) * bell(beyond + 0.75, 0.4)
            coat(self.rgb, white, 0.18 * strength * tufts)
        coat(self.rgb, white, strength * (0.23 * crest + 0.045 * bell(beyond, 4 * half)))
        if eye.stage == Stage.THREE:
            fringe = bell(ragged + 0.75 * half, 0.55 * half) * ramp(self._mottle + 0.6 * self._grain, -2, 1.5)
            absorb(self.rgb, _BLOOD, 0.32 * strength * fringe)
        return (np.abs(self._beyond) < half) & (presence > 0.5)

    def aggressive(self) -> Array:
        """No ridge: loops and a flat red lace of new vessels where the vessels end, and blots of blood."""
        eye = self._eye
        beyond = self._beyond
        places = self._places
        random = eye.random("aggressive")
        absorb(self.rgb, _BLOOD, 0.6 * blur(self._draw(grow_shunts(eye), shaded=True), 0.6))
        depth = random.uniform(0.55, 0.85) * np.exp(0.25 * self._patches)
        sheet = bell(beyond + 0.6, depth) * ramp(self._texture.blots(places, 1.7), -1.6, 0.4)
        lace = bell(self._texture.blots(places, 0.17), 0.35) + 0.6 * bell(self._texture.blots(places, 0.11), 0.4)
        absorb(self.rgb, _BLOOD, sheet * (0.16 + 0.2 * lace))
        blood = np.zeros((ROWS, COLUMNS), np.float32)
        for bearing in np.linspace(-1.5, 1.5, 9) + random.normal(0, 0.12, 9):
            centre = complex((eye.reach(bearing) - random.exponential(0.6) - 0.2) * np.exp(1j * bearing))
            size = random.uniform(0.15, 0.5)
            blood += random.uniform(0.4, 1) * ramp(
                np.abs(places - centre) / size + 0.3 * self._patches + 0.1 * self._mottle, 1.3, 0.5
            )
        absorb(self.rgb, (0.25, 0.85, 0.6), np.minimum(blood, 1))
        return ((beyond > -1.4) & (beyond < 0.1)) | (blood > 0.3)

    def scars(self) -> Array:
        """Rows of pale burns, many of them with a clump of pigment, over all the avascular retina."""
        eye = self._eye
        burns, clumps = np.zeros((2, ROWS, COLUMNS), np.uint8)
        if not eye.laser_scars:
            return burns > 0
        random = eye.random("scars")
        for row in range(11):
            count = round(2 * np.pi * (eye.ridge_distance / _SCAR_SPACING + row + 1))
            bearings = np.angle(np.exp(2j * np.pi * (np.arange(count) + random.normal(row / 2, 0.13, count)) / count))
            distances = eye.reach(bearings) + _SCAR_SPACING * (1 + 0.9 * row + random.normal(0, 0.11, count))
            centres = self._lens.project(distances * np.exp(1j * bearings))
            radii = self._lens.scale * random.uniform(0.22, 0.38, count)
            for centre, radius, pigment in zip(centres, radii, random.uniform(0, 1, count), strict=True):
                pixel = round(centre.real), round(centre.imag)
                cv2.circle(burns, pixel, round(radius), 1, cv2.FILLED)
                cv2.circle(clumps, pixel, round(0.75 * radius * pigment), 1, cv2.FILLED)
        burnt, clumped = (blur(layer.astype(np.float32), 4) for layer in (burns, clumps))
        burnt *= 1 + 0.2 * self._mottle + 0.08 * self._grain
        absorb(self.rgb, _MELANIN, 0.06 * bell(burnt - 0.25, 0.15) * (1 + self._grain))
        coat(self.rgb, (255, 200, 135), (0.38 + 0.08 * self._patches) * ramp(burnt, 0.2, 1.0))
        absorb(self.rgb, _MELANIN, 0.5 * ramp(clumped * (1 + 0.45 * self._mottle + 0.35 * self._grain), 0.1, 1.3))
        return burns > 0
