"""The published detector (Tong et al.): Faster R-CNN, and what its boxes mean."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import timm
import torch
from torch import Tensor, nn
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.ops import MultiScaleRoIAlign, nms
from torchvision.ops.feature_pyramid_network import FeaturePyramidNetwork, LastLevelMaxPool

from rop_clinical import Basis, Box, Circle, Grade, Plus, Sign, Stage, at_least, not_assessed
from rop_worker.grading.backbone import enhance
from rop_worker.grading.bundle.card import DetectorCard
from rop_worker.grading.opinion import Opinion
from rop_worker.grading.preprocess.view import SIZE, Array, View
from rop_worker.grading.results import BOX_CLASSES

_STAGES = {f"stage-{stage.value}": stage for stage in Stage if stage}
LESIONS = (*_STAGES, "ridge")
_LANDMARKS = ("disc", "fovea")
_POOLED = 7
_SAME_LESION = 0.4  # The overlap at which two stages' boxes are rival readings of one lesion.
_FIRM = 0.9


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
    def read(self, picture: Array) -> list[Box]:
        """Every candidate in a `detector_picture`, likeliest first, in the pixels of the view."""
        pixels = torch.from_numpy(picture).permute(2, 0, 1).to(next(self.parameters()).device) / 255
        found = self([pixels])[0]
        edges = (found["boxes"].float() * SIZE / self.size).tolist()
        return [
            Box(BOX_CLASSES[label - 1], round(score, 3), (left, top), (right, bottom))
            for label, score, (left, top, right, bottom) in zip(
                found["labels"].tolist(), found["scores"].tolist(), edges, strict=True
            )
        ]


def detector_picture(view: View, size: int) -> Array:
    return cv2.resize(np.round(255 * enhance(view)).astype(np.uint8), (size, size), interpolation=cv2.INTER_AREA)


def detector_opinion(card: DetectorCard, candidates: Sequence[Box], view: View) -> Opinion:
    """No box is no sign of health, so the detector can add a finding but never clear an image."""
    candidates = [box for box in candidates if box.label in card.cuts]
    kept = [box for box in candidates if box.probability >= card.cuts[box.label]]
    lesions = _without_rivals([box for box in kept if box.label in LESIONS])
    best = {box.label: box for box in reversed(kept) if box.label not in LESIONS}
    scars = [box for box in kept if box.label == "laser"]
    shown = [*lesions, *scars, *(best[name] for name in ("plus", *_LANDMARKS) if name in best)]

    def highest(label: str) -> float | None:
        scores = [box.probability for box in candidates if box.label == label]
        return max(scores, default=0.0) if label in card.cuts else None

    plus, laser = not_assessed(Plus), not_assessed(Sign)
    if "plus" in best:
        least = Plus.PRE_PLUS if best["plus"].probability >= _FIRM else Plus.NORMAL
        plus = Grade(Plus.PLUS, at_least(least), card.basis)
    if "laser" in card.cuts:
        least_sign = Sign.PRESENT if any(box.probability >= _FIRM for box in scars) else Sign.ABSENT
        laser = Grade(Sign.PRESENT if scars else Sign.ABSENT, at_least(least_sign), card.basis)
    return Opinion(
        rop_probability=max((box.probability for box in lesions), default=None),
        suspicious=bool(lesions),
        stage=_stage(lesions, card.basis),
        plus=plus,
        plus_probability=highest("plus"),
        laser=laser,
        laser_probability=highest("laser"),
        boxes=tuple(in_source(box, view) for box in shown),
        disc=_circle(best["disc"]) if "disc" in best else None,
        fovea=_circle(best["fovea"]).centre if "fovea" in best else None,
    )


def in_source(box: Box, view: View) -> Box:
    return Box(box.label, box.probability, view.to_source(box.top_left), view.to_source(box.bottom_right))


def _without_rivals(lesions: Sequence[Box]) -> list[Box]:
    edges = torch.tensor([[*box.top_left, *box.bottom_right] for box in lesions]).float().reshape(-1, 4)
    return [lesions[at] for at in nms(edges, torch.tensor([box.probability for box in lesions]).float(), _SAME_LESION)]


def _stage(lesions: Sequence[Box], basis: Basis) -> Grade[Stage]:
    if not lesions:
        return not_assessed(Stage)
    stage = max((_STAGES[box.label] for box in lesions if box.label in _STAGES), default=None)
    if stage is None:
        return Grade(None, at_least(Stage.ONE), basis)
    firm = max(box.probability for box in lesions) >= _FIRM
    return Grade(stage, at_least(Stage(max(1, stage - 1)) if firm else Stage.NONE), basis)


def _circle(box: Box) -> Circle:
    (left, top), (right, bottom) = box.top_left, box.bottom_right
    return Circle(((left + right) / 2, (top + bottom) / 2), float(np.sqrt((right - left) * (bottom - top))) / 2)
