"""Photographs prepared once and kept on disk, so that memory does not grow with the data set."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from rop_worker.datasets.pixels import read_mask, read_row
from rop_worker.datasets.rows import Row
from rop_worker.errors import UserError
from rop_worker.grading.preprocess.view import SIZE, Array, View, find_view
from rop_worker.grading.results import MASKS
from rop_worker.training.screen.model_labels import landmark

_DISC_REACH = 45  # No disc extends further than this from its labelled centre, in view pixels.


@dataclass(frozen=True)
class Sample:
    row: Row
    folder: Path  # Named by the content of the photograph and its labels.

    def flat(self) -> Array:
        return np.load(self.folder / "flat.npy", mmap_mode="r")

    def targets(self) -> Array:
        return np.load(self.folder / "targets.npy", mmap_mode="r")

    def known(self) -> Array:
        return np.load(self.folder / "known.npy", mmap_mode="r")


def load_view(row: Row) -> View:
    view = find_view(read_row(row))
    if view is None:
        raise UserError(f"{row.image} is all dark")
    return view


def prepare(row: Row, cache: Path) -> Sample:
    disc = landmark(row.image, "disc")
    digest = hashlib.sha256(repr((row.labels.rop, sorted(row.masks), disc)).encode() + b"\0" * (row.frame - 1))
    for path in (row.image, *row.masks.values()):
        digest.update(path.read_bytes())
    sample = Sample(row, cache / digest.hexdigest()[:24])
    if (sample.folder / "done").exists():
        return sample

    view = load_view(row)
    targets = {name: np.zeros((SIZE, SIZE), np.uint8) for name in MASKS}
    known = {name: view.field.astype(np.uint8) * (255 if name in row.masks else 0) for name in MASKS}
    for name, path in row.masks.items():
        targets[name] = view.cut(read_mask(path).astype(np.uint8) * 255)
    if row.labels.rop is False:
        known["ridge"][view.field] = 255
    if "disc" not in row.masks and disc.in_view is not None:
        known["disc"][view.field] = 255
        if disc.position:
            cv2.circle(known["disc"], [round(v) for v in view.from_source(disc.position)], _DISC_REACH, 0, cv2.FILLED)

    sample.folder.mkdir(parents=True, exist_ok=True)
    np.save(sample.folder / "flat.npy", view.flat)
    np.save(sample.folder / "targets.npy", np.dstack(list(targets.values())))
    np.save(sample.folder / "known.npy", np.dstack(list(known.values())))
    (sample.folder / "done").touch()
    return sample
