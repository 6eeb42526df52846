"""Photographs of one eye under two patients in the test data: `python -m benchmarks.same_eye`.

It also gives the shipped model's out-of-fold figures without the photographs whose eye is in another fold too.
"""

import time
from collections.abc import Sequence

from sklearn.metrics import roc_auc_score

from benchmarks.detector import SHIPPED_PREDICTIONS, print_grades, shared_rows
from rop_worker.datasets.rows import ManifestRow
from rop_worker.datasets.similarity.same_eye import find_same_eye, join_same_eye
from rop_worker.datasets.splits import patient_groups
from rop_worker.evaluation.predictions import read_predictions


def print_figures(title: str, rows: Sequence[ManifestRow]) -> None:
    predictions, _ = read_predictions(SHIPPED_PREDICTIONS, shared_rows())
    by_image = {prediction.image: prediction for prediction in predictions}
    labelled = [row for row in rows if row.labels.rop is not None]
    auc = roc_auc_score([row.labels.rop for row in labelled], [by_image[row.image].rop_probability for row in labelled])
    print(f"{title}: {len(rows)} photographs, AUC {auc:.4f}")
    print_grades(rows, by_image)


def main() -> None:
    rows = shared_rows()
    started = time.process_time()
    pairs = find_same_eye(rows)
    print(f"{len(pairs)} pairs among {len(rows)} photographs, in {time.process_time() - started:.0f} core-seconds")
    partners = set()
    for pair in pairs:
        print(" ", *(f"{rows[at].image.name} (fold {rows[at].fold}, ROP {rows[at].labels.rop})" for at in pair))
        if len({rows[at].fold for at in pair}) > 1:
            partners.update(pair)
    print_figures("All", rows)
    print_figures("With no partner in another fold", [row for at, row in enumerate(rows) if at not in partners])
    groups = patient_groups(join_same_eye(rows, pairs))
    whole = [rows[at] for group in groups if partners.isdisjoint(group) for at in group]
    print_figures("Of patients with no partner in another fold", whole)


if __name__ == "__main__":
    main()
