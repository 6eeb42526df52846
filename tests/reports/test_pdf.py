import gc
import re
import subprocess
import sys
import unicodedata
import weakref
from base64 import b64encode
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from PIL import Image, ImageChops
from pypdf import PdfReader
from reportlab.lib.utils import ImageReader

from harness.findings import (
    SITE,
    L,
    R,
    exactly,
    header,
    healthy_eye,
    normal,
    one_of,
    picture,
    pictures,
    refused,
    report_of,
    ridge,
)
from harness.tools import run
from reports import Birth, EarlierReport, Paper, render, render_pdf, wording
from reports.overlay import overlay
from reports.pdf import styles
from rop_clinical import NOT_ASSESSED_NOTICE, PRELIMINARY_NOTICE, Age, Box, Etrop, Plus, Refusal, Stage, Vascular, Zone

MILD = [*healthy_eye(R), *healthy_eye(L), ridge("x", L)]


def pages(report, pictures=pictures):
    return [" ".join(page.extract_text().split()) for page in PdfReader(BytesIO(render_pdf(report, pictures))).pages]


@pytest.fixture
def poppler(tmp_path):
    def read(report, *options):
        (tmp_path / "report.pdf").write_bytes(render_pdf(report, pictures))
        return run("pdftotext", *options, tmp_path / "report.pdf", "-").stdout

    return read


def test_page_one_says_who_and_what_to_do():
    report = report_of(MILD, birth=Birth(Age.of(26, 3), 840), flags=("Twins share this study.",))
    first = pages(report)[0]
    expected = ["Synthetic, Infant", "TEST-0042", "2026-01-05", "26+3", "32+6", "840 g", "REVIEW", report.exam.advice]
    expected += ["Left eye: stage 2 ROP", "3 clock hours (8-10)"]
    assert [words for words in [*expected, "Twins share", NOT_ASSESSED_NOTICE] if words not in first] == []


def test_an_exam_that_is_urgent_for_plus_names_it_and_shows_its_image():
    loaded = []
    first = pages(report_of([*MILD, normal("vessels", L, plus=exactly(Plus.PLUS))]), loaded.append)[0]
    assert "Left eye: plus disease; ETROP type 1; stage 2 ROP" in first
    assert ("L1: plus disease" in first, "L2: stage 2 ROP" in first, loaded[1:3]) == (True, True, ["vessels", "x"])


def test_a_healthy_page_has_no_ranges_and_says_once_what_was_not_checked():
    first = pages(report_of([*MILD[:-1], refused("a", R), refused("b", L, Refusal.NO_VESSELS)]))[0]
    assert ("ROUTINE" in first, "excluded" in first, first.count("detachment")) == (True, False, 1)
    assert "Not graded: 2 of 8 images (1 blurred, 1 without retinal vessels)" in first


def test_an_eye_whose_export_is_damaged_is_not_to_be_photographed_again():
    first = pages(report_of([*healthy_eye(R), normal("a", L), refused("b", L, Refusal.DAMAGED)]))[0].lower()
    assert "the fault is in the export" in first
    assert not any(words in first for words in ("image again", "take more", "retake"))


def test_an_old_study_is_marked_and_calls_nobody_to_the_bedside():
    first = pages(report_of([ridge("a", R, Stage.THREE)], historical=True))[0]
    assert ("HISTORICAL" in first, "stage 3 ROP" in first, "Bedside examination now" in first) == (True, True, False)


def test_both_times_are_the_sites_and_the_photographer_and_referrer_are_printed():
    source = header(TimezoneOffsetFromUTC="+0000", OperatorsName="Le^Anh\\Roy^Jo", ReferringPhysicianName="Okafor^Ada")
    report = report_of([], site=replace(SITE, time_zone=ZoneInfo("Asia/Kolkata")), header=source)
    first, second = pages(report)
    assert ("2026-02-19 15:00 IST" in first, second.count(" IST")) == (True, 1)
    assert ("Le, Anh; Roy, Jo" in second, "Okafor, Ada" in second) == (True, True)


def test_worse_names_the_measure_and_not_a_stage_that_fell():
    earlier = report_of([*MILD[:-1], ridge("x", L, Stage.THREE)], header=header(StudyDate="20260212")).as_other_exam()
    today = [*MILD, normal("y", L, vascular=Vascular(2.4, 99))]
    history = pages(report_of(today, history=[earlier]))[1]
    assert re.findall(r"WORSE: \w+ \w+", history) == ["WORSE: vascular score"]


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
    above_the_foot = " ".join(poppler(report, "-l", 1, "-W", 612, "-H", 735).split())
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
    file = BytesIO()
    Image.new(mode, (40, 20)).save(file, "PNG")
    pages = PdfReader(
        BytesIO(render_pdf(report_of([ridge("a", R)], logo=b64encode(file.getvalue()).decode()), pictures))
    ).pages
    assert len(pages) > 1
    assert all((40, 20) in [picture.image.size for picture in page.images] for page in pages)


