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
# Retina that a view did not see keeps this share of its weight, so that it shows only where no other view saw it.
_UNSEEN_SHARE = 1e-3
# Only every eighth pixel of the montage is mapped exactly, and exposure is evened out at that size too.
_COARSE = 8


def montage(
    document: ReportDocument, pictures: Pictures, side: Laterality | None, *, overlays: bool = True, width: int = 960
) -> Image.Image | None:
    """Return an eye's montage as a 4:3 picture, or None if the eye has no map or its pictures are gone."""
    eye = document.exam.eye(side)
    views = blended_views(document, pictures, side)
    if eye is None or eye.map is None or not views:
        return None

    size = width, width * 3 // 4
    disc, scale = _fit(eye.map, size)
    grid = _coarse_grid(size, disc, scale)
    unseen = {image.source: image.unseen for image in eye.images}
    warped = [_warp(eye.map, view, picture, unseen[view.source], grid, size) for view, picture in views]
    photo = Image.fromarray(_blend(warped, size))
    if overlays:
        ridge = tuple(_ridge(eye, eye.map, disc, scale, size))
        draw_on_map(photo, eye.map, disc, scale, ridge, _seen_by_none(warped))
    return photo


def montage_jpeg(
    document: ReportDocument, pictures: Pictures, side: Laterality | None, *, overlays: bool = True, width: int = 960
) -> bytes | None:
    """Return the montage as a JPEG file, if there is one."""
    photo = montage(document, pictures, side, overlays=overlays, width=width)
    if photo is None:
        return None
    buffer = BytesIO()
    photo.save(buffer, "JPEG", quality=85)
    return buffer.getvalue()


def blended_views(
    document: ReportDocument, pictures: Pictures, side: Laterality | None
) -> list[tuple[PlacedView, Picture]]:
    """Return the views whose pixels make the montage, each with its picture. There are none if there is no montage."""
    eye = document.exam.eye(side)
    if document.withdrawn or eye is None or eye.map is None:
        return []
    views = []
    for view in _furthest_apart(eye.map):
        picture = document.images.get(view.source, SourceImage()).load(pictures)
        if picture:
            views.append((view, picture))
    if len(views) < 2:
        return []
    return views


def _furthest_apart(eye_map: EyeMap) -> list[PlacedView]:
    """Choose the view of the disc, and then each time the view that is aimed furthest from those already chosen."""
    aims = {view.source: eye_map.to_map(view, complex(*view.centre)) for view in eye_map.placed}
    chosen = list(eye_map.placed[:1])
    rest = list(eye_map.placed[1:])

    def distance_from_chosen(view: PlacedView) -> float:
        return min(abs(aims[view.source] - aims[other.source]) for other in chosen)

    while rest and len(chosen) < _MOST_VIEWS:
        furthest = max(rest, key=distance_from_chosen)
        chosen.append(furthest)
        rest.remove(furthest)
    return chosen


def _fit(eye_map: EyeMap, size: tuple[int, int]) -> tuple[complex, float]:
    """Return the disc's pixel, and the pixels from it to the fovea, at which all the views just fit the picture."""
    width, height = size
    rims = np.concatenate([eye_map.to_map(view, _places(view.outline)) for view in eye_map.placed])
    top_left = complex(rims.real.min(), rims.imag.min())
    bottom_right = complex(rims.real.max(), rims.imag.max())
    extent = bottom_right - top_left
    scale = 0.98 * min(width / extent.real, height / extent.imag)
    disc = complex(width, height) / 2 - scale * (top_left + bottom_right) / 2
    return disc, scale


