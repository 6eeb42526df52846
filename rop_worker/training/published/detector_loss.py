"""The detector's loss. A class that nobody looked for in a photograph is not taken to be absent from it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.roi_heads import fastrcnn_loss

from rop_worker.grading.networks.detector import FOUND_CLASSES, RIDGE, Detector
from rop_worker.grading.preprocess.view import Array

UNSTAGED = -1
_BACKGROUND = 0  # torchvision's class of a region outside every box.


@dataclass(frozen=True)
class BoxedPicture:
    """One member of a training batch."""

    picture: Array
    edges: Array  # Of each box, in the picture's pixels.
    classes: Array  # Each box's index in FOUND_CLASSES, counted from 1.
    stages: Array  # Each box's index in RIDGE_STAGES, or UNSTAGED.
    stage_weight: float
    unsought: frozenset[str]  # The classes that may be in the picture without a box.


def detector_loss(network: Detector, batch: Sequence[BoxedPicture], device: torch.device) -> Tensor:
    """Return the sum of Faster R-CNN's four losses and the stage head's."""
    pictures = [torch.as_tensor(item.picture, device=device).permute(2, 0, 1) / 255 for item in batch]
    targets = [
        {"boxes": torch.as_tensor(item.edges, device=device), "labels": torch.as_tensor(item.classes, device=device)}
        for item in batch
    ]
    images, targets = network.transform(pictures, targets)
    features = network.backbone(images.tensors.contiguous(memory_format=torch.channels_last))
    # torchvision computes anchors in the features' precision, and half precision would move them by pixels.
    with torch.autocast(device.type, enabled=False):
        features = {level: layer.float() for level, layer in features.items()}
        return _loss_of_heads(network, batch, images, features, targets)


def _loss_of_heads(
    network: Detector,
    batch: Sequence[BoxedPicture],
    images: ImageList,
    features: dict[str, Tensor],
    targets: list[dict[str, Tensor]],
) -> Tensor:
    heads = network.roi_heads
    proposals, proposal_losses = network.rpn(images, features, targets)
    regions, matches, classes, offsets = heads.select_training_samples(proposals, targets)
    pooled = heads.box_roi_pool(features, regions, images.image_sizes)
    logits, predicted_offsets = heads.box_predictor(heads.box_head(pooled))
    _, box_loss = fastrcnn_loss(logits, predicted_offsets, classes, offsets)

    allowed = torch.cat([_allowed_classes(item, of_item) for item, of_item in zip(batch, classes, strict=True)])
    class_loss = -logits.log_softmax(1).masked_fill(~allowed, -torch.inf).logsumexp(1).mean()

    stage_logits = network.stage_head(pooled).split([len(of_item) for of_item in regions])
    stage_losses = [_stage_loss(*of_item) for of_item in zip(batch, stage_logits, classes, matches, strict=True)]
    return sum(proposal_losses.values()) + box_loss + class_loss + torch.stack(stage_losses).mean()


def _allowed_classes(item: BoxedPicture, classes: Tensor) -> Tensor:
    """Mark the right answers for each region. One outside every box may be of any class that was not looked for."""
    outside = torch.tensor([True, *(name in item.unsought for name in FOUND_CLASSES)], device=classes.device)
    inside = functional.one_hot(classes, len(outside)).bool()
    return torch.where(classes[:, None] == _BACKGROUND, outside, inside)


def _stage_loss(item: BoxedPicture, logits: Tensor, classes: Tensor, matches: Tensor) -> Tensor:
    """Return the mean cross-entropy of the regions that lie on a ridge of known stage, or 0 if there are none."""
    on_ridge = classes == RIDGE
    stages = torch.as_tensor(item.stages, device=logits.device)[matches[on_ridge]]
    total = functional.cross_entropy(logits[on_ridge], stages, ignore_index=UNSTAGED, reduction="sum")
    return item.stage_weight * total / (stages != UNSTAGED).sum().clamp(min=1)
