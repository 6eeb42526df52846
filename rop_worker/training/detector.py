"""Teaching the detector. A class that nobody looked for in a photograph is not taken to be absent from it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torchvision.models.detection.roi_heads import fastrcnn_loss

from rop_worker.errors import UserError
from rop_worker.evaluation.outlines import match_boxes
from rop_worker.grading.bundle.card import DetectorCard
from rop_worker.grading.bundle.folder import sha256
from rop_worker.grading.detector import LESIONS, Detector, detector_opinion, detector_picture, in_source
from rop_worker.grading.opinion import Opinion
from rop_worker.grading.preprocess.view import SIZE, Array, View
from rop_worker.grading.results import BOX_CLASSES
from rop_worker.training.files import Arrays, cached, key
from rop_worker.training.learner import Example, Learner, basis_of
from rop_worker.training.photos import Photo
from rop_worker.training.pretrained import find_weights, read_weights, start_from
from rop_worker.training.recipe import DetectorRecipe

_CUTS = (0.5, 0.4, 0.6, 0.3, 0.7, 0.8, 0.9)  # In order of preference.


@dataclass(frozen=True)
class _Item:
    picture: Array
    edges: Array  # In the picture's pixels.
    classes: Array  # From 1; 0 is the background.
    looked_for: list[str]


class DetectorLearner(Learner[Detector, DetectorCard]):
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

    def check(self, training: Sequence[Example], validation: Sequence[Example]) -> None:
        if not self._classes(training):
            raise UserError(f"the detector needs boxes, or ridge or disc masks: for some class, {self.quorum}")

    def prepare(self, photo: Photo) -> Arrays:
        def make() -> Arrays:
            view = photo.view()
            assert view is not None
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
        found, true = self._try(network, validation)
        hits = sum(probability for _, hit, probability in found if hit)
        return 1 - 2 * hits / (1 + true.total() + sum(probability for *_, probability in found))

    def calibrate(self, network: Detector, training: Sequence[Example], validation: Sequence[Example]) -> DetectorCard:
        found, true = self._try(network, validation)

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

    def opinion(self, network: Detector, card: DetectorCard, photo: Photo, view: View) -> Opinion:
        """With its unlikely boxes too, which ROC and precision-recall curves need."""
        found = [box for box in network.read(detector_picture(view, card.size)) if box.label in card.cuts]
        scores = [box.probability for box in found if box.label in LESIONS]
        return replace(
            detector_opinion(card, found, view),
            rop_probability=max(scores, default=0.0) if card.cuts.keys() & set(LESIONS) else None,
            boxes=tuple(in_source(box, view) for box in found),
        )

    def _classes(self, training: Sequence[Example]) -> list[str]:
        names = [name for name in BOX_CLASSES if self.enough(e for e in training if e.photos[0].row.boxes.get(name))]
        # A detector that has not learnt stage 3 would call it stage 2.
        return names if "stage-3" in names else [name for name in names if name not in ("stage-1", "stage-2")]

    def _try(
        self, network: Detector, examples: Sequence[Example]
    ) -> tuple[list[tuple[str, bool, float]], Counter[str]]:
        """Each found box's class, whether it is right, and its probability; and how many there were to find."""
        found = []
        true: Counter[str] = Counter()
        for example in examples:
            item = self.load(example, None)
            boxes = network.read(item.picture)
            for name in item.looked_for:
                drawn = (item.edges[item.classes == 1 + BOX_CLASSES.index(name)] * SIZE / self._recipe.size).tolist()
                found += [(name, *match) for match in match_boxes(drawn, [box for box in boxes if box.label == name])]
                true[name] += len(drawn)
        return found, true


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
