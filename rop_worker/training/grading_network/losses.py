"""The grading network's loss on a batch: each output and map is taught only where its target is known."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rop_worker.grading.networks.inputs import resize
from rop_worker.grading.networks.network import Network
from rop_worker.grading.preprocess.view import SIZE, Array
from rop_worker.grading.results import GUARD_OUTPUTS, MAPS, OUTPUTS, PLUS_SCORE, STAGE_OUTPUTS
from rop_worker.training.grading_network.augmentation import Views, other_camera, other_view
from rop_worker.training.grading_network.items import Item
from rop_worker.training.grading_network.targets import Target
from rop_worker.training.recipe import Augmentation

_SMOOTHING = 0.02
_AGREEMENT_WEIGHT = 0.25
_MAP_WEIGHTS = {"ridge": 1.0, "vessels": 2.0, "disc": 0.7, "fovea": 0.5}
_GUARD_WEIGHT = 0.5
_RIDGE = MAPS.index("ridge")
_RIDGE_OUTPUTS = ("rop", *STAGE_OUTPUTS)
# A cut view keeps a label while this share of its evidence is in view.
_EVIDENCE_NEEDED = 0.4
_RIDGE_NEEDED_FOR_A_STAGE = 0.7
_UNTAUGHT = Target(0, weight=0)


@dataclass(frozen=True)
class Batch:
    """Items as tensors. The targets and their weights run over OUTPUTS, and the maps' weights over MAPS."""

    views: Views
    targets: Tensor
    weights: Tensor
    map_weights: Tensor
    asks_base: Tensor

    @property
    def pixels(self) -> Tensor:
        """The network's input."""
        return torch.cat([255 * self.views.rgb, self.views.field], dim=1).permute(0, 2, 3, 1).contiguous()


def batch_of(items: Sequence[Item], device: torch.device) -> Batch:
    """Return the items as they are."""

    def pictures(layers: Sequence[Array], brightest: int = 255) -> Tensor:
        stacked = torch.from_numpy(np.stack([np.atleast_3d(layer) for layer in layers])).to(device)
        return stacked.permute(0, 3, 1, 2).contiguous().float() / brightest

    unpainted = np.zeros((SIZE, SIZE), np.uint8)
    field = pictures([item.field for item in items], brightest=1)
    views = Views(
        rgb=pictures([item.rgb for item in items]) * field,
        field=field,
        maps=pictures([np.dstack([item.maps[name] for name in MAPS]) for item in items]) * field,
        painted=pictures([unpainted if item.painted is None else item.painted for item in items]) * field,
    )
    table = field.new_tensor([[item.targets.get(name, _UNTAUGHT) for name in OUTPUTS] for item in items])
    targets, weights = table.unbind(dim=2)
    map_weights = field.new_tensor([[item.map_weights.get(name, 0) for name in MAPS] for item in items])
    return Batch(views, targets, weights, map_weights, torch.tensor([item.asks_base for item in items], device=device))


@torch.no_grad()
def logits_of(network: Network, item: Item) -> dict[str, float]:
    """Return what the network says of one item as it is, by output."""
    _, logits = network(batch_of([item], network.head.weight.device).pixels)
    return dict(zip(OUTPUTS, logits[0].tolist(), strict=True))


def altered(batch: Batch, shares: Augmentation) -> Batch:
    """Return other views of the batch from other cameras, without the labels whose evidence has been cut away.

    A label's evidence is its outline or, if it has none, the whole field. A yes and a no are kept by the same rule,
    or the network would learn that a cut view is healthy.
    """
    before = batch.views
    with torch.autocast(before.rgb.device.type, enabled=False):
        after, enlargement = other_view(before, shares)
        after = other_camera(after, shares)
    field_is_kept = after.field.sum((1, 2, 3)) / enlargement >= _EVIDENCE_NEEDED * before.field.sum((1, 2, 3))

    def is_kept(outline_before: Tensor, outline_after: Tensor, needed: float) -> Tensor:
        area = outline_before.flatten(1).sum(1)
        left = outline_after.flatten(1).sum(1) / enlargement
        return torch.where(area > 0, left >= needed * area, field_is_kept)

    ridge = before.maps[:, _RIDGE], after.maps[:, _RIDGE]
    kept = dict.fromkeys(OUTPUTS, field_is_kept)
    kept["rop"] = is_kept(*ridge, _EVIDENCE_NEEDED)
    kept |= dict.fromkeys(STAGE_OUTPUTS, is_kept(*ridge, _RIDGE_NEEDED_FOR_A_STAGE))
    kept |= dict.fromkeys(("scars", "lesion"), is_kept(before.painted, after.painted, _EVIDENCE_NEEDED))
    kept |= dict.fromkeys(("foreign", "misread"), torch.ones_like(field_is_kept))
    weights = torch.where(torch.stack(list(kept.values()), dim=1), batch.weights, 0)
    return replace(batch, views=after, weights=weights)


