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
    """None is not labelled."""

    disc: Shapes | None = None
    fovea: Shapes | None = None
    ridge: Shapes | None = None
    scars: Shapes | None = None
    stage: int | None = None  # The higher of two separate readings.


def model_labels(fingerprint: int | None) -> ModelLabels:
    """The labels of the photograph with this fingerprint, if it has any."""
    table = _table()
    (found,) = match_fingerprints([fingerprint], list(table))
    return list(table.values())[found[0]] if found else ModelLabels()


@cache
def _table() -> dict[int, ModelLabels]:
    with Path(__file__).with_suffix(".csv").open(encoding="utf-8") as file:
        return {
            int(cells["fingerprint"], 16): ModelLabels(
                **{name: _shapes(cells[name]) for name in ("disc", "fovea", "ridge", "scars")},
                stage=max(map(int, cells["stages"].split()), default=None),
            )
            for cells in csv.DictReader(file)
        }


def _shapes(cell: str) -> Shapes | None:
    if not cell:
        return None
    return tuple(np.array(shape.split(), np.int32).reshape(-1, 2) for shape in cell.split(";") if shape != "none")
