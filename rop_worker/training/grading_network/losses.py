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
from rop_worker.training.grading_network.augmentation import Views, random_appearance, random_geometry
from rop_worker.training.grading_network.items import Item
from rop_worker.training.grading_network.targets import Target
from rop_worker.training.recipe import Augmentation

_LABEL_SMOOTHING = 0.02
_CONSISTENCY_WEIGHT = 0.25
_MAP_WEIGHTS = {"ridge": 1.0, "vessels": 2.0, "disc": 0.7, "fovea": 0.5}
_GUARD_WEIGHT = 0.5
_RIDGE = MAPS.index("ridge")
_RIDGE_OUTPUTS = ("rop", *STAGE_OUTPUTS)
_OVER_A_PICTURE = (1, 2, 3)  # The channels, rows and columns of a batch of pictures.
_OVER_A_MAP = (0, 2, 3)  # Its members, rows and columns.
# A cropped view keeps a label while this share of its evidence is in view.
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
    asks_teacher: Tensor

    @property
    def pixels(self) -> Tensor:
        """The network's input: red, green and blue from 0 to 255 and then the field, with the channels last."""
        return torch.cat([255 * self.views.rgb, self.views.field], dim=1).permute(0, 2, 3, 1).contiguous()


def batch_of(items: Sequence[Item], device: torch.device) -> Batch:
    """Stack the items as tensors on the device, without augmentation."""

    def pictures(layers: Sequence[Array], brightest: int = 255) -> Tensor:
        """Stack pictures with their channels first, and values of 0-1."""
        stacked = torch.from_numpy(np.stack([np.atleast_3d(layer) for layer in layers])).to(device)
        return stacked.permute(0, 3, 1, 2).contiguous().float() / brightest

    maps = []
    painted = []
    targets = []
    map_weights = []
    for item in items:
        maps.append(np.dstack([item.maps[name] for name in MAPS]))
        if item.painted is None:
            painted.append(np.zeros((SIZE, SIZE), np.uint8))
        else:
            painted.append(item.painted)
        targets.append([item.targets.get(name, _UNTAUGHT) for name in OUTPUTS])
        map_weights.append([item.map_weights.get(name, 0) for name in MAPS])

    field = pictures([item.field for item in items], brightest=1)
    views = Views(
        rgb=pictures([item.rgb for item in items]) * field,
        field=field,
        maps=pictures(maps) * field,
        painted=pictures(painted) * field,
    )
    answers, weights = field.new_tensor(targets).unbind(dim=2)
    asks_teacher = torch.tensor([item.asks_teacher for item in items], device=device)
    return Batch(views, answers, weights, field.new_tensor(map_weights), asks_teacher)


@torch.no_grad()
def logits_of(network: Network, item: Item) -> dict[str, float]:
    """Return the network's logit of each output for one item, without augmentation."""
    _, logits = network(batch_of([item], network.head.weight.device).pixels)
    return dict(zip(OUTPUTS, logits[0].tolist(), strict=True))


def augmented(batch: Batch, shares: Augmentation) -> Batch:
    """Augment the batch, and give no weight to the labels whose evidence has been cropped away.

    A label's evidence is its outline or, if it has none, the whole field. A yes and a no are kept by the same rule,
    or the network would learn that a cropped view is healthy.
    """
    before = batch.views
    with torch.autocast(before.rgb.device.type, enabled=False):
        after, enlargement = random_geometry(before, shares)
        after = random_appearance(after, shares)
    field_left = after.field.sum(_OVER_A_PICTURE) / enlargement
    field_is_kept = field_left >= _EVIDENCE_NEEDED * before.field.sum(_OVER_A_PICTURE)

    def is_kept(outline_before: Tensor, outline_after: Tensor, needed: float) -> Tensor:
        area = outline_before.flatten(1).sum(1)
        left = outline_after.flatten(1).sum(1) / enlargement
        return torch.where(area > 0, left >= needed * area, field_is_kept)

    ridge_before = before.maps[:, _RIDGE]
    ridge_after = after.maps[:, _RIDGE]
    kept = dict.fromkeys(OUTPUTS, field_is_kept)
    kept["rop"] = is_kept(ridge_before, ridge_after, _EVIDENCE_NEEDED)
    kept |= dict.fromkeys(STAGE_OUTPUTS, is_kept(ridge_before, ridge_after, _RIDGE_NEEDED_FOR_A_STAGE))
    kept |= dict.fromkeys(("scars", "lesion"), is_kept(before.painted, after.painted, _EVIDENCE_NEEDED))
    kept |= dict.fromkeys(("foreign", "misread"), torch.ones_like(field_is_kept))
    weights = torch.where(torch.stack([kept[name] for name in OUTPUTS], dim=1), batch.weights, 0)
    return replace(batch, views=after, weights=weights)


