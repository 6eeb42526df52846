"""The issue step: one revision for each change that matters, whatever goes wrong while it is drawn."""

import json
import threading
import time
from datetime import date, datetime, timedelta
from pathlib import Path

import pytest
from pydicom import dcmread
from sqlalchemy import select, update

from harness.fake_grader import Shows
from harness.tools import wait_for
from reports import ReportDocument, render_pdf, result_of
from rop_worker.config.site import Site
from rop_worker.ledger import Exam, Revision, now
from rop_worker.ledger.storage.grades import load_picture
from rop_worker.ledger.work.watchdog import Watchdog, progressed
from rop_worker.pipeline.issue import task as issue
from rop_worker.pipeline.issue.warm_up import warm_up
from rop_worker.pipeline.runtime.broker import Queue
from rop_worker.pipeline.runtime.sweeper import Sweeper
from tests.support.pipeline import changed, healthy, one_database, open_pipeline, pdf_text, photograph


def fail_until_reported(pipeline):
    states = []
    while not states or states[-1] != "reported":
        assert len(states) < 6, states
        pipeline.skip_waits()
        pipeline.grade()
        states.append(pipeline.exam()["state"])
    return states


def test_an_exam_is_reported_once_however_often_the_task_runs_or_its_images_are_resent(pipeline):
    images = healthy()
    pipeline.receive(*images)
    exam_id = pipeline.exam()["id"]
    pipeline.grade(exam_id, exam_id, "no such exam")
    pipeline.receive(*images)
    pipeline.grade(exam_id)
    exam = pipeline.exam()
    assert (exam["state"], exam["revision"], exam["priority"], exam["images"]) == ("reported", 1, "routine", 6)
    assert "SECRET-42" in pdf_text(exam)
    assert json.loads(Path(exam["report"]).with_suffix(".json").read_text()) == exam["result"]
    assert pipeline.metric("rop_exams", state="reported", priority="routine") == 1


def test_the_outputs_are_views_of_the_stored_document(pipeline):
    pipeline.receive(*healthy(), photograph("L", Shows.RIDGE))
    pipeline.grade()
    with pipeline.ledger.read() as session:
        document = ReportDocument.from_json(session.scalar(select(Revision.document)))
    exam = pipeline.exam()
    assert {"format": 1, **result_of(document)} == exam["result"]
    assert render_pdf(document, lambda key: load_picture(pipeline.spool, key)) == Path(exam["report"]).read_bytes()


def test_a_late_image_makes_a_revision_and_only_it_is_graded(pipeline):
    pipeline.receive(*healthy())
    pipeline.grade()
    pipeline.receive(photograph("L", Shows.RIDGE))
    pipeline.grade()
    assert [(r.number, r.priority) for r in pipeline.rows(Revision)] == [(1, "routine"), (2, "review")]
    assert pipeline.metric("rop_frames_total", outcome="graded") == 7


def test_a_report_that_an_image_overtakes_is_never_issued(pipeline, monkeypatch):
    def render_while_an_image_arrives(*arguments, **options):
        monkeypatch.undo()
        pipeline.receive(photograph("L", Shows.RIDGE))
        return issue.render(*arguments, **options)

    monkeypatch.setattr(issue, "render", render_while_an_image_arrives)
    pipeline.receive(*healthy())
    pipeline.grade()
    assert (pipeline.exam()["state"], pipeline.exam()["revision"]) == ("waiting", 0)
    pipeline.grade()
    assert (pipeline.exam()["revision"], pipeline.exam()["priority"]) == (1, "review")


def test_two_images_under_one_uid_are_both_graded_and_flagged(pipeline):
    pipeline.receive(*(photograph("R", shows, sop_instance_uid="2.25.9") for shows in (Shows.NORMAL, Shows.RIDGE)))
    pipeline.grade()
    assert pipeline.exam()["result"]["eyes"][0]["stage"]["estimate"] == 2
    assert "one SOP Instance UID" in pdf_text(pipeline.exam())


