"""Random training crops for the segmenter, each with the pixels on which its masks are known."""

from collections.abc import Sequence

import cv2
import numpy as np

from rop_worker.grading.preprocess.view import SIZE, Array
from rop_worker.grading.results import MASKS
from rop_worker.grading.segmenter import CROP
from rop_worker.training.screen.samples import Sample

# What a crop is centred on, and how often. "normal" crops teach what is not a ridge.
_SHARES = {"ridge": 0.36, "vessels": 0.34, "disc": 0.14, "normal": 0.16}


class Crops:
    def __init__(self, samples: Sequence[Sample]) -> None:
        pools = {name: [sample for sample in samples if name in sample.row.masks] for name in MASKS}
        pools["normal"] = [sample for sample in samples if sample.row.labels.rop is False]
        self._pools = {name: pool for name, pool in pools.items() if pool}
        shares = np.array([_SHARES[name] for name in self._pools])
        self._shares = shares / shares.sum()

    def batch(self, size: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """Inputs, and at half their resolution the targets and where they are known; channels last."""
        # Evenly spaced draws keep every batch's mix close to the shares, which steadies the Dice loss.
        kinds = np.searchsorted(np.cumsum(self._shares), (np.arange(size) + rng.random()) / size)
        names = list(self._pools)
        crops = [self._crop(names[min(kind, len(names) - 1)], rng) for kind in kinds]
        inputs, targets, known = (np.stack(part) for part in zip(*crops, strict=True))
        return inputs, targets, known

    def _crop(self, kind: str, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        pool = self._pools[kind]
        sample = pool[rng.integers(len(pool))]
        flat, targets, known = sample.flat(), sample.targets(), sample.known()
        marked = np.argwhere(targets[::4, ::4, MASKS.index(kind)] > 127) if kind in MASKS else ()
        if len(marked) and rng.random() < 0.8:
            centre = marked[rng.integers(len(marked))][::-1] * 4 + rng.uniform(-0.33, 0.33, 2) * CROP
        else:
            centre = rng.uniform(0.12, 0.88, 2) * SIZE

        # Ridges run mostly upright in temporal views, but superior and inferior views turn them.
        angle = rng.uniform(0, 2 * np.pi) if rng.random() < 0.4 else rng.normal(0, 0.25)
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        linear = turn * rng.choice([-1, 1], 2) * np.exp(rng.uniform(-0.18, 0.18) + rng.uniform(-0.06, 0.06, 2))
        matrix = np.column_stack([linear, CROP / 2 - linear @ centre])
        inputs, targets, known = (cv2.warpAffine(layer, matrix, (CROP, CROP)) for layer in (flat, targets, known))
        targets, known = (
            cv2.resize(layer, (CROP // 2, CROP // 2), interpolation=cv2.INTER_AREA).astype(np.float32) / 255
            for layer in (targets, known)
        )
        return _vary_camera(inputs, rng), targets, known


def _vary_camera(flat: Array, rng: np.random.Generator) -> Array:
    inside = flat != 0
    mixing = (np.eye(3) + rng.normal(0, 0.1, (3, 3))) * np.exp(rng.uniform(-0.35, 0.35))
    flat = cv2.transform(flat, mixing)
    if rng.random() < 0.25:
        flat = cv2.GaussianBlur(flat, (0, 0), rng.uniform(0.5, 1.3))
    if rng.random() < 0.25:
        flat = flat + rng.standard_normal(flat.shape, dtype=np.float32) * np.float32(rng.uniform(0.03, 0.2))
    return flat * inside
