"""The whole job: real photographs, DCMTK as the camera, the shipped model, and Orthanc as the PACS."""

import re
from io import BytesIO

from pydicom.uid import ComprehensiveSRStorage, EncapsulatedPDFStorage
from pypdf import PdfReader

from harness.real_exam import twelve_photographs, write_exam
from harness.service import Service, rop
from harness.tools import dciodvfy_errors, free_port, wait_for

STUDY = "2.25.4242"
ROP = "415297005"  # SNOMED CT


def eyes_with_rop(sr):
    groups = [group.ContentSequence for group in sr.ContentSequence[-1].ContentSequence]
    named = {items[0].TextValue: {item.ConceptNameCodeSequence[0].CodeValue for item in items} for items in groups}
    return {eye: ROP in named[eye] for eye in ("Right eye", "Left eye")}


def test_twelve_photographs_come_back_as_a_report_on_the_eye_with_the_ridge(tmp_path, orthanc):
    patient = {"patient_id": "NICU-0042", "patient_name": "Müller^Baby", "study_uid": STUDY}
    images = write_exam(twelve_photographs(), tmp_path, **patient)
    assert len(images) == 12
    with Service(tmp_path, "--send-to", orthanc.url) as service:
        service.send(*images.values())
        stored = {dataset.SOPClassUID: dataset for dataset in orthanc.wait_for_datasets(2, timeout=180)}
        wait_for(lambda: service.metric("rop_undelivered") == 0)
        assert service.metric("rop_frames_total") == 12
        assert service.stop() == 0
        (exam,) = service.status()["exams"]

    pdf, sr = stored[EncapsulatedPDFStorage], stored[ComprehensiveSRStorage]
    for dataset in (pdf, sr):
        assert (dataset.StudyInstanceUID, dataset.PatientID, dataset.PatientName) == (STUDY, "NICU-0042", "Müller^Baby")
        dataset.save_as(tmp_path / "back.dcm")
        assert dciodvfy_errors(tmp_path / "back.dcm") == []

    assert eyes_with_rop(sr) == {"Right eye": False, "Left eye": True}
    evidence = sr.CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence
    assert {item.ReferencedSOPInstanceUID for s in evidence for item in s.ReferencedSOPSequence} == images.keys()

    text = " ".join(PdfReader(BytesIO(pdf.EncapsulatedDocument)).pages[0].extract_text().split())
    assert "NICU-0042" in text
    with_rop = [reason for reason in exam["result"]["reasons"] if re.search(r"stage \d ROP|ROP seen", reason)]
    # Two of the healthy photographs are of left eyes, which their discs give away.
    assert [reason.partition(":")[0] for reason in with_rop] == ["Labelled left, side in doubt"]
    assert with_rop[0].partition(": ")[2].lower() in text.lower()

    assert (exam["state"], exam["revision"], exam["images"]) == ("delivered", 1, 12)
    assert exam["priority"] in ("review", "urgent")
    assert not any(detail in service.log for detail in ("NICU-0042", "Müller", STUDY))


def test_a_damaged_bundle_stops_start_up_with_one_line(tmp_path):
    (tmp_path / "bundle").mkdir()
    ports = ["--port", free_port(), "--http-port", free_port()]
    result = rop("serve", "--data-dir", tmp_path / "data", "--model", tmp_path / "bundle", *ports)
    (line,) = (result.stdout + result.stderr).splitlines()
    assert result.returncode == 1
    assert str(tmp_path / "bundle") in line
