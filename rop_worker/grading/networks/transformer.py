"""DINOv2's vision transformer, on only those patches that lie inside the field."""

from collections.abc import Mapping
from typing import Any

import timm
import torch
from timm.layers.pos_embed import resample_abs_pos_embed
from torch import Tensor, nn
from torch.nn import functional

from rop_worker.grading.networks.inputs import standardise

WIDTH = 384
_PATCH = 14


class Transformer(nn.Module):
    """The first `depth` blocks of the pretrained `weights`, for `grid` patches across a view."""

    def __init__(self, weights: Mapping[str, Tensor], grid: int, depth: int) -> None:
        super().__init__()
        self.grid = grid
        self.has_fixed_shape = False  # If so, the patches outside the field are masked and not left out.
        with torch.device("meta"):
            self.vit: Any = timm.create_model("vit_small_patch14_dinov2", img_size=grid * _PATCH, depth=depth)
        wanted = {name: weights[name].to(torch.float32, copy=True) for name in self.vit.state_dict()}
        wanted["pos_embed"] = resample_abs_pos_embed(wanted["pos_embed"], [grid, grid])
        self.vit.load_state_dict(wanted, assign=True)

    def forward(self, enhanced: Tensor, field: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The class token, the grid of patch tokens row by row, and which of those are inside; the rest are zero.

        Patches outside the field cost time, and would tell one camera from another.
        """
        pictures = standardise(functional.interpolate(enhanced, self.grid * _PATCH, mode="bilinear", antialias=True))
        inside = functional.adaptive_avg_pool2d(field, self.grid).flatten(1) > 0.5
        numbers = torch.arange(self.grid**2, device=inside.device)
        places = torch.where(inside, numbers, numbers + self.grid**2).argsort(dim=1)  # Those inside come first.
        if not self.has_fixed_shape:
            places = places[:, : inside.sum(1).max().item()]
        present = inside.gather(1, places)
        places = places[..., None].expand(-1, -1, WIDTH)
        patches = self.vit.patch_embed(pictures) + self.vit.pos_embed[:, 1:]
        first = (self.vit.cls_token + self.vit.pos_embed[:, :1]).expand(len(patches), -1, -1)
        tokens = torch.cat([first, patches.gather(1, places)], dim=1)
        mask = None
        if self.has_fixed_shape or len(tokens) > 1:
            mask = functional.pad(present, (1, 0), value=True)[:, None, None]
        for block in self.vit.blocks:
            tokens = block(tokens, attn_mask=mask)
        tokens = self.vit.norm(tokens)
        # Each place takes its token back. Those outside take any, and are cleared.
        order = (inside.cumsum(1) - 1).clamp(min=0)
        rows = torch.arange(len(tokens), device=tokens.device)[:, None]
        return tokens[:, 0], tokens[:, 1:][rows, order] * inside[..., None], inside

    def tune_for_cpu(self) -> None:
        """Make it faster on a CPU. It can then be neither trained nor saved."""
        for parent in list(self.vit.blocks.modules()):
            for name, layer in list(parent.named_children()):
                if isinstance(layer, nn.Linear):
                    parent.register_module(name, _LinearByConvolution(layer))


class _LinearByConvolution(nn.Module):
    """The same product, by torch's convolution library, which on AMD processors takes half the time."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, tokens: Tensor) -> Tensor:
        row = tokens.contiguous()[:, None].permute(0, 3, 1, 2)
        # Dilation means nothing to a kernel of one pixel, but keeps torch from using its plain product.
        products = functional.conv2d(row, self.layer.weight[..., None, None], self.layer.bias, dilation=2)
        return products.permute(0, 2, 3, 1)[:, 0]
