"""Telling a picture that holds several photographs from one that holds a single field."""

from collections.abc import Sequence

import cv2
import numpy as np

from rop_worker.grading.preprocess.view import Array, brightest_channel, disk

_SMALLEST_SHARE = 0.03  # Of the largest field's area. A logo is smaller.
_LONGEST = 1.9  # Times its width. One field that fills a 16:9 frame is shorter.
_SHORTEST_SEAM = 0.2  # Of the field's narrower side.


def has_several_fields(small: Array, regions: Sequence[Array]) -> bool:
    """Whether a thumbnail with these lit regions holds fields apart, touching, or joined along a straight edge."""
    largest, *others = regions
    least_area = _SMALLEST_SHARE * cv2.contourArea(largest)
    if any(_is_field(small, other, least_area) for other in others):
        return True
    return _is_row_of_fields(small, largest) or _has_notch(small, largest) or _has_seam(small, largest)


def _is_row_of_fields(small: Array, outline: Array) -> bool:
    """Whether a region is too long for one field, and spans most of the picture."""
    _, _, width, height = cv2.boundingRect(outline)
    length = max(width, height)
    return length > _LONGEST * min(width, height) and length > 0.8 * max(small.shape)


def _is_field(small: Array, outline: Array, least_area: float) -> bool:
    """Whether a region is a photograph. A banner is longer, and a panel or a logo is mostly of one flat colour."""
    left, top, width, height = cv2.boundingRect(outline)
    if cv2.contourArea(outline) < least_area or max(width, height) > 3 * min(width, height):
        return False
    middle = small[top + height // 4 : top + 3 * height // 4 + 1, left + width // 4 : left + 3 * width // 4 + 1]
    return bool(np.abs(middle - np.median(middle, axis=(0, 1))).max(axis=2).mean() > 1)


def _has_notch(small: Array, outline: Array) -> bool:
    """Whether a region has the sharp notch that round fields leave where they meet.

    A shadow also hollows an outline, but with a soft edge.
    """
    region = _region_mask(small, outline)
    hull = cv2.fillConvexPoly(np.zeros_like(region), cv2.convexHull(outline), 1)
    reach = max(3, round(np.sqrt(cv2.contourArea(outline)) / 50))
    hollows = cv2.morphologyEx(hull - region, cv2.MORPH_OPEN, np.ones((2 * reach, 2 * reach), np.uint8))
    if not hollows.any():
        return False
    edge = (cv2.dilate(hollows, disk(1)) > 0) & (region > 0)
    steps = cv2.morphologyEx(brightest_channel(small), cv2.MORPH_GRADIENT, disk(3))
    return bool((steps[edge] > 20).sum() > 10 * reach)


def _has_seam(small: Array, outline: Array) -> bool:
    """Whether a region has a long step in brightness along exactly one row or column, as no retina has."""
    left, top, width, height = cv2.boundingRect(outline)
    box = np.s_[top : top + height, left : left + width]
    picture = small[box]
    inside = cv2.erode(_region_mask(small, outline), np.ones((25, 25), np.uint8), borderValue=0)[box]
    length = max(16, round(_SHORTEST_SEAM * min(width, height)))
    return _has_step_along_a_row(picture, inside, length) or _has_step_along_a_row(
        cv2.transpose(picture), inside.T, length
    )


def _has_step_along_a_row(picture: Array, inside: Array, length: int) -> bool:
    if len(picture) <= 8:
        return False
    steps = brightest_channel(cv2.absdiff(picture[2:], picture[:-2]))
    three_rows_away = np.maximum(steps[:-6], steps[6:])
    excess = cv2.subtract(steps[3:-3], cv2.add(three_rows_away, three_rows_away))
    is_sharp = (excess > 8) & (inside[4:-4] > 0)
    share_of_length = cv2.blur(is_sharp.astype(np.float32), (length, 1), borderType=cv2.BORDER_CONSTANT)
    return bool(share_of_length.max() > 0.8)


def _region_mask(small: Array, outline: Array) -> Array:
    return cv2.drawContours(np.zeros(small.shape[:2], np.uint8), [outline], 0, 1, cv2.FILLED)
