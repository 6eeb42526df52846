"""The letter for the family on one page, and the proof from which a site approves a text."""

import math
import unicodedata
from collections.abc import Mapping, Sequence
from datetime import datetime
from io import BytesIO

from reportlab.lib.colors import Color
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import Spacer, Table

from reports.document import Paper
from reports.identity import PRODUCT
from reports.letters import compose
from reports.letters.compose import Letterhead, LetterLine
from reports.letters.fullest import fullest_letters
from reports.letters.text import BadText, LetterText
from reports.pdf.prose import TooWide, prose
from reports.pdf.sheets import SIZES, body_size, head, printed_logo, write_sheets
from reports.pdf.styles import ALL, INK, MUTED, NAVY, RULE, WASH, Cell, grid, height_of, note, padding
from reports.pdf.typefaces import FONT, first_without_font, fonts, is_right_to_left
from rop_clinical import DEVICE_NOTICE
from rop_clinical.letter import Letter

_SIDE_MARGIN = 48
_TOP = 36
_BOTTOM = 44
_TYPE_SIZES = (12, 11.5, 11, 10.5, 10, 9.5, 9)  # The largest that fits is used.
_LABEL_SHARE = 0.24
_BOX_PADDING = 9
_LONGEST_NAME = 120


def write_letter(letter: Letter, letterhead: Letterhead, text: LetterText) -> bytes:
    """Return the letter as a PDF. Raises BadText rather than print a letter that is cut off or cannot be read."""
    page_width, page_height = SIZES[letterhead.paper]
    width = page_width - 2 * _SIDE_MARGIN
    file = BytesIO()
    with fonts():
        _require_fonts(text.all_words)
        _require_fonts({"the phone number": letterhead.phone, "the place": letter.place or letterhead.place})
        page = _largest_that_fits(letter, letterhead, text, _TYPE_SIZES)
        canvas = Canvas(file, pagesize=(page_width, page_height), initialFontName=FONT)
        canvas.setTitle("Letter for the family")
        canvas.setAuthor(PRODUCT)
        _, height = page.wrapOn(canvas, width, page_height)
        page.drawOn(canvas, _SIDE_MARGIN, page_height - _TOP - height)
        small_print = note(_small_print(text))
        small_print.wrapOn(canvas, width, _BOTTOM)
        small_print.drawOn(canvas, _SIDE_MARGIN, _BOTTOM - 16)
        canvas.save()
    return file.getvalue()


def check_text(text: LetterText, letterhead: Letterhead) -> None:
    """Raise BadText unless every character has a font, and the fullest letters fit on this site's page."""
    with fonts():
        _require_fonts(text.all_words)
        _require_fonts({"the phone number": letterhead.phone, "the place": letterhead.place})
        for letter, fullest_head in fullest_letters(text, letterhead):
            _largest_that_fits(letter, fullest_head, text, _TYPE_SIZES[-1:])


def write_proof(text: LetterText, english: LetterText, approval: str, paper: Paper, created: datetime) -> bytes:
    """Return a PDF of every sentence as it prints, under the English. Raises BadText."""
    width, _ = body_size(paper)
    with fonts():
        _require_fonts(text.all_words)
        rows = []
        for key, words in text.all_words.items():
            try:
                rows.append([[*prose(f"{key}: {english.all_words[key]}", 8, width, MUTED), *prose(words, 10, width)]])
            except TooWide as error:
                raise BadText(f"{key}: {error}") from None
        table = grid(rows, [width], ("LINEBELOW", *ALL, 0.5, RULE), *padding(0, 3))
        return write_sheets(
            [table],
            paper,
            created,
            make_head=lambda: head("Proof of a letter's text", text.language, approval, None),
            make_foot=lambda: [Spacer(0, 2), note("For the site's translator and ophthalmologist, not for a family.")],
            title="Proof of a letter's text",
        )


def _require_fonts(words: Mapping[str, str]) -> None:
    """Raise BadText for a character that no embedded font has, since a parent cannot read code points."""
    for key, content in words.items():
        char = first_without_font(content)
        if char is None:
            continue
        fault = f"{key} has a character that we cannot print: U+{ord(char):04X} {unicodedata.name(char, '')}".rstrip()
        if unicodedata.name(char, "").startswith(("CJK", "HANGUL", "HIRAGANA", "KATAKANA")):
            fault += "; Chinese, Japanese and Korean need the package fonts-wqy-microhei"
        raise BadText(fault)


