"""Centre lines of elongated structures, and the image's cross-sections along them."""

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d, map_coordinates
from skimage.morphology import skeletonize

from rop_worker.grading.preprocess.view import Array

_AROUND = ((-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1))


def centre_lines(mask: Array, shortest: int) -> list[Array]:
    """The unbranched stretches of a mask's skeleton, each as (column, row) points one pixel apart."""
    skeleton = skeletonize(mask).astype(np.uint8)
    # At a fork, a walk around the pixel meets the skeleton three times or more. A mere corner meets it twice.
    around = [np.roll(skeleton, step, axis=(0, 1)) for step in _AROUND]
    meetings = sum(after > before for before, after in zip(around, around[1:] + around[:1], strict=True))
    forks = cv2.dilate(skeleton * (meetings >= 3), np.ones((3, 3), np.uint8))
    contours, _ = cv2.findContours(skeleton * (forks == 0), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    lines = []
    for contour in contours:
        # The contour of a thin line runs to one end, to the other and back: keep the part between the ends.
        points = contour[:, 0].astype(float)
        ends = np.flatnonzero((np.roll(points, 1, axis=0) == np.roll(points, -1, axis=0)).all(axis=1))
        if not len(ends):
            continue
        longest = max(np.split(np.roll(points, -ends[0], axis=0), ends[1:] - ends[0]), key=len)
        if len(longest) >= 0.7 * shortest:
            line = _evenly_spaced(smooth(longest, 1.5))
            if len(line) >= shortest:
                lines.append(line)
    return lines


def smooth(line: Array, sigma: float) -> Array:
    """A Gaussian along the line that leaves its ends, and any straight line, in place."""
    pad = int(4 * sigma) + 1
    padded = np.pad(line, ((pad, pad), (0, 0)), mode="reflect", reflect_type="odd")
    return gaussian_filter1d(padded, sigma, axis=0)[pad:-pad]


def _normals(line: Array) -> Array:
    direction = np.gradient(line, axis=0)
    return direction[:, ::-1] * [1, -1] / (np.hypot(*direction.T)[:, None] + 1e-9)


def cross_sections(layer: Array, line: Array, offsets: Array) -> Array:
    """One row for each point of the line, sampled at `offsets` to either side."""
    points = line[:, None] + _normals(line)[:, None] * offsets[:, None]
    return map_coordinates(layer, [points[..., 1], points[..., 0]], order=1, mode="nearest")


def peak_shape(profile: Array, offsets: Array) -> tuple[float, float]:
    """The height of a profile's central peak above its two flanks, and its width at half that height."""
    middle, flank = len(profile) // 2, max(1, len(profile) // 6)
    peak = profile - np.linspace(profile[:flank].mean(), profile[-flank:].mean(), len(profile))
    top = middle - flank + int(peak[middle - flank : middle + flank + 1].argmax())
    if peak[top] <= 0:
        return 0.0, 0.0
    width = 0.0
    for side in (peak[top:], peak[top::-1]):
        falling = np.minimum.accumulate(side)
        width += float(np.interp(-peak[top] / 2, -falling, np.arange(len(side))))
    return float(peak[top]), width * float(offsets[1] - offsets[0])


def _evenly_spaced(line: Array) -> Array:
    along = np.append(0, np.hypot(*np.diff(line, axis=0).T).cumsum())
    steps = np.arange(0, along[-1], 1.0)
    return np.column_stack([np.interp(steps, along, line[:, axis]) for axis in (0, 1)])
