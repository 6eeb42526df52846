"""How a ridge looks, which is what tells stages 1, 2 and 3 apart."""

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d

from rop_worker.grading.preprocess.view import SIZE, Array, View, channel_mean, disk
from rop_worker.grading.profiles import centre_lines, cross_sections, peak_shape, smooth

LOOK = ("width", "contrast", "redness", "raggedness", "extent")
_OFFSETS = np.arange(-18.0, 18.1)
_STRETCH = 24  # Pixels of ridge averaged into one cross-section.


def measure_ridge(view: View, mask: Array) -> list[float] | None:
    """The measures named in LOOK, or None if the mask has no length. An eye is staged by its worst stretch."""
    brightness = channel_mean(view.relief)
    redness = view.relief[..., 0] - view.relief[..., 1]
    stretches = []
    for rough in centre_lines(cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_CLOSE, disk(3)) > 0, 8):
        line = smooth(rough, 4)
        light, red = (cross_sections(layer, line, _OFFSETS) for layer in (brightness, redness))
        uneven = np.abs(gaussian_filter1d(light, 1.5, axis=0) - gaussian_filter1d(light, 8, axis=0))
        for part in np.array_split(np.arange(len(line)), max(1, len(line) // _STRETCH)):
            contrast, width = peak_shape(light[part].mean(axis=0), _OFFSETS)
            reddest = red[part].mean(axis=0).max() - np.median(red[part])
            stretches.append([width / SIZE, contrast, reddest, uneven[part, 8:-8].mean()])
    if not stretches:
        return None
    worst = np.percentile(stretches, 75, axis=0)
    return [*np.log(worst + 0.002).tolist(), float(np.log(mask.sum() / SIZE**2))]
