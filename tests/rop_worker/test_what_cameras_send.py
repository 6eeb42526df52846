"""Other people's files, and the odd things that cameras do, sent to `rop serve`."""

import re
from datetime import datetime

import pytest
from pydicom import dcmread, uid
from pydicom.encaps import encapsulate
from pynetdicom import AE

from dicom_node import ObjectKind, read_header
from harness.service import Service
from harness.tools import wait_for
from tests.support.pipeline import changed, pdf_text, photograph

pytestmark = pytest.mark.filterwarnings("ignore:::pydicom")


def send_as_they_are(service, files):
    """Each file's status, or the result code of its presentation context. DCMTK would repair the files' faults."""
    camera, answers = AE("CAMERA"), {}
    contexts = {file: ((h := read_header(file)).sop_class_uid, h.transfer_syntax_uid) for file in files}
    for context in set(contexts.values()):
        camera.add_requested_context(*context)
    association = camera.associate("127.0.0.1", service.port)
    declined = {context.abstract_syntax: context.status for context in association.rejected_contexts}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pynetdicom._config.STORE_SEND_CHUNKED_DATASET", True)
        for file, (sop_class, _) in contexts.items():
            answers[file] = declined.get(sop_class) or association.send_c_store(file).Status
    association.release()
    return answers


def odd_exams():
    video = photograph(patient_id="VIDEO", study_uid="2.25.1")
    video.SOPClassUID = video.file_meta.MediaStorageSOPClassUID = uid.VideoPhotographicImageStorage
    video.file_meta.TransferSyntaxUID, video.NumberOfFrames = uid.MPEG4HP41, 9000
    video.PixelData = encapsulate([b"not a real film!"])
    yield video
    for minute, side in ((30, "R"), (34, "L")):
        visit = {"study_uid": f"2.25.{minute}", "acquired_at": datetime(2026, 2, 19, 9, minute)}
        yield from (photograph(side, patient_id="TWO-STUDIES", **visit) for _ in range(3))
    malformed = changed(
        photograph(patient_id="../../MALFORMED"),
        StudyInstanceUID="../study",
        SeriesInstanceUID="",
        PatientName="<b>&^^^^^^^" + "x" * 300,
        PatientBirthDate="31.02.26",
        PatientSex="unknown",
        PatientWeight="",
        StudyDate="yesterday",
        StudyTime="25:61",
        AccessionNumber="A" * 40 + "\\B",
        ImageLaterality="?",
    )
    del malformed.Modality, malformed.InstanceNumber, malformed.StudyID
    yield malformed


@pytest.fixture(scope="module")
def served(tmp_path_factory, data_dir):
    """The stopped service, its answer to each sample, how many it ignored, and its exams."""
    folder = tmp_path_factory.mktemp("cameras")
    for number, dataset in enumerate(odd_exams()):
        dataset.save_as(folder / f"odd-{number}.dcm")
    with Service(folder, fake_grader=True) as service:
        answers = send_as_they_are(service, sorted((data_dir / "dicom").glob("*.dcm")))
        ignored = service.metric("rop_images_received_total", outcome="ignored")
        assert set(send_as_they_are(service, sorted(folder.glob("odd-*.dcm"))).values()) == {0}
        exams = len(list((service.data_dir / "exams").iterdir()))
        wait_for(lambda: len(list(service.data_dir.glob("reports/*/*.pdf"))) >= exams, 180, "a report on each exam")
        assert service.stop() == 0
        return service, answers, ignored, service.status()["exams"]


def test_every_sample_is_in_a_report_or_ignored(served):
    service, answers, ignored, exams = served
    assert {exam["state"] for exam in exams} == {"reported"}
    reported = set()
    for report in service.data_dir.glob("reports/*/*.sr.dcm"):
        evidence = dcmread(report).get("CurrentRequestedProcedureEvidenceSequence", [])
        series = [series for study in evidence for series in study.ReferencedSeriesSequence]
        reported |= {item.ReferencedSOPInstanceUID for one in series for item in one.ReferencedSOPSequence}
    documents = 0
    scans = [file for file in answers if file.name.startswith("us_")]
    for file, answer in answers.items():
        header = read_header(file)
        assert answer == 0, file.name
        is_photograph = file not in scans and header.kind is ObjectKind.STILL_IMAGE
        assert (header.sop_instance_uid in reported) is is_photograph, file.name
        documents += header.kind is ObjectKind.NOT_AN_IMAGE
    assert ignored - len(scans) == documents == 3
    samples = [exam for exam in exams if exam["patient_id"] not in ("VIDEO", "TWO-STUDIES", "../../MALFORMED")]
    copies = 2  # Two pairs of samples are one picture under one UID, in different encodings.
    assert sum(exam["images"] for exam in samples) == len(answers) - ignored - copies
    assert not any(re.search("could not be decoded|Grading failed", pdf_text(exam)) for exam in exams)


def exams_of(served, patient_id):
    return [exam for exam in served[-1] if exam["patient_id"] == patient_id]


def test_video_is_kept_and_listed_as_not_graded(served):
    (exam,) = exams_of(served, "VIDEO")
    assert "Video is not graded" in pdf_text(exam)
    assert exam["priority"] != "routine"
    (kept,) = (served[0].data_dir / "exams" / exam["id"]).glob("*.dcm")
    assert b"not a real film!" in kept.read_bytes()


def test_eyes_sent_as_two_studies_get_one_report(served):
    (exam,) = exams_of(served, "TWO-STUDIES")
    assert (exam["priority"], [eye["laterality"] for eye in exam["result"]["eyes"]]) == ("routine", ["R", "L"])


def test_malformed_attributes_lose_no_exam_and_shape_no_path(served):
    (exam,) = exams_of(served, "../../MALFORMED")
    assert "<b>&" in pdf_text(exam)
    assert not [path for path in served[0].data_dir.parent.parent.rglob("*") if re.search("MALF|study$", path.name)]
