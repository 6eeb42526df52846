"""Which font prints each character, in every script that we support.

Shaping is the step that joins and reorders the letters of scripts such as Devanagari and Thai.
"""

import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from itertools import groupby
from pathlib import Path
from threading import Lock
from typing import NamedTuple
from xml.sax.saxutils import escape

import fontpkg
from arabic_reshaper import reshape
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfbase.ttfonts import TTFont

from reports.wording import one_line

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


class _Glyph(NamedTuple):
    """A character as it is printed."""

    font: str
    text: str  # The character, or its code point if no font has it.


@contextmanager
def fonts() -> Iterator[None]:
    """Hold reportlab's fonts for one document. They are shared by the process, and are not safe across threads."""
    with _FONT_LOCK:
        try:
            yield
        finally:  # Shaping adds characters to a font, which would change the bytes of the next document.
            while _shaping_fonts:
                _, font = _shaping_fonts.popitem()
                font.unregister()


def is_right_to_left(content: str) -> bool:
    """Whether it has a letter of a script that runs from the right."""
    return any(unicodedata.bidirectional(char) in ("R", "AL") for char in content)


def needs_shaping(content: str) -> bool:
    """Whether it has a letter of a script whose letters join or change places, other than Arabic."""
    return shaped_family(content) is not None


def shaped_family(content: str) -> str | None:
    """Return the font family for the first letter that needs shaping, if there is one."""
    for char in content:
        family = _shaped_script(char)
        if family:
            return family
    return None


def width_of(content: str, size: float) -> float:
    """Return the width of a line that needs no shaping."""
    return sum(pdfmetrics.stringWidth(char, font, size) for font, char in map(_glyph, reshape(content)))


def first_without_font(content: str) -> str | None:
    """Return the first character that no embedded font has, if there is one. Call it within `fonts`."""
    for char in unicodedata.normalize("NFC", one_line(content)):
        family = _shaped_script(char)
        if unicodedata.category(char) == "Cf" or (family and _has(family, char)):
            continue
        if not any(ord(char) in _repertoire(font) for font in (FONT, _ARABIC, _CJK)):
            return char
    return None


def markup(line: str) -> str:
    """Return a line that needs no shaping as reportlab's markup, with each run of characters in its font."""
    marked_up = ""
    for font, glyphs in groupby(map(_glyph, line), lambda glyph: glyph.font):
        run = escape("".join(glyph.text for glyph in glyphs))
        if font == FONT:
            marked_up += run
        else:
            marked_up += f'<font name="{font}">{run}</font>'
    return marked_up


def shaped_markup(line: str, script: str) -> str:
    """Return a line that needs shaping as reportlab's markup.

    reportlab shapes a word in one font, so a space is put wherever the font changes within one.
    """
    runs = []
    for word in line.split():
        for font, glyphs in groupby(_shaped_glyphs(word, script), lambda glyph: glyph.font):
            run = escape("".join(glyph.text for glyph in glyphs))
            runs.append(f'<font name="{font}">{run}</font>')
    return " ".join(runs)


def _shaped_glyphs(word: str, script: str) -> Iterator[_Glyph]:
    """Yield a word's glyphs. Punctuation and Latin words take the font of the line's script, if it has them."""
    own_script = shaped_family(word)
    letters = [char for char in word if char in _JOINERS or unicodedata.category(char) != "Cf"]
    if own_script is None and not all(_has(script, char) for char in letters):
        yield from map(_glyph, letters)
        return
    for char in letters:
        family = _shaped_script(char) or own_script or script
        if _has(family, char):
            yield _Glyph(family, char)
        else:
            yield _glyph(char)


def broken_to_fit(word: str, script: str, size: float, width: float) -> str:
    """Return the word with a space wherever it would run past the end of a line. A letter keeps its marks."""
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
    """Whether a shaping font has a character. Its codes for private use are shaping's own, and not the text's."""
    return unicodedata.category(char) != "Co" and bool(shaping_font(family).face.charToGlyph.get(ord(char)))


@lru_cache(maxsize=4096)
def _shaped_script(char: str) -> str | None:
    """Return the font family for a character that needs shaping."""
    return _SHAPED.get(unicodedata.name(char, "").partition(" ")[0])


def shaping_font(family: str) -> TTFont:
    """Return a font that can shape, and register it for the document that is being written."""
    if family not in _shaping_fonts:
        _shaping_fonts[family] = TTFont(family, str(fontpkg.path(family)), shapable=True)
        pdfmetrics.registerFont(_shaping_fonts[family])
    return _shaping_fonts[family]


@lru_cache(maxsize=4096)
def _glyph(char: str) -> _Glyph:
    """Return the character with the font that has it. One that no font has is spelt as its code point."""
    if unicodedata.category(char) == "Cf":
        return _Glyph(FONT, "")
    for font in (FONT, _ARABIC, _CJK):
        if ord(char) in _repertoire(font):
            return _Glyph(font, char)
    if unicodedata.east_asian_width(char) in ("W", "F", "H"):
        for font, encoding in _VIEWER_FONTS.items():
            if char.encode(encoding, "ignore"):
                pdfmetrics.registerFont(UnicodeCIDFont(font))
                return _Glyph(font, char)
    return _Glyph(FONT, f"[U+{ord(char):04X}]")


@cache
def _repertoire(name: str) -> frozenset[int]:
    """Return the code points that an embedded font has, and register the font on first need."""
    if name == _CJK and not CJK_FILE.exists():
        return frozenset()
    file = CJK_FILE if name == _CJK else fontpkg.path(name)
    font = TTFont(name, str(file), shapable=False)
    pdfmetrics.registerFont(font)
    return frozenset(code for code, glyph in font.face.charToGlyph.items() if glyph and code <= 0xFFFF)


_repertoire(FONT)
