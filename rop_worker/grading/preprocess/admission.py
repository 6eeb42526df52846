"""What a frame's size, layout and colours say of it, without any network."""

from collections.abc import Iterator

import cv2
import numpy as np

from rop_clinical import Refusal
from rop_worker.grading.networks.shape import GREEN, RED
from rop_worker.grading.preprocess.fields import has_several_fields
from rop_worker.grading.preprocess.view import SIZE, Array, View, disk, find_view, lit_regions

_SMALLEST_FIELD = 240  # Source pixels across.
_DARKEST = 32  # A retina with no channel this bright cannot be read.
_PALEST_PUPIL = 70  # Its level of blue.


def admit(rgb: Array, small: Array) -> tuple[View | None, Refusal | None]:
    """Return the view in a frame, if it has one, and any refusal that needs no network. `small` is its thumbnail."""
    if min(rgb.shape[:2]) < 0.75 * _SMALLEST_FIELD:
        return None, Refusal.TOO_SMALL
    regions = lit_regions(small)
    view = find_view(rgb, regions)
    if view is None and _is_underexposed(small):
        return None, Refusal.DARK
    if view is None:
        return None, Refusal.NOT_INFANT_FUNDUS
    if has_several_fields(small, regions):
        return None, _colour_fault(view) or Refusal.SEVERAL_FIELDS
    if view.scale * SIZE < _SMALLEST_FIELD:
        return view, Refusal.TOO_SMALL
    return view, _colour_fault(view)


def _is_underexposed(small: Array) -> bool:
    """Whether a frame is very dark but not blank: it still has some detail and some colour."""
    has_colour = np.ptp(small.mean(axis=(0, 1))) > 0.2
    return bool(small.min() < small.max() < _DARKEST and has_colour)


def _colour_fault(view: View) -> Refusal | None:
    """Return the refusal of a view that is greyscale, or whose colour channels were misread."""
    pixels = view.rgb[::4, ::4][view.field[::4, ::4]].astype(np.float32)
    if np.abs(np.diff(pixels, axis=1)).mean() < 0.02 * pixels.mean():
        return Refusal.GREYSCALE
    if _has_misread_channels(pixels):
        return Refusal.WRONG_COLOUR
    return None


def _has_misread_channels(pixels: Array) -> bool:
    """Whether red and blue were swapped, or YCbCr was taken for RGB.

    A camera's white balance may well leave a retina blue or purple, so a moderate tint alone proves nothing.
    """
    red, green, blue = pixels.mean(axis=0)
    if green > 1.35 * red or blue > 1.6 * red or blue > 1.7 * green:
        return True
    if blue <= red:
        return False
    # Under any tint, it is red that comes and goes across a retina, and its light and shade show in green too.
    log_red, log_green, log_blue = np.log(pixels + 8).T
    is_red_in_blue = green > red and np.std(log_blue - log_green) > np.std(log_red - log_green)
    covariance = np.cov(pixels[:, RED], pixels[:, GREEN])[0, 1]
    is_chroma_in_green = covariance < 0.1 * np.var(pixels[:, RED])
    return bool(is_red_in_blue or is_chroma_in_green)


def is_external(view: View) -> bool:
    """Whether a view shows a sharp, round pupil with no vessels in it, and the white of an eye beside it.

    A white pupil may be a detachment, and a round patch in red surroundings a lesion, so neither counts.
    """
    small = cv2.GaussianBlur(cv2.resize(view.rgb, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA), (0, 0), 0.8)
    field = view.field[::4, ::4]
    white = field & (small.min(axis=2) > 120) & (small.min(axis=2) > 0.7 * small.max(axis=2))
    if white.sum() <= 0.03 * field.sum():
        return False
    green = cv2.GaussianBlur(view.rgb[..., GREEN], (0, 0), 1.5)
    dark_lines = cv2.morphologyEx(green, cv2.MORPH_BLACKHAT, disk(4))[::4, ::4]
    rows, columns = np.indices(field.shape)
    for column, row, radius in _sharp_circles(small):
        distance = np.hypot(columns - column, rows - row) / radius
        pupil = field & (distance < 0.75)
        iris = field & (distance > 1.1) & (distance < 1.25)
        if not pupil.any() or not iris.any():
            continue
        has_vessels = np.percentile(dark_lines[pupil], 90) > 2
        if _is_black_or_red(small[pupil]) and not has_vessels and white[iris].mean() < 0.5:
            return True
    return False


def _sharp_circles(small: Array) -> Iterator[Array]:
    """Yield the column, row and radius of each circle of a pupil's size in any channel."""
    for channel in cv2.split(small):
        circles = cv2.HoughCircles(
            channel, cv2.HOUGH_GRADIENT_ALT, 1, 10, param1=200, param2=0.85, minRadius=10, maxRadius=40
        )
        if circles is not None:
            yield from circles[0]


def _is_black_or_red(pixels: Array) -> bool:
    red, green, blue = np.median(pixels, axis=0)
    return bool(blue < _PALEST_PUPIL and max(green, blue) < red + 15)
