"""How well a model finds where things are: Dice for masks, average precision for boxes."""

from collections.abc import Iterator, Sequence

import numpy as np

from rop_clinical import Box
from rop_worker.datasets.rows import Edges, ManifestRow
from rop_worker.evaluation.predictions import Prediction
from rop_worker.evaluation.statistics.intervals import Array, Json, Resampler, count_patients, ratio
from rop_worker.evaluation.statistics.scores import precision, ranked
from rop_worker.grading.results import BOX_CLASSES, MASKS

_LEAST_OVERLAP = 0.5
_RIDGES = ("ridge", "stage-1", "stage-2", "stage-3")


def dice(drawn: Array, predicted: Array) -> float | None:
    """Return the Dice coefficient of two masks, or None if both are empty."""
    total = int(drawn.sum() + predicted.sum())
    if total == 0:
        return None
    return round(2 * int((drawn & predicted).sum()) / total, 4)


def dice_figures(
    resampler: Resampler, patient_ids: Array, rows: Sequence[ManifestRow], predictions: Sequence[Prediction]
) -> Json:
    """Return the mean Dice coefficient of each kind of mask. An ungradable photograph scores 0."""
    figures = {}
    for name in MASKS:
        if not any(name in prediction.dice for prediction in predictions):
            continue
        scores = np.array([prediction.dice.get(name, np.nan) for prediction in predictions], float)
        for index, (row, prediction) in enumerate(zip(rows, predictions, strict=True)):
            if name in row.masks and not prediction.gradable:
                scores[index] = 0
        drawn = ~np.isnan(scores)
        mean = ratio(*resampler.sums(patient_ids[drawn], scores[drawn], 1))
        figure = resampler.figure(mean, count_patients(patient_ids[drawn])) or {}
        figures[name] = {"of": int(drawn.sum())} | figure
    return figures


def box_figures(
    resampler: Resampler, patient_ids: Array, rows: Sequence[ManifestRow], predictions: Sequence[Prediction]
) -> Json:
    """Return average precision, as PASCAL VOC defines it since 2010, over the photographs searched for each class."""
    classes = {}
    replicates = []
    sizes = []
    has_any_box = np.zeros(len(rows), bool)
    for name in BOX_CLASSES:
        drawn = np.array([len(row.boxes.get(name, ())) for row in rows])
        if not drawn.any():
            continue
        box_patients, is_hit, probability = _judged_boxes(name, patient_ids, rows, predictions)
        area = ranked(resampler, box_patients, is_hit, probability, _interpolated_area)
        (total_drawn,) = resampler.sums(patient_ids, drawn)
        average_precision = ratio(area, total_drawn)
        patients = count_patients(patient_ids[drawn > 0])
        classes[name] = {"of": int(drawn.sum())} | (resampler.figure(average_precision, patients) or {})
        replicates.append(average_precision)
        sizes.append(patients)
        has_any_box |= drawn > 0
    if not classes:
        return {}
    return {"classes": classes, "mean": resampler.mean(replicates, sizes, count_patients(patient_ids[has_any_box]))}


def _judged_boxes(
    name: str, patient_ids: Array, rows: Sequence[ManifestRow], predictions: Sequence[Prediction]
) -> tuple[Array, Array, Array]:
    """Return for each predicted box of one class its patient, whether it hits a drawn box, and its probability."""
    predicted_labels: set[str] = set()
    for prediction in predictions:
        predicted_labels.update(box.label for box in prediction.boxes)
    labels: Sequence[str] = [name]
    if name == "ridge" and name not in predicted_labels:  # The model gives every ridge a stage.
        labels = _RIDGES

    patients = []
    hits = []
    probabilities = []
    for patient, row, prediction in zip(patient_ids, rows, predictions, strict=True):
        if name not in row.boxes:
            continue
        boxes = [box for box in prediction.boxes if box.label in labels]
        for is_hit, probability in match_boxes(row.boxes[name], boxes):
            patients.append(patient)
            hits.append(is_hit)
            probabilities.append(probability)
    return np.array(patients, int), np.array(hits, bool), np.array(probabilities, float)


def _interpolated_area(hits: Array, higher: Array, tied: Array) -> Array:
    """Sum, over the hits, the best precision that is reached at that recall or a higher one."""
    best_precision = np.maximum.accumulate(precision(hits, higher, tied)[::-1])[::-1]
    return (hits * best_precision).sum(axis=0)


def match_boxes(drawn: Sequence[Edges], boxes: Sequence[Box]) -> Iterator[tuple[bool, float]]:
    """Yield whether each predicted box hits a drawn one, and its probability, likeliest first.

    A second box on the same drawn one is a false positive.
    """
    taken = set()
    for box in sorted(boxes, key=lambda box: -box.probability):
        overlaps = [_intersection_over_union((*box.top_left, *box.bottom_right), edges) for edges in drawn]
        is_hit = False
        if max(overlaps, default=0) >= _LEAST_OVERLAP:
            nearest = overlaps.index(max(overlaps))
            is_hit = nearest not in taken
            taken.add(nearest)
        yield is_hit, box.probability


def _intersection_over_union(one: Edges, other: Edges) -> float:
    left, top, right, bottom = one
    other_left, other_top, other_right, other_bottom = other
    shared_width = max(0, min(right, other_right) - max(left, other_left))
    shared_height = max(0, min(bottom, other_bottom) - max(top, other_top))
    shared = shared_width * shared_height
    areas = (right - left) * (bottom - top) + (other_right - other_left) * (other_bottom - other_top)
    return shared / (areas - shared)
