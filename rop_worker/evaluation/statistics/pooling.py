"""Several sites' two-by-two tables pooled as a meta-analysis of diagnostic accuracy pools its studies."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field
from scipy.special import expit, logit, ndtri
from scipy.stats import chi2, linregress, rankdata, spearmanr
from statsmodels.stats.meta_analysis import combine_effects

from rop_worker.evaluation.statistics.intervals import Array, Json, rounded, wilson

_NORMAL_QUANTILES = ndtri([0.025, 0.975])
_FEWEST_FOR_A_CURVE = 3
_MOST_FOR_AN_EXACT_TEST = 7
_Count = Annotated[int | float, Field(ge=0, le=1e9)]


@dataclass(frozen=True)
class SiteTable:
    """One hospital's table of ROP against normal."""

    name: str
    tp: _Count
    fp: _Count
    fn: _Count
    tn: _Count
    effective_positives: _Count | None = None  # Fewer than were counted, if patients gave several.
    effective_negatives: _Count | None = None

    @property
    def effective(self) -> Array:
        """TP, FP, FN and TN, scaled down to the effective sample sizes."""
        positives = self.tp + self.fn
        negatives = self.fp + self.tn
        of_positives = (self.effective_positives or positives) / positives
        of_negatives = (self.effective_negatives or negatives) / negatives
        return np.array(
            [self.tp * of_positives, self.fp * of_negatives, self.fn * of_positives, self.tn * of_negatives]
        )


class _Effect(NamedTuple):
    """One measure at every site, as a logit or a logarithm, on which scale it is pooled."""

    values: Array
    variances: Array
    inverse: Callable[[Array], Array]  # Back to the measure's own scale.


def sites_of(result: Json, level: str) -> list[SiteTable]:
    """Return the table of each site in an evaluation."""
    sites = result["subgroups"].get("site", {})
    tables = {name: levels.get(level, {}).get("rop", {}).get("table") for name, levels in sites.items()}
    return [SiteTable(name, **table) for name, table in tables.items() if table]


def pool(sites: Sequence[SiteTable], level: str | None = None) -> Json:
    """Pool sites by DerSimonian and Laird's random effects. One without both kinds of case is left out, and named."""
    usable = [site for site in sites if site.tp + site.fn and site.fp + site.tn]
    result: Json = {"level": level and str(level), "left_out": [site.name for site in sites if site not in usable]}
    if len(usable) < 2:
        return result
    effects = _effects(usable)
    result["sites"] = [_site_figures(site, index, effects) for index, site in enumerate(usable)]
    result["measures"] = {name: _combined(effect) for name, effect in effects.items()}

    logit_tpr = effects["sensitivity"].values
    logit_fpr = -effects["specificity"].values
    if len(usable) >= _FEWEST_FOR_A_CURVE and np.ptp(logit_tpr) and np.ptp(logit_fpr):
        correlation, p_value = _spearman(logit_tpr, logit_fpr)
        result["threshold_effect"] = {"spearman": rounded(correlation), "p": rounded(p_value)}
    pooled_odds = result["measures"]["diagnostic_odds_ratio"]["value"]
    return result | {"summary_roc": _summary_roc(logit_tpr, logit_fpr, pooled_odds)}


def _effects(sites: Sequence[SiteTable]) -> dict[str, _Effect]:
    counts = np.array([site.effective for site in sites])
    has_an_empty_cell = (counts == 0).any(axis=1)
    counts[has_an_empty_cell] += 0.5  # The usual continuity correction.
    tp, fp, fn, tn = counts.T
    ill = tp + fn
    well = fp + tn
    return {
        "sensitivity": _Effect(np.log(tp / fn), 1 / tp + 1 / fn, expit),
        "specificity": _Effect(np.log(tn / fp), 1 / tn + 1 / fp, expit),
        "positive_likelihood_ratio": _Effect(
            np.log(tp / ill / (fp / well)), 1 / tp - 1 / ill + 1 / fp - 1 / well, np.exp
        ),
        "negative_likelihood_ratio": _Effect(
            np.log(fn / ill / (tn / well)), 1 / fn - 1 / ill + 1 / tn - 1 / well, np.exp
        ),
        "diagnostic_odds_ratio": _Effect(np.log(tp * tn / (fp * fn)), 1 / tp + 1 / fp + 1 / fn + 1 / tn, np.exp),
    }


