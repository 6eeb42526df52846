"""Fitting the linear heads on the frozen backbone."""

from collections.abc import Sequence

import cv2
import numpy as np
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from rop_worker.grading.backbone import GRID, Description
from rop_worker.grading.heads import PATCH_CENTRES, Heads, unit
from rop_worker.grading.preprocess.view import Array
from rop_worker.training.screen.descriptions import Descriptions, Variant
from rop_worker.training.screen.model_labels import landmark
from rop_worker.training.screen.samples import Sample, load_view

_NORMAL_PATCHES = 50  # Drawn from each normal view.
_FOVEA_SIGMA = 35.0
_PROTOTYPES = 48


def fit_heads(samples: Sequence[Sample], adults: Sequence[Array], descriptions: Descriptions, seed: int) -> Heads:
    """`adults` holds the pooled description of each adult photograph."""
    rng = np.random.default_rng(seed)
    infants: list[Array] = []
    wholes: dict[bool, list[Array]] = {False: [], True: []}
    patches: dict[bool, list[Array]] = {False: [], True: []}
    fovea = _FoveaRegression()
    for sample in samples:
        for variant in Variant:
            description = descriptions.of_sample(sample, variant)
            if description is None:
                continue
            infants.append(description.pooled)
            if sample.row.labels.rop is not None:
                wholes[sample.row.labels.rop].append(description.extremes)
            if sample.row.labels.rop is False:
                patches[False].extend(rng.choice(description.patches, _NORMAL_PATCHES))
            if variant is Variant.ORIGINAL:
                ridge = cv2.resize(np.array(sample.targets()[..., 0]), (GRID, GRID), interpolation=cv2.INTER_AREA)
                patches[True].extend(description.patches[ridge[description.inside] > 0.2 * 255])
                fovea.add(sample, description)
    clusters = KMeans(min(_PROTOTYPES, len(infants)), n_init=1, random_state=seed).fit(unit(np.array(infants)))
    return Heads(
        whole=logistic(wholes[False], wholes[True], strength=0.1),
        patch=logistic(patches[False], patches[True], strength=0.003),
        adult=logistic(infants, adults, strength=0.01),
        fovea=fovea.solve(),
        prototypes=unit(clusters.cluster_centers_).astype(np.float32),
    )


def logistic(negatives: Sequence[Array], positives: Sequence[Array], *, strength: float) -> Array:
    """Weights and bias of a logistic regression on standardised features, with the scaling folded in."""
    scaler = StandardScaler()
    features = scaler.fit_transform(np.array([*negatives, *positives]))
    model = LogisticRegression(C=strength, max_iter=1000).fit(features, np.arange(len(features)) >= len(negatives))
    weights = model.coef_[0] / scaler.scale_
    return np.append(weights, model.intercept_[0] - weights @ scaler.mean_).astype(np.float32)


class _FoveaRegression:
    """Ridge regression from each patch to a bump on the fovea, summed one photograph at a time."""

    def __init__(self) -> None:
        self._gram: Array = np.zeros(())
        self._moment: Array = np.zeros(())

    def add(self, sample: Sample, description: Description) -> None:
        features = np.pad(description.patches, ((0, 0), (0, 1)), constant_values=1)
        position = landmark(sample.row.image, "fovea").position
        if position is None:
            return
        offset = PATCH_CENTRES - np.reshape(load_view(sample.row).from_source(position), (2, 1, 1))
        bump = np.exp(-np.square(offset).sum(axis=0) / (2 * _FOVEA_SIGMA**2))
        self._gram = self._gram + features.T @ features
        self._moment = self._moment + features.T @ bump[description.inside]

    def solve(self) -> Array:
        return np.linalg.solve(self._gram + 1000 * np.eye(len(self._gram)), self._moment).astype(np.float32)
