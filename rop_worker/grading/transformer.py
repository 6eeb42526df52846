"""DINOv2's vision transformer, for inference on any subset of its patches. It reads timm's weights.

timm's own class takes whole pictures only, and importing timm doubles the time that a worker needs to start.
"""

import math
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from rop_worker.grading.bundle.folder import weights_under

PATCH = 14
_HEAD_WIDTH = 64
_EPSILON = 1e-6


class Transformer:
    """Products are in `dtype`. The sums that run from block to block, and their norms, keep full precision."""

    def __init__(self, weights: Mapping[str, Tensor], grid: int, device: torch.device, dtype: torch.dtype) -> None:
        self._embedding = weights["patch_embed.proj.weight"].permute(2, 3, 1, 0).flatten(0, 2).to(device, dtype)
        self._positions = _positions(weights, grid).to(device)
        depth = len({name.split(".")[1] for name in weights if name.startswith("blocks.")})
        self._blocks = [_Block(weights_under(f"blocks.{at}", weights), device, dtype) for at in range(depth)]
        self._norm = _Norm(weights_under("norm", weights), device, dtype)

    def __call__(self, patches: Tensor, places: Tensor, present: Tensor | None) -> Tensor:
        """Features for each token of a batch.

        `patches` has each token's pixels, and `places` its place in the grid, from 1. The class token is blank, at
        place 0. `present` is false for padding, which no token then attends to.
        """
        tokens = self._positions[places].add_(patches @ self._embedding)
        mask = None if present is None else present[:, None, None]
        for block in self._blocks:
            block.add_to(tokens, mask)
        return self._norm(tokens)


class _Block:
    def __init__(self, weights: Mapping[str, Tensor], device: torch.device, dtype: torch.dtype) -> None:
        self._norms = [_Norm(weights_under(name, weights), device, dtype) for name in ("norm1", "norm2")]
        self._split = _Linear(weights_under("attn.qkv", weights), device, dtype)
        self._join = _Linear(weights_under("attn.proj", weights), device, dtype, weights["ls1.gamma"])
        self._widen = _Linear(weights_under("mlp.fc1", weights), device, dtype)
        self._narrow = _Linear(weights_under("mlp.fc2", weights), device, dtype, weights["ls2.gamma"])

    def add_to(self, tokens: Tensor, mask: Tensor | None) -> None:
        heads = self._split(self._norms[0](tokens)).unflatten(2, (3, -1, _HEAD_WIDTH))
        queries, keys, values = heads.permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(queries, keys, values, mask)
        tokens += self._join(attended.transpose(1, 2).flatten(2))
        tokens += self._narrow(functional.gelu(self._widen(self._norms[1](tokens))))


class _Linear:
    """With the layer scale that follows it folded in, and stored input-major, which a CPU multiplies faster."""

    def __init__(
        self, weights: Mapping[str, Tensor], device: torch.device, dtype: torch.dtype, scale: Tensor | float = 1.0
    ) -> None:
        self._weight = weights["weight"].T.contiguous().mul_(scale).to(device, dtype)
        self._bias = (weights["bias"] * scale).to(device, dtype)

    def __call__(self, tokens: Tensor) -> Tensor:
        return torch.addmm(self._bias, tokens.flatten(0, 1), self._weight).unflatten(0, tokens.shape[:2])


class _Norm:
    def __init__(self, weights: Mapping[str, Tensor], device: torch.device, dtype: torch.dtype) -> None:
        self._weight, self._bias = (weights[name].to(device, copy=True) for name in ("weight", "bias"))
        self._dtype = dtype

    def __call__(self, tokens: Tensor) -> Tensor:
        return functional.layer_norm(tokens, self._weight.shape, self._weight, self._bias, _EPSILON).to(self._dtype)


def _positions(weights: Mapping[str, Tensor], grid: int) -> Tensor:
    """All that is added to a token at each place: its position, resampled to `grid`, and its constant part."""
    first, learnt = weights["pos_embed"][0, :1], weights["pos_embed"][:, 1:]
    square = learnt.unflatten(1, (math.isqrt(learnt.shape[1]), -1)).permute(0, 3, 1, 2)
    resampled = functional.interpolate(square, (grid, grid), mode="bicubic", antialias=True)[0].flatten(1).T
    return torch.cat([first + weights["cls_token"][0], resampled + weights["patch_embed.proj.bias"]])
