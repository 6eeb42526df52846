"""Fonts, colours, and the paragraphs and tables that every page is made of."""

import math
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from itertools import groupby
from pathlib import Path
from threading import Lock
from typing import Any
from xml.sax.saxutils import escape

import fontpkg
from arabic_reshaper import reshape
from bidi import get_display
from reportlab.lib.colors import Color, HexColor, white
from reportlab.lib.enums import TA_LEFT, TA_RIGHT
from reportlab.lib.styles import ParagraphStyle
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfbase.ttfonts import TTFont
from reportlab.platypus import Flowable, Paragraph, Table

from reports.wording import one_line

INK = HexColor("#16202A")
MUTED = HexColor("#525E6A")
RULE = HexColor("#C5CCD3")
WASH = HexColor("#EFF2F5")
NAVY = HexColor("#1B3A57")
ALARM = HexColor("#9E1B16")

FONT = "Noto Sans"  # Latin, Greek and Cyrillic.
_ARABIC = "Noto Sans Arabic"
_CJK = "WenQuanYi Micro Hei"
CJK_FILE = Path("/usr/share/fonts/truetype/wqy/wqy-microhei.ttc")  # Debian's fonts-wqy-microhei.
# Fonts that a PDF viewer supplies, each with an encoding of the same repertoire.
_VIEWER_FONTS = {"STSong-Light": "gbk", "HeiseiKakuGo-W5": "cp932", "HYGothic-Medium": "cp949"}
# Scripts whose letters join or change places, by the first word of their characters' Unicode names.
_SHAPED = {
    "DEVANAGARI": "Noto Sans Devanagari",
    "BENGALI": "Hind Siliguri",
    "TAMIL": "Noto Sans Tamil",
    "THAI": "Noto Sans Thai",
}
_JOINERS = "\u200c\u200d"
_FOLLOWING_VOWELS = "\u0e30\u0e32\u0e33"  # Of Thai.
_BINDING_TO_NEXT = "\u0e40\u0e41\u0e42\u0e43\u0e44\u094d\u09cd"  # Thai's leading vowels, and viramas.
_shaping_fonts: dict[str, TTFont] = {}  # Those that the document being written has needed.
_FONT_LOCK = Lock()
_RIGHT_TO_LEFT_LINE = 28  # Characters that fit the narrowest cell.

Command = tuple[Any, ...]  # Of a table's style.
Cell = list[Flowable]
ALL = (0, 0), (-1, -1)
COLUMN = 0.485  # Each eye's share of the page's width.


@contextmanager
def fonts() -> Iterator[None]:
    """Hold reportlab's fonts for one document. They are shared by the process, and are not safe across threads."""
    with _FONT_LOCK:
        try:
            yield
        finally:  # Shaping adds characters to a font, which would change the bytes of the next document.
            while _shaping_fonts:
                _shaping_fonts.popitem()[1].unregister()


def text(
    content: str, size: float = 8.5, colour: Color = INK, *, bold: bool = False, align: int = TA_LEFT, limit: int = 1500
) -> Paragraph:
    """A paragraph in any script, cut after `limit` characters. The content is never taken for markup."""
    content = unicodedata.normalize("NFC", one_line(content))
    if len(content) > limit:
        content = content[:limit] + "…"
    script = next(filter(None, map(_shaped_script, content)), None)
    if script:
        style = ParagraphStyle("", _style(size, colour, align), fontName=_shaping_font(script).fontName, shaping=1)
        style.leading = 1.5 * size  # Marks stand above and below the letters.
        shaped = (_BoldShaped if bold else _Shaped)(_shaped_markup(content, script), style)
        shaped.spelling = content
        shaped.spaced = content
        return shaped
    lines = [content]
    if is_right_to_left(content):
        # Platypus fills lines from the left, so these are broken before they are reversed.
        lines = [str(get_display(reshape(line))) for line in textwrap.wrap(content, _RIGHT_TO_LEFT_LINE)]
    return (_Bold if bold else Paragraph)("<br/>".join(map(_markup, lines)), _style(size, colour, align))


def whole_line(content: str, size: float, colour: Color, *, bold: bool, right_to_left: bool) -> Paragraph:
    """One line that is known to fit, of a text that runs in this direction."""
    if not right_to_left:
        return text(content, size, colour, bold=bold)
    shown = str(get_display(reshape(content), base_dir="R"))
    return (_Bold if bold else Paragraph)(_markup(shown), _style(size, colour, TA_RIGHT))


