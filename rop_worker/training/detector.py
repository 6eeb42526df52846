"""Teaching the detector. A class that nobody looked for in a photograph is not taken to be absent from it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision.models.detection.roi_heads import fastrcnn_loss

from rop_clinical import Box, ImageFindings, Stage
from rop_worker.datasets.pixels import read_mask
from rop_worker.datasets.rows import Edges
from rop_worker.errors import UserError
from rop_worker.evaluation.outlines import match_boxes
from rop_worker.evaluation.predictions import Prediction
from rop_worker.grading.bundle.card import Card, DetectorCard
from rop_worker.grading.bundle.folder import sha256
from rop_worker.grading.decide.published import LESIONS, candidate_boxes, in_source, reported_boxes, with_boxes
from rop_worker.grading.networks.detector import Detector, detector_picture
from rop_worker.grading.preprocess.view import SIZE, Array
from rop_worker.grading.results import BOX_CLASSES
from rop_worker.training.files import Arrays, cached, key
from rop_worker.training.learner import Example, Learner, basis_of
from rop_worker.training.photos import Photo
from rop_worker.training.pretrained import find_weights, read_weights, start_from
from rop_worker.training.recipe import DetectorRecipe
from rop_worker.training.targets import maps_shown

_CUTS = (0.5, 0.4, 0.6, 0.3, 0.7, 0.8, 0.9)  # In order of preference.


@dataclass(frozen=True)
class _Item:
    picture: Array
    edges: Array  # In the picture's pixels.
    classes: Array  # From 1; 0 is the background.
    looked_for: list[str]


class DetectorLearner(Learner[Detector, list[Box], DetectorCard]):
    name = "detector"

    def __init__(self, recipe: DetectorRecipe, work: Path, device: torch.device) -> None:
        self._weights = find_weights(recipe.architecture, recipe.weights)
        super().__init__(recipe, device, sha256(self._weights))
        self._recipe = recipe
        self._cache = work / f"detector-pictures-{key(recipe.size)}"
        self._boxed: set[str] = set()  # The classes that have a box anywhere in training.

    def examples(self, photos: Sequence[Photo]) -> list[Example]:
        return [
            Example((photo,), tuple(name for name in BOX_CLASSES if photo.row.boxes.get(name)))
            for photo in photos
            if photo.row.boxes
        ]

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
        self._boxed = {name for example in training for name, boxes in example.photos[0].row.boxes.items() if boxes}
        detector = Detector(self._recipe.architecture, self._recipe.size, light=self._recipe.light)
        weights = read_weights(self._weights)
        if any(name.startswith("rpn.") for name in weights):  # A whole Faster R-CNN, such as torchvision's for COCO.
            start_from(detector, weights, fresh="roi_heads.box_predictor")
        else:
            start_from(detector.backbone.body, weights)
        return detector.to(memory_format=torch.channels_last)

    def load(self, example: Example, rng: np.random.Generator | None) -> _Item:
        photo, size = example.photos[0], self._recipe.size
        arrays = self.prepare(photo)
        picture, (left, top, scale) = arrays["picture"], arrays["placement"]
        boxes = [(1 + BOX_CLASSES.index(name), *edges) for name, all_ in photo.row.boxes.items() for edges in all_]
        table = np.array(boxes).reshape(-1, 5)
        edges = np.clip((table[:, 1:] - [left, top, left, top]) / scale * size / SIZE, 0, size)
        if rng:
            picture, edges = _altered(picture, edges, rng)
        inside = (edges[:, 2:] - edges[:, :2] >= 1).all(axis=1)
        return _Item(picture, edges[inside].astype(np.float32), table[inside, 0].astype(int), list(photo.row.boxes))

    def loss(self, network: Detector, batch: list[_Item]) -> Tensor:
        """Faster R-CNN's four losses, but a background region may be of any class that was not looked for."""

        def tensor(values: object) -> Tensor:
            return torch.as_tensor(values, device=self.device)

        images, targets = network.transform(
            [tensor(item.picture).permute(2, 0, 1) / 255 for item in batch],
            [{"boxes": tensor(item.edges), "labels": tensor(item.classes)} for item in batch],
        )
        features = network.backbone(images.tensors.contiguous(memory_format=torch.channels_last))
        proposals, proposal_losses = network.rpn(images, features, targets)
        heads = network.roi_heads
        proposals, _, classes, offsets = heads.select_training_samples(proposals, targets)
        logits, moves = heads.box_predictor(heads.box_head(heads.box_roi_pool(features, proposals, images.image_sizes)))
        _, move_loss = fastrcnn_loss(logits, moves, classes, offsets)

        allowed = []
        for item, regions in zip(batch, classes, strict=True):
            open_ = tensor([True, *(name in self._boxed and name not in item.looked_for for name in BOX_CLASSES)])
            exact = torch.nn.functional.one_hot(regions, len(open_)).bool()
            allowed.append(torch.where(regions[:, None] == 0, open_, exact))
        class_loss = -logits.float().log_softmax(1).masked_fill(~torch.cat(allowed), -torch.inf).logsumexp(1).mean()
        return class_loss + move_loss + sum(proposal_losses.values())

    def error(self, network: Detector, validation: Sequence[Example]) -> float:
        """One minus an F1 score in which a box counts by its probability. The loss rises as proposals improve."""
        found, true = self._try(validation, {e.photos[0]: self.observe(network, e.photos[0]) for e in validation})
        hits = sum(probability for _, hit, probability in found if hit)
        return 1 - 2 * hits / (1 + true.total() + sum(probability for *_, probability in found))

    def observe(self, network: Detector, photo: Photo) -> list[Box]:
        return candidate_boxes(*network.find(self.prepare(photo)["picture"]))

    def calibrate(
        self, training: Sequence[Example], unseen: Sequence[Example], observed: Mapping[Photo, list[Box]]
    ) -> DetectorCard:
        found, true = self._try(unseen, observed)

        def best_cut(name: str) -> float:
            def f1(cut: float) -> float:
                hits = [hit for label, hit, probability in found if label == name and probability >= cut]
                return 2 * sum(hits) / max(1, len(hits) + true[name])

            return max(_CUTS, key=f1)

        recipe = self._recipe
        return DetectorCard(
            architecture=recipe.architecture,
            size=recipe.size,
            light=recipe.light,
            basis=basis_of(training),
            cuts={name: best_cut(name) for name in self._classes(training)},
        )

    def predict(self, calibration: DetectorCard, photo: Photo, observed: list[Box]) -> Prediction:
        """With its unlikely boxes too, which ROC and precision-recall curves need."""
        view = photo.view()
        found = [in_source(box, view) for box in observed if box.label in calibration.cuts]
        findings = with_boxes(ImageFindings("", None), calibration, reported_boxes(calibration, found))
        prediction = replace(Prediction.of(photo.row, findings), boxes=tuple(found), flagged=None)
        if not calibration.cuts.keys() & set(LESIONS):
            return prediction
        probability = max((box.probability for box in found if box.label in LESIONS), default=0.0)
        return replace(prediction, rop_probability=probability, flagged=findings.shows_rop)

    def card_fields(self, calibration: DetectorCard, base: Card) -> dict[str, Any]:
        scars = ["laser-scars"] * ("laser" in calibration.cuts)
        assesses = base.assesses | dict.fromkeys(["boxes", *scars], calibration.basis)
        return {"detector": calibration, "assesses": assesses}

    def _classes(self, training: Sequence[Example]) -> list[str]:
        names = [name for name in BOX_CLASSES if self.enough(e for e in training if e.photos[0].row.boxes.get(name))]
        # A detector that has not learnt stage 3 would call it stage 2.
        return names if "stage-3" in names else [name for name in names if name not in ("stage-1", "stage-2")]

    def _try(
        self, examples: Sequence[Example], observed: Mapping[Photo, list[Box]]
    ) -> tuple[list[tuple[str, bool, float]], Counter[str]]:
        """Each found box's class, whether it is right, and its probability; and how many there were to find."""
        found = []
        true: Counter[str] = Counter()
        for example in examples:
            item = self.load(example, None)
            boxes = observed[example.photos[0]]
            for name in item.looked_for:
                drawn = (item.edges[item.classes == 1 + BOX_CLASSES.index(name)] * SIZE / self._recipe.size).tolist()
                found += [(name, *match) for match in match_boxes(drawn, [box for box in boxes if box.label == name])]
                true[name] += len(drawn)
        return found, true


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
    higher = [f"stage-{stage}" for stage in Stage if labels.stage is not None and stage > labels.stage]
    return dict.fromkeys(higher + ["laser"] * (labels.laser is False), ()) | boxes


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


def _altered(picture: Array, edges: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Mirrors and quarter turns, which keep a box tight, and another contrast and tint."""
    size = len(picture)
    if rng.random() < 0.5:
        picture, edges = picture[:, ::-1], edges[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [size, 0, size, 0]
    if rng.random() < 0.5:
        picture, edges = picture[::-1], edges[:, [0, 3, 2, 1]] * [1, -1, 1, -1] + [0, size, 0, size]
    if rng.random() < 0.2:
        picture, edges = picture.transpose(1, 0, 2), edges[:, [1, 0, 3, 2]]
    gain = (rng.uniform(0.8, 1.2) * rng.uniform(0.93, 1.07, 3)).astype(np.float32)
    return np.clip((picture - np.float32(128)) * gain + 128, 0, 255).astype(np.uint8, order="C"), edges