def _coarse_grid(size: tuple[int, int], disc: complex, scale: float) -> Array:
    """Return the place on the map of the middle of each coarse pixel."""
    width, height = size
    rows, columns = np.indices((height // _COARSE, width // _COARSE)) * _COARSE + (_COARSE - 1) / 2
    return (columns + 1j * rows - disc) / scale


@dataclass(frozen=True)
class _Warped:
    """A view in the pixels of the montage."""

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
    across = cv2.resize(pixels.real.astype(np.float32), size)
    down = cv2.resize(pixels.imag.astype(np.float32), size)

    def depth_within(mask: Array) -> Array:
        depth = cv2.distanceTransform(mask, cv2.DIST_L2, 3) / np.float32(view.radius * zoom)
        return near * cv2.remap(depth, across, down, cv2.INTER_LINEAR)

    field = np.zeros(rgb.shape[:2], np.uint8)
    cv2.fillConvexPoly(field, np.round(np.array(view.outline) * zoom).astype(np.int32), 1)
    depth = depth_within(field)
    for outline in filter(None, unseen):
        cv2.fillPoly(field, [np.round(np.array(outline) * zoom).astype(np.int32)], 0)
    seen_depth = depth_within(field) if unseen else depth
    return _Warped(cv2.remap(rgb, across, down, cv2.INTER_LINEAR), depth, seen_depth)


def _seen_by_none(views: list[_Warped]) -> Image.Image:
    """Return a mask of the retina that was photographed, but in which no view could have shown a ridge."""
    photographed = np.any([view.depth > 0 for view in views], axis=0)
    seen = np.any([view.seen_depth > 0 for view in views], axis=0)
    return Image.fromarray(photographed & ~seen).convert("L")


def _blend(views: list[_Warped], size: tuple[int, int]) -> Array:
    """Blend the views. Light changes slowly between them, and detail at a narrow seam, so no vessel is seen twice."""
    depths = [view.seen_depth + _UNSEEN_SHARE * view.depth for view in views]
    lights = [_light(view.rgb, depth) for view, depth in zip(views, depths, strict=True)]
    common_light = _common_light(lights, depths)
    deepest = np.maximum.reduce(depths) + np.float32(1e-9)
    blended: Array = np.zeros_like(views[0].rgb)
    total_weight = np.zeros_like(deepest)
    for view, depth, light in zip(views, depths, lights, strict=True):
        gain = cv2.resize(((common_light + 4) / (light + 4)).astype(np.float32), size)
        relit = cv2.multiply(view.rgb, gain, dtype=cv2.CV_8U)
        # A view counts only where it is nearly as deep within its field as any other.
        weight = np.maximum(depth / deepest - np.float32(0.85), 0)
        blended = cv2.blendLinear(blended, relit, total_weight, weight)
        total_weight += weight
    return blended


def _common_light(lights: list[Array], depths: list[Array]) -> Array:
    """Return the mean of the views' light, weighted by depth, since a field is darkest at its rim."""
    shares = []
    for light, depth in zip(lights, depths, strict=True):
        beyond_the_rim = np.where(light > 1, np.float32(1e-6), np.float32(0))  # Blurring spreads the light that far.
        shares.append(depth[::_COARSE, ::_COARSE, None] ** 2 + beyond_the_rim)
    weighted = sum(share * light for share, light in zip(shares, lights, strict=True))
    return np.asarray(weighted / (sum(shares) + 1e-12))


def _light(rgb: Array, depth: Array) -> Array:
    """Return a view's colour without its detail, at the coarse size."""
    inside = (depth[::_COARSE, ::_COARSE] > 0).astype(np.float32)
    total = cv2.GaussianBlur(rgb[::_COARSE, ::_COARSE] * inside[..., None], (0, 0), 3)
    return total / (cv2.GaussianBlur(inside, (0, 0), 3)[..., None] + np.float32(1e-6))


def _ridge(
    eye: EyeResult, eye_map: EyeMap, disc: complex, scale: float, size: tuple[int, int]
) -> Iterator[tuple[Point, ...]]:
    """Yield the outlines of all the views' ridges joined together, in the montage's pixels."""
    width, height = size
    mask: Array = np.zeros((height, width), np.uint8)
    ridges = {image.source: image.ridge for image in eye.images}
    for view in eye_map.placed:
        for outline in filter(None, ridges[view.source]):
            pixels = disc + scale * eye_map.to_map(view, _places(outline))
            cv2.fillPoly(mask, [np.column_stack([pixels.real, pixels.imag]).round().astype(np.int32)], 1)
    # Widened, so that the outline leaves the ridge itself to be seen.
    odd_diameter = width // 160 | 1
    mask = cv2.dilate(mask, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (odd_diameter, odd_diameter)))
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    for contour in contours:
        yield tuple((x, y) for x, y in cv2.approxPolyDP(contour, 1, closed=True)[:, 0].tolist())


def _places(points: tuple[Point, ...]) -> Array:
    """Return points as complex numbers, which is how the map takes them."""
    return np.array(points) @ [1, 1j]