def _site_figures(site: SiteTable, index: int, effects: Mapping[str, _Effect]) -> Json:
    """Return one site's figures. Its sensitivity and specificity have no continuity correction."""
    figures: Json = {"name": site.name, "tp": site.tp, "fp": site.fp, "fn": site.fn, "tn": site.tn}
    for name, effect in effects.items():
        figures[name] = _figure(effect.values[index], effect.variances[index], effect.inverse)
    tp, fp, fn, tn = site.effective
    return figures | {"sensitivity": _share(tp, fn), "specificity": _share(tn, fp)}


def _combined(effect: _Effect) -> Json:
    """Return a measure's pooled value, and its heterogeneity between the sites."""
    with np.errstate(all="ignore"):  # Sites that agree exactly leave its other statistics nothing to divide by.
        fit = combine_effects(effect.values, effect.variances, method_re="dl")
    q = max(0.0, fit.q)
    df = len(effect.values) - 1
    i_squared = 1 - df / q if q > df else 0
    # statsmodels lets the variance between sites go negative. At zero, the fixed-effect answer is the right one.
    if fit.tau2 > 0:
        pooled = _figure(fit.mean_effect_re, fit.var_eff_w_re, effect.inverse)
    else:
        pooled = _figure(fit.mean_effect_fe, fit.var_eff_w_fe, effect.inverse)
    return pooled | {
        "tau_squared": rounded(max(0.0, fit.tau2)),
        "q": rounded(q),
        "df": df,
        "p": rounded(chi2.sf(q, df)),
        "i_squared": rounded(i_squared),
    }


def _summary_roc(logit_tpr: Array, logit_fpr: Array, pooled_odds: float) -> Json:
    """Fit Moses and Littenberg's summary ROC curve, unweighted. If it does not rise, use the pooled odds ratio's."""
    method = "constant-odds"
    intercept = np.log(max(pooled_odds, 1e-4))
    slope = 0.0
    if len(logit_tpr) >= _FEWEST_FOR_A_CURVE and np.ptp(logit_tpr + logit_fpr) > 1e-9:
        line = linregress(logit_tpr + logit_fpr, logit_tpr - logit_fpr)
        if abs(line.slope) < 1:
            method = "moses-littenberg"
            intercept = line.intercept
            slope = line.slope
    x = expit(np.linspace(-12, 12, 481))
    y = expit((intercept + (1 + slope) * logit(x)) / (1 - slope))
    return {
        "method": method,
        "intercept": rounded(intercept),
        "slope": rounded(slope),
        "auc": rounded(np.trapezoid(y, x)),
        "q_star": rounded(expit(intercept / 2)),
        "curve": np.round([x[::4], y[::4]], 4).tolist(),
    }


def _spearman(x: Array, y: Array) -> tuple[float, float]:
    """Return Spearman's correlation and its p-value.

    For a few sites the test is by every permutation, since the usual approximation gives three in a row a p of 0.
    """
    if len(x) > _MOST_FOR_AN_EXACT_TEST:
        correlation, p_value = spearmanr(x, y)
        return correlation, p_value
    ours, theirs = (rankdata(values) - (len(x) + 1) / 2 for values in (x, y))
    correlations = np.array(list(permutations(ours))) @ theirs / np.sqrt((ours @ ours) * (theirs @ theirs))
    return correlations[0], np.mean(np.abs(correlations) >= abs(correlations[0]) - 1e-9)


def _figure(mean: float, variance: float, inverse: Callable[[Array], Array]) -> Json:
    value, *ends = inverse(mean + np.append(0, _NORMAL_QUANTILES) * np.sqrt(variance))
    return {"value": float(f"{value:.5g}"), "interval": [float(f"{end:.5g}") for end in ends]}


def _share(hits: float, others: float) -> Json:
    share = hits / (hits + others)
    return {"value": rounded(share), "interval": [rounded(end) for end in wilson(share, hits + others)]}