@torch.no_grad()
def with_answers_of(base: Network, batch: Batch, kept: Collection[str]) -> Batch:
    """Let the base give the targets of the outputs and maps in `kept`, and of the guards where an item asks it."""
    asked = torch.ones_like(batch.asks_base) if kept else batch.asks_base
    if not asked.any():
        return batch
    map_logits, logits = base(batch.pixels[asked])
    answers = torch.zeros_like(batch.targets)
    answers[asked] = torch.where(_among(OUTPUTS, [PLUS_SCORE], logits), logits, logits.sigmoid())
    maps = torch.zeros_like(batch.views.maps)
    maps[asked] = resize(map_logits.float(), SIZE).sigmoid()

    outputs = _among(OUTPUTS, kept, logits) | (batch.asks_base[:, None] & _among(OUTPUTS, GUARD_OUTPUTS, logits))
    drawn = _among(MAPS, kept, logits)
    return replace(
        batch,
        views=batch.views._replace(maps=torch.where(drawn[:, None, None], maps, batch.views.maps)),
        targets=torch.where(outputs, answers, batch.targets),
        weights=torch.where(outputs, 1, batch.weights),
        map_weights=torch.where(drawn, 1, batch.map_weights),
    )


def grading_loss(network: Network, batch: Batch, copies: int) -> Tensor:
    """Return the mean loss of a batch in which each photograph comes `copies` times in a row."""
    map_logits, logits = network(batch.pixels)
    with torch.autocast(logits.device.type, enabled=False):
        map_loss = _map_loss(resize(map_logits.float(), SIZE).contiguous(), batch)
        return map_loss + _output_loss(logits, batch) + _AGREEMENT_WEIGHT * _disagreement(logits, batch, copies)


def _among(names: Sequence[str], chosen: Collection[str], beside: Tensor) -> Tensor:
    """Return whether each name is chosen, on the device of `beside`."""
    return torch.tensor([name in chosen for name in names], device=beside.device)


def _map_loss(logits: Tensor, batch: Batch) -> Tensor:
    """Cross-entropy, plus Dice over the whole batch."""
    over = (0, 2, 3)
    targets = batch.views.maps
    known = batch.views.field * batch.map_weights[..., None, None]
    entropy = functional.binary_cross_entropy_with_logits(logits, targets, known, reduction="none").sum(over)
    drawn = logits.sigmoid()
    overlap = (known * drawn * targets).sum(over)
    total = (known * (drawn * drawn + targets * targets)).sum(over)
    losses = 4 * entropy / (known.sum(over) + 1) + 1 - (2 * overlap + 100) / (total + 100)
    return losses @ losses.new_tensor([_MAP_WEIGHTS[name] for name in MAPS])


def _output_loss(logits: Tensor, batch: Batch) -> Tensor:
    answers = batch.targets.clamp(_SMOOTHING, 1 - _SMOOTHING)
    entropy = functional.binary_cross_entropy_with_logits(logits, answers, reduction="none")
    distance = functional.smooth_l1_loss(logits, batch.targets, reduction="none")
    losses = torch.where(_among(OUTPUTS, [PLUS_SCORE], logits), distance, entropy) * batch.weights
    return torch.where(_among(OUTPUTS, GUARD_OUTPUTS, logits), _GUARD_WEIGHT * losses, losses).mean(0).sum()


def _disagreement(logits: Tensor, batch: Batch, copies: int) -> Tensor:
    """The gap between copies of one photograph, so that saving or turning it does not change its grade."""
    is_taught = ((batch.weights > 0) & _among(OUTPUTS, _RIDGE_OUTPUTS, logits)).unflatten(0, (-1, copies))
    logits = logits.unflatten(0, (-1, copies))
    gaps = functional.smooth_l1_loss(logits, logits.roll(1, dims=1), reduction="none")
    return torch.where(is_taught & is_taught.roll(1, dims=1), gaps, 0).mean((0, 1)).sum()
