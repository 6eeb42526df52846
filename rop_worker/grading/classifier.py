"""The published severity classifier (Tong et al.): a convolutional network over four classes, with a heat map."""

from typing import Any

import cv2
import numpy as np
import timm
import torch
from scipy.special import logsumexp, softmax
from torch import Tensor, nn

from rop_clinical import Grade, Severity, at_least
from rop_worker.grading.backbone import standardise
from rop_worker.grading.bundle.card import ClassifierCard
from rop_worker.grading.opinion import Opinion
from rop_worker.grading.preprocess.view import SIZE, Array, View
from rop_worker.grading.transfers import unstage

_LEFT_POSSIBLE = 0.05
_DISEASED = list(Severity)[1:]


class Classifier(nn.Module):
    def __init__(self, architecture: str, size: int) -> None:
        super().__init__()
        self.network: Any = timm.create_model(architecture, num_classes=len(Severity))
        self.size = size

    def forward(self, pictures: Tensor) -> Tensor:
        return self.network(pictures)

    @torch.inference_mode()
    def read(self, picture: Array) -> tuple[Array, Array]:
        """The logits of a `classifier_picture`, and those of each place in it: its class activation map."""
        pixels = torch.from_numpy(standardise(picture / np.float32(255))).permute(2, 0, 1)[None]
        features = self.network.forward_features(pixels.to(next(self.parameters()).device))
        places = self.network.forward_head(features[0].flatten(1).T[..., None, None])
        logits = self.network.forward_head(features)[0]
        return unstage(logits.cpu()), unstage(places.cpu()).reshape(*features.shape[2:], -1)


def classifier_picture(view: View, size: int) -> Array:
    return cv2.resize(view.rgb, (size, size), interpolation=cv2.INTER_AREA)


def classifier_opinion(card: ClassifierCard, logits: Array, places: Array, normal_below: float) -> Opinion:
    chances = dict(zip(Severity, softmax(logits * card.scale + card.bias).tolist(), strict=True))
    probability = 1 - chances[Severity.NORMAL]
    suspicious = probability >= normal_below
    evidence = logsumexp(places[..., 1:], axis=-1) - places[..., 0]
    heat = np.clip(evidence - np.median(evidence), 0, None).astype(np.float32)  # A diseased eye has some everywhere.
    heat = cv2.resize(heat / (heat.max() + 1e-6), (SIZE, SIZE), interpolation=cv2.INTER_CUBIC)
    return Opinion(
        rop_probability=probability,
        suspicious=suspicious,
        severity=_severity(card, chances, suspicious=suspicious),
        heat=np.clip(heat, 0, 1) if suspicious else None,
    )


def _severity(card: ClassifierCard, chances: dict[Severity, float], *, suspicious: bool) -> Grade[Severity]:
    """The worst grade that is as likely as not. Classes that the labels never told apart give no estimate."""
    if not suspicious:
        return Grade(Severity.NORMAL, frozenset({Severity.NORMAL}), card.basis)
    if chances[Severity.NORMAL] > 0.5:
        return Grade(None, frozenset(Severity), card.basis)
    unnamed = frozenset(_DISEASED) - set(card.named)
    possible = unnamed | {severity for severity, chance in chances.items() if chance >= _LEFT_POSSIBLE}
    median = next(s for s in reversed(Severity) if sum(chances[worse] for worse in at_least(s)) >= 0.5 - 1e-9)
    if median in unnamed:
        return Grade(None, possible - {Severity.NORMAL}, card.basis)
    return Grade(median, possible | {median}, card.basis)
