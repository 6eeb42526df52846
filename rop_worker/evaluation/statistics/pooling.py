"""Several sites' two-by-two tables pooled as a meta-analysis of diagnostic accuracy pools its studies."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.special import expit, logit, ndtri
from scipy.stats import chi2, linregress, rankdata, spearmanr
from statsmodels.stats.meta_analysis import combine_effects

from rop_worker.evaluation.statistics.intervals import Array, Json, rounded, wilson

_ENDS = ndtri([0.025, 0.975])
_FEWEST_FOR_A_CURVE = 3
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
        """TP, FP, FN and TN, shrunk to the information that they hold."""
        positives, negatives = self.tp + self.fn, self.fp + self.tn
        shrink = [
            (self.effective_positives or positives) / positives,
            (self.effective_negatives or negatives) / negatives,
        ]
        return np.array([self.tp, self.fp, self.fn, self.tn]) * np.tile(shrink, 2)


def sites_of(result: Json, level: str) -> list[SiteTable]:
    """The tables of an evaluation's sites."""
    sites = result["subgroups"].get("site", {})
    tables = {name: levels.get(level, {}).get("rop", {}).get("table") for name, levels in sites.items()}
    return [SiteTable(name, **table) for name, table in tables.items() if table]


def pool(sites: Sequence[SiteTable], level: str | None = None) -> Json:
    """Pool sites by DerSimonian and Laird's random effects. One without both kinds of case is left out, and named."""
    usable = [site for site in sites if site.tp + site.fn and site.fp + site.tn]
    result: Json = {"level": level and str(level), "left_out": [site.name for site in sites if site not in usable]}
    if len(usable) < 2:
        return result
    counts = np.array([site.effective for site in usable])
    tp, fp, fn, tn = (counts + 0.5 * (counts == 0).any(axis=1, keepdims=True)).T
    ill, well = tp + fn, fp + tn
    effects: Mapping[str, tuple[Array, Array, Callable[[Array], Array]]] = {
        "sensitivity": (np.log(tp / fn), 1 / tp + 1 / fn, expit),
        "specificity": (np.log(tn / fp), 1 / tn + 1 / fp, expit),
        "positive_likelihood_ratio": (np.log(tp / ill / (fp / well)), 1 / tp - 1 / ill + 1 / fp - 1 / well, np.exp),
        "negative_likelihood_ratio": (np.log(fn / ill / (tn / well)), 1 / fn - 1 / ill + 1 / tn - 1 / well, np.exp),
        "diagnostic_odds_ratio": (np.log(tp * tn / (fp * fn)), 1 / tp + 1 / fp + 1 / fn + 1 / tn, np.exp),
    }
    result["sites"] = [
        {"name": site.name, "tp": site.tp, "fp": site.fp, "fn": site.fn, "tn": site.tn}
        | {name: _figure(effect[at], variance[at], back) for name, (effect, variance, back) in effects.items()}
        | {"sensitivity": _share(*counts[at, [0, 2]]), "specificity": _share(*counts[at, [3, 1]])}
        for at, site in enumerate(usable)
    ]
    result["measures"] = {name: _combined(*effect) for name, effect in effects.items()}
    caught, alarmed = effects["sensitivity"][0], -effects["specificity"][0]
    if len(usable) >= _FEWEST_FOR_A_CURVE and np.ptp(caught) and np.ptp(alarmed):
        test = spearmanr(caught, alarmed) if len(usable) > 7 else _exact_spearman(caught, alarmed)
        result["threshold_effect"] = {"spearman": rounded(test[0]), "p": rounded(test[1])}
    pooled_odds = result["measures"]["diagnostic_odds_ratio"]["value"]
    return result | {"summary_roc": _summary_roc(caught, alarmed, pooled_odds)}


def _combined(effect: Array, variance: Array, back: Callable[[Array], Array]) -> Json:
    with np.errstate(all="ignore"):  # Sites that agree exactly leave its other statistics nothing to divide by.
        fit = combine_effects(effect, variance, method_re="dl")
    q, df = max(0.0, fit.q), len(effect) - 1
    # statsmodels lets the variance between sites go negative. At zero, the fixed-effect answer is the right one.
    mean, spread = (fit.mean_effect_re, fit.var_eff_w_re) if fit.tau2 > 0 else (fit.mean_effect_fe, fit.var_eff_w_fe)
    return _figure(mean, spread, back) | {
        "tau_squared": rounded(max(0.0, fit.tau2)),
        "q": rounded(q),
        "df": df,
        "p": rounded(chi2.sf(q, df)),
        "i_squared": rounded(1 - df / q if q > df else 0),
    }


def _summary_roc(caught: Array, alarmed: Array, pooled_odds: float) -> Json:
    """Moses and Littenberg's line, unweighted. If it gives no rising curve, the pooled odds ratio is held."""
    intercept, slope, method = np.log(max(pooled_odds, 1e-4)), 0.0, "constant-odds"
    if len(caught) >= _FEWEST_FOR_A_CURVE and np.ptp(caught + alarmed) > 1e-9:
        line = linregress(caught + alarmed, caught - alarmed)
        if abs(line.slope) < 1:
            intercept, slope, method = line.intercept, line.slope, "moses-littenberg"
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


def _exact_spearman(x: Array, y: Array) -> tuple[float, float]:
    """The usual approximation gives three sites in a row a p of 0."""
    ours, theirs = (rankdata(values) - (len(x) + 1) / 2 for values in (x, y))
    correlations = np.array(list(permutations(ours))) @ theirs / np.sqrt((ours @ ours) * (theirs @ theirs))
    return correlations[0], np.mean(np.abs(correlations) >= abs(correlations[0]) - 1e-9)


def _figure(mean: float, variance: float, back: Callable[[Array], Array]) -> Json:
    value, *ends = back(mean + np.append(0, _ENDS) * np.sqrt(variance))
    return {"value": float(f"{value:.5g}"), "interval": [float(f"{end:.5g}") for end in ends]}


def _share(hits: float, others: float) -> Json:
    share = hits / (hits + others)
    return {"value": rounded(share), "interval": [rounded(end) for end in wilson(share, hits + others)]}
