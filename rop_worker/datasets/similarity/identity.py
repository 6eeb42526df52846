"""Telling that two rows show one photograph, even after it was resized or saved again."""

import hashlib
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from rop_clinical.assessment.eye import SAME_VIEW_BITS
from rop_worker.datasets.pixels import read_row
from rop_worker.datasets.rows import ManifestRow
from rop_worker.grading.preprocess.fingerprint import fingerprint
from rop_worker.grading.preprocess.view import SIZE, find_view

Identity = tuple[str, int | None]

_BITS = 256
_SAMPLES, _SAMPLED_BITS, _KEY_BITS = 800, 22, 24
_CACHED = 2**14  # So many words at a time stay in the processor's cache.
_MULTIPLIER, _LOW = np.uint64(0x9E3779B97F4A7C15), 2**32 - 1
SMALLEST_SIDE = 96  # A thumbnail has too little detail to tell two photographs apart.


def identify(row: ManifestRow, rgb: NDArray[np.uint8] | None = None) -> Identity:
    """The file's SHA-256, and the fingerprint of its view if it shows anything. Pass `rgb` if it is already read.

    A later frame of a file has the digest of the file and its number.
    """
    view = _fingerprint(read_row(row) if rgb is None else rgb)
    status = row.image.stat()
    digest = _file_digest(row.image, status.st_mtime_ns, status.st_size).copy()
    if row.frame > 1:
        digest.update(f"frame {row.frame}".encode())
    return digest.hexdigest(), view


def unsquashed_fingerprint(rgb: NDArray[np.uint8]) -> int | None:
    """The fingerprint that a square picture would have had as a 4:3 frame: sets are often published squashed."""
    rows, columns = rgb.shape[:2]
    if rows != columns or rows < SMALLEST_SIDE:
        return None
    return _fingerprint(np.asarray(cv2.resize(rgb, (columns, rows * 3 // 4), interpolation=cv2.INTER_AREA), np.uint8))


def reshaped_fingerprint(rgb: NDArray[np.uint8]) -> int | None:
    """The fingerprint of a square picture as a 4:3 frame, or of any other squashed to a square."""
    side = min(rgb.shape[:2])
    if side == max(rgb.shape[:2]):
        return unsquashed_fingerprint(rgb)
    side = min(side, SIZE)
    return _fingerprint(np.asarray(cv2.resize(rgb, (side, side), interpolation=cv2.INTER_AREA), np.uint8))


def _orientations(value: int) -> list[int]:
    """A fingerprint as it is, mirrored either way and turned by right angles.

    Its bits are the signs of a cosine transform. Mirroring changes those of odd frequencies, and turning transposes.
    """
    bits = np.unpackbits(np.frombuffer(value.to_bytes(_BITS // 8), np.uint8)).reshape(16, 16)
    down, across = np.indices(bits.shape) % 2
    turned = (grid ^ flips for grid in (bits, bits.T) for flips in (0, down, across, down ^ across))
    return [int.from_bytes(np.packbits(grid).tobytes()) for grid in turned]


def match_fingerprints(wanted: Sequence[int | None], known: Sequence[int | None]) -> list[list[int]]:
    """For each of `wanted`, the places in `known` of its copies. None matches nothing.

    Pairs are compared only if they agree in one of many fixed samples of their bits. That misses about one pair in
    800 of those that differ by the most that copies may, and far fewer of those that are nearer.
    """
    (our_places, ours), (their_places, theirs) = _words(wanted), _words(known)
    matches: list[set[int]] = [set() for _ in wanted]
    is_taken = np.zeros(2**_KEY_BITS, bool)
    latest = np.full(len(our_places), -1)
    for sample in _samples():
        our_keys, their_keys = _keys(ours, sample), _keys(theirs, sample)
        is_taken[their_keys] = True
        rows = np.flatnonzero(is_taken[our_keys])
        is_taken[their_keys] = False
        # With each key's place in its low bits, one sort of plain numbers groups the places by key.
        index = np.sort(their_keys << 32 | np.arange(len(their_keys)))
        asked = np.sort(our_keys[rows] << 32 | rows)
        first, last = (np.searchsorted(index, (asked >> 32) + step << 32) for step in (0, 1))
        counts = last - first
        rows = np.repeat(asked & _LOW, counts)
        columns = index[np.repeat(last - counts.cumsum(), counts) + np.arange(len(rows))] & _LOW
        is_unknown = latest[rows] != columns  # Most copies are found again and again.
        rows, columns = rows[is_unknown], columns[is_unknown]
        distance = sum(np.bitwise_count(a[rows] ^ b[columns]).astype(int) for a, b in zip(ours, theirs, strict=True))
        is_near = distance <= SAME_VIEW_BITS
        latest[rows[is_near]] = columns[is_near]
        for row, column in zip(rows[is_near].tolist(), columns[is_near].tolist(), strict=True):
            matches[our_places[row]].add(their_places[column])
    return [sorted(places) for places in matches]


def match_in_any_orientation(wanted: Sequence[int], known: Sequence[int]) -> list[list[int]]:
    """As `match_fingerprints`, but a copy may also be mirrored or turned by right angles."""
    matches = match_fingerprints([turned for value in wanted for turned in _orientations(value)], known)
    return [sorted(set().union(*matches[start : start + 8])) for start in range(0, len(matches), 8)]


def _words(fingerprints: Sequence[int | None]) -> tuple[list[int], NDArray[np.uint64]]:
    """The places of those that are known, and their bits as four rows of words."""
    places = [place for place, value in enumerate(fingerprints) if value is not None]
    packed = b"".join(value.to_bytes(_BITS // 8) for value in fingerprints if value is not None)
    return places, np.frombuffer(packed, np.uint64).reshape(-1, 4).T.copy()


@cache
def _samples() -> NDArray[np.uint64]:
    """Masks of a few bits each, the same in every run."""
    chosen = np.tile(np.arange(_BITS) < _SAMPLED_BITS, (_SAMPLES, 1))
    return np.packbits(np.random.default_rng(0).permuted(chosen, axis=1), axis=1).view(np.uint64)


def _keys(words: NDArray[np.uint64], sample: NDArray[np.uint64]) -> NDArray[np.int64]:
    """A hash of each fingerprint's sampled bits."""
    mixed = np.zeros(words.shape[1], np.uint64)
    for start in range(0, len(mixed), _CACHED):
        block = mixed[start : start + _CACHED]
        for word, mask in zip(words[:, start : start + _CACHED], sample, strict=True):
            block ^= word & mask
            block *= _MULTIPLIER
        block >>= np.uint64(64 - _KEY_BITS)
    return mixed.view(np.int64)


def _fingerprint(rgb: NDArray[np.uint8]) -> int | None:
    view = find_view(rgb) if min(rgb.shape[:2]) >= SMALLEST_SIDE else None
    # Without detail, the signs would be those of the field's outline, which a camera's photographs share.
    return fingerprint(view) if view and view.rgb[..., 1][view.field].std() > 1 else None


@lru_cache(maxsize=32)  # A file's frames come one after another.
def _file_digest(path: Path, modified: int, size: int) -> Any:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256")
