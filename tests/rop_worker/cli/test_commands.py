"""`rop status`, `rop retry` and `rop check`, run in this process on both databases."""

import subprocess
import sys
from datetime import timedelta

import pytest
from sqlalchemy import update

from dicom_node import Listener
from harness.fake_grader import Shows, model_of
from harness.tools import free_port
from rop_worker.ledger import Delivery, DeliveryState, Exam, ExamState, Image, Revision, now
from rop_worker.monitoring.states import State
from rop_worker.pipeline.grade import pool
from rop_worker.pipeline.runtime.broker import Queue
from rop_worker.text.errors import UserError
from tests.support.drawing import not_drawn
from tests.support.pipeline import changed, photograph, refusals

pytestmark = not_drawn

PACS = "dicom://PACS@127.0.0.1:1"  # Never called.


def patients(rop, *filters):
    return [exam["patient_id"] for exam in rop("status", "--json", *filters)["exams"]]


def test_each_filter_finds_its_exams_and_those_in_trouble_come_first(pipeline, rop):
    def arrive(state, shows=Shows.NORMAL):
        pipeline.receive(image := photograph("R", shows, patient_id=state, study_uid=f"2.25.{len(pipeline.exams())}"))
        return image

    arrive("reported")
    pipeline.grade()
    pipeline.send_to(PACS)
    pipeline.receive(changed(arrive("withdrawn", Shows.STAGE_THREE), PatientID="delivered"))
    pipeline.grade()
    pipeline.deliver_unseen()
    for state in ("parked", "delivering"):
        arrive(state)
    pipeline.grade()
    for state in ("waiting", "grading", "failed"):
        arrive(state)
    parked = next(row.id for row in pipeline.rows(Revision) if row.exam_id == pipeline.exam("parked")["id"])
    with pipeline.ledger.write() as session:
        refused = update(Delivery).where(Delivery.revision_id == parked, Delivery.kind == "sr")
        session.execute(refused.values(state=DeliveryState.PARKED))
        for state in (ExamState.GRADING, ExamState.FAILED):
            session.execute(update(Exam).where(Exam.patient_id == state.value).values(state=state))

    assert {exam["patient_id"]: exam["state"] for exam in pipeline.exams()} == {state: state for state in State}
    for state in State:
        assert patients(rop, "--state", state.upper()) == patients(rop, "--patient", state, "--state", state) == [state]
    assert rop("status", "--json")["totals"] == {
        "exams": {"waiting": 1, "grading": 1, "reported": 5, "failed": 1},
        "deliveries": {"pending": 3, "delivered": 2, "parked": 1, "moved": 0},
    }
    assert patients(rop, "--limit", "5") == ["failed", "parked", "delivering", "grading", "waiting"]
    assert patients(rop, "--priority", "urgent") == ["delivered"]
    assert patients(rop, "--study", "2.25.0") == ["reported"]
    assert len(patients(rop, "--since", "2000-01-01")) == len(State)
    assert rop("status", "--since", "2999-01-01 09:30") == "No exam matches.\n"
    with pytest.raises(UserError, match="year first"):
        rop("status", "--since", "19/02/2026")


def test_an_exams_history_tells_what_came_and_went(pipeline, rop):
    pipeline.send_to(PACS)
    image = photograph(patient_id="[red]\x07")
    pipeline.receive(image, changed(photograph("L"), PatientID=image.PatientID))
    pipeline.grade()
    pipeline.deliver_unseen()
    pipeline.receive(changed(image, ImageLaterality="L"))
    pipeline.grade()
    start = pipeline.exam()["id"][:8]
    history = rop("status", start.upper())
    told = ["[red]?", "revision 1: incomplete", "PDF delivered", "correcting the side", "revision 2: SR pending"]
    assert sorted(told, key=history.index) == told
    assert "[red]?" in rop("status")
    assert [len(rop("status", start, "--json")[key]) for key in ("received", "revisions")] == [3, 2]
    for unknown in ("%", "", "nothing"):
        with pytest.raises(UserError, match="no exam's id"):
            rop("status", unknown)


