"""Rows that show one photograph: finding them, and making one row of them."""

import os
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from rop_clinical import Basis
from rop_clinical.assessment.eye import SAME_VIEW_BITS
from rop_worker.datasets.groups import connected
from rop_worker.datasets.labels import Contradiction, combine, excess, given, settle, spell
from rop_worker.datasets.notes import Notes
from rop_worker.datasets.pixels import by_file, read_rows
from rop_worker.datasets.rows import Labels, ManifestRow
from rop_worker.datasets.similarity.identity import identify, match_in_any_orientation, unsquashed_fingerprint
from rop_worker.text.errors import UserError

Advance = Callable[[int], None]  # Told of each further piece of work that is done.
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
    """Read every row's pixels once. Where that fails, the error stands in its place."""
    files = by_file(rows)
    found: dict[int, IdentifiedRow | UserError] = {}
    with ThreadPoolExecutor(min(_MAX_THREADS, os.cpu_count() or 1)) as pool:
        results = pool.map(lambda places: _fingerprint_file([rows[place] for place in places], reshaped), files)
        try:
            for places, photographs in zip(files, results, strict=True):
                found.update(zip(places, photographs, strict=True))
                advance(len(places))
        finally:
            pool.shutdown(cancel_futures=True)
    return [found[place] for place in range(len(rows))]


def find_copies(photographs: Sequence[IdentifiedRow]) -> list[list[IdentifiedRow]]:
    """Each distinct photograph, as the list of its copies."""
    values = list({value for photograph in photographs for value in photograph.fingerprints})
    alike = connected(match_in_any_orientation(values, values))
    view_of = {values[place]: view for view, places in enumerate(alike) for place in places}
    keys: list[list[Hashable]] = [[one.digest, *(view_of[value] for value in one.fingerprints)] for one in photographs]
    return [[photographs[place] for place in places] for places in connected(keys)]


def contradictory(rows: Sequence[ManifestRow]) -> bool:
    """Whether the labels of one photograph's copies disagree."""
    return _agreed(row.labels for row in rows) is None or _wholes_disagree(rows)


def describe(row: ManifestRow) -> str:
    """A row's labels in words."""
    levels = (("", row.labels), ("eye_", row.eye_labels), ("exam_", row.exam_labels))
    return ", ".join(f"{at}{name} {spell(value)}" for at, labels in levels for name, value in given(labels).items())


def merge_copies(distinct: Sequence[Sequence[IdentifiedRow]], notes: Notes) -> list[ManifestRow]:
    """One row for each photograph. A label in dispute is dropped, and patients who share a photograph are joined."""
    joined = joined_patients([[copy.row for copy in copies] for copies in distinct])
    merged = (_merge(copies, notes) if len(copies) > 1 else copies[0].row for copies in distinct)
    return [replace(row, joined=joined.get(row.patient, "")) for row in merged if row]


def joined_patients(together: Sequence[Sequence[ManifestRow]]) -> dict[str, str]:
    """Return one name for all the patients whom these lists of rows, or their own `joined` names, link in a chain."""
    names = [[name for row in rows for name in (row.patient, row.joined) if name] for rows in together]
    joined: dict[str, str] = {}
    for places in connected(names):
        linked = {name for place in places for name in names[place]}
        if len(linked) > 1:
            joined |= dict.fromkeys(linked, min(linked))
    return joined


def _fingerprint_file(rows: list[ManifestRow], reshaped: Reshaped) -> list[IdentifiedRow | UserError]:
    found: list[IdentifiedRow | UserError] = []
    try:
        for row, rgb in zip(rows, read_rows(rows), strict=True):
            digest, view = identify(row, rgb)
            views = tuple(value for value in (view, reshaped(rgb)) if value is not None)
            found.append(IdentifiedRow(row, (rgb.shape[1], rgb.shape[0]), digest, views))
    except UserError as error:
        found += [error] * (len(rows) - len(found))
    return found


