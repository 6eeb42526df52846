import random
import subprocess

import pytest
from pydicom import dcmread
from pydicom.encaps import encapsulate, generate_frames

from harness.fake_grader import Shows
from harness.tools import require
from rop_worker.ledger import Image, Revision
from rop_worker.pipeline.issue import task as grade
from tests.support.drawing import drawn, not_drawn
from tests.support.pipeline import changed, encoded, pdf_text, photograph, transcoded

pytestmark = [pytest.mark.usefixtures("born_in_2026_is_an_infant"), not_drawn]


def report(pipeline, *datasets):
    pipeline.receive(*datasets)
    for _ in range(3):  # Grading one exam can make another due.
        pipeline.grade()
    assert pipeline.due() == []


def flags(exam):
    return " ".join(exam["result"]["flags"])


def stages(exam):
    return {eye["laterality"]: eye["stage"]["estimate"] for eye in exam["result"]["eyes"]}


def outline(exam):
    return exam["state"], exam["revision"], exam["images"], exam["priority"]


def test_harmless_edits_count_once(pipeline, tmp_path):
    image = photograph()
    report(pipeline, image)
    touched = changed(image, InstitutionName="X", IssuerOfPatientID="PACS", PatientName="SECRET^INFANT^^")
    touched.PatientBirthDate = "20260101"
    (tmp_path / "in.dcm").write_bytes(encoded(touched))
    pipeline.receive(touched)
    for syntax in ("+ti", "+td"):
        subprocess.run([require("dcmconv"), syntax, "in.dcm", "out.dcm"], cwd=tmp_path, check=True)
        pipeline.receive((tmp_path / "out.dcm").read_bytes())
    assert outline(pipeline.exam()) == ("reported", 1, 1, "incomplete")
    assert pipeline.metric("rop_images_received_total", outcome="duplicate") == 3


def test_fragmentation_makes_no_difference(pipeline):
    image = transcoded(photograph())
    frames = list(generate_frames(image.PixelData, number_of_frames=1))
    pipeline.receive(image, changed(image, PixelData=encapsulate(frames, fragments_per_frame=3, has_bot=False)))
    assert len(pipeline.rows(Image)) == 1


@pytest.mark.parametrize("together", [True, False])
def test_a_lossless_copy_counts_once(pipeline, together):
    image = photograph()
    pipeline.receive(image) if together else report(pipeline, image)
    report(pipeline, transcoded(image))
    pipeline.receive(transcoded(image), image)
    assert outline(pipeline.exam()) == ("reported", 1, 1, "incomplete")
    assert flags(pipeline.exam()) == ""


def test_other_pixels_in_another_encoding_are_kept_and_flagged(pipeline):
    first = photograph()
    report(pipeline, first, transcoded(photograph("R", Shows.RIDGE, sop_instance_uid=first.SOPInstanceUID)))
    assert (pipeline.exam()["images"], stages(pipeline.exam())) == (2, {"R": 2})
    assert "one SOP Instance UID" in flags(pipeline.exam())


def test_another_patients_picture_under_a_known_uid_withdraws_nothing(pipeline):
    report(pipeline, photograph(patient_id="A", sop_instance_uid="2.25.9"))
    report(pipeline, photograph(patient_id="B", sop_instance_uid="2.25.9", study_uid="2.25.2"))
    assert outline(pipeline.exam("A")) == outline(pipeline.exam("B")) == ("reported", 1, 1, "incomplete")
    assert "one SOP Instance UID" in flags(pipeline.exam("B"))


@pytest.mark.parametrize("encode", [changed, transcoded])
@drawn
def test_a_corrected_side_moves_the_finding_and_can_be_corrected_back(pipeline, encode):
    ridge = photograph("R", Shows.RIDGE)
    report(pipeline, ridge, photograph("R"))
    report(pipeline, encode(changed(ridge, ImageLaterality="L")))
    assert (pipeline.exam()["images"], stages(pipeline.exam())) == (2, {"R": None, "L": 2})
    assert all(words in pdf_text(pipeline.exam()) for words in ("corrected side", "withdrawn", "replaces revision 1"))
    report(pipeline, ridge)
    assert (pipeline.exam()["revision"], stages(pipeline.exam())) == (3, {"R": 2})


@drawn
def test_a_corrected_name_is_printed_even_after_a_late_image_with_the_old_one(pipeline):
    image = photograph()
    report(pipeline, image)
    report(pipeline, changed(image, PatientName="Right^Name"), photograph("L"))
    assert all(words in pdf_text(pipeline.exam()) for words in ("Right, Name", "corrected name"))


