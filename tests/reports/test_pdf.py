import re
import subprocess
import sys
import unicodedata
import weakref
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import pytest
from PIL import Image
from pypdf import PdfReader

from reports import Birth, EarlierReport, Paper, SourceImage, render, render_pdf, wording
from reports.pdf import fonts
from rop_clinical import NOT_ASSESSED_NOTICE, PRELIMINARY_NOTICE, Age, Box, Etrop, Plus, Refusal, Stage, Zone
from tests.support.findings import (
    L,
    R,
    exactly,
    header,
    healthy_eye,
    normal,
    one_of,
    picture,
    refused,
    report_of,
    ridge,
)
from tests.support.tools import run

MILD = [*healthy_eye(R), *healthy_eye(L), ridge("x", L)]


def pages(report):
    return [" ".join(page.extract_text().split()) for page in PdfReader(BytesIO(render_pdf(report))).pages]


@pytest.fixture
def poppler(tmp_path):
    def read(report, *options):
        (tmp_path / "report.pdf").write_bytes(render_pdf(report))
        return run("pdftotext", *options, tmp_path / "report.pdf", "-").stdout

    return read


def test_page_one_says_who_and_what_to_do():
    report = report_of(MILD, birth=Birth(Age.of(26, 3), 840), flags=("Twins share this study.",))
    first = pages(report)[0]
    expected = ["Synthetic, Infant", "TEST-0042", "2026-01-05", "26+3", "32+6", "840 g", "REVIEW", report.exam.advice]
    expected += ["Left eye: stage 2 ROP", "expert labels", "3 clock hours (8-10)"]
    assert [words for words in [*expected, "Twins share", NOT_ASSESSED_NOTICE] if words not in first] == []


def test_the_right_eye_stands_on_the_left(poppler):
    left, right = (poppler(report_of(MILD), "-l", 1, "-x", x, "-W", 297, "-H", 800) for x in (0, 298))
    assert ("Right eye" in left, "Stage 2" in left, "Stage 2" in right) == (True, False, True)


def test_every_page_carries_patient_revision_model_and_number():
    found = pages(report_of(MILD, revision=3))
    assert len(found) == 3
    for number, page in enumerate(found, 1):
        for words in ("Synthetic, Infant", "TEST-0042", "revision 3", "Model test-1", PRELIMINARY_NOTICE):
            assert words in page
        assert f"Page {number} of 3" in page


def test_every_image_is_listed_worst_first_with_any_refusal():
    evidence = " ".join(pages(report_of([*MILD, refused("y", R, Refusal.UNDECODABLE)]))[1:])
    assert re.findall(r"([RL]\d) ·", evidence) == ["L1", "L2", "L3", "L4", "R1", "R2", "R3", "R4"]
    assert Refusal.UNDECODABLE.text in evidence
    assert "No picture" in evidence


@pytest.mark.parametrize("paper", Paper)
def test_a_busy_summary_fits_one_page(paper):
    images = [ridge("a", R, Stage.THREE, plus=exactly(Plus.PLUS)), ridge("b", L), refused("c", None)]
    report = report_of(images, paper=paper, revision=2, flags=("A flag.",))
    assert "Signature" in pages(replace(report, replaces=EarlierReport(report.id, 1)))[0]


def test_the_fullest_summary_is_still_one_page_and_loses_nothing(poppler):
    flags = tuple(f"Flag {number} says {'a lot ' * 30}and ends." for number in range(12))
    images = [ridge("a", R, Stage.THREE), ridge("b", L), ridge("c", None)]
    report = report_of(images, paper=Paper.LETTER, flags=flags, header=header(PatientName="Long " * 12))
    above_the_foot = " ".join(poppler(report, "-l", 1, "-W", 612, "-H", 733).split())
    assert (above_the_foot.count("and ends."), "Signature" in above_the_foot) == (12, True)