def _agreed(descriptions: Iterable[Labels]) -> Labels | None:
    try:
        return combine(descriptions)
    except Contradiction:
        return None


def undisputed(descriptions: Sequence[Labels]) -> Labels:
    """Join several descriptions. If they disagree, keep what all of them say: stage 1 and stage 2 still make ROP."""
    if agreed := _agreed(descriptions):
        return agreed
    said = [set(given(labels).items()) for labels in descriptions if given(labels)]
    return settle(Labels(**dict(set.intersection(*said))))


def _wholes_disagree(rows: Sequence[ManifestRow]) -> bool:
    eye, exam = _agreed(row.eye_labels for row in rows), _agreed(row.exam_labels for row in rows)
    if eye is None or exam is None:
        return True
    return bool(excess(eye, exam)) or any(excess(row.labels, whole) for row in rows for whole in (eye, exam))


def _merge(copies: Sequence[IdentifiedRow], notes: Notes) -> ManifestRow | None:
    rows = [copy.row for copy in copies]
    case = " = ".join(f"{row.image} ({describe(row) or 'no labels'})" for row in rows)
    if _wholes_disagree(rows):
        notes.add("Photographs left out, because their copies are in eyes or exams with contradictory labels", case)
        return None
    if contradictory(rows):
        notes.add("Photographs whose copies have contradictory labels, which were emptied", case)
    else:
        notes.add("Photographs whose copies were merged", case)
    kept = max(copies, key=_preference)
    masks, boxes = dict(kept.row.masks), dict(kept.row.boxes)
    for copy in copies:
        if copy.size == kept.size and _is_oriented_alike(copy, kept):
            masks, boxes = {**copy.row.masks, **masks}, {**copy.row.boxes, **boxes}
        elif copy.row.masks.keys() - masks.keys() or copy.row.boxes.keys() - boxes.keys():
            notes.add("Masks or boxes left out, because they were drawn on a resized or turned copy", copy.row.image)
    preferred = [kept.row, *rows]
    readers = dict.fromkeys(name for row in rows for name in row.readers)
    return replace(
        kept.row,
        labels=undisputed([row.labels for row in rows]),
        held_out=any(row.held_out for row in rows),
        basis=Basis.MODEL_LABELLED if any(row.basis is Basis.MODEL_LABELLED for row in rows) else kept.row.basis,
        blind=_is_blind(preferred),
        reader_code=next((row.reader_code for row in preferred if row.reader_code), ""),
        gestation_days=_first_known(row.gestation_days for row in preferred),
        birth_weight_grams=_first_known(row.birth_weight_grams for row in preferred),
        postmenstrual_days=_first_known(row.postmenstrual_days for row in preferred),
        readers={name: undisputed([row.readers[name] for row in rows if name in row.readers]) for name in readers},
        masks=masks,
        boxes=boxes,
        original=";".join(dict.fromkeys(row.original for row in rows if row.original)),
    )


def _is_blind(copies: Sequence[ManifestRow]) -> bool | None:
    """The copies' labels are joined, so they are blind only if those of every labelled copy were."""
    if any(row.blind is False for row in copies):
        return False
    labelled = [row for row in copies if given(row.labels) or given(row.eye_labels) or given(row.exam_labels)]
    if all(row.blind for row in labelled or copies):
        return True
    return None


def _first_known(values: Iterable[int | None]) -> int | None:
    return next((value for value in values if value is not None), None)


def _is_oriented_alike(one: IdentifiedRow, other: IdentifiedRow) -> bool:
    return one.digest == other.digest or any(
        (ours ^ theirs).bit_count() <= SAME_VIEW_BITS for ours in one.fingerprints for theirs in other.fingerprints
    )


def _preference(copy: IdentifiedRow) -> tuple[int, int, int]:
    """What only this copy can carry comes before its size."""
    row = copy.row
    return len(row.masks) + len(row.boxes), len(given(row.eye_labels) | given(row.exam_labels)), min(copy.size)
