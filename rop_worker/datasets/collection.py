"""Merging several manifests, checking them for leaks and duplicates, and counting what they hold."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rop_worker.datasets.labels import given, spell
from rop_worker.datasets.manifest import LABEL_COLUMNS, manifest_file, read_manifest, reconcile
from rop_worker.datasets.notes import Notes
from rop_worker.datasets.pixels import read_mask
from rop_worker.datasets.rows import ManifestRow
from rop_worker.datasets.similarity.duplicates import (
    Advance,
    IdentifiedRow,
    contradictory,
    describe,
    find_copies,
    fingerprint_rows,
)
from rop_worker.datasets.splits import check_split, patient_key
from rop_worker.text.errors import UserError

Manifests = Mapping[Path, Sequence[ManifestRow]]

_COUNTED = ("site", "fold", *LABEL_COLUMNS, "blind", "reader_code", "masks", "boxes", "readers")  # In the order shown.


class ImportRemark(NamedTuple):
    """One line of what `rop data check` reports."""

    text: str
    is_fault: bool = True  # A plain duplicate is not one.


def read_manifests(paths: Sequence[Path]) -> dict[Path, list[ManifestRow]]:
    """Read each manifest once, however often it is named."""
    files = {manifest_file(path).resolve(): manifest_file(path) for path in paths}
    return {file: read_manifest(file) for file in files.values()}


def merge_manifests(manifests: Manifests, notes: Notes) -> list[ManifestRow]:
    """Join the manifests' rows. A name in two of them is one patient, unless their sites differ."""
    new_names: dict[tuple[Path, str], str] = {}
    for key, first_rows in _namesakes(manifests).items():
        if _at_two_sites(first_rows):
            for path, row in first_rows.items():
                new_names[path, key] = f"{row.site}:{row.patient}"
        else:
            name = next(iter(first_rows.values())).patient
            notes.add("Patients named in more than one manifest, each taken for one infant", name)
            for path in first_rows:
                new_names[path, key] = name

    merged = []
    for path, rows in manifests.items():
        if len({row.patient for row in rows}) == len(rows) > 1:
            notes.add(f"Every image of {path} has a patient of its own; if some show one infant, the split leaks")
        for row in rows:
            name = new_names.get((path, patient_key(row.patient)), row.patient)
            if name == row.patient:
                merged.append(row)
            else:
                merged.append(replace(row, patient=name, joined=row.joined or row.patient))
    return reconcile(Path(" + ".join(map(str, manifests))), merged)


def check_manifests(manifests: Manifests, advance: Advance) -> Iterator[ImportRemark]:
    """Report each leak, duplicate and unreadable file. Rows are named by their line alone, never by their patient."""
    manifest_of: dict[int, Path] = {}  # By the row's `id`, since two manifests may have equal rows.
    photographs = []
    for path, rows in manifests.items():
        manifest_of |= {id(row): path for row in rows}
        try:
            check_split(rows)
        except UserError as error:
            yield ImportRemark(f"{path}: {error}")
        for found in fingerprint_rows(rows, advance):
            if isinstance(found, UserError):
                yield ImportRemark(f"{path}: {found}")
                continue
            photographs.append(found)
            for fault in _drawing_faults(found):
                yield ImportRemark(f"{path} line {found.row.line}, {fault}")

    for first_rows in _namesakes(manifests).values():
        if len({row.held_out for row in first_rows.values()}) > 1 and not _at_two_sites(first_rows):
            listed = " and ".join(f"{path} line {row.line}" for path, row in first_rows.items())
            yield ImportRemark(f"Leak: {listed} are of the same patient, who is both held out and not")

    for copies in find_copies(photographs):
        if len(copies) > 1:
            yield from _check_copies(copies, manifest_of)


