"""A photograph with its findings drawn on it. Marks differ in shape as well as colour, for a monochrome printer."""

import math
from collections.abc import Sequence
from functools import cache
from io import BytesIO
from typing import cast

import fontpkg
from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageFont

from reports import wording
from reports.document import Picture
from rop_clinical import ZONE_EDGES, Circle, EyeMap, ImageFindings, Point, is_clear

NOT_SEEN_LEGEND = "Not seen: hatched."
LEGEND = (
    "Ridge: yellow outline. Vessels: blue. Optic disc: small circle. Fovea: cross. Zone I, roughly: dashed circle. "
    f"{NOT_SEEN_LEGEND} A ridge could not have been seen there, so “normal” does not speak for that retina."
)
_RIDGE = "#FFE14D"
_VESSELS = "#4DE1FF"
_MARK = "#FFFFFF"
_HEAT = "#E9FFD6"  # Lighter than any retina, so that it shows without colour.
_TINT = [round(value * 0.55) for value in range(256)]
_RING_POINTS = 120
_HATCHES = 32  # Lines across the width of a picture.

Outlines = tuple[tuple[Point, ...], ...]


def overlay(picture: Picture, findings: ImageFindings, *, layers: bool, enlarge: int = 1) -> Image.Image:
    """Return the preview with its outlines and landmarks. `layers` adds the vessels and any heat map as tints."""
    photo = Image.open(BytesIO(picture.preview)).convert("RGB")
    if not findings.gradable:
        return photo
    masks = Image.open(BytesIO(picture.masks)) if picture.masks else None
    heat = None
    if masks and masks.mode == "RGBA":
        heat = masks.getchannel("A")
    note = ""
    if layers and masks:
        if heat:
            photo.paste(_HEAT, mask=heat.point(_TINT).resize(photo.size))
            note = "Heat map: pale where the model looked"
        photo.paste(_VESSELS, mask=masks.convert("RGB").getchannel("G").point(_TINT).resize(photo.size))
    elif heat and not (findings.ridge or findings.boxes or is_clear(findings)):
        # With no unmarked copy beside it, the map is outlined so that it hides nothing.
        photo.paste(_MARK, mask=_half_height_line(heat).resize(photo.size))
        note = "Outlined: where the model looked"
    pen = _Pen(photo.resize((enlarge * photo.width, enlarge * photo.height)), picture.size)
    pen.hatch(pen.filled(findings.unseen))
    pen.mark(findings)
    pen.label((0, picture.size[1]), note)
    return pen.photo


def draw_on_map(
    montage: Image.Image, eye_map: EyeMap, disc: complex, scale: float, ridge: Outlines, unseen: Image.Image
) -> None:
    """Mark a montage that has its disc at `disc`, and `scale` pixels from there to the fovea. `unseen` is a mask."""
    pen = _Pen(montage, montage.size)
    pen.hatch(unseen)
    centre = disc.real, disc.imag
    fovea = None
    if eye_map.fovea:
        across, down = eye_map.fovea
        fovea = disc.real + scale * across, disc.imag + scale * down
    for edge in ZONE_EDGES.values():
        pen.dashed(Circle(centre, scale * edge))
    pen.mark(ImageFindings("", None, disc=Circle(centre, scale * eye_map.disc_radius), fovea=fovea, ridge=ridge))


@cache
def font(size: int) -> ImageFont.FreeTypeFont:
    """Return the font for words in a picture."""
    return ImageFont.truetype(str(fontpkg.path("Noto Sans")), size, layout_engine=ImageFont.Layout.BASIC)


class _Pen:
    """Draws at positions in the source frame."""

    def __init__(self, photo: Image.Image, source_size: tuple[int, int]) -> None:
        self.photo = photo
        self._draw = ImageDraw.Draw(photo)
        self._scale = photo.width / source_size[0]
        self._weight = max(1, round(max(photo.size) / 400))

    def mark(self, findings: ImageFindings) -> None:
        if findings.zone_one:
            self.dashed(findings.zone_one)
        if findings.disc:
            self._line(_ring(findings.disc), _MARK)
        if findings.fovea:
            x, y = findings.fovea
            arm = 5 * self._weight / self._scale
            self._line([(x - arm, y), (x + arm, y), (x, y), (x, y - arm), (x, y + arm)], _MARK)
        for outline in filter(None, findings.ridge):
            self._line([*outline, outline[0]], _RIDGE)
        for box in findings.boxes:
            colour = _MARK if box.label in wording.LANDMARKS else _RIDGE
            self._line([*box.corners, box.top_left], colour)
        for box in wording.named_boxes(findings):
            if box.label not in wording.LANDMARKS:
                self.label(box.top_left, wording.box_label(box))

    def filled(self, outlines: Outlines) -> Image.Image:
        """Return a mask of the photograph that is white within these outlines."""
        mask = Image.new("L", self.photo.size)
        for outline in outlines:
            if len(outline) > 2:
                ImageDraw.Draw(mask).polygon([(x * self._scale, y * self._scale) for x, y in outline], 255)
        return mask

    def hatch(self, mask: Image.Image) -> None:
        """Rule lines over the white of a mask. Each is both dark and light, so it shows in glare and in shadow."""
        if mask.getbbox() is None:
            return
        width, height = self.photo.size
        for colour, thickness in (("black", 2 * self._weight), (_MARK, self._weight)):
            lines = Image.new("L", self.photo.size)
            for start in range(0, width + height, max(1, width // _HATCHES)):
                ImageDraw.Draw(lines).line([(start, 0), (start - height, height)], 255, thickness)
            self.photo.paste(colour, mask=ImageChops.multiply(lines, mask))

    def dashed(self, circle: Circle) -> None:
        ring = _ring(circle)
        for start in range(0, _RING_POINTS, 3):
            self._line(ring[start : start + 3], _MARK)

    def label(self, corner: Point, words: str) -> None:
        letters = font(12 * self._weight)
        x, y = corner
        left = min(x * self._scale, self.photo.width - letters.getlength(words))
        top = min(y * self._scale, self.photo.height - 1.5 * letters.size)
        self._draw.text(
            (max(4, left), max(0, top)), words, _MARK, letters, stroke_width=self._weight, stroke_fill="black"
        )

    def _line(self, points: Sequence[Point], colour: str) -> None:
        placed = [(x * self._scale, y * self._scale) for x, y in points]
        self._draw.line(placed, "black", 3 * self._weight)  # The dark edge shows on any retina.
        self._draw.line(placed, colour, 2 * self._weight)


def _ring(circle: Circle) -> list[Point]:
    x, y = circle.centre
    radius = circle.radius
    angles = (math.tau * step / _RING_POINTS for step in range(_RING_POINTS + 1))
    return [(x + radius * math.cos(angle), y + radius * math.sin(angle)) for angle in angles]


def _half_height_line(heat: Image.Image) -> Image.Image:
    """Return a mask of the line along which a heat map has half its greatest value."""
    _, greatest = cast(tuple[int, int], heat.getextrema())
    hot = heat.point(lambda value: 255 if value > greatest / 2 else 0)
    return hot.filter(ImageFilter.FIND_EDGES).filter(ImageFilter.MaxFilter(3))
