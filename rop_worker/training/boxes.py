"""The boxes that a row gives the detector."""

import numpy as np

from rop_clinical import Stage
from rop_worker.datasets.pixels import read_mask
from rop_worker.datasets.rows import Edges, Row
from rop_worker.grading.detector import LESIONS


def boxes_of(row: Row) -> dict[str, tuple[Edges, ...]]:
    """Its own boxes; else one around a ridge or disc mask; else none, where its labels rule a class out."""
    labels = row.labels
    if labels.gradable is False:  # Nobody saw disease in it. A detector that never meets blur calls it a detachment.
        return dict.fromkeys((*LESIONS, "plus", "laser"), ())
    boxes: dict[str, tuple[Edges, ...]] = dict.fromkeys(LESIONS, ()) if labels.rop is False else {}
    if "disc" in row.masks:
        boxes["disc"] = _around(read_mask(row.masks["disc"]))
    if "ridge" in row.masks and not row.boxes.keys() & set(LESIONS):
        staged = labels.stage in (Stage.ONE, Stage.TWO, Stage.THREE)
        boxes[f"stage-{labels.stage}" if staged else "ridge"] = _around(read_mask(row.masks["ridge"]))
    boxes |= row.boxes
    if not boxes:  # Disease that nobody boxed would be learnt as background.
        return {}
    higher = [f"stage-{stage}" for stage in Stage if labels.stage is not None and stage > labels.stage]
    return dict.fromkeys(higher + ["laser"] * (labels.laser is False), ()) | boxes


def _around(mask: np.typing.NDArray[np.bool_]) -> tuple[Edges, ...]:
    rows, columns = np.nonzero(mask)
    if not len(rows):
        return ()
    return ((float(columns.min()), float(rows.min()), float(columns.max() + 1), float(rows.max() + 1)),)
