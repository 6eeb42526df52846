"""Linear read-outs of the backbone's description."""

from dataclasses import dataclass

import cv2
import numpy as np

from rop_clinical import Point
from rop_worker.grading.backbone import GRID, Description
from rop_worker.grading.preprocess.view import SIZE, Array

PATCH_CENTRES = (np.mgrid[:GRID, :GRID][::-1] + 0.5) * SIZE / GRID  # Columns, then rows.
_WORST_PATCHES = 12
_FOVEA_PEAK = 0.2


@dataclass(frozen=True)
class Heads:
    """Each linear head is its weights followed by its bias."""

    whole: Array  # Is this retina unlike normal?
    patch: Array  # Is this patch diseased?
    adult: Array
    fovea: Array
    prototypes: Array  # Unit vectors: what infant photographs look like.

    def whole_score(self, description: Description) -> float:
        return float(_apply(self.whole, description.extremes))

    def patch_score(self, description: Description) -> float:
        return float(np.sort(_apply(self.patch, description.patches))[-_WORST_PATCHES:].mean())

    def adult_score(self, description: Description) -> float:
        return float(_apply(self.adult, description.pooled))

    def novelty(self, description: Description) -> float:
        """The cosine distance to the nearest kind of infant photograph."""
        return float(1 - (self.prototypes @ unit(description.pooled)).max())

    def find_fovea(self, description: Description) -> Point | None:
        heat = np.zeros((GRID, GRID), np.float32)
        heat[description.inside] = _apply(self.fovea, description.patches)
        heat = np.asarray(cv2.GaussianBlur(heat, (0, 0), 1))
        if heat.max() < _FOVEA_PEAK:
            return None
        peak = PATCH_CENTRES.reshape(2, -1)[:, heat.argmax()]
        near = np.hypot(*(PATCH_CENTRES - peak[:, None, None])) < 60
        weights = np.clip(heat - 0.7 * heat.max(), 0, None) * near
        x, y = (PATCH_CENTRES * weights).sum(axis=(1, 2)) / weights.sum()
        return float(x), float(y)


def unit(vectors: Array) -> Array:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def _apply(head: Array, features: Array) -> Array:
    return features @ head[:-1] + head[-1]
