"""Where in a view a ridge could have been seen, and what hides the rest: shadow, glare, haze or blur."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import cv2
import numpy as np

from rop_clinical import Refusal
from rop_worker.grading.networks.shape import GREEN
from rop_worker.grading.preprocess.view import SIZE, Array, View, brightest_channel, disk, inset, smooth_within

STEP = 4  # The map has one cell for each square of this many pixels of a view.

# Levels of 0-255. No ridge that was outlined for training lies in less light than 80, or in more than 190 of white.
_LEAST_LIGHT = 28
_LEAST_LIGHT_IN_SHADOW = 40  # Beside retina that is three times as bright, which sets the exposure.
_MOST_WHITE = 205
_MOST_GREEN = 230  # Vessels show in green; red saturates in many good photographs.
_SMALLEST_PATCH = 60  # Cells. A ridge is longer than any smaller patch could hide.
_RIM = 14  # Pixels in which the field's own edge would count as detail.

_LEAST_CONTRAST = 0.01  # Of the view's plainest vessels, as a share of the local brightness.
_LEAST_GRAIN = 0.001  # Of the finest detail in any one place, as such a share.
_GRAIN_PER_CONTRAST = 0.04  # An even haze that still shows the vessels lowers both alike.
_GRAIN_SIGMA = 10.0
_LEAST_FINE_TO_COARSE = 0.45  # A region with less fine detail is soft, as one with the disc or a reflex may be.
_MOST_SOFT_REGIONS = 0.6
_REGION = SIZE // 8  # Detail is measured at half a view's resolution, in 16 regions.


@dataclass(frozen=True)
class Visibility:
    """A map of booleans, with one cell for each `STEP` pixels of a view."""

    field: Array
    hidden: Mapping[Refusal, Array]  # What each fault hides. No cell has two faults.
    has_retinal_colours: bool

    @cached_property
    def unseen(self) -> Array:
        """The cells of the field in which a ridge could not have been seen."""
        return np.any(list(self.hidden.values()), axis=0)

    @property
    def fault(self) -> Refusal:
        """The fault that hides the most. Only a view with something unseen has one."""
        return max(self.hidden, key=lambda fault: self.hidden[fault].sum())

    def share_seen(self, part: Array | None = None) -> float:
        """Return the share of the field, or of this part of it, that was seen. A part outside the field gives 1."""
        cells = self.field
        if part is not None:
            cells = cells & part
        if not cells.any():
            return 1.0
        return 1 - float(self.unseen[cells].mean())

    def near_glare(self, pixels: int) -> Array:
        """Return the cells that are dazzled, or lie within so many pixels of one that is."""
        return cv2.dilate(self.hidden[Refusal.GLARE].astype(np.uint8), disk(pixels // STEP)) > 0


def map_visibility(view: View, disc: Array) -> Visibility:
    """Map what hides each part of a view. `disc` is the mask of the optic disc, which is white and is no glare."""
    field = to_cells(view.field)
    colours = cv2.resize(view.rgb, None, fx=1 / STEP, fy=1 / STEP, interpolation=cv2.INTER_AREA)
    smoothed = cv2.medianBlur(colours, 3)
    dark = _dark_cells(colours, field)
    glare = _dazzled_cells(smoothed, field, to_cells(disc)) & ~dark
    lit = field & ~dark & ~glare
    in_full_shadow = _in_full_shadow(field, dark)
    hidden = {Refusal.DARK: dark | in_full_shadow, Refusal.GLARE: glare, **_without_detail(view, lit)}
    return Visibility(field | in_full_shadow, hidden, _has_retinal_colours(smoothed, field))


def _dark_cells(colours: Array, field: Array) -> Array:
    inside = cv2.erode(field.astype(np.uint8), disk(1), borderValue=0) > 0
    light = brightest_channel(colours)
    least_light = np.clip(np.percentile(light[field], 90) / 3, _LEAST_LIGHT, _LEAST_LIGHT_IN_SHADOW)
    return _patches(inside & (light < least_light), field)


def _dazzled_cells(colours: Array, field: Array, disc: Array) -> Array:
    red, green, blue = cv2.split(colours)
    white = np.minimum(np.minimum(red, green), blue)
    is_bright = (white > _MOST_WHITE) | (green > _MOST_GREEN)
    around_disc = cv2.dilate(disc.astype(np.uint8), disk(3)) > 0
    return _patches(is_bright & ~around_disc, field)


def _has_retinal_colours(colours: Array, field: Array) -> bool:
    """Whether no more than a quarter of the field is plainly green or blue."""
    red, green, blue = cv2.split(colours)
    is_green_or_blue = red < 0.75 * np.maximum(green, blue) - 4
    return bool(is_green_or_blue[field].mean() <= 0.25)


def without_holes(cells: Array) -> Array:
    """Return the cells with a slit through each ring, so that their outer outlines enclose nothing else."""
    slit = cells.astype(np.uint8)
    contours, hierarchy = cv2.findContours(slit, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    for number, contour in enumerate(contours):
        *_, parent = hierarchy[0, number]
        if parent >= 0:
            left, top, width, height = cv2.boundingRect(contour)
            slit[top + height // 2, : left + width] = 0
    return slit > 0


def to_cells(mask: Array) -> Array:
    """Shrink a mask from the pixels of a view to the cells of the map."""
    return mask[STEP // 2 :: STEP, STEP // 2 :: STEP]


def to_pixels(cells: Array) -> Array:
    """Enlarge a mask from the cells of the map to the pixels of a view."""
    return cv2.resize(cells.astype(np.uint8), (SIZE, SIZE), interpolation=cv2.INTER_NEAREST) > 0


def _patches(cells: Array, field: Array, margin: int = 1) -> Array:
    """Return the cells as whole patches with a margin, without those that are too small to matter."""
    closed = cv2.morphologyEx(cells.astype(np.uint8), cv2.MORPH_CLOSE, disk(2))
    _, labels, stats, _ = cv2.connectedComponentsWithStats(closed)
    is_kept = stats[:, cv2.CC_STAT_AREA] >= _SMALLEST_PATCH
    is_kept[0] = False  # The background.
    return field & (cv2.dilate(is_kept[labels.astype(int)].astype(np.uint8), disk(margin)) > 0)


def _in_full_shadow(field: Array, dark: Array) -> Array:
    """Return the part of the lens's circle that is too dark to have been taken for the field at all.

    The field fades into such a shadow, whereas a sensor that clips it leaves a lit edge.
    """
    middle = len(field) // 2
    circle = cv2.circle(np.zeros(field.shape, np.uint8), (middle, middle), middle - 2, 1, cv2.FILLED) > 0

    def distance_to(cells: Array) -> Array:
        return cv2.distanceTransform((~cells).astype(np.uint8), cv2.DIST_L2, 3)

    return circle & ~field & (distance_to(dark) < distance_to(field & ~dark))


def _without_detail(view: View, lit: Array) -> dict[Refusal, Array]:
    """Return the lit cells that blur or haze hides.

    Retina that has no vessels yet is almost featureless. So a part is hidden only if it has lost even its grain, and
    anything less is judged on the whole view.
    """
    measured = (to_pixels(lit) & inset(view.field, _RIM))[::2, ::2]
    if not measured.any():
        return {Refusal.HAZY: lit}
    relief = np.ascontiguousarray(view.relief[..., GREEN])
    blurred = {sigma: cv2.GaussianBlur(relief, (0, 0), sigma)[::2, ::2] for sigma in (1, 2, 4, 8)}
    fine = np.abs(blurred[1] - blurred[2])
    coarse = np.abs(blurred[4] - blurred[8])
    if _is_out_of_focus(fine, coarse, measured):
        return {Refusal.BLURRED: lit}

    contrast = np.percentile(np.abs(blurred[1] - blurred[4])[measured], 99)
    if contrast < _LEAST_CONTRAST:
        return {Refusal.HAZY: lit}

    least_grain = min(_LEAST_GRAIN, _GRAIN_PER_CONTRAST * contrast)
    grain = np.sqrt(smooth_within(fine**2, measured, _GRAIN_SIGMA)[::2, ::2])
    without_grain = measured[::2, ::2] & (grain < least_grain)
    return {Refusal.HAZY: _patches(without_grain, lit, margin=_RIM // STEP + 1)}


def _is_out_of_focus(fine: Array, coarse: Array, measured: Array) -> bool:
    """Whether most regions of the view have little fine detail beside their coarse detail."""
    is_soft = []
    for top, left in product(range(0, len(measured), _REGION), repeat=2):
        region = np.s_[top : top + _REGION, left : left + _REGION]
        inside = measured[region]
        if inside.mean() > 0.1:
            fine_detail = np.percentile(fine[region][inside], 97)
            coarse_detail = np.percentile(coarse[region][inside], 97)
            is_soft.append(fine_detail < _LEAST_FINE_TO_COARSE * coarse_detail)
    return bool(sum(is_soft) > _MOST_SOFT_REGIONS * len(is_soft))
