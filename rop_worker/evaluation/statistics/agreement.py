"""Figures from a confusion matrix. Its last two columns hold what got no answer: unsure, and ungradable."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rop_worker.evaluation.statistics.intervals import Array, Json, Resampler, distinct, ratio

# From true classes and columns: which count towards a share, and which of those are its hits.
Rule = Callable[[Array, Array], tuple[Array, Array]]

NO_ANSWER = ("unsure", "ungradable")
SIGNED = (-1, 1)

# Columns: 0 normal, 1 flagged, then no answer. Whatever is not called normal goes to a reader.
SCREENING: Mapping[str, Rule] = {
    "sensitivity": lambda truth, call: (truth == 1, call != 0),
    "specificity": lambda truth, call: (truth == 0, call == 0),
    "called_normal": lambda truth, call: (truth == 1, call == 0),
    "ppv": lambda truth, call: (call != 0, truth == 1),
    "npv": lambda truth, call: (call == 0, truth == 0),
    "accuracy": lambda truth, call: (truth >= 0, truth == call),
    "sensitivity_if_answered": lambda truth, call: ((truth == 1) & (call < 2), call == 1),
    "specificity_if_answered": lambda truth, call: ((truth == 0) & (call < 2), call == 0),
}


@dataclass(frozen=True)
class Confusion:
    """A confusion matrix, from each item's patient, true class and answer."""

    resampler: Resampler
    classes: Sequence[str]
    columns: Sequence[str]
    who: Array
    truth: Array
    answer: Array

    @cached_property
    def matrix(self) -> Array:
        """Replicates of the matrix."""
        rows, columns = len(self.classes), len(self.columns)
        sums = self.resampler.replicates(self.who, self.truth * columns + self.answer, rows * columns)
        return sums.reshape(rows, columns, -1)

    def counts(self) -> Json:
        """The observed matrix, with its headings."""
        counts = self.matrix[..., 0].astype(int).tolist()
        return {"truth": list(self.classes), "answer": list(self.columns), "counts": counts}

    def replicates(self, rule: Rule) -> Array:
        """Replicates of the share that a rule defines."""
        among, hit = rule(*np.indices(self.matrix.shape[:2]))
        return ratio(self.matrix[among & hit].sum(axis=0), self.matrix[among].sum(axis=0))

    def share(self, rule: Rule) -> Json | None:
        """The share that a rule defines, with its interval."""
        among, hit = rule(self.truth, self.answer)
        return self.resampler.share(self.who[among], hit[among], self.replicates(rule))

    def kappa(self, power: int, lowest: int = 0) -> Json | None:
        """Kappa among the items that both sides put in class `lowest` or above."""
        size = len(self.classes)
        among = (self.truth >= lowest) & (self.answer >= lowest) & (self.answer < size)
        if not among.any() or not np.ptp(self.truth[among]):
            return None
        rarer = among & (self.truth != np.bincount(self.truth[among]).argmax())
        return self.resampler.figure(kappa(self.matrix[lowest:, lowest:size], power), distinct(self.who[rarer]), SIGNED)


def kappa(matrix: Array, power: int) -> Array:
    """Replicates of weighted kappa. Power 1 is linear, and 2 quadratic."""
    weights = np.abs(np.subtract(*np.indices(matrix.shape[:2]))) ** power
    by_chance = np.einsum("ij,ir,jr->r", weights, matrix.sum(axis=1), matrix.sum(axis=0))
    return 1 - ratio(np.einsum("ij,ijr->r", weights, matrix) * matrix.sum(axis=(0, 1)), by_chance)


def screening_figures(confusion: Confusion) -> Json:
    """Sensitivity, specificity and their kin, for ROP against normal."""
    matrix, who, resampler = confusion.matrix, confusion.who, confusion.resampler
    diseased, referred = confusion.truth == 1, confusion.answer != 0
    tp, fp, fn, tn = matrix[1, 1:].sum(axis=0), matrix[0, 1:].sum(axis=0), matrix[1, 0], matrix[0, 0]
    return {
        "confusion": confusion.counts(),
        **{name: confusion.share(rule) for name, rule in SCREENING.items()},
        "f1": resampler.figure(ratio(2 * tp, 2 * tp + fp + fn), distinct(who[diseased])) if diseased.any() else None,
        "kappa": confusion.kappa(1),
        "table": {
            **{name: int(sums[0]) for name, sums in {"tp": tp, "fp": fp, "fn": fn, "tn": tn}.items()},
            "effective_positives": resampler.effective_size(who[diseased], referred[diseased]),
            "effective_negatives": resampler.effective_size(who[~diseased], referred[~diseased]),
        },
    }


def grading_figures(confusion: Confusion, *, per_class: bool) -> Json:
    """Accuracy and kappa on an ordered scale. A missing answer is wrong for every class."""
    size, who, resampler = len(confusion.classes), confusion.who, confusion.resampler
    present = np.unique(confusion.truth).tolist()
    rules = {at: _against_rest(at, size) for at in present}
    rates = {at: {name: confusion.replicates(rule) for name, rule in rules[at].items()} for at in present}
    patients = {at: distinct(who[confusion.truth == at]) for at in present}
    for at in present:
        matrix = confusion.matrix
        rates[at]["f1"] = ratio(2 * matrix[at, at], matrix[at].sum(axis=0) + matrix[:, at].sum(axis=0))

    def mean(name: str) -> Json | None:
        replicates = [rates[at][name] for at in present]
        sizes = patients.values() if name in ("sensitivity", "f1") else [distinct(who)] * len(present)
        return resampler.mean(replicates, list(sizes), distinct(who))

    figures: Json = {
        "confusion": confusion.counts(),
        "accuracy": confusion.share(SCREENING["accuracy"]),
        "accuracy_if_answered": confusion.share(lambda truth, answer: (answer < size, truth == answer)),
        "graded_too_low": confusion.share(lambda truth, answer: (truth > 0, answer < truth)),
        "one_against_rest": {name: mean(name) for name in ("accuracy", "sensitivity", "specificity", "f1")},
        "linear_kappa": confusion.kappa(1),
        "quadratic_kappa": confusion.kappa(2),
    }
    if per_class:
        figures["classes"] = {
            confusion.classes[at]: {name: confusion.share(rule) for name, rule in rules[at].items()}
            | {"f1": resampler.figure(rates[at]["f1"], patients[at])}
            for at in present
        }
    return figures


def staging_figures(confusion: Confusion) -> Json:
    """Agreement where both sides give a stage of 1 or more, so that healthy eyes earn nothing."""
    size = len(confusion.classes)
    return {
        "accuracy_in_rop": confusion.share(lambda truth, at: ((truth > 0) & (at > 0) & (at < size), truth == at)),
        "quadratic_kappa_in_rop": confusion.kappa(2, lowest=1),
    }


def _against_rest(at: int, size: int) -> dict[str, Rule]:
    return {
        "accuracy": lambda truth, answer: (truth >= 0, (answer < size) & ((truth == at) == (answer == at))),
        "sensitivity": lambda truth, answer: (truth == at, answer == at),
        "specificity": lambda truth, answer: (truth != at, (answer < size) & (answer != at)),
    }
