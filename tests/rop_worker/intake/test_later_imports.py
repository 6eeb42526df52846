"""An import that meets what came before: other visits, other infants, a camera, and changes to the record."""

import os
import shutil
from datetime import datetime

import pytest

from rop_worker.intake.files import BroughtFile, files_in
from rop_worker.intake.importing import ImportChannel, ImportOptions
from rop_worker.intake.sides import give_sides
from rop_worker.ledger import Exam, Image, Loss
from rop_worker.text.errors import UserError
from tests.rop_worker.intake.test_importing import days_later, saved, sides
from tests.support.folders import NURSE, enrolled, folder_of
from tests.support.infants import ago, images_of
from tests.support.pipeline import one_database

pytestmark = one_database
_VIDEO = b"\0\0\0\x18ftypmp42" + bytes(range(256)) * 100


@pytest.fixture
def bring(importer, infant):
    """Imports a folder. Nothing is graded, since what each exam has and lacks is all that these tests ask."""

    def run(folder, infant_id=infant, **options):
        imported = importer.import_files(
            infant_id, files_in(folder), ImportChannel.COMMAND, NURSE, ImportOptions(**options)
        )
        return [outcome.fate for outcome in imported.outcomes]

    return run


def exams(pipeline):
    """Each exam's patient ID and day, and the numbers of images that it has and lacks."""
    lacking = [loss.exam_id for loss in pipeline.rows(Loss)]
    return sorted((exam.patient_id, exam.day, exam.image_count, lacking.count(exam.id)) for exam in pipeline.rows(Exam))


def card(folder, damaged=None):
    """A camera's card, which has the same names at every visit."""
    folder_of(folder, ["OD/1.png", "OS/1.png"])
    if damaged:
        (folder / damaged).write_bytes(b"\x89PNG")
    return folder


def test_the_infants_own_id_gives_no_side(pipeline, bring, tmp_path):
    folder = folder_of(tmp_path / "in", ["L1042_1.png", "L1042_OD_2.png", "OD/L1042_3.png"])
    (folder / "L1042_4.png").write_bytes(b"")
    bring(folder, enrolled(pipeline, "L1042"))
    assert (sides(pipeline), [loss.side for loss in pipeline.rows(Loss)]) == ("?RR", [""])


def test_a_photograph_that_is_named_for_both_eyes_has_no_side(pipeline, bring, tmp_path):
    folder = folder_of(tmp_path / "in", ["OD_1.png"])
    shutil.copy(folder / "OD_1.png", folder / "OS_1.png")
    for _ in range(2):
        bring(folder)
        assert sides(pipeline) == "?"


@pytest.mark.parametrize("way", [ImportChannel.UPLOAD, ImportChannel.FOLDER])
@pytest.mark.parametrize("names", [["OD.png", "OS.png"], ["1.png", "OS.png", "OD.png"]])
def test_a_photograph_that_comes_again_for_the_other_eye_has_no_side_until_a_person_gives_one(
    pipeline, importer, infant, tmp_path, way, names
):
    def send_each():
        for name in names:
            importer.import_files(infant, [BroughtFile(tmp_path / "1.png", name)], way, NURSE)
        return sides(pipeline)

    folder_of(tmp_path, ["1.png"])
    assert send_each() == send_each() == "?"
    image = pipeline.rows(Image)[0]
    give_sides(importer, image.exam_id, {image.id: "R"}, NURSE)
    assert send_each() == "R"


@pytest.mark.parametrize("damaged", ["OD/1.png", "OS/1.png"])
def test_another_days_file_of_the_same_name_does_not_replace_a_lost_one(pipeline, bring, tmp_path, damaged):
    bring(card(tmp_path / "card", damaged), on=ago(7))
    bring(card(tmp_path / "card"))
    assert exams(pipeline) == [("A1", ago(7), 1, 1), ("A1", ago(0), 2, 0)]


