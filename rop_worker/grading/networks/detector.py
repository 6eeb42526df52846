"""The published detector (Tong et al.): Faster R-CNN."""

from collections import OrderedDict
from typing import Any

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

from rop_worker.grading.networks.inputs import flatten, pixels_of, to_array
from rop_worker.grading.preprocess.view import SIZE, Array, View
from rop_worker.grading.results import BOX_CLASSES

_POOLED = 7


class _Pyramid(nn.Module):
    """Named as in torchvision's own Faster R-CNN, so that its COCO weights fit."""

    def __init__(self, architecture: str, levels: int, width: int) -> None:
        super().__init__()
        body: Any = timm.create_model(architecture, features_only=True, out_indices=tuple(range(5 - levels, 5)))
        self.body = body
        self.fpn = FeaturePyramidNetwork(body.feature_info.channels(), width, LastLevelMaxPool())
        self.out_channels = width

    def forward(self, pictures: Tensor) -> dict[str, Tensor]:
        return self.fpn(OrderedDict((str(level), layer) for level, layer in enumerate(self.body(pictures))))


class Detector(FasterRCNN):
    """`light` has a narrower pyramid and head, and fewer proposals, for a CPU."""

    def __init__(self, architecture: str, size: int, *, light: bool) -> None:
        levels, width, hidden, proposals = (3, 64, 256, 100) if light else (4, 256, 1024, 1000)
        sizes = [(32 * 2**level,) for level in range(5)]
        super().__init__(
            _Pyramid(architecture, levels, width),
            min_size=size,
            max_size=size,
            rpn_anchor_generator=AnchorGenerator(sizes[: levels + 1], [(0.5, 1.0, 2.0)] * (levels + 1)),
            rpn_pre_nms_top_n_train=2 * proposals,
            rpn_pre_nms_top_n_test=proposals,
            rpn_post_nms_top_n_train=2 * proposals,
            rpn_post_nms_top_n_test=proposals,
            box_roi_pool=MultiScaleRoIAlign([str(level) for level in range(levels)], _POOLED, 2),
            box_head=TwoMLPHead(width * _POOLED**2, hidden),
            box_predictor=FastRCNNPredictor(hidden, 1 + len(BOX_CLASSES)),
            box_batch_size_per_image=64 if light else 512,
            box_detections_per_img=30,
        )
        self.size = size

    def train(self, mode: bool = True) -> "Detector":
        super().train(mode)
        self.backbone.body.eval()  # Batches of a few pictures would spoil its normalisation.
        return self

    @torch.inference_mode()
    def find(self, picture: Array) -> list[Array]:
        """The classes, scores and edges of every candidate in a `detector_picture`, as `candidate_boxes` takes them."""
        pixels = torch.from_numpy(picture).permute(2, 0, 1).to(next(self.parameters()).device) / 255
        found = self([pixels])[0]
        edges = found["boxes"].float() * SIZE / self.size
        return [to_array(found["labels"]), to_array(found["scores"]), to_array(edges)]


def detector_picture(view: View, size: int) -> Array:
    """The view with its illumination flattened, as bytes."""
    enhanced = flatten(pixels_of(view)[None])[1][0].permute(1, 2, 0).numpy()
    return cv2.resize(np.round(255 * enhanced).astype(np.uint8), (size, size), interpolation=cv2.INTER_AREA)
