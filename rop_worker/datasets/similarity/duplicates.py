"""Rows that show one photograph: finding them, and making one row of them."""

import os
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from numpy.typing import NDArray

from rop_clinical import Basis
from rop_clinical.assessment.eye import SAME_VIEW_BITS
from rop_worker.datasets.groups import connected, pick
from rop_worker.datasets.labels import Contradiction, combine, excess, given, settle, spell
from rop_worker.datasets.notes import Notes
from rop_worker.datasets.pixels import by_file, read_rows
from rop_worker.datasets.rows import Labels, ManifestRow
from rop_worker.datasets.similarity.identity import identify, match_in_any_orientation, unsquashed_fingerprint
from rop_worker.text.errors import UserError

Advance = Callable[[int], None]  # Advances a progress bar by this many steps.
Reshaped = Callable[[NDArray[np.uint8]], int | None]  # A second fingerprint, of the picture in another shape.

_MAX_THREADS = 8


@dataclass(frozen=True)
class IdentifiedRow:
    """A row, with what identifies its picture."""

    row: ManifestRow
    size: tuple[int, int]  # Columns and rows.
    digest: str
    fingerprints: tuple[int, ...]


def fingerprint_rows(
    rows: Sequence[ManifestRow], advance: Advance = lambda _: None, reshaped: Reshaped = unsquashed_fingerprint
) -> list[IdentifiedRow | UserError]:
    """Identify every row's picture, reading each file once. A row that cannot be read gives its error instead."""

    def fingerprint_file(indices: list[int]) -> list[IdentifiedRow | UserError]:
        return _fingerprint_file(pick(rows, indices), reshaped)

    files = by_file(rows)
    found: dict[int, IdentifiedRow | UserError] = {}
    with ThreadPoolExecutor(min(_MAX_THREADS, os.cpu_count() or 1)) as pool:
        results = pool.map(fingerprint_file, files)
        try:
            for indices, photographs in zip(files, results, strict=True):
                found.update(zip(indices, photographs, strict=True))
                advance(len(indices))
        finally:
            pool.shutdown(cancel_futures=True)
    return [found[index] for index in range(len(rows))]


def find_copies(photographs: Sequence[IdentifiedRow]) -> list[list[IdentifiedRow]]:
    """Group the rows into one list for each distinct photograph. Copies share a digest, or have near fingerprints."""
    distinct: set[int] = set()
    for photograph in photographs:
        distinct.update(photograph.fingerprints)
    fingerprints = list(distinct)
    cluster_of = {}
    for cluster, indices in enumerate(connected(match_in_any_orientation(fingerprints, fingerprints))):
        for index in indices:
            cluster_of[fingerprints[index]] = cluster

    keys: list[list[Hashable]] = []
    for photograph in photographs:
        clusters = [cluster_of[fingerprint] for fingerprint in photograph.fingerprints]
        keys.append([photograph.digest, *clusters])
    return [pick(photographs, indices) for indices in connected(keys)]


def contradictory(rows: Sequence[ManifestRow]) -> bool:
    """Whether the labels of one photograph's copies disagree."""
    return _agreed(row.labels for row in rows) is None or _eyes_or_exams_disagree(rows)


def describe(row: ManifestRow) -> str:
    """Return a row's labels in words, such as `stage 2, eye_plus normal`."""
    words = []
    for prefix, labels in row.labels_by_prefix.items():
        words += [f"{prefix}{name} {spell(value)}" for name, value in given(labels).items()]
    return ", ".join(words)


def merge_copies(distinct: Sequence[Sequence[IdentifiedRow]], notes: Notes) -> list[ManifestRow]:
    """Merge each photograph's copies into one row, drop disputed labels, and join patients who share a photograph."""
    together = []
    merged = []
    for copies in distinct:
        together.append([copy.row for copy in copies])
        row = _merge(copies, notes) if len(copies) > 1 else copies[0].row
        if row:
            merged.append(row)
    joined = joined_patients(together)
    return [replace(row, joined=joined.get(row.patient, "")) for row in merged]


def joined_patients(together: Sequence[Sequence[ManifestRow]]) -> dict[str, str]:
    """Return the `joined` name of each patient who is linked to another, directly or through others.

    Patients are linked if their rows are in one of these lists, or if they have the same `joined` name already.
    """
    names = []
    for rows in together:
        patients = [row.patient for row in rows if row.patient]
        names.append(patients + [row.joined for row in rows if row.joined])
    joined: dict[str, str] = {}
    for indices in connected(names):
        linked = set().union(*pick(names, indices))
        if len(linked) > 1:
            joined |= dict.fromkeys(linked, min(linked))
    return joined


def _fingerprint_file(rows: list[ManifestRow], reshaped: Reshaped) -> list[IdentifiedRow | UserError]:
    found: list[IdentifiedRow | UserError] = []
    try:
        for row, rgb in zip(rows, read_rows(rows), strict=True):
            digest, fingerprint = identify(row, rgb)
            fingerprints = tuple(value for value in (fingerprint, reshaped(rgb)) if value is not None)
            height, width = rgb.shape[:2]
            found.append(IdentifiedRow(row, (width, height), digest, fingerprints))
    except UserError as error:
        found += [error] * (len(rows) - len(found))
    return found


