"""The first witness: a small U-Net that draws the ridge, the vessels and the optic disc."""

from typing import Any

import numpy as np
import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from rop_worker.grading.results import MASKS
from rop_worker.grading.view import SIZE, Array, View

ENCODER = "mobilenetv3_large_100.ra_in1k"
CROP = 192  # The side of a training crop.
_STRIDE = 16
_WIDTHS = (16, 32, 48, 96)


def _conv(inputs: int, outputs: int, size: int = 3, dilation: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, size, padding=dilation * (size // 2), dilation=dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class LocalExcitation(nn.Module):
    """Squeeze-and-excitation that, on a whole view, averages over no more than a training crop's area.

    The stock block averages over all of its input, and a whole view's averages are unlike any crop's.
    """

    def __init__(self, block: Any, crop_size: int) -> None:
        super().__init__()
        self.conv_reduce, self.conv_expand = block.conv_reduce, block.conv_expand
        self._cell = crop_size // 6

    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            return x * self._gate(x.mean((2, 3), keepdim=True))
        cells = functional.avg_pool2d(x, self._cell, ceil_mode=True)
        local = functional.avg_pool2d(cells, 7, stride=1, padding=3, count_include_pad=False)
        return x * functional.interpolate(self._gate(local), size=x.shape[2:], mode="bilinear")

    def _gate(self, averages: Tensor) -> Tensor:
        return functional.hardsigmoid(self.conv_expand(self.conv_reduce(averages).relu()))


class Segmenter(nn.Module):
    """Flattened views in, one logit map per mask out, at half the resolution."""

    def __init__(self, *, pretrained: bool = False) -> None:
        super().__init__()
        encoder = timm.create_model(ENCODER, pretrained=pretrained)
        blocks: list[Any] = list(encoder.get_submodule("blocks").children())
        for stage, stride in ((2, 8), (4, 16)):
            for block in blocks[stage]:
                block.se = LocalExcitation(block.se, CROP // stride)
        stem = nn.Sequential(encoder.get_submodule("conv_stem"), encoder.get_submodule("bn1"), blocks[0])
        self.encoder = nn.ModuleList([stem, blocks[1], blocks[2], nn.Sequential(blocks[3], blocks[4])])
        self.context = nn.Sequential(_conv(112, _WIDTHS[3], dilation=2), _conv(_WIDTHS[3], _WIDTHS[3]))
        self.narrow = nn.ModuleList(nn.Conv2d(_WIDTHS[level + 1], _WIDTHS[level], 1) for level in range(3))
        self.skip = nn.ModuleList(nn.Conv2d(width, _WIDTHS[level], 1) for level, width in enumerate((16, 24, 40)))
        self.merge = nn.ModuleList(_conv(width, width) for width in _WIDTHS[:3])
        self.head = nn.Conv2d(_WIDTHS[0], len(MASKS), 3, padding=1)
        nn.init.constant_(self.head.get_parameter("bias"), -3.0)

    def forward(self, x: Tensor) -> Tensor:
        features = []
        for stage in self.encoder:
            x = stage(x)
            features.append(x)
        x = self.context(x)
        for level in (2, 1, 0):
            x = functional.interpolate(self.narrow[level](x), scale_factor=2, mode="bilinear")
            x = self.merge[level](x + self.skip[level](features[level]))
        return self.head(x)

    @torch.inference_mode()
    def segment(self, view: View) -> Array:
        """SIZE x SIZE x 3 probabilities, in the order of MASKS."""
        rows = np.flatnonzero(view.field.any(axis=1))
        top, bottom = rows[0] // _STRIDE * _STRIDE, (rows[-1] // _STRIDE + 1) * _STRIDE
        flat = torch.from_numpy(view.flat[None, top:bottom]).permute(0, 3, 1, 2).to(self.head.weight.device)
        logits = functional.interpolate(self(flat), scale_factor=2, mode="bilinear")
        probabilities = np.zeros((SIZE, SIZE, len(MASKS)), np.float32)
        probabilities[top:bottom] = logits.sigmoid()[0].permute(1, 2, 0).cpu().numpy()
        return probabilities * view.field[..., None]