def test_retry_ends_the_waits_after_failures_but_not_a_quiet_period(pipeline, rop):
    pipeline.send_to(PACS)
    pipeline.receive(photograph())
    pipeline.grade()
    pipeline.receive(*(photograph(patient_id=name, study_uid=f"2.25.{len(name)}") for name in ("failed", "arriving")))
    pipeline.grade_images()
    later = now() + timedelta(hours=1)
    with pipeline.ledger.write() as session:
        session.execute(update(Delivery).values(state=DeliveryState.PARKED, due_at=later))
        session.execute(update(Exam).where(Exam.revision == 0).values(due_at=later))
        session.execute(update(Exam).where(Exam.patient_id == "failed").values(error="disk full"))
    assert "Nothing has failed" in rop("retry", pipeline.exam("arriving")["id"])
    assert "1 exam and 2 undelivered objects" in rop("retry")
    assert (pipeline.due(), len(pipeline.due(Queue.DELIVER))) == ([pipeline.exam("failed")["id"]], 1)


def test_complete_regrade_and_resend(pipeline, rop):
    pipeline.receive(photograph("R", Shows.RIDGE), close=False)
    exam_id = pipeline.exam()["id"]
    with pipeline.ledger.write() as session:
        session.execute(update(Exam).values(due_at=now() + timedelta(hours=1)))
        session.execute(update(Image).values(attempts=3))
    with pytest.raises(UserError, match="no report"):
        rop("retry", exam_id, "--resend")
    rop("retry", exam_id, "--complete")
    pipeline.grade()
    assert refusals(pipeline.exam()) == ["failed"]

    for _ in range(2):
        rop("retry", exam_id, "--regrade")
        pipeline.grade()
    assert (pipeline.exam()["revision"], pipeline.exam()["result"]["flags"]) == (3, [])
    assert pipeline.metric("rop_frames_total", outcome="graded") == 2

    with pytest.raises(UserError, match="name one with --send-to"):
        rop("retry", exam_id, "--resend")
    with pytest.raises(UserError, match="never run with"):
        rop("retry", exam_id, "--resend", "--send-to", PACS)
    pipeline.send_to(PACS)
    for destination in (["--send-to", PACS], []):
        rop("retry", exam_id, "--resend", *destination)
        assert [(d["revision"], d["state"]) for d in pipeline.exam()["deliveries"]] == [(3, "pending")] * 2
        pipeline.deliver_unseen()


def test_giving_up_on_a_destination_ends_its_tries_and_is_in_the_audit_trail(pipeline, rop):
    pipeline.send_to(PACS)
    pipeline.receive(photograph(patient_id="A"), photograph(patient_id="B", study_uid="2.25.2"))
    pipeline.grade()
    exam_id = pipeline.exam("A")["id"]
    with pytest.raises(UserError, match="needs the destination"):
        rop("retry", "--give-up")
    assert rop("retry", exam_id, "--give-up", "--send-to", PACS).startswith("2 objects")
    assert (patients(rop, "--state", "reported"), patients(rop, "--state", "delivering")) == (["A"], ["B"])
    rop("retry", "--give-up", "--send-to", PACS)
    assert pipeline.due(Queue.DELIVER) == []
    trail = rop("status", "--audit", exam_id, "--json")["audit"]
    assert [entry["action"] for entry in trail] == ["received", "dropped", "dropped", "gave-up"]
    rop("retry", exam_id, "--resend", "--send-to", PACS)
    assert patients(rop, "--state", "delivering") == ["A"]


def test_check_names_each_fault_and_creates_nothing(settings, rop, monkeypatch):
    monkeypatch.setattr(pool, "model_of", model_of)
    port, nobody = free_port(), f"dicom://PACS@127.0.0.1:{free_port()}"
    pacs = Listener(lambda _: None, ae_title="PACS", host="127.0.0.1", port=port)
    pacs.start()
    try:
        found = rop("check", "--json", "--send-to", f"dicom://PACS@127.0.0.1:{port}", "--send-to", nobody, exit_code=1)
    finally:
        pacs.stop()
    passed = ["settings", "data folder", "database", "broker", "destination", "model"]
    assert [done["name"] for done in found["checks"] if done["ok"]] == passed
    (failed,) = (done["detail"] for done in found["checks"] if not done["ok"])
    assert failed.startswith(f"{nobody}: cannot connect")
    assert not settings.data_dir.exists()


def test_status_and_retry_load_no_imaging_library():
    modules = "rop_worker.cli, rop_worker.config.settings, rop_worker.records.results.retry"
    code = f"import sys, {modules}; print({{'numpy', 'pydicom', 'celery', 'torch'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
