"""Figures of a continuous score: ROC, precision and recall, calibration, and the error of the plus score."""

from collections.abc import Callable

import numpy as np
from sklearn.metrics import precision_recall_curve, roc_curve

from rop_worker.evaluation.statistics.agreement import SIGNED_RANGE
from rop_worker.evaluation.statistics.intervals import (
    FEWEST_PATIENTS,
    Array,
    Json,
    Resampler,
    count_patients,
    ratio,
    rounded,
)

_BINS = 10
_CURVE_POINTS = 400
_HIT, _BETWEEN_STEPS, _TIED = range(3)  # The three kinds of item that `ranked` counts.


def ranked(
    resampler: Resampler,
    patient_ids: Array,
    hit: Array,
    score: Array,
    statistic: Callable[[Array, Array, Array], Array],
) -> Array:
    """Return the replicates of a statistic of a ranking, such as the area under its ROC curve.

    The statistic is given three counts at each score that a hit has, highest first, and once more below them all: the
    hits with that score, the other items that score higher, and the other items that tie.
    """
    steps = np.append(np.unique(-score[hit]), np.inf)
    step = np.searchsorted(steps, -score)
    kind = np.full(len(score), _BETWEEN_STEPS)
    kind[steps[step] == -score] = _TIED
    kind[hit] = _HIT
    cell = step + len(steps) * kind

    def of_sums(sums: Array) -> Array:
        hits, between, tied = np.split(sums, 3)
        return statistic(hits, np.cumsum(between + tied, axis=0) - tied, tied)

    return resampler.replicates(patient_ids, cell, 3 * len(steps), statistic=of_sums)


def area_under_roc(hits: Array, higher: Array, tied: Array) -> Array:
    """Return the area under the ROC curve, from the counts that `ranked` gives."""
    wrong_pairs = np.einsum("ij,ij->j", hits, higher) + np.einsum("ij,ij->j", hits, tied) / 2
    return 1 - ratio(wrong_pairs, hits.sum(axis=0) * higher[-1])


def precision(hits: Array, higher: Array, tied: Array) -> Array:
    """Return the precision at each hit's score, from the counts that `ranked` gives."""
    found = np.cumsum(hits, axis=0)
    return found / np.maximum(found + higher + tied, 1)


def _areas(hits: Array, higher: Array, tied: Array) -> Array:
    average_precision = ratio(np.einsum("ij,ij->j", hits, precision(hits, higher, tied)), hits.sum(axis=0))
    return np.array([area_under_roc(hits, higher, tied), average_precision])


def ranking_figures(resampler: Resampler, patient_ids: Array, truth: Array, score: Array, *, full: bool) -> Json:
    """Return a score's AUC and average precision and, if `full`, its curves.

    Items without a score (NaN) are left out. A further AUC ranks them highest, since they would go to a reader.
    """
    scored = ~np.isnan(score)
    if not truth[scored].any() or truth[scored].all():
        return {"auc": None}
    filled = np.where(scored, score, np.nanmax(score) + 1)

    def figure(replicates: Array, among: Array) -> Json:
        positive = among & truth
        negative = among & ~truth
        patients = min(count_patients(patient_ids[positive]), count_patients(patient_ids[negative]))
        # Near 1, a handful of patients hold all the overlap, and resamples cannot show a worse one.
        low_positives = positive & (filled <= filled[negative].max())
        high_negatives = negative & (filled >= filled[positive].min())
        overlap = min(count_patients(patient_ids[low_positives]), count_patients(patient_ids[high_negatives]))
        found = resampler.figure(replicates, patients, sparse=overlap < FEWEST_PATIENTS)
        return {"of": int(among.sum())} | (found or {})

    auc, average_precision = ranked(resampler, patient_ids[scored], truth[scored], score[scored], _areas)
    figures = {"auc": figure(auc, scored), "average_precision": figure(average_precision, scored)}
    if full and not scored.all():
        everything = np.ones_like(scored)
        figures["auc_with_unscored"] = figure(ranked(resampler, patient_ids, truth, filled, area_under_roc), everything)
    if full:
        figures["curves"] = _curves(truth[scored], score[scored])
    return figures


def _curves(truth: Array, score: Array) -> Json:
    false_rates, true_rates, _ = roc_curve(truth, score)
    precisions, recalls, _ = precision_recall_curve(truth, score, drop_intermediate=True)
    return {
        "roc": _thinned(false_rates, true_rates),
        "precision_recall": _thinned(recalls, precisions),
        "prevalence": rounded(truth.mean()),
    }


def calibration_figures(resampler: Resampler, patient_ids: Array, truth: Array, probability: Array) -> Json:
    """Return the Brier score, the mean error, the expected calibration error, and a reliability diagram's bins."""
    excess = probability - truth
    count, squares, total = resampler.sums(patient_ids, 1, excess**2, excess)
    bin_of = np.minimum((probability * _BINS).astype(int), _BINS - 1)
    bins = []
    for number in np.unique(bin_of):
        among = bin_of == number
        observed = resampler.share(patient_ids[among], truth[among])
        bins.append({"predicted": rounded(probability[among].mean()), "observed": observed})
    patients = count_patients(patient_ids)
    return {
        "brier": resampler.figure(ratio(squares, count), patients),
        "predicted_minus_observed": resampler.figure(ratio(total, count), patients, SIGNED_RANGE),
        "expected_error": rounded(np.abs(np.bincount(bin_of, excess)).sum() / len(patient_ids)),
        "bins": bins,
    }


def plus_score_figures(resampler: Resampler, patient_ids: Array, truth: Array, score: Array) -> Json:
    """Return the mean absolute error of the vascular severity score, and Pearson's correlation with its labels."""
    count, *sums = resampler.sums(
        patient_ids, 1, np.abs(score - truth), truth, score, truth**2, score**2, truth * score
    )
    error, x, y, xx, yy, xy = (ratio(total, count) for total in sums)
    spread = np.sqrt(np.maximum((xx - x * x) * (yy - y * y), 0).round(9))
    return {
        "of": len(patient_ids),
        "mean_absolute_error": resampler.figure(error, count_patients(patient_ids), (0, 8)),
        "correlation": resampler.figure(ratio(xy - x * y, spread), count_patients(patient_ids), SIGNED_RANGE),
    }


def _thinned(x: Array, y: Array) -> list[list[float]]:
    keep = np.unique(np.linspace(0, len(x) - 1, _CURVE_POINTS).round().astype(int))
    return np.round([x[keep], y[keep]], 4).tolist()
