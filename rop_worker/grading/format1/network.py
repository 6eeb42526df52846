"""The networks of a format 1 bundle: a U-Net beside the whole, frozen backbone. `heads` reads its results."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from rop_worker.grading.bundle.folder import weights_under
from rop_worker.grading.networks.inputs import field_of, flatten
from rop_worker.grading.networks.transformer import Transformer
from rop_worker.grading.networks.unet import UNet
from rop_worker.grading.results import MASKS

HEAD_PREFIXES = ("heads.", "experts.")  # The weights with these names are not the network's, but those of its heads.


class Format1Network(nn.Module):
    """A U-Net that draws MASKS, and a transformer that describes the view to the heads."""

    def __init__(self, transformer: Transformer, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.transformer = transformer
        self.unet = UNet(len(MASKS))
        self.unet.load_state_dict(weights_under("segmenter", weights))
        stages: Any = self.unet.encoder
        for block in stages[2]:
            block.se = _LocalExcitation(block.se, cell=4)
        for block in stages[3][1]:
            block.se = _LocalExcitation(block.se, cell=2)

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """Return the maps' logits, and then the transformer's three results."""
        with torch.autocast(pixels.device.type, enabled=False):
            flat, enhanced = flatten(pixels)
        maps, _ = self.unet(flat)
        return maps, *self.transformer(enhanced, field_of(pixels))


class _LocalExcitation(nn.Module):
    """Squeeze-and-excitation over no more than the area of the crops that this U-Net trained on."""

    def __init__(self, stock: Any, cell: int) -> None:
        super().__init__()
        self.gate = nn.Sequential(stock.conv_reduce, nn.ReLU(), stock.conv_expand, stock.gate)
        self._cell = cell

    def forward(self, features: Tensor) -> Tensor:
        """Return the features, each scaled by a gate on the mean of its neighbourhood."""
        cells = functional.avg_pool2d(features, self._cell)
        local = functional.avg_pool2d(cells, kernel_size=7, stride=1, padding=3, count_include_pad=False)
        return features * functional.interpolate(self.gate(local), size=features.shape[2:], mode="bilinear")
