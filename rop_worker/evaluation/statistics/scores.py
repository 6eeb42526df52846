"""Figures of a continuous score: ROC, precision and recall, calibration, and the error of the plus score."""

from collections.abc import Callable

import numpy as np
from sklearn.metrics import precision_recall_curve, roc_curve

from rop_worker.evaluation.statistics.agreement import SIGNED
from rop_worker.evaluation.statistics.intervals import FEWEST_PATIENTS, Array, Json, Resampler, distinct, ratio, rounded

_BINS = 10
_CURVE_POINTS = 400


def ranked(
    resampler: Resampler, who: Array, hit: Array, score: Array, statistic: Callable[[Array, Array, Array], Array]
) -> Array:
    """Replicates of a statistic of three counts at each score that a hit has, highest first, and then below them all.

    The counts are the hits there, the others that score higher, and the others that tie.
    """
    steps = np.append(np.unique(-score[hit]), np.inf)
    step = np.searchsorted(steps, -score)
    cell = step + len(steps) * np.where(hit, 0, np.where(steps[step] == -score, 2, 1))

    def of_sums(sums: Array) -> Array:
        hits, between, tied = np.split(sums, 3)
        return statistic(hits, np.cumsum(between + tied, axis=0) - tied, tied)

    return resampler.replicates(who, cell, 3 * len(steps), statistic=of_sums)


def area_under_roc(hits: Array, higher: Array, tied: Array) -> Array:
    """The area under the ROC curve, from the counts that `ranked` gives."""
    wrong_pairs = np.einsum("ij,ij->j", hits, higher) + np.einsum("ij,ij->j", hits, tied) / 2
    return 1 - ratio(wrong_pairs, hits.sum(axis=0) * higher[-1])


def precision(hits: Array, higher: Array, tied: Array) -> Array:
    """The precision at each hit's score, from the counts that `ranked` gives."""
    found = np.cumsum(hits, axis=0)
    return found / np.maximum(found + higher + tied, 1)


def _areas(hits: Array, higher: Array, tied: Array) -> Array:
    average_precision = ratio(np.einsum("ij,ij->j", hits, precision(hits, higher, tied)), hits.sum(axis=0))
    return np.array([area_under_roc(hits, higher, tied), average_precision])


def ranking_figures(resampler: Resampler, who: Array, truth: Array, score: Array, *, full: bool) -> Json:
    """Areas and curves of a score. Items without one (NaN) are left out, then ranked first as referrals."""
    scored = ~np.isnan(score)
    if not truth[scored].any() or truth[scored].all():
        return {"auc": None}

    def figure(replicates: Array, among: Array) -> Json:
        fewer = min(distinct(who[among & truth]), distinct(who[among & ~truth]))
        # Near 1, a handful of patients hold all the overlap, and resamples cannot show a worse one.
        low, high = among & truth & (filled <= filled[among & ~truth].max()), among & ~truth
        overlap = min(distinct(who[low]), distinct(who[high & (filled >= filled[among & truth].min())]))
        found = resampler.figure(replicates, fewer, sparse=overlap < FEWEST_PATIENTS)
        return {"of": int(among.sum())} | (found or {})

    filled = np.where(scored, score, np.nanmax(score) + 1)
    auc, average = ranked(resampler, who[scored], truth[scored], score[scored], _areas)
    figures = {"auc": figure(auc, scored), "average_precision": figure(average, scored)}
    if full and not scored.all():
        everything = np.ones_like(scored)
        figures["auc_with_unscored"] = figure(ranked(resampler, who, truth, filled, area_under_roc), everything)
    if full:
        false_alarms, caught, _ = roc_curve(truth[scored], score[scored])
        precisions, recalls, _ = precision_recall_curve(truth[scored], score[scored], drop_intermediate=True)
        figures["curves"] = {
            "roc": _thinned(false_alarms, caught),
            "precision_recall": _thinned(recalls, precisions),
            "prevalence": rounded(truth[scored].mean()),
        }
    return figures


def calibration_figures(resampler: Resampler, who: Array, truth: Array, probability: Array) -> Json:
    """How well probabilities match what was observed."""
    excess = probability - truth
    count, squares, total = resampler.sums(who, 1, excess**2, excess)
    place = np.minimum((probability * _BINS).astype(int), _BINS - 1)
    return {
        "brier": resampler.figure(ratio(squares, count), distinct(who)),
        "predicted_minus_observed": resampler.figure(ratio(total, count), distinct(who), SIGNED),
        "expected_error": rounded(np.abs(np.bincount(place, excess)).sum() / len(who)),
        "bins": [
            {"predicted": rounded(probability[among].mean()), "observed": resampler.share(who[among], truth[among])}
            for among in (place == at for at in np.unique(place))
        ],
    }


def plus_score_figures(resampler: Resampler, who: Array, truth: Array, score: Array) -> Json:
    """The error and correlation of the vascular severity score."""
    count, *sums = resampler.sums(who, 1, np.abs(score - truth), truth, score, truth**2, score**2, truth * score)
    error, x, y, xx, yy, xy = (ratio(total, count) for total in sums)
    spread = np.sqrt(np.maximum((xx - x * x) * (yy - y * y), 0).round(9))
    return {
        "of": len(who),
        "mean_absolute_error": resampler.figure(error, distinct(who), (0, 8)),
        "correlation": resampler.figure(ratio(xy - x * y, spread), distinct(who), SIGNED),
    }


def _thinned(x: Array, y: Array) -> list[list[float]]:
    keep = np.unique(np.linspace(0, len(x) - 1, _CURVE_POINTS).round().astype(int))
    return np.round([x[keep], y[keep]], 4).tolist()
