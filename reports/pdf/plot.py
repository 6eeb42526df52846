"""One eye's stage and vascular or plus score against age, as two panels on one axis."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from reportlab.pdfgen.canvas import Canvas

from reports.pdf.layout import MUTED, NAVY, NOTE, RULE, WHITE, Block, Style, space, stack, text
from rop_clinical import EyeGrades, Stage

_LEFT, _RIGHT, _PANEL = 24, 8, 74
_Scale = Callable[[float], float]


@dataclass(frozen=True)
class PlotPoint:
    weeks: float
    eye: EyeGrades | None
    model_version: str
    same_model: bool  # As this report's.
    today: bool

    @property
    def treated(self) -> bool:
        return self.eye is not None and self.eye.treated


@dataclass(frozen=True)
class _Mark:
    point: PlotPoint
    span: tuple[float, float] | None  # Lowest and highest value; None for a stage that is unknown.


def plot(points: Sequence[PlotPoint], scores_of_both: Sequence[float] | None, axis: str, width: float) -> Block:
    """`points` are in order of age. Both eyes' scores set the scale, so that their plots compare.

    Without them the lower panel has the plus score, whose scale is fixed.
    """
    weeks = _ticks(points[0].weeks - 0.2, points[-1].weeks + 0.2, 8)
    stages = [_Mark(point, _stage_span(point.eye)) for point in points if point.eye]
    eyes = [(point, point.eye) for point in points if point.eye]
    if scores_of_both is None:
        title, levels = "Plus score, 1-9", range(1, 10, 2)
        scored = [(point, eye.plus_score) for point, eye in eyes if eye.plus_score is not None]
    else:
        values = [-1.0, 3.0, *scores_of_both]
        title, levels = "Vascular score, SD above normal", _ticks(min(values), max(values), 5)
        scored = [(point, eye.vascular.score) for point, eye in eyes if eye.vascular]
    scores = [_Mark(point, (score, score)) for point, score in scored]
    today = next(point.weeks for point in points if point.today)

    def week_labels(canvas: Canvas, x: float, top: float) -> None:
        across = _scale(weeks, x + _LEFT, x + width - _RIGHT)
        for week in weeks:
            text(str(week), 30, Style(7, MUTED, align=0.5)).draw(canvas, across(week) - 15, top)

    return stack(
        text("Stage", width, NOTE),
        _panel(stages, weeks, range(len(Stage)), today, width),
        text(title, width, NOTE),
        _panel(scores, weeks, levels, today, width),
        Block(9, week_labels),
        space(1),
        text(axis, width, Style(7, MUTED, align=0.5)),
    )


def _stage_span(eye: EyeGrades) -> tuple[float, float] | None:
    stages = eye.stage.candidates
    return (min(stages), max(stages)) if eye.shows_rop or len(stages) == 1 else None


def _ticks(low: float, high: float, most: int) -> range:
    step = max(1, math.ceil((high - low) / most))
    return range(math.floor(low / step) * step, math.ceil(high / step) * step + 1, step)


def _scale(ticks: range, start: float, end: float) -> _Scale:
    return lambda value: start + (value - ticks[0]) / (ticks[-1] - ticks[0]) * (end - start)


def _panel(marks: Sequence[_Mark], weeks: range, levels: range, today: float, width: float) -> Block:
    def draw(canvas: Canvas, x: float, top: float) -> None:
        across, up = _scale(weeks, x + _LEFT, x + width - _RIGHT), _scale(levels, top - _PANEL + 6, top - 6)
        canvas.saveState()
        canvas.setFillColor(RULE, alpha=0.5)
        canvas.rect(across(today) - 4, top - _PANEL + 2, 8, _PANEL - 4, stroke=False, fill=True)
        canvas.setFillAlpha(1)
        canvas.setStrokeColor(RULE)
        canvas.setLineWidth(0.4)
        for level in levels:
            canvas.line(x + _LEFT, up(level), x + width - _RIGHT, up(level))
            text(str(level), _LEFT - 5, Style(7, MUTED, align=1)).draw(canvas, x, up(level) + 4.5)
        _draw_marks(canvas, marks, across, up)
        canvas.restoreState()

    return Block(_PANEL, draw)


def _draw_marks(canvas: Canvas, marks: Sequence[_Mark], across: _Scale, up: _Scale) -> None:
    canvas.setStrokeColor(NAVY)
    canvas.setLineWidth(1)
    exact = [(mark.point, mark.span[0]) if mark.span and mark.span[0] == mark.span[1] else None for mark in marks]
    for one, other in pairwise(exact):  # No line passes through an unknown value or a treatment, or joins two models.
        if one and other and (one[0].model_version, one[0].treated) == (other[0].model_version, other[0].treated):
            canvas.line(across(one[0].weeks), up(one[1]), across(other[0].weeks), up(other[1]))
    for mark in marks:
        x = across(mark.point.weeks)
        if mark.span is None and mark.point.treated:
            text("T", 10, Style(9, NAVY, bold=True, align=0.5)).draw(canvas, x - 5, up(2.5) + 6)
            continue
        if mark.span is None:
            canvas.setDash(1, 2)
            canvas.line(x, up(min(Stage)), x, up(max(Stage)))
            canvas.setDash([])
            continue
        low, high = map(up, mark.span)
        canvas.setFillColor(NAVY if mark.point.same_model else WHITE)
        canvas.roundRect(x - 2.5, low - 2.5, 5, high - low + 5, 2.5, fill=True)
