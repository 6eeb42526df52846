import threading
import time
from datetime import timedelta

import pytest
from sqlalchemy import update

from rop_worker.ledger import Exam, Image, Revision, now
from rop_worker.ledger.tables import SenderDay
from rop_worker.pipeline.grade import early
from rop_worker.pipeline.grade import images as grade_images
from rop_worker.pipeline.grade.rehearsal import rehearse_report
from rop_worker.pipeline.runtime.sweeper import Sweeper
from tests.support.fake_grader import Shows
from tests.support.pipeline import changed, one_database, photograph, transcoded
from tests.support.tools import wait_for


@pytest.fixture
def pipeline(pipeline):
    """With the default quiet period."""
    pipeline.intake._settings = pipeline.settings = pipeline.settings.model_copy(update={"quiet_seconds": 60})
    return pipeline


def saved(pipeline):
    return {path: path.stat().st_ino for path in pipeline.spool.root.glob("exams/*/*.grades.zip")}


def arrive(pipeline, *images, **options):
    pipeline.receive(*images, **options)
    pipeline.pause()


def finish(pipeline):
    pipeline.skip_waits()
    pipeline.grade()


def counted(pipeline):
    return pipeline.metric("rop_frames_total", outcome="graded"), sum(day.frames for day in pipeline.rows(SenderDay))


def test_images_are_graded_during_the_quiet_period_and_nothing_shows_until_it_ends(pipeline):
    damaged = changed(photograph(), PixelData=b"\0\0")
    arrive(pipeline, *(photograph(side) for side in "RRRLLL"), damaged)
    before = pipeline.exam(), pipeline.rows(Exam)[0].due_at
    pipeline.grade_early()
    pipeline.grade(before[0]["id"])
    grades, (exam,) = saved(pipeline), pipeline.rows(Exam)
    assert (len(grades), pipeline.published(), pipeline.rows(Revision)) == (7, [], [])
    assert (pipeline.exam(), exam.due_at, exam.attempts, exam.lease) == (*before, 0, None)
    assert (counted(pipeline), pipeline.metric("rop_exams_due")) == ((0, 0), 0)

    finish(pipeline)
    assert (pipeline.exam()["priority"], counted(pipeline), saved(pipeline)) == ("incomplete", (6, 7), grades)

    arrive(pipeline, photograph("L", Shows.RIDGE))
    pipeline.grade_early()
    assert len(saved(pipeline)) == 8
    finish(pipeline)
    assert (pipeline.exam()["priority"], counted(pipeline)) == ("review", (7, 8))
    assert pipeline.metric("rop_frames_total", outcome="undecodable") == 1
    assert {image.attempts for image in pipeline.rows(Image)} == {0}


@one_database
def test_a_sender_that_never_pauses_is_not_waited_for(pipeline):
    pipeline.receive(photograph(), close=False)
    pipeline.pause(6)
    with pipeline.ledger.write() as session:
        session.execute(update(Exam).values(last_received_at=now() + timedelta(seconds=30)))
    pipeline.grade_early()
    pipeline.receive(photograph(), close=False)
    assert (len(saved(pipeline)), pipeline.published()) == (1, [])


@one_database
def test_corrections_after_early_grading_are_believed_and_count_once(pipeline):
    first, second = photograph("R", Shows.RIDGE), photograph("R")
    for image in (first, changed(first, ImageLaterality="L"), second, transcoded(second)):
        arrive(pipeline, image)
        pipeline.grade_early()
    finish(pipeline)
    exam = pipeline.exam()
    assert (exam["images"], exam["revision"]) == (2, 1)
    assert {eye["laterality"]: eye["stage"]["estimate"] == 2 for eye in exam["result"]["eyes"]} == {
        "R": False,
        "L": True,
    }
    assert counted(pipeline) == (3, 3)  # Only decoding shows that the last two are one.