def test_a_box_is_named_and_a_heat_map_is_tinted_or_outlined():
    boxed = ridge("a", R, boxes=(Box("laser scar", 0.6, (5, 5), (90, 90)),))
    assert "laser scar (0.60)" in pages(report_of([boxed]))[1]
    masks = Image.new("RGBA", (640, 480))
    masks.paste((0, 0, 0, 255), (100, 200, 160, 280))
    file = BytesIO()
    masks.save(file, "PNG")
    warm = replace(picture(), masks=file.getvalue())
    unmarked = ridge("a", R, ridge=(), zone_one=None)

    def changed(findings, layers):
        drawn = [overlay(source, findings, layers=layers) for source in (picture(), warm)]
        return [drawn[0].getpixel(at) != drawn[1].getpixel(at) for at in ((130, 240), (100, 240))]

    assert changed(unmarked, layers=True) == [True, True]
    assert changed(unmarked, layers=False) == [False, True]
    assert changed(boxed, layers=False) == [False, False]


def test_the_ridge_is_outlined_where_it_lies(tmp_path):
    image = ridge("x", R, ridge=(((100.0, 100.0), (300.0, 100.0), (300.0, 300.0), (100.0, 300.0)),), zone_one=None)
    (tmp_path / "report.pdf").write_bytes(render_pdf(report_of([image]), pictures))
    run("pdftoppm", "-f", 2, "-r", 200, "-singlefile", tmp_path / "report.pdf", tmp_path / "page")
    with Image.open(tmp_path / "page.ppm") as page:
        red, green, blue = (band.point(lambda v: 255 if v > 200 else 0) for band in page.split())
        yellow = Image.composite(Image.new("L", page.size), Image.composite(red, green, green), blue).getbbox()
        dark = page.convert("L").point(lambda v: 255 if v < 5 else 0).getbbox()
    frame = (dark[2] - dark[0] - 11) / 2  # Two frames, and the gap between them.
    left = dark[2] - frame
    bottom = dark[3]
    assert (yellow[0] - left) / frame * 1600 == pytest.approx(100, abs=12)
    assert 1200 - (bottom - yellow[3]) / frame * 1600 == pytest.approx(300, abs=12)


def test_files_without_a_header_get_a_pdf_and_nothing_else():
    report = report_of([ridge("caf\udce9.jpg", None)], header=None, images={})
    assert render(report, pictures).objects == ()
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
    assert "Postmenstrual age" not in first(PatientBirthDate="20270101")


@pytest.mark.parametrize("name", ["Zoë Łukaszówna", "Nguyễn", "Иванова", "Παπαδάκη", "王小明", "やまだ", "김민준"])
def test_any_name_prints(name):
    assert name in pages(report_of([], header=header(PatientName=unicodedata.normalize("NFD", name))))[0]


def test_without_a_cjk_font_the_viewers_own_are_used():
    script = (
        "import sys, reports, reports.pdf.typefaces as fonts; from harness.findings import *; "
        "fonts.CJK_FILE = fonts.Path('absent'); "
        "sys.stdout.buffer.write(reports.render_pdf(report_of([], header=header(PatientName='王やま김')), pictures))"
    )
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[2], capture_output=True, check=True
    )
    text = "".join(PdfReader(BytesIO(result.stdout)).pages[0].extract_text().split())
    assert b"STSong-Light" in result.stdout
    assert "王やま김" in text


def test_arabic_is_joined_and_runs_right_to_left():
    assert styles.text("محمد").getPlainText() == "\ufeaa\ufee4\ufea4\ufee3"


def test_a_script_without_a_font_is_spelt_out_rather_than_boxed():
    assert "[U+1200]" in pages(report_of([], header=header(PatientName="\u1200")))[0]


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


def test_decoded_pixels_do_not_pile_up():
    alive = []

    def load(key):
        alive.append(sum(isinstance(thing, ImageReader) for thing in gc.get_objects()))
        return picture()

    gc.collect()
    render_pdf(report_of(healthy_eye(R, 4)), load)
    assert max(alive) <= 1


def test_pictures_are_held_one_at_a_time():
    loaded = []
    held = []

    def load(key):
        held.append(sum(reference() is not None for reference in loaded))
        copy = replace(picture())
        loaded.append(weakref.ref(copy))
        return copy

    images = healthy_eye(R, 8)
    render_pdf(report_of(images), load)
    assert held == [0] * 17  # The key image, then all eight twice.


def test_retina_that_was_not_seen_is_hatched_and_explained():
    shaded = normal("a", R, unseen=(((0, 0), (400, 0), (400, 1200), (0, 1200)),))
    drawn = [overlay(picture(), image, layers=False) for image in (shaded, normal("a", R))]
    assert ImageChops.difference(*drawn).getbbox() == pytest.approx((0, 0, 160, 480), abs=2)
    first, *_, last = pages(report_of([shaded]))
    assert "hatched: not seen" in first and "Not seen: hatched" in last


def test_the_vascular_score_is_printed_without_a_percentile():
    words = " ".join(pages(report_of([normal("a", R)])))
    assert "Vascular score +0.2 SD" in words and "percentile" not in words.lower()
