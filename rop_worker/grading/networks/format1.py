"""The networks of a format 1 bundle: a U-Net beside the whole, frozen backbone. `measure.format1` has its heads."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from rop_worker.grading.bundle.folder import weights_under
from rop_worker.grading.networks.inputs import flatten
from rop_worker.grading.networks.transformer import Transformer
from rop_worker.grading.networks.unet import UNet
from rop_worker.grading.results import MASKS


class Format1Network(nn.Module):
    def __init__(self, transformer: Transformer, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.transformer, self.unet = transformer, UNet(len(MASKS))
        self.unet.load_state_dict(weights_under("segmenter", weights))
        stages: Any = self.unet.encoder
        for blocks, cell in ((stages[2], 4), (stages[3][1], 2)):
            for block in blocks:
                block.se = _LocalExcitation(block.se, cell)

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """The maps' logits, and the transformer's results."""
        with torch.autocast(pixels.device.type, enabled=False):
            flat, enhanced = flatten(pixels)
        return self.unet(flat)[0], *self.transformer(enhanced, pixels[:, None, ..., 3].float())


class _LocalExcitation(nn.Module):
    """Squeeze-and-excitation over no more than the area of the crops that this U-Net trained on."""

    def __init__(self, stock: Any, cell: int) -> None:
        super().__init__()
        self.gate, self._cell = nn.Sequential(stock.conv_reduce, nn.ReLU(), stock.conv_expand, stock.gate), cell

    def forward(self, x: Tensor) -> Tensor:
        local = functional.avg_pool2d(functional.avg_pool2d(x, self._cell), 7, 1, 3, count_include_pad=False)
        return x * functional.interpolate(self.gate(local), size=x.shape[2:], mode="bilinear")
