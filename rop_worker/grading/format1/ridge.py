"""How a ridge looks along its centre line, from which a format 1 bundle tells stages 1, 2 and 3 apart."""

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d, map_coordinates
from skimage.morphology import skeletonize

from rop_worker.grading.measure.vessels import peak_shape
from rop_worker.grading.networks.shape import GREEN, RED
from rop_worker.grading.preprocess.view import SIZE, Array, View, channel_mean, disk

_AROUND = ((-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1))
_OFFSETS = np.arange(-18.0, 18.1)
_STRETCH = 24  # Pixels of ridge averaged into one cross-section.


def measure_ridge(view: View, mask: Array) -> list[float] | None:
    """Return the logarithms of a ridge's width, contrast, redness, raggedness and extent, or None if it has no length.

    The first four are those of its worst stretches.
    """
    brightness = channel_mean(view.relief)
    redness = view.relief[..., RED] - view.relief[..., GREEN]
    closed = cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_CLOSE, disk(3)) > 0
    stretches = []
    for rough in _centre_lines(closed, shortest=8):
        line = _smooth(rough, 4)
        light = _cross_sections(brightness, line, _OFFSETS)
        red = _cross_sections(redness, line, _OFFSETS)
        uneven = np.abs(gaussian_filter1d(light, 1.5, axis=0) - gaussian_filter1d(light, 8, axis=0))
        for part in np.array_split(np.arange(len(line)), max(1, len(line) // _STRETCH)):
            contrast, width = peak_shape(light[part].mean(axis=0), _OFFSETS)
            reddest = red[part].mean(axis=0).max() - np.median(red[part])
            stretches.append([width / SIZE, contrast, reddest, uneven[part, 8:-8].mean()])
    if not stretches:
        return None
    worst = np.percentile(stretches, 75, axis=0)
    return [*np.log(worst + 0.002).tolist(), float(np.log(mask.sum() / SIZE**2))]


def _centre_lines(mask: Array, shortest: int) -> list[Array]:
    """Return the unbranched stretches of a mask's skeleton, each as (column, row) points one pixel apart."""
    skeleton = skeletonize(mask).astype(np.uint8)
    # At a fork, a walk around the pixel meets the skeleton three times or more. A mere corner meets it twice.
    around = [np.roll(skeleton, step, axis=(0, 1)) for step in _AROUND]
    meetings = sum(after > before for before, after in zip(around, around[1:] + around[:1], strict=True))
    forks = cv2.dilate(np.where(meetings >= 3, skeleton, 0), np.ones((3, 3), np.uint8))
    branches = np.where(forks == 0, skeleton, 0)
    contours, _ = cv2.findContours(branches, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    lines = []
    for contour in contours:
        # The contour of a thin line runs to one end, to the other and back: keep the part between the ends.
        points = contour[:, 0].astype(float)
        ends = np.flatnonzero((np.roll(points, 1, axis=0) == np.roll(points, -1, axis=0)).all(axis=1))
        if not len(ends):
            continue
        longest = max(np.split(np.roll(points, -ends[0], axis=0), ends[1:] - ends[0]), key=len)
        if len(longest) >= 0.7 * shortest:
            line = _evenly_spaced(_smooth(longest, 1.5))
            if len(line) >= shortest:
                lines.append(line)
    return lines


def _smooth(line: Array, sigma: float) -> Array:
    """Smooth a line with a Gaussian that leaves its ends, and any straight line, in place."""
    pad = int(4 * sigma) + 1
    padded = np.pad(line, ((pad, pad), (0, 0)), mode="reflect", reflect_type="odd")
    return gaussian_filter1d(padded, sigma, axis=0)[pad:-pad]


def _normals(line: Array) -> Array:
    direction = np.gradient(line, axis=0)
    return direction[:, ::-1] * [1, -1] / (np.hypot(*direction.T)[:, None] + 1e-9)


def _cross_sections(layer: Array, line: Array, offsets: Array) -> Array:
    """Sample a layer at `offsets` to either side of a line. The result has one row for each point of the line."""
    points = line[:, None] + _normals(line)[:, None] * offsets[:, None]
    return map_coordinates(layer, [points[..., 1], points[..., 0]], order=1, mode="nearest")


def _evenly_spaced(line: Array) -> Array:
    along = np.append(0, np.hypot(*np.diff(line, axis=0).T).cumsum())
    steps = np.arange(0, along[-1], 1.0)
    return np.column_stack([np.interp(steps, along, line[:, axis]) for axis in (0, 1)])
