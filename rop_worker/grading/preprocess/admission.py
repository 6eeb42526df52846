"""What a frame's size, layout and colours say of it, without any network."""

import cv2
import numpy as np

from rop_clinical import Refusal
from rop_worker.grading.preprocess.fields import several_fields
from rop_worker.grading.preprocess.view import DARKEST, SIZE, Array, View, disk, find_view, lit_regions

SMALLEST_FIELD = 240  # Source pixels across.
_PALEST_PUPIL = 70


def admit(rgb: Array, small: Array) -> tuple[View | None, Refusal | None]:
    """The view in a frame with thumbnail `small`, and what rules it out before any network sees it."""
    if min(rgb.shape[:2]) < 0.75 * SMALLEST_FIELD:
        return None, Refusal.TOO_SMALL
    regions = lit_regions(small)
    view = find_view(rgb, regions)
    if view is None:
        faint = small.min() < small.max() < DARKEST and np.ptp(small.mean(axis=(0, 1))) > 0.2
        return None, Refusal.DARK if faint else Refusal.NOT_INFANT_FUNDUS
    if several_fields(small, regions):
        return None, colour_fault(view) or Refusal.SEVERAL_FIELDS
    if view.scale * SIZE < SMALLEST_FIELD:
        return view, Refusal.TOO_SMALL
    return view, colour_fault(view)


def colour_fault(view: View) -> Refusal | None:
    """Greyscale, or channels that were misread. A camera's white balance may well leave a retina blue or purple."""
    pixels = view.rgb[::4, ::4][view.field[::4, ::4]].astype(np.float32)
    if np.abs(np.diff(pixels, axis=1)).mean() < 0.02 * pixels.mean():
        return Refusal.GREYSCALE
    red, green, blue = pixels.mean(axis=0)
    # Under any tint, it is red that comes and goes across a retina, and its light and shade show in green too.
    logs = np.log(pixels + 8).T
    red_as_blue = green > red and np.std(logs[2] - logs[1]) > np.std(logs[0] - logs[1])
    chroma_as_green = np.cov(pixels[:, 0], pixels[:, 1])[0, 1] < 0.1 * np.var(pixels[:, 0])
    if green > 1.35 * red or blue > 1.6 * red or blue > 1.7 * green:
        return Refusal.WRONG_COLOUR
    return Refusal.WRONG_COLOUR if blue > red and (red_as_blue or chroma_as_green) else None


def is_external(view: View) -> bool:
    """Whether it shows a sharp, round pupil with no vessels in it, and the white of an eye beside it.

    A white pupil may be a detachment, and a round patch in red surroundings a lesion, so neither counts.
    """
    small = cv2.GaussianBlur(cv2.resize(view.rgb, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA), (0, 0), 0.8)
    field = view.field[::4, ::4]
    white = field & (small.min(axis=2) > 120) & (small.min(axis=2) > 0.7 * small.max(axis=2))
    lines = cv2.morphologyEx(cv2.GaussianBlur(view.rgb[..., 1], (0, 0), 1.5), cv2.MORPH_BLACKHAT, disk(4))[::4, ::4]
    rows, columns = np.indices(field.shape)
    for channel in cv2.split(small):
        circles = cv2.HoughCircles(
            channel, cv2.HOUGH_GRADIENT_ALT, 1, 10, param1=200, param2=0.85, minRadius=10, maxRadius=40
        )
        for x, y, radius in [] if circles is None else circles[0]:
            distance = np.hypot(columns - x, rows - y) / radius
            pupil, iris = field & (distance < 0.75), field & (distance > 1.1) & (distance < 1.25)
            if not pupil.any() or not iris.any():
                continue
            red, green, blue = np.median(small[pupil], axis=0)
            black_or_red = blue < _PALEST_PUPIL and max(green, blue) < red + 15
            empty = black_or_red and np.percentile(lines[pupil], 90) <= 2
            if empty and white[iris].mean() < 0.5 and white.sum() > 0.03 * field.sum():
                return True
    return False
