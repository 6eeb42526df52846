import numpy as np
import pytest
from scipy.special import expit

from rop_clinical import Basis, Stage
from rop_worker.grading.bundle.card import SitePlus
from rop_worker.grading.bundle.folder import read_card
from rop_worker.grading.decide.grades import CalibratedOutputs
from rop_worker.grading.measure.vessels import QuadrantVessels, Vessels
from rop_worker.grading.results import OUTPUTS, STAGE_OUTPUTS
from rop_worker.training.calibration import MISS_RATES, calibrate, fit_temperature, normal_below
from rop_worker.training.grading_network.targets import stage_targets

STAGES = dict.fromkeys(STAGE_OUTPUTS[:2], Basis.EXPERT_LABELLED)


def staged(count, rng):
    """Overconfident logits of ridges whose stage is seen through noise."""
    stages = rng.integers(1, 4, count)
    seen = stages + rng.normal(0, 0.4, count)
    logits = [dict.fromkeys(OUTPUTS, 0) | {"stage-2": 12 * (x - 1.5), "stage-3": 12 * (x - 2.5)} for x in seen]
    return stages, list(zip(logits, map(stage_targets, stages), strict=True))


def test_the_possible_stages_hold_the_true_one_in_new_cases_95_times_in_100():
    rng = np.random.default_rng(0)
    outputs = calibrate(STAGES, staged(1000, rng)[1], [], read_card(None).thresholds).outputs
    stages, cases = staged(2000, rng)
    grades = [CalibratedOutputs(logits, outputs).grade(list(Stage)[1:], STAGE_OUTPUTS) for logits, _ in cases]
    held = np.mean([stage in grade.possible for stage, grade in zip(stages, grades, strict=True)])
    assert held == pytest.approx(0.95, abs=0.02)
    assert np.mean([len(grade.possible) for grade in grades]) < 1.5


def test_a_few_cases_leave_the_base_models_thresholds():
    base = read_card(None).thresholds
    assert calibrate(STAGES, staged(10, np.random.default_rng(0))[1], [], base) == base


def test_further_training_keeps_a_sites_cut_offs_for_plus_and_the_norms_under_them():
    base = read_card(None).thresholds
    norms = base.vascular.model_copy(update={"site": SitePlus(pre_plus=1.5, plus=2.6)})
    healthy = [Vessels((QuadrantVessels(1, 1, 0.2 + at / 100, 0.03 + at / 1000, 0.1),)) for at in range(30)]
    assert calibrate({}, [], healthy, base).vascular != base.vascular
    assert calibrate({}, [], healthy, base.model_copy(update={"vascular": norms})).vascular == norms


def test_calibration_undoes_overconfidence_and_a_wrong_prevalence():
    rng = np.random.default_rng(0)
    truth = rng.normal(-1, 2, 5000)
    yes = rng.random(5000) < expit(truth)
    scale, (no_bias, yes_bias) = fit_temperature(
        np.column_stack([0 * truth, 3 * (truth + 1)]), np.column_stack([~yes, yes])
    )
    assert (scale, yes_bias - no_bias) == pytest.approx((1 / 3, -1), abs=0.08)


def test_easy_validation_cases_cannot_let_likely_disease_pass():
    assert normal_below([0.99] * 1000) == {"sensitive": 0.05, "balanced": 0.4, "specific": 0.5}
    assert normal_below([0.03, 0.13, *[0.99] * 124])["balanced"] == 0.03


@pytest.mark.parametrize("count", [0, 1, 20, 248])
def test_too_few_cases_can_lower_the_threshold_for_normal_and_never_raise_it(count):
    base = read_card(None).thresholds.normal_below
    assert normal_below([0.99] * count, base)["balanced"] == base["balanced"]
    assert normal_below([0.99] * count + [0.01], base)["balanced"] == 0.01


@pytest.mark.parametrize("negatives", [20, 400])
def test_recalibrating_on_twenty_positives_clears_no_logit_that_the_base_flagged(negatives):
    rng = np.random.default_rng(0)
    base = read_card(None).thresholds
    drawn = [(rng.normal(3, 1), 1) for _ in range(20)] + [(rng.normal(-3, 1), 0) for _ in range(negatives)]
    cases = [({"rop": value}, {"rop": truth}) for value, truth in drawn]
    fitted = calibrate({"rop": Basis.EXPERT_LABELLED}, cases, [], base)
    assert fitted.outputs["rop"] != base.outputs["rop"]

    def is_cleared(value, thresholds):
        answers = CalibratedOutputs({"rop": value}, {"rop": thresholds.outputs["rop"]})
        return answers.probabilities["rop"] < thresholds.normal_below["balanced"]

    for value in np.linspace(-3, 1, 41):
        assert is_cleared(value, base) or not is_cleared(value, fitted)


@pytest.mark.parametrize("count", [20, 100, 250, 600])
def test_a_threshold_misses_no_more_new_cases_than_its_share_at_any_sample_size(count):
    """The probabilities are spread so that the base's thresholds are exactly right."""
    rng = np.random.default_rng(0)
    base = {point: 10 * share for point, share in MISS_RATES.items()}
    chosen = [normal_below((10 * rng.random(count)).tolist(), base) for _ in range(500)]
    for point, share in MISS_RATES.items():
        assert np.mean([thresholds[point] / 10 for thresholds in chosen]) <= 1.1 * share
    assert all(list(thresholds.values()) == sorted(thresholds.values()) for thresholds in chosen)
