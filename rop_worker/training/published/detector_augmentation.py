"""Random changes to the detector's training pictures, which their boxes follow."""

import cv2
import numpy as np

from rop_worker.grading.preprocess.view import Array

_GREY = 128  # What a `detector_picture` has outside the field.


def augmented(picture: Array, edges: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Mirror, transpose and stretch the picture, which keeps its boxes tight, and change its contrast and tint.

    `edges` has a row for each box: left, top, right and bottom. Return the new picture and the new edges.
    """
    size = len(picture)
    left, top, right, bottom = edges.T
    if rng.random() < 0.5:
        picture = picture[:, ::-1]
        left, right = size - right, size - left
    if rng.random() < 0.5:
        picture = picture[::-1]
        top, bottom = size - bottom, size - top
    if rng.random() < 0.2:
        picture = picture.transpose(1, 0, 2)
        left, top = top, left
        right, bottom = bottom, right
    edges = np.column_stack([left, top, right, bottom])
    picture, edges = _reframed(np.ascontiguousarray(picture), edges, rng)
    gain = (rng.uniform(0.65, 1.3) * rng.uniform(0.9, 1.1, 3)).astype(np.float32)
    tint = rng.uniform(-10, 10, 3).astype(np.float32)
    return np.clip((picture - np.float32(_GREY)) * gain + _GREY + tint, 0, 255).astype(np.uint8), edges


def _reframed(picture: Array, edges: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Move each side of the picture in or out at random, without cutting a box."""
    size = len(picture)
    top_lefts, bottom_rights = np.hsplit(edges, 2)
    top_left = np.vstack([size * rng.uniform(-0.1, 0.15, 2), top_lefts]).min(axis=0)
    bottom_right = np.vstack([size * rng.uniform(0.85, 1.1, 2), bottom_rights]).max(axis=0)
    zoom = size / (bottom_right - top_left)
    matrix = np.column_stack([np.diag(zoom), -top_left * zoom])
    picture = cv2.warpAffine(picture, matrix, (size, size), borderValue=(_GREY, _GREY, _GREY))
    return picture, (edges - np.tile(top_left, 2)) * np.tile(zoom, 2)
