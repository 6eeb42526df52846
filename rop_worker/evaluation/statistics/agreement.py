"""Figures from a confusion matrix. Its last two columns hold what got no answer: unsure, and ungradable."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rop_worker.evaluation.statistics.intervals import Array, Json, Resampler, count_patients, ratio

# A rule defines a proportion. Given true classes and answers, it marks the denominator's cases, and then the hits.
Rule = Callable[[Array, Array], tuple[Array, Array]]

NO_ANSWER = ("unsure", "ungradable")
SIGNED_RANGE = (-1, 1)

# The rows and first columns of the matrix for screening. Whatever is not called normal goes to a reader.
NORMAL, ROP = range(2)
SCREENING: Mapping[str, Rule] = {
    "sensitivity": lambda truth, call: (truth == ROP, call != NORMAL),
    "specificity": lambda truth, call: (truth == NORMAL, call == NORMAL),
    "called_normal": lambda truth, call: (truth == ROP, call == NORMAL),
    "ppv": lambda truth, call: (call != NORMAL, truth == ROP),
    "npv": lambda truth, call: (call == NORMAL, truth == NORMAL),
    "accuracy": lambda truth, call: (truth >= NORMAL, truth == call),
    "sensitivity_if_answered": lambda truth, call: ((truth == ROP) & (call <= ROP), call == ROP),
    "specificity_if_answered": lambda truth, call: ((truth == NORMAL) & (call <= ROP), call == NORMAL),
}


@dataclass(frozen=True)
class Confusion:
    """A confusion matrix, from each item's patient, true class and answer."""

    resampler: Resampler
    classes: Sequence[str]
    columns: Sequence[str]
    patient_ids: Array
    truth: Array
    answer: Array

    @cached_property
    def matrix(self) -> Array:
        """The replicates of the matrix, as true classes x answers x replicates."""
        rows = len(self.classes)
        columns = len(self.columns)
        sums = self.resampler.replicates(self.patient_ids, self.truth * columns + self.answer, rows * columns)
        return sums.reshape(rows, columns, -1)

    def counts(self) -> Json:
        """Return the observed matrix, with its headings."""
        counts = self.matrix[..., 0].astype(int).tolist()
        return {"truth": list(self.classes), "answer": list(self.columns), "counts": counts}

    def replicates(self, rule: Rule) -> Array:
        """Return the replicates of the proportion that a rule defines."""
        among, hit = rule(*np.indices(self.matrix.shape[:2]))
        return ratio(self.matrix[among & hit].sum(axis=0), self.matrix[among].sum(axis=0))

    def share(self, rule: Rule) -> Json | None:
        """Return the proportion that a rule defines, with its interval."""
        among, hit = rule(self.truth, self.answer)
        return self.resampler.share(self.patient_ids[among], hit[among], self.replicates(rule))

    def kappa(self, power: int, lowest: int = 0) -> Json | None:
        """Return weighted kappa, among the items whose label and answer are both class `lowest` or above."""
        size = len(self.classes)
        among = (self.truth >= lowest) & (self.answer >= lowest) & (self.answer < size)
        if not among.any() or not np.ptp(self.truth[among]):
            return None
        rarer = among & (self.truth != np.bincount(self.truth[among]).argmax())
        return self.resampler.figure(
            kappa(self.matrix[lowest:, lowest:size], power), count_patients(self.patient_ids[rarer]), SIGNED_RANGE
        )


def kappa(matrix: Array, power: int) -> Array:
    """Return the replicates of Cohen's weighted kappa. Power 1 gives linear weights, and 2 quadratic."""
    weights = np.abs(np.subtract(*np.indices(matrix.shape[:2]))) ** power
    by_chance = np.einsum("ij,ir,jr->r", weights, matrix.sum(axis=1), matrix.sum(axis=0))
    return 1 - ratio(np.einsum("ij,ijr->r", weights, matrix) * matrix.sum(axis=(0, 1)), by_chance)


