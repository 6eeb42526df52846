"""The networks that every bundle has: the segmenter, the backbone and its linear heads."""

from collections.abc import Mapping
from pathlib import Path

import torch

from rop_worker.grading.backbone import Backbone, Description
from rop_worker.grading.bundle import weights_under
from rop_worker.grading.card import Card
from rop_worker.grading.fetch import backbone_path
from rop_worker.grading.heads import Heads
from rop_worker.grading.segmenter import Segmenter
from rop_worker.grading.structures import Structures, find_structures
from rop_worker.grading.view import View


class Screen:
    def __init__(
        self, card: Card, folder: Path | None, weights: Mapping[str, torch.Tensor], device: torch.device
    ) -> None:
        self._backbone = Backbone(card.backbone.architecture, backbone_path(card.backbone, folder), device)
        self._segmenter = Segmenter().eval()
        self._segmenter.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._segmenter.load_state_dict(weights_under("segmenter", weights))
        self.heads = Heads(**{name: head.numpy() for name, head in weights_under("heads", weights).items()})

    def look(self, view: View) -> tuple[Structures, Description]:
        return find_structures(self._segmenter.segment(view)), self._backbone.describe(view)
