"""Telling that two rows show one photograph, even after it was resized or saved again.

A fingerprint is a perceptual hash of 256 bits. Those of two copies differ in at most SAME_VIEW_BITS.
"""

import hashlib
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from rop_clinical.assessment.eye import SAME_VIEW_BITS
from rop_worker.datasets.pixels import read_row
from rop_worker.datasets.rows import ManifestRow
from rop_worker.grading.preprocess.fingerprint import fingerprint
from rop_worker.grading.preprocess.view import SIZE, find_view

_BITS = 256
_ORIENTATIONS = 8  # Four right angles, each mirrored or not.
_SAMPLES = 800
_SAMPLED_BITS = 22
_KEY_BITS = 24
_CACHED = 2**14  # So many words at a time stay in the processor's cache.
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_LOW_BITS = 2**32 - 1
SMALLEST_SIDE = 96  # A thumbnail has too little detail to tell two photographs apart.


class PictureIdentity(NamedTuple):
    """What a photograph is recognised by."""

    sha256: str  # Of its file. That of a later frame also covers the frame's number.
    fingerprint: int | None  # Of its view. None if it shows nothing.


def identify(row: ManifestRow, rgb: NDArray[np.uint8] | None = None) -> PictureIdentity:
    """Return the checksum and fingerprint of a row's photograph. Pass `rgb` if its pixels are already read."""
    if rgb is None:
        rgb = read_row(row)
    status = row.image.stat()
    digest = _file_digest(row.image, status.st_mtime_ns, status.st_size).copy()
    if row.frame > 1:
        digest.update(f"frame {row.frame}".encode())
    return PictureIdentity(digest.hexdigest(), _fingerprint(rgb))


