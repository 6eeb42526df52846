"""The flowables that draw: a photograph, a montage, the zone diagram and a plot over time."""

import gc
import math
from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from itertools import pairwise

from reportlab.lib.colors import HexColor, black, white
from reportlab.lib.utils import ImageReader
from reportlab.platypus import Flowable

from reports.document import Pictures, ReportDocument, SourceImage
from reports.montage import montage_jpeg
from reports.overlay import overlay
from reports.pdf.styles import INK, MUTED, NAVY, RULE, WASH
from reports.pdf.typefaces import FONT
from rop_clinical import ImageFindings, Laterality, Zone

_DISEASE = HexColor("#A8201A")
# The schematic edges of each zone, as shares of the diagram's radius.
_INNER_EDGES = {Zone.ONE: 0.12, Zone.POSTERIOR_TWO: 0.36, Zone.TWO: 0.47, Zone.THREE: 0.8}
_OUTER_EDGES = {Zone.ONE: 0.36, Zone.POSTERIOR_TWO: 0.47, Zone.TWO: 0.8, Zone.THREE: 0.88}


class PhotographFigure(Flowable):
    """An image in a 4:3 frame, with the overlay of `findings` if they are given."""

    def __init__(
        self,
        pictures: Pictures,
        source: SourceImage,
        findings: ImageFindings | None,
        width: float,
        *,
        layers: bool = False,
    ) -> None:
        super().__init__()
        self.pictures = pictures
        self.source = source
        self.findings = findings
        self.layers = layers
        self.width = width
        self.height = width * 0.75

    def draw(self) -> None:
        """Load the picture only now, so that a report holds one in memory at a time."""
        canvas = self.canv
        picture = self.source.load(self.pictures)
        background = black if picture else WASH
        canvas.setFillColor(background)
        canvas.rect(0, 0, self.width, self.height, stroke=False, fill=True)
        if picture is None:
            canvas.setFillColor(MUTED)
            canvas.setFont(FONT, 8.5)
            canvas.drawCentredString(self.width / 2, self.height / 2 - 3, "No picture")
            return
        jpeg = BytesIO(picture.preview)
        if self.findings:
            jpeg = BytesIO()
            overlay(picture, self.findings, layers=self.layers).save(jpeg, "JPEG", quality=85)
        jpeg.seek(0)
        canvas.drawImage(ImageReader(jpeg), 0, 0, self.width, self.height, preserveAspectRatio=True)
        gc.collect(1)  # The reader refers to itself, and would keep the decoded pixels until the report ends.


class Montage(Flowable):
    """An eye's joined views in a 4:3 frame, with its zones and its ridge."""

    def __init__(self, document: ReportDocument, pictures: Pictures, side: Laterality | None, width: float) -> None:
        super().__init__()
        self.document = document
        self.pictures = pictures
        self.side = side
        self.width = width
        self.height = width * 0.75

    def draw(self) -> None:
        """Blend the views only now, since a page may be laid out several times before it is drawn."""
        jpeg = montage_jpeg(self.document, self.pictures, self.side, width=640)
        if jpeg:
            self.canv.drawImage(ImageReader(BytesIO(jpeg)), 0, 0, self.width, self.height)


class ZoneDiagram(Flowable):
    """The retina as the examiner faces it. The ROP is solid in its estimated zone and pale over a range of zones."""

    def __init__(self, side: Laterality | None, zones: frozenset[Zone], hours: frozenset[int], width: float) -> None:
        super().__init__()
        self.side = side
        self.zones = zones
        self.hours = hours
        self.width = width
        self.height = width

    def draw(self) -> None:
        """Draw the ridge, and over it the clock's sectors, the zones, the disc, the fovea and four of the hours."""
        canvas = self.canv
        radius = self.width / 2 - 7
        temporal = -1 if self.side is Laterality.RIGHT else 1
        offset = temporal * 0.1 * radius  # From the disc, which is the origin, to the middle of the retina.
        canvas.translate(self.width / 2 - offset, self.height / 2)
        canvas.setLineWidth(0.5)
        self._draw_ridge(radius)
        canvas.setStrokeColor(RULE)
        for hour in range(12):
            canvas.line(0, 0, *_on_clock(hour + 0.5, 0.8 * radius))
        canvas.setStrokeColor(INK)
        canvas.circle(offset, 0, 0.9 * radius)
        canvas.circle(0, 0, _OUTER_EDGES[Zone.TWO] * radius)
        canvas.circle(0, 0, _OUTER_EDGES[Zone.ONE] * radius)
        canvas.setFillColor(white)
        canvas.circle(0, 0, 1.8, fill=True)
        canvas.setFillColor(MUTED)
        canvas.circle(temporal * 0.18 * radius, 0, 0.8, stroke=False, fill=True)
        canvas.setDash(1, 1.5)
        canvas.circle(0, 0, _OUTER_EDGES[Zone.POSTERIOR_TWO] * radius)
        canvas.setFont(FONT, 6)
        for hour in (12, 3, 6, 9):
            x, y = _on_clock(hour, radius + 2)
            if hour in (3, 9):  # These stand beside the retina's outline, which is not centred on the disc.
                x += offset
            canvas.drawCentredString(x, y - 2, str(hour))

    def _draw_ridge(self, radius: float) -> None:
        zones = self.zones
        if zones != {Zone.THREE}:  # Zone III is only a crescent, so a range stops short of it.
            zones -= {Zone.THREE}
        inner = min(_INNER_EDGES[zone] for zone in zones)
        outer = max(_OUTER_EDGES[zone] for zone in zones)
        opacity = 1 if len(self.zones) == 1 else 0.4
        self.canv.setFillColor(_DISEASE, alpha=opacity)
        for hour in sorted(self.hours):
            arc = [hour - 0.5 + step / 4 for step in range(5)]
            sector = self.canv.beginPath()
            sector.moveTo(*_on_clock(arc[0], inner * radius))
            for at in arc:
                sector.lineTo(*_on_clock(at, outer * radius))
            for at in reversed(arc):
                sector.lineTo(*_on_clock(at, inner * radius))
            self.canv.drawPath(sector, stroke=False, fill=True)
        self.canv.setFillAlpha(1)


