"""An eye's joined views, blended into one picture with the disc at the middle of its zones."""

from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from reports.document import Picture, Pictures, ReportDocument, SourceImage
from reports.overlay import NOT_SEEN_LEGEND, Outlines, draw_on_map
from rop_clinical import EyeMap, EyeResult, Laterality, PlacedView, Point

Array = NDArray[Any]

MONTAGE_LEGEND = (
    "Ridge: yellow outline. Optic disc: small circle. Fovea: cross. Zone I and posterior zone II: dashed circles. "
    f"{NOT_SEEN_LEGEND}"
)
_MOST_VIEWS = 12
_UNSEEN_SHARE = 1e-3  # Of the depth that unseen retina keeps, so that it shows only where no view saw the place.
_COARSE = 8  # Pixels of the montage for each that is mapped exactly, and in which exposure and seams are worked out.


def montage(
    document: ReportDocument, pictures: Pictures, side: Laterality | None, *, overlays: bool = True, width: int = 960
) -> Image.Image | None:
    """A 4:3 picture, the same with and without overlays. None if the eye has no map, or its pictures are gone."""
    eye, views = document.exam.eye(side), blended_views(document, pictures, side)
    if eye is None or eye.map is None or not views:
        return None

    size = width, width * 3 // 4
    rims = np.concatenate([eye.map.to_map(view, _places(view.outline)) for view in eye.map.placed])
    low, high = complex(rims.real.min(), rims.imag.min()), complex(rims.real.max(), rims.imag.max())
    scale = 0.98 * min(size[0] / (high - low).real, size[1] / (high - low).imag)
    disc = complex(*size) / 2 - scale * (low + high) / 2
    rows, columns = np.indices((size[1] // _COARSE, size[0] // _COARSE)) * _COARSE + (_COARSE - 1) / 2
    grid = (columns + 1j * rows - disc) / scale
    unseen = {image.source: image.unseen for image in eye.images}
    warped = [_warp(eye.map, view, picture, unseen[view.source], grid, size) for view, picture in views]
    photo = Image.fromarray(_blend([(view.rgb, view.seen_depth + _UNSEEN_SHARE * view.depth) for view in warped]))
    if overlays:
        draw_on_map(photo, eye.map, disc, scale, tuple(_ridge(eye, eye.map, disc, scale, size)), _seen_by_none(warped))
    return photo


def montage_jpeg(
    document: ReportDocument, pictures: Pictures, side: Laterality | None, *, overlays: bool = True, width: int = 960
) -> bytes | None:
    """The montage as a file."""
    photo = montage(document, pictures, side, overlays=overlays, width=width)
    if photo is None:
        return None
    buffer = BytesIO()
    photo.save(buffer, "JPEG", quality=85)
    return buffer.getvalue()


def blended_views(
    document: ReportDocument, pictures: Pictures, side: Laterality | None
) -> list[tuple[PlacedView, Picture]]:
    """The views whose pixels make the montage, if there is one. Of very many, those aimed furthest apart."""
    eye = None if document.withdrawn else document.exam.eye(side)
    if eye is None or eye.map is None:
        return []
    aims = {view.source: eye.map.to_map(view, complex(*view.centre)) for view in eye.map.placed}
    chosen, rest = list(eye.map.placed[:1]), list(eye.map.placed[1:])
    while rest and len(chosen) < _MOST_VIEWS:
        chosen.append(max(rest, key=lambda view: min(abs(aims[view.source] - aims[other.source]) for other in chosen)))
        rest.remove(chosen[-1])
    loaded = [(view, document.images.get(view.source, SourceImage()).load(pictures)) for view in chosen]
    views = [(view, picture) for view, picture in loaded if picture]
    return views if len(views) > 1 else []


@dataclass(frozen=True)
class _Warped:
    """A view on the montage."""

    rgb: Array
    depth: Array  # How deep within its field each pixel lies, from 0 to 1.
    seen_depth: Array  # The same, within the part of its field that was seen.


def _warp(
    eye: EyeMap, view: PlacedView, picture: Picture, unseen: Outlines, grid: Array, size: tuple[int, int]
) -> _Warped:
    rgb = np.asarray(Image.open(BytesIO(picture.preview)).convert("RGB"))
    zoom = rgb.shape[1] / picture.size[0]
    source = eye.to_view(view, grid)
    # Opposite the view's aim the transform passes through infinity, and interpolating there would sweep its field.
    near: Array = (np.abs(source - complex(*view.centre)) < 1.5 * view.radius).astype(np.float32)
    near = cv2.resize(near, size, interpolation=cv2.INTER_NEAREST)
    pixels = (source + 0.5 + 0.5j) * zoom - (0.5 + 0.5j)
    across, down = (cv2.resize(part.astype(np.float32), size) for part in (pixels.real, pixels.imag))

    def depth_within(mask: Array) -> Array:
        depth = cv2.distanceTransform(mask, cv2.DIST_L2, 3) / np.float32(view.radius * zoom)
        return near * cv2.remap(depth, across, down, cv2.INTER_LINEAR)

    field = np.zeros(rgb.shape[:2], np.uint8)
    cv2.fillConvexPoly(field, np.round(np.array(view.outline) * zoom).astype(np.int32), 1)
    depth = depth_within(field)
    for outline in filter(None, unseen):
        cv2.fillPoly(field, [np.round(np.array(outline) * zoom).astype(np.int32)], 0)
    return _Warped(cv2.remap(rgb, across, down, cv2.INTER_LINEAR), depth, depth_within(field) if unseen else depth)


def _seen_by_none(views: list[_Warped]) -> Image.Image:
    """Return a mask of the retina that was photographed, but in which no view could have shown a ridge."""
    photographed = np.any([view.depth > 0 for view in views], axis=0)
    seen = np.any([view.seen_depth > 0 for view in views], axis=0)
    return Image.fromarray(photographed & ~seen).convert("L")


def _blend(views: list[tuple[Array, Array]]) -> Array:
    """Light changes slowly from view to view. Detail changes at a narrow seam, so that no vessel is seen twice."""
    size = views[0][1].shape[::-1]
    deepest = np.maximum.reduce([depth for _, depth in views]) + np.float32(1e-9)
    lights = [_light(rgb, depth) for rgb, depth in views]
    # Mixed by depth, since a field is darkest at its rim.
    shares = [
        depth[::_COARSE, ::_COARSE, None] ** 2 + np.float32(1e-6) * (light > 1)
        for (_, depth), light in zip(views, lights, strict=True)
    ]
    common = sum(share * light for share, light in zip(shares, lights, strict=True)) / (sum(shares) + 1e-12)
    blended: Array = np.zeros_like(views[0][0])
    total = np.zeros_like(deepest)
    for (rgb, depth), light in zip(views, lights, strict=True):
        gain = cv2.resize(((common + 4) / (light + 4)).astype(np.float32), size)
        weight = np.maximum(depth / deepest - np.float32(0.85), 0)
        blended = cv2.blendLinear(blended, cv2.multiply(rgb, gain, dtype=cv2.CV_8U), total, weight)
        total += weight
    return blended


def _light(rgb: Array, depth: Array) -> Array:
    """A view's colour without its detail, at the coarse size."""
    inside = (depth[::_COARSE, ::_COARSE] > 0).astype(np.float32)
    total = cv2.GaussianBlur(rgb[::_COARSE, ::_COARSE] * inside[..., None], (0, 0), 3)
    return total / (cv2.GaussianBlur(inside, (0, 0), 3)[..., None] + np.float32(1e-6))


def _ridge(
    eye: EyeResult, eye_map: EyeMap, disc: complex, scale: float, size: tuple[int, int]
) -> Iterator[tuple[Point, ...]]:
    """The outlines of all the views' ridges as one, in the montage's pixels."""
    mask = np.zeros(size[::-1], np.uint8)
    ridges = {image.source: image.ridge for image in eye.images}
    for view in eye_map.placed:
        for outline in filter(None, ridges[view.source]):
            pixels = disc + scale * eye_map.to_map(view, _places(outline))
            cv2.fillPoly(mask, [np.column_stack([pixels.real, pixels.imag]).round().astype(np.int32)], 1)
    # Widened, so that the outline leaves the ridge itself to be seen.
    mask = cv2.dilate(mask, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (size[0] // 160 | 1,) * 2))
    for contour in cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        yield tuple((x, y) for x, y in cv2.approxPolyDP(contour, 1, closed=True)[:, 0].tolist())


def _places(points: tuple[Point, ...]) -> Array:
    return np.array(points) @ [1, 1j]
