"""Calibrating a network's outputs, and choosing how much evidence an image needs to be called normal."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, logit, logsumexp

from rop_clinical import Basis
from rop_worker.grading.bundle.card import Calibration, Output, Spread, VascularNorms
from rop_worker.grading.decide.grades import in_order_of_scale
from rop_worker.grading.measure.vessels import Vessels
from rop_worker.grading.preprocess.view import Array
from rop_worker.grading.results import PLUS_SCORE, STAGE_OUTPUTS, OperatingPoint
from rop_worker.text.errors import UserError

# The share of ROP photographs that each operating point lets pass as normal. An exam is flagged by the worst of a
# dozen images, so every needless step towards sensitivity costs many healthy exams: take the highest such threshold.
MISSED = {OperatingPoint.SENSITIVE: 0.0, OperatingPoint.BALANCED: 0.004, OperatingPoint.SPECIFIC: 0.03}
# A few easy cases must not set a threshold under which likely disease passes.
_HIGHEST = {OperatingPoint.SENSITIVE: 0.2, OperatingPoint.BALANCED: 0.4, OperatingPoint.SPECIFIC: 0.5}
# The most that a threshold can be with no base model, while there are too few cases to vouch for it.
_UNPROVEN = {OperatingPoint.SENSITIVE: 0.05, OperatingPoint.BALANCED: 0.2, OperatingPoint.SPECIFIC: 0.3}
_COVERAGE = 0.95  # How often the possible stages hold the expert's.
_PRE_PLUS_PERCENTILE, _PLUS_PERCENTILE = 99.9, 99.99
# Real scars and lesions are unlike the painted ones, and score lower. A refusal needs even odds.
_GUARD_CUTS = {"scars": 0.1, "lesion": 0.1, "foreign": 0.5, "misread": 0.5}
_FEWEST = 20  # Unseen examples that an output's calibration or a norm needs, to take the place of the base model's.

Cases = Sequence[tuple[Mapping[str, float], Mapping[str, float]]]  # Each example's logits, and its true answers.


def calibrate(
    learnt: Mapping[str, Basis], cases: Cases, healthy: Sequence[Vessels], base: Calibration | None
) -> Calibration:
    """Thresholds for the outputs that were `learnt`, from cases that no network had seen. The rest are `base`'s."""
    guards = {name: Output(basis=Basis.MODEL_LABELLED, cut=cut) for name, cut in _GUARD_CUTS.items()}
    outputs = dict(base.outputs) if base else guards
    for name, basis in learnt.items():
        known = np.array([(logits[name], truth[name]) for logits, truth in cases if name in truth]).reshape(-1, 2)
        if len(known) >= _FEWEST or name not in outputs:
            outputs[name] = _output(name, basis, known[:, 0], known[:, 1] > 0)
    staged = [(logits, truth) for logits, truth in cases if "stage-3" in truth]
    if len(staged) >= _FEWEST:
        stages = [name for name in STAGE_OUTPUTS if name in outputs]
        doubt = _doubt({name: outputs[name] for name in stages}, staged)
        outputs |= {name: outputs[name].model_copy(update={"doubt": doubt}) for name in stages}
    diseased = [_chance(outputs["rop"], logits["rop"]) for logits, truth in cases if truth.get("rop")]
    # A site's cut-offs for plus are scores on the base's norms, so those norms must stay.
    keeps_norms = base is not None and (len(healthy) < _FEWEST or base.vascular.site is not None)
    return Calibration(
        outputs=outputs,
        normal_below=normal_below(diseased, _carried_over(base, outputs["rop"]) if base else _UNPROVEN),
        vascular=base.vascular if base and keeps_norms else _norms(healthy),
    )


def normal_below(
    diseased: Sequence[float], earlier: Mapping[OperatingPoint, float] = _UNPROVEN
) -> dict[OperatingPoint, float]:
    """Return each operating point's threshold, from the probabilities of diseased photographs.

    A sample that is too small to vouch for a point can lower its `earlier` threshold, and can never raise it.
    """
    thresholds = {}
    for point, share in MISSED.items():
        threshold = _lower_bound(diseased, share)
        if threshold is None:
            threshold = min([earlier[point], *diseased])
        thresholds[point] = min(threshold, _HIGHEST[point])
    for stricter, laxer in reversed(list(pairwise(OperatingPoint))):
        thresholds[stricter] = min(thresholds[stricter], thresholds[laxer])
    return thresholds


def _carried_over(base: Calibration, rop: Output) -> Mapping[OperatingPoint, float]:
    """Return the base's thresholds at the same logits under a new calibration, which would otherwise move them."""
    before = base.outputs["rop"]
    if rop == before:
        return base.normal_below
    logits = {point: (logit(chance) - before.bias) / before.scale for point, chance in base.normal_below.items()}
    return {point: _chance(rop, value) for point, value in logits.items()}


def _lower_bound(values: Sequence[float], share: float) -> float | None:
    """Return the highest of the values under which a new one falls at most this often, or None if they are too few.

    A new value is as likely to rank anywhere among n known ones, so it falls below the k-th lowest k times in n + 1.
    """
    place = int((len(values) + 1) * share)
    return float(sorted(values)[place - 1]) if place else None


def temperature(logits: Array, allowed: Array) -> tuple[float, Array]:
    """The scale, and each class's bias, that make the allowed classes likeliest.

    A prior holds them near 1 and 0, since a small validation fold may be separable, or lack a class.
    """

    def cost(values: Array) -> float:
        chances = log_softmax(logits * np.exp(values[0]) + values[1:], axis=1)
        return float(-logsumexp(np.where(allowed, chances, -1e9), axis=1).sum() + 4 * values[0] ** 2 + values @ values)

    values = minimize(cost, np.zeros(1 + logits.shape[1]), method="L-BFGS-B").x
    return float(np.exp(values[0])), values[1:]


def _output(name: str, basis: Basis, logits: Array, yes: Array) -> Output:
    if name == PLUS_SCORE or yes.all() or not yes.any():  # One answer alone would only push the output towards it.
        return Output(basis=basis)
    scale, (no_bias, yes_bias) = temperature(np.column_stack([0 * logits, logits]), np.column_stack([~yes, yes]))
    # At even odds a rare grade would seldom be called, so its cut goes halfway to its prevalence, in log odds.
    cut = 0.5 if name in ("rop", "laser", "poor") else min(0.5, float(expit(logit(yes.mean()) / 2)))
    return Output(basis=basis, scale=scale, bias=yes_bias - no_bias, cut=cut)


def _chance(output: Output, value: float) -> float:
    return float(expit(value * output.scale + output.bias))


def _doubt(outputs: Mapping[str, Output], staged: Cases) -> float:
    """Return the probability from which a stage must stay possible, for the expert's to be among them often enough."""
    needed = []
    for logits, truth in staged:
        chances = in_order_of_scale([_chance(output, logits[name]) for name, output in outputs.items()])
        needed.append(np.where([truth[name] for name in outputs], chances, 1 - chances).min())
    return min(_lower_bound(needed, 1 - _COVERAGE) or 0.0, 0.5)


def _norms(healthy: Sequence[Vessels]) -> VascularNorms:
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
