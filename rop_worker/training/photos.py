"""The photographs of one or more manifests, checked before any training starts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from rich.progress import Progress

from rop_clinical import Stage
from rop_worker.datasets.manifest import manifest_file, read_manifest
from rop_worker.datasets.pixels import read_mask, read_row
from rop_worker.datasets.rows import Labels, ManifestRow
from rop_worker.datasets.similarity.identity import identify, match_in_any_orientation
from rop_worker.datasets.similarity.same_eye import STEPS_PER_ROW, find_same_eye, join_same_eye
from rop_worker.datasets.splits import check_split, mend_split
from rop_worker.grading.bundle.folder import sha256
from rop_worker.grading.preprocess.view import View, find_view
from rop_worker.text.errors import UserError
from rop_worker.training.files import key
from rop_worker.training.model_labels import ModelLabels, model_labels

_FEWEST_FOLDS = 3  # To learn from, to calibrate on, and to test on.


@dataclass(frozen=True, eq=False)
class Photo:
    row: ManifestRow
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

    @cached_property
    def model_labels(self) -> ModelLabels:
        """The project's own, if it is one of the public photographs."""
        return model_labels(self.fingerprint)

    @cached_property
    def content(self) -> str:
        """A name that changes with its pixels, its masks and the project's labels of it."""
        return key(self.sha256, {name: sha256(path) for name, path in self.row.masks.items()}, self.model_labels)

    def view(self) -> View:
        """Only for one with a fingerprint."""
        view = find_view(read_row(self.row))
        assert view is not None
        return view


def read_rows(manifests: Sequence[Path]) -> list[ManifestRow]:
    """After the checks that need no pixels. Each of several manifests has its own patients, and is a site."""
    joined: list[ManifestRow] = []
    for number, manifest in enumerate(manifests):
        rows = read_manifest(manifest)
        check_split(rows)
        if unsplit := next((row for row in rows if row.fold is None and not row.held_out), None):
            raise UserError(f"{manifest} line {unsplit.line}, column fold: empty; `rop data split` fills it")
        if len(manifests) > 1:
            site = manifest_file(manifest).resolve().parent.name
            rows = [_of_manifest(row, number, site) for row in rows]
        joined += rows
    if not _has_enough_folds(joined):
        raise UserError(f"{manifests[0]}: training needs at least {_FEWEST_FOLDS} folds; `rop data split` makes them")
    return joined


def read_photos(rows: Sequence[ManifestRow], progress: Progress) -> list[Photo]:
    """Return the photographs that are not held out, with all those of one eye in one fold.

    Every file must open, and no copy of a photograph may cross the split.
    """
    photos = [_checked(row) for row in progress.track(rows, description="Checking photographs")]
    marked = [photo for photo in photos if photo.fingerprint]
    marks = [photo.fingerprint or 0 for photo in marked]
    for photo, copies in zip(marked, match_in_any_orientation(marks, marks), strict=True):
        for copy in (marked[at].row for at in copies):
            if _part(copy) != _part(photo.row):
                raise UserError(
                    f"the split leaks: lines {photo.row.line} and {copy.line} show one photograph in two parts of it; "
                    "`rop data split` keeps copies together"
                )
    return [photo for photo in _with_eyes_together(photos, progress) if not photo.row.held_out]


def _with_eyes_together(photos: Sequence[Photo], progress: Progress) -> list[Photo]:
    """Mend the split where it parts photographs of one eye, and say what that changed."""
    rows = [photo.row for photo in photos]
    task = progress.add_task("Comparing vessels", total=STEPS_PER_ROW * len(rows))
    pairs = find_same_eye(rows, partial(progress.advance, task))
    kept = []
    moved = 0
    for photo, row in zip(photos, mend_split(join_same_eye(rows, pairs)), strict=True):
        if row is None:
            continue
        kept.append(replace(photo, row=row))
        if row.fold != photo.row.fold:
            moved += 1
    left_out = len(photos) - len(kept)
    if moved or left_out:
        progress.console.print(
            f"Pairs of photographs that show one eye under two patients: {len(pairs)}. "
            f"Photographs moved to the fold of that eye: {moved}. Left out, because that eye is held out: {left_out}.",
            soft_wrap=True,
        )
    if not _has_enough_folds([photo.row for photo in kept]):
        raise UserError(f"keeping each eye in one fold leaves under {_FEWEST_FOLDS} folds; run `rop data split`")
    return kept


def _of_manifest(row: ManifestRow, number: int, site: str) -> ManifestRow:
    """Keep the row's patient apart from any namesake in another manifest."""
    joined = f"{number}:{row.joined}" if row.joined else ""
    return replace(row, patient=f"{number}:{row.patient}", joined=joined, site=row.site or site)


def _has_enough_folds(rows: Sequence[ManifestRow]) -> bool:
    return len({row.fold for row in rows if not row.held_out}) >= _FEWEST_FOLDS


def _part(row: ManifestRow) -> int | None:
    return None if row.held_out else row.fold


def _checked(row: ManifestRow) -> Photo:
    rgb = read_row(row)
    rows, columns = rgb.shape[:2]
    for name, path in row.masks.items():
        if read_mask(path).shape != (rows, columns):
            raise UserError(f"manifest line {row.line}, column {name}: the mask is not the size of its photograph")
    for name, boxes in row.boxes.items():
        if any(left >= columns or top >= rows for left, top, _, _ in boxes):
            raise UserError(f"manifest line {row.line}, column box_{name}: a box lies outside its photograph")
    return Photo(row, *identify(row, rgb))
