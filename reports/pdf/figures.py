"""Photographs, their overlays, and the zone and clock-hour diagram."""

import math
from collections.abc import Iterator, Sequence
from io import BytesIO

from PIL import Image
from reportlab.lib.colors import Color, HexColor, black
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas

from reports import heat, wording
from reports.pdf import fonts
from reports.pdf.layout import INK, MUTED, NOTE, RULE, WASH, WHITE, Block, Style, box, row, space, stack, text
from reports.pdf.pictures import Frame, draw_jpeg, draw_tint
from reports.report import Picture, SourceImage
from rop_clinical import Box, Circle, EyeResult, ImageFindings, Laterality, Point, Zone

ASPECT = 0.75
_RIDGE = HexColor("#FFE14D")
_VESSELS = HexColor("#4DE1FF")
_DISEASE = HexColor("#A8201A")
_HEAT = HexColor("#E9FFD6")  # Lighter than any retina, so that it shows without colour.
_TAG = Style(6, WHITE)
# Schematic radii as shares of the diagram's: inner and outer edge of each zone.
_BANDS = {Zone.ONE: (0.12, 0.36), Zone.POSTERIOR_TWO: (0.36, 0.47), Zone.TWO: (0.47, 0.8), Zone.THREE: (0.8, 0.88)}


def key_image(source: SourceImage, findings: ImageFindings, width: float) -> Block:
    def draw(canvas: Canvas, x: float, top: float) -> None:
        picture = source.load_picture() if source.load_picture else None
        _photograph(canvas, picture, findings, x, top, width, vessels=False)

    return Block(width * ASPECT, draw)


def image_pair(source: SourceImage, findings: ImageFindings, width: float, gap: float) -> Block:
    """The photograph unmarked and, if it was graded, again with its overlay."""

    def draw(canvas: Canvas, x: float, top: float) -> None:
        picture = source.load_picture() if source.load_picture else None
        _photograph(canvas, picture, None, x, top, width, vessels=False)
        if picture and findings.gradable:
            _photograph(canvas, picture, findings, x + width + gap, top, width, vessels=True)
        else:
            placeholder("No overlay", width).draw(canvas, x + width + gap, top)

    return Block(width * ASPECT, draw)


def logo(picture: bytes, width: float, height: float) -> tuple[Block, float]:
    """As large as fits, with the width that it takes."""
    reader = ImageReader(BytesIO(picture))
    columns, rows = reader.getSize()
    scale = min(width / columns, height / rows)

    def draw(canvas: Canvas, x: float, top: float) -> None:
        canvas.drawImage(reader, x, top - (height + rows * scale) / 2, columns * scale, rows * scale, mask="auto")

    return Block(height, draw), columns * scale


def box_label(found: Box) -> str:
    return f"{wording.box_name(found)} ({wording.probability(found.probability)})"


def placeholder(message: str, width: float) -> Block:
    label = text(message, width, Style(8.5, MUTED, align=0.5))
    return box(label, width, (0, (width * ASPECT - label.height) / 2), WASH)


def legend() -> Block:
    def swatch(name: str) -> Block:
        def draw(canvas: Canvas, x: float, top: float) -> None:
            canvas.saveState()
            canvas.setFillColor(MUTED)
            canvas.rect(x, top - 10, 20, 10, stroke=False, fill=True)
            centre, line = (x + 10, top - 5), [(x + 2, top - 5), (x + 18, top - 5)]
            if name == "Optic disc":
                _stroke(canvas, _ring(Circle(centre, 3.2)), WHITE, 0.7)
            elif name == "Fovea":
                _cross(canvas, centre, 3)
            elif name == "Ridge":
                corners = [(x + 3, top - 3), (x + 17, top - 4), (x + 17, top - 7), (x + 3, top - 6)]
                _stroke(canvas, [*corners, corners[0]], _RIDGE, 0.9)
            else:
                colour = _VESSELS if name == "Vessels" else WHITE
                _stroke(canvas, line, colour, 0.9, dashed=name.startswith("Zone"))
            canvas.restoreState()

        return row((0, Block(10, draw)), (24, text(name, 100, NOTE)))

    cells, offset = [], 0.0
    for name in ("Ridge", "Vessels", "Optic disc", "Fovea", "Zone I (approximate)"):
        cells.append((offset, swatch(name)))
        offset += 38 + fonts.width(name, NOTE.size)
    return row(*cells)


