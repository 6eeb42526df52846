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
from reports.pdf.styles import FONT, INK, MUTED, NAVY, RULE, WASH
from rop_clinical import ImageFindings, Laterality, Zone

_DISEASE = HexColor("#A8201A")
# Schematic radii as shares of the diagram's: inner and outer edge of each zone.
_BANDS = {Zone.ONE: (0.12, 0.36), Zone.POSTERIOR_TWO: (0.36, 0.47), Zone.TWO: (0.47, 0.8), Zone.THREE: (0.8, 0.88)}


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
        self.pictures, self.source, self.findings, self.layers = pictures, source, findings, layers
        self.width, self.height = width, width * 0.75

    def draw(self) -> None:
        canvas, picture = self.canv, self.source.load(self.pictures)
        canvas.setFillColor(black if picture else WASH)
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
        self.document, self.pictures, self.side = document, pictures, side
        self.width, self.height = width, width * 0.75

    def draw(self) -> None:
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
        self.width = self.height = width

    def draw(self) -> None:
        canvas, radius = self.canv, self.width / 2 - 7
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
        canvas.circle(0, 0, _BANDS[Zone.TWO][1] * radius)
        canvas.circle(0, 0, _BANDS[Zone.ONE][1] * radius)
        canvas.setFillColor(white)
        canvas.circle(0, 0, 1.8, fill=True)
        canvas.setFillColor(MUTED)
        canvas.circle(temporal * 0.18 * radius, 0, 0.8, stroke=False, fill=True)
        canvas.setDash(1, 1.5)
        canvas.circle(0, 0, _BANDS[Zone.POSTERIOR_TWO][1] * radius)
        canvas.setFont(FONT, 6)
        for hour in (12, 3, 6, 9):
            x, y = _on_clock(hour, radius + 2)
            canvas.drawCentredString(x + offset * (hour in (3, 9)), y - 2, str(hour))

    def _draw_ridge(self, radius: float) -> None:
        zones = self.zones
        if zones != {Zone.THREE}:  # Zone III is only a crescent, so a range stops short of it.
            zones -= {Zone.THREE}
        inner, outer = min(_BANDS[zone][0] for zone in zones), max(_BANDS[zone][1] for zone in zones)
        self.canv.setFillColor(_DISEASE, alpha=1 if len(self.zones) == 1 else 0.4)
        for hour in sorted(self.hours):
            arc = [hour - 0.5 + step / 4 for step in range(5)]
            sector = self.canv.beginPath()
            sector.moveTo(*_on_clock(arc[0], inner * radius))
            for point in [_on_clock(at, outer * radius) for at in arc] + [
                _on_clock(at, inner * radius) for at in arc[::-1]
            ]:
                sector.lineTo(*point)
            self.canv.drawPath(sector, stroke=False, fill=True)
        self.canv.setFillAlpha(1)


@dataclass(frozen=True)
class Mark:
    """One exam's value on a plot."""

    weeks: float
    span: tuple[float, float] | None  # Lowest and highest value; None for one that is unknown.
    model_version: str
    hollow: bool


class Plot(Flowable):
    """Values against age in weeks, with a shaded band at `today`."""

    def __init__(self, marks: Sequence[Mark], weeks: range, levels: range, today: float, width: float) -> None:
        super().__init__()
        self.marks, self.weeks, self.levels, self.today = marks, weeks, levels, today
        self.width, self.height = width, 84

    def draw(self) -> None:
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
        canvas.setStrokeColor(NAVY)
        canvas.setLineWidth(1)
        for one, other in pairwise(self.marks):  # No line passes through an uncertain value, or joins two models.
            exact = [mark.span[0] for mark in (one, other) if mark.span and mark.span[0] == mark.span[1]]
            if len(exact) == 2 and one.model_version == other.model_version:
                canvas.line(self._x(one.weeks), self._y(exact[0]), self._x(other.weeks), self._y(exact[1]))
        for mark in self.marks:
            x = self._x(mark.weeks)
            canvas.setDash([] if mark.span else [1, 2])
            canvas.setFillColor(white if mark.hollow else NAVY)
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
    """Whole numbers for an axis that covers `low` to `high`."""
    step = max(1, math.ceil((high - low) / most))
    return range(math.floor(low / step) * step, math.ceil(high / step) * step + 1, step)


def _along(axis: range, value: float, start: float, end: float) -> float:
    return start + (value - axis[0]) / (axis[-1] - axis[0]) * (end - start)


def _on_clock(hour: float, radius: float) -> tuple[float, float]:
    return radius * math.sin(hour * math.pi / 6), radius * math.cos(hour * math.pi / 6)
