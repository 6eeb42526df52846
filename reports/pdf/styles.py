"""The colours, paragraphs and tables that every page is made of."""

import math
import textwrap
import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import Any

from arabic_reshaper import reshape
from bidi import get_display
from reportlab.lib.colors import Color, HexColor, white
from reportlab.lib.enums import TA_LEFT, TA_RIGHT
from reportlab.lib.styles import ParagraphStyle
from reportlab.pdfbase import pdfmetrics
from reportlab.platypus import Flowable, Paragraph, Table

from reports.pdf.typefaces import (
    FONT,
    broken_to_fit,
    is_right_to_left,
    markup,
    shaped_family,
    shaped_markup,
    shaping_font,
)
from reports.wording import one_line

INK = HexColor("#16202A")
MUTED = HexColor("#525E6A")
RULE = HexColor("#C5CCD3")
WASH = HexColor("#EFF2F5")
NAVY = HexColor("#1B3A57")
ALARM = HexColor("#9E1B16")

_RIGHT_TO_LEFT_LINE = 28  # Characters that fit the narrowest cell.

Command = tuple[Any, ...]  # Of a table's style.
Cell = list[Flowable]
ALL = (0, 0), (-1, -1)
COLUMN = 0.485  # Each eye's share of the page's width.


def text(
    content: str, size: float = 8.5, colour: Color = INK, *, bold: bool = False, align: int = TA_LEFT, limit: int = 1500
) -> Paragraph:
    """Return a paragraph in any script, cut after `limit` characters. The content is never taken for markup."""
    content = unicodedata.normalize("NFC", one_line(content))
    if len(content) > limit:
        content = content[:limit] + "…"
    family = shaped_family(content)
    if family:
        style = ParagraphStyle("", _style(size, colour, align), fontName=shaping_font(family).fontName, shaping=1)
        style.leading = 1.5 * size  # Marks stand above and below the letters.
        shaped_class = _BoldShaped if bold else _Shaped
        shaped = shaped_class(shaped_markup(content, family), style)
        shaped.spelling = content
        shaped.spaced = content
        return shaped
    lines = [content]
    if is_right_to_left(content):
        # Platypus fills lines from the left, so these are broken before they are reversed.
        lines = [str(get_display(reshape(line))) for line in textwrap.wrap(content, _RIGHT_TO_LEFT_LINE)]
    paragraph_class = _Bold if bold else Paragraph
    return paragraph_class("<br/>".join(map(markup, lines)), _style(size, colour, align))


def whole_line(content: str, size: float, colour: Color, *, bold: bool, right_to_left: bool) -> Paragraph:
    """Return one line that is known to fit, of a text that runs in this direction."""
    if not right_to_left:
        return text(content, size, colour, bold=bold)
    shown = str(get_display(reshape(content), base_dir="R"))
    paragraph_class = _Bold if bold else Paragraph
    return paragraph_class(markup(shown), _style(size, colour, TA_RIGHT))


def note(content: str, align: int = TA_LEFT, limit: int = 1500) -> Paragraph:
    """Return a paragraph of small print."""
    return text(content, 7, MUTED, align=align, limit=limit)


def notes(*contents: str) -> list[Paragraph]:
    """Return a paragraph of small print for each text that is not empty."""
    return [note(content) for content in contents if content]


def grid(rows: Sequence[Sequence[Any]], widths: Sequence[float | str], *commands: Command) -> Table:
    """Return a table without padding, whose cells start at the top."""
    plain = [(f"{edge}PADDING", *ALL, 0) for edge in ("LEFT", "RIGHT", "TOP", "BOTTOM")]
    style = [*plain, ("VALIGN", *ALL, "TOP"), ("FONTNAME", *ALL, FONT), ("LEADING", *ALL, 0), *commands]
    return Table(rows, list(widths), style=style, hAlign="LEFT")


def pair(cells: Sequence[Any], width: float) -> Table:
    """Return two cells side by side, 4 points apart."""
    return grid([cells], [width / 2 + 2, width / 2 - 2], ("RIGHTPADDING", (0, 0), (0, 0), 4))


def columns(cells: Sequence[Cell], *commands: Command) -> Table:
    """Return a row with a column for each eye. The right eye stands on the left, as the examiner faces the infant."""
    right, left = cells
    return grid([[right, "", left]], [f"{COLUMN:.1%}", "*", f"{COLUMN:.1%}"], *commands)


def height_of(flowables: Cell, width: float) -> float:
    """Return the height that these take, one under another."""
    _, height = grid([[flowables]], [width]).wrap(width, math.inf)
    return height


def padding(across: float, down: float) -> list[Command]:
    """Return the commands that pad every cell of a table."""
    edges = {"LEFT": across, "RIGHT": across, "TOP": down, "BOTTOM": down}
    return [(f"{edge}PADDING", *ALL, points) for edge, points in edges.items()]


def heading(title: str, aside: str) -> Table:
    """Return a dark bar with a title, and a remark at its right end."""
    cells = [text(title, 10, white, bold=True), text(aside, 8, white, align=TA_RIGHT)]
    return grid(
        [cells],
        ["*", pdfmetrics.stringWidth(aside, FONT, 8) + 14],
        ("BACKGROUND", *ALL, NAVY),
        ("VALIGN", *ALL, "MIDDLE"),
        *padding(6, 2),
    )


class _Bold(Paragraph):
    """A paragraph whose letters are stroked, since reportlab reads only the regular weight of Noto's variable font."""

    def draw(self) -> None:
        self.canv.setStrokeColor(self.style.textColor)
        self.canv.setLineWidth(self.style.fontSize * 0.035)
        self.canv.setLineJoin(1)
        fill_and_stroke = self.canv.beginText()
        fill_and_stroke.setTextRenderMode(2)
        self.canv.drawText(fill_and_stroke)
        super().draw()


class _Shaped(Paragraph):
    """A paragraph of shaped glyphs. They are not in reading order, so it also carries its spelling, for searching."""

    spelling = ""
    spaced = ""  # The spelling as it is laid out, with spaces where a word is longer than a line.

    def wrap(self, width: float, height: float) -> tuple[float, float]:
        """Break any long word before it is shaped, since reportlab would break it into the wrong glyphs."""
        script = self.style.fontName
        size = self.style.fontSize
        spaced = " ".join(broken_to_fit(word, script, size, width) for word in self.spelling.split(" "))
        if spaced != self.spaced:
            self.spaced = spaced
            super().__init__(shaped_markup(spaced, script), self.style)
        size_taken: tuple[float, float] = super().wrap(width, height)
        return size_taken

    def draw(self) -> None:
        self.canv.addLiteral(f"/Span <</ActualText <FEFF{self.spelling.encode('utf-16-be').hex()}>>> BDC")
        super().draw()
        self.canv.addLiteral("EMC")


class _BoldShaped(_Bold, _Shaped):
    pass


@cache
def _style(size: float, colour: Color, align: int) -> ParagraphStyle:
    return ParagraphStyle("", fontName=FONT, fontSize=size, leading=1.32 * size, textColor=colour, alignment=align)
