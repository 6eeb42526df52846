from datetime import datetime

import numpy as np
from pydicom import uid

from dicom_node import ophthalmic_photograph
from reports import result_of
from rop_worker.local_exams import ExamsSoFar, grade_exams, group_into_exams
from tests.support.findings import R, header, healthy_eye, report_of, ridge


def names(exams):
    return sorted(sorted(file.path.name for file in files) for files in exams)


def test_photographs_of_two_folders_are_never_one_infant(tmp_path):
    for name in ("one/left/a.jpg", "one/right/b.jpg", "two/c.jpg"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    assert names(group_into_exams([tmp_path], each=False)) == [["a.jpg", "b.jpg"], ["c.jpg"]]
    assert names(group_into_exams([tmp_path], each=True)) == [["a.jpg"], ["b.jpg"], ["c.jpg"]]
    assert names(group_into_exams([tmp_path / "one/left/a.jpg", tmp_path / "two/c.jpg"], each=False)) == [
        ["a.jpg", "c.jpg"]
    ]


def test_dicom_files_go_by_patient_and_an_unreadable_one_joins_its_neighbours(tmp_path):
    for name, patient in (("x/a.dcm", "1"), ("y/b.dcm", "1"), ("y/c.dcm", "2")):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        image = ophthalmic_photograph(np.zeros((8, 8, 3), np.uint8), laterality="R")
        image.PatientID, image.StudyInstanceUID = patient, "1.2.3"
        image.save_as(tmp_path / name, enforce_file_format=True)
    (tmp_path / "x" / "broken.dcm").write_bytes(b"junk")
    assert names(group_into_exams([tmp_path], each=False)) == [["a.dcm", "b.dcm", "broken.dcm"], ["c.dcm"]]


def test_raw_data_is_listed_as_not_graded_in_its_exam_and_a_document_is_passed_over(tmp_path):
    fields = {"laterality": "R", "patient_id": "1", "study_uid": "2.25.1"}
    ophthalmic_photograph(np.zeros((8, 8, 3), np.uint8), **fields).save_as(tmp_path / "a.dcm")
    for name, sop_class in (("raw.dcm", uid.RawDataStorage), ("pdf.dcm", uid.EncapsulatedPDFStorage)):
        other = ophthalmic_photograph(np.zeros((8, 8, 3), np.uint8), **fields)
        other.SOPClassUID = other.file_meta.MediaStorageSOPClassUID = sop_class
        del other.PixelData, other.Rows, other.Columns
        other.save_as(tmp_path / name)
    assert names(group_into_exams([tmp_path], each=False)) == [["a.dcm", "raw.dcm"]]
    (frame,) = next(grade_exams(group_into_exams([tmp_path / "raw.dcm"], each=False), supervisor=None))
    assert frame.findings.refusal.unseen


def test_an_exam_stays_whole_across_midnight_and_the_next_day_is_another(tmp_path):
    for name, day, hour, minute in (("a.dcm", 20, 0, 5), ("b.dcm", 19, 23, 55), ("c.dcm", 20, 9, 0)):
        fields = {"patient_id": "1", "study_uid": "2.25.1", "acquired_at": datetime(2026, 2, day, hour, minute)}
        ophthalmic_photograph(np.zeros((8, 8, 3), np.uint8), laterality="R", **fields).save_as(tmp_path / name)
    assert names(group_into_exams([tmp_path], each=False)) == [["a.dcm", "b.dcm"], ["c.dcm"]]


def test_an_infants_exams_are_graded_oldest_first_and_become_each_others_history(tmp_path):
    for name, day in (("a.dcm", 19), ("b.dcm", 5)):
        image = ophthalmic_photograph(
            np.zeros((8, 8, 3), np.uint8), laterality="R", patient_id="1", acquired_at=datetime(2026, 2, day)
        )
        image.save_as(tmp_path / name, enforce_file_format=True)
    assert [files[0].path.name for files in group_into_exams([tmp_path], each=False)] == ["b.dcm", "a.dcm"]

    so_far = ExamsSoFar()
    so_far.add(report_of(healthy_eye(R), header=header(StudyDate="20260205")))
    assert so_far.add(report_of([ridge("a", R)], header=header(PatientID="TWIN"))).history == ()
    assert result_of(so_far.add(report_of([ridge("a", R)])))["worsening"] == [
        "Right eye, since 2026-02-05: from no ROP seen to stage 2"
    ]
