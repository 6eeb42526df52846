"""Telling a picture that holds several photographs from one that holds a single field."""

from collections.abc import Sequence

import cv2
import numpy as np

from rop_worker.grading.preprocess.view import Array, brightest_channel, disk

_SMALLEST_SHARE = 0.03  # Of the largest field's area. A logo is smaller.
_LONGEST = 1.9  # Times its width. One field that fills a 16:9 frame is shorter.
_SHORTEST_SEAM = 0.2  # Of the field's narrower side.


def several_fields(small: Array, regions: Sequence[Array]) -> bool:
    """Whether a thumbnail with these lit regions holds fields apart, touching, or joined along a straight edge."""
    largest, *others = regions
    apart = any(_is_field(small, other, _SMALLEST_SHARE * cv2.contourArea(largest)) for other in others)
    _, _, width, height = cv2.boundingRect(largest)
    in_a_row = max(width, height) > _LONGEST * min(width, height) and max(width, height) > 0.8 * max(small.shape)
    return apart or in_a_row or _has_notch(small, largest) or _has_seam(small, largest)


def _is_field(small: Array, outline: Array, least_area: float) -> bool:
    """A banner is long, and a panel or a logo is mostly of one flat colour."""
    left, top, width, height = cv2.boundingRect(outline)
    if cv2.contourArea(outline) < least_area or max(width, height) > 3 * min(width, height):
        return False
    middle = small[top + height // 4 : top + 3 * height // 4 + 1, left + width // 4 : left + 3 * width // 4 + 1]
    return bool(np.abs(middle - np.median(middle, axis=(0, 1))).max(axis=2).mean() > 1)


def _has_notch(small: Array, outline: Array) -> bool:
    """Where round fields meet, their rims leave a notch. A shadow also hollows an outline, but with a soft edge."""
    region = cv2.drawContours(np.zeros(small.shape[:2], np.uint8), [outline], 0, 1, cv2.FILLED)
    hull = cv2.fillConvexPoly(np.zeros_like(region), cv2.convexHull(outline), 1)
    reach = max(3, round(np.sqrt(cv2.contourArea(outline)) / 50))
    hollows = cv2.morphologyEx(hull - region, cv2.MORPH_OPEN, np.ones((2 * reach, 2 * reach), np.uint8))
    if not hollows.any():
        return False
    edge = (cv2.dilate(hollows, disk(1)) > 0) & (region > 0)
    steps = cv2.morphologyEx(brightest_channel(small), cv2.MORPH_GRADIENT, disk(3))
    return bool((steps[edge] > 20).sum() > 10 * reach)


def _has_seam(small: Array, outline: Array) -> bool:
    """Nothing in a retina makes a long step along exactly one row or column."""
    left, top, width, height = cv2.boundingRect(outline)
    inside = cv2.drawContours(np.zeros(small.shape[:2], np.uint8), [outline], 0, 1, cv2.FILLED)
    inside = cv2.erode(inside, np.ones((25, 25), np.uint8), borderValue=0)
    length = max(16, round(_SHORTEST_SEAM * min(width, height)))
    box = np.s_[top : top + height, left : left + width]
    for picture, lit in ((small[box], inside[box]), (cv2.transpose(small[box]), inside[box].T)):
        if len(picture) > 8:
            steps = brightest_channel(cv2.absdiff(picture[2:], picture[:-2]))
            around = np.maximum(steps[:-6], steps[6:])
            sharp = (cv2.subtract(steps[3:-3], cv2.add(around, around)) > 8) & (lit[4:-4] > 0)
            if cv2.blur(sharp.astype(np.float32), (length, 1), borderType=cv2.BORDER_CONSTANT).max() > 0.8:
                return True
    return False