def screening_figures(confusion: Confusion) -> Json:
    """Return sensitivity, specificity and the related figures, for ROP against normal."""
    matrix = confusion.matrix
    patient_ids = confusion.patient_ids
    resampler = confusion.resampler
    diseased = confusion.truth == ROP
    referred = confusion.answer != NORMAL
    tp = matrix[ROP, ROP:].sum(axis=0)  # The columns after ROP are those with no answer.
    fp = matrix[NORMAL, ROP:].sum(axis=0)
    fn = matrix[ROP, NORMAL]
    tn = matrix[NORMAL, NORMAL]
    f1 = None
    if diseased.any():
        f1 = resampler.figure(ratio(2 * tp, 2 * tp + fp + fn), count_patients(patient_ids[diseased]))
    return {
        "confusion": confusion.counts(),
        **{name: confusion.share(rule) for name, rule in SCREENING.items()},
        "f1": f1,
        "kappa": confusion.kappa(1),
        "table": {
            **{name: int(sums[0]) for name, sums in {"tp": tp, "fp": fp, "fn": fn, "tn": tn}.items()},
            "effective_positives": resampler.effective_size(patient_ids[diseased], referred[diseased]),
            "effective_negatives": resampler.effective_size(patient_ids[~diseased], referred[~diseased]),
        },
    }


def grading_figures(confusion: Confusion, *, per_class: bool) -> Json:
    """Return accuracy and kappa on an ordered scale. A missing answer is wrong for every class."""
    size = len(confusion.classes)
    present = np.unique(confusion.truth).tolist()
    figures: Json = {
        "confusion": confusion.counts(),
        "accuracy": confusion.share(SCREENING["accuracy"]),
        "accuracy_if_answered": confusion.share(lambda truth, answer: (answer < size, truth == answer)),
        "graded_too_low": confusion.share(lambda truth, answer: (truth > 0, answer < truth)),
        "one_against_rest": _macro_averages(confusion, present),
        "linear_kappa": confusion.kappa(1),
        "quadratic_kappa": confusion.kappa(2),
    }
    if per_class:
        figures["classes"] = {confusion.classes[grade]: _class_figures(confusion, grade) for grade in present}
    return figures


def _macro_averages(confusion: Confusion, grades: Sequence[int]) -> Json:
    """Average each figure of one class against the rest, over these classes."""
    all_patients = count_patients(confusion.patient_ids)
    averages = {}
    for name in ("accuracy", "sensitivity", "specificity", "f1"):
        if name == "f1":
            replicates = [_f1(confusion, grade) for grade in grades]
        else:
            replicates = [confusion.replicates(_against_rest(confusion, grade)[name]) for grade in grades]
        if name in ("sensitivity", "f1"):  # These rest on the patients of each class alone.
            sizes = [_patients_with(confusion, grade) for grade in grades]
        else:
            sizes = [all_patients for _ in grades]
        averages[name] = confusion.resampler.mean(replicates, sizes, all_patients)
    return averages


def _class_figures(confusion: Confusion, grade: int) -> Json:
    figures = {name: confusion.share(rule) for name, rule in _against_rest(confusion, grade).items()}
    figures["f1"] = confusion.resampler.figure(_f1(confusion, grade), _patients_with(confusion, grade))
    return figures


def _f1(confusion: Confusion, grade: int) -> Array:
    matrix = confusion.matrix
    return ratio(2 * matrix[grade, grade], matrix[grade].sum(axis=0) + matrix[:, grade].sum(axis=0))


def _patients_with(confusion: Confusion, grade: int) -> int:
    return count_patients(confusion.patient_ids[confusion.truth == grade])


def staging_figures(confusion: Confusion) -> Json:
    """Return the agreement where both label and answer are stage 1 or more, so that healthy eyes earn nothing."""
    size = len(confusion.classes)

    def same_stage(truth: Array, answer: Array) -> tuple[Array, Array]:
        both_staged = (truth > 0) & (answer > 0) & (answer < size)
        return both_staged, truth == answer

    return {"accuracy_in_rop": confusion.share(same_stage), "quadratic_kappa_in_rop": confusion.kappa(2, lowest=1)}


def _against_rest(confusion: Confusion, grade: int) -> dict[str, Rule]:
    """Return the rules that judge one class against all the others."""
    size = len(confusion.classes)
    return {
        "accuracy": lambda truth, answer: (truth >= 0, (answer < size) & ((truth == grade) == (answer == grade))),
        "sensitivity": lambda truth, answer: (truth == grade, answer == grade),
        "specificity": lambda truth, answer: (truth != grade, (answer < size) & (answer != grade)),
    }
