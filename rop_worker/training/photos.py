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
from rop_worker.training.files import cache_key
from rop_worker.training.model_labels import ModelLabels, model_labels

_FEWEST_FOLDS = 3  # To learn from, to calibrate on, and to test on.


@dataclass(frozen=True, eq=False)
class Photo:
    """A row of a manifest whose file has been opened and identified."""

    row: ManifestRow
    sha256: str
    fingerprint: int | None  # None if it shows nothing.

    @property
    def labels(self) -> Labels:
        """The labels to train on.

        A stage under 4 means something else in a lasered eye, even in a view without scars, so it is left out.
        """
        labels = self.row.labels
        treated = labels.laser or self.row.eye_labels.laser
        if treated and (labels.stage or 0) < Stage.FOUR:
            return replace(labels, rop=None, stage=None, severity=None)
        return labels

    @cached_property
    def model_labels(self) -> ModelLabels:
        """The project's model-made labels, which only some public photographs have."""
        return model_labels(self.fingerprint)

    @cached_property
    def content_key(self) -> str:
        """A file name that changes with the photograph's pixels, its masks and its model-made labels."""
        return cache_key(self.sha256, {name: sha256(path) for name, path in self.row.masks.items()}, self.model_labels)

    def view(self) -> View:
        """Read the camera's circular field. A photograph without a fingerprint has none."""
        view = find_view(read_row(self.row))
        assert view is not None
        return view


def read_rows(manifests: Sequence[Path]) -> list[ManifestRow]:
    """Read the manifests' rows, and make the checks that need no pixels.

    If there are several manifests, each counts as a site, and has its own patients.
    """
    joined: list[ManifestRow] = []
    for number, manifest in enumerate(manifests):
        rows = read_manifest(manifest)
        check_split(rows)
        for row in rows:
            if row.fold is None and not row.held_out:
                raise UserError(f"{manifest} line {row.line}, column fold: empty; `rop data split` fills it")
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
    _refuse_copies_across_the_split(photos)
    return [photo for photo in _with_eyes_together(photos, progress) if not photo.row.held_out]


def _refuse_copies_across_the_split(photos: Sequence[Photo]) -> None:
    rows = [photo.row for photo in photos if photo.fingerprint]
    fingerprints = [photo.fingerprint for photo in photos if photo.fingerprint]
    for row, copies in zip(rows, match_in_any_orientation(fingerprints, fingerprints), strict=True):
        for index in copies:
            copy = rows[index]
            if _part(copy) != _part(row):
                raise UserError(
                    f"the split leaks: lines {row.line} and {copy.line} show one photograph in two parts of it; "
                    "`rop data split` keeps copies together"
                )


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
    """Return the row's fold, or None if it is held out."""
    return None if row.held_out else row.fold


def _checked(row: ManifestRow) -> Photo:
    """Open the row's photograph, check that its masks and boxes fit it, and identify it."""
    rgb = read_row(row)
    rows, columns = rgb.shape[:2]
    for name, path in row.masks.items():
        if read_mask(path).shape != (rows, columns):
            raise UserError(f"manifest line {row.line}, column {name}: the mask is not the size of its photograph")
    for name, boxes in row.boxes.items():
        if any(left >= columns or top >= rows for left, top, _, _ in boxes):
            raise UserError(f"manifest line {row.line}, column box_{name}: a box lies outside its photograph")
    return Photo(row, *identify(row, rgb))
