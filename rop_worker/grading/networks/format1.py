"""The networks of a format 1 bundle, behind the face of today's: a U-Net, and heads on the whole, frozen backbone."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
import torch
from scipy.special import expit, logit
from torch import Tensor, nn
from torch.nn import functional

from rop_worker.grading.bundle.card import Format1Card
from rop_worker.grading.bundle.folder import weights_under
from rop_worker.grading.measure.measurements import measure
from rop_worker.grading.measure.ridge import measure_ridge
from rop_worker.grading.measure.structures import Prediction, find_structures
from rop_worker.grading.networks.inputs import flatten
from rop_worker.grading.networks.transformer import WIDTH, Transformer
from rop_worker.grading.networks.unet import UNet
from rop_worker.grading.preprocess.view import Array, View
from rop_worker.grading.results import LABELLED_OUTPUTS, MASKS, PLUS_SCORE, OperatingPoint

_HEAD_OUTPUTS = ("rop", "stage-1", *LABELLED_OUTPUTS[1:], PLUS_SCORE)


class Format1Network(nn.Module):
    def __init__(
        self, card: Format1Card, transformer: Transformer, weights: Mapping[str, Tensor], point: OperatingPoint
    ) -> None:
        super().__init__()
        self.transformer, self.unet = transformer, UNet(len(MASKS))
        self.unet.load_state_dict(weights_under("segmenter", weights))
        stages: Any = self.unet.encoder
        for blocks, cell in ((stages[2], 4), (stages[3][1], 2)):
            for block in blocks:
                block.se = _LocalExcitation(block.se, cell)
        self._card, self._point = card, point
        self._linear = {name: head.numpy() for name, head in weights_under("heads", weights).items()}
        self._label_heads = {name: head.numpy() for name, head in weights_under("experts", weights).items()}

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """The maps' logits, and the transformer's results."""
        with torch.autocast(pixels.device.type, enabled=False):
            flat, enhanced = flatten(pixels)
        return self.unet(flat)[0], *self.transformer(enhanced, pixels[:, None, ..., 3].float())

    def interpret(self, view: View, results: Sequence[Array]) -> Prediction:
        """What its results for one view mean."""
        card, heads = self._card, self._linear
        maps, first, tokens, inside = results
        patches = tokens[inside > 0]
        heat = (_apply(heads["fovea"], tokens) * inside).reshape(self.transformer.grid, -1)
        heat = cv2.resize(cv2.GaussianBlur(heat, (0, 0), 1), maps.shape[1:], interpolation=cv2.INTER_CUBIC)
        structures = find_structures(view, np.stack([*maps, logit(np.clip(1.5 * heat, 0.01, 0.99))]))

        pooled = np.concatenate([first, patches.mean(axis=0)])
        whole = _apply(heads["whole"], np.concatenate([pooled, patches.max(axis=0), patches.min(axis=0)]))
        worst_patches = np.sort(_apply(heads["patch"], patches))[-12:].mean()
        ridge = np.log1p(np.square(expit(maps[0]) * view.field[::2, ::2]).sum() / 5)
        novelty = 1 - (heads["prototypes"] @ pooled).max() / np.linalg.norm(pooled)
        rop = _apply(np.array(card.rop_rule), np.array([whole, worst_patches, ridge]))
        look = measure_ridge(view, structures.ridge) if structures.ridge.any() else None
        stage = _apply(np.array(card.stage_rule), np.array(look)) if look else 0
        unlike = (whole - card.whole_above[self._point], ridge - card.clear_ridge_above, rop - logit(0.85))
        logits = {
            "rop": rop,
            "stage-2": stage - card.stage_cuts[0],
            "stage-3": stage - card.stage_cuts[1],
            "unfamiliar": max(*unlike, novelty - card.unfamiliar_above),
            "foreign": 1000 * max(_apply(heads["adult"], pooled), novelty - 1.2 * card.foreign_above),
        }
        prediction = Prediction({name: float(value) for name, value in logits.items()}, structures)
        if not card.learnt:
            return prediction
        learnt = dict(zip(_HEAD_OUTPUTS, self._read_labels(view, prediction, first, patches), strict=True))
        return replace(prediction, logits={**prediction.logits, **{name: learnt[name] for name in card.learnt}})

    def _read_labels(self, view: View, prediction: Prediction, first: Array, patches: Array) -> list[float]:
        measured = measure(view, prediction)
        vessels = measured.vessels
        signs = [(vessels.log_tortuosity + 1.3) / 0.2, (vessels.log_calibre + 3.4) / 0.2, 1] if vessels else [0, 0, 0]
        measures = torch.tensor([*signs, 2 * measured.quality.usable - 1]).float().clamp(-6, 6)

        def layer(name: str) -> tuple[Tensor, Tensor]:
            weight, bias = (torch.from_numpy(self._label_heads[f"{name}.{part}"]) for part in ("weight", "bias"))
            return weight, bias

        def read(features: Array, norm: str, linear: str) -> Tensor:
            normalised = functional.layer_norm(torch.from_numpy(features), [WIDTH], *layer(norm))
            return functional.gelu(functional.linear(normalised, *layer(linear)))

        readings = read(patches, "patch.0", "patch.1")
        parts = [readings.topk(6, dim=0).values.mean(0), 3 * readings.mean(0), read(first, "whole.0", "whole.2")]
        parts.append(functional.gelu(functional.linear(measures, *layer("measure.0"))))
        return functional.linear(torch.cat(parts), *layer("decide.1")).tolist()


class _LocalExcitation(nn.Module):
    """Squeeze-and-excitation over no more than the area of the crops that this U-Net trained on."""

    def __init__(self, stock: Any, cell: int) -> None:
        super().__init__()
        self.gate, self._cell = nn.Sequential(stock.conv_reduce, nn.ReLU(), stock.conv_expand, stock.gate), cell

    def forward(self, x: Tensor) -> Tensor:
        local = functional.avg_pool2d(functional.avg_pool2d(x, self._cell), 7, 1, 3, count_include_pad=False)
        return x * functional.interpolate(self.gate(local), size=x.shape[2:], mode="bilinear")


def _apply(rule: Array, features: Array) -> Array:
    return features @ rule[:-1] + rule[-1]
