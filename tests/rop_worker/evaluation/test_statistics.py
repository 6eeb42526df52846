"""Each figure against SciPy, scikit-learn or a worked example."""

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from benchmarks.evaluation import cohort, coverage
from rop_worker.evaluation.columns import CLASSES, COLUMNS
from rop_worker.evaluation.statistics.agreement import Confusion, grading_figures, screening_figures, staging_figures
from rop_worker.evaluation.statistics.intervals import Resampler
from rop_worker.evaluation.statistics.scores import calibration_figures, plus_score_figures, ranking_figures


def resampler(who, resamples=400, seed=0):
    return Resampler([f"{patient:06}" for patient in who], resamples, seed)


def confusion(task, truth, answer, who=None):
    who = np.arange(len(truth)) if who is None else who
    return Confusion(resampler(who), CLASSES[task], COLUMNS[task], who, np.array(truth), np.array(answer))


def close(value):
    return pytest.approx(value, abs=1e-4)


@pytest.mark.parametrize("patients", [25, 700])  # The larger is left out in groups.
def test_bca_is_scipys_with_patients_as_the_observations(patients):
    random = np.random.default_rng(1)
    who = np.repeat(np.arange(patients), random.integers(1, 6, patients))
    values = (random.beta(0.3, 4, patients)[who] + random.uniform(0, 0.02, len(who))).clip(0, 1)
    sums = np.bincount(who, values), np.bincount(who).astype(float)
    theirs = stats.bootstrap(
        sums, lambda top, bottom, axis: top.sum(axis) / bottom.sum(axis), paired=True, n_resamples=8000, rng=random
    ).confidence_interval

    ours = resampler(who, 8000)
    figure = ours.figure(np.divide(*ours.sums(who, values, 1)), patients)

    assert figure["method"] == "bca"
    assert figure["interval"] == pytest.approx(list(theirs), abs=0.03 * (theirs.high - theirs.low))


def test_repeating_a_patients_photographs_does_not_narrow_the_interval():
    who = np.arange(60)
    hit = np.arange(60) % 3 > 0
    once = resampler(who).share(who, hit)
    tenfold = resampler(who).share(who.repeat(10), hit.repeat(10))
    assert tenfold["interval"] == once["interval"]
    assert resampler(who).effective_size(who.repeat(10), hit.repeat(10)) == pytest.approx(60, rel=0.2)


def test_intervals_hold_the_truth_95_times_in_100():
    found = coverage(patients=100, separation=2.0, studies=300, resamples=500)
    assert all(0.89 <= held <= 0.99 for held, _ in found.values()), found
    assert np.mean([held for held, _ in found.values()]) == pytest.approx(0.95, abs=0.025)


def test_no_misses_give_wilsons_bound_over_patients():
    who = np.arange(20).repeat(5)
    figure = resampler(who).share(who, np.ones(100, bool))
    assert (figure["count"], figure["patients"], figure["method"]) == (100, 20, "wilson")
    assert figure["interval"] == close(list(stats.binomtest(20, 20).proportion_ci(method="wilson")))


@pytest.mark.parametrize("patients", [2, 6, 60])
def test_a_perfect_model_is_never_certain(patients):
    who = np.arange(patients)
    truth = np.arange(patients) % 2
    figures = screening_figures(confusion("rop", truth, truth))
    figures |= ranking_figures(resampler(who), who, truth > 0, truth * 1.0, full=False)
    for name in ("sensitivity", "specificity", "f1", "kappa", "auc", "average_precision"):
        assert figures[name]["value"] == 1
        assert figures[name]["interval"][0] < 0.9
        assert figures[name]["method"] == "wilson"


def test_one_class_has_no_figures_of_the_other():
    who = np.arange(12)
    figures = screening_figures(confusion("rop", [0] * 12, [0] * 11 + [1]))
    assert figures["specificity"]["count"] == 11
    assert figures["sensitivity"] is figures["kappa"] is figures["f1"] is None
    assert ranking_figures(resampler(who), who, who < 0, who / 12, full=True) == {"auc": None}


