"""Telling that two rows show one photograph, even after it was resized or saved again."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from rop_clinical.eye import SAME_VIEW_BITS
from rop_worker.datasets.pixels import read_row
from rop_worker.datasets.rows import Row
from rop_worker.grading.preprocess.fingerprint import fingerprint
from rop_worker.grading.preprocess.view import SIZE, find_view

Identity = tuple[str, int | None]

_BITS = 256
_BLOCK = 1024
_SMALLEST_SIDE = 96  # A thumbnail has too little detail to tell two photographs apart.


def identify(row: Row, rgb: NDArray[np.uint8] | None = None) -> Identity:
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
    if rows != columns or rows < _SMALLEST_SIDE:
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

    Copies may differ in a fifth of their bits, too many for an index to find them all. Matrix products compare
    every pair instead, in far less time than reading the photographs took.
    """
    matches: list[list[int]] = [[] for _ in wanted]
    ours, theirs = _signs(wanted), _signs(known)
    for top in range(0, len(ours), _BLOCK):
        for left in range(0, len(theirs), _BLOCK):
            agreement = ours[top : top + _BLOCK] @ theirs[left : left + _BLOCK].T
            for place in np.flatnonzero(agreement >= _BITS - 2 * SAME_VIEW_BITS).tolist():
                row, column = divmod(place, agreement.shape[1])
                matches[top + row].append(left + column)
    return matches


def match_in_any_orientation(wanted: Sequence[int], known: Sequence[int]) -> list[list[int]]:
    """As `match_fingerprints`, but a copy may also be mirrored or turned by right angles."""
    by_orientation = [match_fingerprints(turned, known) for turned in zip(*map(_orientations, wanted), strict=True)]
    return [sorted(set().union(*matches)) for matches in zip(*by_orientation, strict=True)]


def _signs(fingerprints: Sequence[int | None]) -> NDArray[np.float32]:
    """A row of 1 and -1 for each; of 0 for None."""
    packed = np.frombuffer(b"".join((value or 0).to_bytes(_BITS // 8) for value in fingerprints), np.uint8)
    signs = np.unpackbits(packed).reshape(-1, _BITS).astype(np.float32) * 2 - 1
    signs[np.array([value is None for value in fingerprints], bool)] = 0
    return signs


def _fingerprint(rgb: NDArray[np.uint8]) -> int | None:
    view = find_view(rgb) if min(rgb.shape[:2]) >= _SMALLEST_SIDE else None
    # Without detail, the signs would be those of the field's outline, which a camera's photographs share.
    return fingerprint(view) if view and view.rgb[..., 1][view.field].std() > 1 else None


@lru_cache(maxsize=32)  # A file's frames come one after another.
def _file_digest(path: Path, modified: int, size: int) -> Any:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256")
