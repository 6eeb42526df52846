from datetime import date, datetime

import numpy as np
import pytest

from dicom_node import ophthalmic_photograph, read_frames, read_header
from harness.data import data_path
from rop_worker.datasets.manifest import read_manifest
from rop_worker.datasets.pixels import read_row
from rop_worker.text.errors import UserError
from tests.support.figshare import workbook_of

EXAMS = {"A1": ("00420042", datetime(2026, 2, 1)), "A2": ("00420042", datetime(2026, 2, 15))}
EXAMS["A3"] = ("SECRET-7", datetime(2026, 1, 2))


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    for n, (accession, side) in enumerate((accession, side) for accession in EXAMS for side in "RL"):
        patient, when = EXAMS[accession]
        (folder / f"Roe^Zoe {accession}").mkdir(exist_ok=True)
        picture = np.full((4, 4, 3), n, np.uint8)
        details = {"patient_id": patient, "patient_name": "Roe^Zoe", "accession_number": accession, "acquired_at": when}
        details["study_uid"] = f"2.25.{n // 2}"
        ophthalmic_photograph(picture, laterality=side, **details).save_as(folder / f"Roe^Zoe {accession}" / side)
    (folder / "Roe^Zoe A1" / "viewer.exe").write_text("x")
    return folder


@pytest.fixture
def join(data, export, tmp_path):
    """The rows, in the order A1 R, A1 L, A2 R, A2 L, A3 R, A3 L."""

    def run(sheet, *options):
        path = tmp_path / ("grades.csv" if isinstance(sheet, str) else "grades.xlsx")
        path.write_bytes(sheet.encode("cp1252") if isinstance(sheet, str) else workbook_of(sheet))
        run.output = data("import", "dicom", export, "--grades", path, "--out", tmp_path / "manifest.csv", *options)
        assert not any(detail in run.output for detail in ("420042", "SECRET", "Roe", "2026"))
        return sorted(read_manifest(tmp_path), key=lambda row: read_row(row).max())

    return run


@pytest.mark.parametrize(
    "sheet",
    [
        "patient_id,date,eye,stage\n00420042,2026-02-01,R,2\n00420042,2026-02-01,L,0\n00420042,2026-02-15,both,3\n",
        "Audit\nPatient;MRN;Exam date;ROP stage OD;Stage (OS)\nZoë;420042;1 Feb 2026;II;0\nZoë;420042;15/02/2026;3;3\n",
        "Accession No.,Right eye stage,Left eye stage\na1,2,none\nA2,Stage 3,3\nA3,,\n",
        "file,eye_stage\nRoe^Zoe A1/R,2\nD:\\export\\Roe^Zoe A1\\L,0\nRoe^Zoe A2/R,3\nRoe^Zoe A2/L,3\n",
        [
            ["Hospital number", "Date", "Side", "ROP stage"],
            [420042, datetime(2026, 2, 1, 9, 30), "OD", 2],
            [420042, date(2026, 2, 1), "OS", 0],
            [420042, date(2026, 2, 15), "OU", 3.0],
        ],
    ],
)
def test_grades_find_their_eyes(join, sheet):
    rows = join(sheet)
    assert [row.eye_labels.stage for row in rows] == [2, 0, 3, 3, None, None]
    assert {row.labels.stage for row in rows} == {None}
    assert (len({row.patient for row in rows}), len({row.exam for row in rows})) == (2, 3)
    assert not any("42004" in row.patient or "2026" in row.exam for row in rows)
    assert "Images with no grade: 2" in join.output


def test_grades_of_an_exam_and_readers(join):
    rows = join("accession,severity,Reader Dr A severity,comment\nA3,urgent,mild,x\n")
    assert [row.exam_labels.severity for row in rows] == [None] * 4 + ["urgent"] * 2
    assert (rows[5].readers["dr_a"].severity, "not read: comment" in join.output) == ("mild", True)


def test_an_ambiguous_date_is_never_guessed(join):
    sheet = "patient,date,stage\n00420042,01/02/2026,1\nsecret-7,01/02/26,2\n"
    with pytest.raises(UserError, match="line 2, column date: the date can be read in two ways"):
        join(sheet)
    assert [row.exam_labels.stage for row in join(sheet, "--dates", "day-first")[::2]] == [1, None, None]
    assert "no exam that day (line 3)" in join.output
    assert [row.exam_labels.stage for row in join(sheet, "--dates", "month-first")[::2]] == [None, None, 2]


def test_a_line_that_may_fit_the_wrong_image_is_told_and_not_used(join):
    rows = join("patient,accession,file,stage\nSECRET-7,,,1\n00420042,,,2\nSECRET-7,A1,,3\nnobody,,,4\n,,R,5\n")
    assert [(row.exam_labels.stage, row.labels.stage) for row in rows[::2]] == [(None, None)] * 2 + [(1, None)]
    for told in ("accession number (line 3)", "another patient (line 4)", "ID (line 5)", "folder too (line 6)"):
        assert told in join.output


