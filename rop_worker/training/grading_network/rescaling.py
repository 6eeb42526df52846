"""Puts a trained network's ROP logit on one scale, so that a threshold means the same from one network to the next.

Some training views hide their ridge, or have one that is too faint to find. The network learns to allow for that, and
so gives every clean, healthy photograph a raised probability. No ranking changes when that is undone.
"""

from collections.abc import Sequence

import numpy as np
import torch

from rop_worker.grading.networks.network import Network
from rop_worker.grading.results import OUTPUTS

_ROP = OUTPUTS.index("rop")
_USUAL_LOGIT = 3.65  # How far from 0 a network that has learnt from plain views alone puts its training photographs.
_LARGEST_FACTOR = 2.5  # A network that has hardly learnt must not be made to look certain.


@torch.no_grad()
def rescale_rop(network: Network, healthy: Sequence[float], diseased: Sequence[float]) -> None:
    """Move the medians of these logits, of unaltered training photographs, to the usual distance either side of 0."""
    low = float(np.median(healthy))
    high = float(np.median(diseased))
    if high - low < 2 * _USUAL_LOGIT / _LARGEST_FACTOR:
        return
    factor = 2 * _USUAL_LOGIT / (high - low)
    network.head.weight[_ROP] *= factor
    network.head.bias[_ROP] = factor * (network.head.bias[_ROP] - (low + high) / 2)
