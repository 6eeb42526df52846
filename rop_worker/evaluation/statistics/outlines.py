"""How well a model finds where things are: Dice for masks, average precision for boxes."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from rop_clinical import Box
from rop_worker.datasets.rows import Edges, ManifestRow
from rop_worker.evaluation.predictions import Prediction
from rop_worker.evaluation.statistics.intervals import Array, Json, Resampler, distinct, ratio
from rop_worker.evaluation.statistics.scores import precision, ranked
from rop_worker.grading.results import BOX_CLASSES, MASKS

_LEAST_OVERLAP = 0.5
_RIDGES = ("ridge", "stage-1", "stage-2", "stage-3")


def dice(drawn: Array, predicted: Array) -> float | None:
    """The overlap of two masks, or None if both are empty."""
    total = int(drawn.sum() + predicted.sum())
    return round(2 * int((drawn & predicted).sum()) / total, 4) if total else None


def dice_figures(
    resampler: Resampler, who: Array, rows: Sequence[ManifestRow], predictions: Sequence[Prediction]
) -> Json:
    """The mean Dice of each kind of mask. An ungradable photograph scores nothing."""
    figures = {}
    for name in MASKS:
        if any(name in prediction.dice for prediction in predictions):
            scores = np.array(
                [
                    0 if name in row.masks and not prediction.gradable else prediction.dice.get(name, np.nan)
                    for row, prediction in zip(rows, predictions, strict=True)
                ]
            )
            drawn = ~np.isnan(scores)
            mean = ratio(*resampler.sums(who[drawn], scores[drawn], 1))
            figures[name] = {"of": int(drawn.sum())} | (resampler.figure(mean, distinct(who[drawn])) or {})
    return figures


def box_figures(
    resampler: Resampler, who: Array, rows: Sequence[ManifestRow], predictions: Sequence[Prediction]
) -> Json:
    """Average precision as PASCAL VOC has defined it since 2010, over the photographs searched for each class."""
    classes, replicates, sizes, boxed = {}, [], [], np.zeros(len(rows), bool)
    said = {box.label for prediction in predictions for box in prediction.boxes}
    for name in BOX_CLASSES:
        drawn = np.array([len(row.boxes.get(name, ())) for row in rows])
        if not drawn.any():
            continue
        labels = _RIDGES if name == "ridge" and name not in said else (name,)
        found = [
            (patient, hit, score)
            for patient, row, prediction in zip(who, rows, predictions, strict=True)
            if name in row.boxes
            for hit, score in match_boxes(row.boxes[name], [box for box in prediction.boxes if box.label in labels])
        ]
        finder, hit, score = np.array(found).reshape(-1, 3).T
        area = ranked(resampler, finder.astype(int), hit > 0, score, _interpolated_area)
        replicates.append(ratio(area, resampler.sums(who, drawn)[0]))
        sizes.append(distinct(who[drawn > 0]))
        classes[name] = {"of": int(drawn.sum())} | (resampler.figure(replicates[-1], sizes[-1]) or {})
        boxed |= drawn > 0
    if not classes:
        return {}
    return {"classes": classes, "mean": resampler.mean(replicates, sizes, distinct(who[boxed]))}


def _interpolated_area(hits: Array, higher: Array, tied: Array) -> Array:
    return (hits * np.maximum.accumulate(precision(hits, higher, tied)[::-1])[::-1]).sum(axis=0)


def match_boxes(drawn: Sequence[Edges], boxes: Sequence[Box]) -> Iterator[tuple[bool, float]]:
    """Match predicted boxes to drawn ones, surest first. A second box on one thing is a false one."""
    taken = set()
    for box in sorted(boxes, key=lambda box: -box.probability):
        overlaps = list(map(partial(_overlap, (*box.top_left, *box.bottom_right)), drawn))
        nearest = overlaps.index(max(overlaps)) if max(overlaps, default=0) >= _LEAST_OVERLAP else None
        yield nearest is not None and nearest not in taken, box.probability
        taken.add(nearest)


def _overlap(a: Edges, b: Edges) -> float:
    shared = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)
