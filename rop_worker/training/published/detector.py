"""Teaching the detector: which boxes a photograph has, how it is altered, and from which score a box is reported."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median_low
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from rop_clinical import Basis, Box, Grade, ImageFindings, Stage
from rop_worker.datasets.pixels import read_mask
from rop_worker.datasets.rows import Edges
from rop_worker.evaluation.predictions import Prediction
from rop_worker.evaluation.statistics.outlines import match_boxes
from rop_worker.grading.bundle.card import Card, DetectorCard
from rop_worker.grading.bundle.folder import sha256
from rop_worker.grading.decide.published import LESIONS, candidate_boxes, in_source, reported_boxes, with_boxes
from rop_worker.grading.networks.detector import FOUND_CLASSES, OWN_LAYERS, RIDGE_STAGES, Detector, detector_picture
from rop_worker.grading.preprocess.view import SIZE, Array
from rop_worker.text.errors import UserError
from rop_worker.training.files import Arrays, cached, key
from rop_worker.training.grading_network.targets import MODEL_LABEL_WEIGHT, maps_shown
from rop_worker.training.learner import Example, Learner, basis_of
from rop_worker.training.photos import Photo
from rop_worker.training.published.detector_loss import UNSTAGED, BoxedPicture, detector_loss
from rop_worker.training.published.pretrained import backbone_weights, find_weights, read_weights, start_from
from rop_worker.training.recipe import DetectorRecipe

_CUTS = tuple(twentieths / 20 for twentieths in range(2, 20))
_BACKBONE_RATE = 0.1  # The pretrained layers' share of the learning rate.
_GREY = 128  # What a `detector_picture` has outside the field.


class DetectorLearner(Learner[Detector, list[Box], DetectorCard]):
    name = "detector"

    def __init__(self, recipe: DetectorRecipe, work: Path, device: torch.device) -> None:
        self._weights = find_weights(recipe.architecture, recipe.weights)
        super().__init__(recipe, device, sha256(self._weights))
        self._recipe = recipe
        # The weights of a whole Faster R-CNN fit only the full pyramid, whatever the recipe has inherited.
        self._is_faster_rcnn = any(name.startswith("rpn.") for name in read_weights(self._weights))
        self._light = recipe.light and not self._is_faster_rcnn
        self._cache = work / f"detector-pictures-{key(recipe.size)}"
        self._boxed: frozenset[str] = frozenset()  # Those of FOUND_CLASSES that have a box anywhere in training.
        self._early_weights: set[str] = set()

    def examples(self, photos: Sequence[Photo]) -> list[Example]:
        examples = []
        for photo in photos:
            if photo.row.boxes:
                shown = sorted(name for name, boxes in photo.row.boxes.items() if boxes)
                examples.append(Example((photo,), tuple(shown)))
        return examples

    def check(self, training: Sequence[Example]) -> None:
        if not self._classes(training):
            raise UserError(f"the detector needs boxes, or ridge or disc masks: for some class, {self.quorum}")

    def prepare(self, photo: Photo) -> Arrays:
        def make() -> Arrays:
            view = photo.view()
            placement = np.array([*view.origin, view.scale])
            return {"picture": detector_picture(view, self._recipe.size), "placement": placement}

        return cached(self._cache / f"{photo.sha256}.npz", make)

    def network(self, training: Sequence[Example]) -> Detector:
        recipe = self._recipe
        stages = "stage-3" in self._classes(training)
        detector = Detector(recipe.architecture, recipe.size, light=self._light, stages=stages)
        weights = read_weights(self._weights)
        if self._is_faster_rcnn:
            start_from(detector, weights, fresh=OWN_LAYERS)
        else:
            start_from(detector.backbone.body, backbone_weights(weights))
        self._boxed = frozenset(name for name in FOUND_CLASSES if _showing(training, _labels_of(name)))
        self._early_weights = _early_weights(detector.eval().backbone.body)
        return detector.to(memory_format=torch.channels_last)

    def rate(self, weight_name: str) -> float:
        return _BACKBONE_RATE if weight_name.startswith("backbone.body.") else 1.0

    def load(self, example: Example, rng: np.random.Generator | None) -> BoxedPicture:
        photo = example.photos[0]
        arrays = self.prepare(photo)
        picture = arrays["picture"]
        left, top, scale = arrays["placement"]
        labels = [label for label, boxes in photo.row.boxes.items() for _ in boxes]
        edges = np.array([box for boxes in photo.row.boxes.values() for box in boxes]).reshape(-1, 4)
        edges = np.clip((edges - [left, top, left, top]) / scale * len(picture) / SIZE, 0, len(picture))
        if rng:
            picture, edges = _altered(picture, edges, rng)
        inside = (edges[:, 2:] - edges[:, :2] >= 1).all(axis=1)
        classes = np.array([1 + FOUND_CLASSES.index(_found_class(label)) for label in labels], int)
        stages, stage_weight = _stages(photo, labels)
        return BoxedPicture(
            picture=picture,
            edges=edges[inside].astype(np.float32),
            classes=classes[inside],
            stages=stages[inside],
            stage_weight=stage_weight,
            unsought=self._boxed - _looked_for(photo),
        )

    def loss(self, network: Detector, batch: list[BoxedPicture]) -> Tensor:
        with _frozen(network.backbone.body, self._early_weights):
            return detector_loss(network, batch, self.device)

    def error(self, network: Detector, validation: Sequence[Example]) -> float:
        """Return 1 - F1, in which a box counts by its probability. The loss rises as proposals improve."""
        hits = 0.0
        total = 1.0
        for example in validation:
            photo = example.photos[0]
            item = self.load(example, None)
            found = self.observe(network, photo)
            for name in _looked_for(photo):
                drawn = item.edges[item.classes == 1 + FOUND_CLASSES.index(name)] * SIZE / self._recipe.size
                boxes = [box for box in found if box.label in _labels_of(name)]
                hits += sum(probability for hit, probability in match_boxes(drawn.tolist(), boxes) if hit)
                total += len(drawn) + sum(box.probability for box in boxes)
        return 1 - 2 * hits / total

    def observe(self, network: Detector, photo: Photo) -> list[Box]:
        return candidate_boxes(*network.find(self.prepare(photo)["picture"]))

    def calibrate(
        self, training: Sequence[Example], unseen: Sequence[Example], observed: Mapping[Photo, list[Box]]
    ) -> DetectorCard:
        recipe = self._recipe
        return DetectorCard(
            layout=2,
            architecture=recipe.architecture,
            size=recipe.size,
            light=self._light,
            basis=Basis.MODEL_LABELLED if any(map(_has_model_labels, training)) else basis_of(training),
            cuts={label: _best_cut(_found_class(label), unseen, observed) for label in self._classes(training)},
        )

    def predict(self, calibration: DetectorCard, photo: Photo, observed: list[Box]) -> Prediction:
        """Keep the unlikely boxes too, which ROC and precision-recall curves need."""
        view = photo.view()
        found = [in_source(box, view) for box in observed if box.label in calibration.cuts]
        findings = with_boxes(ImageFindings("", None), calibration, reported_boxes(calibration, found))
        if "stage-3" in calibration.cuts and not findings.stage.assessed:
            findings = replace(findings, stage=Grade(Stage.NONE, frozenset({Stage.NONE}), calibration.basis))
        prediction = replace(Prediction.of(photo.row, findings), boxes=tuple(found), flagged=None)
        if not calibration.cuts.keys() & set(LESIONS):
            return prediction
        return replace(prediction, rop_probability=_highest(found, LESIONS), flagged=findings.shows_rop)

    def card_fields(self, calibration: DetectorCard, base: Card) -> dict[str, Any]:
        assesses = base.assesses | {"boxes": calibration.basis}
        if "laser" in calibration.cuts:
            assesses["laser-scars"] = calibration.basis
        return {"detector": calibration, "assesses": assesses}

    def _classes(self, training: Sequence[Example]) -> list[str]:
        """List the labels that the trained detector will give its boxes."""
        names = [name for name in FOUND_CLASSES if self.enough(_showing(training, _labels_of(name)))]
        # A detector that has not learnt to tell stage 3 from the milder stages would give every ridge one stage.
        if self.enough(_showing(training, ["stage-1", "stage-2"])) and self.enough(_showing(training, ["stage-3"])):
            names.remove("ridge")
            return [*RIDGE_STAGES, *names]
        return names


def boxes_of(photo: Photo) -> dict[str, tuple[Edges, ...]]:
    """Its own boxes; else one around a ridge or disc mask; else none, where its labels rule a class out."""
    row, labels = photo.row, photo.row.labels
    if labels.gradable is False:  # Nobody saw disease in it. A detector that never meets blur calls it a detachment.
        return dict.fromkeys((*LESIONS, "plus", "laser"), ())
    boxes: dict[str, tuple[Edges, ...]] = dict.fromkeys(LESIONS, ()) if labels.rop is False else {}
    if "disc" in row.masks:
        boxes["disc"] = _around(read_mask(row.masks["disc"]))
    if "ridge" in maps_shown(photo) and not row.boxes.keys() & set(LESIONS):
        staged = labels.stage in (Stage.ONE, Stage.TWO, Stage.THREE)
        boxes[f"stage-{labels.stage}" if staged else "ridge"] = _around_ridge(photo)
    boxes |= row.boxes
    if not boxes:  # Disease that nobody boxed would be learnt as background.
        return {}
    absent = [f"stage-{stage}" for stage in Stage if labels.stage is not None and stage > labels.stage]
    if labels.laser is False:
        absent.append("laser")
    return dict.fromkeys(absent, ()) | boxes


def _around_ridge(photo: Photo) -> tuple[Edges, ...]:
    if "ridge" in photo.row.masks:
        return _around(read_mask(photo.row.masks["ridge"]))
    view, points = photo.view(), np.concatenate(photo.model_labels.ridge or ())
    return ((*view.to_source(points.min(axis=0)), *view.to_source(points.max(axis=0))),)


def _around(mask: np.typing.NDArray[np.bool_]) -> tuple[Edges, ...]:
    rows, columns = np.nonzero(mask)
    if not len(rows):
        return ()
    return ((float(columns.min()), float(rows.min()), float(columns.max() + 1), float(rows.max() + 1)),)


def _best_cut(name: str, unseen: Sequence[Example], observed: Mapping[Photo, list[Box]]) -> float:
    """Return the cut that best tells which photographs show a class, by its F1 score. Of equals, take the middle one.

    A box that fits a ridge loosely still finds the disease, so the fit does not count here.
    """
    searched = [example for example in unseen if name in _looked_for(example.photos[0])]

    def flagged(examples: Sequence[Example], cut: float) -> int:
        return sum(_highest(observed[example.photos[0]], _labels_of(name)) >= cut for example in examples)

    showing = _showing(searched, _labels_of(name))
    f1 = {cut: 2 * flagged(showing, cut) / max(1, flagged(searched, cut) + len(showing)) for cut in _CUTS}
    return median_low(cut for cut in _CUTS if f1[cut] == max(f1.values()))


def _highest(boxes: Sequence[Box], labels: Sequence[str]) -> float:
    return max((box.probability for box in boxes if box.label in labels), default=0.0)


def _found_class(label: str) -> str:
    """Return the one of FOUND_CLASSES that a box with this label belongs to."""
    return "ridge" if label in RIDGE_STAGES else label


def _labels_of(name: str) -> tuple[str, ...]:
    """Return the labels of the boxes that belong to one of FOUND_CLASSES."""
    return (name, *RIDGE_STAGES) if name == "ridge" else (name,)


def _showing(examples: Sequence[Example], labels: Sequence[str]) -> list[Example]:
    return [example for example in examples if any(example.photos[0].row.boxes.get(label) for label in labels)]


def _looked_for(photo: Photo) -> set[str]:
    """Return those of FOUND_CLASSES that are boxed wherever the photograph shows them."""
    boxes = photo.row.boxes
    names = boxes.keys() & set(FOUND_CLASSES)
    if any(boxes.get(stage) for stage in RIDGE_STAGES) or all(stage in boxes for stage in RIDGE_STAGES):
        names.add("ridge")
    return names


def _stages(photo: Photo, labels: Iterable[str]) -> tuple[Array, float]:
    """Return each box's place in RIDGE_STAGES, and their weight. A model-labelled stage stands in for an expert's."""
    places = {label: place for place, label in enumerate(RIDGE_STAGES)}
    weight = 1.0
    model_label = f"stage-{photo.model_labels.stage}"
    if photo.labels.stage is None and model_label in places:
        places["ridge"] = places[model_label]
        weight = MODEL_LABEL_WEIGHT
    return np.array([places.get(label, UNSTAGED) for label in labels], int), weight


def _has_model_labels(example: Example) -> bool:
    """Whether the project's own outline or stage of its ridge may be learnt from."""
    labels = example.photos[0].model_labels
    return bool(labels.ridge or labels.stage)


