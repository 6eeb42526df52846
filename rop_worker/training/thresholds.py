"""Calibrating a network's outputs, and choosing how much evidence an image needs to be called normal."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp

from rop_worker.grading.preprocess.view import Array
from rop_worker.grading.results import OperatingPoint

# The share of ROP photographs that each operating point lets pass as normal. An exam is flagged by the worst of a
# dozen images, so every needless step towards sensitivity costs many healthy exams: take the highest such threshold.
MISSED = {OperatingPoint.SENSITIVE: 0.005, OperatingPoint.BALANCED: 0.02, OperatingPoint.SPECIFIC: 0.06}
# A few easy cases must not set a threshold under which likely disease passes.
_HIGHEST = {OperatingPoint.SENSITIVE: 0.2, OperatingPoint.BALANCED: 0.4, OperatingPoint.SPECIFIC: 0.5}


def normal_below(diseased: Sequence[float]) -> dict[OperatingPoint, float]:
    """From the probabilities of diseased photographs."""
    return {
        point: min(_HIGHEST[point], float(np.quantile(diseased or [1.0], share, method="lower")))
        for point, share in MISSED.items()
    }


def temperature(logits: Array, allowed: Array) -> tuple[float, Array]:
    """The scale, and each class's bias, that make the allowed classes likeliest.

    A prior holds them near 1 and 0, since a small validation fold may be separable, or lack a class.
    """

    def cost(values: Array) -> float:
        chances = log_softmax(logits * np.exp(values[0]) + values[1:], axis=1)
        return float(-logsumexp(np.where(allowed, chances, -1e9), axis=1).sum() + 4 * values[0] ** 2 + values @ values)

    values = minimize(cost, np.zeros(1 + logits.shape[1]), method="L-BFGS-B").x
    return float(np.exp(values[0])), values[1:]
