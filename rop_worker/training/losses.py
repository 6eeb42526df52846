"""The grading network's loss on a batch: each output and map is taught only where its target is known."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rop_worker.grading.networks.inputs import resize
from rop_worker.grading.networks.network import Network
from rop_worker.grading.preprocess.view import SIZE, Array
from rop_worker.grading.results import GUARD_OUTPUTS, MAPS, OUTPUTS, STAGE_OUTPUTS
from rop_worker.training.augmentation import other_camera, other_view

_SMOOTHING = 0.02
_AGREEMENT = 0.15
_MAP_WEIGHTS = (1.0, 2.0, 0.7, 0.5)
_OUTPUT_WEIGHTS = [0.5 if name in GUARD_OUTPUTS else 1.0 for name in OUTPUTS]
# A cut view keeps a finding only with this share of its evidence.
_NEEDED = [0.7 if name in STAGE_OUTPUTS else 0 if name in ("foreign", "misread") else 0.4 for name in OUTPUTS]
_IN_RIDGE = [name in ("rop", *STAGE_OUTPUTS) for name in OUTPUTS]
_PAINTED = [name in ("scars", "lesion") for name in OUTPUTS]


@dataclass(frozen=True)
class Item:
    layers: Array  # SIZE x SIZE bytes: red, green, blue, the field, MAPS, and where something was painted.
    targets: Array  # Over OUTPUTS, as are the weights.
    weights: Array
    map_weights: Array  # Over MAPS.


def grading_loss(network: Network, batch: list[Item], copies: int, base: Network | None, kept: list[str]) -> Tensor:
    """On `copies` altered copies of each item. For the outputs and maps in `kept`, `base` gives the targets."""
    device = network.head.weight.device
    layers, targets, weights, map_weights = (
        torch.from_numpy(np.stack(part)).to(device).repeat_interleave(copies, dim=0)
        for part in zip(*(vars(item).values() for item in batch), strict=True)
    )
    with torch.autocast(device.type, enabled=False):
        pixels, drawn, left = _altered(layers.permute(0, 3, 1, 2).float().contiguous())
    intact = left >= left.new_tensor(_NEEDED)
    weights = weights * (intact | (targets == 0))
    if base:
        with torch.no_grad():
            maps, logits = base(pixels)
        outputs, drawings = ([name in kept for name in names] for names in (OUTPUTS, MAPS))
        targets[:, outputs] = torch.cat([logits[:, :-1].sigmoid(), logits[:, -1:]], dim=1)[:, outputs]
        drawn[:, drawings] = resize(maps.float(), SIZE)[:, drawings].sigmoid()
        weights[:, outputs], map_weights[:, drawings] = 1, 1

    maps, logits = network(pixels)
    with torch.autocast(device.type, enabled=False):
        known = pixels[:, None, ..., 3] * map_weights[..., None, None]
        return (
            _map_loss(resize(maps.float(), SIZE).contiguous(), drawn, known)
            + _output_loss(logits, targets, weights)
            + _AGREEMENT * _disagreement(logits, intact * (weights > 0) * logits.new_tensor(_IN_RIDGE), copies)
        )


def _altered(layers: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The network's input, the maps, and for each output the share of its evidence that is still in view."""
    before = layers.sum((2, 3))
    layers, enlarged = other_view(layers)
    left = layers.sum((2, 3)) / enlarged[:, None] / (before + 1e-6)
    anywhere = (left[:, 3:4] > 0.85).float()  # A finding with no outline may have been in any part.
    ridge, painted = (torch.where(before[:, at, None] > 0, left[:, at, None], anywhere) for at in (4, -1))
    left = torch.where(left.new_tensor(_IN_RIDGE) > 0, ridge, anywhere)
    left = torch.where(left.new_tensor(_PAINTED) > 0, painted, left)
    field = layers[:, 3:4]
    pixels = torch.cat([other_camera(layers[:, :3], field), field], dim=1).permute(0, 2, 3, 1).contiguous()
    return pixels, layers[:, 4:-1] / 255, left


def _map_loss(logits: Tensor, targets: Tensor, known: Tensor) -> Tensor:
    """Cross-entropy, plus Dice over the whole batch."""
    over = (0, 2, 3)
    entropy = functional.binary_cross_entropy_with_logits(logits, targets, known, reduction="none").sum(over)
    drawn = logits.sigmoid()
    overlap, total = (known * drawn * targets).sum(over), (known * (drawn * drawn + targets * targets)).sum(over)
    losses = 4 * entropy / (known.sum(over) + 1) + 1 - (2 * overlap + 100) / (total + 100)
    return losses @ losses.new_tensor(_MAP_WEIGHTS)


def _output_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    answers = targets[:, :-1].clamp(_SMOOTHING, 1 - _SMOOTHING)
    entropy = functional.binary_cross_entropy_with_logits(logits[:, :-1], answers, reduction="none")
    score = functional.smooth_l1_loss(logits[:, -1:], targets[:, -1:], reduction="none")
    return (torch.cat([entropy, score], dim=1) * weights).mean(0) @ logits.new_tensor(_OUTPUT_WEIGHTS)


def _disagreement(logits: Tensor, comparable: Tensor, copies: int) -> Tensor:
    """Between copies of one photograph, so that saving or turning it does not change its grade."""
    logits, comparable = logits.unflatten(0, (-1, copies)), comparable.unflatten(0, (-1, copies))
    gaps = functional.smooth_l1_loss(logits, logits.roll(1, dims=1), reduction="none")
    return (gaps * comparable * comparable.roll(1, dims=1)).mean((0, 1)).sum()
