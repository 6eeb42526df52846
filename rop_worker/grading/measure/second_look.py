"""A borderline view is looked at again, mirrored and turned, so that how it was held does not decide its grade."""

from collections.abc import Callable, Sequence

import numpy as np

from rop_worker.grading.measure.structures import NetworkOutput, interpret
from rop_worker.grading.preprocess.view import Array, View
from rop_worker.grading.results import OUTPUTS

# The grading network: from a view's pixels to its maps and its logits.
RunNetwork = Callable[[Array], Sequence[Array]]

# Logits before calibration, so that training can look again before it has fitted any threshold.
_CERTAIN_ROP = 2.2
_CERTAIN_STAGE = 1.5
_FLIPS = ((1,), (0,), (0, 1))  # The axes of a mirrored view, of one upside down, and of one turned by half.


def predict(view: View, run: RunNetwork) -> NetworkOutput:
    """Return what the network says of a view or, if that is borderline, its mean over four ways of holding it."""
    pixels = view.pixels
    maps, logits = run(pixels)
    if not _is_borderline(logits):
        return interpret(view, [maps, logits])

    all_maps = [maps]
    all_logits = [logits]
    for axes in _FLIPS:
        maps, logits = run(np.ascontiguousarray(np.flip(pixels, axes)))
        axes_of_maps = tuple(axis + 1 for axis in axes)  # The maps have their channels first.
        all_maps.append(np.flip(maps, axes_of_maps))
        all_logits.append(logits)
    return interpret(view, [np.mean(all_maps, axis=0), np.mean(all_logits, axis=0)])


def _is_borderline(logits: Array) -> bool:
    """Whether the network is unsure that there is ROP, or of the stage of the ROP that it sees."""
    by_name = dict(zip(OUTPUTS, logits.tolist(), strict=True))
    if by_name["foreign"] > 0:  # Its other outputs mean little, and further looks would only find a ridge by chance.
        return False
    if abs(by_name["rop"]) < _CERTAIN_ROP:
        return True
    return by_name["rop"] > 0 and any(abs(by_name[stage]) < _CERTAIN_STAGE for stage in ("stage-2", "stage-3"))
