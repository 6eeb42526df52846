"""Files that a person brings for a chosen infant."""

import logging
import shutil
from datetime import timedelta

import pytest
from pydicom import FileMetaDataset

from dicom_node import OutOfResourcesError, read_header
from harness.fake_grader import Shows
from rop_worker.config.settings import Settings, Unit
from rop_worker.intake import missing, visits
from rop_worker.intake.files import BroughtFile, files_in
from rop_worker.intake.importing import CannotStoreError, ImportChannel, Importer, ImportOptions
from rop_worker.ledger import AuditEntry, Exam, Image, Infant, Loss, now
from rop_worker.records.units import Units
from rop_worker.text.errors import UserError
from tests.support.folders import NURSE, enrolled, folder_of
from tests.support.infants import BORN, ago, images_of, visit
from tests.support.pipeline import changed, one_database, open_pipeline, pdf_text, refusals


def saved(folder, datasets, prefix=""):
    folder.mkdir(exist_ok=True)
    for number, dataset in enumerate(datasets):
        dataset.save_as(folder / f"{prefix}{number}.dcm")
    return folder


def sides(pipeline):
    return "".join(sorted(image.labels["sides"] for image in pipeline.rows(Image) if not image.superseded))


def priorities(pipeline):
    return sorted(exam.priority for exam in pipeline.rows(Exam) if exam.priority)


def days_later(monkeypatch, days):
    for module in (visits, missing):
        monkeypatch.setattr(module, "now", lambda: now() + timedelta(days=days))


def test_the_command_gives_a_named_report_without_the_quiet_period(pipeline, rop, infant, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "rop_worker")
    folder = folder_of(tmp_path / "Secret", shows=Shows.STAGE_THREE)
    folder_of(folder, ["unsorted.bmp"])
    (folder / "Thumbs.db").write_bytes(b"\0\1")
    printed = rop("import", folder, "--patient", "A1", "--by", "ann", ROP_QUIET_SECONDS="600")
    assert "FamilyA1, Baby (A1): 7 files imported." in printed
    assert "Another infant" not in printed
    assert "No side is given for 1 file, such as Secret/unsorted.bmp" in printed
    pipeline.settle()
    assert (priorities(pipeline), sides(pipeline)) == (["urgent"], "?LLLRRR")
    assert all(words in pdf_text(pipeline.exam()) for words in ("FamilyA1", "26+3", "840"))
    assert [entry.what for entry in pipeline.rows(AuditEntry) if entry.peer == "ann"] == ["7 files, imported"]
    assert "Secret" not in caplog.text + str([vars(entry) for entry in pipeline.rows(AuditEntry)])


@one_database
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--patient", "A2"], "first enrol the infant"),
        (["--patient", "A1", "--on", ago(-1)], "in the future"),
        (["--patient", "A1", "--on", BORN - timedelta(days=1)], "before the infant's birth"),
        (["--patient", "A1", "--unit", "west"], "no unit"),
    ],
)
def test_a_mistyped_command_imports_nothing(pipeline, rop, infant, tmp_path, arguments, message):
    with pytest.raises(UserError, match=message):
        rop("import", folder_of(tmp_path / "in"), *arguments)
    assert (pipeline.rows(Exam), len(pipeline.rows(Infant))) == ([], 1)


@one_database
def test_too_many_files_are_refused_at_once(pipeline, bring, tmp_path, monkeypatch):
    monkeypatch.setattr("rop_worker.intake.importing.importer.MOST_FILES", 5)
    with pytest.raises(UserError, match="at most 5 files"):
        bring(folder_of(tmp_path / "in"))
    assert pipeline.rows(Exam) == []


def test_a_repeat_counts_once_under_any_name_and_on_any_day(pipeline, bring, tmp_path, monkeypatch):
    folder = folder_of(tmp_path / "in")
    assert bring(folder) == ["stored"] * 6
    assert bring(folder) == ["repeat"] * 6
    days_later(monkeypatch, 1)
    assert bring(shutil.copytree(folder, tmp_path / "copy")) == ["repeat"] * 6
    (exam,) = pipeline.rows(Exam)
    assert (exam.image_count, exam.revision, exam.priority) == (6, 1, "routine")


