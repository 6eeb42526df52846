"""The second witness's eyes: a frozen, pretrained vision transformer that describes a whole view."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import timm
import torch
from safetensors.torch import load_file
from timm.layers.pos_embed import resample_abs_pos_embed

from rop_worker.grading.view import Array, View

GRID = 28  # Patches across a view.
_PATCH = 14
_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_STD = np.array([0.229, 0.224, 0.225], np.float32)


@dataclass(frozen=True)
class Description:
    whole: Array  # The class token.
    patches: Array  # One row for each patch inside the field.
    inside: Array  # GRID x GRID booleans: where those patches lie.

    @property
    def pooled(self) -> Array:
        return np.concatenate([self.whole, self.patches.mean(axis=0)])

    @property
    def extremes(self) -> Array:
        """`pooled` and each feature's extremes over the patches, in which a small lesion still shows."""
        return np.concatenate([self.pooled, self.patches.max(axis=0), self.patches.min(axis=0)])


class Backbone:
    def __init__(self, architecture: str, weights: Path, device: torch.device) -> None:
        with torch.device("meta"):
            network: Any = timm.create_model(architecture)
        network.load_state_dict(load_file(weights), assign=True)
        self._network = network.eval().requires_grad_(False).to(device)
        self._positions = resample_abs_pos_embed(network.pos_embed, [GRID, GRID])
        self._device = device

    @torch.inference_mode()
    def describe(self, view: View) -> Description:
        """Patches outside the field are dropped: they cost time and would tell one camera from another."""
        side = GRID * _PATCH
        pixels = standardise(cv2.resize(enhance(view), (side, side), interpolation=cv2.INTER_AREA))
        inside = cv2.resize(view.field.astype(np.float32), (GRID, GRID), interpolation=cv2.INTER_AREA) > 0.5
        network = self._network
        image = torch.from_numpy(pixels).permute(2, 0, 1)[None].to(self._device)
        tokens = torch.cat([network.cls_token, network.patch_embed.proj(image).flatten(2).mT], dim=1) + self._positions
        kept = torch.from_numpy(np.append(True, inside)).to(self._device)
        features = network.norm(network.blocks(tokens[:, kept]))[0].cpu().numpy()
        return Description(features[0], features[1:], inside)


def standardise(rgb: Array) -> Array:
    """Values of 0-1 as networks pretrained on ImageNet expect them."""
    return (rgb - _MEAN) / _STD


def enhance(view: View) -> Array:
    """The view at one exposure, with its broad colours muted and its fine detail raised; values 0-1."""
    colours = view.illumination / (view.illumination[view.field].mean() + 5) * 0.5
    return np.clip(np.where(view.field[..., None], 0.25 + 0.5 * colours + 0.11 * view.flat, 0.5), 0, 1)
