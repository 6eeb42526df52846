"""Whatever a caller offers is taken, and either counts in its exam or is known to show no eye."""

from io import BytesIO

import pytest
from pydicom import dcmwrite, uid
from pydicom.encaps import encapsulate
from pynetdicom import AE

from dicom_node import Arrival, Listener
from harness.tools import run
from rop_worker.ledger import Exam, Loss
from tests.support.drawing import not_drawn
from tests.support.pipeline import association, changed, encoded, healthy, one_database, photograph, refusals

pytestmark = [not_drawn, one_database]

PRIVATE, RETIRED = "1.2.826.0.1.3680043.8.498.77", "1.2.840.10008.5.1.4.1.1.77.1"


def of_class(sop_class, modality, *, has_pixels=True, **fields):
    dataset = changed(photograph(**fields), SOPClassUID=sop_class, Modality=modality)
    dataset.file_meta.MediaStorageSOPClassUID = sop_class
    if not has_pixels:
        del dataset.Rows, dataset.Columns, dataset.PixelData
    return dataset


def in_grey(dataset):
    return changed(
        dataset, PhotometricInterpretation="MONOCHROME2", SamplesPerPixel=1, PixelData=dataset.PixelData[::3]
    )


@pytest.fixture
def port(pipeline):
    intake = pipeline.intake
    with Listener(intake.on_store, on_close=intake.on_close, on_loss=intake.on_loss, port=0) as listener:
        yield listener.port


def storescu(port, folder, datasets):
    """With a profile, since storescu proposes no class that it does not know."""
    files, contexts = [], ""
    for number, dataset in enumerate(datasets, 1):
        files.append(folder / f"{number}.dcm")
        dataset.save_as(files[-1])
        contexts += f"PresentationContext{number} = {dataset.SOPClassUID}\\Plain\n"
    (folder / "scu.cfg").write_text(
        "[[TransferSyntaxes]]\n[Plain]\nTransferSyntax1 = LittleEndianExplicit\n"
        f"[[PresentationContexts]]\n[All]\n{contexts}[[Profiles]]\n[Any]\nPresentationContexts = All\n"
    )
    run("storescu", "-xf", folder / "scu.cfg", "Any", "127.0.0.1", port, *files)


def test_radiology_that_is_routed_here_begins_no_exam_and_changes_none(pipeline, port, tmp_path):
    pipeline.receive(*healthy())
    routed = [
        of_class(uid.UltrasoundImageStorage, "US", study_uid="2.25.8"),
        of_class(uid.CTImageStorage, "CT", study_uid="2.25.7"),
        of_class(uid.MRImageStorage, "", patient_id="ADULT"),
        in_grey(of_class(uid.SecondaryCaptureImageStorage, "CT", patient_id="ADULT")),
        of_class(uid.XRayRadiationDoseSRStorage, "SR", has_pixels=False),
        of_class(uid.RawDataStorage, "MR", has_pixels=False, patient_id="ADULT"),
        of_class(PRIVATE, "MR", has_pixels=False, patient_id="ADULT"),
        of_class(uid.RawDataStorage, "OPV", has_pixels=False, patient_id="ADULT"),
    ]
    storescu(port, tmp_path, routed)
    for dataset in routed:
        start = encoded(dataset)[:3000]
        pipeline.intake.on_loss(Arrival(association(), dataset.SOPClassUID, "2.25.9", start, True), "it is too large")
    pipeline.settle()
    assert pipeline.metric("rop_images_received_total", outcome="ignored") == len(routed)
    assert len(pipeline.rows(Exam)) == 1 and pipeline.rows(Loss) == [] and pipeline.exam()["priority"] == "routine"


def test_photographs_count_under_any_class(pipeline, port, tmp_path):
    pipeline.receive(*healthy())
    graded = [of_class(PRIVATE, "OT"), of_class(RETIRED, ""), of_class(uid.CTImageStorage, "OP")]
    wrapped = [of_class(each, "OT", has_pixels=False) for each in (PRIVATE, uid.RawDataStorage)]
    storescu(port, tmp_path, [*graded, *wrapped, of_class(uid.UltrasoundImageStorage, "US")])
    pipeline.settle()
    assert refusals(pipeline.exam()) == [""] * 10 + ["unsupported"] * 2
    assert pipeline.exam()["priority"] == "review"


def test_a_picture_that_may_be_a_photograph_counts_though_it_comes_first(pipeline):
    labelled = [(uid.SecondaryCaptureImageStorage, modality) for modality in ("US", "OPT", "CT")]
    labelled += [(PRIVATE, "US"), (uid.VLEndoscopicImageStorage, "ES"), (uid.VLMicroscopicImageStorage, "GM")]
    for number, (sop_class, modality) in enumerate(labelled):
        pipeline.receive(of_class(sop_class, modality, patient_id=f"P{number}", study_uid=f"2.25.{number}"))
    assert [exam.image_count for exam in pipeline.rows(Exam)] == [1] * len(labelled)


def test_any_image_in_the_study_of_an_exam_joins_it(pipeline):
    pipeline.receive(photograph(), of_class(uid.CTImageStorage, "CT"), in_grey(of_class(PRIVATE, "OPT")))
    assert [exam.image_count for exam in pipeline.rows(Exam)] == [3]


@pytest.mark.filterwarnings("ignore:Invalid value for VR UI")  # Some private syntaxes have a leading zero.
@pytest.mark.parametrize(
    ("syntax", "priority"),
    [("1.2.840.113619.05.2", "incomplete"), ("1.2.840.10008.1.2.4.110", "incomplete"), (uid.MPEG4HP41, "review")],
)
def test_a_syntax_that_cannot_be_decoded_keeps_its_exam_from_routine(
    pipeline, port, tmp_path, monkeypatch, syntax, priority
):
    monkeypatch.setattr("pynetdicom._config.STORE_SEND_CHUNKED_DATASET", True)
    image, file = photograph(), BytesIO()
    image.PixelData = encapsulate([b"\xff\x0a" + bytes(500)])
    image["PixelData"].is_undefined_length = True
    image.file_meta.TransferSyntaxUID = syntax
    dcmwrite(file, image, implicit_vr=False, little_endian=True, force_encoding=True)
    (tmp_path / "image.dcm").write_bytes(file.getvalue())
    camera = AE("CAMERA")
    camera.add_requested_context(image.SOPClassUID, syntax)
    sending = camera.associate("127.0.0.1", port)
    assert sending.send_c_store(tmp_path / "image.dcm").Status == 0
    sending.release()
    pipeline.receive(*healthy())
    pipeline.settle()
    assert pipeline.exam()["priority"] == priority
