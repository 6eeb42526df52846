"""What spoils each region of a view: blur, darkness or glare."""

from collections import Counter
from dataclasses import dataclass

import cv2
import numpy as np

from rop_clinical import Point, Refusal
from rop_worker.grading.preprocess.view import DARKEST, SIZE, Array, View, brightest_channel, inset

_LEAST_USABLE = 0.4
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


def assess_quality(view: View) -> Quality:
    """How much of the view is usable, and its commonest fault if that is too little."""
    inner = inset(view.field, 14)
    relief = np.ascontiguousarray(view.relief[..., 1])
    blurs = [cv2.GaussianBlur(relief, (0, 0), sigma) for sigma in (1, 2, 4, 8)]
    layers = (brightest_channel(view.rgb), view.rgb[..., 1], np.abs(blurs[0] - blurs[1]), np.abs(blurs[2] - blurs[3]))
    faults = [
        _fault(*(layer[region][inner[region]] for layer in layers)) if inner[region].mean() > 0.2 else Refusal.DARK
        for region in _REGIONS
    ]
    usable = faults.count(None) / len(faults)
    if usable >= _LEAST_USABLE:
        return Quality(usable, None)
    # With no detail left to know a retina by, only its colours tell a poor view of one from some other picture.
    red, green, blue = view.rgb[::4, ::4][view.field[::4, ::4]].T
    if (red < 0.75 * np.maximum(green, blue) - 4).mean() > 0.25:
        return Quality(usable, Refusal.NOT_INFANT_FUNDUS)
    return Quality(usable, Counter(filter(None, faults)).most_common(1)[0][0])


def is_lit(view: View, point: Point | None) -> bool:
    """Whether there is a point, with enough light on it."""
    return point is not None and bool(view.illumination[round(point[1]), round(point[0])].max() >= DARKEST)


def _fault(brightest: Array, green: Array, fine: Array, coarse: Array) -> Refusal | None:
    if np.median(brightest) < DARKEST:
        return Refusal.DARK
    if (green > 235).mean() > 0.35:  # Vessels show in green; red saturates in many good photographs.
        return Refusal.GLARE
    detail = np.percentile(fine, 97)
    return Refusal.BLURRED if detail < 0.003 or detail < 0.45 * np.percentile(coarse, 97) else None
