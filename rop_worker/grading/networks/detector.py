"""The published detector (Tong et al.): Faster R-CNN.

It finds a ridge as one class, and a second head stages it. As rival classes, the stages would share a ridge's score.
"""

from collections import OrderedDict
from functools import partial
from typing import Any, Self

import cv2
import numpy as np
import timm
import torch
from torch import Tensor, nn
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.ops import MultiScaleRoIAlign
from torchvision.ops.feature_pyramid_network import FeaturePyramidNetwork, LastLevelMaxPool

from rop_worker.grading.bundle.card import DetectorCard
from rop_worker.grading.networks.inputs import flatten, pixels_of, to_array
from rop_worker.grading.preprocess.view import SIZE, Array, View
from rop_worker.grading.results import BOX_CLASSES

RIDGE_STAGES = ("stage-1", "stage-2", "stage-3")
# The classes of the box head. They are numbered from 1, since 0 is the background.
FOUND_CLASSES = tuple(name for name in BOX_CLASSES if name not in RIDGE_STAGES)
RIDGE = 1 + FOUND_CLASSES.index("ridge")
# The layers whose shapes depend on our classes and anchors, so that no other Faster R-CNN's weights fit them.
OWN_LAYERS = ("rpn.head.cls_logits", "rpn.head.bbox_pred", "roi_heads.box_predictor", "stage_head")

_POOLED = 7
_ANCHOR_SHAPES = (0.2, 0.4, 1.0, 2.5, 5.0)  # The box around a ridge is typically four times as long as it is wide.


class _Pyramid(nn.Module):
    """A backbone with a feature pyramid. Its layers are named as in torchvision's, so that COCO weights fit."""

    def __init__(self, architecture: str, levels: int, width: int, *, normalised: bool) -> None:
        super().__init__()
        body: Any = timm.create_model(architecture, features_only=True, out_indices=tuple(range(5 - levels, 5)))
        self.body = body
        norm_layer = partial(nn.GroupNorm, 16) if normalised else None
        self.fpn = FeaturePyramidNetwork(body.feature_info.channels(), width, LastLevelMaxPool(), norm_layer)
        self.out_channels = width

    def forward(self, pictures: Tensor) -> dict[str, Tensor]:
        """Return the features of each level of the pyramid."""
        return self.fpn(OrderedDict((str(level), layer) for level, layer in enumerate(self.body(pictures))))


class _FasterRCNN(FasterRCNN):
    """What the detectors of both layouts share. The `settings` are passed on to torchvision."""

    def __init__(self, pyramid: _Pyramid, size: int, classes: int, *, light: bool, **settings: Any) -> None:
        hidden = 256 if light else 1024
        proposals = 100 if light else 1000
        levels = [str(level) for level in range(len(pyramid.body.feature_info.channels()))]
        super().__init__(
            pyramid,
            min_size=size,
            max_size=size,
            rpn_pre_nms_top_n_train=2 * proposals,
            rpn_pre_nms_top_n_test=proposals,
            rpn_post_nms_top_n_train=2 * proposals,
            rpn_post_nms_top_n_test=proposals,
            box_roi_pool=MultiScaleRoIAlign(levels, _POOLED, 2),
            box_head=TwoMLPHead(pyramid.out_channels * _POOLED**2, hidden),
            box_predictor=FastRCNNPredictor(hidden, 1 + classes),
            box_detections_per_img=30,
            **settings,
        )
        self.size = size

    @torch.inference_mode()
    def find(self, picture: Array) -> list[Array]:
        """Return the classes, scores and edges of the candidates in a `detector_picture`, for `candidate_boxes`."""
        pixels = torch.from_numpy(picture).permute(2, 0, 1).to(next(self.parameters()).device) / 255
        found = self._detect(pixels)
        edges = found["boxes"].float() * SIZE / self.size
        return [to_array(found["labels"]), to_array(found["scores"]), to_array(edges)]

    def _detect(self, pixels: Tensor) -> dict[str, Tensor]:
        """Return torchvision's detections. Their labels are places in BOX_CLASSES, from 1."""
        return self([pixels])[0]