def zone_diagram(eye: EyeResult, width: float) -> Block:
    """The retina as the examiner faces it. The ROP is solid in its estimated zone and pale over a range of zones."""
    temporal = -1 if eye.laterality is Laterality.RIGHT else 1
    radius = width / 2 - 7

    def draw(canvas: Canvas, x: float, top: float) -> None:
        middle, y = x + width / 2, top - width / 2
        disc = middle - temporal * 0.1 * radius
        canvas.saveState()
        canvas.setLineWidth(0.5)
        for hour, inner, outer in _sectors(eye):
            canvas.setFillColor(_DISEASE, alpha=1 if len(eye.zone.candidates) == 1 else 0.4)
            _sector(canvas, (disc, y), inner * radius, outer * radius, hour)
        canvas.setFillAlpha(1)
        canvas.setStrokeColor(RULE)
        for hour in range(12):
            dx, dy = _direction(hour + 0.5)
            canvas.line(disc, y, disc + 0.8 * radius * dx, y + 0.8 * radius * dy)
        canvas.setStrokeColor(INK)
        canvas.circle(middle, y, 0.9 * radius)
        canvas.circle(disc, y, 0.8 * radius)
        canvas.circle(disc, y, 0.36 * radius)
        canvas.setFillColor(WHITE)
        canvas.circle(disc, y, 1.8, fill=True)
        canvas.setFillColor(INK)
        canvas.circle(disc + temporal * 0.18 * radius, y, 0.8, stroke=False, fill=True)
        canvas.setDash(1, 1.5)
        canvas.circle(disc, y, 0.47 * radius)
        canvas.restoreState()
        for hour in (12, 3, 6, 9):
            dx, dy = _direction(hour)
            left = (middle if hour in (3, 9) else disc) + (radius + 2) * dx - 10
            text(str(hour), 20, Style(6, MUTED, align=0.5)).draw(canvas, left, y + (radius + 2) * dy + 4)

    if eye.treated:
        caption = "Treated eye; ridge by clock hour" if eye.clock_hours else "Treated eye"
    elif eye.shows_rop and not eye.clock_hours:
        caption = "ROP seen, but its position is not known"
    elif eye.clock_hours:
        caption = "Ridge by approximate clock hour" if eye.clock_hours_approximate else "Ridge by clock hour"
        caption += "" if len(eye.zone.candidates) == 1 else "; zone uncertain"
    else:
        caption = "No ridge to place"
    return stack(Block(width, draw), space(2), text(caption, width, Style(7, MUTED, align=0.5)))


def _sectors(eye: EyeResult) -> Iterator[tuple[int, float, float]]:
    inner = min(_BANDS[zone][0] for zone in eye.zone.candidates)
    outer = min(0.8, max(_BANDS[zone][1] for zone in eye.zone.candidates)) if inner < 0.8 else _BANDS[Zone.THREE][1]
    return ((hour, inner, outer) for hour in sorted(eye.clock_hours))


def _direction(hour: float) -> Point:
    return math.sin(hour * math.pi / 6), math.cos(hour * math.pi / 6)


def _sector(canvas: Canvas, centre: Point, inner: float, outer: float, hour: int) -> None:
    arc = [_direction(hour - 0.5 + step / 4) for step in range(5)]
    edges = [(outer, direction) for direction in arc] + [(inner, direction) for direction in reversed(arc)]
    points = [(centre[0] + r * dx, centre[1] + r * dy) for r, (dx, dy) in edges]
    _trace(canvas, points, fill=True)


