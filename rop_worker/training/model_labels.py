"""The project's own labels for public photographs, found by their content. A model made them; no expert checked them.

Positions are in the pixels of a view, so they fit a copy of any size.
"""

import csv
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from rop_worker.datasets.similarity.identity import match_fingerprints
from rop_worker.grading.preprocess.view import Array

Shapes = tuple[Array, ...]  # Each is the points of an outline, or one point. Empty if there is none in view.


@dataclass(frozen=True)
class ModelLabels:
    """The model-made labels of one photograph. A field is None where nothing was labelled."""

    disc: Shapes | None = None
    fovea: Shapes | None = None
    ridge: Shapes | None = None
    scars: Shapes | None = None
    stage: int | None = None  # The higher of two separate readings.


def model_labels(fingerprint: int | None) -> ModelLabels:
    """Return the labels of the photograph with this fingerprint. They are empty if it is not a listed one."""
    table = _table()
    known = list(table)
    (matches,) = match_fingerprints([fingerprint], known)
    if not matches:
        return ModelLabels()
    return table[known[matches[0]]]


@cache
def _table() -> dict[int, ModelLabels]:
    """Read `model_labels.csv`, by fingerprint."""
    table = {}
    with Path(__file__).with_suffix(".csv").open(encoding="utf-8") as file:
        for cells in csv.DictReader(file):
            table[int(cells["fingerprint"], 16)] = ModelLabels(
                disc=_shapes(cells["disc"]),
                fovea=_shapes(cells["fovea"]),
                ridge=_shapes(cells["ridge"]),
                scars=_shapes(cells["scars"]),
                stage=max(map(int, cells["stages"].split()), default=None),
            )
    return table


def _shapes(cell: str) -> Shapes | None:
    """Read a cell of the form `x y x y; x y`. An empty cell is not labelled, and `none` has no shape in view."""
    if not cell:
        return None
    return tuple(np.array(shape.split(), np.int32).reshape(-1, 2) for shape in cell.split(";") if shape != "none")