def _agreed(descriptions: Iterable[Labels]) -> Labels | None:
    """Combine several descriptions, or return None if they contradict each other."""
    try:
        return combine(descriptions)
    except Contradiction:
        return None


def undisputed(descriptions: Sequence[Labels]) -> Labels:
    """Join several descriptions. If they disagree, keep what all of them say: stage 1 and stage 2 still make ROP."""
    agreed = _agreed(descriptions)
    if agreed:
        return agreed
    said = [set(given(labels).items()) for labels in descriptions if given(labels)]
    return settle(Labels(**dict(set.intersection(*said))))


def _eyes_or_exams_disagree(rows: Sequence[ManifestRow]) -> bool:
    """Whether the copies' eye or exam labels contradict each other, or are milder than some copy's own."""
    eye = _agreed(row.eye_labels for row in rows)
    exam = _agreed(row.exam_labels for row in rows)
    if eye is None or exam is None or excess(eye, exam):
        return True
    return any(excess(row.labels, eye) or excess(row.labels, exam) for row in rows)


def _merge(copies: Sequence[IdentifiedRow], notes: Notes) -> ManifestRow | None:
    """Make one row of a photograph's copies, or none if it is in eyes or exams with contradictory labels."""
    rows = [copy.row for copy in copies]
    case = " = ".join(f"{row.image} ({describe(row) or 'no labels'})" for row in rows)
    if _eyes_or_exams_disagree(rows):
        notes.add("Photographs left out, because their copies are in eyes or exams with contradictory labels", case)
        return None
    if contradictory(rows):
        notes.add("Photographs whose copies have contradictory labels, which were emptied", case)
    else:
        notes.add("Photographs whose copies were merged", case)

    kept = max(copies, key=_preference)
    basis = kept.row.basis
    if any(row.basis is Basis.MODEL_LABELLED for row in rows):
        basis = Basis.MODEL_LABELLED
    preferred = [kept.row, *rows]
    return replace(
        _with_drawings_of(copies, kept, notes),
        labels=undisputed([row.labels for row in rows]),
        held_out=any(row.held_out for row in rows),
        basis=basis,
        blind=_is_blind(preferred),
        reader_code=next((row.reader_code for row in preferred if row.reader_code), ""),
        gestation_days=_first_known(row.gestation_days for row in preferred),
        birth_weight_grams=_first_known(row.birth_weight_grams for row in preferred),
        postmenstrual_days=_first_known(row.postmenstrual_days for row in preferred),
        readers=_merged_readers(rows),
        original=";".join(dict.fromkeys(row.original for row in rows if row.original)),
    )


def _with_drawings_of(copies: Sequence[IdentifiedRow], kept: IdentifiedRow, notes: Notes) -> ManifestRow:
    """Return the kept copy's row, with the masks and boxes of the other copies that have its size and orientation."""
    masks = dict(kept.row.masks)
    boxes = dict(kept.row.boxes)
    for copy in copies:
        if copy.size == kept.size and _is_oriented_alike(copy, kept):
            masks = {**copy.row.masks, **masks}
            boxes = {**copy.row.boxes, **boxes}
        elif copy.row.masks.keys() - masks.keys() or copy.row.boxes.keys() - boxes.keys():
            notes.add("Masks or boxes left out, because they were drawn on a resized or turned copy", copy.row.image)
    return replace(kept.row, masks=masks, boxes=boxes)


def _merged_readers(copies: Sequence[ManifestRow]) -> dict[str, Labels]:
    by_reader: dict[str, list[Labels]] = {}
    for row in copies:
        for reader, labels in row.readers.items():
            by_reader.setdefault(reader, []).append(labels)
    return {reader: undisputed(descriptions) for reader, descriptions in by_reader.items()}


def _is_blind(copies: Sequence[ManifestRow]) -> bool | None:
    """Whether the merged labels are blind, which they are only if those of every labelled copy were."""
    if any(row.blind is False for row in copies):
        return False
    labelled = [row for row in copies if given(row.labels) or given(row.eye_labels) or given(row.exam_labels)]
    if all(row.blind for row in labelled or copies):
        return True
    return None


def _first_known(values: Iterable[int | None]) -> int | None:
    return next((value for value in values if value is not None), None)


def _is_oriented_alike(one: IdentifiedRow, other: IdentifiedRow) -> bool:
    """Whether two copies match without being mirrored or turned."""
    if one.digest == other.digest:
        return True
    pairs = product(one.fingerprints, other.fingerprints)
    return any((ours ^ theirs).bit_count() <= SAME_VIEW_BITS for ours, theirs in pairs)


def _preference(copy: IdentifiedRow) -> tuple[int, int, int]:
    """Rank a copy for keeping: first by its masks and boxes, then by its eye's and exam's labels, and last by size."""
    row = copy.row
    return len(row.masks) + len(row.boxes), len(given(row.eye_labels) | given(row.exam_labels)), min(copy.size)
