"""Pictures that decode without an error although part of them is missing, and was filled in."""

import numpy as np
from numpy.typing import NDArray

from dicom_node.errors import DamagedError

_MIN_SIDE = 128  # In less, a filled part cannot be told from a plain one.
_SAMPLED_COLUMNS = 160
_PERIOD = 16  # Rows. What a JPEG decoder makes up repeats with its blocks.

# In grey levels.
_COMPRESSION_NOISE = 2
_VISIBLE = 6
_DARK = 32

# The least share of the picture that counts as filled. Cameras leave black margins and gutters of their own.
_MIN_FILL = 0.05
_MIN_BLACK_FILL = 0.14
_MIN_INNER_FILL = 0.1
_MIN_SIDEWAYS_FILL = 0.25
_NEARLY_ALL = 0.75
_MIN_EDGE = 0.2  # The share of a row that ends at once. The rim of a round field ends gradually.


def check_not_filled(rgb: NDArray[np.uint8]) -> None:
    """Raise DamagedError if the picture breaks off into a band of one colour or of one repeated row."""
    if min(rgb.shape[:2]) < _MIN_SIDE:
        return
    sideways = rgb.swapaxes(0, 1)  # Black columns never count, since a round field has them on both sides.
    if _has_filled_rows(rgb, _MIN_FILL, _MIN_BLACK_FILL) or _has_filled_rows(sideways, _MIN_SIDEWAYS_FILL, 1):
        raise DamagedError("the picture is damaged: part of it is missing, and was filled in")


def _has_filled_rows(rgb: NDArray[np.uint8], min_fill: float, min_black_fill: float) -> bool:
    """Whether a band of repeating rows, of at least the given share of the height, is no margin or page."""
    rows = rgb[:, :: max(rgb.shape[1] // _SAMPLED_COLUMNS, 1)].astype(np.int16)
    height = len(rows)
    bands = _repeating_bands(rows)
    top_margin = sum(stop for start, stop in bands if start == 0)
    bottom_margin = sum(height - start for start, stop in bands if stop == height)
    for start, stop in bands:
        fill = rows[(start + stop) // 2]
        is_black = fill.max() <= _VISIBLE
        is_plain = np.ptp(fill, axis=0).max() <= _VISIBLE
        if is_plain and not is_black and (np.abs(rows[:, 0] - fill[0]) <= _VISIBLE).all():
            continue  # The page that the picture lies on.
        share = (stop - start) / height
        least = min_black_fill if is_black else min_fill
        # Margins come in pairs, so a band at one edge counts only for what it has beyond the band at the other.
        if start == 0:
            opposite = bottom_margin / height
        elif stop == height:
            opposite = top_margin / height
        else:
            opposite = 0
            least = max(least, _MIN_INNER_FILL)
        if share < least or share - opposite < min_fill:
            continue
        sides = [side for side in (rows[:start][::-1], rows[stop:]) if len(side)]
        if share - opposite >= _NEARLY_ALL or not is_plain or all(_breaks_off(side, fill) for side in sides):
            return True
    return False


def _repeating_bands(rows: NDArray[np.int16]) -> list[tuple[int, int]]:
    """Return the start and stop of each run of rows that repeat exactly, or nearly if of one light colour."""
    by_colour = np.ascontiguousarray(rows[_PERIOD:].swapaxes(1, 2))  # NumPy is far quicker along the last axis.
    darkest = by_colour.min(axis=2)
    lightest = by_colour.max(axis=2)
    is_light_fill = ((lightest - darkest).max(axis=1) <= _VISIBLE) & (lightest.max(axis=1) > _DARK)
    tolerance = np.where(is_light_fill, _COMPRESSION_NOISE, 0)
    repeats = np.abs(rows[_PERIOD:] - rows[:-_PERIOD]).max(axis=(1, 2)) <= tolerance
    changes = np.flatnonzero(np.diff(repeats, prepend=False, append=False))
    return [(int(start), int(stop) + _PERIOD) for start, stop in changes.reshape(-1, 2)]


def _breaks_off(rows: NDArray[np.int16], fill: NDArray[np.int16]) -> bool:
    """Whether a picture, and not a line of text, meets the band in a straight edge. `rows` lead away from the band."""
    shown = (np.abs(rows[: 3 * _PERIOD] - fill).max(axis=2) > _VISIBLE).mean(axis=1)
    from_band = np.concatenate([np.zeros(3), shown])
    steepest_rise = (from_band[3:] - from_band[:-3]).max()  # Over three rows.
    goes_on = shown[-_PERIOD:].min() >= _MIN_EDGE
    return bool(steepest_rise >= _MIN_EDGE and goes_on)