class Layout1Detector(_FasterRCNN):
    """The detector of a card with `layout` 1, in which each stage is a class of its own. It is no longer trained."""

    def __init__(self, architecture: str, size: int, *, light: bool) -> None:
        levels = 3 if light else 4
        width = 64 if light else 256
        pyramid = _Pyramid(architecture, levels, width, normalised=False)
        sizes = [(32 * 2**level,) for level in range(levels + 1)]
        anchors = AnchorGenerator(sizes, [(0.5, 1.0, 2.0)] * len(sizes))
        super().__init__(pyramid, size, len(BOX_CLASSES), light=light, rpn_anchor_generator=anchors)


class Detector(_FasterRCNN):
    """The detector of a card with `layout` 2, which finds a ridge and then stages it.

    A `light` one has a narrower pyramid and head, and fewer proposals. Without `stages`, it leaves a ridge unstaged.
    """

    def __init__(self, architecture: str, size: int, *, light: bool, stages: bool) -> None:
        levels = 3 if light else 4
        width = 128 if light else 256
        pyramid = _Pyramid(architecture, levels, width, normalised=light)
        boxes_per_picture = 64 if light else 128  # A photograph has one or two boxes, and COCO's have seven.
        strides = [2**power for power in range(6 - levels, 7)]
        sizes = [(5.7 * stride * size / SIZE, 8 * stride * size / SIZE) for stride in strides]
        super().__init__(
            pyramid,
            size,
            len(FOUND_CLASSES),
            light=light,
            rpn_anchor_generator=AnchorGenerator(sizes, [_ANCHOR_SHAPES] * len(sizes)),
            rpn_fg_iou_thresh=0.5,  # Few anchors overlap a narrow box by the usual 0.7.
            box_batch_size_per_image=boxes_per_picture,
            box_nms_thresh=0.3,
        )
        self.stage_head = nn.Sequential(
            nn.Conv2d(width, width, 1),
            nn.ReLU(),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(width, len(RIDGE_STAGES)),
        )
        self._stages = stages

    def train(self, mode: bool = True) -> Self:
        """Put all but the backbone's body into training mode, or all of it out of that mode."""
        super().train(mode)
        self.backbone.body.eval()  # Batches of a few pictures would spoil its normalisation.
        return self

    def _detect(self, pixels: Tensor) -> dict[str, Tensor]:
        images, _ = self.transform([pixels])
        features = self.backbone(images.tensors)
        proposals, _ = self.rpn(images, features)
        (found,), _ = self.roi_heads(features, proposals, images.image_sizes)
        numbers = found["labels"].new_tensor([1 + BOX_CLASSES.index(name) for name in FOUND_CLASSES])
        labels = numbers[found["labels"] - 1]
        if self._stages:
            pooled = self.roi_heads.box_roi_pool(features, [found["boxes"]], images.image_sizes)
            at_most = self.stage_head(pooled).softmax(1).cumsum(1)
            median_stage = 1 + (at_most < 0.5).sum(1)  # Stages 1-3 are also the first three of BOX_CLASSES.
            labels = torch.where(found["labels"] == RIDGE, median_stage, labels)
        return found | {"labels": labels}


def detector_of(card: DetectorCard) -> Detector | Layout1Detector:
    """Build the network that a card describes, without its weights."""
    if card.layout == 1:
        return Layout1Detector(card.architecture, card.size, light=card.light)
    return Detector(card.architecture, card.size, light=card.light, stages="stage-3" in card.cuts)


def detector_picture(view: View, size: int) -> Array:
    """Return the view with its illumination flattened, as bytes."""
    _, enhanced = flatten(pixels_of(view)[None])
    picture = enhanced[0].permute(1, 2, 0).numpy()
    return cv2.resize(np.round(255 * picture).astype(np.uint8), (size, size), interpolation=cv2.INTER_AREA)
