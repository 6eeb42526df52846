"""Teaching the grading network whichever findings and maps a manifest has labels for."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from rop_clinical import Basis, ImageFindings, Refusal
from rop_worker.datasets.pixels import read_mask, read_row
from rop_worker.datasets.similarity.identity import match_in_any_orientation
from rop_worker.datasets.splits import patient_groups
from rop_worker.evaluation.predictions import Prediction
from rop_worker.evaluation.statistics.outlines import dice
from rop_worker.grading.bundle.card import BACKBONE, Calibration, Card, NetworkCard, Preprocessing
from rop_worker.grading.bundle.fetch import download_weights, fetch_pinned
from rop_worker.grading.bundle.folder import WEIGHTS, read_card
from rop_worker.grading.decide.findings import assessed_by, decide
from rop_worker.grading.measure.measurements import Measurements, measure
from rop_worker.grading.measure.second_look import predict
from rop_worker.grading.networks.loading import load_network
from rop_worker.grading.networks.network import Network
from rop_worker.grading.networks.transformer import Transformer
from rop_worker.grading.preprocess.admission import admit
from rop_worker.grading.preprocess.view import ILLUMINATION_SIGMA, SIZE, thumbnail
from rop_worker.grading.results import GUARD_OUTPUTS, MAPS, OUTPUTS, PLUS_SCORE, OperatingPoint
from rop_worker.text.errors import UserError
from rop_worker.training.calibration import calibrate
from rop_worker.training.files import Arrays, cached
from rop_worker.training.grading_network import targets
from rop_worker.training.grading_network.guards import check_guards
from rop_worker.training.grading_network.items import Item, Painter
from rop_worker.training.grading_network.losses import altered, batch_of, grading_loss, logits_of, with_answers_of
from rop_worker.training.grading_network.rescaling import rescale_rop
from rop_worker.training.learner import Example, Learner, basis_of
from rop_worker.training.photos import Photo
from rop_worker.training.recipe import GraderRecipe

_MOBILENET = "timm/mobilenetv3_large_100.ra_in1k", "96f46a1c52932f27492dff66c72378eb99b443a7"
_PHOTOGRAPHS_FOR_THE_GUARDS = 40
_PHOTOGRAPHS_FOR_THE_SCALE = 100  # At most, with ROP and without.
_RATES = {"transformer.": 0.04, "unet.encoder.": 0.5}  # Pretrained weights learn more slowly.
# An output is used only with the others of its group: without stage 3, nothing would be urgent.
_GROUPS: tuple[tuple[str, ...], ...] = (
    ("rop",),
    ("stage-2", "stage-3"),
    ("stage-4",),
    ("stage-5",),
    ("pre-plus", "plus"),
    ("aggressive",),
    ("laser",),
    ("poor",),
)


@dataclass(frozen=True)
class HeldOutResult:
    refusal: Refusal | None  # Of the frame, whatever the network says.
    measured: Measurements
    dice: Mapping[str, float]  # For each mask that was drawn, at the photograph's own size.


class GraderLearner(Learner[Network, HeldOutResult, Calibration]):
    """It starts from the network in the bundle `base`, or from pretrained weights. `extra` is not in any manifest."""

    name, repeatable = "network", True

    def __init__(
        self, recipe: GraderRecipe, work: Path, device: torch.device, base: Path | None, extra: Sequence[Example]
    ) -> None:
        self._base_folder, self._base = base, base and read_card(base)
        super().__init__(recipe, device, self._base.weights_sha256 if self._base else BACKBONE.sha256)
        self._recipe = recipe
        self._cache = work / "views"
        self._extra = extra
        self._teacher = self._start().to(device) if base else None
        self._kept: set[str] = set()  # What the base knows and the manifest has too few labels for.
        self._painter = Painter(recipe.painting, [], self.prepare)

    def examples(self, photos: Sequence[Photo]) -> list[Example]:
        return [*targets.examples_of(photos), *self._extra]

    def check(self, training: Sequence[Example]) -> None:
        learnt = [*self._learnt(training), *self._drawn(training)]
        if not learnt:
            raise UserError(f"nothing can be trained: each output needs, with its finding and without, {self.quorum}")
        lacking = [name for name in ("rop", "stage-3", *MAPS) if name not in learnt]
        if lacking and not self._base:
            raise UserError(f"too few labels of {', '.join(lacking)}: outside any one fold, each needs {self.quorum}")

    def prepare(self, photo: Photo) -> Item:
        def make() -> Arrays:
            view = photo.view()
            return {"rgb": view.rgb, "field": view.field, **targets.draw_maps(photo, view)}

        arrays = cached(self._cache / f"{photo.content}.npz", make)
        maps = {name: arrays[name] for name in MAPS}
        return Item(arrays["rgb"], arrays["field"], maps, targets.map_weights(photo), targets={})

    def network(self, training: Sequence[Example]) -> Network:
        if self._base:
            known = {*self._base.thresholds.outputs, *MAPS} - set(GUARD_OUTPUTS)
            self._kept = known - {*self._learnt(training), *self._drawn(training)}
        photos = [example.photos[0] for example in training if len(example.photos) == 1]
        self._painter = Painter(self._recipe.painting, photos, self.prepare)
        return self._start().to(memory_format=torch.channels_last)

    def rate(self, weight_name: str) -> float:
        share = next((share for start, share in _RATES.items() if weight_name.startswith(start)), 1.0)
        return 0.2 * share if self._base and not weight_name.startswith("head.") else share

    def load(self, example: Example, rng: np.random.Generator | None) -> list[Item]:
        weighted = targets.weighted_targets(example)
        items = [replace(self.prepare(photo), targets=weighted) for photo in example.photos]
        if len(items) > 1:
            return [replace(item, map_weights={}) for item in items]
        return [self._painter.paint_at_random(items[0], rng)] if rng else items

    def loss(self, network: Network, batch: list[list[Item]]) -> Tensor:
        is_learning = network.training
        items = [self._deciding(network.eval(), group) for group in batch]
        network.train(is_learning)
        network.unet.train(is_learning and not self._base)  # A site's batches would shift the base's normalisation.

        copies = 1 + self._recipe.copies if is_learning else 1
        tensors = batch_of([item for item in items for _ in range(copies)], self.device)
        if is_learning:  # Early stopping must see the same photographs after every epoch.
            tensors = altered(tensors, self._recipe.augmentation)
        if self._teacher:
            tensors = with_answers_of(self._teacher, tensors, self._kept)
        return grading_loss(network, tensors, copies)

    def finish(self, network: Network, training: Sequence[Example]) -> None:
        def rop_logits(answer: int) -> list[float]:
            examples = [example for example in training if example.targets.get("rop") == answer]
            step = math.ceil(len(examples) / _PHOTOGRAPHS_FOR_THE_SCALE)
            items = (self._deciding(network, self.load(example, None)) for example in examples[::step])
            return [logits_of(network, item)["rop"] for item in items]

        if "rop" in self._learnt(training):
            rescale_rop(network, rop_logits(0), rop_logits(1))

    def check_trained(self, network: Network, training: Sequence[Example]) -> None:
        if self._base and self._teacher:
            infants = [example for example in training if not example.targets.keys() & set(GUARD_OUTPUTS)]
            step = max(4, len(infants) // _PHOTOGRAPHS_FOR_THE_GUARDS)
            items = (self.load(example, None)[0] for example in infants[::step])
            check_guards(network, self._teacher, self._base.thresholds.outputs, self._painter, items)

    def testable(self, photos: Sequence[Photo]) -> list[Photo]:
        known = [int(mark, 16) for mark in self._base.data.get("fingerprints", ())] if self._base else []
        copies = match_in_any_orientation([photo.fingerprint or 0 for photo in photos], known)
        groups = patient_groups([photo.row for photo in photos])
        seen = {at for group in groups if any(copies[at] for at in group) for at in group}
        return [photo for at, photo in enumerate(photos) if at not in seen]

    def observe(self, network: Network, photo: Photo) -> HeldOutResult:
        rgb = read_row(photo.row)
        view, refusal = admit(rgb, thumbnail(rgb))
        view = view or photo.view()
        prediction = predict(view, network.run)
        overlaps = {}
        for name, path in photo.row.masks.items():
            drawn = read_mask(path)
            found = view.paste(getattr(prediction.structures, name) * np.uint8(255), drawn.shape[::-1]) > 127
            overlaps[name] = round(dice(drawn, found) or 0.0, 4)
        return HeldOutResult(refusal, measure(view, prediction), overlaps)

    def calibrate(
        self, training: Sequence[Example], unseen: Sequence[Example], observed: Mapping[Photo, HeldOutResult]
    ) -> Calibration:
        measured = [[observed[photo].measured for photo in example.photos] for example in unseen]
        logits = [{name: max(one.logits[name] for one in group) for name in OUTPUTS} for group in measured]
        answers = [self._answers(example, training) for example in unseen]
        healthy = [group[0] for group, truth in zip(measured, answers, strict=True) if truth.get("rop") == 0]
        vessels = [one.vessels for one in healthy if one.vessels and not one.vessels.is_faint]
        cases, base = list(zip(logits, answers, strict=True)), self._base.thresholds if self._base else None
        return calibrate(self._learnt(training), cases, vessels, base)

    def predict(self, calibration: Calibration, photo: Photo, observed: HeldOutResult) -> Prediction:
        findings = decide(observed.measured, calibration, OperatingPoint.BALANCED)
        findings = ImageFindings("", None, observed.refusal) if observed.refusal else findings
        # A ridge that was not reported scores nothing, whatever the network drew.
        overlaps = {name: value * (name != "ridge" or bool(findings.ridge)) for name, value in observed.dice.items()}
        return Prediction.of(photo.row, findings, overlaps)

    def card_fields(self, calibration: Calibration, base: Card) -> dict[str, Any]:
        added = {grade: basis for grade, basis in base.assesses.items() if grade in ("severity", "boxes")}
        shape = self._recipe.shape
        pretrained = Preprocessing(view_size=SIZE, illumination_sigma=ILLUMINATION_SIGMA, backbone_grid=shape.grid)
        return {
            "backbone": self._base.backbone if self._base else BACKBONE,
            "preprocessing": self._base.preprocessing if self._base else pretrained,
            "network": self._base.network if self._base else NetworkCard(depth=shape.depth, frozen=shape.frozen),
            "thresholds": calibration,
            "assesses": assessed_by(calibration.outputs) | added,
        }

    def _start(self) -> Network:
        if self._base and self._base_folder:
            network = load_network(self._base, self._base_folder, load_file(self._base_folder / WEIGHTS))
            assert isinstance(network, Network)
            return network
        repository, revision = _MOBILENET
        mobilenet = load_file(download_weights(repository, "put it in the hub's cache", revision))
        shape = self._recipe.shape
        transformer = Transformer(load_file(fetch_pinned(BACKBONE)), shape.grid, shape.depth)
        return Network(transformer, shape.frozen, mobilenet)

    def _learnt(self, training: Sequence[Example]) -> dict[str, Basis]:
        """The outputs that have enough labels, and who made those."""
        labelled = [(example, self._answers(example, training)) for example in training]

        def ready(name: str) -> bool:
            return all(self.enough(e for e, answers in labelled if answers.get(name) == truth) for truth in (0, 1))

        names = [name for group in _GROUPS if all(map(ready, group)) for name in group]
        if "plus" in names and self.enough(example for example in training if PLUS_SCORE in example.targets):
            names.append(PLUS_SCORE)
        own = {name: [example for example in training if name in example.targets] for name in names}
        return {name: basis_of(examples) if examples else Basis.MODEL_LABELLED for name, examples in own.items()}

    def _drawn(self, training: Sequence[Example]) -> list[str]:
        """The maps that enough photographs have."""
        shown = [(example, targets.maps_shown(example.photos[0])) for example in training]
        return [name for name in MAPS if self.enough(example for example, names in shown if name in names)]

    def _answers(self, example: Example, training: Sequence[Example]) -> Mapping[str, float]:
        """Its labels. The project's own stages count only where nobody has staged anything."""
        stage = example.photos[0].model_labels.stage
        if not stage or self._base or any("stage-3" in other.targets for other in training):
            return example.targets
        return {**example.targets, **targets.stage_targets(stage)}

    def _deciding(self, network: Network, group: Sequence[Item]) -> Item:
        """Of an eye's or an exam's photographs, the one that shows its findings most or, with none, looks worst."""
        if len(group) == 1:
            return group[0]
        targets = group[0].targets
        deciding = [name for name in targets if targets[name].answer > 0] or list(targets)

        def score(item: Item) -> float:
            logits = logits_of(network, item)
            return sum(targets[name].weight * logits[name] for name in deciding)

        return max(group, key=score)