def _check_copies(copies: Sequence[IdentifiedRow], manifest_of: Mapping[int, Path]) -> Iterator[ImportRemark]:
    """Report the copies of one photograph as a contradiction, a leak, both, or else a plain duplicate."""
    rows = [copy.row for copy in copies]
    lines = " and ".join(f"{manifest_of[id(row)]} line {row.line}" for row in rows)
    kind = "the same file" if len({copy.digest for copy in copies}) == 1 else "the same photograph"

    folds: dict[Path, set[int]] = {}  # Each manifest numbers its own.
    for row in rows:
        if row.fold is not None:
            folds.setdefault(manifest_of[id(row)], set()).add(row.fold)
    is_in_two_folds = any(len(numbers) > 1 for numbers in folds.values())
    leaks = is_in_two_folds or len({row.held_out for row in rows}) > 1

    disputed = contradictory(rows)
    if disputed:
        labels = " / ".join(describe(row) or "nothing" for row in rows)
        yield ImportRemark(f"Contradiction: {lines} are {kind}, labelled {labels}")
    if leaks:
        yield ImportRemark(f"Leak: {lines} are {kind}, on two sides of the split")
    if not disputed and not leaks:
        yield ImportRemark(f"Duplicate: {lines} are {kind}", is_fault=False)


def contents(rows: Sequence[ManifestRow]) -> list[str]:
    """Return a few lines that count the images, patients and labels."""
    tallies: dict[str, Counter[str]] = {name: Counter() for name in _COUNTED}
    for row in rows:
        for name, value in _counted_values(row):
            tallies[name][value] += 1
    lines = [f"{len(rows):,} images of {len({row.patient for row in rows}):,} patients"]
    for name, tally in tallies.items():
        if tally:
            counts = "  ".join(f"{value}: {count:,}" for value, count in sorted(tally.items()))
            lines.append(f"  {name:<16} {counts}")
    return lines


def _counted_values(row: ManifestRow) -> Iterator[tuple[str, str]]:
    """Yield each of `_COUNTED` that the row has, with its value."""
    if row.site:
        yield "site", row.site
    if row.held_out:
        yield "fold", "held out"
    else:
        yield "fold", spell(row.fold) or "none"
    for prefix, labels in row.labels_by_prefix.items():
        for name, value in given(labels).items():
            text = "given" if name == "plus_score" else spell(value)
            yield prefix + name, text
    if row.blind is not None:
        yield "blind", spell(row.blind)
    if row.reader_code:
        yield "reader_code", row.reader_code
    for name in row.masks:
        yield "masks", name
    for name, boxes in row.boxes.items():
        if boxes:
            yield "boxes", name
    for name in row.readers:
        yield "readers", name


def _namesakes(manifests: Manifests) -> dict[str, dict[Path, ManifestRow]]:
    """Find each patient's name that several manifests have, and return its first row in each of them."""
    by_name: dict[str, dict[Path, ManifestRow]] = {}
    for path, rows in manifests.items():
        for row in rows:
            by_name.setdefault(patient_key(row.patient), {}).setdefault(path, row)
    return {key: first_rows for key, first_rows in by_name.items() if len(first_rows) > 1}


def _at_two_sites(first_rows: Mapping[Path, ManifestRow]) -> bool:
    return len({row.site.casefold() for row in first_rows.values()} - {""}) > 1


def _drawing_faults(photograph: IdentifiedRow) -> Iterator[str]:
    """Describe each mask or box that does not fit its photograph."""
    columns, rows = photograph.size
    for name, path in photograph.row.masks.items():
        try:
            if read_mask(path).shape != (rows, columns):
                yield f"column {name}: the mask is not of its image's size, {columns} x {rows}"
        except UserError:
            yield f"column {name}: the mask is damaged, or is not JPEG or PNG"
    for name, boxes in photograph.row.boxes.items():
        if any(right > columns + 1 or bottom > rows + 1 for _, _, right, bottom in boxes):
            yield f"column box_{name}: a box reaches outside the image, which is {columns} x {rows}"
