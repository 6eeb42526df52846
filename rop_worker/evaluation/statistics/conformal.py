"""Conformal thresholds, which hold for new cases and not only for the ones that they were chosen on."""

import math
from collections.abc import Sequence


def conformal_threshold(scores: Sequence[float], miss_rate: float) -> float | None:
    """Return the highest of the scores that a new score falls below with a probability of at most `miss_rate`.

    A new score is equally likely to take any rank among n known ones, so it falls below the k-th lowest with
    probability k / (n + 1). The result is None if the scores are so few that even the lowest would miss too many.
    """
    rank = math.floor(round((len(scores) + 1) * miss_rate, 9))  # Unrounded, 10 * (1 - 0.9) would be under 1.
    if rank == 0:
        return None
    return float(sorted(scores)[rank - 1])