def _early_weights(body: nn.Module) -> set[str]:
    """Name the weights before the pyramid's finest level. As in torchvision's Faster R-CNN, they are not trained."""
    weights = dict(body.named_parameters())
    finest = body(torch.zeros(1, 3, 64, 64))[0]
    gradients = torch.autograd.grad(finest.sum(), list(weights.values()), allow_unused=True)
    return {name for name, gradient in zip(weights, gradients, strict=True) if gradient is not None}


@contextmanager
def _frozen(network: nn.Module, names: Iterable[str]) -> Iterator[None]:
    """Keep these weights out of one pass's gradient. A bundle would leave out weights that stayed frozen."""
    weights = [network.get_parameter(name) for name in names]
    for weight in weights:
        weight.requires_grad_(False)
    try:
        yield
    finally:
        for weight in weights:
            weight.requires_grad_(True)


def _altered(picture: Array, edges: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Mirror, turn and stretch the picture in ways that keep its boxes tight, and change its contrast and tint."""
    size = len(picture)
    if rng.random() < 0.5:
        picture = picture[:, ::-1]
        edges = edges[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [size, 0, size, 0]
    if rng.random() < 0.5:
        picture = picture[::-1]
        edges = edges[:, [0, 3, 2, 1]] * [1, -1, 1, -1] + [0, size, 0, size]
    if rng.random() < 0.2:
        picture = picture.transpose(1, 0, 2)
        edges = edges[:, [1, 0, 3, 2]]
    picture, edges = _reframed(np.ascontiguousarray(picture), edges, rng)
    gain = (rng.uniform(0.65, 1.3) * rng.uniform(0.9, 1.1, 3)).astype(np.float32)
    tint = rng.uniform(-10, 10, 3).astype(np.float32)
    return np.clip((picture - np.float32(_GREY)) * gain + _GREY + tint, 0, 255).astype(np.uint8), edges


def _reframed(picture: Array, edges: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Move each side of the picture in or out at random, without cutting a box."""
    size = len(picture)
    top_left = np.vstack([size * rng.uniform(-0.1, 0.15, 2), edges[:, :2]]).min(axis=0)
    bottom_right = np.vstack([size * rng.uniform(0.85, 1.1, 2), edges[:, 2:]]).max(axis=0)
    zoom = size / (bottom_right - top_left)
    matrix = np.column_stack([np.diag(zoom), -top_left * zoom])
    picture = cv2.warpAffine(picture, matrix, (size, size), borderValue=(_GREY, _GREY, _GREY))
    return picture, (edges - np.tile(top_left, 2)) * np.tile(zoom, 2)
