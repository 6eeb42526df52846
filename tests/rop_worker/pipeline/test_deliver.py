from datetime import timedelta

import pytest
from pydicom.uid import EncapsulatedPDFStorage
from sqlalchemy import update

from harness.fake_grader import Shows
from harness.tools import free_port
from rop_worker.ledger import Delivery, now
from rop_worker.pipeline.runtime.broker import Queue
from tests.support.pipeline import photograph
from tests.support.scripted_pacs import Pacs


@pytest.fixture
def pacs():
    peer = Pacs()
    yield peer
    peer.entity.shutdown()


def report(pipeline, patient="A", shows=Shows.NORMAL):
    pipeline.receive(photograph("R", shows, patient_id=patient, study_uid=f"2.25.{ord(patient)}"))
    pipeline.grade()


def test_reports_wait_for_a_pacs_that_is_down_and_the_urgent_one_goes_first(pipeline, pacs):
    pipeline.send_to(pacs.url)
    report(pipeline, "A")
    report(pipeline, "B", Shows.STAGE_THREE)
    with pipeline.ledger.write() as session:
        session.execute(update(Delivery).values(attempts=100_000))
    pipeline.deliver()
    assert pipeline.metric("rop_deliveries_total", destination=pacs.url, outcome="retry") == 2  # One try, not two.
    assert pipeline.due(Queue.DELIVER) == []
    assert all(d.due_at <= now() + timedelta(seconds=30) and "connect" in d.error for d in pipeline.rows(Delivery))
    assert pipeline.metric("rop_oldest_undelivered_urgent_report_seconds") > 0

    pacs.start()
    pipeline.skip_waits()
    pipeline.deliver()
    assert pacs.stored == [("B", "DOC"), ("B", "SR"), ("A", "DOC"), ("A", "SR")]
    assert [exam["state"] for exam in pipeline.exams()] == ["delivered"] * 2
    assert pipeline.metric("rop_oldest_undelivered_report_seconds") == 0


def test_a_refused_sr_is_parked_without_holding_back_the_pdf_and_is_tried_again_at_start(pipeline, pacs):
    pacs.answer = lambda event: 0 if event.request.AffectedSOPClassUID == EncapsulatedPDFStorage else 0xA900
    pacs.start()
    pipeline.send_to(pacs.url)
    report(pipeline)
    pipeline.deliver()
    assert (pacs.stored, pipeline.exam()["state"]) == ([("A", "DOC")], "parked")
    assert pipeline.metric("rop_undelivered", destination=pacs.url, state="parked") == 1
    assert pipeline.due(Queue.DELIVER) == []

    pacs.answer = lambda _event: 0
    pipeline.send_to(pacs.url)
    pipeline.deliver()
    assert pacs.stored == [("A", "DOC"), ("A", "SR")]


def test_a_report_that_makes_the_pacs_hang_up_holds_back_no_other(pipeline, pacs):
    pacs.answer = lambda event: (event.assoc.abort() or 0xA700) if event.dataset.PatientID == "A" else 0
    pacs.start()
    pipeline.send_to(pacs.url)
    report(pipeline, "A", Shows.STAGE_THREE)
    report(pipeline, "B")
    pipeline.deliver()
    assert pacs.stored == [("B", "DOC"), ("B", "SR")]


def test_a_pdf_that_makes_the_pacs_hang_up_does_not_hold_back_its_sr(pipeline, pacs):
    pacs.answer = lambda event: (event.assoc.abort() or 0xA700) if event.dataset.Modality == "DOC" else 0
    pacs.start()
    pipeline.send_to(pacs.url)
    report(pipeline)
    pipeline.deliver()
    assert pacs.stored == [("A", "SR")]


def test_an_unexplained_failure_is_parked_only_once_it_repeats_and_is_still_tried_soon(pipeline, pacs):
    pacs.answer = lambda _event: 0x0110
    pacs.start()
    pipeline.send_to(pacs.url)
    report(pipeline)
    with pipeline.ledger.write() as session:  # As after a long outage.
        session.execute(update(Delivery).values(attempts=500, error="cannot connect"))
    for state in ("delivering", "parked"):
        pipeline.skip_waits()
        pipeline.deliver()
        assert pipeline.exam()["state"] == state
        assert all(delivery.due_at <= now() + timedelta(seconds=30) for delivery in pipeline.rows(Delivery))


def test_what_waits_for_a_destination_that_was_removed_says_so(pipeline, pacs):
    pacs.start()
    pipeline.send_to(f"dicom://OLD@127.0.0.1:{free_port()}", pacs.url)
    report(pipeline)
    pipeline.send_to(pacs.url)
    pipeline.deliver()
    errors = {delivery["error"] for delivery in pipeline.exam()["deliveries"] if delivery["state"] == "pending"}
    assert errors == {"this destination is no longer in send_to"}


def test_a_destination_that_is_down_holds_back_no_other(pipeline, pacs):
    pacs.start()
    pipeline.send_to(f"dicom://DOWN@127.0.0.1:{free_port()}", pacs.url)
    report(pipeline)
    pipeline.deliver()
    assert (len(pacs.stored), pipeline.exam()["state"]) == (2, "delivering")


def test_correcting_a_mistyped_destination_strands_nothing(pipeline, pacs):
    mistyped = f"dicom://PACS@127.0.0.1:{free_port()}"
    pacs.start()
    pipeline.send_to(mistyped)
    report(pipeline)
    for urls in ([], [pacs.url], [mistyped], [pacs.url]):
        pipeline.send_to(*urls)
        assert pipeline.exam()["state"] == "delivering"
    pipeline.deliver()
    assert (len(pacs.stored), pipeline.exam()["state"]) == (2, "delivered")
