"""The grading network. One pass over a view draws its maps and gives one logit for each finding."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from rop_worker.grading.networks.inputs import field_of, flatten, resize, to_array
from rop_worker.grading.networks.shape import (
    CELL_WIDTH,
    CELLS_ACROSS,
    DECODER_WIDTHS,
    ENCODER_WIDTHS,
    RIDGE_MAP,
    TOKEN_WIDTH,
)
from rop_worker.grading.networks.transformer import Transformer
from rop_worker.grading.networks.unet import UNet
from rop_worker.grading.preprocess.view import Array
from rop_worker.grading.results import MAPS, OUTPUTS

_CONTEXT_WIDTH = ENCODER_WIDTHS[-1]  # What the transformer adds to the U-Net's coarsest features.


class Network(nn.Module):
    """A transformer reads the whole view, and a U-Net its fine detail. The outputs pool what both saw."""

    def __init__(self, transformer: Transformer, frozen: int, mobilenet: Mapping[str, Tensor] | None = None) -> None:
        super().__init__()
        self.transformer = transformer.requires_grad_(False)
        transformer.vit.blocks[frozen:].requires_grad_(True)
        self.unet = UNet(len(MAPS), mobilenet)
        self.from_tokens = nn.Linear(TOKEN_WIDTH, _CONTEXT_WIDTH + CELL_WIDTH)
        self.from_unet = nn.Conv2d(sum(DECODER_WIDTHS[1:]), CELL_WIDTH, 1)
        self.dropout = nn.Dropout(0.2)
        self.head = nn.Linear(3 * CELL_WIDTH + 1, len(OUTPUTS))  # It reads three poolings and the ridge's extent.

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits of MAPS, at half the resolution, and those of OUTPUTS, for a batch of `pixels_of`."""
        with torch.autocast(pixels.device.type, enabled=False):
            flat, enhanced = flatten(pixels)
        field = field_of(pixels)
        _, tokens, _ = self.transformer(enhanced, field)
        grid = self.from_tokens(tokens).unflatten(1, (self.transformer.grid, -1)).permute(0, 3, 1, 2)
        context, broad = resize(grid, CELLS_ACROSS).split([_CONTEXT_WIDTH, CELL_WIDTH], dim=1)
        maps, decoded = self.unet(flat.contiguous(memory_format=torch.channels_last), context)

        all_but_the_finest = decoded[:-1]
        fine = self.from_unet(torch.cat([_to_cells(features) for features in all_but_the_finest], dim=1))
        inside = _to_cells(field)
        cells = functional.gelu(broad + fine).float() * inside
        ridge = _to_cells(maps[:, RIDGE_MAP : RIDGE_MAP + 1].detach().float().sigmoid())
        ridge_extent = ridge.sum((2, 3))
        mean_of_field = cells.sum((2, 3)) / inside.sum((2, 3))
        highest = cells.amax((2, 3)) / 2
        mean_of_ridge = (cells * ridge).sum((2, 3)) / (ridge_extent + 0.5)
        with torch.autocast(pixels.device.type, enabled=False):
            pooled = self.dropout(torch.cat([mean_of_field, highest, mean_of_ridge], dim=1))
            return maps, self.head(torch.cat([pooled, ridge_extent.log1p()], dim=1))

    @torch.inference_mode()
    def run(self, pixels: Array) -> list[Array]:
        """Return the maps and the logits of one view's pixels, in full precision."""
        results = self(torch.from_numpy(pixels)[None].to(self.head.weight.device))
        return [to_array(result[0]) for result in results]


def _to_cells(maps: Tensor) -> Tensor:
    return functional.avg_pool2d(maps, maps.shape[-1] // CELLS_ACROSS)
