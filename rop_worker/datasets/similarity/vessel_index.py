"""An index of vessel patches, which shortlists the photographs that may show one retina."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from rop_worker.grading.preprocess.view import Array
from rop_worker.mapping.vessel_pattern import VesselPattern

SHORTLIST = 20
_PATCHES = 200  # Of each photograph, the boldest first.
_DIMENSIONS = 32  # The principal components that are kept of a patch's descriptor.
_SAMPLE = 200  # The photographs that the components are fitted to.
_NEIGHBOURS = 6
_KD_TREES: dict[str, Any] = {"algorithm": 1, "trees": 2}  # FLANN's randomised k-d trees.
_SEARCH: dict[str, Any] = {"checks": 64}  # A search visits this many patches, however many there are.
_TURN_BINS = 18
_UNTURNED = 0  # A patch is described as it is, and then turned by half a circle.


class VesselIndex:
    """A nearest-neighbour index of the patterns' patches. To save memory, it keeps a reduced descriptor of each."""

    def __init__(self, patterns: Sequence[VesselPattern]) -> None:
        step = len(patterns) // _SAMPLE + 1
        sample = np.concatenate(
            [patterns[index].comparable[:_PATCHES, _UNTURNED] for index in range(0, len(patterns), step)]
        )
        _, components = np.linalg.eigh(sample.T @ sample)
        self._components = components[:, -_DIMENSIONS:]

        descriptors = np.empty((len(patterns) * _PATCHES, _DIMENSIONS), np.float32)
        self._owners = np.empty(len(descriptors), np.int32)
        self._normals = np.empty(len(descriptors), np.complex64)
        end = 0
        for index, pattern in enumerate(patterns):
            reduced, normals = self._patches(pattern)
            start = end
            end += len(reduced)
            descriptors[start:end] = reduced[:, _UNTURNED]
            self._owners[start:end] = index
            self._normals[start:end] = normals[:, _UNTURNED]
        cv2.setRNGSeed(0)  # The same photographs must give the same trees, and so the same split.
        self._trees = cv2.flann.Index(descriptors[:end], _KD_TREES)

    def shortlist(self, pattern: VesselPattern, excluded: Sequence[int]) -> list[int]:
        """Return the indices of the patterns that are likeliest to overlap this one, best first.

        Each similar patch votes for its pattern and for a rotation of the camera. Only votes that agree count.
        """
        reduced, normals = self._patches(pattern)
        neighbours: Array = self._trees.knnSearch(reduced.reshape(-1, _DIMENSIONS), _NEIGHBOURS, params=_SEARCH)[0]
        turns = np.angle(self._normals[neighbours] / normals.reshape(-1, 1)).ravel()
        bins = np.floor(turns / (2 * np.pi) * _TURN_BINS).astype(int) % _TURN_BINS
        owners, owner_of_vote = np.unique(self._owners[neighbours].ravel(), return_inverse=True)
        votes = np.zeros((len(owners), _TURN_BINS), int)
        np.add.at(votes, (owner_of_vote, bins), 1)
        votes += np.roll(votes, 1, axis=1)  # A turn may lie on the border of two bins.
        ranked = owners[np.argsort(-votes.max(axis=1), kind="stable")]
        return ranked[~np.isin(ranked, excluded)][:SHORTLIST].tolist()

    def _patches(self, pattern: VesselPattern) -> tuple[Array, Array]:
        """Return each patch's reduced descriptor and its vessel's normal, as they are and turned by half a circle."""
        reduced = pattern.comparable[:_PATCHES] @ self._components
        reduced /= np.linalg.norm(reduced, axis=2, keepdims=True) + 1e-6
        normals = pattern.normals[pattern.landmarks[:_PATCHES]]
        return reduced, np.column_stack([normals, -normals])
