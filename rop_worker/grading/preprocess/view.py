"""The camera's circular field, cut from its frame and scaled to one size.

Everything downstream sees only the view, so frame size, borders and captions cannot sway a grade.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, Self

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from rop_clinical import Point
from rop_worker.grading.networks.shape import BLUE, COLOURS, FIELD, GREEN, RED

Array = NDArray[Any]

SIZE = 512  # The field's diameter in a view.
ILLUMINATION_SIGMA = 20.0
_THUMBNAIL_SIZE = 640
_LARGEST_SQUARE = 2560  # A larger square of the source frame is cropped in strips.
_STRIP_HEIGHT = 128
_TALLEST_LETTER = 32
_RIM = 4  # The outermost pixels of the field hold the lens's edge, not retina.


@dataclass(frozen=True)
class View:
    """A square picture of the camera's field, and where that square lies in its source frame."""

    rgb: Array  # SIZE x SIZE x 3 bytes, black outside the field.
    field: Array  # SIZE x SIZE booleans.
    origin: Point  # The view's top left corner in the source frame.
    scale: float  # Source pixels per view pixel.

    @classmethod
    def of_pixels(cls, pixels: Array) -> Self:
        """Return the view that has these `pixels`, as if it were its own source frame."""
        return cls(np.ascontiguousarray(pixels[..., COLOURS]), pixels[..., FIELD] > 0, (0, 0), 1)

    @property
    def pixels(self) -> Array:
        """What the networks are given: rows x columns x 4 bytes, which are red, green, blue and the field."""
        return np.dstack([self.rgb, self.field])

    def to_source(self, point: Point) -> Point:
        """Return where a point of the view lies in the source frame, to a tenth of a pixel."""
        left, top = self.origin
        column, row = point
        x = left + (column + 0.5) * self.scale - 0.5
        y = top + (row + 0.5) * self.scale - 0.5
        return round(float(x), 1), round(float(y), 1)

    def from_source(self, point: Point) -> Point:
        """Return where a point of the source frame lies in the view."""
        left, top = self.origin
        x, y = point
        return (x - left + 0.5) / self.scale - 0.5, (y - top + 0.5) / self.scale - 0.5

    def crop(self, layer: Array) -> Array:
        """Crop and scale a layer of the source frame, such as a drawn mask, as this view was."""
        return _crop(layer, self.origin, self.scale)

    def paste(self, layer: Array, size: tuple[int, int], zoom: float = 1.0) -> Array:
        """Put a layer of this view in its place on a frame of `size`, which is the source frame resized by `zoom`."""
        scale = self.scale * zoom
        left, top = (corner * zoom + (scale - 1) / 2 for corner in self.origin)
        return cv2.warpAffine(layer, np.array([[scale, 0, left], [0, scale, top]]), size)

    @cached_property
    def illumination(self) -> Array:
        """The view's broad colours, without its vessels and other detail."""
        return smooth_within(self.rgb.astype(np.float32), self.field, ILLUMINATION_SIGMA)

    @cached_property
    def relief(self) -> Array:
        """Each channel's departure from its surroundings, as a share of the local brightness."""
        relief = self.rgb - self.illumination
        relief /= cv2.merge([channel_mean(self.illumination) + 10] * 3)
        return cv2.copyTo(relief, self.field.view(np.uint8))


def grey_view() -> View:
    """Return a blank view for trying the networks. Its field is round, so it takes the memory that a real one does."""
    field = round_field(SIZE / 2 - _RIM)
    rgb = np.zeros((SIZE, SIZE, 3), np.uint8)
    rgb[field] = 128
    return View(rgb, field, (0, 0), 1)


def round_field(radius: float) -> Array:
    """Return the mask of a circle in the middle of a view."""
    rows, columns = np.indices((SIZE, SIZE)) - SIZE / 2
    return np.hypot(rows, columns) < radius


