"""The backbone's descriptions of training photographs and their altered copies, computed once and kept on disk."""

from collections.abc import Callable
from enum import StrEnum
from pathlib import Path

import numpy as np

from rop_worker.grading.backbone import Backbone, Description
from rop_worker.grading.bundle import sha256
from rop_worker.grading.view import View
from rop_worker.training.model_labels import landmark
from rop_worker.training.samples import Sample, load_view
from rop_worker.training.variants import other_camera, without_disc


class Variant(StrEnum):
    ORIGINAL = "original"
    OTHER_CAMERA = "other-camera"
    WITHOUT_DISC = "without-disc"


def variant_view(sample: Sample, variant: Variant) -> View | None:
    """The same view on every call. None where the copy could not keep the photograph's label."""
    row = sample.row
    if variant is Variant.ORIGINAL:
        return load_view(row.image)
    if row.rop is None or (variant is Variant.WITHOUT_DISC and row.rop and "ridge" not in row.masks):
        return None
    view = load_view(row.image)
    rng = np.random.default_rng(int(sample.folder.name, 16))
    if variant is Variant.OTHER_CAMERA:
        return other_camera(view, rng)
    disc = landmark(row.image, "disc").position
    return without_disc(view, disc and view.from_source(disc), sample.targets()[..., 0] > 127, rng)


class Descriptions:
    def __init__(self, backbone: Backbone, cache: Path) -> None:
        self._backbone = backbone
        self._cache = cache
        cache.mkdir(parents=True, exist_ok=True)

    def of_sample(self, sample: Sample, variant: Variant = Variant.ORIGINAL) -> Description | None:
        return self._get(f"{sample.folder.name}-{variant}", lambda: variant_view(sample, variant))

    def of_file(self, image: Path) -> Description | None:
        return self._get(sha256(image)[:24], lambda: load_view(image))

    def _get(self, name: str, make_view: Callable[[], View | None]) -> Description | None:
        path = self._cache / f"{name}.npz"
        if not path.exists():
            view = make_view()
            partial = path.with_suffix(".partial.npz")
            np.savez(partial, **(vars(self._backbone.describe(view)) if view else {}))
            partial.rename(path)
        with np.load(path) as arrays:
            return Description(**arrays) if arrays.files else None
