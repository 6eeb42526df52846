"""The boxes that a photograph's labels and masks give the detector, and the classes that they belong to.

A box has a label, such as `stage-2`. The detector finds a class, such as `ridge`, and then gives a ridge its stage.
"""

from collections.abc import Iterable

import numpy as np

from rop_clinical import Stage
from rop_worker.datasets.pixels import read_mask
from rop_worker.datasets.rows import Edges
from rop_worker.grading.decide.published import LESIONS
from rop_worker.grading.networks.detector import FOUND_CLASSES, RIDGE_STAGES
from rop_worker.grading.preprocess.view import Array
from rop_worker.training.grading_network.targets import MODEL_LABEL_WEIGHT, maps_shown
from rop_worker.training.photos import Photo
from rop_worker.training.published.detector_loss import UNSTAGED


def boxes_of(photo: Photo) -> dict[str, tuple[Edges, ...]]:
    """Return a photograph's boxes by label. An empty tuple means that the label is known to be absent.

    The manifest's own boxes come first. Otherwise a box is put around a ridge or disc mask.
    """
    row = photo.row
    labels = row.labels
    if labels.gradable is False:  # Nobody saw disease in it. A detector that never meets blur calls it a detachment.
        return dict.fromkeys((*LESIONS, "plus", "laser"), ())
    boxes: dict[str, tuple[Edges, ...]] = {}
    if labels.rop is False:
        boxes = dict.fromkeys(LESIONS, ())
    if "disc" in row.masks:
        boxes["disc"] = _around(read_mask(row.masks["disc"]))
    if "ridge" in maps_shown(photo) and not row.boxes.keys() & set(LESIONS):
        staged = labels.stage in (Stage.ONE, Stage.TWO, Stage.THREE)
        label = f"stage-{labels.stage}" if staged else "ridge"
        boxes[label] = _around_ridge(photo)
    boxes |= row.boxes
    if not boxes:  # Disease that nobody boxed would be learnt as background.
        return {}
    absent = [f"stage-{stage}" for stage in Stage if labels.stage is not None and stage > labels.stage]
    if labels.laser is False:
        absent.append("laser")
    return dict.fromkeys(absent, ()) | boxes


def class_of_label(label: str) -> str:
    """Return the one of FOUND_CLASSES that a box with this label belongs to."""
    return "ridge" if label in RIDGE_STAGES else label


def class_number(name: str) -> int:
    """Return torchvision's number for one of FOUND_CLASSES. Number 0 is the background."""
    return 1 + FOUND_CLASSES.index(name)


def labels_of_class(name: str) -> tuple[str, ...]:
    """Return the labels of the boxes that belong to one of FOUND_CLASSES."""
    return (name, *RIDGE_STAGES) if name == "ridge" else (name,)


def classes_looked_for(photo: Photo) -> set[str]:
    """Return those of FOUND_CLASSES that are boxed wherever the photograph shows them."""
    boxes = photo.row.boxes
    names = boxes.keys() & set(FOUND_CLASSES)
    if any(boxes.get(stage) for stage in RIDGE_STAGES) or all(stage in boxes for stage in RIDGE_STAGES):
        names.add("ridge")
    return names


def stages_of(photo: Photo, labels: Iterable[str]) -> tuple[Array, float]:
    """Return each box's index in RIDGE_STAGES, and the weight of those stages in the loss.

    A model-labelled stage stands in where no expert gave one, and has less weight.
    """
    indices = {label: index for index, label in enumerate(RIDGE_STAGES)}
    weight = 1.0
    model_label = f"stage-{photo.model_labels.stage}"
    if photo.labels.stage is None and model_label in indices:
        indices["ridge"] = indices[model_label]
        weight = MODEL_LABEL_WEIGHT
    return np.array([indices.get(label, UNSTAGED) for label in labels], int), weight


def _around_ridge(photo: Photo) -> tuple[Edges, ...]:
    if "ridge" in photo.row.masks:
        return _around(read_mask(photo.row.masks["ridge"]))
    view = photo.view()
    points = np.concatenate(photo.model_labels.ridge or ())
    left, top = view.to_source(points.min(axis=0))
    right, bottom = view.to_source(points.max(axis=0))
    return ((left, top, right, bottom),)


def _around(mask: np.typing.NDArray[np.bool_]) -> tuple[Edges, ...]:
    """Return the one box around a mask, or none if the mask is empty."""
    rows, columns = np.nonzero(mask)
    if not len(rows):
        return ()
    return ((float(columns.min()), float(rows.min()), float(columns.max() + 1), float(rows.max() + 1)),)