@torch.no_grad()
def with_teacher_targets(teacher: Network, batch: Batch, names: Collection[str]) -> Batch:
    """Replace some targets by the teacher's predictions, as in distillation.

    Those are the outputs and maps in `names` for every item, and the guards for the items that ask the teacher.
    """
    asked = torch.ones_like(batch.asks_teacher) if names else batch.asks_teacher
    if not asked.any():
        return batch
    map_logits, logits = teacher(batch.pixels[asked])
    answers = torch.zeros_like(batch.targets)
    is_score = _mask_of(OUTPUTS, [PLUS_SCORE], logits)
    answers[asked] = torch.where(is_score, logits, logits.sigmoid())
    maps = torch.zeros_like(batch.views.maps)
    maps[asked] = resize(map_logits.float(), SIZE).sigmoid()

    is_asked_guard = batch.asks_teacher[:, None] & _mask_of(OUTPUTS, GUARD_OUTPUTS, logits)
    output_is_replaced = _mask_of(OUTPUTS, names, logits) | is_asked_guard
    map_is_replaced = _mask_of(MAPS, names, logits)
    return replace(
        batch,
        views=batch.views._replace(maps=torch.where(map_is_replaced[:, None, None], maps, batch.views.maps)),
        targets=torch.where(output_is_replaced, answers, batch.targets),
        weights=torch.where(output_is_replaced, 1, batch.weights),
        map_weights=torch.where(map_is_replaced, 1, batch.map_weights),
    )


def grading_loss(network: Network, batch: Batch, copies: int) -> Tensor:
    """Return the mean loss of a batch in which each photograph comes `copies` times in a row."""
    map_logits, logits = network(batch.pixels)
    with torch.autocast(logits.device.type, enabled=False):
        map_loss = _map_loss(resize(map_logits.float(), SIZE).contiguous(), batch)
        return map_loss + _output_loss(logits, batch) + _CONSISTENCY_WEIGHT * _consistency_loss(logits, batch, copies)


def _mask_of(names: Sequence[str], chosen: Collection[str], beside: Tensor) -> Tensor:
    """Return whether each name is chosen, on the device of `beside`."""
    return torch.tensor([name in chosen for name in names], device=beside.device)


def _map_loss(logits: Tensor, batch: Batch) -> Tensor:
    """Return cross-entropy plus soft Dice loss, each over the whole batch, summed over the maps."""
    targets = batch.views.maps
    known = batch.views.field * batch.map_weights[..., None, None]
    entropy = functional.binary_cross_entropy_with_logits(logits, targets, known, reduction="none").sum(_OVER_A_MAP)
    probabilities = logits.sigmoid()
    overlap = (known * probabilities * targets).sum(_OVER_A_MAP)
    total = (known * (probabilities * probabilities + targets * targets)).sum(_OVER_A_MAP)
    weighted_entropy = 4 * entropy / (known.sum(_OVER_A_MAP) + 1)
    dice = (2 * overlap + 100) / (total + 100)
    losses = weighted_entropy + 1 - dice
    return losses @ losses.new_tensor([_MAP_WEIGHTS[name] for name in MAPS])


def _output_loss(logits: Tensor, batch: Batch) -> Tensor:
    """Return the outputs' weighted loss: smooth L1 for the plus score, and cross-entropy for the others."""
    answers = batch.targets.clamp(_LABEL_SMOOTHING, 1 - _LABEL_SMOOTHING)
    entropy = functional.binary_cross_entropy_with_logits(logits, answers, reduction="none")
    distance = functional.smooth_l1_loss(logits, batch.targets, reduction="none")
    losses = torch.where(_mask_of(OUTPUTS, [PLUS_SCORE], logits), distance, entropy) * batch.weights
    return torch.where(_mask_of(OUTPUTS, GUARD_OUTPUTS, logits), _GUARD_WEIGHT * losses, losses).mean(0).sum()


def _consistency_loss(logits: Tensor, batch: Batch, copies: int) -> Tensor:
    """Penalise different logits for copies of one photograph, so that saving or turning it keeps its grade."""
    is_taught = ((batch.weights > 0) & _mask_of(OUTPUTS, _RIDGE_OUTPUTS, logits)).unflatten(0, (-1, copies))
    logits = logits.unflatten(0, (-1, copies))
    gaps = functional.smooth_l1_loss(logits, logits.roll(1, dims=1), reduction="none")
    return torch.where(is_taught & is_taught.roll(1, dims=1), gaps, 0).mean((0, 1)).sum()
