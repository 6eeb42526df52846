"""What grading is timed against: the forward passes of the published system's two networks (Tong et al.)."""

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import nn
from torchvision.models import resnet101
from torchvision.models.detection import fasterrcnn_resnet50_fpn

from rop_worker.grading.cores import usable_cores

PROPOSALS = 1000


class PublishedNetworks:
    """ResNet-101 at 224 pixels and Faster R-CNN ResNet-50 FPN at 640x480, eager, and in half precision on a GPU.

    The photograph is prepared once, so a call is the two forward passes and nothing else. The weights are random,
    which costs the same time as long as the detector's second stage gets its usual number of proposals.
    """

    def __init__(self, rgb: NDArray[np.uint8], device: str = "cpu") -> None:
        self._small, self._large = (
            torch.from_numpy(np.array(Image.fromarray(rgb).resize(size))).permute(2, 0, 1).contiguous() / 255
            for size in ((224, 224), (640, 480))
        )
        torch.manual_seed(0)
        self._classifier = resnet101(num_classes=4)
        self._detector = fasterrcnn_resnet50_fpn(weights_backbone=None, num_classes=10, min_size=480, max_size=640)
        self._settle(self._classifier, self._small)
        self._settle(self._detector.backbone, self._detector.transform.normalize(self._large))
        self._classifier.eval().to(device)
        self._detector.eval().to(device)
        self._small = self._small.to(device)
        self._large = self._large.to(device)

        proposals: list[int] = []
        with self._detector.roi_heads.box_head.register_forward_pre_hook(lambda _, x: proposals.append(len(x[0]))):
            self()
        if proposals != [PROPOSALS] and device == "cpu":
            raise RuntimeError(f"the detector read {proposals} proposals, not {PROPOSALS}")

    @torch.inference_mode()
    def __call__(self, *, batch: int = 1, threads: int | None = None) -> None:
        """Pass so many copies of the photograph through both, by default on every usable core."""
        torch.set_num_threads(threads or usable_cores())
        with torch.autocast("cuda", enabled=self._small.is_cuda):
            self._classifier(torch.stack([self._small] * batch))
            self._detector([self._large] * batch)
        if self._small.is_cuda:
            torch.cuda.synchronize()

    @staticmethod
    @torch.no_grad()
    def _settle(network: nn.Module, picture: torch.Tensor) -> None:
        """Fit the normalisation to the picture. Otherwise random activations explode, and few boxes survive."""
        for layer in network.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.momentum = 1.0
        network.train()(picture[None])
