"""Teaching the experts' heads, each only where it has labels. The backbone stays frozen, so it runs once."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from scipy.special import expit, logit
from sklearn.cluster import KMeans
from torch import Tensor
from torch.nn import functional

from rop_clinical import Plus
from rop_worker.datasets.rows import Row
from rop_worker.errors import UserError
from rop_worker.grading.card import Calibration, ExpertsCard, Output
from rop_worker.grading.evidence import gather_evidence
from rop_worker.grading.experts import HEADS, OUTPUTS, PLUS_SCORE, Experts, Features, experts_opinion
from rop_worker.grading.heads import unit
from rop_worker.grading.opinion import Opinion
from rop_worker.grading.results import OperatingPoint
from rop_worker.grading.screen import Screen
from rop_worker.grading.view import Array, View
from rop_worker.training.files import Arrays, cached, key
from rop_worker.training.learner import Example, Learner, basis_of
from rop_worker.training.photos import Photo
from rop_worker.training.recipe import ExpertsRecipe
from rop_worker.training.targets import examples_of
from rop_worker.training.thresholds import normal_below, temperature
from rop_worker.training.variants import other_camera

_OPTIONAL = ("stage-4", "stage-5")  # A head needs all of its other outputs: without stage 3 nothing would be urgent.
_PROTOTYPES = 64
_ADAPTING_PHOTOGRAPHS = 3000

Item = tuple[list[tuple[Photo, int]], Array]  # Each photograph with the number of its copy, and the targets.


class ExpertsLearner(Learner[Experts, ExpertsCard]):
    def __init__(self, recipe: ExpertsRecipe, work: Path, device: torch.device, screen: Screen, base: str) -> None:
        super().__init__(recipe, device, base)
        self._copies, self._screen = recipe.copies, screen
        self._cache = work / f"features-{key(base)}"

    def examples(self, photos: Sequence[Photo]) -> list[Example]:
        return examples_of(photos)

    def check(self, training: Sequence[Example]) -> None:
        if not self._heads(training):
            raise UserError(f"no head can be trained: each needs, with its finding and without, {self.quorum}")

    def prepare(self, photo: Photo) -> None:
        for copy in range(1 + self._copies):
            self._arrays(photo, copy)

    def network(self, training: Sequence[Example]) -> Experts:
        return Experts()

    def load(self, example: Example, rng: np.random.Generator | None) -> Item:
        copies = [(photo, int(rng.integers(1 + self._copies)) if rng else 0) for photo in example.photos]
        return copies, np.array([example.targets.get(name, np.nan) for name in OUTPUTS], np.float32)

    def loss(self, network: Experts, batch: list[Item]) -> Tensor:
        targets = torch.from_numpy(np.stack([targets for _, targets in batch])).to(self.device)
        values = torch.stack([self._worst(network, copies) for copies, _ in batch]).float()
        known, targets = ~targets.isnan(), targets.nan_to_num()
        answers = functional.binary_cross_entropy_with_logits(values[:, :-1], targets[:, :-1], reduction="none")
        score = functional.smooth_l1_loss(values[:, -1:], targets[:, -1:], reduction="none")
        return (torch.cat([answers, score], dim=1) * known).sum() / len(batch)

    def calibrate(self, network: Experts, training: Sequence[Example], validation: Sequence[Example]) -> ExpertsCard:
        heads = self._heads(training)
        items = [self.load(example, None) for example in validation]
        with torch.no_grad():
            values = np.array([self._worst(network, copies).cpu().numpy() for copies, _ in items])
        targets = np.array([targets for _, targets in items])

        outputs, diseased = {}, []
        for name in (name for names in heads.values() for name in names if name != PLUS_SCORE):
            at = OUTPUTS.index(name)
            known = ~np.isnan(targets[:, at])
            value, yes = values[known, at], targets[known, at] > 0
            scale, (no_bias, yes_bias) = temperature(np.column_stack([0 * value, value]), np.column_stack([~yes, yes]))
            outputs[name] = Output(scale=scale, bias=yes_bias - no_bias, cut=_cut(name, training))
            if name == "rop":
                diseased = expit(value[yes] * scale + outputs[name].bias).tolist()
        return ExpertsCard(
            heads={head: basis_of(e for e in training if names[0] in e.targets) for head, names in heads.items()},
            outputs=outputs,
            normal_below=normal_below(diseased),
        )

    def opinion(self, network: Experts, card: ExpertsCard, photo: Photo, view: View) -> Opinion:
        return experts_opinion(card, network.read(self._features(photo, 0)), card.normal_below[OperatingPoint.BALANCED])

    def adapt(self, photos: Sequence[Photo], weights: dict[str, Tensor], thresholds: Calibration) -> Calibration:
        """Make the screen familiar with these cameras and diseases, so that it does not refuse or flag them all."""
        photos = [photo for photo in photos if photo.row.labels.gradable is not False]
        rng = np.random.default_rng(self.schedule.seed)
        photos = [photos[at] for at in rng.permutation(len(photos))[:_ADAPTING_PHOTOGRAPHS]]
        seen = [(arrays["pooled"], arrays["scores"]) for arrays in (self._arrays(photo, 0) for photo in photos)]
        pooled, scores = (np.array(part) for part in zip(*seen, strict=True))
        adult, whole, ridge = scores.T

        clusters = KMeans(min(_PROTOTYPES, 1 + len(photos) // 5), n_init=1, random_state=self.schedule.seed)
        prototypes = torch.from_numpy(unit(clusters.fit(unit(pooled)).cluster_centers_)).float()
        weights["heads.prototypes"] = torch.cat([weights["heads.prototypes"], prototypes])
        weights["heads.adult"] = weights["heads.adult"].clone()
        weights["heads.adult"][-1] -= max(0.0, float(np.quantile(adult, 0.995)))

        healthy = np.array([_is_healthy(photo.row) for photo in photos])
        if healthy.sum() < self.schedule.min_labels:
            return thresholds
        return thresholds.model_copy(
            update={
                "alarming_above": max(thresholds.alarming_above, float(np.quantile(whole[healthy], 0.99))),
                "clear_ridge_above": max(thresholds.clear_ridge_above, float(np.quantile(ridge[healthy], 0.995))),
            }
        )

    def _heads(self, training: Sequence[Example]) -> dict[str, list[str]]:
        """The heads that have enough labels, with those of their outputs that do."""

        def ready(name: str) -> bool:
            return all(self.enough(e for e in training if e.targets.get(name) == answer) for answer in (0, 1))

        heads = {
            head: list(filter(ready, names))
            for head, names in HEADS.items()
            if all(ready(name) for name in names if name not in _OPTIONAL)
        }
        if "plus" in heads and self.enough(example for example in training if PLUS_SCORE in example.targets):
            heads[PLUS_SCORE] = [PLUS_SCORE]
        return heads

    def _worst(self, network: Experts, copies: Sequence[tuple[Photo, int]]) -> Tensor:
        """Each output's highest value over some photographs. Only those that give one are kept in memory."""
        if len(copies) > 1:
            with torch.no_grad():
                deciding = torch.stack([network(self._features(*copy)) for copy in copies]).argmax(0)
            copies = [copies[at] for at in deciding.unique().tolist()]
        return torch.stack([network(self._features(*copy)) for copy in copies]).amax(0)

    def _features(self, photo: Photo, copy: int) -> Features:
        arrays = self._arrays(photo, copy)
        return Features(arrays["whole"], arrays["patches"], arrays["measures"])

    def _arrays(self, photo: Photo, copy: int) -> Arrays:
        def make() -> Arrays:
            view = photo.view()
            assert view is not None
            if copy:
                view = other_camera(view, np.random.default_rng([int(photo.sha256, 16), copy])) or view
            structures, description = self._screen.look(view)
            evidence = gather_evidence(view, structures, description, self._screen.heads)
            return vars(Features.of(description, evidence)) | {
                "patches": description.patches.astype(np.float16),
                "pooled": description.pooled,
                "scores": np.array([evidence.adult_score, evidence.whole_score, evidence.ridge_strength]),
            }

        return cached(self._cache / f"{photo.sha256}-{copy}.npz", make)


def _cut(name: str, training: Sequence[Example]) -> float:
    """At even odds a rare grade would seldom be called, so its cut goes halfway towards its prevalence, in log odds.

    Laser scars and poor quality withhold a stage, so they keep even odds.
    """
    prevalence = np.mean([example.targets[name] for example in training if name in example.targets])
    return 0.5 if name in ("laser", "poor") else min(0.5, float(expit(logit(prevalence) / 2)))


def _is_healthy(row: Row) -> bool:
    levels = (row.labels, row.eye_labels, row.exam_labels)
    return any(labels.rop is False for labels in levels) and not any(
        labels.laser or labels.plus in (Plus.PRE_PLUS, Plus.PLUS) for labels in levels
    )
