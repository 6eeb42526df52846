import subprocess
import sys
from dataclasses import replace
from datetime import datetime
from io import BytesIO
from pathlib import Path

import highdicom
import pytest
from pydicom import Dataset, dcmread
from pydicom.sr.coding import Code
from pydicom.uid import MultiFrameTrueColorSecondaryCaptureImageStorage

from harness.findings import (
    RIDGE,
    L,
    R,
    flags_of,
    header,
    healthy_eye,
    normal,
    pictures,
    refused,
    report_of,
    ridge,
)
from harness.tools import dciodvfy_errors, run
from reports import Birth, EarlierReport, ImageReference, OutputKind, SourceImage, instance_uid, is_own_object, render
from reports.dicom import codes
from reports.dicom.encapsulated_pdf import encapsulate
from reports.dicom.filing import encode
from rop_clinical import AfterLaser, Age, Basis, Box, Etrop, Plus, Priority, Refusal, Severity, Stage, Zone, summarise

ALL_SCALES = [value for scale in (Stage, Plus, Zone, Severity, Etrop, Priority, Basis, AfterLaser) for value in scale]
MILD = report_of(
    [ridge("a", L), normal("b", R, implied_laterality=L), refused("c", None, Refusal.UNDECODABLE)],
    birth=Birth(Age.of(26, 3), 840),
)
REVISED = replace(
    MILD, id="second", revision=2, replaces=EarlierReport(MILD.id, 1), flags=flags_of("Late images arrived.")
)
FRAMES = {
    source: SourceImage(ImageReference("2.25.2", MultiFrameTrueColorSecondaryCaptureImageStorage, "2.25.3", frame))
    for frame, source in enumerate("ab", 1)
}
REPORTS = {
    "mild": MILD,
    "routine": report_of(healthy_eye(R) + healthy_eye(L)),
    "historical": report_of([ridge("a", R, possible_laser=True)], historical=True),
    "no images": report_of([]),
    "revised": REVISED,
    "withdrawn": replace(REVISED, withdrawal="Sent again under another patient."),
    "empty header": report_of(MILD.exam.images, header=Dataset()),
    "frames": report_of([ridge("a", R), refused("b", R)], images=FRAMES),
    "boxes": report_of([ridge("a", R, disc=None, boxes=(Box("stage 2", 0.9, (10, 20), (300, 400)),))]),
    "long outline": report_of([ridge("a", R, ridge=(tuple((n / 20, n % 7) for n in range(20000)),))]),
}


def objects(report):
    return [dcmread(BytesIO(item.content)) for item in render(report, pictures).objects]


def assert_valid(report, folder):
    for item in render(report, pictures).objects:
        path = folder / f"{item.kind}.dcm"
        path.write_bytes(item.content)
        assert dciodvfy_errors(path) == []
    complaints = [line for line in run("dsrdump", folder / "sr.dcm").stdout.splitlines() if line[:2] in ("W:", "E:")]
    assert [line for line in complaints if "VR checker does not support" not in line] == []


def groups(sr):
    return {group.ContentSequence[0].TextValue: group for group in sr.ContentSequence[-1].ContentSequence}


def item(group, name):
    (found,) = (entry for entry in group.ContentSequence if entry.ConceptNameCodeSequence[0].CodeValue == name.value)
    return found


def coded(entry):
    return entry.ConceptCodeSequence[0].CodeValue


@pytest.mark.parametrize("name", REPORTS)
def test_independent_validators_accept_both_objects(name, tmp_path):
    assert_valid(REPORTS[name], tmp_path)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("born", "sex", "time", "expected"),
    [
        ("2026-01-05", "female", "09:30", ("20260105", "F", "093000")),
        ("20261305", "U", "late", ("", "", "")),
        ("05/01/2026", "m", "093000.25", ("", "M", "093000.25")),
    ],
)
def test_a_sloppy_header_still_gives_valid_objects(born, sex, time, expected, tmp_path):
    report = report_of([], header=header(PatientBirthDate=born, PatientSex=sex, StudyTime=time))
    assert_valid(report, tmp_path)
    assert {(ds.PatientBirthDate, ds.PatientSex, ds.StudyTime) for ds in objects(report)} == {expected}


def test_both_are_filed_in_the_source_study_in_new_series():
    found = objects(MILD) + objects(REVISED)
    for dataset in found:
        for keyword in ("PatientName", "PatientID", "IssuerOfPatientID", "StudyInstanceUID", "AccessionNumber"):
            assert dataset[keyword].value == header()[keyword].value
    for keyword in ("SeriesInstanceUID", "SeriesNumber", "SOPInstanceUID"):
        assert len({dataset[keyword].value for dataset in found}) == 4
    assert found[2].SeriesDescription == "ROP REVIEW, revision 2, flagged (PDF)"


def test_a_retry_in_another_process_repeats_every_byte():
    script = (
        "import sys, reports; from harness.findings import *; "
        "result = reports.render(report_of([ridge('a', L)], header=header(PatientName='Zoë^王')), pictures); "
        "sys.stdout.buffer.write(b''.join(item.content for item in result.objects))"
    )
    other = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], capture_output=True)
    here = render(report_of([ridge("a", L)], header=header(PatientName="Zoë^王")), pictures)
    assert other.stdout == b"".join(item.content for item in here.objects), other.stderr


