"""Heads on the frozen backbone for the grades that experts label: ROP, stage, plus, aggressive ROP, laser, quality."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor, nn

from rop_clinical import Basis, Grade, Plus, Sign, Stage, not_assessed
from rop_clinical.grades import T
from rop_worker.grading.backbone import Description
from rop_worker.grading.bundle.card import ExpertsCard
from rop_worker.grading.evidence import Evidence
from rop_worker.grading.opinion import Opinion
from rop_worker.grading.preprocess.view import Array
from rop_worker.grading.transfers import unstage

# A head is a ladder of yes-or-no outputs: "is it this bad, or worse?"
HEADS = {
    "rop": ("rop",),
    "stage": ("stage-1", "stage-2", "stage-3", "stage-4", "stage-5"),
    "plus": ("pre-plus", "plus"),
    "aggressive-rop": ("aggressive",),
    "laser-scars": ("laser",),
    "quality": ("poor",),
}
PLUS_SCORE = "plus-score"  # The one output that is a number.
OUTPUTS = (*(name for names in HEADS.values() for name in names), PLUS_SCORE)
MIDDLE_SCORE, SCORE_UNIT = 5.0, 2.0
_LEFT_POSSIBLE = 0.05
_FEATURES, _HIDDEN, _MEASURES = 384, 128, 4


@dataclass(frozen=True)
class Features:
    """What the heads see. None of it was fitted to a diagnosis, so any labelled set can test them."""

    whole: Array
    patches: Array
    measures: Array

    @classmethod
    def of(cls, description: Description, evidence: Evidence) -> "Features":
        vessels = evidence.vessels
        # Roughly centred on normal infants, in units of their spread.
        signs = [(vessels.log_tortuosity + 1.3) / 0.2, (vessels.log_calibre + 3.4) / 0.2, 1] if vessels else [0, 0, 0]
        return cls(description.whole, description.patches, np.clip([*signs, 2 * evidence.quality.usable - 1], -6, 6))


class Experts(nn.Module):
    """Each patch is read alone. The highest readings find a small lesion, and their mean a general change."""

    def __init__(self) -> None:
        super().__init__()
        self.patch = nn.Sequential(nn.LayerNorm(_FEATURES), nn.Linear(_FEATURES, _HIDDEN), nn.GELU())
        self.whole = nn.Sequential(nn.LayerNorm(_FEATURES), nn.Dropout(0.2), nn.Linear(_FEATURES, 32), nn.GELU())
        self.measure = nn.Sequential(nn.Linear(_MEASURES, 16), nn.GELU())
        self.decide = nn.Sequential(nn.Dropout(0.1), nn.Linear(2 * _HIDDEN + 32 + 16, len(OUTPUTS)))

    def forward(self, features: Features) -> Tensor:
        device = next(self.parameters()).device
        whole, patches, measures = (
            torch.from_numpy(part).to(device).float() for part in (features.whole, features.patches, features.measures)
        )
        readings = self.patch(patches)
        highest = readings.topk(min(6, len(readings)), dim=0).values.mean(0)
        return self.decide(torch.cat([highest, 3 * readings.mean(0), self.whole(whole), self.measure(measures)]))

    @torch.inference_mode()
    def read(self, features: Features) -> Array:
        """One value for each of OUTPUTS."""
        return unstage(self(features).cpu())


def experts_opinion(card: ExpertsCard, values: Array, normal_below: float) -> Opinion:
    raw = dict(zip(OUTPUTS, values.tolist(), strict=True))
    chances = {name: float(expit(raw[name] * output.scale + output.bias)) for name, output in card.outputs.items()}
    stage, plus = _ladder(Stage, "stage", card, chances), _ladder(Plus, "plus", card, chances)
    quality = _ladder(Sign, "quality", card, chances)
    score = round(float(np.clip(MIDDLE_SCORE + SCORE_UNIT * raw[PLUS_SCORE], 1, 9)), 1)
    alarms = {name: card.outputs[name].cut for name in HEADS["stage"] if name in chances}
    if "plus" in chances and plus.estimate is Plus.NORMAL:
        alarms["plus"] = card.outputs["plus"].cut
    alarms |= {"rop": normal_below}
    return Opinion(
        rop_probability=chances.get("rop"),
        suspicious=any(chances[name] >= cut for name, cut in alarms.items() if name in chances),
        replaces=frozenset(head for head, basis in card.heads.items() if basis is Basis.EXPERT_LABELLED),
        poor=quality.estimate is Sign.PRESENT if quality.assessed else None,
        stage=stage,
        plus=plus,
        aggressive=_ladder(Sign, "aggressive-rop", card, chances),
        laser=_ladder(Sign, "laser-scars", card, chances),
        plus_probability=chances.get("plus"),
        plus_score=score if PLUS_SCORE in card.heads else None,
        aggressive_probability=chances.get("aggressive"),
        laser_probability=chances.get("laser"),
    )


def _ladder(scale: type[T], head: str, card: ExpertsCard, chances: Mapping[str, float]) -> Grade[T]:
    """The estimate is the highest rung over its cut. Rungs without enough labels stay possible above the last."""
    if head not in card.heads:
        return not_assessed(scale)
    rungs = [name for name in HEADS[head] if name in chances]
    odds = np.minimum.accumulate([chances[name] for name in rungs])  # No rung is likelier than one below it.

    def highest(passed: Array) -> int:
        return int(np.flatnonzero(np.append(True, passed))[-1])

    estimate = highest(odds >= [card.outputs[name].cut for name in rungs])
    least, most = highest(odds >= 1 - _LEFT_POSSIBLE), max(estimate, highest(odds >= _LEFT_POSSIBLE))
    values = list(scale)
    possible = values[least:] if most == len(rungs) else values[least : most + 1]
    return Grade(values[estimate], frozenset(possible), card.heads[head])
