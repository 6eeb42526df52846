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
    """Return the rows of both hospitals' manifests."""
    return read_rows([data_path("hvdropdb"), data_path("shenzhen")])


def predictions_by_image(path: Path, rows: Sequence[ManifestRow]) -> Predictions:
    """Read the predictions for these rows from a CSV file."""
    predictions, _ = read_predictions(path, rows)
    return {prediction.image: prediction for prediction in predictions}


def share(outcomes: Sequence[bool]) -> str:
    """Say how many of the outcomes are true, as in "3/117"."""
    return f"{sum(outcomes)}/{len(outcomes)}"


def print_grades(rows: Sequence[ManifestRow], predictions: Predictions) -> None:
    """Print how often the predictions tell ROP from normal at each hospital, and how often they stage it rightly."""

    def is_cleared(row: ManifestRow) -> bool:
        return predictions[row.image].flagged is False

    for site in sorted({row.site for row in rows}):
        of_site = [row for row in rows if row.site == site]
        print(f"  {site}: ROP called normal", share([is_cleared(row) for row in of_site if row.labels.rop]))
        print(f"  {site}: normals cleared", share([is_cleared(row) for row in of_site if row.labels.rop is False]))
    staged = [(row.labels.stage, predictions[row.image].stage) for row in rows if row.labels.stage]
    print("  stage right", share([truth is said for truth, said in staged]))
    print("  stage 3 found", share([said is Stage.THREE for truth, said in staged if truth is Stage.THREE]))
    print("  stages 1-2 called 3", share([said is Stage.THREE for truth, said in staged if truth < Stage.THREE]))


def print_precision(title: str, rows: Sequence[ManifestRow], predictions: Predictions) -> None:
    """Print the average precision of each class of box that the rows have."""
    patients = [row.patient for row in rows]
    resampler = Resampler(patients)
    figures = box_figures(resampler, resampler.index(patients), rows, [predictions[row.image] for row in rows])
    for name, figure in figures["classes"].items():
        print(f"  {title}: average precision of {figure['of']} {name} boxes {figure_text(figure)}")


def print_ridge_precision(rows: Sequence[ManifestRow], predictions: Predictions) -> None:
    """Print the average precision of ridge boxes: of all, of Pune's from experts' masks, and of Shenzhen's."""
    ridges = [with_ridges_only(row) for row in rows]
    print_precision("both", ridges, predictions)
    print_precision("experts' masks", [row for row in ridges if row.site == "hvdropdb"], predictions)
    print_precision("model-labelled", [row for row in ridges if row.site == "shenzhen"], predictions)


def with_ridges_only(row: ManifestRow) -> ManifestRow:
    """Keep only the row's ridges, as one class whatever their stage.

    A photograph of ROP whose ridge nobody outlined gets no class at all, so a box found in it is not counted as false.
    """
    ridges = []
    for label in ("ridge", *RIDGE_STAGES):
        ridges += row.boxes.get(label, ())
    if ridges or row.labels.rop is False:
        return replace(row, boxes={"ridge": tuple(ridges)})
    return replace(row, boxes={})


def without_unstaged_ridges(row: ManifestRow) -> ManifestRow:
    """Keep every class of the row's boxes but `ridge`."""
    return replace(row, boxes={name: boxes for name, boxes in row.boxes.items() if name != "ridge"})


def ridge_box(grader: Grader, row: ManifestRow) -> Prediction:
    """Box the ridge that the grading network draws, and score the box with the probability of ROP."""
    graded = grader.grade(read_row(row), "", None)
    prediction = Prediction.of(row, graded.findings)
    if graded.masks is None:
        return prediction
    ridge = np.asarray(Image.open(io.BytesIO(graded.masks)))[..., 0]  # The first channel is the ridge's.
    down, across = np.nonzero(ridge)
    if not len(down):
        return prediction
    photograph_width, _ = graded.size
    _, mask_width = ridge.shape
    zoom = photograph_width / mask_width
    top_left = (zoom * across.min(), zoom * down.min())
    bottom_right = (zoom * (across.max() + 1), zoom * (down.max() + 1))
    return replace(prediction, boxes=(Box("ridge", prediction.rop_probability or 0, top_left, bottom_right),))


def main(work: Path) -> None:
    """Print the detector's figures and the shipped model's, for the photographs that the run in `work` tested."""
    everything = shared_rows()
    with (work / OUT_OF_FOLD).open() as file:
        tested = {Path(line["image"]).name for line in csv.DictReader(file)}
    rows = [row for row in everything if row.image.name in tested]
    detector = predictions_by_image(work / OUT_OF_FOLD, rows)
    shipped = predictions_by_image(SHIPPED_PREDICTIONS, everything)
    rows = [replace(row, boxes=boxes_of(Photo(row, *identify(row)))) for row in rows]

    print(f"The detector, on {len(rows)} photographs")
    print_grades(rows, detector)
    print_ridge_precision(rows, detector)
    print_precision("by class", [without_unstaged_ridges(row) for row in rows], detector)
    print("The shipped recipe, out of fold")
    print_grades(rows, shipped)
    print("The shipped model's ridge, on photographs that it trained on")
    grader = Grader.load()
    print_ridge_precision(rows, {row.image: ridge_box(grader, row) for row in rows})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