def size_of(picture: Array) -> tuple[int, int]:
    """Return a picture's width and height."""
    height, width = picture.shape[:2]
    return width, height


def thumbnail(rgb: Array) -> Array:
    """Return the frame at no more than 640 pixels on its longer side."""
    shrink = _thumbnail_shrink(rgb)
    width, height = (max(1, round(side / shrink)) for side in size_of(rgb))
    return cv2.resize(rgb, (width, height), interpolation=cv2.INTER_AREA)


def _thumbnail_shrink(rgb: Array) -> float:
    return max(1.0, max(size_of(rgb)) / _THUMBNAIL_SIZE)


def find_view(rgb: Array, regions: Sequence[Array] | None = None) -> View | None:
    """Return the view in a frame, or None if nothing in the frame is lit. Pass its `lit_regions` if they are known."""
    if regions is None:
        regions = lit_regions(thumbnail(rgb))
    if not regions:
        return None
    hull = cv2.convexHull(regions[0])[:, 0]
    outline = ((hull + 0.5) * _thumbnail_shrink(rgb)).astype(np.float32)
    (x, y), radius = cv2.minEnclosingCircle(outline)
    origin = (round(x - radius), round(y - radius))
    scale = max(1, round(2 * radius)) / SIZE

    field: Array = np.zeros((SIZE, SIZE), np.uint8)
    cv2.fillConvexPoly(field, np.round((outline - origin) / scale - 0.5).astype(np.int32), 1)
    field = cv2.erode(field, disk(_RIM), borderValue=0)
    if field.mean() < 0.05:
        return None
    square = _erase_captions(_crop(rgb, origin, scale), field)
    return View(cv2.copyTo(square, field), field > 0, origin, scale)


def smooth_within(layer: Array, region: Array, sigma: float) -> Array:
    """Return a layer after a wide Gaussian blur that takes in nothing from outside `region`."""

    def blurred_at_quarter_size(values: Array) -> Array:
        small = cv2.resize(values, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
        return cv2.GaussianBlur(small, (0, 0), sigma / 4)

    weight: Array = region.astype(np.float32)
    if layer.ndim == 3:
        weight = cv2.merge([weight] * layer.shape[2])
    mean = blurred_at_quarter_size(layer * weight) / (blurred_at_quarter_size(weight) + 1e-6)
    return cv2.resize(mean, size_of(region))


def disk(radius: int) -> Array:
    """Return a round structuring element, with which to erode or dilate a mask."""
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1, 2 * radius + 1))


def filled(polygons: Iterable[Array]) -> Array:
    """Return the mask of a view that polygons cover. Each has a column and a row for every corner."""
    mask = np.zeros((SIZE, SIZE), np.uint8)
    for corners in polygons:
        if len(corners):
            cv2.fillPoly(mask, [corners.astype(np.int32)], 1)
    return mask > 0


def inset(field: Array, radius: int) -> Array:
    """Return a convex field without its outer `radius` pixels.

    That is its erosion by a disk, but it is far quicker to work out from where each row begins and ends.
    """
    width = field.shape[1]
    left = _eroded_margins(field, radius)
    right = _eroded_margins(field[:, ::-1], radius)
    columns = np.arange(width)
    return (columns >= left[:, None]) & (columns < width - right[:, None])


def _eroded_margins(field: Array, radius: int) -> Array:
    """Return the number of pixels to the left of each row of a convex field, once it is eroded by a disk."""
    width = field.shape[1]
    margins = np.where(field.any(axis=1), field.argmax(axis=1), width)
    half_widths_of_disk = disk(radius).sum(axis=1).astype(int) // 2
    rows_under_disk = sliding_window_view(np.pad(margins, radius, constant_values=width), len(half_widths_of_disk))
    return (rows_under_disk + half_widths_of_disk).max(axis=1)


