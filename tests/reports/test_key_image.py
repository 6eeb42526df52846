from dataclasses import replace
from io import BytesIO

import numpy as np
import pytest
from pydicom import dcmread
from pydicom.uid import EnhancedSRStorage

from harness.findings import L, R, flags_of, healthy_eye, pictures, refused, report_of, ridge
from harness.tools import dciodvfy_errors, run
from reports import EarlierReport, OutputKind, is_own_object, render
from reports.dicom.enhanced_sr import as_enhanced_sr
from rop_clinical import Box, Refusal

MILD = report_of([ridge("a", L), *healthy_eye(R)])
REVISED = replace(MILD, revision=2, replaces=EarlierReport(MILD.id, 1), flags=flags_of("Late images arrived."))
REPORTS = {
    "ROP REVIEW, revision 2, flagged (KEY)": REVISED,
    "ROP WITHDRAWN, revision 2 (KEY)": replace(REVISED, flags=(), withdrawal="Sent again under another patient."),
    "ROP HISTORICAL (review), revision 1 (KEY)": report_of([ridge("a", R)], historical=True),
    "ROP REVIEW, revision 1 (KEY)": report_of([ridge("a", None), refused("b", R, Refusal.UNDECODABLE)]),
}


def render_key_image(report):
    return render(report, pictures, [OutputKind.KEY]).objects[2]


def outlined(report):
    """For each half of the picture, whether it has the ridge's yellow."""
    pixels = dcmread(BytesIO(render_key_image(report).content)).pixel_array.astype(int)
    yellow = np.abs(pixels - (255, 225, 77)).max(axis=2) < 20
    return [bool(half.any()) for half in np.array_split(yellow, 2, axis=1)]


@pytest.mark.parametrize("description", REPORTS)
def test_the_key_image_is_valid_filed_in_the_study_and_known_as_ours(description, tmp_path):
    path = tmp_path / "key.dcm"
    path.write_bytes(render_key_image(REPORTS[description]).content)
    assert dciodvfy_errors(path) == []
    dataset = dcmread(path)
    assert (dataset.SeriesDescription, dataset.StudyInstanceUID, dataset.PatientID) == (
        description,
        "2.25.1",
        "TEST-0042",
    )
    dataset.ManufacturerModelName = "rewritten by the PACS"
    assert is_own_object(dataset)


def test_a_box_is_outlined_too():
    found = ridge("a", R, ridge=(), boxes=(Box("stage 2", 0.9, (200, 200), (500, 900)),))
    assert outlined(report_of([found, *healthy_eye(L)])) == [True, False]


def test_the_ridge_is_outlined_on_its_own_eye_and_a_withdrawal_shows_none():
    assert outlined(MILD) == [False, True]
    assert outlined(report_of([ridge("a", R)])) == [True, False]
    assert outlined(replace(REVISED, withdrawal="Moved.")) == [False, False]


def test_the_enhanced_sr_is_valid_says_the_same_and_names_its_own_predecessor(tmp_path):
    newer = [render(report, pictures).objects[1].content for report in (MILD, REVISED)]
    first, second = (dcmread(BytesIO(as_enhanced_sr(content))) for content in newer)
    path = tmp_path / "sr.dcm"
    second.save_as(path)
    assert dciodvfy_errors(path) == []
    lines = run("dsrdump", path).stdout.splitlines()
    assert [line for line in lines if line[:2] in ("W:", "E:") and "VR checker does not support" not in line] == []
    comprehensive = dcmread(BytesIO(newer[1]))
    assert (second.SOPClassUID, second.ContentSequence) == (EnhancedSRStorage, comprehensive.ContentSequence)
    assert second.SOPInstanceUID != comprehensive.SOPInstanceUID
    (earlier,) = second.PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0].ReferencedSOPSequence
    assert earlier.ReferencedSOPInstanceUID == first.SOPInstanceUID
