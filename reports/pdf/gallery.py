"""Page one's pictures, as large as the room that its words leave."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from reportlab.platypus import Flowable, Spacer

from reports import wording
from reports.document import Pictures, ReportDocument
from reports.montage import blended_views
from reports.pdf.figures import Montage, PhotographFigure, ZoneDiagram
from reports.pdf.styles import COLUMN, Cell, columns, grid, height_of, note
from rop_clinical import EyeResult, ImageFindings, Laterality

_GAP = 4
_LARGEST_DIAGRAM = 110
_SHARES = 1.0, 0.92, 0.84, 0.76, 0.68, 0.6  # Of the column, tried in turn for figures in two rows.


@dataclass(frozen=True)
class Figure:
    """A picture with its caption, whose size is yet to be chosen."""

    draw: Callable[[float], Flowable]  # Makes the picture at a given width.
    caption: str
    span: float = 1  # Its width in a row, as a multiple of a photograph's.


def figures_of(document: ReportDocument, pictures: Pictures, side: Laterality | None) -> list[Figure]:
    """Return the eye's key images with the model's marks, and its map or else any diagram."""
    eye = document.exam.eye(side)
    if eye is None:
        return []
    names = wording.numbered_images(document.exam)
    figures = []
    for image in wording.key_images(eye):
        source = document.image(image)
        if source.picture is not None:
            caption = wording.caption(names[image.source], image)
            figures.append(Figure(partial(PhotographFigure, pictures, source, image), caption))
    montage = map_of(document, pictures, side)
    if eye.clock_hours and not montage:
        figures.append(Figure(partial(_diagram, eye), wording.diagram_caption(eye), span=0.5))
    return figures + montage


def photographs_of(document: ReportDocument, pictures: Pictures, side: Laterality | None) -> list[Figure]:
    """Return up to two of the eye's photographs, without the model's marks or words."""
    eye = document.exam.eye(side)
    if eye is None:
        return []
    images = wording.key_images(eye)
    if len(images) == 1:
        images += _second_view(eye)
    names = wording.numbered_images(document.exam)
    figures: list[Figure] = []
    for image in images:
        source = document.image(image)
        if source.picture is not None:
            caption = names[image.source] if figures else f"{eye.name}, {names[image.source]}"
            figures.append(Figure(partial(PhotographFigure, pictures, source, None), caption))
    return figures


def map_of(document: ReportDocument, pictures: Pictures, side: Laterality | None) -> list[Figure]:
    """Return the eye's map as one figure, or no figure if it has none."""
    eye = document.exam.eye(side)
    if eye is None or not blended_views(document, pictures, side):
        return []
    caption = f"{wording.montage_caption(document.exam, eye)}. Dashed: zone I and posterior zone II"
    if any(image.unseen for image in eye.images if eye.is_placed(image)):
        caption += ". Hatched: not seen"
    return [Figure(partial(Montage, document, pictures, side), caption)]


def gallery(right: list[Figure], left: list[Figure], width: float, room: float) -> Cell:
    """Return both eyes' figures, each eye's in its column."""
    if not right and not left:
        return []
    return [columns(fitted([right, left], COLUMN * width, room))]


def fitted(eyes: list[list[Figure]], column: float, room: float) -> list[Cell]:
    """Return each eye's figures at one size: in the largest two rows that fit the room, or else in one row."""
    for share in _SHARES:
        cells = [[Spacer(0, _GAP), *_two_rows(figures, column, share)] for figures in eyes]
        if all(height_of(cell, column) <= room for cell in cells):
            return cells
    spans = max(1.5, *(_spans(figures) for figures in eyes))
    return [[Spacer(0, _GAP), *_row(figures, column, spans)] for figures in eyes]


def _second_view(eye: EyeResult) -> list[ImageFindings]:
    """Return another graded view, if there is one. That of the disc comes first, since plus is judged there."""
    others = [image for image in eye.images[1:] if image.gradable]
    with_disc = [image for image in others if image.disc]
    return (with_disc or others)[:1]


def _two_rows(figures: list[Figure], column: float, share: float) -> Cell:
    first = _row(figures[:1], share * column, 1)
    rest = figures[1:]
    if len(rest) > 1:
        return first + _row(rest, column, 2)
    return first + _row(rest, share * column, 1)


def _spans(figures: list[Figure]) -> float:
    return sum(figure.span for figure in figures)


def _row(figures: list[Figure], width: float, spans: float) -> Cell:
    """Return the figures side by side, in a width that has room for `spans` photographs."""
    if not figures:
        return []
    unit = (width - _GAP * (math.ceil(spans) - 1)) / spans
    cells = [[figure.draw(figure.span * unit), note(figure.caption)] for figure in figures]
    widths = [figure.span * unit + _GAP for figure in figures]
    widths[-1] -= _GAP
    gaps = [("RIGHTPADDING", (place, 0), (place, 0), _GAP) for place in range(len(figures) - 1)]
    return [grid([cells], widths, *gaps), Spacer(0, _GAP)]


def _diagram(eye: EyeResult, width: float) -> Flowable:
    return ZoneDiagram(eye.laterality, eye.zone.candidates, eye.clock_hours, min(width, _LARGEST_DIAGRAM))