def unsquashed_fingerprint(rgb: NDArray[np.uint8]) -> int | None:
    """Return the fingerprint that a square picture would have as a 4:3 frame. Sets are often published squashed."""
    rows, columns = rgb.shape[:2]
    if rows != columns or rows < SMALLEST_SIDE:
        return None
    return _fingerprint(np.asarray(cv2.resize(rgb, (columns, rows * 3 // 4), interpolation=cv2.INTER_AREA), np.uint8))


def reshaped_fingerprint(rgb: NDArray[np.uint8]) -> int | None:
    """Return the fingerprint of a square picture as a 4:3 frame, or of any other picture squashed to a square."""
    side = min(rgb.shape[:2])
    if side == max(rgb.shape[:2]):
        return unsquashed_fingerprint(rgb)
    side = min(side, SIZE)
    return _fingerprint(np.asarray(cv2.resize(rgb, (side, side), interpolation=cv2.INTER_AREA), np.uint8))


def _orientations(value: int) -> list[int]:
    """Return a fingerprint in each of its eight orientations.

    Its bits are the signs of a cosine transform. Mirroring changes those of odd frequencies, and turning transposes.
    """
    bits = np.unpackbits(np.frombuffer(value.to_bytes(_BITS // 8), np.uint8)).reshape(16, 16)
    down, across = np.indices(bits.shape) % 2
    orientations = []
    for grid in (bits, bits.T):
        for flips in (0, down, across, down ^ across):
            orientations.append(int.from_bytes(np.packbits(grid ^ flips).tobytes()))
    return orientations


def match_fingerprints(wanted: Sequence[int | None], known: Sequence[int | None]) -> list[list[int]]:
    """Return for each of `wanted` the indices of its copies in `known`. None matches nothing.

    This is locality-sensitive hashing: a pair is compared only if it agrees in one of many fixed samples of the bits.
    That misses about one pair in 800 at the largest distance that copies may have, and far fewer of the nearer ones.
    """
    our_indices, our_words = _words(wanted)
    their_indices, their_words = _words(known)
    matches: list[set[int]] = [set() for _ in wanted]
    key_table = np.zeros(2**_KEY_BITS, bool)
    last_match = np.full(len(our_indices), -1)
    for sample in _samples():
        ours, theirs = _pairs_with_equal_keys(_keys(our_words, sample), _keys(their_words, sample), key_table)
        is_new = last_match[ours] != theirs  # Most copies are found again and again.
        ours = ours[is_new]
        theirs = theirs[is_new]

        distance = np.zeros(len(ours), int)
        for our_word, their_word in zip(our_words, their_words, strict=True):
            distance += np.bitwise_count(our_word[ours] ^ their_word[theirs])
        is_near = distance <= SAME_VIEW_BITS
        last_match[ours[is_near]] = theirs[is_near]
        for one, other in zip(ours[is_near].tolist(), theirs[is_near].tolist(), strict=True):
            matches[our_indices[one]].add(their_indices[other])
    return [sorted(indices) for indices in matches]


def match_in_any_orientation(wanted: Sequence[int], known: Sequence[int]) -> list[list[int]]:
    """Do as `match_fingerprints` does, but also find the copies that are mirrored or turned by right angles."""
    turned = []
    for value in wanted:
        turned += _orientations(value)
    matches = match_fingerprints(turned, known)
    merged = []
    for start in range(0, len(matches), _ORIENTATIONS):
        merged.append(sorted(set().union(*matches[start : start + _ORIENTATIONS])))
    return merged


def _pairs_with_equal_keys(
    our_keys: NDArray[np.int64], their_keys: NDArray[np.int64], key_table: NDArray[np.bool_]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return our index and their index for every pair of equal keys.

    `key_table` is scratch space, with a False for every possible key. It is large, so it is made only once.
    """
    key_table[their_keys] = True
    candidates = np.flatnonzero(key_table[our_keys])
    key_table[their_keys] = False

    # With a key in a number's high bits and its index in the low bits, one plain sort groups the indices by key.
    theirs = np.sort(their_keys << 32 | np.arange(len(their_keys)))
    ours = np.sort(our_keys[candidates] << 32 | candidates)
    keys = ours >> 32
    starts = np.searchsorted(theirs, keys << 32)
    ends = np.searchsorted(theirs, (keys + 1) << 32)

    # Each of ours pairs with the whole run of theirs from its start to its end.
    counts = ends - starts
    our_indices = np.repeat(ours & _LOW_BITS, counts)
    positions = np.repeat(ends - counts.cumsum(), counts) + np.arange(len(our_indices))
    return our_indices, theirs[positions] & _LOW_BITS


def _words(fingerprints: Sequence[int | None]) -> tuple[list[int], NDArray[np.uint64]]:
    """Return the indices of the fingerprints that are not None, and their bits as four rows of 64-bit words."""
    indices = [index for index, value in enumerate(fingerprints) if value is not None]
    packed = b"".join(value.to_bytes(_BITS // 8) for value in fingerprints if value is not None)
    return indices, np.frombuffer(packed, np.uint64).reshape(-1, 4).T.copy()


@cache
def _samples() -> NDArray[np.uint64]:
    """Return the masks that choose each sample's bits. They are the same in every run."""
    chosen = np.tile(np.arange(_BITS) < _SAMPLED_BITS, (_SAMPLES, 1))
    return np.packbits(np.random.default_rng(0).permuted(chosen, axis=1), axis=1).view(np.uint64)


def _keys(words: NDArray[np.uint64], sample: NDArray[np.uint64]) -> NDArray[np.int64]:
    """Return a hash of each fingerprint's sampled bits."""
    mixed = np.zeros(words.shape[1], np.uint64)
    for start in range(0, len(mixed), _CACHED):
        block = mixed[start : start + _CACHED]
        for word, mask in zip(words[:, start : start + _CACHED], sample, strict=True):
            block ^= word & mask
            block *= _MULTIPLIER
        block >>= np.uint64(64 - _KEY_BITS)
    return mixed.view(np.int64)


def _fingerprint(rgb: NDArray[np.uint8]) -> int | None:
    if min(rgb.shape[:2]) < SMALLEST_SIDE:
        return None
    view = find_view(rgb)
    if view is None:
        return None
    # Without detail, the bits would be those of the field's outline, which a camera's photographs share.
    _, green, _ = view.rgb[view.field].T
    return fingerprint(view) if green.std() > 1 else None


@lru_cache(maxsize=32)  # A file's frames come one after another.
def _file_digest(path: Path, modified: int, size: int) -> Any:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256")
