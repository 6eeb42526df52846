"""Photographs of one eye under two patients in the test data: `python -m benchmarks.same_eye`.

It also gives the shipped model's out-of-fold figures without the photographs whose eye is in another fold too.
"""

import time
from collections.abc import Sequence

from sklearn.metrics import roc_auc_score

from benchmarks.detector import SHIPPED_PREDICTIONS, predictions_by_image, print_grades, shared_rows
from rop_worker.datasets.rows import ManifestRow
from rop_worker.datasets.similarity.same_eye import find_same_eye, join_same_eye
from rop_worker.datasets.splits import patient_groups


def print_figures(title: str, rows: Sequence[ManifestRow]) -> None:
    """Print the shipped model's out-of-fold figures for these rows alone."""
    predictions = predictions_by_image(SHIPPED_PREDICTIONS, shared_rows())
    labelled = [row for row in rows if row.labels.rop is not None]
    truths = [row.labels.rop for row in labelled]
    probabilities = [predictions[row.image].rop_probability for row in labelled]
    print(f"{title}: {len(rows)} photographs, AUC {roc_auc_score(truths, probabilities):.4f}")
    print_grades(rows, predictions)


def describe(row: ManifestRow) -> str:
    """Name a photograph, with its fold and its label."""
    return f"{row.image.name} (fold {row.fold}, ROP {row.labels.rop})"


def main() -> None:
    """Find the pairs, and print the figures with and without those that lie in two folds."""
    rows = shared_rows()
    started = time.process_time()
    pairs = find_same_eye(rows)
    print(f"{len(pairs)} pairs among {len(rows)} photographs, in {time.process_time() - started:.0f} core-seconds")
    in_two_folds = set()  # Positions in `rows`.
    for one, other in pairs:
        print(" ", describe(rows[one]), describe(rows[other]))
        if rows[one].fold != rows[other].fold:
            in_two_folds.update((one, other))

    print_figures("All", rows)
    other_photographs = [row for position, row in enumerate(rows) if position not in in_two_folds]
    print_figures("With no partner in another fold", other_photographs)
    other_patients = []
    for group in patient_groups(join_same_eye(rows, pairs)):
        if in_two_folds.isdisjoint(group):
            other_patients += [rows[position] for position in group]
    print_figures("Of patients with no partner in another fold", other_patients)


if __name__ == "__main__":
    main()
