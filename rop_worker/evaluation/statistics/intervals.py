"""95% confidence intervals from a cluster bootstrap of patients, since one infant's photographs are not independent.

Every figure is a function of sums. A resample gives each patient a weight, so one matrix product gives the sums of all
resamples at once. An array of *replicates* holds a statistic along its last axis: first for the sample itself, then
for each bootstrap resample, then for each jackknife sample. `patient_ids` gives each item's patient, as the number
that `Resampler.index` assigns.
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
_NORMAL_QUANTILES = ndtri([0.025, 0.975])


class Resampler:
    """The same resamples of one set of patients, for all its figures, so that differences are paired."""

    def __init__(self, patients: Sequence[str], resamples: int = RESAMPLES, seed: int = 0) -> None:
        self._index = {patient: number for number, patient in enumerate(sorted(set(patients)))}
        self._resamples = resamples
        self._weights = [batch.T.astype(np.uint8, order="C") for batch in self._batches(np.random.default_rng(seed))]

    def _batches(self, random: np.random.Generator) -> Iterator[Array]:
        """Yield the patients' weights, a row for each replicate, in batches that fit a processor's cache."""
        size = len(self._index)
        batch = min(max(_BATCH_WEIGHTS // size, 32), 500)
        yield np.ones((1, size))
        for done in range(0, self._resamples, batch):
            draws = random.integers(size, size=(min(batch, self._resamples - done), size))
            yield np.array([np.bincount(draw, minlength=size) for draw in draws])
        group = random.permutation(size) % _JACKKNIFE
        groups = np.arange(min(size, _JACKKNIFE))
        for done in range(0, len(groups), batch):
            yield group != groups[done : done + batch, None]

    def index(self, patients: Sequence[str]) -> Array:
        """Return each patient's number, for use as `patient_ids`."""
        return np.array([self._index[patient] for patient in patients], int)

    def replicates(
        self,
        patient_ids: Array,
        cell: ArrayLike,
        cells: int,
        amount: ArrayLike = 1.0,
        statistic: Callable[[Array], Array] = np.asarray,
    ) -> Array:
        """Return the replicates of a statistic of `cells` sums. Each item adds its `amount` in its `cell`."""
        amounts = np.broadcast_to(amount, patient_ids.shape).astype(float)
        cell_of_item = np.broadcast_to(cell, patient_ids.shape)
        tally = csc_array((amounts, (cell_of_item, patient_ids)), shape=(cells, len(self._index)))
        return np.concatenate([statistic(tally @ batch) for batch in self._weights], axis=-1)

    def sums(self, patient_ids: Array, *columns: ArrayLike) -> Array:
        """Return the replicates of each column's sum. A column of 1 counts the items."""
        amounts = np.concatenate([np.broadcast_to(column, patient_ids.shape) for column in columns])
        cell = np.repeat(np.arange(len(columns)), len(patient_ids))
        return self.replicates(np.tile(patient_ids, len(columns)), cell, len(columns), amounts)

    def figure(
        self, replicates: Array, patients: int, scale: tuple[float, float] = (0, 1), *, sparse: bool = False
    ) -> Json | None:
        """Return a statistic's value and its BCa interval, or None if the value is undefined.

        If the patients are too few or the data too `sparse` to resample, the interval is Wilson's, with one observation
        for each patient. Nothing on a bounded `scale` varies more than a proportion does, so it errs on the wide side.
        """
        value = float(replicates[0])
        if np.isnan(value):
            return None
        method = "bca"
        ends = None
        if not sparse and patients >= FEWEST_PATIENTS:
            ends = self._bca(replicates)
        if not ends:
            method = "wilson"
            low, high = scale
            span = high - low
            ends = [low + span * end for end in wilson((value - low) / span, max(1, patients))]
        return {"value": rounded(value), "interval": [rounded(end) for end in ends], "method": method}

    def mean(self, replicates: Sequence[Array], sizes: Sequence[int], patients: int) -> Json | None:
        """Return the mean of a statistic over classes that have `sizes` patients each, with its interval.

        It is as uncertain as if every class had the harmonic mean of those sizes.
        """
        balanced = round(len(sizes) ** 2 / sum(1 / size for size in sizes))
        return self.figure(np.mean(replicates, axis=0), min(balanced, patients), sparse=min(sizes) < FEWEST_EACH_WAY)

    def share(self, patient_ids: Array, hit: Array, replicates: Array | None = None) -> Json | None:
        """Return the proportion of the items that are hits, with its counts and its interval."""
        if not len(patient_ids):
            return None
        if replicates is None:
            replicates = ratio(*self.sums(patient_ids, hit, 1))
        patients = count_patients(patient_ids)
        figure = self.figure(replicates, patients, sparse=_is_sparse(patient_ids, hit)) or {}
        return {"count": int(hit.sum()), "of": len(hit), "patients": patients} | figure

    def effective_size(self, patient_ids: Array, hit: Array) -> float:
        """Return how many independent items would give the proportion as precisely: Rao and Scott's adjustment."""
        patients = count_patients(patient_ids)
        if patients == len(patient_ids) or _is_sparse(patient_ids, hit):
            return patients
        bootstrap = ratio(*self.sums(patient_ids, hit, 1))[1 : self._resamples + 1]
        variance_if_independent = hit.var() / len(hit)
        return round(float(hit.var() / max(np.nanvar(bootstrap), variance_if_independent)), 1)

    def _bca(self, replicates: Array) -> list[float] | None:
        """Return Efron's bias-corrected and accelerated interval, or None if the replicates cannot give one."""
        (value,), bootstrap, jackknife = np.split(replicates.round(12), [1, self._resamples + 1])
        bootstrap = bootstrap[~np.isnan(bootstrap)]
        jackknife = jackknife[~np.isnan(jackknife)]
        share_below = ((bootstrap < value).sum() + (bootstrap <= value).sum()) / (2 * max(1, len(bootstrap)))
        if not 0 < share_below < 1 or not len(jackknife) or not np.ptp(jackknife):
            return None
        influence = jackknife.mean() - jackknife
        acceleration = (influence**3).sum() / (6 * (influence**2).sum() ** 1.5)
        bias = ndtri(share_below)
        shifted = bias + _NORMAL_QUANTILES
        low, high = np.quantile(bootstrap, ndtr(bias + shifted / (1 - acceleration * shifted)))
        if low < high and low <= value <= high:
            return [low, high]
        return None


def _is_sparse(patient_ids: Array, hit: Array) -> bool:
    """Whether too few patients have a hit, or too few have a miss, for a bootstrap."""
    return min(count_patients(patient_ids[hit]), count_patients(patient_ids[~hit])) < FEWEST_EACH_WAY


def wilson(share: float, size: float) -> list[float]:
    """Return Wilson's 95% interval for a proportion of `size` observations."""
    return [float(end) for end in proportion_confint(min(max(share, 0), 1) * size, size, method="wilson")]


def ratio(top: Array, bottom: Array) -> Array:
    """Divide, giving NaN where there is nothing to divide by."""
    return top / np.where(bottom > 0, bottom, np.nan)


def count_patients(patient_ids: Array) -> int:
    """Count the different patients."""
    return int(np.count_nonzero(np.bincount(patient_ids)))


def rounded(value: float) -> float:
    """Round a figure as the JSON holds it."""
    return round(float(value), 7) + 0.0  # Fine enough to be rounded again for show, and never minus zero.
