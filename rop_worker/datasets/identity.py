"""Telling that two rows show one photograph, even after it was resized or saved again."""

import hashlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rop_clinical.eye import SAME_VIEW_BITS
from rop_worker.datasets.pixels import read_row
from rop_worker.datasets.rows import Row
from rop_worker.grading.fingerprint import fingerprint
from rop_worker.grading.view import find_view

Identity = tuple[str, int | None]

_BITS = 256
_BLOCK = 1024


def identify(row: Row, rgb: NDArray[np.uint8] | None = None) -> Identity:
    """The file's SHA-256, and the fingerprint of its view if it shows anything. Pass `rgb` if it is already read.

    A later frame of a file has the digest of the file and its number.
    """
    view = find_view(read_row(row) if rgb is None else rgb)
    with row.image.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    if row.frame > 1:
        digest.update(f"frame {row.frame}".encode())
    # Without detail, the signs would be those of the field's outline, which a camera's photographs share.
    detailed = view is not None and view.rgb[view.field][:, 1].std() > 1
    return digest.hexdigest(), fingerprint(view) if view and detailed else None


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


def _signs(fingerprints: Sequence[int | None]) -> NDArray[np.float32]:
    """A row of 1 and -1 for each; of 0 for None."""
    packed = np.frombuffer(b"".join((value or 0).to_bytes(_BITS // 8) for value in fingerprints), np.uint8)
    signs = np.unpackbits(packed).reshape(-1, _BITS).astype(np.float32) * 2 - 1
    signs[np.array([value is None for value in fingerprints], bool)] = 0
    return signs
