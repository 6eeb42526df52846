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
from rop_worker.training.grading_network.losses import (
    augmented,
    batch_of,
    grading_loss,
    logits_of,
    with_teacher_targets,
)
from rop_worker.training.grading_network.rescaling import rescale_rop
from rop_worker.training.learner import Example, Learner, basis_of
from rop_worker.training.photos import Photo
from rop_worker.training.recipe import GraderRecipe

_MOBILENET_REPOSITORY = "timm/mobilenetv3_large_100.ra_in1k"
_MOBILENET_REVISION = "96f46a1c52932f27492dff66c72378eb99b443a7"
_PHOTOGRAPHS_FOR_THE_GUARDS = 40
_PHOTOGRAPHS_FOR_THE_SCALE = 100  # At most, with ROP and without.
_LEARNING_RATE_FACTORS = {"transformer.": 0.04, "unet.encoder.": 0.5}  # Pretrained weights learn more slowly.
_FINE_TUNING_FACTOR = 0.2  # So does every layer but the last, when training starts from a base bundle.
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
    """What a trained network measures in a photograph that it did not train on."""

    refusal: Refusal | None  # Of the frame, whatever the network says.
    measured: Measurements
    dice: Mapping[str, float]  # For each mask that was drawn, at the photograph's own size.


class GraderLearner(Learner[Network, HeldOutResult, Calibration]):
    """Trains the grading network, from the one in the bundle `base` or, without a base, from pretrained weights.

    A frozen copy of the base is the teacher: it supplies the targets that the manifest lacks, so that the network does
    not forget them. The `extra` examples come from `--adults` and `--lasered`, and are in no manifest.
    """

    name = "network"
    repeatable = True

    def __init__(
        self, recipe: GraderRecipe, work: Path, device: torch.device, base: Path | None, extra: Sequence[Example]
    ) -> None:
        self._base_folder = base
        self._base = read_card(base) if base else None
        starting_sha256 = self._base.weights_sha256 if self._base else BACKBONE.sha256
        super().__init__(recipe, device, starting_sha256)
        self._recipe = recipe
        self._cache = work / "views"
        self._extra = extra
        self._teacher = self._starting_network().to(device) if base else None
        self._left_to_teacher: set[str] = set()  # Outputs and maps of the base that the manifest has few labels for.
        self._painter = Painter(recipe.painting, [], self.prepare)

    def examples(self, photos: Sequence[Photo]) -> list[Example]:
        """Return an example for each labelled photograph, eye and exam, and the extra ones."""
        return [*targets.examples_of(photos), *self._extra]

    def check(self, training: Sequence[Example]) -> None:
        """Raise UserError if nothing can be learnt. Without a base, ROP, the stages and every map need labels."""
        learnt = [*self._learnable_outputs(training), *self._learnable_maps(training)]
        if not learnt:
            raise UserError(
                f"nothing can be trained: each output needs, with its finding and without, {self.label_minimum}"
            )
        lacking = [name for name in ("rop", "stage-3", *MAPS) if name not in learnt]
        if lacking and not self._base:
            raise UserError(
                f"too few labels of {', '.join(lacking)}: outside any one fold, each needs {self.label_minimum}"
            )

    def prepare(self, photo: Photo) -> Item:
        """Return the photograph's view and target maps, without targets for the outputs."""

        def make() -> Arrays:
            view = photo.view()
            return {"rgb": view.rgb, "field": view.field, **targets.draw_maps(photo, view)}

        arrays = cached(self._cache / f"{photo.content_key}.npz", make)
        maps = {name: arrays[name] for name in MAPS}
        return Item(arrays["rgb"], arrays["field"], maps, targets.map_weights(photo), targets={})

    def build_network(self, training: Sequence[Example]) -> Network:
        """Return the starting network, and note what the teacher and the painter need of these examples."""
        if self._base:
            known = {*self._base.thresholds.outputs, *MAPS} - set(GUARD_OUTPUTS)
            self._left_to_teacher = known - {*self._learnable_outputs(training), *self._learnable_maps(training)}
        photos = [example.photos[0] for example in training if len(example.photos) == 1]
        self._painter = Painter(self._recipe.painting, photos, self.prepare)
        return self._starting_network().to(memory_format=torch.channels_last)

    def learning_rate_factor(self, weight_name: str) -> float:
        """Return less than 1 for weights that have been trained before."""
        factor = 1.0
        for prefix, of_prefix in _LEARNING_RATE_FACTORS.items():
            if weight_name.startswith(prefix):
                factor = of_prefix
        if self._base and not weight_name.startswith("head."):
            factor *= _FINE_TUNING_FACTOR
        return factor

    def load(self, example: Example, rng: np.random.Generator | None) -> list[Item]:
        """Return an item for each of the example's photographs. Only a single photograph is painted or teaches maps."""
        weighted = targets.weighted_targets(example)
        items = [replace(self.prepare(photo), targets=weighted) for photo in example.photos]
        if len(items) > 1:
            return [replace(item, map_weights={}) for item in items]
        return [self._painter.paint_at_random(items[0], rng)] if rng else items

    def loss(self, network: Network, batch: list[list[Item]]) -> Tensor:
        """Return the loss on augmented copies of each example's deciding photograph."""
        is_learning = network.training
        items = [self._deciding_item(network.eval(), group) for group in batch]
        network.train(is_learning)
        network.unet.train(is_learning and not self._base)  # A site's batches would shift the base's normalisation.

        copies = 1 + self._recipe.copies if is_learning else 1
        tensors = batch_of([item for item in items for _ in range(copies)], self.device)
        if is_learning:  # Early stopping must see the same photographs after every epoch.
            tensors = augmented(tensors, self._recipe.augmentation)
        if self._teacher:
            tensors = with_teacher_targets(self._teacher, tensors, self._left_to_teacher)
        return grading_loss(network, tensors, copies)

    def finish(self, network: Network, training: Sequence[Example]) -> None:
        """Put the ROP logit on the usual scale, which a sample of the training photographs shows."""

        def rop_logits(answer: int) -> list[float]:
            examples = [example for example in training if example.targets.get("rop") == answer]
            step = math.ceil(len(examples) / _PHOTOGRAPHS_FOR_THE_SCALE)
            items = (self._deciding_item(network, self.load(example, None)) for example in examples[::step])
            return [logits_of(network, item)["rop"] for item in items]

        if "rop" in self._learnable_outputs(training):
            rescale_rop(network, healthy=rop_logits(0), diseased=rop_logits(1))

    def check_trained(self, network: Network, training: Sequence[Example]) -> None:
        """Raise UserError if fine-tuning has weakened a guard of the base."""
        if self._base and self._teacher:
            infants = [example for example in training if not example.targets.keys() & set(GUARD_OUTPUTS)]
            step = max(4, len(infants) // _PHOTOGRAPHS_FOR_THE_GUARDS)
            items = (self.load(example, None)[0] for example in infants[::step])
            check_guards(network, self._teacher, self._base.thresholds.outputs, self._painter, items)

    def testable(self, photos: Sequence[Photo]) -> list[Photo]:
        """Return the photographs of the patients who are new to the base, which trained on none of their images."""
        if self._base is None:
            return list(photos)
        known = [int(text, 16) for text in self._base.data.get("fingerprints", ())]
        copies = match_in_any_orientation([photo.fingerprint or 0 for photo in photos], known)
        seen = set()
        for group in patient_groups([photo.row for photo in photos]):
            if any(copies[index] for index in group):
                seen.update(group)
        return [photo for index, photo in enumerate(photos) if index not in seen]

    def observe(self, network: Network, photo: Photo) -> HeldOutResult:
        """Measure a photograph as the service does, and compare the network's maps with its drawn masks."""
        rgb = read_row(photo.row)
        view, refusal = admit(rgb, thumbnail(rgb))
        view = view or photo.view()
        prediction = predict(view, network.run)
        overlaps = {}
        for name, path in photo.row.masks.items():
            drawn = read_mask(path)
            height, width = drawn.shape
            in_view = getattr(prediction.structures, name) * np.uint8(255)
            found = view.paste(in_view, (width, height)) > 127
            overlaps[name] = round(dice(drawn, found) or 0.0, 4)
        return HeldOutResult(refusal, measure(view, prediction), overlaps)

    def calibrate(
        self, training: Sequence[Example], unseen: Sequence[Example], observed: Mapping[Photo, HeldOutResult]
    ) -> Calibration:
        """Calibrate the outputs and the vascular norms. An eye or exam takes the highest logit of its photographs."""
        cases = []
        healthy_vessels = []
        for example in unseen:
            measured = [observed[photo].measured for photo in example.photos]
            answers = self._answers(example, training)
            cases.append((_highest_logits(measured), answers))
            vessels = measured[0].vessels
            if answers.get("rop") == 0 and vessels and not vessels.is_faint:
                healthy_vessels.append(vessels)
        base = self._base.thresholds if self._base else None
        return calibrate(self._learnable_outputs(training), cases, healthy_vessels, base)

    def predict(self, calibration: Calibration, photo: Photo, observed: HeldOutResult) -> Prediction:
        """Grade a photograph at the balanced operating point."""
        if observed.refusal:
            findings = ImageFindings("", None, observed.refusal)
        else:
            findings = decide(observed.measured, calibration, OperatingPoint.BALANCED)
        overlaps = dict(observed.dice)
        if "ridge" in overlaps and not findings.ridge:
            overlaps["ridge"] = 0.0  # A ridge that was not reported scores nothing, whatever the network drew.
        return Prediction.of(photo.row, findings, overlaps)

    def card_fields(self, calibration: Calibration, base: Card) -> dict[str, Any]:
        """Return the network's shape, its thresholds, and the grades that the bundle now assesses."""
        by_other_networks = {grade: basis for grade, basis in base.assesses.items() if grade in ("severity", "boxes")}
        fields: dict[str, Any] = {
            "thresholds": calibration,
            "assesses": assessed_by(calibration.outputs) | by_other_networks,
        }
        if self._base:
            fields["backbone"] = self._base.backbone
            fields["preprocessing"] = self._base.preprocessing
            fields["network"] = self._base.network
        else:
            shape = self._recipe.shape
            fields["backbone"] = BACKBONE
            fields["preprocessing"] = Preprocessing(
                view_size=SIZE, illumination_sigma=ILLUMINATION_SIGMA, backbone_grid=shape.grid
            )
            fields["network"] = NetworkCard(depth=shape.depth, frozen=shape.frozen)
        return fields

    def _starting_network(self) -> Network:
        if self._base and self._base_folder:
            network = load_network(self._base, self._base_folder, load_file(self._base_folder / WEIGHTS))
            assert isinstance(network, Network)
            return network
        mobilenet = load_file(download_weights(_MOBILENET_REPOSITORY, "put it in the hub's cache", _MOBILENET_REVISION))
        shape = self._recipe.shape
        transformer = Transformer(load_file(fetch_pinned(BACKBONE)), shape.grid, shape.depth)
        return Network(transformer, shape.frozen, mobilenet)

    def _learnable_outputs(self, training: Sequence[Example]) -> dict[str, Basis]:
        """Return the outputs that have enough labels, each with who made its labels."""
        labelled = [(example, self._answers(example, training)) for example in training]

        def has_both_answers(name: str) -> bool:
            negatives = [example for example, answers in labelled if answers.get(name) == 0]
            positives = [example for example, answers in labelled if answers.get(name) == 1]
            return self.has_enough_labels(negatives) and self.has_enough_labels(positives)

        names: list[str] = []
        for group in _GROUPS:
            if all(map(has_both_answers, group)):
                names += group
        if "plus" in names and self.has_enough_labels(example for example in training if PLUS_SCORE in example.targets):
            names.append(PLUS_SCORE)

        bases = {}
        for name in names:
            in_manifest = [example for example in training if name in example.targets]
            bases[name] = basis_of(in_manifest) if in_manifest else Basis.MODEL_LABELLED
        return bases

    def _learnable_maps(self, training: Sequence[Example]) -> list[str]:
        """Return the maps that are drawn on enough photographs."""
        names = []
        for name in MAPS:
            drawn = [example for example in training if name in targets.maps_shown(example.photos[0])]
            if self.has_enough_labels(drawn):
                names.append(name)
        return names

    def _answers(self, example: Example, training: Sequence[Example]) -> Mapping[str, float]:
        """Return an example's targets. A model-made stage counts only with no base and no stage in any manifest."""
        stage = example.photos[0].model_labels.stage
        if not stage or self._base or any("stage-3" in other.targets for other in training):
            return example.targets
        return {**example.targets, **targets.stage_targets(stage)}

    def _deciding_item(self, network: Network, group: Sequence[Item]) -> Item:
        """Choose the photograph that learns the label of an eye or exam, as in multiple-instance learning.

        It is the one with the highest logits for the labelled findings. If the label has no finding, it is the one that
        the network suspects most.
        """
        if len(group) == 1:
            return group[0]
        targets = group[0].targets
        deciding = [name for name in targets if targets[name].answer > 0] or list(targets)

        def score(item: Item) -> float:
            logits = logits_of(network, item)
            return sum(targets[name].weight * logits[name] for name in deciding)

        return max(group, key=score)


def _highest_logits(measured: Sequence[Measurements]) -> dict[str, float]:
    """Return each output's highest logit over several photographs."""
    highest = {}
    for name in OUTPUTS:
        highest[name] = max(one.logits[name] for one in measured)
    return highest