@pytest.mark.parametrize(("settings", "due"), [("sqlite", "A"), ("postgresql", "B")], indirect=["settings"])
def test_early_grading_gives_way_to_an_exam_that_becomes_due(pipeline, monkeypatch, due):
    def save_as_an_exam_ends(*arguments):
        monkeypatch.undo()
        early.save_grades(*arguments)
        with pipeline.ledger.write() as session:
            session.execute(update(Exam).where(Exam.patient_id == due).values(due_at=now() - timedelta(seconds=1)))

    shows = (Shows.NORMAL, Shows.STAGE_THREE, Shows.NORMAL, Shows.NORMAL)
    arrive(pipeline, *(photograph("R", each, patient_id="A") for each in shows))
    arrive(pipeline, photograph("R", Shows.RIDGE, patient_id="B", study_uid="2.25.2"))
    monkeypatch.setattr(early, "save_grades", save_as_an_exam_ends)
    pipeline.grade_early(pipeline.exam("A")["id"])
    assert (len(saved(pipeline)), pipeline.published()) == (1, [pipeline.exam(due)["id"]])
    pipeline.grade()
    pipeline.grade_early()
    assert len(saved(pipeline)) == 5
    finish(pipeline)
    assert [pipeline.exam(patient)["priority"] for patient in "AB"] == ["urgent", "review"]
    assert counted(pipeline) == (5, 5)


@one_database
def test_a_crash_during_early_grading_is_left_to_the_end_and_costs_only_its_frame(pipeline):
    arrive(pipeline, photograph("R", Shows.ERROR), photograph("L", Shows.RIDGE))
    pipeline.grade_early()
    assert (pipeline.exam()["state"], pipeline.exam()["error"], pipeline.published()) == ("waiting", None, [])
    finish(pipeline)
    assert [image["refusal"] for eye in pipeline.exam()["result"]["eyes"] for image in eye["images"]] == [
        "failed",
        None,
    ]
    assert pipeline.metric("rop_frames_total", outcome="failed") == 1


@one_database
def test_an_image_that_takes_workers_down_takes_no_other_with_it(pipeline, monkeypatch):
    def die_on_the_first(spool, path, *rest):
        if path.name.startswith(first.digest):
            raise SystemExit
        return save(spool, path, *rest)

    arrive(pipeline, photograph("R"), photograph("L", Shows.STAGE_THREE))
    first, save = min(pipeline.rows(Image), key=lambda image: image.id), grade_images.save_grades
    for module in (early, grade_images):
        monkeypatch.setattr(module, "save_grades", die_on_the_first)
    for step in (pipeline.grade_early, lambda: finish(pipeline), lambda: finish(pipeline)):
        with pytest.raises(SystemExit):
            step()
    finish(pipeline)
    assert [image["refusal"] for eye in pipeline.exam()["result"]["eyes"] for image in eye["images"]] == [
        "failed",
        None,
    ]
    assert pipeline.exam()["priority"] == "urgent"


@one_database
def test_early_grades_do_not_lift_the_limit_on_an_exams_frames(pipeline, monkeypatch):
    monkeypatch.setattr(grade_images, "MAX_FRAMES", 1)
    arrive(pipeline, photograph(), photograph())
    pipeline.grade_early()
    finish(pipeline)
    assert {image["refusal"] for image in pipeline.exam()["result"]["eyes"][0]["images"]} == {None, "over-limit"}


@one_database
def test_the_sweeper_acts_on_being_woken_and_at_a_deadline_whatever_its_interval(pipeline, monkeypatch):
    monkeypatch.setattr("rop_worker.pipeline.runtime.sweeper._INTERVAL_SECONDS", 600)
    published, stop = [], threading.Event()

    class Recorder:
        def is_empty(self, _queue):
            return not published

        def publish(self, _queue, _row_id):
            published.append(time.time())

    pipeline.receive(photograph())
    deadline = now() + timedelta(seconds=0.3)
    with pipeline.ledger.write() as session:
        session.execute(update(Exam).values(due_at=deadline, attempts=1))
    sweeper = Sweeper(pipeline.ledger, Recorder())
    thread = threading.Thread(target=sweeper.run_until, args=(stop,), daemon=True)
    thread.start()
    sweeper.wake()
    assert wait_for(lambda: published)[0] >= deadline.timestamp()
    stop.set()
    sweeper.wake()
    thread.join()


def test_the_rehearsal_renders_a_whole_report():
    assert [each.kind for each in rehearse_report().objects] == ["pdf", "sr"]