@pytest.mark.parametrize(
    ("sheet", "fault"),
    [
        ("accession,eye,plus\nA1,R,plus\nA1,R,no", "line 3, column plus: plus normal contradicts plus plus on line 2"),
        ("accession,eye,stage\nA1,,2", "line 2, column eye"),
        ("accession,stage_od\nA1,9", "line 2, column stage_od"),
        ("patient,date,stage\nSECRET-7,2026-01-02,1\n,2026-01-02,2", "line 3, column patient_id: it is empty"),
        ("patient,date,stage\nSECRET-7,,1", "line 2, column date"),
        ("patient,Date seen,stage\nSECRET-7,2026-03-03,1", "column date_seen: name it `date`"),
        ("accession,grade\nA1,2", "has no grades"),
        ("accession,stage\nB9,2", "no line of .* fits an image"),
    ],
)
def test_a_bad_sheet_leaves_no_manifest(join, tmp_path, sheet, fault):
    with pytest.raises(UserError, match=fault):
        join(sheet)
    assert not (tmp_path / "manifest.csv").exists()


def test_the_grade_of_an_eye_without_images_counts_for_the_exam(data, tmp_path):
    for n, (patient, side) in enumerate([("a", "R"), ("b", None), ("c", None), ("c", None)]):
        picture = ophthalmic_photograph(
            np.full((4, 4, 3), n, np.uint8), laterality="R", patient_id=patient, study_uid="2.25.1"
        )
        picture.InstitutionName = "x" * n
        if not side:
            del picture.ImageLaterality
        picture.save_as(tmp_path / f"{n}.dcm")
    (tmp_path / "g.csv").write_text("MRN,Stage OD,Stage OS\na,0,3\nb,0,\nc,0,0\n")
    data("import", "dicom", tmp_path, "--grades", tmp_path / "g.csv", "--out", tmp_path / "manifest.csv")
    rows = read_manifest(tmp_path)
    assert [(row.eye_labels.stage, row.exam_labels.stage) for row in rows] == [(0, 3), (None, None), *[(None, 0)] * 2]
    assert len({row.patient for row in rows}) == 3


def test_an_id_with_two_issuers_is_two_infants(data, tmp_path):
    for n, (patient, issuer) in enumerate([("1", "A"), ("1", "B"), ("2", "A"), ("2", "")]):
        picture = ophthalmic_photograph(np.full((4, 4, 3), n, np.uint8), laterality="R", patient_id=patient)
        picture.IssuerOfPatientID = issuer
        picture.save_as(tmp_path / f"{n}.dcm")
    data("import", "dicom", tmp_path, "--out", tmp_path / "manifest.csv")
    first, second, third, fourth = (row.patient for row in read_manifest(tmp_path))
    assert first != second != third == fourth


def test_each_frame_of_another_makers_file_is_a_row(data, tmp_path):
    files = (file for file in sorted(data_path("dicom").rglob("*.dcm"), key=lambda file: file.stat().st_size))
    file = next(file for file in files if read_header(file).frames == 2 and read_header(file).rows)
    data("import", "dicom", file, "--out", tmp_path / "manifest.csv")
    rows = read_manifest(tmp_path)
    assert [row.frame for row in rows] == [1, 2]
    assert np.array_equal([read_row(row) for row in rows], list(read_frames(file)))


def test_exams_are_those_of_the_service(data, tmp_path):
    """Midnight does not part a study, and two studies hours apart are two exams."""
    images = [("R", 1, "01 23:55"), ("L", 1, "02 00:05"), ("R", 2, "09 10:00"), ("L", 3, "09 15:05")]
    for n, (side, study, when) in enumerate(images):
        details = {"study_uid": f"2.25.{study}", "acquired_at": datetime.fromisoformat(f"2026-02-{when}")}
        picture = ophthalmic_photograph(np.full((4, 4, 3), n, np.uint8), laterality=side, patient_id="a", **details)
        picture.save_as(tmp_path / f"{n}.dcm")
    (tmp_path / "g.csv").write_text("MRN,Date,Stage OD,Stage OS\na,2026-02-01,0,1\na,2026-02-09,2,3\n")
    data("import", "dicom", tmp_path, "--grades", tmp_path / "g.csv", "--out", tmp_path / "manifest.csv")
    rows = read_manifest(tmp_path)
    assert [row.eye_labels.stage for row in rows] == [0, 1, 2, 3]
    assert rows[0].exam == rows[1].exam and len({row.exam for row in rows}) == 3
