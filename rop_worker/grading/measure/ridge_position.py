"""Where a ridge lies around the disc, whether in one view or on an eye's map."""

import numpy as np

from rop_worker.grading.preprocess.view import Array

_PIXELS_IN_AN_HOUR = 40  # An hour with less of the ridge does not count.
_MOST_POSTERIOR_PERCENTILE = 2  # The very nearest pixel may be a stray one.


def posterior_distance(distances: Array) -> Array:
    """Return how far a ridge's most posterior part is from the disc. The last axis has the distance of each pixel."""
    return np.percentile(distances, _MOST_POSTERIOR_PERCENTILE, axis=-1)


def clock_hours_of(across: Array, down: Array) -> frozenset[int]:
    """Return the clock hours, 1-12, that a ridge covers, given each pixel's offset from the disc."""
    clockwise_from_the_top = np.arctan2(across, -down)
    hours = np.round(clockwise_from_the_top * 6 / np.pi).astype(int) % 12
    covered = np.flatnonzero(np.bincount(hours) >= _PIXELS_IN_AN_HOUR)
    return frozenset(int(hour) or 12 for hour in covered)