def test_twins_in_one_study_each_get_a_flagged_report(pipeline):
    pipeline.receive(photograph(patient_id="A"), photograph("R", Shows.STAGE_THREE, patient_id="B"))
    pipeline.grade()
    assert {exam["patient_id"]: exam["priority"] for exam in pipeline.exams()} == {"A": "review", "B": "urgent"}
    assert all("another patient ID" in pdf_text(exam) for exam in pipeline.exams())


@one_database
def test_pictures_that_cannot_be_drawn_do_not_hold_back_the_findings(pipeline, monkeypatch):
    monkeypatch.setattr(issue, "load_picture", lambda *_: 1 / 0)
    pipeline.receive(photograph("R", Shows.STAGE_THREE))
    assert fail_until_reported(pipeline) == ["waiting"] * 3 + ["reported"]
    assert pipeline.exam()["priority"] == "urgent"
    assert "pictures could not be put" in pdf_text(pipeline.exam())


def test_an_exam_with_no_report_shows_as_failed_and_is_tried_until_it_has_one(pipeline, monkeypatch):
    monkeypatch.setattr(issue, "render", lambda *_, **__: 1 / 0)
    pipeline.receive(photograph())
    with pytest.raises(AssertionError, match="failed"):
        fail_until_reported(pipeline)
    assert (pipeline.exam()["state"], pipeline.due()) == ("failed", [])
    assert pipeline.exam()["error"].endswith("ZeroDivisionError")
    assert pipeline.metric("rop_exams", state="failed", priority="none") == 1
    monkeypatch.undo()
    assert fail_until_reported(pipeline) == ["reported"]
    assert pipeline.exam()["result"]["flags"] == []


@one_database
def test_a_report_whose_pictures_take_every_worker_down_goes_without_them(pipeline, monkeypatch):
    def die(*_):
        raise SystemExit

    monkeypatch.setattr(issue, "load_picture", die)
    pipeline.receive(photograph("R", Shows.STAGE_THREE))
    for _ in range(4):
        with pytest.raises(SystemExit):
            fail_until_reported(pipeline)
    assert fail_until_reported(pipeline) == ["reported"]
    assert pipeline.exam()["priority"] == "urgent"


@pytest.mark.parametrize("latest", ["urgent", "withdrawal"])
def test_nothing_superseded_is_sent_after_an_outage(pipeline, tmp_path, latest):
    pacs = tmp_path / "pacs"
    pipeline.send_to(pacs.as_uri())
    pipeline.receive(*(images := healthy()))
    pipeline.grade()
    pipeline.deliver()
    corrected = [changed(image, PatientID="OTHER", StudyInstanceUID="2.25.2") for image in images]
    pipeline.receive(*(corrected if latest == "withdrawal" else [photograph("R", Shows.STAGE_THREE)]))
    pipeline.grade()
    pacs.mkdir()
    pipeline.skip_waits()
    pipeline.deliver()
    exam = pipeline.exam("SECRET-42")
    assert sorted(path.name[33:] for path in pacs.glob(f"{exam['id']}*")) == ["revision-2-pdf.dcm", "revision-2-sr.dcm"]
    assert exam["state"] == ("withdrawn" if latest == "withdrawal" else "delivered")


@one_database
def test_a_damaged_image_is_not_passed_on_until_it_is_mended(pipeline, tmp_path):
    (pacs := tmp_path / "pacs").mkdir()
    pipeline.send_to(f"{pacs.as_uri()}?objects=images")
    pipeline.receive(image := photograph())
    pipeline.grade()
    (file,) = pipeline.spool.root.glob("exams/*/*.dcm")
    file.write_bytes(file.read_bytes()[:-100] + bytes(100))
    pipeline.deliver()
    assert (pipeline.exam()["state"], list(pacs.iterdir())) == ("parked", [])
    pipeline.receive(image)
    pipeline.skip_waits()
    pipeline.deliver()
    assert [dcmread(path).PixelData for path in pacs.iterdir()] == [image.PixelData]


