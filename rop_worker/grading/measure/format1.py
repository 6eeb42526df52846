"""Reads the outputs of a format 1 bundle's network with that bundle's heads, to give what today's network gives."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import isqrt

import cv2
import numpy as np
from scipy.special import expit, logit, ndtr

from rop_worker.grading.bundle.card import Format1Card
from rop_worker.grading.bundle.folder import weights_under
from rop_worker.grading.measure.measurements import measure
from rop_worker.grading.measure.ridge import measure_ridge
from rop_worker.grading.measure.structures import NetworkOutput, find_structures
from rop_worker.grading.preprocess.view import Array, View
from rop_worker.grading.results import LABELLED_OUTPUTS, PLUS_SCORE, OperatingPoint

_HEAD_OUTPUTS = ("rop", "stage-1", *LABELLED_OUTPUTS[1:], PLUS_SCORE)
_NORM_EPSILON = 1e-5


class Format1Heads:
    """The linear heads that every format 1 bundle has, and those that some learnt from a site's labels."""

    def __init__(self, card: Format1Card, weights: Mapping[str, Array], point: OperatingPoint) -> None:
        self._card = card
        self._point = point
        self._linear = weights_under("heads", weights)
        self._label_heads = weights_under("experts", weights)

    def interpret(self, view: View, results: Sequence[Array]) -> NetworkOutput:
        """What the network's outputs for one view mean."""
        card, heads = self._card, self._linear
        maps, first, tokens, inside = results
        patches = tokens[inside > 0]
        heat = (_apply(heads["fovea"], tokens) * inside).reshape(isqrt(len(tokens)), -1)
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
        prediction = NetworkOutput({name: float(value) for name, value in logits.items()}, structures)
        if not card.learnt:
            return prediction
        learnt = dict(zip(_HEAD_OUTPUTS, self._read_labels(view, prediction, first, patches), strict=True))
        return replace(prediction, logits={**prediction.logits, **{name: learnt[name] for name in card.learnt}})

    def _read_labels(self, view: View, prediction: NetworkOutput, first: Array, patches: Array) -> list[float]:
        measured = measure(view, prediction)
        vessels = measured.vessels
        signs = [(vessels.log_tortuosity + 1.3) / 0.2, (vessels.log_calibre + 3.4) / 0.2, 1] if vessels else [0, 0, 0]
        measures = np.clip([*signs, 2 * measured.quality.usable - 1], -6, 6)

        readings = _gelu(self._layer("patch.1", self._normalised("patch.0", patches)))
        parts = [
            np.sort(readings, axis=0)[-6:].mean(axis=0),
            3 * readings.mean(axis=0),
            _gelu(self._layer("whole.2", self._normalised("whole.0", first))),
            _gelu(self._layer("measure.0", measures)),
        ]
        return self._layer("decide.1", np.concatenate(parts)).tolist()

    def _layer(self, name: str, features: Array) -> Array:
        return features @ self._label_heads[f"{name}.weight"].T + self._label_heads[f"{name}.bias"]

    def _normalised(self, name: str, features: Array) -> Array:
        centred = features - features.mean(axis=-1, keepdims=True)
        standardised = centred / np.sqrt(features.var(axis=-1, keepdims=True) + _NORM_EPSILON)
        return standardised * self._label_heads[f"{name}.weight"] + self._label_heads[f"{name}.bias"]


def _gelu(features: Array) -> Array:
    return features * ndtr(features)


def _apply(rule: Array, features: Array) -> Array:
    return features @ rule[:-1] + rule[-1]
