"""The letter's texts, and the page that they make."""

import re
import unicodedata
from dataclasses import replace
from datetime import datetime, time
from functools import partial
from io import BytesIO

import pytest
from pypdf import PdfReader

from reports import Paper
from reports.letters.compose import Letterhead
from reports.letters.fullest import fullest_letters
from reports.letters.text import SHIPPED, BadText, parse_text
from reports.pdf.letter import check_text, write_letter
from reports.pdf.prose import prose
from reports.pdf.sheets import write_sheets
from reports.pdf.styles import grid
from reports.pdf.styles import text as paragraph
from reports.pdf.typefaces import fonts, width_of
from reports.wording.transfer import duties_to_pass_on
from rop_clinical import Decision, Laterality, TreatmentKind
from rop_clinical.record import Booked, Closed, Closure, Details, Treated, VisitMissed, derive
from tests.support.infants import TYPE_1
from tests.support.letters import Story, day, pages_of

HEAD = Letterhead(site_name="Site", logo=None, paper=Paper.LETTER, phone="020 7946 0000", place="Our clinic")
ENGLISH = (SHIPPED / "en.toml").read_text(encoding="utf-8")


def shipped(code):
    return parse_text((SHIPPED / f"{code}.toml").read_text(encoding="utf-8"))


def edited(key, value):
    return parse_text(re.sub(rf"(?m)^{key} = .*$", lambda _: value, ENGLISH))


def printed(story, head=HEAD, text=None):
    (page,) = pages_of(write_letter(story.letter(), head, text or shipped("en")))
    return page


@pytest.mark.parametrize(
    ("story", "said", "unsaid"),
    [
        (
            Story().exam(-1).sign().add(Booked(day(6), time(9, 30), "Room <b>4</b> {date}")),
            "no later than Monday 18 January 2027. Your visit is on Monday 18 January 2027, at 09:30. "
            "Where Room <b>4</b> {date} Our phone 020 7946 0000",
            "Call us today",
        ),
        (Story().exam(-1).sign().add(Booked(day(7))), "19 January 2027. This visit is later than is safe.", "No visit"),
        (Story().exam(-9).sign().add(VisitMissed(), -2), "was due by Sunday 10 January 2027. If your", "no later than"),
        (Story().exam(-9).add(VisitMissed(), -2), "as soon as possible. Please call us today. Where", "no more checks"),
        (Story().exam(-9).add(VisitMissed(), -2).add(Booked(day(1))), "Please come even if", "no later than"),
        (Story(), "We do not know if your baby has ROP", "was seen"),
        (Story().exam(-1).sign(decision=Decision.STOP), "needs no more checks for ROP. Our phone", "Please come"),
        (Story().exam(-1).sign().add(Closed(Closure.HANDED_OVER, "Elsewhere")), "New team Elsewhere", "Our clinic"),
        (
            Story().exam(-4).sign(TYPE_1, TYPE_1, Decision.TREAT).add(Treated(TreatmentKind.LASER, Laterality.RIGHT)),
            "treatment in the left eye. It was due by Monday 11 January 2027.",
            "in the right eye",
        ),
    ],
)
def test_what_a_parent_reads(story, said, unsaid):
    page = printed(story)
    assert said in page
    assert unsaid not in page


@pytest.mark.parametrize("code", ["en", "es", "hi", "zh"])
def test_the_fullest_letter_of_a_shipped_text_is_one_page_with_its_fonts(code):
    text = shipped(code)
    assert text.model_translated == (code != "en")
    check_text(text, HEAD)
    pdf = write_letter(*next(fullest_letters(text, HEAD)), text)
    (page,) = pages_of(pdf)
    assert text.sentences["closing"].replace(" ", "") in page.replace(" ", "")
    assert ("model-translated" in page) == text.model_translated
    used = PdfReader(BytesIO(pdf)).pages[0]["/Resources"]["/Font"].values()
    assert all("/FontFile2" in font["/FontDescriptor"] for font in used)