TODAY = datetime.now()


@one_database
@pytest.mark.parametrize(
    ("born", "taken", "callers", "is_historical"),
    [
        (date(2019, 1, 5), datetime(2019, 3, 1), (), True),
        (None, TODAY, ("CAMERA",), True),
        (None, datetime(2019, 3, 1), ("ARCHIVE",), False),
        (TODAY.date() - timedelta(weeks=6), datetime(2019, 3, 1), (), False),  # A wrong clock.
        (date(2000, 1, 1), datetime(2000, 1, 2), (), False),  # A reset clock, which gave the birth date too.
        (date(1900, 1, 1), datetime(2019, 3, 1), (), False),
        (TODAY.date() - timedelta(days=410), TODAY, (), False),  # A mistyped year, or a late follow-up.
        (TODAY.date() - timedelta(days=200), TODAY - timedelta(days=150), (), False),
    ],
)
def test_only_firm_evidence_makes_an_exam_historical_and_then_it_pages_nobody(
    settings, pool, born, taken, callers, is_historical
):
    with open_pipeline(settings.model_copy(update={"backfill_callers": callers}), pool) as pipeline:
        pipeline.send_to("dicom://PACS@127.0.0.1:1")
        pipeline.receive(photograph("R", Shows.STAGE_THREE, patient_birth_date=born, acquired_at=taken))
        pipeline.grade()
        assert (pipeline.exam()["priority"], pipeline.exam()["historical"]) == ("urgent", is_historical)
        paging = ("last_urgent_report_timestamp_seconds", "urgent_reports_total")
        paging += ("oldest_undelivered_urgent_report_seconds",)
        assert [pipeline.metric(f"rop_{name}") == 0 for name in paging] == [is_historical] * 3
        assert ("Bedside examination now" in pdf_text(pipeline.exam())) is not is_historical


@one_database
def test_an_exam_that_the_camera_sends_after_a_backfill_caller_becomes_live(settings, pool):
    with open_pipeline(settings.model_copy(update={"backfill_callers": ("ARCHIVE",)}), pool) as pipeline:
        image = photograph("R", Shows.STAGE_THREE, acquired_at=TODAY)
        for caller, alarms in (("ARCHIVE", 0), ("CAMERA", 1), ("ARCHIVE", 1)):
            pipeline.receive(image, caller=caller)
            pipeline.grade()
            assert pipeline.metric("rop_urgent_reports_total") == alarms


@one_database
def test_the_sweeper_acts_on_being_woken_and_at_a_deadline_whatever_its_interval(pipeline, monkeypatch):
    monkeypatch.setattr("rop_worker.pipeline.runtime.sweeper._INTERVAL_SECONDS", 600)
    published, stop = [], threading.Event()

    class Recorder:
        def is_empty(self, _queue):
            return not published

        def publish(self, queue, _row_id):
            published.append((queue, time.time()))

    pipeline.receive(photograph())
    pipeline.grade_images()
    deadline = now() + timedelta(seconds=0.3)
    with pipeline.ledger.write() as session:
        session.execute(update(Exam).values(due_at=deadline))
    sweeper = Sweeper(pipeline.ledger, Recorder())
    thread = threading.Thread(target=sweeper.run_until, args=(stop,), daemon=True)
    thread.start()
    sweeper.wake()
    queue, moment = wait_for(lambda: published)[0]
    assert queue is Queue.ISSUE and moment >= deadline.timestamp()
    stop.set()
    sweeper.wake()
    thread.join()


def test_a_task_hangs_only_once_the_wait_that_it_announced_is_over():
    watchdog = Watchdog(0)
    with watchdog.watch():
        progressed(600)
        assert not watchdog.is_hung
        progressed(-1)
        assert watchdog.is_hung
    assert not watchdog.is_hung


@one_database
def test_warming_up_renders_a_whole_report(settings):
    assert [each.kind for each in warm_up(Site.from_settings(settings)).objects] == ["pdf", "sr"]
