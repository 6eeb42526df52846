"""95% intervals from resampling patients, since one infant's photographs are not independent.

Every figure is a function of sums. A resample gives each patient a weight, so one matrix product gives the sums of all
resamples at once. Arrays of *replicates* hold, along their last axis, the sample itself, then the bootstrap's
resamples, then the jackknife's.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csc_array
from scipy.special import ndtr, ndtri
from statsmodels.stats.proportion import proportion_confint

Array = NDArray[Any]
Json = dict[str, Any]

RESAMPLES = 2000
FEWEST_PATIENTS = 10  # With fewer, a bootstrap's intervals are too narrow,
FEWEST_EACH_WAY = 5  # and so they are for a share with fewer patients than this on either side.
_JACKKNIFE = 500  # More patients than this are left out in groups, which estimates the same skew.
_BATCH_WEIGHTS = 300_000  # About what a processor's cache holds.
_Z = ndtri([0.025, 0.975])


class Resampler:
    """The same resamples of one set of patients, for all its figures, so that differences are paired."""

    def __init__(self, patients: Sequence[str], resamples: int = RESAMPLES, seed: int = 0) -> None:
        self._index = {patient: at for at, patient in enumerate(sorted(set(patients)))}
        self._resamples = resamples
        self._weights = [batch.T.astype(np.uint8, order="C") for batch in self._batches(np.random.default_rng(seed))]

    def _batches(self, random: np.random.Generator) -> Iterator[Array]:
        size = len(self._index)
        batch = min(max(_BATCH_WEIGHTS // size, 32), 500)
        yield np.ones((1, size))
        for done in range(0, self._resamples, batch):
            draws = random.integers(size, size=(min(batch, self._resamples - done), size))
            yield np.array([np.bincount(draw, minlength=size) for draw in draws])
        group, groups = random.permutation(size) % _JACKKNIFE, np.arange(min(size, _JACKKNIFE))
        for done in range(0, len(groups), batch):
            yield group != groups[done : done + batch, None]

    def index(self, patients: Sequence[str]) -> Array:
        """Each patient's number."""
        return np.array([self._index[patient] for patient in patients], int)

    def replicates(
        self,
        who: Array,
        cell: ArrayLike,
        cells: int,
        amount: ArrayLike = 1.0,
        statistic: Callable[[Array], Array] = np.asarray,
    ) -> Array:
        """A statistic of `cells` sums, to which each item of patient `who` adds its `amount` in its `cell`."""
        amounts, places = np.broadcast_to(amount, who.shape).astype(float), np.broadcast_to(cell, who.shape)
        tally = csc_array((amounts, (places, who)), shape=(cells, len(self._index)))
        return np.concatenate([statistic(tally @ batch) for batch in self._weights], axis=-1)

    def sums(self, who: Array, *columns: ArrayLike) -> Array:
        """Replicates of each column's sum."""
        amounts = np.concatenate([np.broadcast_to(column, who.shape) for column in columns])
        cell = np.repeat(np.arange(len(columns)), len(who))
        return self.replicates(np.tile(who, len(columns)), cell, len(columns), amounts)

    def figure(
        self, replicates: Array, patients: int, scale: tuple[float, float] = (0, 1), *, sparse: bool = False
    ) -> Json | None:
        """A value with its interval, or None if it is undefined.

        Where resampling cannot tell the uncertainty, the interval is Wilson's with one observation for each patient.
        Nothing on a bounded scale varies more than a coin does, so it errs on the wide side.
        """
        value = float(replicates[0])
        if np.isnan(value):
            return None
        ends = None if sparse or patients < FEWEST_PATIENTS else self._bca(replicates)
        method = "bca" if ends else "wilson"
        if not ends:
            low, span = scale[0], scale[1] - scale[0]
            ends = [low + span * end for end in wilson((value - low) / span, max(1, patients))]
        return {"value": rounded(value), "interval": [rounded(end) for end in ends], "method": method}

    def mean(self, replicates: Sequence[Array], sizes: Sequence[int], patients: int) -> Json | None:
        """Over classes with `sizes` patients. It is as uncertain as if each had the harmonic mean of those."""
        balanced = round(len(sizes) ** 2 / sum(1 / size for size in sizes))
        return self.figure(np.mean(replicates, axis=0), min(balanced, patients), sparse=min(sizes) < FEWEST_EACH_WAY)

    def share(self, who: Array, hit: Array, replicates: Array | None = None) -> Json | None:
        """The share of items that are hits."""
        if not len(who):
            return None
        replicates = ratio(*self.sums(who, hit, 1)) if replicates is None else replicates
        patients = distinct(who)
        sparse = min(distinct(who[hit]), distinct(who[~hit])) < FEWEST_EACH_WAY
        figure = self.figure(replicates, patients, sparse=sparse) or {}
        return {"count": int(hit.sum()), "of": len(hit), "patients": patients} | figure

    def effective_size(self, who: Array, hit: Array) -> float:
        """How many independent items would fix the share as closely as these do: Rao and Scott's adjustment."""
        if distinct(who) == len(who) or min(distinct(who[hit]), distinct(who[~hit])) < FEWEST_EACH_WAY:
            return distinct(who)
        variance = np.nanvar(ratio(*self.sums(who, hit, 1))[1 : self._resamples + 1])
        return round(float(hit.var() / max(variance, hit.var() / len(hit))), 1)

    def _bca(self, replicates: Array) -> list[float] | None:
        value, resampled, left_out = np.split(replicates.round(12), [1, self._resamples + 1])
        resampled, left_out = resampled[~np.isnan(resampled)], left_out[~np.isnan(left_out)]
        below = ((resampled < value).sum() + (resampled <= value).sum()) / (2 * max(1, len(resampled)))
        if not 0 < below < 1 or not len(left_out) or not np.ptp(left_out):
            return None
        influence = left_out.mean() - left_out
        acceleration = (influence**3).sum() / (6 * (influence**2).sum() ** 1.5)
        bias = ndtri(below)
        low, high = np.quantile(resampled, ndtr(bias + (bias + _Z) / (1 - acceleration * (bias + _Z))))
        return [low, high] if low < high and low <= value[0] <= high else None


def wilson(share: float, size: float) -> list[float]:
    """Wilson's 95% interval for a share of `size` observations."""
    return [float(end) for end in proportion_confint(min(max(share, 0), 1) * size, size, method="wilson")]


def ratio(top: Array, bottom: Array) -> Array:
    """NaN where there is nothing to divide by."""
    return top / np.where(bottom > 0, bottom, np.nan)


def distinct(who: Array) -> int:
    """How many different patients there are."""
    return int(np.count_nonzero(np.bincount(who)))


def rounded(value: float) -> float:
    """A figure as the JSON holds it."""
    return round(float(value), 7) + 0.0  # Fine enough to be rounded again for show, and never minus zero.
