"""Changes that happen at the same moment, and rows that are at fault."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from sqlalchemy import update

from harness.fake_grader import Shows
from rop_clinical import Decision
from rop_worker.ledger import Delivery, Exam, Infant, StoredFact
from rop_worker.pipeline.deliver.task import DeliverTask
from rop_worker.pipeline.runtime.broker import Queue
from rop_worker.pipeline.runtime.worker import Worker
from rop_worker.records.infants import find_infant
from rop_worker.records.patients import erasure, merges
from rop_worker.records.writer import Actor
from rop_worker.text.errors import UserError
from tests.support.drawing import drawn, not_drawn
from tests.support.infants import ago, images_of, owed, signed, visit
from tests.support.pipeline import changed, one_database

pytestmark = not_drawn

on_postgresql = pytest.mark.parametrize("settings", ["postgresql"], indirect=True)


def at_once(*actions):
    """Run them together. A refusal is a fair outcome of a race, and any other error is not."""
    start = threading.Barrier(len(actions))

    def run(action):
        start.wait()
        with suppress(UserError):
            action()

    with ThreadPoolExecutor(len(actions)) as pool:
        list(pool.map(run, actions))


def traces_of(settings, word):
    return [path.name for path in settings.data_dir.rglob("*") if path.is_file() and word in path.read_bytes()]


@drawn
def test_erasing_an_infant_whose_report_awaits_its_answer_settles_no_other_report(pipeline, rop, tmp_path, monkeypatch):
    pipeline.send_to(f"{tmp_path.as_uri()}?objects=sr")
    visit(pipeline, "GONE", 0, sides="R")
    store = DeliverTask._store

    def erase_meanwhile(*arguments):
        monkeypatch.undo()
        outcome = store(*arguments)
        rop("infant", "erase", "GONE", "--yes")
        visit(pipeline, "NEXT", 0, Shows.STAGE_THREE, sides="R")
        return outcome

    monkeypatch.setattr(DeliverTask, "_store", erase_meanwhile)
    pipeline.deliver()
    assert [delivery.state for delivery in pipeline.rows(Delivery)] == ["delivered"]
    assert list(tmp_path.glob(f"{pipeline.exam()['id']}-*"))


@on_postgresql
def test_an_erasure_that_races_a_merge_leaves_no_orphan_and_takes_nobody_else(pipeline):
    actor = Actor("coordinator")
    for turn in range(6):
        for patient in (f"GONE{turn}", f"KEPT{turn}"):
            pipeline.receive(*images_of(patient, 0, sides="R"))
        with pipeline.ledger.read() as session:
            gone, kept = (find_infant(session, f"{name}{turn}") for name in ("GONE", "KEPT"))

        def merge(pair=(kept, gone) if turn % 2 else (gone, kept)):
            with pipeline.ledger.write(lock="records") as session:
                merges.merge(session, pipeline.settings, actor, *pair)

        at_once(
            merge, lambda gone=gone: erasure.erase(pipeline.settings, pipeline.ledger, pipeline.spool, actor, [gone.id])
        )
    pipeline.settle()
    infants = {infant.id: infant for infant in pipeline.rows(Infant)}
    assert {infant.record_id for infant in infants.values()} <= set(infants)
    assert {f"KEPT{turn}" for turn in range(6)} <= {exam["patient_id"] for exam in pipeline.exams() if exam["priority"]}


@on_postgresql
def test_a_stop_that_races_a_merged_infants_new_exam_leaves_the_infant_due(pipeline, rop):
    for turn in range(5):
        old, new = f"OLD{turn}", f"NEW{turn}"
        visit(pipeline, old, 9, sides="R", patient_name="Smith^Ada")
        exam = visit(pipeline, new, 7, sides="R", patient_name="Smith^Ada")
        rop("infant", "merge", old, new)
        pipeline.settle()
        images, read = images_of(old, 0, sides="R", patient_name="Smith^Ada"), exam()
        at_once(
            lambda images=images: pipeline.receive(*images),
            lambda read=read: signed(pipeline, read, decision=Decision.STOP),
        )
        assert owed(rop, new) == [("exam", None, 0)]


@on_postgresql
def test_the_listener_waits_for_a_change_to_the_records_only_to_begin_an_exam(pipeline):
    first, second = images_of("A", 0, sides="RL")
    pipeline.receive(first)
    with ThreadPoolExecutor(1) as listener:
        with pipeline.ledger.write(lock="records"):
            listener.submit(pipeline.receive, second).result(timeout=3)
            beginning = listener.submit(pipeline.receive, *images_of("B", 0, sides="R"))
            with pytest.raises(TimeoutError):
                beginning.result(timeout=0.5)
        beginning.result()
    assert sorted(exam["images"] for exam in pipeline.exams()) == [1, 2]


@pytest.mark.parametrize(("fault", "failed"), [("an orphan", 0), ("an unreadable fact", 9)])
def test_exams_whose_rows_are_at_fault_hold_up_no_other(pipeline, fault, failed):
    for number in range(9):  # More than a sweep lists.
        pipeline.receive(*images_of(f"BAD{number}", 0, sides="R"))
    with pipeline.ledger.write() as session:
        spoil = (
            update(Infant).values(record_id=Infant.patient_id)
            if fault == "an orphan"
            else update(StoredFact).values(event={})
        )
        session.execute(spoil)
    pipeline.receive(*images_of("GOOD", 0, sides="R"))
    pipeline.grade_images()
    for _ in range(2):
        pipeline.issue()
    assert pipeline.exam("GOOD")["priority"] == "incomplete"
    for _ in range(4):
        pipeline.skip_waits()
        pipeline.issue(*(exam.id for exam in pipeline.rows(Exam)))
    assert pipeline.metric("rop_failed_live_exams") == failed


@one_database
def test_a_worker_goes_on_to_the_next_row_after_a_task_that_raises(pipeline):
    waiting = ["bad", "good"]

    def task(row_id):
        if row_id == "bad":
            raise LookupError
        waiting.remove(row_id)
        return True

    Worker(Queue.ISSUE, task, waiting.copy, metrics=pipeline.metrics, timeout_seconds=9, on_done=lambda: None)._work(
        "clock"
    )
    assert waiting == ["bad"]


@pytest.mark.parametrize("way", ["resent", "resent twice", "reassigned"])
def test_erasure_takes_what_was_filed_under_a_corrected_id(pipeline, rop, settings, way):
    exam = visit(pipeline, "MISTYPED", 1, sides="RL", patient_name="Secret^Ada")
    if way == "reassigned":
        rop("reassign", exam()["id"], "--patient", "RIGHT", "--new")
    for patient in {"resent": ["RIGHT"], "resent twice": ["MISTYPED-AGAIN", "RIGHT"]}.get(way, []):
        pipeline.settle()
        pipeline.receive(*(changed(image, PatientID=patient) for image in exam.images))
    with pytest.raises(UserError, match="revise its report first"):
        rop("infant", "erase", "RIGHT", "--yes")
    pipeline.settle()
    rop("infant", "edit", "RIGHT", "--name", "Secret, Ada")
    pipeline.settle()
    assert "went too: MISTYPED" in rop("infant", "erase", "RIGHT", "--yes")
    assert pipeline.rows(Infant) == pipeline.rows(Exam) == pipeline.rows(StoredFact) == []
    assert traces_of(settings, b"Secret") == traces_of(settings, b"MISTYPED") == []


@one_database
def test_erasure_leaves_the_infant_under_whose_id_the_images_were_misfiled(pipeline, rop, settings):
    wrong_cot, mixed = visit(pipeline, "COT", 1, sides="R"), visit(pipeline, "MIXED", 1, sides="RL")
    corrected = {"PatientID": "GONE", "PatientName": "Secret^Ada", "StudyInstanceUID": "2.25.7"}
    pipeline.receive(*(changed(image, **corrected) for image in (wrong_cot.images[0], mixed.images[1])))
    pipeline.settle()
    rop("infant", "erase", "GONE", "--yes")
    assert sorted(row["patient_id"] for row in rop("due", "--json", "--on", ago(-9))) == ["COT", "MIXED"]
    assert len(list(settings.data_dir.glob("exams/*/*.dcm"))) == 1
    assert [path.name for path in settings.data_dir.glob("reports/*/*.pdf")] == ["revision-2.pdf"]
    rop("retry", mixed()["id"], "--regrade")
    pipeline.settle()
    assert mixed()["revision"] == 3