def _photograph(
    canvas: Canvas,
    picture: Picture | None,
    findings: ImageFindings | None,
    x: float,
    top: float,
    width: float,
    *,
    vessels: bool,
) -> None:
    if picture is None:
        placeholder("No picture", width).draw(canvas, x, top)
        return
    height = width * ASPECT
    scale = min(width / picture.size[0], height / picture.size[1])
    size = picture.size[0] * scale, picture.size[1] * scale
    left, bottom = x + (width - size[0]) / 2, top - (height + size[1]) / 2
    canvas.saveState()
    canvas.setFillColor(black)
    canvas.rect(x, top - height, width, height, stroke=False, fill=True)
    draw_jpeg(canvas, picture.preview, (left, bottom, *size))
    if vessels and picture.masks:
        _layers(canvas, picture.masks, (left, bottom, *size))
    elif findings and (warm := heat.heat_outline(picture, findings)):
        draw_tint(canvas, warm, WHITE, (left, bottom, *size))
        _tag(canvas, heat.CAPTION, (left, bottom + _TAG.size * 1.32), size[0])
    if findings and findings.gradable:
        frame = canvas.beginPath()
        frame.rect(left, bottom, *size)
        canvas.clipPath(frame, stroke=False)
        _marks(canvas, findings, (left, bottom + size[1]), scale)
        for found in findings.boxes:
            corners = [(left + column * scale, bottom + size[1] - line * scale) for column, line in found.corners]
            _stroke(canvas, [*corners, corners[0]], WHITE, 0.7)
        taken: list[tuple[float, float, float]] = []
        for found in wording.named_boxes(findings):
            if not vessels and found.label in wording.LANDMARKS:  # A key image is too small for their names.
                continue
            length = fonts.width(box_label(found), _TAG.size) + 4
            start = max(left, min(left + found.top_left[0] * scale, left + size[0] - length))
            level = bottom + size[1] - max(0, found.top_left[1] * scale - 8)
            while any(start < end and begin < start + length and abs(level - at) < 8 for begin, end, at in taken):
                level -= 2  # Below any name that it would cover.
            taken.append((start, start + length, level))
            _tag(canvas, box_label(found), (start, level), size[0])
    canvas.restoreState()


def _layers(canvas: Canvas, masks: bytes, frame: Frame) -> None:
    with Image.open(BytesIO(masks)) as image:
        if has_heat := image.mode == "RGBA":
            draw_tint(canvas, image.getchannel("A"), _HEAT, frame)
        draw_tint(canvas, image.convert("RGB").getchannel("G"), _VESSELS, frame)
    if has_heat:
        _tag(canvas, "Heat map: pale where the model looked", (frame[0], frame[1] + _TAG.size * 1.32), frame[2])


def _tag(canvas: Canvas, words: str, corner: Point, room: float) -> None:
    width = min(fonts.width(words, _TAG.size) + 4, room)
    box(text(words, width - 3, _TAG, 1), width, (2, 0), INK).draw(canvas, *corner)


def _marks(canvas: Canvas, findings: ImageFindings, corner: Point, scale: float) -> None:
    """Told apart by shape as well as colour, for a black and white printer."""

    def placed(points: Sequence[Point]) -> list[Point]:
        return [(corner[0] + column * scale, corner[1] - line * scale) for column, line in points]

    if findings.zone_one:
        _stroke(canvas, placed(_ring(findings.zone_one)), WHITE, 0.7, dashed=True)
    if findings.disc:
        _stroke(canvas, placed(_ring(findings.disc)), WHITE, 0.7)
    if findings.fovea:
        _cross(canvas, placed([findings.fovea])[0], 2.5)
    for outline in filter(None, findings.ridge):
        _stroke(canvas, placed([*outline, outline[0]]), _RIDGE, 0.9)


def _ring(circle: Circle) -> list[Point]:
    (x, y), radius = circle.centre, circle.radius
    return [(x + radius * dx, y + radius * dy) for dx, dy in (_direction(step / 5) for step in range(61))]


def _cross(canvas: Canvas, centre: Point, arm: float) -> None:
    x, y = centre
    _stroke(canvas, [(x - arm, y), (x + arm, y), centre, (x, y - arm), (x, y + arm)], WHITE, 0.7)


def _stroke(canvas: Canvas, points: Sequence[Point], colour: Color, weight: float, *, dashed: bool = False) -> None:
    """A line with a dark edge, which shows on any retina."""
    canvas.setDash([3, 2.5] if dashed else [])
    canvas.setLineJoin(1)
    for ink, thickness in ((INK, weight + 0.6), (colour, weight)):
        canvas.setStrokeColor(ink)
        canvas.setLineWidth(thickness)
        _trace(canvas, points, fill=False)


def _trace(canvas: Canvas, points: Sequence[Point], *, fill: bool) -> None:
    """Written out here, since reportlab takes ten times as long over each number."""
    first, *rest = (f"{x:.3f} {y:.3f}" for x, y in points)
    canvas.addLiteral(f"{first} m {''.join(f'{point} l ' for point in rest)}{'f*' if fill else 'S'}")
