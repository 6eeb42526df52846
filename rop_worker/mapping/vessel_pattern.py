"""What one photograph gives the map: its field, and the pattern of its vessels. Worked out once, when it is graded.

Positions are complex numbers, across + down * 1j, from the middle of the camera's field and in its radii.
"""

import io
import zipfile
import zlib
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from PIL import Image

from rop_clinical import ImageFindings, Point
from rop_worker.grading.measure.curvature import Curvature
from rop_worker.grading.networks.shape import GREEN
from rop_worker.grading.preprocess.view import SIZE, Array, View, find_view, inset, smooth_within
from rop_worker.grading.results import MASKS, GradedImage

_FORMAT = 1
_RADIUS = SIZE / 2
PIXEL = 1 / _RADIUS  # One pixel of a view, in radii.
_MOST_POINTS = 1200
_MOST_LANDMARKS = 400
_LOOKUP = 256  # Cells across the table of nearest points.
_PATCH = 5.0  # OpenCV's size for a SIFT patch, which makes it an eighth of the field.
_FAINTEST = 3.0  # A fainter line, against the mean of its surroundings, is most often noise.


@dataclass(frozen=True, eq=False)
class VesselPattern:
    """Points along one photograph's vessels, with SIFT descriptors of the surroundings of some of them."""

    centre: complex  # Of the field, in the pixels of the source frame.
    radius: float  # Of the field, in those pixels.
    outline: Array  # Of the field.
    points: Array  # On the vessels' centre lines.
    normals: Array  # Across the vessel at each point, of length 1.
    landmarks: Array  # The indices of the points that have a descriptor.
    descriptors: Array
    trace: bytes = b""  # As `GradedImage.trace`. Earlier releases stored none.

    @staticmethod
    def read(stored: bytes) -> "VesselPattern | None":
        """Read what `describe_view` gave. Return None if that is empty, damaged or of another format."""
        try:
            with np.load(io.BytesIO(stored), allow_pickle=False) as parts:
                if parts["format"] != _FORMAT:
                    return None
                across, down, radius = parts["field"].tolist()
                trace = parts["trace"].tobytes() if "trace" in parts else b""
                return VesselPattern(
                    centre=complex(across, down),
                    radius=radius,
                    outline=parts["outline"].astype(complex),
                    points=parts["points"].astype(complex),
                    normals=np.exp(1j * parts["angles"].astype(float)),
                    landmarks=parts["landmarks"],
                    descriptors=parts["descriptors"],
                    trace=trace,
                )
        except (EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error):
            return None

    def place(self, point: Point) -> complex:
        """Return a point of the source frame as a position in the field."""
        return (complex(*point) - self.centre) / self.radius

    def nearest(self, places: Array) -> Array:
        """Return the index of the point nearest each place, or -1 for a place outside the field."""
        columns, rows = _cells(places)
        return self._nearest[rows, columns]

    @cached_property
    def comparable(self) -> Array:
        """Each descriptor at length 1, as it is and turned by half a circle, since a vessel runs both ways."""
        roots = np.sqrt(self.descriptors, dtype=np.float32)
        turned = np.roll(roots.reshape(-1, 16, 8)[:, ::-1], 4, axis=2).reshape(roots.shape)
        both = np.stack([roots, turned], axis=1)
        both -= both.mean(axis=2, keepdims=True)
        both -= both.mean(axis=(0, 1))  # What all of them share is a vessel through the middle.
        return both / (np.linalg.norm(both, axis=2, keepdims=True) + 1e-6)

    @cached_property
    def _nearest(self) -> Array:
        """A table over the field, with the index of the point nearest each cell."""
        columns, rows = _cells(self.points)
        empty = np.ones((_LOOKUP, _LOOKUP), np.uint8)
        empty[rows, columns] = 0
        _, found = cv2.distanceTransformWithLabels(empty, cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL)
        labels = found.astype(int)
        indices = np.zeros(labels.max() + 1, np.int16)
        indices[labels[rows, columns]] = np.arange(len(rows))
        field = np.zeros_like(empty)
        cv2.fillConvexPoly(field, np.column_stack(_cells(self.outline)).astype(np.int32), 1)
        return np.where(field, indices[labels], -1)


@dataclass(frozen=True, eq=False)
class MappedView:
    """One photograph, as the map takes it."""

    image: ImageFindings
    pattern: VesselPattern