def test_scores_with_ties_are_scikit_learns():
    study = cohort(np.random.default_rng(2), 50, 1.5)
    score = (1 / (1 + np.exp(-study.score))).round(1)
    score[::9] = np.nan
    scored = ~np.isnan(score)
    who = study.who[scored]
    truth = study.truth[scored]
    known = score[scored]

    figures = ranking_figures(resampler(study.who), study.who, study.truth, score, full=True)
    calibration = calibration_figures(resampler(study.who), who, truth, known)

    assert figures["auc"]["value"] == close(metrics.roc_auc_score(truth, known))
    assert figures["average_precision"]["value"] == close(metrics.average_precision_score(truth, known))
    assert figures["auc_with_unscored"]["value"] == close(
        metrics.roc_auc_score(study.truth, np.nan_to_num(score, nan=2))
    )
    assert calibration["brier"]["value"] == close(metrics.brier_score_loss(truth, known))
    assert sum(part["observed"]["of"] for part in calibration["bins"]) == len(known)


def test_the_plus_score_has_its_error_and_correlation():
    random = np.random.default_rng(3)
    who = np.arange(40)
    truth = random.uniform(1, 9, 40)
    score = (truth + random.normal(0, 1, 40)).clip(1, 9)
    figures = plus_score_figures(resampler(who), who, truth, score)
    assert figures["mean_absolute_error"]["value"] == close(metrics.mean_absolute_error(truth, score))
    assert figures["correlation"]["value"] == close(stats.pearsonr(truth, score).statistic)


def test_grades_are_scikit_learns():
    random = np.random.default_rng(4)
    truth = random.integers(6, size=300)
    answer = (truth + random.integers(-1, 2, 300)).clip(0, 5)
    matrix = confusion("stage", truth, answer)
    figures = grading_figures(matrix, per_class=True) | staging_figures(matrix)

    tn, fp, fn, tp = metrics.multilabel_confusion_matrix(truth, answer).reshape(6, 4).T
    assert [line[:6] for line in figures["confusion"]["counts"]] == metrics.confusion_matrix(truth, answer).tolist()
    assert figures["accuracy"]["value"] == close(metrics.accuracy_score(truth, answer))
    assert figures["one_against_rest"]["accuracy"]["value"] == close(np.mean(tp + tn) / 300)
    assert figures["one_against_rest"]["f1"]["value"] == close(metrics.f1_score(truth, answer, average="macro"))
    assert [c["sensitivity"]["value"] for c in figures["classes"].values()] == close(tp / (tp + fn))
    assert [c["specificity"]["value"] for c in figures["classes"].values()] == close(tn / (tn + fp))
    for weights in ("linear", "quadratic"):
        assert figures[f"{weights}_kappa"]["value"] == close(metrics.cohen_kappa_score(truth, answer, weights=weights))
    both = (truth > 0) & (answer > 0)
    in_rop = metrics.cohen_kappa_score(truth[both], answer[both], weights="quadratic")
    assert figures["quadratic_kappa_in_rop"]["value"] == close(in_rop)


def test_no_answer_is_never_normal_and_never_right():
    screened = screening_figures(confusion("rop", [1, 1, 1, 1, 0, 0, 0, 0], [0, 1, 2, 3, 0, 0, 2, 3]))
    counts = {name: (found["count"], found["of"]) for name, found in screened.items() if "count" in (found or {})}
    assert counts["sensitivity"] == (3, 4)
    assert counts["specificity"] == (2, 4)
    assert counts["accuracy"] == (3, 8)
    assert counts["sensitivity_if_answered"] == (1, 2)

    refused = grading_figures(confusion("severity", [0, 1, 2, 3], [5] * 4), per_class=False)
    assert [figure["value"] for figure in refused["one_against_rest"].values()] == [0] * 4
    assert refused["quadratic_kappa"] is None