def test_a_twins_file_of_the_same_name_does_not_replace_a_lost_one(pipeline, bring, rop, tmp_path):
    enrolled(pipeline, "A2")
    bring(card(tmp_path / "card", "OS/1.png"))
    rop("reassign", pipeline.exam()["id"], "--patient", "A2", "--reason", "the wrong cot")
    bring(card(tmp_path / "card"))
    assert exams(pipeline) == [("A1", ago(0), 1, 1), ("A1", ago(0), 2, 0)]


@pytest.mark.parametrize("content", [_VIDEO, b"", b"\x89PNG"], ids=["video", "empty", "cut off"])
def test_a_refused_file_that_stays_in_a_growing_folder_counts_against_its_own_visit_only(
    pipeline, importer, infant, bring, tmp_path, monkeypatch, content
):
    folder = card(tmp_path / "in")
    (folder / "clip.mp4").write_bytes(content)
    bring(folder, on=ago(7))
    bring(folder_of(folder, ["OD/2.png"]))
    days_later(monkeypatch, 2)
    importer.import_files(infant, files_in(folder)[-1:], ImportChannel.UPLOAD, NURSE)  # The page sends each file alone.
    assert exams(pipeline) == [("A1", ago(7), 2, 1), ("A1", ago(0), 1, 0)]


def test_a_second_empty_file_of_the_same_name_counts_against_its_own_visit(pipeline, bring, tmp_path):
    for days in (7, 0):
        folder = card(tmp_path / "card")
        (folder / "3.png").write_bytes(b"")
        moment = datetime.now().timestamp() - days * 86_400
        os.utime(folder / "3.png", (moment, moment))
        bring(folder, on=ago(days))
    assert exams(pipeline) == [("A1", ago(7), 2, 1), ("A1", ago(0), 2, 1)]


def test_photographs_of_the_eye_that_a_camera_has_not_sent_count_once(pipeline, bring, tmp_path):
    pipeline.receive(*images_of("A1", 0, sides="RRR", acquired_at=datetime.now()))
    folder = folder_of(tmp_path / "OS", ["1.png", "2.png", "3.png"])
    bring(folder)
    assert bring(folder) == ["repeat"] * 3
    assert exams(pipeline) == [("A1", ago(0), 6, 0)]


def test_photographs_do_not_join_an_exam_that_names_another_infant(pipeline, bring, tmp_path):
    bring(saved(tmp_path / "twin", images_of("A1", 0, sides="RL", patient_name="Other^Twin")))
    bring(folder_of(tmp_path / "own", ["OD_1.png"]))
    assert sorted(exam.image_count for exam in pipeline.rows(Exam)) == [1, 2]


def test_undoing_a_merge_leaves_each_twin_with_the_photographs_chosen_for_it(pipeline, bring, rop, tmp_path):
    twin = enrolled(pipeline, "A2")
    rop("infant", "merge", "A1", "A2")
    bring(folder_of(tmp_path / "one", ["OD_1.png"]))
    bring(folder_of(tmp_path / "other", ["OD_1.png", "OS_1.png"]), twin)
    rop("infant", "unmerge", "A1")
    assert exams(pipeline) == [("A1", ago(0), 1, 0), ("A2", ago(0), 2, 0)]


@pytest.mark.parametrize("name", ["A2/OD/1.png", "A1/N-10457_OD.png", "a1/1.png"])
def test_the_command_takes_no_photograph_that_is_named_for_another_infant(pipeline, rop, infant, tmp_path, name):
    for patient_id in ("A2", "N-10457", "a1"):
        enrolled(pipeline, patient_id)
    with pytest.raises(UserError, match="another infant's ID"):
        rop("import", folder_of(tmp_path / "today", ["A1/OD/1.png", name]), "--patient", "A1")
    assert pipeline.rows(Exam) == []


def test_an_empty_note_is_no_lost_photograph(pipeline, bring, tmp_path):
    folder = card(tmp_path / "in")
    for name in ("export.done", "export.log"):
        (folder / name).touch()
    bring(folder)
    assert exams(pipeline) == [("A1", ago(0), 2, 0)]