@one_database
def test_a_later_folder_joins_the_days_exam_though_the_infant_is_renamed(pipeline, bring, rop, tmp_path):
    bring(folder_of(tmp_path / "OD", ["1.png", "2.png", "3.png"]))
    rop("infant", "edit", "A1", "--name", "Other, Name")
    bring(folder_of(tmp_path / "OS", ["1.png", "2.png", "3.png"]))
    assert (priorities(pipeline), sides(pipeline)) == (["routine"], "LLLRRR")


@one_database
def test_a_folder_that_grows_gives_an_exam_for_each_day(pipeline, bring, tmp_path):
    folder = folder_of(tmp_path / "in")
    bring(folder, on=ago(7))
    bring(folder_of(folder, [f"{side}_{number}.png" for side in "RL" for number in (4, 5, 6)]))
    exams = sorted((exam.day, exam.image_count, exam.priority) for exam in pipeline.rows(Exam))
    assert exams == [(ago(7), 6, "routine"), (ago(0), 6, "routine")]


@one_database
def test_photographs_after_a_bedside_exam_of_the_same_day_are_not_answered_by_it(pipeline, bring, rop, tmp_path):
    bring(folder_of(tmp_path / "morning"))
    rop("infant", "examined", "A1", "--decision", "re-image", "--next", ago(-7))
    bring(folder_of(tmp_path / "afternoon", shows=Shows.STAGE_THREE))
    assert "bedside" in [owed["what"] for owed in rop("infant", "show", "A1", "--json")["owed"]]


@one_database
def test_the_same_photographs_under_a_twin_are_disputed(pipeline, bring, rop, tmp_path):
    folder = folder_of(tmp_path / "in")
    bring(folder)
    enrolled(pipeline, "A2")
    printed = rop("import", folder, "--patient", "A2")
    assert "6 files imported" in printed
    assert "Another infant's exam has some of the same photographs" in printed
    pipeline.settle()
    assert [exam.disputed for exam in pipeline.rows(Exam)] == [True, True]


@one_database
def test_a_reassigned_exam_is_neither_brought_back_nor_joined(pipeline, bring, rop, tmp_path):
    twin = enrolled(pipeline, "A2")
    wrong = folder_of(tmp_path / "wrong")
    bring(wrong)
    rop("reassign", pipeline.exam()["id"], "--patient", "A2", "--reason", "the wrong cot")
    assert bring(wrong) == bring(wrong, twin) == ["repeat"] * 6
    bring(folder_of(tmp_path / "right"))
    exams = pipeline.rows(Exam)
    assert [(exam.image_count, exam.shared_study) for exam in exams] == [(6, False)] * 2
    assert len({exam.infant_id for exam in exams}) == 2


@one_database
def test_withdrawn_photographs_come_back_only_under_another_day(pipeline, bring, rop, tmp_path):
    folder = folder_of(tmp_path / "in")
    bring(folder)
    rop("withdraw", pipeline.exam()["id"], "--reason", "the wrong day")
    assert bring(folder) == ["repeat"] * 6
    assert bring(folder, on=ago(3)) == ["stored"] * 6
    assert [exam.day for exam in pipeline.rows(Exam) if exam.image_count] == [ago(3)]


@one_database
def test_merged_ids_share_their_photographs_and_each_keeps_its_own(pipeline, bring, rop, tmp_path):
    folder = folder_of(tmp_path / "in")
    bring(folder, on=ago(7))
    survivor = enrolled(pipeline, "B1")
    rop("infant", "merge", "A1", "B1")
    assert bring(folder, survivor) == ["repeat"] * 6
    bring(folder_of(tmp_path / "later"))
    assert sorted((exam.day, exam.patient_id) for exam in pipeline.rows(Exam)) == [(ago(7), "A1"), (ago(0), "A1")]


@one_database
def test_sorting_files_into_folders_gives_them_sides_which_the_unsorted_ones_do_not_undo(pipeline, bring, tmp_path):
    unsorted = folder_of(tmp_path / "unsorted", ["1.png", "2.png"])
    bring(unsorted)
    bring(shutil.copytree(unsorted, tmp_path / "OS"))
    bring(shutil.copytree(unsorted, tmp_path / "OD"))
    assert bring(unsorted) == bring(tmp_path / "OS") == ["repeat"] * 2
    assert sides(pipeline) == "RR"


