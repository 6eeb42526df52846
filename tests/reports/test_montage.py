import json
from dataclasses import replace
from io import BytesIO

import numpy as np
import pytest
from PIL import Image
from pydicom import dcmread
from pypdf import PdfReader

from harness.findings import L, R, reading_of
from harness.tools import dciodvfy_errors, run
from reports import EarlierReport, OutputKind, ReportDocument, is_own_object, render, render_pdf
from reports.montage import montage, montage_jpeg
from reports.text import as_text
from rop_worker.demo.phantom import Aim
from tests.support.drawn_views import LEFT, RIGHT, STRANGER, mapped_report, pictures, protocol, view


@pytest.fixture(scope="module")
def report():
    return mapped_report([view(RIGHT), view(RIGHT, Aim.TEMPORAL), *protocol(LEFT)])


def page_one(pdf, tmp_path):
    (tmp_path / "report.pdf").write_bytes(pdf)
    return " ".join(run("pdftotext", "-l", "1", "-raw", tmp_path / "report.pdf", "-").stdout.split())


def yellow(photo):
    return (np.abs(np.asarray(photo, int) - (0xFF, 0xE1, 0x4D)).max(axis=2) < 8).nonzero()


def test_the_stored_document_draws_the_same_montage(report):
    stored = ReportDocument.from_json(json.loads(json.dumps(report.to_json())))
    assert stored == report
    assert montage_jpeg(stored, pictures, R) == montage_jpeg(report, pictures, R)
    assert Image.open(BytesIO(montage_jpeg(report, pictures, L, overlays=False, width=400))).size == (400, 300)


def test_the_ridge_is_outlined_where_the_blended_picture_shows_it(report):
    plain, marked = (montage(report, pictures, R, overlays=overlays) for overlays in (False, True))
    rows, columns = yellow(marked)
    assert len(rows) > 500 and not len(yellow(plain)[0]) and not len(yellow(montage(report, pictures, L))[0])
    row = int(np.median(rows))
    left = columns[rows == row].min()
    right = columns[rows == row].max()
    green = np.asarray(plain)[row, :, 1].astype(float)
    assert green[left:right].max() > 10 + max(green[left - 15], green[right + 15])


def test_page_one_has_the_montage_for_the_schematic_and_says_what_was_not_imaged(report, tmp_path):
    words = page_one(render(report, pictures).pdf, tmp_path)
    assert "Map of 2 views." in words and "Map of 5 views." in words
    assert "Ridge by clock hour" not in words
    assert words.lower().count("nasal retina not imaged") == 1


def test_a_signed_report_has_the_map_in_its_appendix(report):
    first, appendix, *_ = PdfReader(BytesIO(render_pdf(replace(report, reading=reading_of()), pictures))).pages
    assert (first.extract_text().count("Map of"), appendix.extract_text().count("Map of")) == (0, 2)


def test_a_view_that_is_left_out_is_named_and_may_show_any_quadrant():
    lines = "\n".join(as_text(mapped_report([view(RIGHT), view(RIGHT, Aim.TEMPORAL), view(STRANGER, Aim.NASAL)])))
    assert "Map of 2 views; R3 left out" in lines
    assert "nasal retina not on the map" in lines.lower() and "retina not imaged" not in lines


def test_without_its_pictures_the_report_keeps_the_zone_and_the_schematic(report, tmp_path):
    rendered = render(report, lambda _: None, [OutputKind.MONTAGE])
    assert [made.kind for made in rendered.objects] == [OutputKind.PDF, OutputKind.SR]
    assert "Ridge by clock hour" in page_one(rendered.pdf, tmp_path)


def test_the_dicom_montage_is_valid_derived_and_cites_only_the_views_that_it_joins(tmp_path):
    joined = [view(RIGHT), view(RIGHT, Aim.TEMPORAL)]
    report = mapped_report([*joined, view(STRANGER, Aim.NASAL), view(LEFT)])
    assert OutputKind.MONTAGE not in [made.kind for made in render(report, pictures).objects]
    _, sr, capture = render(report, pictures, [OutputKind.MONTAGE]).objects
    for made in (sr, capture):
        (tmp_path / "made.dcm").write_bytes(made.content)
        assert dciodvfy_errors(tmp_path / "made.dcm") == []
    dataset = dcmread(BytesIO(capture.content))
    assert (dataset.ImageType[0], dataset.ImageLaterality, dataset.StudyInstanceUID) == ("DERIVED", "R", "2.25.1")
    cited = {item.ReferencedSOPInstanceUID for item in dataset.SourceImageSequence}
    assert cited == {report.image(image).reference.sop_instance_uid for image in joined}
    assert is_own_object(dataset) and len(yellow(dataset.pixel_array)[0]) > 500
    assert b"JOINED-VIEWS" in sr.content and b"REACH-NASAL" in sr.content


def test_a_withdrawal_has_no_montage():
    report = mapped_report(protocol(LEFT), revision=2, replaces=EarlierReport("a", 1), withdrawal="Wrong patient")
    assert montage_jpeg(report, pictures, L) is None


def test_the_montage_hatches_only_the_retina_that_no_view_saw(report, tmp_path):
    everything = (((0, 0), (640, 0), (640, 480), (0, 480)),)
    shaded = mapped_report([view(RIGHT), view(RIGHT, Aim.TEMPORAL, unseen=everything)])
    hatched, plain = (np.all(np.asarray(montage(one, pictures, R)) == 255, axis=2) for one in (shaded, report))
    columns = (hatched & ~plain).nonzero()[1]
    assert len(columns) > 3000 and np.percentile(columns, 90) < 480  # The temporal side.
    assert "Hatched: not seen" in page_one(render(shaded, pictures).pdf, tmp_path)
