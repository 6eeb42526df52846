"""Reads the results of a format 1 bundle's network with that bundle's heads, to give what today's network gives.

The numbers here are those that the first release had in its code. The bundle's weights were fitted with them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import isqrt

import cv2
import numpy as np
from scipy.special import expit, logit, ndtr

from rop_clinical import ImageFindings
from rop_worker.grading.bundle.card import Card, Format1Card
from rop_worker.grading.bundle.folder import weights_under
from rop_worker.grading.format1.added_grades import with_added_grades, with_disputed_plus
from rop_worker.grading.format1.ridge import measure_ridge
from rop_worker.grading.measure.measurements import Measurements, measure
from rop_worker.grading.measure.structures import NetworkOutput, find_structures
from rop_worker.grading.networks.shape import MAP_STRIDE, RIDGE_MAP
from rop_worker.grading.preprocess.view import Array, View
from rop_worker.grading.results import LABELLED_OUTPUTS, PLUS_SCORE, OperatingPoint

_LABEL_OUTPUTS = ("rop", "stage-1", *LABELLED_OUTPUTS[1:], PLUS_SCORE)
_NORM_EPSILON = 1e-5
_STRONG_ROP = 0.85  # From this probability of the screen's, no label head can call a view normal.


@dataclass(frozen=True)
class _WithLabelHeads(NetworkOutput):
    """What the networks say of one view, in a bundle that has label heads."""

    label_logits: Mapping[str, float]


class Format1Heads:
    """The linear heads that every format 1 bundle has, and those that some learnt from a site's labels."""

    def __init__(self, card: Card, weights: Mapping[str, Array], point: OperatingPoint) -> None:
        assert isinstance(card.network, Format1Card)
        self._card = card.network
        self._site_point = card.site_point
        self._plus_cut_offs = card.thresholds.vascular.cut_offs
        self._point = point
        self._linear = weights_under("heads", weights)
        self._label_heads = weights_under("experts", weights)

    def interpret(self, view: View, results: Sequence[Array]) -> NetworkOutput:
        """Return the logits and structures that the network's results for one view give."""
        maps, class_token, tokens, is_inside = results
        patches = tokens[is_inside > 0]
        fovea_map = self._fovea_map(tokens, is_inside, maps.shape[1:])
        structures = find_structures(view, np.stack([*maps, fovea_map]))
        logits = self._screen_logits(view, maps[RIDGE_MAP], class_token, patches)
        logits |= self._stage_logits(view, structures.ridge)
        prediction = NetworkOutput(logits, structures)
        if not self._label_heads:
            return prediction

        label_logits = self._label_logits(measure(view, prediction), class_token, patches)
        learnt = {name: label_logits[name] for name in self._card.learnt}
        return _WithLabelHeads(logits | learnt, structures, label_logits)

    def with_added_grades(self, findings: ImageFindings, prediction: NetworkOutput) -> ImageFindings:
        """Return the findings that were decided from `interpret`'s prediction, raised by any label heads."""
        if not isinstance(prediction, _WithLabelHeads):
            return findings
        findings = with_disputed_plus(findings, self._plus_cut_offs)
        return with_added_grades(findings, prediction.label_logits, self._card.added, self._added_normal_below())

    def _added_normal_below(self) -> float | None:
        thresholds = self._card.added_normal_below
        if thresholds is None:
            return None
        if self._site_point:
            thresholds = self._site_point.applied_to(thresholds)
        return thresholds[self._point]

    def _fovea_map(self, tokens: Array, is_inside: Array, size: tuple[int, ...]) -> Array:
        """Return the logits of the fovea, which this U-Net does not draw, from the backbone's patches."""
        heat = _apply(self._linear["fovea"], tokens) * is_inside
        heat = cv2.GaussianBlur(heat.reshape(isqrt(len(tokens)), -1), (0, 0), 1)
        heat = cv2.resize(heat, size, interpolation=cv2.INTER_CUBIC)
        return logit(np.clip(1.5 * heat, 0.01, 0.99))

    def _screen_logits(self, view: View, ridge_map: Array, class_token: Array, patches: Array) -> dict[str, float]:
        """Return the logits of ROP, of a view that is unlike any normal one, and of one that is no infant's retina."""
        card = self._card
        heads = self._linear
        pooled = np.concatenate([class_token, patches.mean(axis=0)])
        whole_score = _apply(heads["whole"], np.concatenate([pooled, patches.max(axis=0), patches.min(axis=0)]))
        patch_score = np.sort(_apply(heads["patch"], patches))[-12:].mean()
        ridge = expit(ridge_map) * view.field[::MAP_STRIDE, ::MAP_STRIDE]
        ridge_strength = np.log1p(np.square(ridge).sum() / 5)
        novelty = 1 - (heads["prototypes"] @ pooled).max() / np.linalg.norm(pooled)
        rop = _apply(np.array(card.rop_rule), np.array([whole_score, patch_score, ridge_strength]))
        unfamiliar = max(
            whole_score - card.whole_above[self._point],
            ridge_strength - card.clear_ridge_above,
            rop - logit(_STRONG_ROP),
            novelty - card.unfamiliar_above,
        )
        # This is a plain yes or no, so the factor makes its probability 0 or 1.
        foreign = 1000 * max(_apply(heads["adult"], pooled), novelty - 1.2 * card.foreign_above)
        return {"rop": float(rop), "unfamiliar": float(unfamiliar), "foreign": float(foreign)}

    def _stage_logits(self, view: View, ridge: Array) -> dict[str, float]:
        """Return the logits of stages 2 and 3, from how the ridge looks."""
        score = 0.0
        measures = measure_ridge(view, ridge) if ridge.any() else None
        if measures:
            score = float(_apply(np.array(self._card.stage_rule), np.array(measures)))
        stage_2_from, stage_3_from = self._card.stage_cuts
        return {"stage-2": score - stage_2_from, "stage-3": score - stage_3_from}

    def _label_logits(self, measured: Measurements, class_token: Array, patches: Array) -> dict[str, float]:
        """Run the label heads' small network. Its highest patches find a lesion, and their mean a general change."""
        vessel_signs: list[float] = [0, 0, 0]
        if measured.vessels:  # Centred on normal infants, in units of their spread.
            tortuosity = (measured.vessels.log_tortuosity + 1.3) / 0.2
            calibre = (measured.vessels.log_calibre + 3.4) / 0.2
            vessel_signs = [tortuosity, calibre, 1]
        measures = np.clip([*vessel_signs, 2 * measured.quality.usable - 1], -6, 6)

        patch_features = _gelu(self._layer("patch.1", self._normalised("patch.0", patches)))
        features = [
            np.sort(patch_features, axis=0)[-6:].mean(axis=0),
            3 * patch_features.mean(axis=0),
            _gelu(self._layer("whole.2", self._normalised("whole.0", class_token))),
            _gelu(self._layer("measure.0", measures)),
        ]
        logits = self._layer("decide.1", np.concatenate(features))
        return dict(zip(_LABEL_OUTPUTS, logits.tolist(), strict=True))

    def _layer(self, name: str, features: Array) -> Array:
        return features @ self._label_heads[f"{name}.weight"].T + self._label_heads[f"{name}.bias"]

    def _normalised(self, name: str, features: Array) -> Array:
        centred = features - features.mean(axis=-1, keepdims=True)
        standardised = centred / np.sqrt(features.var(axis=-1, keepdims=True) + _NORM_EPSILON)
        return standardised * self._label_heads[f"{name}.weight"] + self._label_heads[f"{name}.bias"]


def _gelu(features: Array) -> Array:
    return features * ndtr(features)


def _apply(rule: Array, features: Array) -> Array:
    """Apply a linear rule, which is its weights and then its bias."""
    return features @ rule[:-1] + rule[-1]
