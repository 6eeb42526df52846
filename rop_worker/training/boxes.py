"""The boxes that a row gives the detector, and how well found boxes match them."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torchvision.ops import box_iou

from rop_clinical import Box, Stage
from rop_worker.datasets.pixels import read_mask
from rop_worker.datasets.rows import Edges, Row
from rop_worker.grading.detector import LESIONS

Boxes = Mapping[str, Sequence[Edges]]  # For each class that was looked for.
_OVERLAP = 0.5


def boxes_of(row: Row) -> dict[str, tuple[Edges, ...]]:
    """Its own boxes; else one around a ridge or disc mask; else none, where its labels rule a class out."""
    labels = row.labels
    if labels.gradable is False:
        return {}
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


def matches(found: Sequence[Box], truth: Boxes) -> Iterator[tuple[Box, bool]]:
    """Each box of a class that was looked for, and whether it is the likeliest to cover a true one."""
    unclaimed = {label: list(boxes) for label, boxes in truth.items()}
    for box in sorted(found, key=lambda box: -box.probability):
        if box.label in unclaimed:
            rest = unclaimed[box.label]
            overlaps = box_iou(torch.tensor([[*box.top_left, *box.bottom_right]]), torch.tensor(rest).reshape(-1, 4))[0]
            if hit := bool((overlaps >= _OVERLAP).any()):
                del rest[int(overlaps.argmax())]
            yield box, hit


def _around(mask: np.typing.NDArray[np.bool_]) -> tuple[Edges, ...]:
    rows, columns = np.nonzero(mask)
    if not len(rows):
        return ()
    return ((float(columns.min()), float(rows.min()), float(columns.max() + 1), float(rows.max() + 1)),)