def test_a_damaged_file_keeps_its_exam_incomplete_until_it_comes_whole(pipeline, bring, tmp_path):
    folder = folder_of(folder_of(tmp_path / "in"), ["OD/4.jpg"])
    whole = (folder / "OD/4.jpg").read_bytes()
    (folder / "OD/4.jpg").write_bytes(whole[: len(whole) // 2])
    assert bring(folder).count("refused") == bring(folder).count("refused") == 1
    assert (priorities(pipeline), refusals(pipeline.exam())[-2:]) == (["incomplete"], ["", "damaged"])
    (folder / "OD/4.jpg").write_bytes(whole)
    bring(folder)
    assert pipeline.rows(Loss) == []


@one_database
@pytest.mark.parametrize("content", [b"", b"\0\0\0\x18ftypmp42" + bytes(99), b"\0\0\0\x18ftypheic" + bytes(99)])
def test_a_file_that_cannot_be_kept_is_never_overlooked_even_if_it_comes_first(pipeline, bring, tmp_path, content):
    (tmp_path / "clip").write_bytes(content)
    assert bring(tmp_path / "clip") == ["refused"]
    assert pipeline.exam()["state"] == "failed"
    bring(folder_of(tmp_path / "in"))
    assert priorities(pipeline) in (["review"], ["incomplete"])


def test_an_import_that_is_cut_short_is_incomplete_and_resumes_the_next_morning(
    pipeline, importer, infant, bring, tmp_path, monkeypatch
):
    folder = folder_of(folder_of(tmp_path / "in"), ["OS/4.png"])
    *first, last = files_in(folder)
    importer.import_files(infant, first, ImportChannel.UPLOAD, NURSE, ImportOptions(to_follow=[last.name]))
    pipeline.settle()
    assert (priorities(pipeline), len(pipeline.rows(Loss))) == (["incomplete"], 1)
    days_later(monkeypatch, 0.99)
    assert bring(folder) == ["repeat"] * 6 + ["stored"]
    assert (priorities(pipeline), pipeline.exam()["images"]) == (["routine"], 7)


@one_database
def test_a_disk_that_fails_half_way_leaves_the_exam_incomplete(pipeline, importer, bring, tmp_path, monkeypatch):
    folder = folder_of(folder_of(tmp_path / "in"), ["OS/4.png", "OS/5.png"])
    store = importer.intake._store

    def store_six(*arguments):
        if len(pipeline.rows(Image)) == 6:
            raise OutOfResourcesError("the disk is full")
        return store(*arguments)

    with monkeypatch.context() as patch, pytest.raises(CannotStoreError):
        patch.setattr(importer.intake, "_store", store_six)
        bring(folder)
    pipeline.settle()
    assert priorities(pipeline) == ["incomplete"]
    bring(folder)
    assert priorities(pipeline) == ["routine"]


@one_database
def test_another_infants_folder_is_refused_whole_and_begins_no_exam(pipeline, rop, infant, tmp_path):
    folder = saved(folder_of(tmp_path / "in"), images_of("B1", 0))
    assert "0 files imported, 12 refused" in rop("import", folder, "--patient", "A1", exit_code=1)
    assert pipeline.rows(Exam) == []


def test_another_infants_file_among_the_infants_is_lost_until_it_is_placed(pipeline, bring, tmp_path):
    stray = images_of("B1", 0, Shows.STAGE_THREE, sides="R")
    folder = saved(saved(tmp_path / "in", images_of("A1", 0)), stray, "stray")
    assert bring(folder) == ["stored"] * 6 + ["other-infant"]
    assert priorities(pipeline) == ["incomplete"]
    assert bring(folder, enrolled(pipeline, "B1")) == ["other-infant"] * 6 + ["stored"]
    assert (priorities(pipeline), pipeline.rows(Loss)) == (["routine", "urgent"], [])


@one_database
@pytest.mark.parametrize(
    ("attributes", "fate"),
    [
        ({"PatientID": "a1"}, "stored"),
        ({"PatientID": "00A1"}, "stored"),
        ({"PatientID": "00A1", "PatientBirthDate": ""}, "other-infant"),
        ({"PatientID": "", "PatientName": "", "PatientBirthDate": ""}, "stored"),
        ({"PatientID": "", "PatientName": "Some^Other"}, "other-infant"),
    ],
)
def test_a_dicom_file_without_the_exact_id(pipeline, infant, bring, tmp_path, attributes, fate):
    assert bring(saved(tmp_path / "in", images_of("A1", 0, sides="R", attributes=attributes))) == [fate]
    for image in pipeline.rows(Image):
        header = read_header(pipeline.spool.image(image.exam_id, image.digest))
        assert (header.patient_id, header.patient_name, image.gradable) == ("A1", "FamilyA1^Baby", True)
    assert [row.id for row in pipeline.rows(Infant)] == [infant]


@one_database
def test_dicom_files_and_photographs_of_one_folder_are_one_exam(pipeline, bring, tmp_path):
    folder = saved(folder_of(tmp_path / "in", ["L_1.png", "L_2.png", "L_3.png"]), images_of("A1", 2, sides="RR"))
    study = read_header(folder / "0.dcm").study_uid
    bare = changed(images_of("A1", 2, sides="R", study_uid=study)[0], preamble=None, file_meta=FileMetaDataset())
    bare.save_as(folder / "bare", implicit_vr=True)
    assert bring(folder) == ["stored"] * 6
    assert [(exam.day, exam.priority) for exam in pipeline.rows(Exam)] == [(ago(2), "routine")]


@one_database
def test_the_command_says_when_the_files_keep_another_day(rop, infant, tmp_path):
    folder = saved(tmp_path / "in", images_of("A1", 2, sides="R"))
    assert "is not dated" not in rop("import", folder, "--patient", "A1", "--on", ago(2))
    assert f"is not dated {ago(1)}" in rop("import", folder, "--patient", "A1", "--on", ago(1))


@one_database
def test_names_as_other_systems_write_them_keep_their_sides_and_resume_an_import(pipeline, importer, infant, tmp_path):
    names = ["OD /1.PNG", "OD - Copy/\x1b[1m 2.png", "N\udcfa\udcf1ez_R_3.png", "敝捐 OS.png", "OS/Dae\u0308.png"]
    files = files_in(folder_of(tmp_path / "in", names))
    first = [file for file in files if "Dae" not in file.name]
    importer.import_files(infant, first, ImportChannel.UPLOAD, NURSE, ImportOptions(to_follow=["in/OS/Da\u00eb.png"]))
    assert len(pipeline.rows(Loss)) == 1
    importer.import_files(infant, files, ImportChannel.COMMAND, NURSE)
    assert (sides(pipeline), pipeline.rows(Loss)) == ("LLRRR", [])


@one_database
def test_a_cameras_files_are_a_repeat_of_what_it_sent(pipeline, bring, tmp_path):
    assert bring(saved(tmp_path / "in", visit(pipeline, "A1", 0).images)) == ["repeat"] * 6


def test_a_unit_needs_no_caller(tmp_path, pool, reader):
    units = {"east": Unit(callers=("CAMERA",)), "west": Unit(issuer="WEST", send_to=(f"file://{tmp_path}/out",))}
    settings = Settings(data_dir=tmp_path / "data", quiet_seconds=0, units=units, backfill_callers=("OLD",))
    with open_pipeline(settings, pool) as pipeline:
        (tmp_path / "out").mkdir()
        pipeline.send_to()
        enrolled(pipeline, unit="east")
        importer = Importer(settings, pipeline.ledger, pipeline.spool)
        importer.reader = reader
        for unit in ("west", ""):
            files = files_in(folder_of(tmp_path / f"in{unit}"))
            importer.import_files(enrolled(pipeline, unit=unit), files, ImportChannel.COMMAND, NURSE)
        Units(settings).claim_earlier_exams(pipeline.ledger)
        pipeline.settle()
        pipeline.deliver()
        assert sorted((exam.unit, exam.issuer) for exam in pipeline.rows(Exam)) == [("", ""), ("west", "WEST")]
        assert len(list((tmp_path / "out").rglob("*.dcm"))) == 2  # The PDF and the SR of the one exam.


@one_database
def test_a_file_that_vanishes_is_lost(pipeline, importer, infant, tmp_path):
    files = [*files_in(folder_of(tmp_path / "in")), BroughtFile(tmp_path / "gone.jpg", "gone.jpg")]
    importer.import_files(infant, files, ImportChannel.FOLDER, NURSE)
    pipeline.settle()
    assert priorities(pipeline) == ["incomplete"]
