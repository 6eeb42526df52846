"""The second witness's eyes: a frozen, pretrained vision transformer that describes a whole view."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from rop_worker.errors import UserError
from rop_worker.grading import transfers
from rop_worker.grading.preprocess.view import Array, View
from rop_worker.grading.transformer import PATCH, Transformer

GRID = 28  # Patches across a view.
_ARCHITECTURES = {f"vit_{size}_patch14_dinov2" for size in ("small", "base", "large")}
_ALIGNMENT = 16  # A GPU's attention is fastest on a multiple of this many tokens.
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


@dataclass(frozen=True)
class Patches:
    pixels: Tensor  # A blank row for the class token, then one for each patch inside the field.
    inside: Array


class Backbone:
    def __init__(
        self, architecture: str, weights: Path, device: torch.device, dtype: torch.dtype = torch.float32
    ) -> None:
        if architecture not in _ARCHITECTURES:
            raise UserError(f"the model's backbone is a {architecture}, which this release cannot run")
        self._network = Transformer(load_file(weights), GRID, device, dtype)
        self._device, self._dtype = device, dtype

    def describe(self, view: View) -> Description:
        patches = self.stage(view)
        (result,) = self.run([patches])
        transfers.finish(self._device)
        return self.unstage(patches, result)

    def stage(self, view: View) -> Patches:
        """Patches outside the field are dropped: they cost time and would tell one camera from another."""
        side = GRID * PATCH
        picture = standardise(cv2.resize(enhance(view), (side, side), interpolation=cv2.INTER_AREA))
        inside = cv2.resize(view.field.astype(np.float32), (GRID, GRID), interpolation=cv2.INTER_AREA) > 0.5
        pixels = np.zeros((1 + inside.sum(), PATCH, PATCH * 3), np.float32)
        pixels[1:] = picture.reshape(GRID, PATCH, GRID, PATCH * 3).swapaxes(1, 2)[inside]
        return Patches(transfers.stage(pixels.reshape(len(pixels), -1), self._device, self._dtype), inside)

    @torch.inference_mode()
    def run(self, staged: Sequence[Patches]) -> list[Tensor]:
        """Views with fewer patches are padded, and the padding is masked."""
        counts = [len(patches.pixels) for patches in staged]
        length = counts[0] if len(staged) == 1 else -(-max(counts) // _ALIGNMENT) * _ALIGNMENT
        numbers = np.full((len(staged), length), -1)
        for row, patches, count in zip(numbers, staged, counts, strict=True):
            row[:count] = np.flatnonzero(np.append(True, patches.inside))
        places = transfers.stage(numbers, self._device, torch.int64).to(self._device, non_blocking=True)
        pixels = transfers.upload([patches.pixels for patches in staged], self._device, length)
        features = self._network(pixels, places.clamp(min=0), places >= 0 if min(counts) < length else None)
        return [tokens[:count] for tokens, count in zip(transfers.download(features), counts, strict=True)]

    @staticmethod
    def unstage(patches: Patches, result: Tensor) -> Description:
        features = transfers.unstage(result)
        return Description(features[0], features[1:], patches.inside)


def standardise(rgb: Array) -> Array:
    """Values of 0-1 as networks pretrained on ImageNet expect them."""
    return (rgb - _MEAN) / _STD


def enhance(view: View) -> Array:
    """The view at one exposure, with its broad colours muted and its fine detail raised; values 0-1."""
    field = view.field.view(np.uint8)
    exposure = sum(cv2.mean(view.illumination, field)) / 3 + 5
    enhanced = cv2.addWeighted(view.illumination, 0.25 / exposure, view.flat, 0.11, 0.25)
    return cv2.copyTo(enhanced.clip(0, 1, out=enhanced), field, np.full_like(enhanced, 0.5))