def is_right_to_left(content: str) -> bool:
    """Whether it has a letter of a script that runs from the right."""
    return any(unicodedata.bidirectional(char) in ("R", "AL") for char in content)


def needs_shaping(content: str) -> bool:
    """Whether it has a letter of a script whose letters join or change places, other than Arabic."""
    return any(map(_shaped_script, content))


def width_of(content: str, size: float) -> float:
    """The width of a line that needs no shaping."""
    return sum(pdfmetrics.stringWidth(char, font, size) for font, char in map(_glyph, reshape(content)))


def first_without_font(content: str) -> str | None:
    """The first character that no embedded font has. Call it within `fonts`."""
    for char in unicodedata.normalize("NFC", one_line(content)):
        family = _shaped_script(char)
        if unicodedata.category(char) == "Cf" or (family and _has(family, char)):
            continue
        if not any(ord(char) in _repertoire(font) for font in (FONT, _ARABIC, _CJK)):
            return char
    return None


def note(content: str, align: int = TA_LEFT, limit: int = 1500) -> Paragraph:
    """Small print."""
    return text(content, 7, MUTED, align=align, limit=limit)


def notes(*contents: str) -> list[Paragraph]:
    """Small print for each that is not empty."""
    return [note(content) for content in contents if content]


def grid(rows: Sequence[Sequence[Any]], widths: Sequence[float | str], *commands: Command) -> Table:
    """A table without padding, whose cells start at the top."""
    plain = [(f"{edge}PADDING", *ALL, 0) for edge in ("LEFT", "RIGHT", "TOP", "BOTTOM")]
    style = [*plain, ("VALIGN", *ALL, "TOP"), ("FONTNAME", *ALL, FONT), ("LEADING", *ALL, 0), *commands]
    return Table(rows, list(widths), style=style, hAlign="LEFT")


def pair(cells: Sequence[Any], width: float) -> Table:
    """Two cells side by side, 4 points apart."""
    return grid([cells], [width / 2 + 2, width / 2 - 2], ("RIGHTPADDING", (0, 0), (0, 0), 4))


def columns(cells: Sequence[Cell], *commands: Command) -> Table:
    """Return a row with a column for each eye. The right eye stands on the left, as the examiner faces the infant."""
    right, left = cells
    return grid([[right, "", left]], [f"{COLUMN:.1%}", "*", f"{COLUMN:.1%}"], *commands)


def height_of(flowables: Cell, width: float) -> float:
    """Return the height that these take, one under another."""
    return grid([[flowables]], [width]).wrap(width, math.inf)[1]


def padding(across: float, down: float) -> list[Command]:
    """The commands that pad every cell."""
    edges = {"LEFT": across, "RIGHT": across, "TOP": down, "BOTTOM": down}
    return [(f"{edge}PADDING", *ALL, points) for edge, points in edges.items()]


def heading(title: str, aside: str) -> Table:
    """A dark bar with a title, and a remark at its right end."""
    cells = [text(title, 10, white, bold=True), text(aside, 8, white, align=TA_RIGHT)]
    return grid(
        [cells],
        ["*", pdfmetrics.stringWidth(aside, FONT, 8) + 14],
        ("BACKGROUND", *ALL, NAVY),
        ("VALIGN", *ALL, "MIDDLE"),
        *padding(6, 2),
    )


class _Bold(Paragraph):
    """Noto comes as a variable font, of which reportlab reads only the regular weight, so the letters are stroked."""

    def draw(self) -> None:
        self.canv.setStrokeColor(self.style.textColor)
        self.canv.setLineWidth(self.style.fontSize * 0.035)
        self.canv.setLineJoin(1)
        fill_and_stroke = self.canv.beginText()
        fill_and_stroke.setTextRenderMode(2)
        self.canv.drawText(fill_and_stroke)
        super().draw()


class _Shaped(Paragraph):
    """Shaped glyphs are not letters in reading order, so the spelling goes beside them, for search and copying."""

    spelling = ""
    spaced = ""  # The spelling as it is laid out, with spaces where a word is longer than a line.

    def wrap(self, width: float, height: float) -> tuple[float, float]:
        """reportlab would break a long word into the wrong glyphs, so it is broken before it is shaped."""
        script, size = self.style.fontName, self.style.fontSize
        spaced = " ".join(_broken_to_fit(word, script, size, width) for word in self.spelling.split(" "))
        if spaced != self.spaced:
            self.spaced = spaced
            super().__init__(_shaped_markup(spaced, script), self.style)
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


