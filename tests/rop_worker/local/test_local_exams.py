import json
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from PIL import Image
from pydicom import uid
from pypdf import PdfReader
from typer.testing import CliRunner

from dicom_node import MAX_FRAMES
from harness.fake_grader import Shows, model_of, picture
from rop_worker.cli import app
from rop_worker.local import reports
from rop_worker.local.exams import find_exams
from rop_worker.pipeline.grade import pool
from rop_worker.text.errors import UserError
from tests.support.infants import BORN, ago, images_of
from tests.support.pipeline import changed, healthy, photograph


def save(folder, files):
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            path.write_bytes(content)
        elif content is None:
            Image.fromarray(picture()).save(path, "PNG")
        else:
            content.save_as(path)


def names(*paths, each=False, passed_over=lambda _: None):
    exams = find_exams(paths, each=each, passed_over=passed_over)
    return sorted(sorted(file.path.name for file in exam.files) for exam in exams)


@pytest.fixture
def grade(monkeypatch):
    monkeypatch.setattr(pool, "model_of", model_of)

    def run(*arguments):
        result = CliRunner().invoke(app, ["grade", "--json", *map(str, arguments)], catch_exceptions=False)
        return [json.loads(line) for line in result.stdout.splitlines()]

    yield run


def test_photographs_of_two_folders_are_never_one_infant(tmp_path):
    save(tmp_path, dict.fromkeys(("one/left/a.jpg", "one/right/b.jpg", "two/c.jpg")))
    assert names(tmp_path) == [["a.jpg", "b.jpg"], ["c.jpg"]]
    assert names(tmp_path, each=True) == [["a.jpg"], ["b.jpg"], ["c.jpg"]]
    assert names(tmp_path / "one/left/a.jpg", tmp_path / "two/c.jpg") == [["a.jpg", "c.jpg"]]


def test_a_file_that_cannot_be_graded_counts_against_each_exam_that_it_may_be_of(tmp_path):
    one, two = photograph(patient_id="1"), photograph(patient_id="2")
    save(tmp_path, {"x/a": one, "x/b": two, "x/broken": b"\0junk"})
    save(tmp_path, {"y/dicom/c": photograph(patient_id="3"), "y/clips/clip": b"\0junk", "z/alone": b"\0junk"})
    assert names(tmp_path) == [["a", "broken"], ["alone"], ["b", "broken"], ["c", "clip"]]


def test_a_photograph_joins_the_one_dicom_exam_in_its_folder(tmp_path):
    save(tmp_path, {"x/a": photograph(patient_id="1"), "x/b.png": None})
    save(tmp_path, {"y/c": photograph(patient_id="2"), "y/d": photograph(patient_id="3"), "y/e.png": None})
    assert names(tmp_path) == [["a", "b.png"], ["c"], ["d"], ["e.png"]]


def test_raw_data_stays_in_its_exam_and_a_text_is_passed_over_aloud(tmp_path):
    save(tmp_path, {"a.dcm": photograph(), "notes.txt": b"Dilated at nine."})
    for name, sop_class in (("raw.dcm", uid.RawDataStorage), ("sr.dcm", uid.BasicTextSRStorage)):
        other = changed(photograph(), SOPClassUID=sop_class)
        del other.PixelData, other.Rows, other.Columns
        save(tmp_path, {name: other})
    passed_over = []
    assert names(tmp_path, passed_over=passed_over.append) == [["a.dcm", "raw.dcm"]]
    assert sorted(path.name for path in passed_over) == ["notes.txt", "sr.dcm"]


def test_an_exam_stays_whole_across_midnight_and_the_next_day_is_another(tmp_path):
    times = {"a": (19, 21, 0), "b": (19, 23, 55), "c": (20, 0, 5), "e": (20, 9, 0)}
    save(tmp_path, {name: photograph(acquired_at=datetime(2026, 2, *time)) for name, time in times.items()})
    untimed = changed(photograph(acquired_at=datetime(2026, 2, 19, 23, 50)), AcquisitionDateTime="20260220")
    untimed.ContentDate, untimed.ContentTime = "20260220", ""
    save(tmp_path, {"d": untimed})
    assert names(tmp_path) == [["a", "b", "c", "d"], ["e"]]


def test_two_named_infants_without_an_id_or_a_study_are_two_exams(tmp_path):
    for name in "ab":
        image = photograph(patient_id="", patient_name=f"Infant^{name}", series_uid=f"2.25.{ord(name)}")
        del image.StudyInstanceUID
        save(tmp_path, {name: image})
    assert names(tmp_path) == [["a"], ["b"]]


def test_twins_are_flagged_and_reports_are_private(tmp_path, grade):
    save(tmp_path, {f"in/{twin}": photograph(patient_id=twin) for twin in "ab"})
    results = grade(tmp_path / "in", "--out", tmp_path / "out")
    assert ["another patient ID" in result["flags"][0] for result in results] == [True, True]
    assert [path.stat().st_mode & 0o077 for path in (tmp_path / "out").iterdir()] == [0] * 4


