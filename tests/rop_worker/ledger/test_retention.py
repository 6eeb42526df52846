from pathlib import Path
from zipfile import ZipFile

import pytest
from sqlalchemy import update

from harness.fake_grader import Shows
from rop_clinical import Decision, Stage
from rop_worker.ledger import Delivery, DeliveryState, Revision, now
from rop_worker.ledger.storage.retention import remove_expired
from rop_worker.records.results import retry
from rop_worker.text.errors import UserError
from tests.support.drawing import drawn, not_drawn
from tests.support.infants import signed, visit
from tests.support.pipeline import changed, pdf_text, photograph

pytestmark = not_drawn

PACS = "dicom://PACS@127.0.0.1:1"


def remove(pipeline, days=30):
    settings = pipeline.settings.model_copy(update={"retention_days": days})
    return remove_expired(settings, pipeline.ledger, pipeline.spool)


@pytest.fixture
def images(pipeline, rop):
    """Of an exam delivered 31 days ago, after which the infant was seen at the bedside."""
    sent = [photograph("R"), photograph("R", Shows.STAGE_THREE)]
    pipeline.send_to(PACS)
    pipeline.receive(*sent)
    pipeline.grade()
    rop("infant", "examined", "SECRET-42", "--decision", "re-image")
    pipeline.deliver_unseen(days_ago=31)
    return sent


def test_images_stay_while_somebody_has_yet_to_look_at_them(pipeline, rop):
    pipeline.send_to(PACS)
    unread = visit(pipeline, "URGENT", 0, Shows.STAGE_THREE, sides="R")
    visit(pipeline, "TWINS", 1, sides="R", patient_name="Smith^Ada")
    doubted = visit(pipeline, "TWINS", 0, sides="R", patient_name="Smith^Eve")
    pipeline.deliver_unseen(days_ago=31)
    assert remove(pipeline) == 1
    assert unread()["report"] and doubted()["report"]

    review = visit(pipeline, "REVIEW", 0, Shows.RIDGE, sides="R")
    signed(pipeline, unread(), Stage.THREE, Decision.TREAT)  # So this is now a site that reads here.
    pipeline.settle()
    pipeline.deliver_unseen(days_ago=31)
    assert remove(pipeline) == 0
    rop("infant", "treated", "URGENT", "--kind", "laser", "--eye", "both")
    signed(pipeline, review())
    pipeline.settle()
    pipeline.deliver_unseen(days_ago=31)
    assert remove(pipeline) == 2


def test_nothing_is_removed_by_default_early_or_undelivered(pipeline, images):
    assert remove(pipeline, None) == remove(pipeline, 32) == 0
    for fate in ({"state": DeliveryState.PENDING}, {"state": DeliveryState.PARKED}, {"delivered_at": now()}):
        pipeline.deliver_unseen(days_ago=31)
        with pipeline.ledger.write() as session:
            session.execute(update(Delivery).where(Delivery.kind == "sr").values(fate))
        assert remove(pipeline) == 0
    pipeline.receive(photograph())
    pipeline.deliver_unseen(days_ago=31)
    assert remove(pipeline) == 0


def test_a_report_that_was_never_sent_stays(pipeline):
    pipeline.receive(photograph())
    pipeline.grade()
    first = Path(pipeline.exam()["report"])
    pipeline.deliver_unseen(days_ago=31)
    assert remove(pipeline) == 0
    pipeline.send_to(PACS)
    pipeline.receive(photograph())
    pipeline.grade()
    pipeline.deliver_unseen(days_ago=31)
    assert remove(pipeline) == 1
    assert list(first.parent.glob("*.pdf")) == [first]


def test_the_result_and_the_key_picture_stay(pipeline, images):
    assert (remove(pipeline), remove(pipeline)) == (1, 0)
    exam = pipeline.exam()
    assert (exam["state"], exam["result"]["priority"], exam["report"]) == ("delivered", "urgent", None)
    assert list(pipeline.spool.reports.iterdir()) == []
    assert all(file.name.endswith(".header.dcm") for file in pipeline.spool.root.rglob("*.dcm"))
    (key,) = pipeline.rows(Revision)[0].key_images["R"]
    with_pictures = [path for path in pipeline.spool.root.rglob("*.zip") if "1.jpg" in ZipFile(path).namelist()]
    assert with_pictures == [pipeline.spool.grades(exam["id"], key["digest"])]


@drawn
def test_a_late_image_does_not_hide_what_the_removed_ones_showed_even_under_a_new_model(pipeline, images, monkeypatch):
    remove(pipeline)
    monkeypatch.setattr(pipeline.pool, "version", "fake-2")
    pipeline.receive(photograph("L"))
    pipeline.grade()
    assert (pipeline.exam()["revision"], pipeline.exam()["priority"]) == (2, "urgent")
    assert "past the retention period" in pdf_text(pipeline.exam())


def test_a_regrade_after_a_late_image_does_not_wait_for_the_removed_ones(pipeline, images):
    remove(pipeline)
    pipeline.receive(photograph("L"))
    retry.regrade(pipeline.ledger, pipeline.exam()["id"])
    pipeline.grade()
    assert (pipeline.exam()["state"], pipeline.exam()["priority"]) == ("delivering", "urgent")


@drawn
def test_a_correction_after_removal_still_withdraws_the_report(pipeline, images):
    remove(pipeline)
    pipeline.receive(*(changed(image, PatientID="OTHER") for image in images))
    pipeline.grade()
    assert all(words in pdf_text(pipeline.exam("SECRET-42")) for words in ("WITHDRAWN", "Secret, Infant"))


def test_a_removed_exam_can_be_graded_again_once_its_images_are_resent(pipeline, images):
    remove(pipeline)
    exam_id = pipeline.exam()["id"]
    with pytest.raises(UserError, match="retention"):
        retry.regrade(pipeline.ledger, exam_id)
    with pytest.raises(UserError, match="retention"):
        retry.resend(pipeline.ledger, exam_id, [])
    pipeline.receive(*images)
    assert pipeline.due() == []
    retry.regrade(pipeline.ledger, exam_id)
    pipeline.grade()
    assert (pipeline.exam()["revision"], pipeline.exam()["result"]["flags"]) == (2, [])
