"""The published severity classifier (Tong et al.): a convolutional network over four classes, with a heat map."""

from typing import Any

import cv2
import numpy as np
import timm
import torch
from scipy.special import logsumexp
from torch import Tensor, nn

from rop_clinical import Severity
from rop_worker.grading.networks.inputs import standardise, to_array
from rop_worker.grading.preprocess.view import SIZE, Array, View


class Classifier(nn.Module):
    """A network from timm with one logit for each severity, for pictures of `size` pixels a side."""

    def __init__(self, architecture: str, size: int) -> None:
        super().__init__()
        self.network: Any = timm.create_model(architecture, num_classes=len(Severity))
        self.size = size

    def forward(self, pictures: Tensor) -> Tensor:
        """Return the logits of a batch of `classifier_picture`."""
        return self.network(standardise(pictures.permute(0, 3, 1, 2) / 255))

    @torch.inference_mode()
    def read(self, picture: Array) -> tuple[Array, Array]:
        """Return the logits of one picture, and a heat map of 0-1 that shows where in the view it sees disease."""
        pixels = torch.from_numpy(picture).to(next(self.parameters()).device).permute(2, 0, 1)[None]
        features = self.network.forward_features(standardise(pixels / 255))
        logits = to_array(self.network.forward_head(features)[0])
        return logits, self._activation_map(features[0])

    def _activation_map(self, features: Tensor) -> Array:
        """Return the class activation map of any disease against normal. The head reads each place on its own."""
        places_as_batch = features.flatten(1).T[..., None, None]
        logits = to_array(self.network.forward_head(places_as_batch))
        normal = logits[:, 0]
        diseased = logsumexp(logits[:, 1:], axis=1)
        evidence = (diseased - normal).reshape(features.shape[1:])
        heat = np.clip(evidence - np.median(evidence), 0, None)  # A diseased eye has some everywhere.
        heat = cv2.resize(heat / (heat.max() + 1e-6), (SIZE, SIZE), interpolation=cv2.INTER_CUBIC)
        return np.clip(heat, 0, 1)


def classifier_picture(view: View, size: int) -> Array:
    """Return the view in its own colours, as bytes, at the classifier's size."""
    return cv2.resize(view.rgb, (size, size), interpolation=cv2.INTER_AREA)
