"""Finding photographs of one eye that are filed under different patients, by registering their vessels."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np

from rop_clinical import ImageFindings
from rop_worker.datasets.groups import pick
from rop_worker.datasets.pixels import by_file, read_rows
from rop_worker.datasets.rows import ManifestRow
from rop_worker.datasets.similarity.duplicates import Advance, joined_patients
from rop_worker.datasets.similarity.identity import SMALLEST_SIDE
from rop_worker.datasets.similarity.vessel_index import VesselIndex
from rop_worker.datasets.splits import patient_groups
from rop_worker.grading.pictures import preview_jpeg
from rop_worker.grading.preprocess.view import Array, thumbnail
from rop_worker.grading.results import GradedImage
from rop_worker.mapping.registration import register
from rop_worker.mapping.vessel_pattern import VesselPattern, describe_view

Pair = tuple[int, int]  # Two indices in a list of rows, the earlier first.

STEPS_PER_ROW = 2  # For a progress bar: each photograph is described, and later compared.
_LEAST_EVIDENCE = 6.0  # More than a map asks for, since a search tries many more pairs that could be wrong.
_RIM = 0.85  # In radii of the field.
_PATTERNS_IN_MEMORY = 200


class _StoredPatterns(Sequence[VesselPattern]):
    """Patterns in a folder. Ten thousand of them would take 6 GB of memory while they are compared."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._count = 0
        self._read: Callable[[int], VesselPattern] = lru_cache(_PATTERNS_IN_MEMORY)(self._read_file)

    def append(self, stored: bytes) -> None:
        """Add what `describe_view` gave."""
        (self._folder / str(self._count)).write_bytes(stored)
        self._count += 1

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        if index >= self._count:
            raise IndexError(index)
        return self._read(index)

    def _read_file(self, index: int) -> VesselPattern:
        pattern = VesselPattern.read((self._folder / str(index)).read_bytes())
        assert pattern is not None
        return pattern


def find_same_eye(rows: Sequence[ManifestRow], advance: Advance = lambda _: None) -> list[Pair]:
    """Return the pairs of rows that show one retina, of patients whom a split does not yet keep together.

    Each photograph is registered with a shortlist of others, so the time grows in step with the photographs.
    """
    with TemporaryDirectory() as folder:
        patterns = _StoredPatterns(Path(folder))
        described = []  # The index in `rows` of each pattern.
        for indices in by_file(rows):
            for index, rgb in zip(indices, read_rows(pick(rows, indices)), strict=True):
                stored = _describe(rgb)
                if stored:
                    patterns.append(stored)
                    described.append(index)
            advance(len(indices))
        advance(len(rows) - len(described))

        number_of = {index: number for number, index in enumerate(described)}
        groups = []
        for group in patient_groups(rows):
            groups.append([number_of[index] for index in group if index in number_of])
        pairs = set()
        for match in _matches(patterns, groups, advance):
            earlier, later = sorted(pick(described, match))
            pairs.add((earlier, later))
    return sorted(pairs)


def join_same_eye(rows: Sequence[ManifestRow], pairs: Sequence[Pair]) -> list[ManifestRow]:
    """Give the patients of each pair one `joined` name, so that a split keeps them together."""
    together = [[row] for row in rows] + [[rows[one], rows[other]] for one, other in pairs]
    names = joined_patients(together)
    return [replace(row, joined=names.get(row.patient, "")) for row in rows]


def _matches(patterns: Sequence[VesselPattern], groups: Sequence[list[int]], advance: Advance) -> Iterator[Pair]:
    """Yield the indices of patterns in different groups that overlap. A pair may come once in each order."""
    if not patterns:
        return
    vessel_index = VesselIndex(patterns)
    for group in groups:
        for one in group:
            pattern = patterns[one]
            for other in vessel_index.shortlist(pattern, excluded=group):
                if _is_same_retina(pattern, patterns[other]):
                    yield one, other
            advance(1)


def _is_same_retina(pattern: VesselPattern, other: VesselPattern) -> bool:
    overlap = register(pattern, other)
    if overlap is None or overlap.evidence < _LEAST_EVIDENCE:
        return False
    # In pictures without vessels, the rim of the field can pass for one.
    is_on_both_rims = (np.abs(overlap.here) > _RIM) & (np.abs(overlap.there) > _RIM)
    return bool(is_on_both_rims.mean() < 0.5)


def _describe(rgb: Array) -> bytes:
    """Describe the vessels from the picture alone, with an empty mask, so that a split depends on no model."""
    rows, columns = rgb.shape[:2]
    if min(rows, columns) < SMALLEST_SIDE:
        return b""
    small = thumbnail(rgb)
    _, no_masks = cv2.imencode(".png", np.zeros_like(small))
    return describe_view(GradedImage(ImageFindings("", None), (columns, rows), preview_jpeg(small), no_masks.tobytes()))
