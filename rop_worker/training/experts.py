"""Teaching the experts' heads, each only where it has labels. The backbone stays frozen, so it runs once."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from scipy.special import expit, logit
from sklearn.cluster import KMeans
from torch import Tensor
from torch.nn import functional

from rop_worker.errors import UserError
from rop_worker.grading.bundle.card import ExpertsCard, Output
from rop_worker.grading.evidence import gather_evidence
from rop_worker.grading.experts import HEADS, OUTPUTS, PLUS_SCORE, Experts, Features, experts_opinion
from rop_worker.grading.heads import unit
from rop_worker.grading.opinion import Opinion
from rop_worker.grading.preprocess.view import Array, View
from rop_worker.grading.results import OperatingPoint
from rop_worker.grading.screen import Screen
from rop_worker.training.files import Arrays, cached, key
from rop_worker.training.learner import ONE_SIDED, Example, Learner, basis_of
from rop_worker.training.photos import Photo
from rop_worker.training.recipe import ExpertsRecipe
from rop_worker.training.targets import examples_of, with_presumptions
from rop_worker.training.thresholds import normal_below, temperature
from rop_worker.training.variants import other_camera

_OPTIONAL = ("stage-4", "stage-5")  # A head needs all of its other outputs: without stage 3 nothing would be urgent.
_PROTOTYPES = 64
_MOST_ADULT_SHIFT = 2.0  # In log odds.
_ADAPTING_PHOTOGRAPHS = 3000

Item = tuple[list[tuple[Photo, int]], Array]  # Each photograph with the number of its copy, and the targets.


class ExpertsLearner(Learner[Experts, ExpertsCard]):
    def __init__(self, recipe: ExpertsRecipe, work: Path, device: torch.device, screen: Screen, base: str) -> None:
        super().__init__(recipe, device, base)
        self._copies, self._screen = recipe.copies, screen
        self._cache = work / f"features-{key(base)}"

    def examples(self, photos: Sequence[Photo]) -> list[Example]:
        return examples_of(photos)

    def check(self, training: Sequence[Example], validation: Sequence[Example]) -> None:
        heads = self._heads(training)
        if not heads:
            raise UserError(f"no head can be trained: each needs, with its finding and without, {self.quorum}")
        if "rop" in heads and not {0, 1} <= {example.targets.get("rop") for example in validation}:
            raise UserError(ONE_SIDED)

    def prepare(self, photo: Photo) -> None:
        for copy in range(1 + self._copies):
            self._arrays(photo, copy)

    def network(self, training: Sequence[Example]) -> Experts:
        return Experts()

    def load(self, example: Example, rng: np.random.Generator | None) -> Item:
        copies = [(photo, int(rng.integers(1 + self._copies)) if rng else 0) for photo in example.photos]
        targets = with_presumptions(example.targets) if rng else example.targets
        return copies, np.array([targets.get(name, np.nan) for name in OUTPUTS], np.float32)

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
            if yes.all() or not yes.any():  # One answer alone would only push the output towards it.
                value, yes = value[:0], yes[:0]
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

    def adapt(self, card: ExpertsCard, examples: Sequence[Example], weights: dict[str, Tensor]) -> None:
        """Make the screen familiar with the cameras and diseases that a head has learnt, so that it refuses none.

        An eye's or an exam's label says nothing of one photograph, which may be of the iris.
        """
        learnt = card.outputs.keys() - {"poor"}
        photos = [e.photos[0] for e in examples if len(e.photos) == 1 and learnt & e.targets.keys()]
        chosen = np.random.default_rng(self.schedule.seed).permutation(len(photos))[:_ADAPTING_PHOTOGRAPHS]
        pooled = np.array([self._arrays(photos[at], 0)["pooled"] for at in chosen])
        if not len(pooled):
            return
        clusters = KMeans(min(_PROTOTYPES, 1 + len(pooled) // 5), n_init=1, random_state=self.schedule.seed)
        prototypes = torch.from_numpy(unit(clusters.fit(unit(pooled)).cluster_centers_)).float()
        weights["heads.prototypes"] = torch.cat([weights["heads.prototypes"], prototypes])
        adult = weights["heads.adult"] = weights["heads.adult"].clone()
        scores = torch.from_numpy(pooled) @ adult[:-1] + adult[-1]
        adult[-1] -= scores.quantile(0.995).clamp(0, _MOST_ADULT_SHIFT)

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
            }

        return cached(self._cache / f"{photo.sha256}-{copy}.npz", make)


def _cut(name: str, training: Sequence[Example]) -> float:
    """At even odds a rare grade would seldom be called, so its cut goes halfway towards its prevalence, in log odds.

    Laser scars and poor quality withhold a stage, so they keep even odds.
    """
    prevalence = np.mean([example.targets[name] for example in training if name in example.targets])
    return 0.5 if name in ("laser", "poor") else min(0.5, float(expit(logit(prevalence) / 2)))