@pytest.mark.parametrize("encode", [changed, transcoded])
@drawn
def test_a_corrected_patient_withdraws_the_report_and_can_be_corrected_back(pipeline, encode):
    pipeline.send_to("dicom://PACS@127.0.0.1:1")
    image = photograph("R", Shows.STAGE_THREE, patient_id="WRONG")
    report(pipeline, image)
    report(pipeline, encode(changed(image, PatientID="RIGHT")))
    wrong, right = pipeline.exam("WRONG"), pipeline.exam("RIGHT")
    assert (outline(wrong), right["priority"]) == (("delivering", 2, 0, None), "urgent")
    assert "Do not act on revision 1" in pdf_text(wrong)
    assert "RIGHT" not in pdf_text(wrong)
    assert "first sent under another" in flags(right)
    assert "also holds" not in flags(right)
    first_uid = dcmread(pipeline.spool.report_object(wrong["id"], 1, "sr")).SOPInstanceUID
    notice = dcmread(pipeline.spool.report_object(wrong["id"], 2, "sr"))
    earlier = notice.PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0].ReferencedSOPSequence[0]
    assert (notice.PatientID, earlier.ReferencedSOPInstanceUID) == ("WRONG", first_uid)
    assert [revision.priority for revision in pipeline.rows(Revision) if revision.withdrawn] == ["urgent"]

    report(pipeline, image)
    pipeline.deliver_unseen()
    assert outline(pipeline.exam("WRONG")) == ("delivered", 3, 1, "urgent")
    assert pipeline.exam("RIGHT")["state"] == "withdrawn"


def test_the_last_word_stands_when_it_repeats_the_first_before_a_transcoded_correction_is_graded(pipeline):
    image = photograph("R", Shows.RIDGE)
    report(pipeline, image, transcoded(changed(image, ImageLaterality="L")), image)
    assert stages(pipeline.exam()) == {"R": 2}


def test_a_partial_correction_revises_both_exams(pipeline):
    ridge, rest = photograph("R", Shows.RIDGE, patient_id="A"), photograph("R", patient_id="A")
    report(pipeline, ridge, rest)
    report(pipeline, changed(ridge, PatientID="B", StudyInstanceUID="2.25.2"))
    assert (stages(pipeline.exam("A")), stages(pipeline.exam("B"))) == ({"R": None}, {"R": 2})
    assert all(words in flags(pipeline.exam("A")) for words in ("left out", "withdrawn"))


def test_a_correction_before_or_during_grading_sends_nothing_under_the_old_identity(pipeline, monkeypatch):
    image = photograph(patient_id="A")

    def render_while_it_is_corrected(*arguments, **options):
        monkeypatch.undo()
        pipeline.receive(changed(image, PatientID="C"))
        return grade.render(*arguments, **options)

    monkeypatch.setattr(grade, "render", render_while_it_is_corrected)
    report(pipeline, image, changed(image, PatientID="B"))
    assert outline(pipeline.exam("A")) == outline(pipeline.exam("B")) == ("withdrawn", 0, 0, None)
    assert pipeline.exam("C")["revision"] == 1


@pytest.mark.parametrize("detail", ["PatientBirthDate", "PatientSex"])
def test_two_infants_under_one_id_in_one_study_are_flagged(pipeline, detail):
    first = {"PatientName": "Secret^One", "PatientBirthDate": "20260101", "PatientSex": "F"}
    second = {"PatientName": "Secret^Two", "PatientBirthDate": "20260102", "PatientSex": "M"}
    report(pipeline, changed(photograph(), **first), changed(photograph(), **first | {detail: second[detail]}))
    assert "differ in name, birth date or sex" in flags(pipeline.exam())


@drawn
def test_a_last_image_without_a_name_leaves_the_name_in_the_report(pipeline):
    report(pipeline, photograph(), photograph(patient_name=""))
    assert ("Secret, Infant" in pdf_text(pipeline.exam()), flags(pipeline.exam())) == (True, "")


def test_the_twin_reported_first_gets_one_flagged_revision(pipeline):
    report(pipeline, photograph(patient_id="A"))
    twin = photograph(patient_id="B")
    report(pipeline, twin)
    report(pipeline, photograph(patient_id="C", acquired_at=None))
    assert all("also holds" in flags(exam) for exam in pipeline.exams())
    assert pipeline.exam("A")["revision"] == 2


def test_a_twin_that_was_a_mistake_leaves_no_flag_of_a_shared_study(pipeline):
    stray = photograph(patient_id="B")
    report(pipeline, photograph(patient_id="A"), stray)
    report(pipeline, changed(stray, StudyInstanceUID="2.25.2"))
    assert (pipeline.exam("A")["revision"], flags(pipeline.exam("A"))) == (2, "")


def test_after_any_run_of_resends_each_photograph_is_reported_once_as_it_was_last_sent(pipeline):
    chance = random.Random(4)
    images, last = [photograph() for _ in range(3)], {}
    for _ in range(12):
        index = chance.randrange(3)
        last[index] = chance.choice("AB"), chance.choice("RL")
        image = changed(images[index], PatientID=last[index][0], ImageLaterality=last[index][1])
        send = chance.choice([pipeline.receive] * 3 + [lambda sent: report(pipeline, sent)])
        send(chance.choice([changed, transcoded])(image))
    report(pipeline)
    eyes = [(exam["patient_id"], eye) for exam in pipeline.exams() if exam["images"] for eye in exam["result"]["eyes"]]
    assert sorted((who, eye["laterality"]) for who, eye in eyes for _ in eye["images"]) == sorted(last.values())
