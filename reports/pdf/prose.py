"""Running text across a page, in any script that we print."""

import re
import unicodedata

from reportlab.lib.colors import Color
from reportlab.lib.enums import TA_LEFT, TA_RIGHT

from reports.pdf.styles import INK, Cell, text, whole_line
from reports.pdf.typefaces import is_right_to_left, needs_shaping, width_of
from reports.wording import one_line

_WIDE = "\u2e80-\u9fff\uf900-\ufaff\uff00-\uffef"  # Chinese and Japanese, which have no spaces between words.
_OPENING = "\u2018\u201c\u300a\u300c\u300e\u3010\uff08"
_CLOSING = "\u2019\u201d\u3001\u3002\u300b\u300d\u300f\u3011\u30fc\uff01\uff09\uff0c\uff1a\uff1b\uff1f"
_DATE = r"\d+\u5e74\d+\u6708\d+\u65e5|\uff08\w{1,4}\uff09"  # A date, or its weekday in brackets, stays on one line.
_UNBREAKABLE = re.compile(f"[{_OPENING}]*(?:{_DATE}|[{_WIDE}]|[^ {_WIDE}]+)[{_CLOSING}]* *")


class TooWide(ValueError):
    """A run of shaped letters is longer than a line. Only its writer knows where its words end."""


def prose(
    content: str, size: float, width: float, colour: Color = INK, *, bold: bool = False, right_to_left: bool = False
) -> Cell:
    """Return a whole paragraph in any script. Raises TooWide.

    reportlab breaks lines only at spaces and from the left, so Chinese, Japanese and Arabic are broken into lines here.
    """
    content = unicodedata.normalize("NFC", one_line(content))
    is_plain = not (is_right_to_left(content) or re.search(f"[{_WIDE}]", content))
    if is_plain or needs_shaping(content):
        align = TA_RIGHT if right_to_left else TA_LEFT
        paragraph = text(content, size, colour, bold=bold, align=align, limit=len(content))
        if needs_shaping(content) and paragraph.minWidth() > width:
            raise TooWide("some words run for more than a line without a space; put spaces between the phrases")
        return [paragraph]
    from_right = is_right_to_left(content)
    return [
        whole_line(line, size, colour, bold=bold, right_to_left=from_right) for line in _lines(content, size, width)
    ]


def _lines(content: str, size: float, width: float) -> list[str]:
    lines = [""]
    for piece in _UNBREAKABLE.findall(content):
        if lines[-1] and width_of(lines[-1] + piece, size) > width:
            lines.append("")
        lines[-1] += piece
    return [line.strip() for line in lines]
