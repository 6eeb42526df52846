"""The camera's circular field, cut from its frame and scaled to one size.

Everything downstream sees only the view, so frame size, borders and captions cannot sway a grade.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, Self

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from rop_clinical import Point

Array = NDArray[Any]

SIZE = 512  # The field's diameter in a view.
ILLUMINATION_SIGMA = 20.0
DARKEST = 32  # A retina with no channel this bright cannot be read.
_THUMBNAIL_SIZE = 640
_LARGEST_SQUARE, _STRIP = 2560, 128
_TALLEST_LETTER = 32
_RIM = 4  # The outermost pixels of the field hold the lens's edge, not retina.


@dataclass(frozen=True)
class View:
    rgb: Array  # SIZE x SIZE x 3 bytes, black outside the field.
    field: Array  # SIZE x SIZE booleans.
    origin: Point  # The view's top left corner in the source frame.
    scale: float  # Source pixels per view pixel.

    @classmethod
    def of_pixels(cls, pixels: Array) -> Self:
        """The view that has these `pixels`, as if it were its own source frame."""
        return cls(np.ascontiguousarray(pixels[..., :3]), pixels[..., 3] > 0, (0, 0), 1)

    @property
    def pixels(self) -> Array:
        """What the networks are given: rows x columns x 4 bytes, which are red, green, blue and the field."""
        return np.dstack([self.rgb, self.field])

    def to_source(self, point: Point) -> Point:
        x, y = (corner + (value + 0.5) * self.scale - 0.5 for corner, value in zip(self.origin, point, strict=True))
        return round(float(x), 1), round(float(y), 1)

    def from_source(self, point: Point) -> Point:
        x, y = ((value - corner + 0.5) / self.scale - 0.5 for corner, value in zip(self.origin, point, strict=True))
        return x, y

    def crop(self, layer: Array) -> Array:
        """A layer of the source frame, such as a drawn mask, in this view's geometry."""
        return _cut(layer, self.origin, self.scale)

    def paste(self, layer: Array, size: tuple[int, int], zoom: float = 1.0) -> Array:
        """A layer of this view on a frame of `size`: the source frame, resized by `zoom`."""
        scale = self.scale * zoom
        x, y = (corner * zoom + (scale - 1) / 2 for corner in self.origin)
        return cv2.warpAffine(layer, np.array([[scale, 0, x], [0, scale, y]]), size)

    @cached_property
    def illumination(self) -> Array:
        return smooth_within(self.rgb.astype(np.float32), self.field, ILLUMINATION_SIGMA)

    @cached_property
    def relief(self) -> Array:
        """Each channel's departure from its surroundings, as a share of the local brightness."""
        relief = self.rgb - self.illumination
        relief /= cv2.merge([channel_mean(self.illumination) + 10] * 3)
        return cv2.copyTo(relief, self.field.view(np.uint8))


def grey_view() -> View:
    """A blank view, for trying the networks."""
    return View(np.full((SIZE, SIZE, 3), 128, np.uint8), np.ones((SIZE, SIZE), bool), (0, 0), 1)


def thumbnail(rgb: Array) -> Array:
    """The frame at no more than 640 pixels on its longer side."""
    shrink = max(1.0, max(rgb.shape[:2]) / _THUMBNAIL_SIZE)
    size = (max(1, round(rgb.shape[1] / shrink)), max(1, round(rgb.shape[0] / shrink)))
    return cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)


def find_view(rgb: Array, regions: Sequence[Array] | None = None) -> View | None:
    """The view in a frame, or None if nothing in the frame is lit. Pass its `lit_regions` if they are at hand."""
    regions = lit_regions(thumbnail(rgb)) if regions is None else regions
    if not regions:
        return None
    shrink = max(1.0, max(rgb.shape[:2]) / _THUMBNAIL_SIZE)
    outline = ((cv2.convexHull(regions[0])[:, 0] + 0.5) * shrink).astype(np.float32)
    (x, y), radius = cv2.minEnclosingCircle(outline)
    side = max(1, round(2 * radius))
    origin, scale = (round(x - radius), round(y - radius)), side / SIZE

    field: Array = np.zeros((SIZE, SIZE), np.uint8)
    cv2.fillConvexPoly(field, np.round((outline - origin) / scale - 0.5).astype(np.int32), 1)
    field = cv2.erode(field, disk(_RIM), borderValue=0)
    if field.mean() < 0.05:
        return None
    return View(cv2.copyTo(_erase_captions(_cut(rgb, origin, scale), field), field), field > 0, origin, scale)


