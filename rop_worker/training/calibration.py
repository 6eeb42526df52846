"""Calibration: turning a network's logits into probabilities, and choosing the thresholds on those probabilities.

The thresholds for "normal" and for a grade's possible values are conformal: each is a low quantile of the scores of
held-out cases, so a new case from the same population falls below it no more often than a chosen rate.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, logit, logsumexp

from rop_clinical import Basis
from rop_worker.evaluation.statistics.conformal import conformal_threshold
from rop_worker.grading.bundle.card import Calibration, Output, Spread, VascularNorms
from rop_worker.grading.decide.grades import in_order_of_scale
from rop_worker.grading.measure.vessels import Vessels
from rop_worker.grading.preprocess.view import Array
from rop_worker.grading.results import PLUS_SCORE, STAGE_OUTPUTS, OperatingPoint
from rop_worker.text.errors import UserError

# The share of ROP photographs that each operating point may call normal. The highest threshold that meets it is taken:
# an exam is flagged by the worst of a dozen images, so a needlessly low threshold would flag many healthy exams.
MISS_RATES = {OperatingPoint.SENSITIVE: 0.0, OperatingPoint.BALANCED: 0.004, OperatingPoint.SPECIFIC: 0.03}
# A few easy cases must not set a threshold under which likely disease passes.
_HIGHEST_THRESHOLDS = {OperatingPoint.SENSITIVE: 0.2, OperatingPoint.BALANCED: 0.4, OperatingPoint.SPECIFIC: 0.5}
# The highest thresholds that are used when there is no base model, and too few cases for a conformal threshold.
_FALLBACK_THRESHOLDS = {OperatingPoint.SENSITIVE: 0.05, OperatingPoint.BALANCED: 0.2, OperatingPoint.SPECIFIC: 0.3}
_COVERAGE = 0.95  # How often the set of possible stages is to include the expert's stage.
_PRE_PLUS_PERCENTILE = 99.9
_PLUS_PERCENTILE = 99.99
# Real scars and lesions are unlike the painted ones, and score lower. Refusing a photograph needs a probability of 0.5.
_GUARD_THRESHOLDS = {"scars": 0.1, "lesion": 0.1, "foreign": 0.5, "misread": 0.5}
_FEWEST_CASES = 20  # With fewer held-out cases, the base model's calibration or vascular norms are kept.

Cases = Sequence[tuple[Mapping[str, float], Mapping[str, float]]]  # Each example's logits, and its true answers.


def calibrate(
    learnt: Mapping[str, Basis], cases: Cases, healthy: Sequence[Vessels], base: Calibration | None
) -> Calibration:
    """Calibrate the `learnt` outputs on held-out cases. Every other output keeps the base model's calibration.

    The norms for plus disease are fitted to the vessels of `healthy` photographs.
    """
    outputs = _calibrated_outputs(learnt, cases, base)

    diseased = [_probability(outputs["rop"], logits["rop"]) for logits, truth in cases if truth.get("rop")]
    earlier = _carried_over(base, outputs["rop"]) if base else _FALLBACK_THRESHOLDS

    # A site's cut-offs for plus are scores on the base's norms, so those norms must stay.
    if base and (len(healthy) < _FEWEST_CASES or base.vascular.site is not None):
        norms = base.vascular
    else:
        norms = _vascular_norms(healthy)
    return Calibration(outputs=outputs, normal_below=normal_below(diseased, earlier), vascular=norms)


def normal_below(
    diseased: Sequence[float], earlier: Mapping[OperatingPoint, float] = _FALLBACK_THRESHOLDS
) -> dict[OperatingPoint, float]:
    """Return for each operating point the ROP probability below which a photograph is called normal.

    `diseased` holds the ROP probabilities of held-out photographs with ROP. Where they are too few for a conformal
    threshold, they can lower the `earlier` threshold, and can never raise it.
    """
    thresholds = {}
    for point, miss_rate in MISS_RATES.items():
        threshold = conformal_threshold(diseased, miss_rate)
        if threshold is None:
            threshold = min([earlier[point], *diseased])
        thresholds[point] = min(threshold, _HIGHEST_THRESHOLDS[point])
    for stricter, laxer in reversed(list(pairwise(OperatingPoint))):
        thresholds[stricter] = min(thresholds[stricter], thresholds[laxer])
    return thresholds


def _calibrated_outputs(learnt: Mapping[str, Basis], cases: Cases, base: Calibration | None) -> dict[str, Output]:
    if base:
        outputs = dict(base.outputs)
    else:
        outputs = {
            name: Output(basis=Basis.MODEL_LABELLED, cut=threshold) for name, threshold in _GUARD_THRESHOLDS.items()
        }
    for name, basis in learnt.items():
        own_logits = np.array([logits[name] for logits, truth in cases if name in truth], float)
        is_positive = np.array([truth[name] > 0 for _, truth in cases if name in truth], bool)
        if len(own_logits) >= _FEWEST_CASES or name not in outputs:
            outputs[name] = _fit_output(name, basis, own_logits, is_positive)

    staged = [(logits, truth) for logits, truth in cases if "stage-3" in truth]
    if len(staged) >= _FEWEST_CASES:
        stage_outputs = {name: outputs[name] for name in STAGE_OUTPUTS if name in outputs}
        threshold = _threshold_for_possible_stages(stage_outputs, staged)
        for name, output in stage_outputs.items():
            outputs[name] = output.model_copy(update={"doubt": threshold})  # The card's name for this threshold.
    return outputs


def _carried_over(base: Calibration, rop: Output) -> Mapping[OperatingPoint, float]:
    """Convert the base's thresholds for normal to the new calibration `rop`, so that each stays at the same logit."""
    before = base.outputs["rop"]
    if rop == before:
        return base.normal_below
    thresholds = {}
    for point, threshold in base.normal_below.items():
        raw_logit = (logit(threshold) - before.bias) / before.scale
        thresholds[point] = _probability(rop, raw_logit)
    return thresholds


