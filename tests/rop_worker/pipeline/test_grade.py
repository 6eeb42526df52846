import json
from functools import partial
from pathlib import Path

import pytest
from sqlalchemy import update

from rop_worker.config.settings import Settings
from rop_worker.ledger import Image, Revision
from rop_worker.pipeline.grade import compose
from rop_worker.pipeline.grade import images as grade_images
from rop_worker.pipeline.grade import task as grade
from rop_worker.pipeline.grade.supervisor import Supervisor
from tests.support.fake_grader import FakeGrader, Shows
from tests.support.pipeline import changed, one_database, open_pipeline, pdf_text, photograph


def healthy():
    return [photograph(side) for side in "RRRLLL"]


def refusals(exam):
    return sorted(image["refusal"] or "" for eye in exam["result"]["eyes"] for image in eye["images"])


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
    (exam_id,) = pipeline.due()
    pipeline.grade(exam_id, exam_id, "no such exam")
    pipeline.receive(*images)
    pipeline.grade(exam_id)
    exam = pipeline.exam()
    assert (exam["state"], exam["revision"], exam["priority"], exam["images"]) == ("reported", 1, "routine", 6)
    assert "SECRET-42" in pdf_text(exam)
    assert json.loads(Path(exam["report"]).with_suffix(".json").read_text()) == exam["result"]
    assert pipeline.metric("rop_exams", state="reported", priority="routine") == 1


def test_a_late_image_makes_a_revision_and_only_it_is_graded(pipeline):
    pipeline.receive(*healthy())
    pipeline.grade()
    pipeline.receive(photograph("L", Shows.RIDGE))
    pipeline.grade()
    assert [(r.number, r.priority) for r in pipeline.rows(Revision)] == [(1, "routine"), (2, "review")]
    assert pipeline.metric("rop_frames_total", outcome="graded") == 7


def test_an_image_that_arrives_during_grading_is_in_the_next_revision(pipeline, monkeypatch):
    def render_while_an_image_arrives(report):
        monkeypatch.undo()
        pipeline.receive(photograph("L", Shows.RIDGE))
        return grade.render(report)

    monkeypatch.setattr(grade, "render", render_while_an_image_arrives)
    pipeline.receive(photograph())
    pipeline.grade()
    assert (pipeline.exam()["state"], pipeline.exam()["revision"]) == ("waiting", 1)
    pipeline.grade()
    assert (pipeline.exam()["state"], pipeline.exam()["priority"]) == ("reported", "review")


@one_database
def test_an_undecodable_image_is_listed_and_the_rest_are_graded(pipeline):
    damaged = photograph()
    damaged.PixelData = b"\0\0"
    pipeline.receive(damaged, photograph("L", Shows.RIDGE))
    pipeline.grade()
    assert refusals(pipeline.exam()) == ["", "undecodable"]
    assert "could not be decoded" in pdf_text(pipeline.exam())


@one_database
def test_healthy_eyes_beside_an_image_that_nothing_looked_at_are_incomplete(pipeline):
    pipeline.receive(*healthy(), changed(photograph(), PixelData=b"\0\0"))
    pipeline.grade()
    assert pipeline.exam()["priority"] == "incomplete"


def test_an_image_that_has_taken_three_workers_down_is_left_out(pipeline):
    pipeline.receive(photograph("R", Shows.HANG))
    with pipeline.ledger.write() as session:
        session.execute(update(Image).values(attempts=3))
    pipeline.receive(photograph("L", Shows.RIDGE))
    pipeline.grade()
    assert refusals(pipeline.exam()) == ["", "failed"]
    assert "Grading failed on some images" in pdf_text(pipeline.exam())


@one_database
def test_frames_past_the_limit_of_an_exam_are_listed_as_not_graded(pipeline, monkeypatch):
    monkeypatch.setattr(grade_images, "MAX_FRAMES", 2)
    pipeline.receive(*(photograph() for _ in range(3)))
    pipeline.grade()
    assert refusals(pipeline.exam()) == ["", "", "over-limit"]