@dataclass(frozen=True)
class Mark:
    """One exam's value on a plot."""

    weeks: float
    span: tuple[float, float] | None  # Lowest and highest value; None for one that is unknown.
    model_version: str
    hollow: bool

    @property
    def exact_value(self) -> float | None:
        """The value, unless it is a range or unknown."""
        if self.span is None:
            return None
        lowest, highest = self.span
        return lowest if lowest == highest else None


class Plot(Flowable):
    """Values against age in weeks, with a shaded band at `today`."""

    def __init__(self, marks: Sequence[Mark], weeks: range, levels: range, today: float, width: float) -> None:
        super().__init__()
        self.marks = marks
        self.weeks = weeks
        self.levels = levels
        self.today = today
        self.width = width
        self.height = 84

    def draw(self) -> None:
        """Draw the axes, then the lines between the marks, and then the marks."""
        self._draw_axes()
        self.canv.setStrokeColor(NAVY)
        self.canv.setLineWidth(1)
        self._draw_lines()
        self._draw_marks()

    def _draw_axes(self) -> None:
        canvas = self.canv
        canvas.setFillColor(WASH)
        canvas.rect(self._x(self.today) - 4, 12, 8, self.height - 14, stroke=False, fill=True)
        canvas.setFont(FONT, 7)
        canvas.setFillColor(MUTED)
        canvas.setStrokeColor(RULE)
        canvas.setLineWidth(0.4)
        for level in self.levels:
            canvas.line(self._x(self.weeks[0]), self._y(level), self._x(self.weeks[-1]), self._y(level))
            canvas.drawRightString(19, self._y(level) - 2.5, str(level))
        for week in self.weeks:
            canvas.drawCentredString(self._x(week), 3, str(week))

    def _draw_lines(self) -> None:
        """Join neighbouring marks. No line passes through an uncertain value, or joins two models."""
        for one, other in pairwise(self.marks):
            if one.exact_value is None or other.exact_value is None or one.model_version != other.model_version:
                continue
            start = self._x(one.weeks), self._y(one.exact_value)
            end = self._x(other.weeks), self._y(other.exact_value)
            self.canv.line(*start, *end)

    def _draw_marks(self) -> None:
        canvas = self.canv
        for mark in self.marks:
            x = self._x(mark.weeks)
            dashes = [] if mark.span else [1, 2]
            fill = white if mark.hollow else NAVY
            canvas.setDash(dashes)
            canvas.setFillColor(fill)
            if mark.span:
                low, high = map(self._y, mark.span)
                canvas.roundRect(x - 2.5, low - 2.5, 5, high - low + 5, 2.5, fill=True)
            else:
                canvas.line(x, self._y(self.levels[0]), x, self._y(self.levels[-1]))

    def _x(self, weeks: float) -> float:
        return _along(self.weeks, weeks, 24, self.width - 8)

    def _y(self, level: float) -> float:
        return _along(self.levels, level, 16, self.height - 6)


def ticks(low: float, high: float, most: int) -> range:
    """Return whole numbers for an axis that covers `low` to `high` in about `most` steps."""
    step = max(1, math.ceil((high - low) / most))
    return range(math.floor(low / step) * step, math.ceil(high / step) * step + 1, step)


def _along(axis: range, value: float, start: float, end: float) -> float:
    return start + (value - axis[0]) / (axis[-1] - axis[0]) * (end - start)


def _on_clock(hour: float, radius: float) -> tuple[float, float]:
    return radius * math.sin(hour * math.pi / 6), radius * math.cos(hour * math.pi / 6)
