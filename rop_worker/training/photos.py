"""The photographs of a manifest, checked before any training starts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rich.progress import Progress

from rop_clinical import Stage
from rop_worker.datasets.identity import identify, match_fingerprints
from rop_worker.datasets.manifest import read_manifest
from rop_worker.datasets.pixels import read_mask, read_row
from rop_worker.datasets.rows import Labels, Row
from rop_worker.datasets.splits import check_split
from rop_worker.errors import UserError
from rop_worker.grading.preprocess.view import View, find_view

_FEWEST_FOLDS = 3  # To learn from, to stop and calibrate on, and to test on.


@dataclass(frozen=True, eq=False)
class Photo:
    row: Row
    sha256: str
    fingerprint: int | None  # None if it shows nothing.

    @property
    def labels(self) -> Labels:
        """Its own. A stage says something else in a treated eye, even in a view without scars."""
        labels = self.row.labels
        treated = labels.laser or self.row.eye_labels.laser
        if treated and (labels.stage or 0) < Stage.FOUR:
            return replace(labels, rop=None, stage=None, severity=None)
        return labels

    def view(self) -> View | None:
        return find_view(read_row(self.row))


def read_rows(manifest: Path) -> list[Row]:
    """The checks that need no pixels."""
    rows = read_manifest(manifest)
    check_split(rows)
    training = [row for row in rows if not row.held_out]
    if unsplit := next((row for row in training if row.fold is None), None):
        raise UserError(f"{manifest} line {unsplit.line}, column fold: empty; `rop data split` fills it")
    if len({row.fold for row in training}) < _FEWEST_FOLDS:
        raise UserError(f"{manifest}: training needs at least {_FEWEST_FOLDS} folds; `rop data split` makes them")
    return rows


def read_photos(rows: Sequence[Row], progress: Progress) -> list[Photo]:
    """Those that are not held out. Every file must open, and no copy of a photograph may cross the split."""
    photos = [_checked(row) for row in progress.track(rows, description="Checking photographs")]
    fingerprints = [photo.fingerprint for photo in photos]
    for photo, copies in zip(photos, match_fingerprints(fingerprints, fingerprints), strict=True):
        for copy in (photos[at].row for at in copies):
            if _part(copy) != _part(photo.row):
                raise UserError(
                    f"the split leaks: lines {photo.row.line} and {copy.line} show one photograph in two parts of it; "
                    "`rop data split` keeps copies together"
                )
    return [photo for photo in photos if not photo.row.held_out]


def _part(row: Row) -> int | None:
    return None if row.held_out else row.fold


def _checked(row: Row) -> Photo:
    rgb = read_row(row)
    rows, columns = rgb.shape[:2]
    for name, path in row.masks.items():
        if read_mask(path).shape != (rows, columns):
            raise UserError(f"manifest line {row.line}, column {name}: the mask is not the size of its photograph")
    for name, boxes in row.boxes.items():
        if any(left >= columns or top >= rows for left, top, _, _ in boxes):
            raise UserError(f"manifest line {row.line}, column box_{name}: a box lies outside its photograph")
    return Photo(row, *identify(row, rgb))