def test_two_images_under_one_uid_are_both_graded_and_flagged(pipeline):
    pipeline.receive(*(photograph("R", shows, sop_instance_uid="2.25.9") for shows in (Shows.NORMAL, Shows.RIDGE)))
    pipeline.grade()
    assert pipeline.exam()["result"]["eyes"][0]["stage"]["estimate"] == 2
    assert "one SOP Instance UID" in pdf_text(pipeline.exam())


def test_twins_in_one_study_each_get_a_flagged_report(pipeline):
    pipeline.receive(photograph(patient_id="A"), photograph("R", Shows.STAGE_THREE, patient_id="B"))
    pipeline.grade()
    assert {exam["patient_id"]: exam["priority"] for exam in pipeline.exams()} == {"A": "incomplete", "B": "urgent"}
    assert all("another patient ID" in pdf_text(exam) for exam in pipeline.exams())


def test_an_exam_that_cannot_be_graded_gets_a_report_that_says_so(tmp_path):
    broken = tmp_path / "broken"
    settings = Settings(data_dir=tmp_path / "data", quiet_seconds=0)
    with Supervisor(partial(FakeGrader, broken)) as supervisor, open_pipeline(settings, supervisor) as pipeline:
        broken.touch()
        pipeline.receive(photograph("R", Shows.CRASH), photograph("L"))
        assert fail_until_reported(pipeline) == ["waiting"] * 3 + ["reported"]
        assert (pipeline.exam()["priority"], refusals(pipeline.exam())) == ("review", ["failed", "failed"])
        assert "the bundle is damaged" in pdf_text(pipeline.exam())


@one_database
def test_pictures_that_cannot_be_drawn_do_not_hold_back_the_findings(pipeline, monkeypatch):
    monkeypatch.setattr(compose, "load_picture", lambda *_: 1 / 0)
    pipeline.receive(photograph("R", Shows.STAGE_THREE))
    fail_until_reported(pipeline)
    assert pipeline.exam()["priority"] == "urgent"
    assert "pictures could not be put" in pdf_text(pipeline.exam())


def test_an_exam_with_no_report_shows_as_failed_and_is_tried_until_it_has_one(pipeline, monkeypatch):
    monkeypatch.setattr(grade, "render", lambda _: 1 / 0)
    pipeline.receive(photograph())
    with pytest.raises(AssertionError, match="failed"):
        fail_until_reported(pipeline)
    assert (pipeline.exam()["state"], pipeline.exam()["error"]) == ("failed", "ZeroDivisionError")
    assert pipeline.due() == []
    assert pipeline.metric("rop_exams", state="failed", priority="none") == 1
    monkeypatch.undo()
    assert fail_until_reported(pipeline) == ["reported"]
    assert pipeline.exam()["result"]["flags"] == []


@one_database
def test_a_report_whose_pictures_take_every_worker_down_goes_without_them(pipeline, monkeypatch):
    def die(*_):
        raise SystemExit

    monkeypatch.setattr(compose, "load_picture", die)
    pipeline.receive(photograph("R", Shows.STAGE_THREE))
    for _ in range(4):
        with pytest.raises(SystemExit):
            fail_until_reported(pipeline)
    assert fail_until_reported(pipeline) == ["reported"]
    assert pipeline.exam()["priority"] == "urgent"


@one_database
def test_a_damaged_file_does_not_hold_back_the_report_of_the_others(pipeline):
    pipeline.receive(photograph("R", Shows.STAGE_THREE), photograph("L"))
    last = max(pipeline.rows(Image), key=lambda image: image.id)
    pipeline.spool.image(last.exam_id, last.digest).write_bytes(b"damaged")
    fail_until_reported(pipeline)
    assert (pipeline.exam()["priority"], refusals(pipeline.exam())) == ("urgent", ["", "failed"])
