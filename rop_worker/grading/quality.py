"""Whether a view can be read at all: its colours, and what spoils each of its regions."""

from collections import Counter
from dataclasses import dataclass

import cv2
import numpy as np

from rop_clinical import Point, Refusal
from rop_worker.grading.preprocess.view import SIZE, Array, View, brightest_channel, inset

SMALLEST_FIELD = 240  # Source pixels across.
_LEAST_USABLE = 0.4
_DARKEST = 32
_CELL = SIZE // 4
_REGIONS = [
    np.s_[top : top + _CELL, left : left + _CELL]
    for top in range(_CELL // 2, SIZE - _CELL, _CELL)
    for left in range(_CELL // 2, SIZE - _CELL, _CELL)
]


@dataclass(frozen=True)
class Quality:
    usable: float  # The share of nine regions with no fault.
    refusal: Refusal | None  # The commonest fault, when too few regions are usable.


def colour_fault(view: View) -> Refusal | None:
    """A retina is red, orange or olive. Blue, purple or bright green means that its channels were misread."""
    pixels = view.rgb[::4, ::4][view.field[::4, ::4]].astype(np.float32)
    red, green, blue = pixels.mean(axis=0)
    if np.abs(np.diff(pixels, axis=1)).mean() < 0.02 * pixels.mean():
        return Refusal.GREYSCALE
    if blue > 1.05 * red or blue > 1.3 * green or green > 1.35 * red:
        return Refusal.WRONG_COLOUR
    return None


def assess_quality(view: View) -> Quality:
    inner = inset(view.field, 14)
    relief = np.ascontiguousarray(view.relief[..., 1])
    blurs = [cv2.GaussianBlur(relief, (0, 0), sigma) for sigma in (1, 2, 4, 8)]
    layers = (brightest_channel(view.rgb), view.rgb[..., 1], np.abs(blurs[0] - blurs[1]), np.abs(blurs[2] - blurs[3]))
    faults = [
        _fault(*(layer[region][inner[region]] for layer in layers)) if inner[region].mean() > 0.2 else Refusal.DARK
        for region in _REGIONS
    ]
    usable = faults.count(None) / len(faults)
    return Quality(usable, None if usable >= _LEAST_USABLE else Counter(filter(None, faults)).most_common(1)[0][0])


def is_lit(view: View, point: Point | None) -> bool:
    return point is not None and bool(view.illumination[round(point[1]), round(point[0])].max() >= _DARKEST)


def _fault(brightest: Array, green: Array, fine: Array, coarse: Array) -> Refusal | None:
    if np.median(brightest) < _DARKEST:
        return Refusal.DARK
    if (green > 235).mean() > 0.35:  # Vessels show in green; red saturates in many good photographs.
        return Refusal.GLARE
    detail = np.percentile(fine, 97)
    return Refusal.BLURRED if detail < 0.003 or detail < 0.45 * np.percentile(coarse, 97) else None