@pytest.mark.parametrize(
    ("values", "verdict", "rest"),
    [
        ((Zone.THREE, Zone.TWO, Zone.POSTERIOR_TWO), "Zone II (possibly posterior) or III", ""),
        (tuple(Zone), "Undetermined", "Not excluded: any zone, including zone I"),
        ((Zone.POSTERIOR_TWO, Zone.ONE), "Zone I or posterior II", ""),
        ((Etrop.TYPE_2, Etrop.TYPE_1), "Type 1 or type 2", ""),
        ((Etrop.TYPE_2, Etrop.REFER, Etrop.TYPE_1), "Type 2 or worse", "Not excluded: type 1, bedside referral"),
        ((Stage.ONE, Stage.TWO, Stage.THREE), "Stage 1-3", ""),
    ],
)
def test_a_range_reads_plainly(values, verdict, rest):
    assert (wording.verdict(one_of(*values)), wording.not_excluded(one_of(*values))) == (verdict, rest)


def test_clock_hours_are_approximate_unless_a_view_with_the_disc_shows_them():
    assert "about 3 clock hours (8-10); disc not in view" in pages(report_of([ridge("a", R, disc=None)]))[0]
    assert "Extent: 3 clock hours" in pages(report_of([ridge("a", R, disc=None), ridge("b", R)]))[0]


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "L"])
def test_a_logo_is_on_every_page(mode):
    Image.new(mode, (40, 20)).save(file := BytesIO(), "PNG")
    pages = PdfReader(BytesIO(render_pdf(report_of([ridge("a", R)], logo=file.getvalue())))).pages
    assert len(pages) > 1
    assert all((40, 20) in [picture.image.size for picture in page.images] for page in pages)


def test_boxes_a_heat_map_and_a_logo_are_drawn_when_given():
    file = BytesIO()
    Image.new("RGBA", (640, 480), (0, 0, 0, 200)).save(file, "PNG")
    warm = SourceImage(load_picture=lambda: replace(picture(), masks=file.getvalue()))
    plain = report_of([ridge("a", R)])
    full = report_of([ridge("a", R, boxes=(Box("laser scar", 0.6, (5, 5), (90, 90)),))], images={"a": warm})
    for words in ("laser scar (0.60)", "Heat map"):
        assert (words in pages(plain)[1], words in pages(full)[1]) == (False, True)
    unmarked = report_of([ridge("a", R, ridge=())], images={"a": warm})
    assert ["where the model looked" in pages(report)[0] for report in (full, unmarked)] == [False, True]
    (page,) = PdfReader(BytesIO(render_pdf(report_of([], logo=file.getvalue())))).pages
    assert [found.image.size for found in page.images] == [(640, 480)]


def test_the_ridge_is_outlined_where_it_lies(tmp_path):
    image = ridge("x", R, ridge=(((100.0, 100.0), (300.0, 100.0), (300.0, 300.0), (100.0, 300.0)),), zone_one=None)
    (tmp_path / "report.pdf").write_bytes(render_pdf(report_of([image])))
    run("pdftoppm", "-f", 2, "-r", 200, "-y", 265, "-H", 600, "-singlefile", tmp_path / "report.pdf", tmp_path / "page")
    with Image.open(tmp_path / "page.ppm") as page:
        red, green, blue = (band.point(lambda v: 255 * (v > 200)) for band in page.split())
        yellow = Image.composite(Image.new("L", page.size), Image.composite(red, green, green), blue).getbbox()
        dark = page.convert("L").crop((0, 60, 1060, 600)).point(lambda v: 255 * (v < 5)).getbbox()
    frame = (dark[2] - dark[0] - 11) / 2  # Two frames, and the gap between them.
    left, bottom = dark[2] - frame, dark[3] + 60
    assert (yellow[0] - left) / frame * 1600 == pytest.approx(100, abs=12)
    assert 1200 - (bottom - yellow[3]) / frame * 1600 == pytest.approx(300, abs=12)


