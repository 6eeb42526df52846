"""An object that was refused or cut off keeps its exam from being routine until it arrives."""

import random
import string

import pytest
from pydicom.uid import BasicTextSRStorage
from sqlalchemy.exc import OperationalError

from dicom_node import Arrival, CannotUnderstandError, OutOfResourcesError, UnreadableError
from harness.fake_grader import Shows
from rop_worker.intake.objects import loss_recorder
from rop_worker.ledger import AuditEntry
from rop_worker.records.results import retry
from tests.support.drawing import not_drawn
from tests.support.infants import images_of
from tests.support.pipeline import association, changed, encoded, healthy, one_database, photograph, refusals

pytestmark = not_drawn


def arrival(dataset, size=3000, **options):
    return Arrival(association(), dataset.SOPClassUID, dataset.SOPInstanceUID, encoded(dataset)[:size], **options)


def fail(error):
    def raise_it(*_, **__):
        raise error

    return raise_it


def cut_off(pipeline, image, _patch, size=3000):
    pipeline.intake.on_begin(arrival(image, size))
    pipeline.intake.on_loss(arrival(image, size), "the connection was dropped")


def cut_off_in_its_header(pipeline, image, patch):
    cut_off(pipeline, image, patch, 400)


def killed(pipeline, image, _patch):
    pipeline.intake.on_begin(arrival(image))
    pipeline.intake._losses._notes.popitem()[1].abandon()  # As the kernel closes a dead process's files.


def disk_full(pipeline, image, patch):
    patch.setattr(pipeline.spool, "free_bytes", lambda: 0)
    with pytest.raises(OutOfResourcesError):
        pipeline.receive(image)


def ledger_away(pipeline, image, patch):
    patch.setattr(pipeline.ledger, "write", fail(OperationalError("", None, None)))
    with pytest.raises(OutOfResourcesError):
        pipeline.receive(image, close=False, caller="refused")


def ledger_and_disk_away(pipeline, image, patch):
    patch.setattr(loss_recorder, "ArrivalNote", fail(OSError()))
    ledger_away(pipeline, image, patch)
    patch.undo()
    pipeline.intake.record_waiting_losses()


@pytest.mark.parametrize("lose", [cut_off, cut_off_in_its_header, killed, disk_full, ledger_away, ledger_and_disk_away])
@pytest.mark.parametrize("is_first", [False, True], ids=["last", "first"])
def test_an_exam_is_incomplete_until_its_lost_image_arrives(pipeline, monkeypatch, lose, is_first):
    diseased = photograph("R", Shows.STAGE_THREE)
    if not is_first:
        pipeline.receive(*healthy())
    with monkeypatch.context() as patch:
        lose(pipeline, diseased, patch)
    if is_first:
        pipeline.receive(*healthy())
    pipeline.grade()
    pipeline.grade()
    exam = pipeline.exam()
    assert (exam["priority"], exam["revision"], refusals(exam)) == ("incomplete", 1, [""] * 6 + ["not-received"])
    assert [loss["sop_instance_uid"] for loss in exam["missing"]] == [diseased.SOPInstanceUID]
    assert [e.sop_instance_uid for e in pipeline.rows(AuditEntry) if e.detail] == [diseased.SOPInstanceUID]
    assert pipeline.metric("rop_missing_images") == 1

    pipeline.receive(diseased)
    pipeline.grade()
    exam = pipeline.exam()
    assert (exam["priority"], exam["missing"], refusals(exam)) == ("urgent", [], [""] * 7)
    assert list(pipeline.spool.arrivals.iterdir()) == []


def test_a_loss_after_the_report_revises_it_once_however_often_the_sender_tries(pipeline, monkeypatch):
    pipeline.receive(*healthy())
    pipeline.grade()
    image = photograph()
    for _ in range(3):
        cut_off(pipeline, image, monkeypatch)
        pipeline.grade()
    assert (pipeline.exam()["revision"], pipeline.exam()["priority"]) == (2, "incomplete")
    pipeline.receive(image)
    pipeline.grade()
    assert (pipeline.exam()["revision"], pipeline.exam()["priority"]) == (3, "routine")