def _markup(line: str) -> str:
    markup = ""
    for font, glyphs in groupby(map(_glyph, line), lambda glyph: glyph[0]):
        run = escape("".join(char for _, char in glyphs))
        markup += run if font == FONT else f'<font name="{font}">{run}</font>'
    return markup


def _shaped_markup(line: str, script: str) -> str:
    """reportlab shapes a word in one font, so a space is put wherever the font changes within one."""
    runs = []
    for word in line.split():
        for font, run in groupby(_shaped_glyphs(word, script), lambda glyph: glyph[0]):
            runs.append(f'<font name="{font}">{escape("".join(char for _, char in run))}</font>')
    return " ".join(runs)


def _shaped_glyphs(word: str, script: str) -> Iterator[tuple[str, str]]:
    """Punctuation and Latin words take the font of the line's script too, as far as it has them."""
    own_script = next(filter(None, map(_shaped_script, word)), None)
    letters = [char for char in word if char in _JOINERS or unicodedata.category(char) != "Cf"]
    if own_script is None and not all(_has(script, char) for char in letters):
        yield from map(_glyph, letters)
        return
    for char in letters:
        family = _shaped_script(char) or own_script or script
        yield (family, char) if _has(family, char) else _glyph(char)


def _broken_to_fit(word: str, script: str, size: float, width: float) -> str:
    """The word with a space wherever it would run past the end of a line. A letter keeps its marks and vowels."""
    clusters: list[str] = []
    for char in word:
        follows_a_letter = unicodedata.category(char).startswith("M") or char in _FOLLOWING_VOWELS
        if clusters and (follows_a_letter or clusters[-1][-1] in _BINDING_TO_NEXT):
            clusters[-1] += char
        else:
            clusters.append(char)
    lines = [""]
    taken = 0.0
    for cluster in clusters:
        needed = sum(pdfmetrics.stringWidth(char, font, size) for font, char in _shaped_glyphs(cluster, script))
        if lines[-1] and taken + needed > width:
            lines.append("")
            taken = 0.0
        lines[-1] += cluster
        taken += needed
    return " ".join(lines)


def _has(family: str, char: str) -> bool:
    """Shaping gives its own glyphs codes for private use, which are not the text's."""
    return unicodedata.category(char) != "Co" and bool(_shaping_font(family).face.charToGlyph.get(ord(char)))


@lru_cache(maxsize=4096)
def _shaped_script(char: str) -> str | None:
    """The family of the font for a character that needs shaping."""
    return _SHAPED.get(unicodedata.name(char, "").partition(" ")[0])


def _shaping_font(family: str) -> TTFont:
    if family not in _shaping_fonts:
        _shaping_fonts[family] = TTFont(family, str(fontpkg.path(family)), shapable=True)
        pdfmetrics.registerFont(_shaping_fonts[family])
    return _shaping_fonts[family]


@lru_cache(maxsize=4096)
def _glyph(char: str) -> tuple[str, str]:
    """The font that has the character. One that no font has is spelt as its code point."""
    if unicodedata.category(char) == "Cf":
        return FONT, ""
    for font in (FONT, _ARABIC, _CJK):
        if ord(char) in _repertoire(font):
            return font, char
    if unicodedata.east_asian_width(char) in ("W", "F", "H"):
        for font, encoding in _VIEWER_FONTS.items():
            if char.encode(encoding, "ignore"):
                pdfmetrics.registerFont(UnicodeCIDFont(font))
                return font, char
    return FONT, f"[U+{ord(char):04X}]"


@cache
def _repertoire(name: str) -> frozenset[int]:
    """Register an embedded font on first need."""
    if name == _CJK and not CJK_FILE.exists():
        return frozenset()
    font = TTFont(name, str(CJK_FILE if name == _CJK else fontpkg.path(name)), shapable=False)
    pdfmetrics.registerFont(font)
    return frozenset(code for code, glyph in font.face.charToGlyph.items() if glyph and code <= 0xFFFF)


_repertoire(FONT)