def test_chinese_wraps_without_breaking_a_date_or_starting_a_line_with_a_stop():
    words = shipped("zh").say("examine_overdue", day(0))
    with fonts():
        for width in range(130, 260, 10):
            lines = [line.getPlainText() for line in prose(words, 12, width)]
            assert "".join(lines) == words
            assert max(width_of(line, 12) for line in lines) <= width
            assert any("2027年1月12日" in line for line in lines)
            assert not any(line[0] in "\N{IDEOGRAPHIC FULL STOP}\N{FULLWIDTH COMMA}" for line in lines)


def test_a_thai_name_that_is_wider_than_its_cell_keeps_its_glyphs():
    name = "นางสาวศรีสวัสดิ์วัฒนไพศาลกุลรุ่งเรืองทรัพย์ไพบูลย์"
    no_head = partial(grid, [[""]], [10])

    def printed_glyphs(width):
        with fonts():
            pdf = write_sheets(
                [grid([[paragraph(name, 9)]], [width])], Paper.A4, datetime.min, make_head=no_head, make_foot=list
            )
        stream = PdfReader(BytesIO(pdf)).pages[0].get_contents()
        return b"".join(shown[0].original_bytes for shown, operator in stream.operations if operator == b"Tj")

    assert printed_glyphs(500)
    for width in (45, 70, 100):
        assert printed_glyphs(width) == printed_glyphs(500)


def test_a_phone_number_keeps_its_order_beside_arabic_words():
    assert "+966 11 222 3333" in printed(Story(), replace(HEAD, phone="الهاتف +966 11 222 3333"))


@pytest.mark.parametrize(
    ("key", "line", "cause"),
    [
        ("booked", 'booked = "Come', "not valid TOML.*line"),
        ("booked", "", "booked must be given"),
        ("booked", 'bookd = "On {date}"', "did you mean booked"),
        ("booked", 'booked = " "', "booked must be some words"),
        ("booked", 'booked = "Come soon."', "booked needs the placeholder {date}"),
        ("booked", 'booked = "On {date.year}"', "unknown placeholder {date.year}; it takes {date}"),
        ("booked", 'booked = "On {date}}"', "a brace without its partner"),
        ("date", 'date = "{day}/{month}/{year}"', "date needs the placeholder {weekday}"),
        ("months", 'months = ["January"]', "list of 12"),
        ("closing", 'closing = "שלום"', "closing has a character that we cannot print: U.05E9 HEBREW"),
        ("closing", f'closing = "{"ทารกที่เกิด" * 30}"', "put spaces between the phrases"),
    ],
)
def test_a_faulty_text_is_refused_with_its_cause(key, line, cause):
    with pytest.raises(BadText, match=cause):
        check_text(edited(key, line), HEAD)


def test_a_text_that_overflows_is_refused_and_never_cut():
    english = shipped("en")
    wordy = replace(english, sentences={key: f"{words} {'word ' * 60}" for key, words in english.sentences.items()})
    with pytest.raises(BadText, match="overflows the page"):
        check_text(wordy, HEAD)
    with pytest.raises(BadText, match="overflows the page"):
        printed(Story(), text=wordy)


def test_the_fingerprint_is_of_the_words_alone():
    assert parse_text("# Ours\n" + ENGLISH.replace("\n", "\r\n")).fingerprint == shipped("en").fingerprint
    decomposed = unicodedata.normalize("NFD", (SHIPPED / "es.toml").read_text(encoding="utf-8"))
    assert parse_text(decomposed).fingerprint == shipped("es").fingerprint
    assert edited("rop", 'rop = "No ROP was seen."').fingerprint != shipped("en").fingerprint


def test_a_twins_duty_does_not_hide_the_infants_own_in_a_summary():
    story = Story().exam(-3).sign(next_exam=day(9)).exam(-1, details=Details("Other^Twin")).sign()
    assert [duty.by for duty in duties_to_pass_on(derive("A", story.facts))] == [day(6), day(9)]
