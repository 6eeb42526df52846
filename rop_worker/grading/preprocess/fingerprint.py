"""A perceptual hash of a view. Copies of one photograph differ in at most `SAME_VIEW_BITS` bits."""

import cv2
import numpy as np

from rop_worker.grading.networks.shape import GREEN
from rop_worker.grading.preprocess.view import View, inset


def fingerprint(view: View) -> int:
    """Return 256 bits that describe the fine pattern away from the rim. They survive resizing and compression.

    Each is the sign of one coefficient of the pattern's discrete cosine transform.
    """
    inner = inset(view.field, 24)
    relief = view.relief[..., GREEN]
    contrast = np.abs(relief[::2, ::2][view.field[::2, ::2]]).mean()
    flat = np.arcsinh(relief / (1.5 * (contrast + 0.004)))
    spectrum = cv2.dct(cv2.resize(flat * inner, (64, 64), interpolation=cv2.INTER_AREA))
    return int.from_bytes(np.packbits(spectrum[4:20, 4:20] > 0).tobytes())
