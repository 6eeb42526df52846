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
from rop_worker.grading.preprocess.view import SIZE, Array, View, find_view, inset, smooth_within
from rop_worker.grading.results import GradedImage

_FORMAT = 1
_RADIUS = SIZE / 2
PIXEL = 1 / _RADIUS
_MOST_POINTS = 1200
_MOST_LANDMARKS = 400
_LOOKUP = 256  # Cells across the table of nearest points.
_PATCH = 5.0  # OpenCV's size for a SIFT patch, which makes it an eighth of the field.
_FAINTEST = 3.0  # A fainter line, against the mean of its surroundings, is most often noise.


@dataclass(frozen=True, eq=False)
class VesselPattern:
    centre: complex  # Of the field, in the pixels of the source frame, as is the radius.
    radius: float
    outline: Array  # Of the field.
    points: Array  # On the vessels' centre lines.
    normals: Array  # Across the vessel at each point, of length 1.
    landmarks: Array  # The indices of the points that have a descriptor.
    descriptors: Array
    trace: bytes = b""  # As `GradedImage.trace`. Earlier releases stored none.

    @staticmethod
    def read(stored: bytes) -> "VesselPattern | None":
        """From what `describe_view` gave. None if that is empty, damaged or of another format."""
        try:
            with np.load(io.BytesIO(stored), allow_pickle=False) as parts:
                if parts["format"] != _FORMAT:
                    return None
                across, down, radius = parts["field"].tolist()
                return VesselPattern(
                    centre=complex(across, down),
                    radius=radius,
                    outline=parts["outline"].astype(complex),
                    points=parts["points"].astype(complex),
                    normals=np.exp(1j * parts["angles"].astype(float)),
                    landmarks=parts["landmarks"],
                    descriptors=parts["descriptors"],
                    trace=parts["trace"].tobytes() if "trace" in parts else b"",
                )
        except (EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error):
            return None

    def place(self, point: Point) -> complex:
        """Where a point of the source frame lies."""
        return (complex(*point) - self.centre) / self.radius

    def nearest(self, places: Array) -> Array:
        """The index of the point nearest each place, or -1 for a place outside the field."""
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
        columns, rows = _cells(self.points)
        empty = np.ones((_LOOKUP, _LOOKUP), np.uint8)
        empty[rows, columns] = 0
        labels: Array = cv2.distanceTransformWithLabels(empty, cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL)[1]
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
    """The pattern of a graded image, to store. Empty if it was not gradable, or shows next to no vessel."""
    if not graded.findings.gradable or graded.masks is None:
        return b""
    preview, masks = (
        np.asarray(Image.open(io.BytesIO(file)).convert("RGB")) for file in (graded.preview, graded.masks)
    )
    view = find_view(preview)
    if view is None:
        return b""
    field = inset(view.field, 6)
    strength, angles = _dark_lines(view, view.crop(masks[..., 1].copy()), field)
    columns, rows = _centre_lines(strength, angles)
    kept = _spread(columns, rows, 3)[:_MOST_POINTS]
    columns, rows = columns[kept], rows[kept]
    landmarks = _spread(columns, rows, 7)[:_MOST_LANDMARKS]
    if len(landmarks) < 20:
        return b""

    zoom = graded.size[0] / preview.shape[1]
    radius = _RADIUS * view.scale * zoom
    outline = cv2.convexHull(cv2.findContours(field.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0][0])
    buffer = io.BytesIO()
    np.savez_compressed(
        buffer,
        format=_FORMAT,
        field=[*(corner * zoom + radius - 0.5 for corner in view.origin), radius],
        outline=_places(*cv2.approxPolyDP(outline, 1, closed=True)[:, 0].T),
        points=_places(columns, rows),
        angles=angles[rows, columns].astype(np.float16),
        landmarks=landmarks.astype(np.int16),
        descriptors=_describe(strength, columns[landmarks], rows[landmarks], angles),
        trace=np.frombuffer(graded.trace, np.uint8),
    )
    return buffer.getvalue()


def _dark_lines(view: View, vessel_mask: Array, field: Array) -> tuple[Array, Array]:
    """How like a vessel each pixel is, and the direction across that vessel."""
    green = view.rgb[..., 1].astype(np.float32)
    light = smooth_within(green, view.field, 8)
    relief = cv2.GaussianBlur((green - light) / (light + 8) * view.field, (0, 0), 2.2)
    xx, yy, xy = (cv2.Sobel(relief, cv2.CV_32F, *order) for order in ((2, 0), (0, 2), (1, 1)))
    difference, twice = xx - yy, 2 * xy
    # Curvature across less curvature along, so that a dark spot scores nothing.
    strength = np.clip(np.minimum(cv2.magnitude(difference, twice), xx + yy), 0, None)
    strength /= smooth_within(strength, field, 30) + 1e-6
    # The choroid and the edges of reflexes make lines too, so those that the model calls vessels count for more.
    vessels = cv2.GaussianBlur(vessel_mask.astype(np.float32) / 255, (0, 0), 2)
    strength *= (0.5 + np.minimum(2 * vessels, 1)) * field
    smoothed = (cv2.GaussianBlur(part * strength, (0, 0), 2.5) for part in (difference, twice))
    return strength, cv2.phase(*smoothed) / 2


def _centre_lines(strength: Array, angles: Array) -> tuple[Array, Array]:
    """The columns and rows where a line is at its strongest across its width, strongest first."""
    rows, columns = np.nonzero(strength > _FAINTEST)
    across, down = (np.round(part(angles[rows, columns])).astype(int) for part in (np.cos, np.sin))
    here = strength[rows, columns]
    peaks = (here >= strength[rows + down, columns + across]) & (here > strength[rows - down, columns - across])
    order = np.argsort(-here[peaks], kind="stable")
    return columns[peaks][order], rows[peaks][order]


def _spread(columns: Array, rows: Array, step: int) -> Array:
    """The index of the first point in each square of `step` pixels."""
    return np.sort(np.unique(rows // step * SIZE + columns // step, return_index=True)[1])


def _describe(strength: Array, columns: Array, rows: Array, angles: Array) -> Array:
    picture = cv2.resize(
        cv2.convertScaleAbs(cv2.sqrt(strength), alpha=60), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA
    )
    places = zip((columns / 2).tolist(), (rows / 2).tolist(), np.degrees(angles[rows, columns]).tolist(), strict=True)
    keypoints = [cv2.KeyPoint(x, y, _PATCH, angle) for x, y, angle in places]
    return cv2.SIFT.create().compute(picture, keypoints)[1].astype(np.uint8)


def _places(columns: Array, rows: Array) -> Array:
    return ((columns + 0.5 + 1j * (rows + 0.5)) / _RADIUS - (1 + 1j)).astype(np.complex64)


def _cells(places: Array) -> tuple[Array, Array]:
    columns, rows = ((_LOOKUP / 2 * (part + 1)).clip(0, _LOOKUP - 1).astype(int) for part in (places.real, places.imag))
    return columns, rows