@one_database
def test_what_cannot_be_taken_at_all_is_not_asked_for_again(pipeline):
    pipeline.receive(*healthy())
    pipeline.intake.on_loss(arrival(photograph(), too_large=True), "it is too large")
    with pytest.raises(UnreadableError):
        pipeline.receive(b"not DICOM", close=False, caller="refused")
    pipeline.grade()
    assert refusals(pipeline.exam())[6:] == ["over-limit", "undecodable"]


@one_database
def test_a_repeat_a_text_and_an_image_still_on_its_way_are_no_loss(pipeline, monkeypatch):
    pipeline.receive(*(images := healthy()))
    cut_off(pipeline, images[0], monkeypatch)
    cut_off(pipeline, changed(photograph(), SOPClassUID=BasicTextSRStorage), monkeypatch)
    pipeline.intake.on_begin(arrival(photograph(patient_id="OTHER", study_uid="2.25.2")))
    pipeline.grade()
    assert (pipeline.exam()["priority"], pipeline.exam()["missing"]) == ("routine", [])


def test_an_exam_of_which_nothing_arrived_needs_a_person_until_one_gives_it_up(pipeline, monkeypatch):
    cut_off(pipeline, photograph(), monkeypatch)
    pipeline.grade()
    assert (pipeline.exam()["state"], pipeline.exam()["patient_id"]) == ("failed", "SECRET-42")
    retry.stop_waiting(pipeline.ledger, pipeline.exam()["id"])
    pipeline.grade()
    assert (pipeline.exam()["state"], pipeline.metric("rop_missing_images")) == ("withdrawn", 0)


@one_database
@pytest.mark.parametrize("lost", ["as first sent", "as corrected", "under a UID in use"])
def test_a_loss_counts_against_the_exam_that_its_neighbours_end_in(pipeline, monkeypatch, lost):
    *others, diseased = (*healthy(patient_id="A"), photograph("R", Shows.STAGE_THREE, patient_id="A"))
    pipeline.receive(*others, *[diseased] * (lost == "as corrected"))
    if lost == "as first sent":
        cut_off(pipeline, diseased, monkeypatch)
    pipeline.receive(*(changed(image, PatientID="B") for image in others))
    if lost != "as first sent":
        uid = others[0].SOPInstanceUID if lost == "under a UID in use" else diseased.SOPInstanceUID
        cut_off(pipeline, changed(diseased, PatientID="B", SOPInstanceUID=uid), monkeypatch)
    pipeline.settle()
    assert pipeline.exam("B")["result"]["not_graded"] == {"not-received": 1}
    assert pipeline.exam("B")["priority"] == ("review" if lost == "as corrected" else "incomplete")  # A shared study.


def test_neither_litter_among_the_notes_nor_an_endless_id_holds_up_a_report(pipeline):
    (pipeline.spool.arrivals / "eaDir").mkdir()
    pipeline.receive(photograph("R", Shows.STAGE_THREE))
    endless = "".join(random.Random(1).choices(string.ascii_letters, k=4000))
    with pytest.raises(CannotUnderstandError, match="over 256"):
        pipeline.receive(encoded(photograph(patient_id=endless)), close=False, caller="OTHER")
    pipeline.settle()
    assert pipeline.exam()["priority"] == "urgent"


@one_database
def test_giving_up_on_an_image_leaves_its_exam_incomplete(pipeline, monkeypatch):
    pipeline.receive(*healthy())
    cut_off(pipeline, photograph(), monkeypatch)
    retry.stop_waiting(pipeline.ledger, pipeline.exam()["id"])
    pipeline.grade()
    assert (pipeline.exam()["priority"], pipeline.exam()["missing"]) == ("incomplete", [])


def test_an_exam_of_which_no_image_arrived_is_told_once(pipeline, notifier):
    told = notifier()
    images = images_of("SECRET-1", 0)
    for image in images:
        cut_off(pipeline, image, None)
    assert told() == []  # Its quiet period is not over.
    pipeline.settle()
    ((name, text),) = told()
    assert (name, text.splitlines()[0]) == ("first", "ROP exam NOT RECEIVED")
    assert "6 lost" in text and "secret" not in text.lower()
    cut_off(pipeline, images[0], None)
    pipeline.settle()
    assert told() == []
    pipeline.receive(*images)
    pipeline.settle()
    assert told() == []