def test_a_revision_names_the_objects_that_it_replaces():
    for kind, earlier, later in zip((OutputKind.PDF, OutputKind.SR), objects(MILD), objects(REVISED), strict=True):
        series = later.PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0]
        assert series.SeriesInstanceUID == earlier.SeriesInstanceUID
        assert series.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == earlier.SOPInstanceUID
        assert earlier.SOPInstanceUID == instance_uid(MILD.id, 1, kind)


def test_a_withdrawal_holds_no_result_and_cites_no_image():
    pdf, sr = objects(REPORTS["withdrawn"])
    assert list(groups(sr)) == ["Patient"]
    assert coded(item(groups(sr)["Patient"], codes.STATUS)) == "WITHDRAWN"
    assert "PRI-" not in str(sr)
    assert "SourceInstanceSequence" not in pdf


@pytest.mark.parametrize("pdf", [b"%PDF-odd.", b"%PDF-even."])
def test_the_pdf_comes_back_at_its_true_length(pdf):
    dataset = dcmread(BytesIO(encode(encapsulate(MILD, pdf))))
    assert dataset.EncapsulatedDocument[: dataset.EncapsulatedDocumentLength] == pdf
    assert len(dataset.EncapsulatedDocument) == 10


@pytest.mark.parametrize(("charset", "name"), [("ISO_IR 100", "Müller^Zoë"), ("GB18030", "Wang^Ming=王^明")])
def test_a_name_survives_any_source_character_set(charset, name):
    buffer = BytesIO()
    header(SpecificCharacterSet=charset, PatientName=name).save_as(buffer, implicit_vr=True)
    source = dcmread(BytesIO(buffer.getvalue()), force=True)
    assert [str(dataset.PatientName) for dataset in objects(report_of([], header=source))] == [name, name]


def test_our_times_follow_the_studys_time_zone():
    created = datetime.fromisoformat("2026-02-19T22:00:00+00:00")
    pdf, _ = objects(report_of([], header=header(TimezoneOffsetFromUTC="+0530"), created=created))
    assert (pdf.ContentDate, pdf.ContentTime, pdf.TimezoneOffsetFromUTC) == ("20260220", "033000", "+0530")


def test_the_sr_agrees_with_the_json():
    found = groups(objects(MILD)[1])
    line = summarise(MILD.exam)
    assert coded(item(found["Patient"], codes.PRIORITY)) == f"PRI-{line['priority'].upper()}"
    assert item(found["Patient"], codes.POSTMENSTRUAL_AGE).MeasuredValueSequence[0].NumericValue == 32 * 7 + 6
    for name, said in {"Left eye": line["eyes"][1], "Image L1": line["eyes"][1]["images"][0]}.items():
        stage = item(found[name], codes.STAGE)
        assert coded(stage) == "408848001"
        assert list(map(coded, stage.ContentSequence)) == [
            "B-EXPERT",
            *(codes.code_of(Stage(number)).value for number in said["stage"]["possible"]),
        ]
        assert coded(item(found[name], Code("363698007", "SCT", "")).ContentSequence[0]) == "7771000"
    assert coded(item(found["Right eye"], codes.STAGE)) == codes.UNDETERMINED.value
    assert item(found["Image U1"], codes.REASON).TextValue == Refusal.UNDECODABLE.text


def test_highdicom_finds_the_ridge_on_its_image_and_the_evidence_is_complete():
    sr = highdicom.sr.srread(BytesIO(render(MILD, pictures).objects[1].content))
    (group,) = sr.content.get_planar_roi_measurement_groups(finding_type=codes.RIDGE)
    assert [tuple(point) for point in group.roi.value] == [*RIDGE, RIDGE[0]]
    assert group.roi.ContentSequence[0].referenced_sop_instance_uid == MILD.images["a"].reference.sop_instance_uid
    assert {uids[2] for uids in sr.get_evidence()} == {i.reference.sop_instance_uid for i in MILD.images.values()}


def test_codes_are_unique_short_and_documented():
    used = [code for code in vars(codes).values() if isinstance(code, Code)] + list(map(codes.code_of, ALL_SCALES))
    guide = (Path(__file__).parents[2] / "docs" / "structured-report.md").read_text()
    assert len({code.value for code in used}) == len(used)
    assert all(len(code.value) <= 16 and len(code.meaning) <= 64 for code in used)
    assert [c.value for c in used if c.scheme_designator == codes.SCHEME and f"`{c.value}`" not in guide] == []


@pytest.mark.parametrize("rewritten", [{}, {"ManufacturerModelName": "PACS"}, {"SOPInstanceUID": "2.25.9"}])
def test_our_objects_are_known_when_routed_back(rewritten):
    for dataset in objects(REPORTS["no images"]):
        dataset.update(rewritten)
        assert is_own_object(dataset)


def test_other_objects_are_not_taken_for_ours():
    assert not is_own_object(Dataset())
    assert not is_own_object(header(Manufacturer="rop-worker", SeriesInstanceUID="2.25.2", SOPInstanceUID="2.25.3"))