def channel_mean(rgb: Array) -> Array:
    """Return the mean of each pixel's three channels, many times faster than `mean` over the last axis does."""
    return (rgb[..., RED] + rgb[..., GREEN] + rgb[..., BLUE]) / 3


def brightest_channel(rgb: Array) -> Array:
    """Return the highest of each pixel's three channels, many times faster than `max` over the last axis does."""
    return np.maximum(np.maximum(rgb[..., RED], rgb[..., GREEN]), rgb[..., BLUE])


def lit_regions(small: Array) -> list[Array]:
    """Return the outline of each lit region of a thumbnail, largest first."""
    brightness = brightest_channel(_without_margins(small))
    black = min(float(np.percentile(brightness[::4, ::4], 3)), 20.0)
    lit: Array = (brightness > black + 9).astype(np.uint8)
    # Captions and the camera's orientation mark are thinner than this; the field is not.
    thinnest = max(2, round(np.sqrt(lit.sum()) / 28))
    lit = cv2.morphologyEx(lit, cv2.MORPH_OPEN, disk(thinnest))
    contours, _ = cv2.findContours(lit, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return sorted(contours, key=cv2.contourArea, reverse=True)


def _without_margins(rgb: Array) -> Array:
    """Black out a white or grey margin, banner or surround: one flat, neutral colour that reaches a corner."""
    rgb = rgb.copy()
    width, height = size_of(rgb)
    tolerance = (10, 10, 10)
    for row, column in product((0, height - 1), (0, width - 1)):
        corner = rgb[row, column]
        if corner.min() > 24 and np.ptp(corner) <= 6:
            cv2.floodFill(rgb, None, (column, row), (0, 0, 0), tolerance, tolerance, cv2.FLOODFILL_FIXED_RANGE)
    return rgb


def _crop(layer: Array, origin: Point, scale: float) -> Array:
    """Return a square of a frame at the size of a view. What lies beyond the frame's edge is black."""
    left, top = origin
    side = round(scale * SIZE)

    def strip(first_row: int, height: int) -> Array:
        shift = np.array([[1.0, 0, -left], [0, 1.0, -top - first_row]])
        return cv2.warpAffine(layer, shift, (side, height), flags=cv2.INTER_NEAREST)

    if side < SIZE:
        return cv2.resize(strip(0, side), (SIZE, SIZE), interpolation=cv2.INTER_CUBIC)
    if side <= _LARGEST_SQUARE:
        return cv2.resize(strip(0, side), (SIZE, SIZE), interpolation=cv2.INTER_AREA)

    # The square around a wide field can be many times its frame, so it is narrowed a strip at a time.
    narrowed = []
    for first_row in range(0, side, _STRIP_HEIGHT):
        height = min(_STRIP_HEIGHT, side - first_row)
        narrowed.append(cv2.resize(strip(first_row, height), (SIZE, height), interpolation=cv2.INTER_AREA))
    return cv2.resize(np.concatenate(narrowed), (SIZE, SIZE), interpolation=cv2.INTER_AREA)


def _erase_captions(rgb: Array, field: Array) -> Array:
    """Paint over burned-in text: short, thin strokes that stand out far more than anything in a retina does."""
    contrast = cv2.morphologyEx(rgb, cv2.MORPH_TOPHAT, np.ones((9, 9), np.uint8))
    strokes = (np.maximum(contrast[..., GREEN], contrast[..., BLUE]) > 70) & (brightest_channel(rgb) > 170)
    if (strokes & inset(field, 8)).sum() < 20:  # A glint on the rim is no caption.
        return rgb
    _, labels, stats, _ = cv2.connectedComponentsWithStats(strokes.astype(np.uint8))
    is_short = stats[:, cv2.CC_STAT_HEIGHT] <= _TALLEST_LETTER
    letters = strokes & is_short[labels.astype(int)]
    return cv2.inpaint(rgb, cv2.dilate(letters.astype(np.uint8), disk(3)), 3, cv2.INPAINT_TELEA)