def test_files_without_a_header_get_a_pdf_and_nothing_else():
    report = report_of([ridge("caf\udce9.jpg", None)], header=None, images={})
    assert render(report).objects == ()
    first, evidence = pages(report)
    assert ("Patient not provided" in first, "Unknown side" in first, "caf .jpg" in evidence) == (True, True, True)


def test_a_withdrawal_shows_no_result():
    report = report_of(MILD, revision=2)
    (page,) = pages(replace(report, replaces=EarlierReport(report.id, 1), withdrawal="Sent under another patient."))
    assert all(words in page for words in ("WITHDRAWN", "Do not act on revision 1", "Sent under another patient."))
    assert not any(words in page for words in ("REVIEW", "Stage", "Left eye"))


def test_age_is_counted_to_the_images_own_day_and_never_from_a_bad_date():
    def first(**changes):
        return pages(report_of([], header=header(**changes), birth=Birth(Age.of(26, 3))))[0]

    assert "33+6" in first(AcquisitionDateTime="20260226101500")
    assert "Postmenstrual age not provided" in first(PatientBirthDate="20270101")


@pytest.mark.parametrize("name", ["Zoë Łukaszówna", "Nguyễn", "Иванова", "Παπαδάκη", "王小明", "やまだ", "김민준"])
def test_any_name_prints(name):
    assert name in pages(report_of([], header=header(PatientName=unicodedata.normalize("NFD", name))))[0]


def test_without_a_cjk_font_the_viewers_own_are_used():
    script = (
        "import sys, reports, reports.pdf.fonts as fonts; from tests.support.findings import *; "
        "fonts.CJK_FILE = fonts.Path('absent'); "
        "sys.stdout.buffer.write(reports.render_pdf(report_of([], header=header(PatientName='王やま김'))))"
    )
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[2], capture_output=True, check=True
    )
    text = "".join(PdfReader(BytesIO(result.stdout)).pages[0].extract_text().split())
    assert b"STSong-Light" in result.stdout
    assert "王やま김" in text


def test_arabic_is_joined_and_runs_right_to_left():
    assert fonts.runs("محمد") == [("Noto Sans Arabic", "\ufeaa\ufee4\ufea4\ufee3")]


def test_a_script_without_a_font_is_spelt_out_rather_than_boxed():
    assert "[U+0E01]" in pages(report_of([], header=header(PatientName="\u0e01")))[0]


def test_markup_stays_text():
    name = "<img src='x.png'/> & (b)"
    assert name in pages(report_of([], header=header(PatientName=name), flags=(name,)))[0]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_long_values_stay_inside_the_margins(poppler):
    long = "W" * 5000
    values = dict.fromkeys(
        ("PatientName", "PatientID", "IssuerOfPatientID", "AccessionNumber", "InstitutionName"), long
    )
    report = report_of([normal(long, R)], header=header(**values), flags=(long,), images={}, model_version=long)
    edges = re.findall(r'xMin="([-\d.]+)" yMin="[-\d.]+" xMax="([-\d.]+)"', poppler(report, "-bbox"))
    assert min(float(left) for left, _ in edges) > 37
    assert max(float(right) for _, right in edges) < 558.5


def test_the_index_points_at_every_object():
    pdf = render_pdf(report_of(MILD))
    offsets = re.findall(rb"(\d{10}) 00000 n", pdf)
    assert len(offsets) == len(re.findall(rb"\n\d+ 0 obj\n", pdf)) > 10
    assert all(pdf.startswith(b"%d 0 obj" % number, int(offset)) for number, offset in enumerate(offsets, 1))


def test_pictures_are_held_one_at_a_time():
    loaded, held = [], []

    def load():
        held.append(sum(reference() is not None for reference in loaded))
        copy = replace(picture())
        loaded.append(weakref.ref(copy))
        return copy

    images = healthy_eye(R, 8)
    render_pdf(report_of(images, images={image.source: SourceImage(load_picture=load) for image in images}))
    assert held == [0] * 9  # The key image, then all eight.
