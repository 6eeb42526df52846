"""The detector beside the shipped model, on the photographs that a run tested: `python -m benchmarks.detector WORK`.

WORK is the `detector` folder of `rop train DATA/hvdropdb DATA/shenzhen --recipe detector-short`.
"""

import csv
import io
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from harness.data import REPOSITORY, data_path
from rop_clinical import Box, Stage
from rop_worker.datasets.pixels import read_row
from rop_worker.datasets.rows import ManifestRow
from rop_worker.datasets.similarity.identity import identify
from rop_worker.evaluation.page import figure_text
from rop_worker.evaluation.predictions import Prediction, read_predictions
from rop_worker.evaluation.statistics.intervals import Resampler
from rop_worker.evaluation.statistics.outlines import box_figures
from rop_worker.grading.grader import Grader
from rop_worker.grading.networks.detector import RIDGE_STAGES
from rop_worker.training.photos import Photo, read_rows
from rop_worker.training.published.detector_boxes import boxes_of
from rop_worker.training.run import OUT_OF_FOLD

SHIPPED_PREDICTIONS = REPOSITORY / "docs/figures/out-of-fold.csv"
Predictions = Mapping[Path, Prediction]


def shared_rows() -> list[ManifestRow]:
    return read_rows([data_path("hvdropdb"), data_path("shenzhen")])


def share(outcomes: Sequence[bool]) -> str:
    return f"{sum(outcomes)}/{len(outcomes)}"


def print_grades(rows: Sequence[ManifestRow], predictions: Predictions) -> None:
    for site in sorted({row.site for row in rows}):
        cleared = [(row.labels.rop, predictions[row.image].flagged is False) for row in rows if row.site == site]
        print(f"  {site}: ROP called normal", share([clear for rop, clear in cleared if rop]))
        print(f"  {site}: normals cleared", share([clear for rop, clear in cleared if rop is False]))
    staged = [(row.labels.stage, predictions[row.image].stage) for row in rows if row.labels.stage]
    print("  stage right", share([truth is said for truth, said in staged]))
    print("  stage 3 found", share([said is Stage.THREE for truth, said in staged if truth is Stage.THREE]))
    print("  stages 1-2 called 3", share([said is Stage.THREE for truth, said in staged if truth < Stage.THREE]))


def print_precision(title: str, rows: Sequence[ManifestRow], predictions: Predictions) -> None:
    patients = [row.patient for row in rows]
    resampler = Resampler(patients)
    figures = box_figures(resampler, resampler.index(patients), rows, [predictions[row.image] for row in rows])
    for name, figure in figures["classes"].items():
        print(f"  {title}: average precision of {figure['of']} {name} boxes {figure_text(figure)}")


def without_stages(row: ManifestRow) -> ManifestRow:
    """Keep only the row's ridges, as one class. A diseased eye without an outline has no say."""
    ridges = tuple(box for label in ("ridge", *RIDGE_STAGES) for box in row.boxes.get(label, ()))
    return replace(row, boxes={"ridge": ridges} if ridges or row.labels.rop is False else {})


def ridge_box(grader: Grader, row: ManifestRow) -> Prediction:
    """Box the ridge that the grading network draws, and score the box with the probability of ROP."""
    graded = grader.grade(read_row(row), "", None)
    prediction = Prediction.of(row, graded.findings)
    if graded.masks is None:
        return prediction
    ridge = np.asarray(Image.open(io.BytesIO(graded.masks)))[..., 0]
    down, across = np.nonzero(ridge)
    if not len(down):
        return prediction
    zoom = graded.size[0] / ridge.shape[1]
    top_left = (zoom * across.min(), zoom * down.min())
    bottom_right = (zoom * (across.max() + 1), zoom * (down.max() + 1))
    return replace(prediction, boxes=(Box("ridge", prediction.rop_probability or 0, top_left, bottom_right),))


def main(work: Path) -> None:
    everything = shared_rows()
    with (work / OUT_OF_FOLD).open() as file:
        tested = {Path(line["image"]).name for line in csv.DictReader(file)}
    rows = [row for row in everything if row.image.name in tested]
    detector = {one.image: one for one in read_predictions(work / OUT_OF_FOLD, rows)[0]}
    shipped = {one.image: one for one in read_predictions(SHIPPED_PREDICTIONS, everything)[0]}
    rows = [replace(row, boxes=boxes_of(Photo(row, *identify(row)))) for row in rows]
    ridges = [without_stages(row) for row in rows]

    def print_ridges(predictions: Predictions) -> None:
        print_precision("both", ridges, predictions)
        print_precision("experts' masks", [row for row in ridges if row.site == "hvdropdb"], predictions)
        print_precision("model-labelled", [row for row in ridges if row.site == "shenzhen"], predictions)

    print(f"The detector, on {len(rows)} photographs")
    print_grades(rows, detector)
    print_ridges(detector)
    by_class = [replace(row, boxes={name: row.boxes[name] for name in row.boxes.keys() - {"ridge"}}) for row in rows]
    print_precision("by class", by_class, detector)
    print("The shipped recipe, out of fold")
    print_grades(rows, shipped)
    print("The shipped model's ridge, on photographs that it trained on")
    grader = Grader.load()
    print_ridges({row.image: ridge_box(grader, row) for row in rows})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
