"""Text as runs that one font can draw, in the order in which they stand on the page."""

import unicodedata
from functools import cache, lru_cache
from itertools import groupby
from pathlib import Path

import fontpkg
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfbase.ttfonts import TTFont

_LATIN = "Noto Sans"  # Also Greek and Cyrillic.
_ARABIC = "Noto Sans Arabic"
_CJK = "WenQuanYi Micro Hei"
CJK_FILE = Path("/usr/share/fonts/truetype/wqy/wqy-microhei.ttc")  # Debian's fonts-wqy-microhei.
# Fonts that a PDF viewer supplies, each with an encoding of the same repertoire.
_VIEWER_FONTS = {"STSong-Light": "gbk", "HeiseiKakuGo-W5": "cp932", "HYGothic-Medium": "cp949"}


def runs(text: str) -> list[tuple[str, str]]:
    """Pairs of font name and text, left to right. A character that no font has is spelt as its code point."""
    if text and text.isascii() and _repertoire(_LATIN).issuperset(text.encode()):
        return [(_LATIN, text)]
    if not text.isascii():
        text = unicodedata.normalize("NFC", text)
        if any(unicodedata.bidirectional(char) in ("R", "AL") for char in text):
            from arabic_reshaper import reshape  # Slow to load, and seldom needed.
            from bidi import get_display

            text = get_display(reshape(text))
    glyphs = (_glyph(char) for char in text if unicodedata.category(char) != "Cf")
    return [(font, "".join(char for _, char in run)) for font, run in groupby(glyphs, lambda glyph: glyph[0])]


def width(text: str, size: float) -> float:
    return sum(float(pdfmetrics.stringWidth(run, font, size)) for font, run in runs(text))


@lru_cache(maxsize=4096)
def _glyph(char: str) -> tuple[str, str]:
    for font in (_LATIN, _ARABIC, _CJK):
        if ord(char) in _repertoire(font):
            return font, char
    if unicodedata.east_asian_width(char) in ("W", "F", "H"):
        for font, encoding in _VIEWER_FONTS.items():
            if char.encode(encoding, "ignore"):
                pdfmetrics.registerFont(UnicodeCIDFont(font))
                return font, char
    return _LATIN, f"[U+{ord(char):04X}]"


@cache
def _repertoire(name: str) -> frozenset[int]:
    """Register an embedded font on first need."""
    if name == _CJK and not CJK_FILE.exists():
        return frozenset()
    font = TTFont(name, str(CJK_FILE if name == _CJK else fontpkg.path(name)), shapable=False)
    pdfmetrics.registerFont(font)
    return frozenset(code for code, glyph in font.face.charToGlyph.items() if glyph and code <= 0xFFFF)