def describe_view(graded: GradedImage) -> bytes:
    """Return a graded image's pattern as bytes to store: none if it was not gradable, or shows next to no vessel."""
    if not graded.findings.gradable or graded.masks is None:
        return b""
    preview = _decode(graded.preview)
    view = find_view(preview)
    if view is None:
        return b""
    field = inset(view.field, 6)
    vessel_mask = _decode(graded.masks)[..., MASKS.index("vessels")].copy()
    strength, angles = _dark_lines(view, view.crop(vessel_mask), field)
    columns, rows = _centre_lines(strength, angles)
    kept = _one_in_each_square(columns, rows, 3)[:_MOST_POINTS]
    columns = columns[kept]
    rows = rows[kept]
    landmarks = _one_in_each_square(columns, rows, 7)[:_MOST_LANDMARKS]
    if len(landmarks) < 20:
        return b""

    source_width, _ = graded.size
    zoom = source_width / preview.shape[1]
    radius = _RADIUS * view.scale * zoom
    centre = [corner * zoom + radius - 0.5 for corner in view.origin]
    buffer = io.BytesIO()
    np.savez_compressed(
        buffer,
        format=_FORMAT,
        field=[*centre, radius],
        outline=_outline_of(field),
        points=_places(columns, rows),
        angles=angles[rows, columns].astype(np.float16),
        landmarks=landmarks.astype(np.int16),
        descriptors=_descriptors(strength, columns[landmarks], rows[landmarks], angles),
        trace=np.frombuffer(graded.trace, np.uint8),
    )
    return buffer.getvalue()


def _decode(file: bytes) -> Array:
    return np.asarray(Image.open(io.BytesIO(file)).convert("RGB"))


def _outline_of(field: Array) -> Array:
    """Return the positions of the corners of a polygon around the field."""
    contours, _ = cv2.findContours(field.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    columns, rows = cv2.approxPolyDP(cv2.convexHull(contours[0]), 1, closed=True)[:, 0].T
    return _places(columns, rows)


def _dark_lines(view: View, vessel_mask: Array, field: Array) -> tuple[Array, Array]:
    """Return how like a vessel each pixel is, and the angle of the direction across that vessel."""
    green = view.rgb[..., GREEN].astype(np.float32)
    light = smooth_within(green, view.field, 8)
    curvature = Curvature.of((green - light) / (light + 8) * view.field, sigma=2.2)
    # This is the curvature across less that along, so that a dark spot scores nothing.
    strength = np.clip(np.minimum(cv2.magnitude(curvature.cosine, curvature.sine), curvature.total), 0, None)
    strength /= smooth_within(strength, field, 30) + 1e-6
    # The choroid and the edges of reflexes make lines too, so those that the model calls vessels count for more.
    vessels = cv2.GaussianBlur(vessel_mask.astype(np.float32) / 255, (0, 0), 2)
    strength *= (0.5 + np.minimum(2 * vessels, 1)) * field
    cosine = cv2.GaussianBlur(curvature.cosine * strength, (0, 0), 2.5)
    sine = cv2.GaussianBlur(curvature.sine * strength, (0, 0), 2.5)
    return strength, cv2.phase(cosine, sine) / 2


def _centre_lines(strength: Array, angles: Array) -> tuple[Array, Array]:
    """Return the columns and rows where a line is at its strongest across its width, strongest first."""
    rows, columns = np.nonzero(strength > _FAINTEST)
    across = np.round(np.cos(angles[rows, columns])).astype(int)
    down = np.round(np.sin(angles[rows, columns])).astype(int)
    here = strength[rows, columns]
    is_peak = (here >= strength[rows + down, columns + across]) & (here > strength[rows - down, columns - across])
    order = np.argsort(-here[is_peak], kind="stable")
    return columns[is_peak][order], rows[is_peak][order]


def _one_in_each_square(columns: Array, rows: Array, side: int) -> Array:
    """Return the index of the first point in each square of so many pixels, in the points' order."""
    squares = rows // side * SIZE + columns // side
    _, firsts = np.unique(squares, return_index=True)
    return np.sort(firsts)


def _descriptors(strength: Array, columns: Array, rows: Array, angles: Array) -> Array:
    """Return a SIFT descriptor of the lines around each point, turned with the vessel there."""
    picture = cv2.convertScaleAbs(cv2.sqrt(strength), alpha=60)
    half_size = cv2.resize(picture, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    degrees = np.degrees(angles[rows, columns])
    keypoints = []
    for column, row, angle in zip(columns.tolist(), rows.tolist(), degrees.tolist(), strict=True):
        keypoints.append(cv2.KeyPoint(column / 2, row / 2, _PATCH, angle))
    _, descriptors = cv2.SIFT.create().compute(half_size, keypoints)
    return descriptors.astype(np.uint8)


def _places(columns: Array, rows: Array) -> Array:
    """Return pixels of a view as positions in the field."""
    return ((columns + 0.5 + 1j * (rows + 0.5)) / _RADIUS - (1 + 1j)).astype(np.complex64)


def _cells(places: Array) -> tuple[Array, Array]:
    """Return the column and row of each position in the table of nearest points."""
    columns = (_LOOKUP / 2 * (places.real + 1)).clip(0, _LOOKUP - 1).astype(int)
    rows = (_LOOKUP / 2 * (places.imag + 1)).clip(0, _LOOKUP - 1).astype(int)
    return columns, rows
