"""The grading network. One pass over a view draws its maps and gives one logit for each finding."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from rop_worker.grading.networks import unet
from rop_worker.grading.networks.inputs import flatten, resize, to_array
from rop_worker.grading.networks.transformer import WIDTH, Transformer
from rop_worker.grading.preprocess.view import Array
from rop_worker.grading.results import MAPS, OUTPUTS

_CELLS, _FEATURES, _CONTEXT = 32, 192, 112


class Network(nn.Module):
    """A transformer reads the whole view, and a U-Net its fine detail. The outputs pool what both saw."""

    def __init__(self, transformer: Transformer, frozen: int, mobilenet: Mapping[str, Tensor] | None = None) -> None:
        super().__init__()
        self.transformer = transformer.requires_grad_(False)
        transformer.vit.blocks[frozen:].requires_grad_(True)
        self.unet = unet.UNet(len(MAPS), mobilenet)
        self.from_tokens = nn.Linear(WIDTH, _CONTEXT + _FEATURES)
        self.from_unet = nn.Conv2d(sum(unet.WIDTHS[1:]), _FEATURES, 1)
        self.dropout = nn.Dropout(0.2)
        self.head = nn.Linear(3 * _FEATURES + 1, len(OUTPUTS))

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """The logits of MAPS, at half the resolution, and of OUTPUTS, for a batch of `pixels_of`."""
        with torch.autocast(pixels.device.type, enabled=False):
            flat, enhanced = flatten(pixels)
        field = pixels[:, None, ..., 3].float()
        _, tokens, _ = self.transformer(enhanced, field)
        grid = self.from_tokens(tokens).unflatten(1, (self.transformer.grid, -1)).permute(0, 3, 1, 2)
        context, broad = resize(grid, _CELLS).split([_CONTEXT, _FEATURES], dim=1)
        maps, decoded = self.unet(flat.contiguous(memory_format=torch.channels_last), context)

        fine = self.from_unet(torch.cat([_to_cells(features) for features in decoded[:3]], dim=1))
        inside = _to_cells(field)
        cells = functional.gelu(broad + fine).float() * inside
        ridge = _to_cells(maps[:, :1].detach().float().sigmoid())
        extent = ridge.sum((2, 3))
        pooled = [
            cells.sum((2, 3)) / inside.sum((2, 3)),
            cells.amax((2, 3)) / 2,
            (cells * ridge).sum((2, 3)) / (extent + 0.5),
        ]
        with torch.autocast(pixels.device.type, enabled=False):
            return maps, self.head(torch.cat([self.dropout(torch.cat(pooled, dim=1)), extent.log1p()], dim=1))

    @torch.inference_mode()
    def run(self, pixels: Array) -> list[Array]:
        """Return the maps and the logits of one view's pixels, in full precision."""
        results = self(torch.from_numpy(pixels)[None].to(self.head.weight.device))
        return [to_array(result[0]) for result in results]


def _to_cells(maps: Tensor) -> Tensor:
    return functional.avg_pool2d(maps, maps.shape[-1] // _CELLS)
