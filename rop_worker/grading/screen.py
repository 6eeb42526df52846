"""The networks that every bundle has: the segmenter, the backbone and its linear heads."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

from rop_worker.grading import transfers
from rop_worker.grading.backbone import Backbone, Description, Patches
from rop_worker.grading.batching import Batcher
from rop_worker.grading.bundle.card import Card
from rop_worker.grading.bundle.fetch import backbone_path
from rop_worker.grading.bundle.folder import weights_under
from rop_worker.grading.folding import fold
from rop_worker.grading.heads import Heads
from rop_worker.grading.preprocess.view import View
from rop_worker.grading.segmenter import Segmenter
from rop_worker.grading.structures import Structures, find_structures

GPU_BATCH = 64

Staged = tuple[Tensor, Patches]  # For the segmenter, and for the backbone.


class Screen:
    """Any number of threads may `look` at once. On a GPU their views share batches, in half precision."""

    def __init__(
        self,
        card: Card,
        folder: Path | None,
        weights: Mapping[str, Tensor],
        device: torch.device,
        batch_size: int | None = None,
    ) -> None:
        on_gpu = device.type == "cuda"
        dtype = torch.float16 if on_gpu else torch.float32
        self._device = device
        self._backbone = Backbone(card.backbone.architecture, backbone_path(card.backbone, folder), device, dtype)
        self._segmenter = Segmenter()
        self._segmenter.load_state_dict(weights_under("segmenter", weights))
        fold(self._segmenter)
        self._segmenter.to(device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.heads = Heads(**{name: head.numpy() for name, head in weights_under("heads", weights).items()})
        transfers.finish(device)  # Batches run on other streams, which would not wait for the weights.
        if on_gpu:
            torch.backends.cuda.enable_cudnn_sdp(False)  # It compiles anew for each size of batch and field.
        self.batcher = Batcher(self._run, batch_size or GPU_BATCH, device) if on_gpu or batch_size else None

    def look(self, view: View) -> tuple[Structures, Description]:
        staged = self.stage(view)
        probabilities, features = self.batcher.submit(staged).result() if self.batcher else self._run([staged])[0]
        return find_structures(Segmenter.unstage(view, probabilities)), Backbone.unstage(staged[1], features)

    def stage(self, view: View) -> Staged:
        return self._segmenter.stage(view), self._backbone.stage(view)

    def _run(self, batch: Sequence[Staged]) -> list[tuple[Tensor, Tensor]]:
        probabilities = self._segmenter.run([rows for rows, _ in batch])
        features = self._backbone.run([patches for _, patches in batch])
        transfers.finish(self._device)
        return list(zip(probabilities, features, strict=True))