def smooth_within(layer: Array, region: Array, sigma: float) -> Array:
    """A wide Gaussian blur that takes in nothing from outside `region`."""
    weight: Array = region.astype(np.float32)
    if layer.ndim == 3:
        weight = cv2.merge([weight] * layer.shape[2])
    total, share = (
        cv2.GaussianBlur(cv2.resize(part, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA), (0, 0), sigma / 4)
        for part in (layer * weight, weight)
    )
    return cv2.resize(total / (share + 1e-6), region.shape[::-1])


def disk(radius: int) -> Array:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1, 2 * radius + 1))


def inset(field: Array, radius: int) -> Array:
    """A convex field without its outer `radius` pixels: its erosion by a disk, worked out from the rows' ends."""
    width = field.shape[1]
    reach = disk(radius).sum(axis=1).astype(int) // 2
    margins = (np.where(field.any(axis=1), side.argmax(axis=1), width) for side in (field, field[:, ::-1]))
    left, right = (
        (sliding_window_view(np.pad(margin, radius, constant_values=width), len(reach)) + reach).max(axis=1)[:, None]
        for margin in margins
    )
    columns = np.arange(width)
    return (columns >= left) & (columns < width - right)


def channel_mean(layer: Array) -> Array:
    """Many times faster than reducing the last axis, as is `brightest_channel`."""
    return (layer[..., 0] + layer[..., 1] + layer[..., 2]) / 3


def brightest_channel(rgb: Array) -> Array:
    return np.maximum(np.maximum(rgb[..., 0], rgb[..., 1]), rgb[..., 2])


def lit_regions(small: Array) -> list[Array]:
    """The outline of each lit region of a thumbnail, largest first."""
    brightness = brightest_channel(_without_margins(small))
    black = min(float(np.percentile(brightness[::4, ::4], 3)), 20.0)
    lit: Array = (brightness > black + 9).astype(np.uint8)
    # Captions and the camera's orientation mark are thinner than this; the field is not.
    lit = cv2.morphologyEx(lit, cv2.MORPH_OPEN, disk(max(2, round(np.sqrt(lit.sum()) / 28))))
    contours, _ = cv2.findContours(lit, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return sorted(contours, key=cv2.contourArea, reverse=True)


def _without_margins(rgb: Array) -> Array:
    """Black out a white or grey margin, banner or surround: one flat, neutral colour that reaches a corner."""
    rgb = rgb.copy()
    for row, column in product((0, rgb.shape[0] - 1), (0, rgb.shape[1] - 1)):
        if rgb[row, column].min() > 24 and np.ptp(rgb[row, column]) <= 6:
            cv2.floodFill(rgb, None, (column, row), (0, 0, 0), (10, 10, 10), (10, 10, 10), cv2.FLOODFILL_FIXED_RANGE)
    return rgb


def _cut(layer: Array, origin: Point, scale: float) -> Array:
    side = round(scale * SIZE)

    def strip(top: int, height: int) -> Array:
        shift = np.array([[1.0, 0, -origin[0]], [0, 1.0, -origin[1] - top]])
        return cv2.warpAffine(layer, shift, (side, height), flags=cv2.INTER_NEAREST)

    if side <= _LARGEST_SQUARE:
        square = strip(0, side)
    else:  # Narrowed a strip at a time, since the square around a wide field can be many times its frame.
        strips = (strip(top, min(_STRIP, side - top)) for top in range(0, side, _STRIP))
        square = np.concatenate([cv2.resize(rows, (SIZE, len(rows)), interpolation=cv2.INTER_AREA) for rows in strips])
    return cv2.resize(square, (SIZE, SIZE), interpolation=cv2.INTER_AREA if side >= SIZE else cv2.INTER_CUBIC)


def _erase_captions(rgb: Array, field: Array) -> Array:
    """Paint over burned-in text: short, thin strokes that stand out far more than anything in a retina does."""
    contrast = cv2.morphologyEx(rgb, cv2.MORPH_TOPHAT, np.ones((9, 9), np.uint8))
    strokes = (np.maximum(contrast[..., 1], contrast[..., 2]) > 70) & (brightest_channel(rgb) > 170)
    if (strokes & inset(field, 8)).sum() < 20:  # A glint on the rim is no caption.
        return rgb
    _, labels, stats, _ = cv2.connectedComponentsWithStats(strokes.astype(np.uint8))
    letters = strokes & (stats[:, cv2.CC_STAT_HEIGHT] <= _TALLEST_LETTER)[labels.astype(int)]
    return cv2.inpaint(rgb, cv2.dilate(letters.astype(np.uint8), disk(3)), 3, cv2.INPAINT_TELEA)