def fit_temperature(logits: Array, allowed: Array) -> tuple[float, Array]:
    """Fit temperature scaling with a bias for each class, by maximum likelihood. Return the scale and the biases.

    Both arrays have a row for each case and a column for each class; `allowed` marks the classes that fit its label.
    A prior holds the scale near 1 and the biases near 0, since a small fold may be separable, or lack a class.
    """

    def cost(parameters: Array) -> float:
        log_scale = parameters[0]
        biases = parameters[1:]
        log_probabilities = log_softmax(logits * np.exp(log_scale) + biases, axis=1)
        log_likelihood = logsumexp(np.where(allowed, log_probabilities, -1e9), axis=1).sum()
        return float(-log_likelihood + 4 * log_scale**2 + parameters @ parameters)

    classes = logits.shape[1]
    log_scale, *biases = minimize(cost, np.zeros(1 + classes), method="L-BFGS-B").x
    return float(np.exp(log_scale)), np.array(biases)


def _fit_output(name: str, basis: Basis, logits: Array, is_positive: Array) -> Output:
    """Calibrate one yes-or-no output, and choose the probability from which its answer is yes."""
    # Cases that all have the same answer would only push the output towards it.
    if name == PLUS_SCORE or is_positive.all() or not is_positive.any():
        return Output(basis=basis)
    no_and_yes = np.column_stack([np.zeros_like(logits), logits])
    scale, (no_bias, yes_bias) = fit_temperature(no_and_yes, np.column_stack([~is_positive, is_positive]))
    threshold = 0.5
    if name not in ("rop", "laser", "poor"):
        # At 0.5 a rare grade would seldom be called, so its threshold goes halfway to its prevalence, in log odds.
        prevalence = is_positive.mean()
        threshold = min(0.5, float(expit(logit(prevalence) / 2)))
    return Output(basis=basis, scale=scale, bias=yes_bias - no_bias, cut=threshold)


def _probability(output: Output, raw_logit: float) -> float:
    return float(expit(raw_logit * output.scale + output.bias))


def _threshold_for_possible_stages(outputs: Mapping[str, Output], staged: Cases) -> float:
    """Return the conformal threshold for the set of possible stages.

    Each output answers "is it this stage or worse?", and an answer stays possible while its probability reaches the
    threshold. A case's score is the lowest probability that any output gave to its true answer. So with this threshold,
    the set includes the expert's stage in the share `_COVERAGE` of new cases.
    """
    scores = []
    for logits, truth in staged:
        probabilities = in_order_of_scale([_probability(output, logits[name]) for name, output in outputs.items()])
        is_reached = [truth[name] for name in outputs]
        of_true_answers = np.where(is_reached, probabilities, 1 - probabilities)
        scores.append(of_true_answers.min())
    threshold = conformal_threshold(scores, 1 - _COVERAGE) or 0.0
    return min(threshold, 0.5)


def _vascular_norms(healthy: Sequence[Vessels]) -> VascularNorms:
    """Return the mean and standard deviation of healthy vessels' measures, against which plus is scored."""
    if len(healthy) < 2:
        raise UserError("too few normal photographs show the disc and its vessels, so plus could not be measured")

    def spread(values: Sequence[float]) -> Spread:
        return Spread(mean=float(np.mean(values)), deviation=float(np.std(values, ddof=1)))

    tortuosity = spread([vessels.log_tortuosity for vessels in healthy])
    calibre = spread([vessels.log_calibre for vessels in healthy])
    return VascularNorms(
        tortuosity=tortuosity,
        calibre=calibre,
        combined=spread([tortuosity.z(vessels.log_tortuosity) + calibre.z(vessels.log_calibre) for vessels in healthy]),
        pre_plus_percentile=_PRE_PLUS_PERCENTILE,
        plus_percentile=_PLUS_PERCENTILE,
    )
