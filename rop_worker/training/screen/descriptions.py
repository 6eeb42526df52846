"""The backbone's descriptions of training photographs and their altered copies, computed once and kept on disk."""

from collections.abc import Callable
from enum import StrEnum
from pathlib import Path

import numpy as np

from rop_worker.datasets.rows import Row
from rop_worker.grading.backbone import Backbone, Description
from rop_worker.grading.bundle.folder import sha256
from rop_worker.grading.preprocess.view import View
from rop_worker.training.files import Arrays, cached
from rop_worker.training.screen.model_labels import landmark
from rop_worker.training.screen.samples import Sample, load_view
from rop_worker.training.variants import other_camera, without_disc


class Variant(StrEnum):
    ORIGINAL = "original"
    OTHER_CAMERA = "other-camera"
    WITHOUT_DISC = "without-disc"


def variant_view(sample: Sample, variant: Variant) -> View | None:
    """The same view on every call. None where the copy could not keep the photograph's label."""
    row = sample.row
    if variant is Variant.ORIGINAL:
        return load_view(row)
    if row.labels.rop is None or (variant is Variant.WITHOUT_DISC and row.labels.rop and "ridge" not in row.masks):
        return None
    view = load_view(row)
    rng = np.random.default_rng(int(sample.folder.name, 16))
    if variant is Variant.OTHER_CAMERA:
        return other_camera(view, rng)
    disc = landmark(row.image, "disc").position
    return without_disc(view, disc and view.from_source(disc), sample.targets()[..., 0] > 127, rng)


class Descriptions:
    def __init__(self, backbone: Backbone, cache: Path) -> None:
        self._backbone = backbone
        self._cache = cache

    def of_sample(self, sample: Sample, variant: Variant = Variant.ORIGINAL) -> Description | None:
        return self._get(f"{sample.folder.name}-{variant}", lambda: variant_view(sample, variant))

    def of_file(self, image: Path) -> Description | None:
        return self._get(sha256(image)[:24], lambda: load_view(Row(image, "")))

    def _get(self, name: str, make_view: Callable[[], View | None]) -> Description | None:
        def describe() -> Arrays:
            view = make_view()
            return vars(self._backbone.describe(view)) if view else {}

        arrays = cached(self._cache / f"{name}.npz", describe)
        return Description(**arrays) if arrays else None
