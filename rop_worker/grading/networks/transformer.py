"""DINOv2's vision transformer, on only those patches that lie inside the field."""

from collections.abc import Mapping
from typing import Any

import timm
import torch
from timm.layers.pos_embed import resample_abs_pos_embed
from torch import Tensor, nn
from torch.nn import functional

from rop_worker.grading.networks.inputs import standardise
from rop_worker.grading.networks.shape import BACKBONE_ARCHITECTURE, PATCH_SIZE, TOKEN_WIDTH


class Transformer(nn.Module):
    """The first `depth` blocks of the pretrained `weights`, for `grid` patches across a view."""

    def __init__(self, weights: Mapping[str, Tensor], grid: int, depth: int) -> None:
        super().__init__()
        self.grid = grid
        self.has_fixed_shape = False  # If so, the patches outside the field are masked and not left out.
        with torch.device("meta"):
            self.vit: Any = timm.create_model(BACKBONE_ARCHITECTURE, img_size=grid * PATCH_SIZE, depth=depth)
        wanted = {name: weights[name].to(torch.float32, copy=True) for name in self.vit.state_dict()}
        wanted["pos_embed"] = resample_abs_pos_embed(wanted["pos_embed"], [grid, grid])
        self.vit.load_state_dict(wanted, assign=True)

    def forward(self, enhanced: Tensor, field: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the class token, the grid of patch tokens row by row, and which patches lie inside the field.

        The tokens of the others are zero. Those patches would cost time, and tell one camera from another.
        """
        pictures = functional.interpolate(enhanced, self.grid * PATCH_SIZE, mode="bilinear", antialias=True)
        is_inside = functional.adaptive_avg_pool2d(field, self.grid).flatten(1) > 0.5
        places = self._places_to_read(is_inside)
        patches = self.vit.patch_embed(standardise(pictures)) + self.vit.pos_embed[:, 1:]
        class_token = (self.vit.cls_token + self.vit.pos_embed[:, :1]).expand(len(patches), -1, -1)
        patch_tokens = patches.gather(1, places[..., None].expand(-1, -1, TOKEN_WIDTH))
        tokens = torch.cat([class_token, patch_tokens], dim=1)

        mask = None
        if self.has_fixed_shape or len(tokens) > 1:
            mask = functional.pad(is_inside.gather(1, places), (1, 0), value=True)[:, None, None]
        for block in self.vit.blocks:
            tokens = block(tokens, attn_mask=mask)
        tokens = self.vit.norm(tokens)

        # Each place in the grid takes its token back. Those outside the field take any, and are then cleared.
        order = (is_inside.cumsum(1) - 1).clamp(min=0)
        views = torch.arange(len(tokens), device=tokens.device)[:, None]
        in_grid = tokens[:, 1:][views, order] * is_inside[..., None]
        return tokens[:, 0], in_grid, is_inside

    def _places_to_read(self, is_inside: Tensor) -> Tensor:
        """Return the numbers of each view's patches: those inside the field, and then others as the batch's padding."""
        numbers = torch.arange(self.grid**2, device=is_inside.device)
        places = torch.where(is_inside, numbers, numbers + self.grid**2).argsort(dim=1)
        if self.has_fixed_shape:
            return places
        return places[:, : is_inside.sum(1).max().item()]

    def tune_for_cpu(self) -> None:
        """Make it faster on a CPU. It can then be neither trained nor saved."""
        for parent in list(self.vit.blocks.modules()):
            for name, layer in list(parent.named_children()):
                if isinstance(layer, nn.Linear):
                    parent.register_module(name, _LinearByConvolution(layer))


class _LinearByConvolution(nn.Module):
    """A linear layer that is computed as a convolution, which on AMD processors takes half the time."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, tokens: Tensor) -> Tensor:
        """Return what the linear layer would."""
        row = tokens.contiguous()[:, None].permute(0, 3, 1, 2)
        # Dilation means nothing to a kernel of one pixel, but keeps torch from using its plain product.
        products = functional.conv2d(row, self.layer.weight[..., None, None], self.layer.bias, dilation=2)
        return products.permute(0, 2, 3, 1)[:, 0]