def _small_print(text: LetterText) -> str:
    origin = ", model-translated, and approved by this site" if text.model_translated else ""
    return f"Text {text.fingerprint}{origin}. {DEVICE_NOTICE}"


def _largest_that_fits(letter: Letter, letterhead: Letterhead, text: LetterText, sizes: Sequence[float]) -> Table:
    page_width, page_height = SIZES[letterhead.paper]
    width = page_width - 2 * _SIDE_MARGIN
    room = page_height - _TOP - _BOTTOM
    for size in sizes:
        try:
            content = _Page(text, size, width).content(letter, letterhead)
        except TooWide as error:
            fault = str(error)
            continue
        height = height_of(content, width)
        if height <= room:
            return grid([[content]], [width])
        excess = math.ceil((height - room) / room * 100)
        fault = f"the {letter.form} letter overflows the page by {excess}%; shorten its sentences"
    raise BadText(fault)


class _Page:
    """Lays a letter out in one size of type."""

    def __init__(self, text: LetterText, size: float, width: float) -> None:
        self._text = text
        self._size = size
        self._width = width
        self._right_to_left = is_right_to_left(text.sentences["why"])

    def content(self, letter: Letter, letterhead: Letterhead) -> Cell:
        """Return the page's flowables. What to do comes before what was found, since a parent may read no further."""
        text = self._text
        size = self._size
        width = self._width
        title, opening = compose.title_and_opening(letter, text)
        addressing = [_shortened(line) for line in compose.addressing(letter, letterhead, text)]
        inside = width - 2 * _BOX_PADDING
        steps = self._section("next_heading", compose.next_steps(letter, letterhead, text), inside)
        box = ("BOX", *ALL, 1.2, NAVY), ("BACKGROUND", *ALL, WASH), *padding(_BOX_PADDING, size / 2)
        return [
            self._site(letterhead),
            Spacer(0, size / 2),
            *self._prose(title, 1.6 * size, width, NAVY, bold=True),
            Spacer(0, size / 3),
            *(self._labelled(line, size - 1, width) for line in addressing),
            Spacer(0, size / 2),
            *self._prose(opening, size, width),
            Spacer(0, 0.7 * size),
            grid([[steps]], [width], *box),
            Spacer(0, 0.7 * size),
            *self._section("found_heading", compose.what_is_known(letter, text), width),
            Spacer(0, 0.7 * size),
            *self._section("why_heading", compose.why_it_matters(letter, text), width),
        ]

    def _site(self, letterhead: Letterhead) -> Table:
        logo = printed_logo(letterhead.logo) if letterhead.logo else ""
        name = prose(letterhead.site_name[:_LONGEST_NAME], self._size, self._width - 110, NAVY)
        placing = ("VALIGN", *ALL, "BOTTOM"), ("ALIGN", (1, 0), (1, 0), "RIGHT"), ("BOTTOMPADDING", *ALL, 4)
        return grid([[name, logo]], [self._width - 110, 110], ("LINEBELOW", *ALL, 1.2, NAVY), *placing)

    def _section(self, heading: str, lines: Sequence[LetterLine], width: float) -> Cell:
        cell = self._prose(self._text.say(heading), 1.15 * self._size, width, NAVY, bold=True)
        for line in lines:
            cell.append(Spacer(0, self._size / 4))
            if line.label:
                cell.append(self._labelled(line, self._size, width))
            else:
                cell += self._prose(line.words, self._size, width, bold=line.is_stressed)
        return cell

    def _labelled(self, line: LetterLine, size: float, width: float) -> Table:
        """Return a value beside its label. It is a paragraph of its own, so it can be in another script."""
        gap = 6
        label_width = _LABEL_SHARE * width - gap
        value_width = (1 - _LABEL_SHARE) * width
        widths = [label_width, gap, value_width]
        cells = [
            self._prose(line.label, size, label_width, MUTED),
            [],
            self._prose(line.words, size, value_width, bold=line.is_stressed),
        ]
        if self._right_to_left:
            cells.reverse()
            widths.reverse()
        return grid([cells], widths, ("VALIGN", *ALL, "MIDDLE"))

    def _prose(self, words: str, size: float, width: float, colour: Color = INK, *, bold: bool = False) -> Cell:
        return prose(words, size, width, colour, bold=bold, right_to_left=self._right_to_left)


def _shortened(line: LetterLine) -> LetterLine:
    """Cut a very long name. Nothing else in a letter is ever cut."""
    if len(line.words) <= _LONGEST_NAME:
        return line
    return LetterLine(line.words[:_LONGEST_NAME] + "…", line.label, line.is_stressed)