def test_an_infants_exams_are_graded_oldest_first_and_become_each_others_history(tmp_path, grade):
    save(tmp_path, {f"a{number}": image for number, image in enumerate(healthy())})
    earlier = {"study_uid": "2.25.2", "acquired_at": datetime(2026, 2, 5), "issuer": "HERE"}
    save(tmp_path, {"b": photograph("R", Shows.STAGE_THREE, **earlier)})
    assert [result["priority"] for result in grade(tmp_path, "--out", tmp_path / "out")] == ["urgent", "review"]


@pytest.mark.parametrize("born", [BORN, None])
@pytest.mark.parametrize("clock", [datetime(2000, 1, 1), datetime.now() + timedelta(days=365)])
def test_a_wrong_clock_does_not_put_healthy_views_before_last_weeks_disease(tmp_path, grade, clock, born):
    ill = images_of("A", 7, Shows.STAGE_THREE, patient_birth_date=born)
    well = images_of("A", 0, patient_birth_date=born, acquired_at=clock)
    save(tmp_path, {f"{number:02}.dcm": image for number, image in enumerate([*well, *ill])})
    assert [result["priority"] for result in grade(tmp_path)] == ["urgent", "review"]


def test_an_exam_that_names_another_infant_is_in_doubt_as_it_is_in_the_service(tmp_path, grade):
    images = [*images_of("A", 7, patient_name="Smith^Twin A"), *images_of("A", 0, patient_name="Smith^Twin B")]
    save(tmp_path, {f"{number:02}.dcm": image for number, image in enumerate(images)})
    first, second = grade(tmp_path)
    assert (first["priority"], second["priority"]) == ("routine", "review")
    assert "such as a twin" in second["flags"][0]


def test_the_current_folder_gives_its_side_as_it_does_in_an_import(tmp_path, monkeypatch):
    save(tmp_path, {"OS/1.png": None})
    monkeypatch.chdir(tmp_path / "OS")
    (exam,) = find_exams([Path()], each=False, passed_over=print)
    assert exam.files[0].side(exam.own_names(None)) == "L"


@pytest.mark.parametrize("is_dicom", [False, True])
def test_typed_details_are_on_the_pdf(tmp_path, grade, is_dicom):
    unnamed = photograph(patient_id="", patient_name="", patient_birth_date=None, acquired_at=datetime(2026, 2, 19))
    save(tmp_path, {"in/OD_1": changed(unnamed, PatientComments="BW 999 g") if is_dicom else None})
    typed = ["--patient", "0042", "--name", "Núñez, Ada", "--sex", "f", "--born", "2026-01-01", "--on", "2026-02-19"]
    (result,) = grade(tmp_path / "in", "--out", tmp_path / "out", *typed, "--gestation", "26+3", "--weight", "840")
    page = PdfReader(result["report"]).pages[0].extract_text()
    wanted = ["0042", "Núñez, Ada", "Female", "2026-01-01", "2026-02-19", "26+3", "33+3", "840 g"]
    assert [words for words in wanted if words not in page] == []
    assert "no patient ID" not in page


@pytest.mark.parametrize(
    ("folder", "typed", "message"),
    [
        (".", ["--name", "Ada"], "form 2 exams"),
        ("dicom", ["--patient", "B"], "another patient ID"),
        ("dicom", ["--name", "Some, Other"], "another name"),
        ("dicom", ["--on", ago(1)], "leave out --on"),
        ("plain", ["--on", ago(-1)], "in the future"),
        ("plain", ["--born", ago(1), "--on", ago(2)], "before the infant's birth"),
        ("plain", ["--born", "2002-01-01"], "check its year"),
    ],
)
def test_typed_details_that_cannot_be_those_of_the_files_are_refused(tmp_path, grade, folder, typed, message):
    save(tmp_path, {"plain/1.png": None, "dicom/1.dcm": images_of("A", 3)[0]})
    with pytest.raises(UserError, match=message):
        grade(tmp_path / folder, *typed)


def test_a_typed_id_in_a_files_name_gives_no_side(grade, tmp_path):
    save(tmp_path, {"L1042_OD.png": None})
    (result,) = grade(tmp_path, "--patient", "L1042")
    assert [eye["laterality"] for eye in result["eyes"] if eye["images"]] == ["R"]


def test_each_file_may_have_the_frames_that_its_exam_has_room_for(tmp_path, monkeypatch):
    frame_counts = [3, MAX_FRAMES, 2, 1]  # The second is refused, and counts as one.
    images = images_of("A", 1, sides="RRLL")
    for number, image in enumerate(images):
        changed(image, NumberOfFrames=frame_counts[number]).save_as(tmp_path / f"{number}.dcm")
    monkeypatch.setattr(reports, "grade_files", lambda _, files: files)
    files = reports.grade_exams(find_exams([tmp_path], each=False, passed_over=print), None, None)
    assert [MAX_FRAMES - file.most_frames for file in files] == [0, 3, 4, 6]
