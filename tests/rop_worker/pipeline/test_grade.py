"""The grade step: images one by one, in turn, and never settled by a fault of the service."""

import errno
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timedelta

import pytest
from sqlalchemy import update

from harness.fake_grader import FakeModel, Shows, picture
from rop_worker.config.settings import Settings
from rop_worker.ledger import Exam, Image, Revision
from rop_worker.ledger.tables import SenderDay
from rop_worker.pipeline.grade import task as grade
from rop_worker.pipeline.grade.pool import GradingPool
from rop_worker.pipeline.runtime.broker import Queue
from rop_worker.records.results import retry
from tests.support.drawing import drawn, not_drawn
from tests.support.pipeline import changed, healthy, one_database, open_pipeline, pdf_text, photograph, refusals

pytestmark = not_drawn

OLD = {"acquired_at": datetime(2019, 3, 1), "patient_birth_date": date(2019, 1, 5)}


def file_of(pipeline, dataset):
    (row,) = (image for image in pipeline.rows(Image) if image.sop_instance_uid == dataset.SOPInstanceUID)
    return pipeline.spool.image(row.exam_id, row.digest)


def keep_trying(pipeline, times=4):
    for _ in range(times):
        pipeline.skip_waits()
        pipeline.grade()
    exam = pipeline.exam()
    return exam["state"], exam["revision"], exam["priority"]


def send(pipeline, patient, count, **fields):
    study = f"2.25.{int.from_bytes(patient.encode())}"
    fields = {"acquired_at": datetime.now(), "patient_id": patient, "study_uid": study} | fields
    pipeline.receive(*(photograph(**fields) for _ in range(count)))


def take_one_turn(pipeline):
    """The patient whose images were graded."""
    exam_id = pipeline.due(Queue.GRADE)[0]
    assert pipeline.grader()(exam_id)
    return next(exam.patient_id for exam in pipeline.rows(Exam) if exam.id == exam_id)


def test_images_are_graded_as_they_arrive_and_reported_once_the_exam_is_quiet(settings, pool):
    with open_pipeline(settings.model_copy(update={"quiet_seconds": 60}), pool) as pipeline:
        pipeline.receive(*healthy(), changed(photograph(), PixelData=b"\0\0"), close=False)
        pipeline.grade()
        assert (pipeline.exam()["state"], pipeline.rows(Revision)) == ("waiting", [])
        assert pipeline.metric("rop_frames_total", outcome="graded") == 6
        pipeline.receive()
        assert keep_trying(pipeline) == ("reported", 1, "incomplete")
        assert pipeline.metric("rop_frames_total", outcome="graded") == 6
        assert sum(day.frames for day in pipeline.rows(SenderDay)) == 7


def test_an_exam_is_not_reported_while_an_image_awaits_its_findings(pipeline):
    pipeline.receive(*healthy())
    pipeline.grade_images()
    pipeline.receive(photograph("R", Shows.STAGE_THREE))
    pipeline.issue(pipeline.exam()["id"])
    assert (pipeline.due(), pipeline.exam()["revision"]) == ([], 0)


@one_database
def test_frames_past_the_limit_of_an_exam_are_listed_as_not_graded(pipeline, monkeypatch):
    monkeypatch.setattr(grade, "MAX_FRAMES", 2)
    pipeline.receive(*(photograph() for _ in range(3)))
    pipeline.grade()
    assert refusals(pipeline.exam()) == ["", "", "over-limit"]


@drawn
def test_an_exam_reported_while_the_model_cannot_load_is_revised_when_it_can(tmp_path, monkeypatch):
    monkeypatch.setattr("rop_worker.pipeline.grade.pool._RELOAD_SECONDS", 3600)
    broken = tmp_path / "broken"
    settings = Settings(data_dir=tmp_path / "data", quiet_seconds=0)
    with GradingPool(FakeModel(broken=broken), 2) as pool, open_pipeline(settings, pool) as pipeline:
        broken.touch()
        pool._network.end()
        pipeline.receive(photograph("R", Shows.STAGE_THREE), photograph("L"))
        assert keep_trying(pipeline, 2) == ("grading", 0, None)
        assert keep_trying(pipeline, 8) == ("failed", 1, "incomplete")
        assert "the bundle is damaged" in pdf_text(pipeline.exam())
        assert "the bundle is damaged" in pipeline.exam()["error"]
        assert pipeline.metric("rop_frames_total", outcome="failed") > 0
        broken.unlink()
        pool._next_load = 0
        assert keep_trying(pipeline) == ("reported", 2, "urgent")
        assert (pipeline.exam()["error"], pipeline.exam()["result"]["flags"]) == (None, [])


def test_a_file_that_is_away_for_a_while_is_graded_when_it_returns(pipeline):
    pipeline.receive(*healthy(), diseased := photograph("R", Shows.STAGE_THREE))
    file = file_of(pipeline, diseased)
    file.rename(away := file.with_suffix(".away"))
    assert keep_trying(pipeline, 6) == ("failed", 1, "incomplete")
    assert pipeline.metric("rop_exams", state="failed", priority="incomplete") == 1
    away.rename(file)
    assert keep_trying(pipeline) == ("reported", 2, "urgent")


@one_database
@pytest.mark.parametrize("step", ["is_intact", "save_grades"])
def test_one_read_or_write_error_costs_nothing(pipeline, monkeypatch, step):
    def fail_once(*_):
        monkeypatch.undo()
        raise OSError(errno.ESTALE, "Stale file handle")

    monkeypatch.setattr(grade, step, fail_once)
    pipeline.receive(photograph("R", Shows.STAGE_THREE), *healthy())
    assert keep_trying(pipeline) == ("reported", 1, "urgent")


@pytest.mark.parametrize("damage", [lambda data: b"damaged", lambda data: data[:-9216] + picture().tobytes()])
def test_a_damaged_file_is_never_graded_and_a_resend_mends_it(pipeline, damage):
    pipeline.receive(*healthy(), diseased := photograph("R", Shows.STAGE_THREE))
    file = file_of(pipeline, diseased)
    file.write_bytes(damage(whole := file.read_bytes()))
    assert keep_trying(pipeline) == ("failed", 1, "incomplete")
    assert "send it again" in pipeline.exam()["error"]
    pipeline.receive(diseased)
    pipeline.grade()
    assert (pipeline.exam()["state"], pipeline.exam()["priority"], file.read_bytes()) == ("reported", "urgent", whole)


@one_database
def test_a_resend_with_another_header_mends_a_file_that_was_damaged_after_its_report(pipeline):
    pipeline.receive(image := photograph("R", Shows.STAGE_THREE))
    pipeline.grade()
    file_of(pipeline, image).write_bytes(b"damaged")
    pipeline.receive(changed(image, InstitutionName="Another"))
    retry.regrade(pipeline.ledger, pipeline.exam()["id"])
    assert keep_trying(pipeline) == ("reported", 2, "urgent")


@one_database
def test_a_regrade_that_fails_keeps_the_earlier_findings_and_can_be_given_up(pipeline):
    pipeline.receive(*healthy(), diseased := photograph("R", Shows.STAGE_THREE))
    pipeline.grade()
    file_of(pipeline, diseased).unlink()
    retry.regrade(pipeline.ledger, pipeline.exam()["id"])
    assert keep_trying(pipeline) == ("failed", 2, "urgent")
    retry.stop_waiting(pipeline.ledger, pipeline.exam()["id"])
    assert keep_trying(pipeline) == ("reported", 2, "urgent")


@one_database
def test_findings_that_are_lost_are_made_again(pipeline):
    pipeline.receive(photograph("R", Shows.STAGE_THREE))
    pipeline.grade_images()
    next(pipeline.spool.root.rglob("*.grades.zip")).write_bytes(b"damaged")
    assert keep_trying(pipeline) == ("reported", 1, "urgent")


@one_database
def test_a_frame_that_crashes_the_grader_costs_only_itself_and_stays_due(pipeline):
    pipeline.receive(photograph("R", Shows.ERROR), photograph("L", Shows.RIDGE))
    pipeline.grade()
    assert (pipeline.exam()["state"], refusals(pipeline.exam())) == ("reported", ["", "failed"])
    assert [image.due_at is not None for image in sorted(pipeline.rows(Image), key=lambda row: row.id)] == [True, False]


def test_an_image_that_takes_workers_down_takes_no_other_with_it(pipeline, monkeypatch):
    def die_on_the_first(spool, path, *rest):
        if path.name.startswith(file_of(pipeline, first).stem):
            raise SystemExit
        return save(spool, path, *rest)

    pipeline.receive(first := photograph("R"), photograph("L", Shows.STAGE_THREE))
    save = grade.save_grades
    monkeypatch.setattr(grade, "save_grades", die_on_the_first)
    for _ in range(3):
        with pytest.raises(SystemExit):
            pipeline.grade()
    pipeline.grade()
    assert (pipeline.exam()["priority"], refusals(pipeline.exam())) == ("urgent", ["", "failed"])


@one_database
def test_two_images_that_were_in_hand_when_a_worker_died_are_never_tried_side_by_side(pipeline, monkeypatch):
    def try_the_other_meanwhile(*arguments):
        monkeypatch.undo()
        with ThreadPoolExecutor(1) as another_thread:
            assert not another_thread.submit(task, exam_id).result()
        return grade.save_grades(*arguments)

    pipeline.receive(photograph("R"), photograph("L"))
    with pipeline.ledger.write() as session:
        session.execute(update(Image).values(attempts=1))
    task, exam_id = pipeline.grader(), pipeline.exam()["id"]
    monkeypatch.setattr(grade, "save_grades", try_the_other_meanwhile)
    assert [task(exam_id), task(exam_id), task(exam_id)] == [True, True, False]


def test_live_exams_take_turns_and_go_before_old_studies(pipeline):
    send(pipeline, "OLD", 2, **OLD)
    send(pipeline, "WRONG-CLOCK", 2, acquired_at=datetime(2000, 1, 1))
    send(pipeline, "LARGE", 14)
    assert take_one_turn(pipeline) == "LARGE"
    send(pipeline, "SMALL", 2)
    assert [take_one_turn(pipeline) for _ in range(5)] == ["LARGE", "SMALL", "LARGE", "WRONG-CLOCK", "OLD"]
    by_id = {exam.id: exam.patient_id for exam in pipeline.rows(Exam)}
    assert [by_id[exam_id] for exam_id in pipeline.due()][2:] == ["WRONG-CLOCK", "OLD"]


@one_database
def test_another_exam_is_graded_between_the_frames_of_a_long_object(pipeline):
    frames = [picture(Shows.RIDGE if number == 19 else Shows.NORMAL, number) for number in range(20)]
    pipeline.receive(changed(photograph(**OLD), NumberOfFrames=20, PixelData=b"".join(map(bytes, frames))))
    (long,) = pipeline.due(Queue.GRADE)
    live = photograph(patient_id="LIVE", study_uid="2.25.2", acquired_at=datetime.now())
    pipeline.receive(changed(live, NumberOfFrames=12, PixelData=b"".join(map(bytes, frames[:12]))))
    pipeline.grader()(long)
    assert pipeline.due(Queue.GRADE) == []
    pipeline.issue()
    assert (pipeline.exam("SECRET-42")["priority"], len(refusals(pipeline.exam("SECRET-42")))) == ("review", 20)


@one_database
def test_two_workers_share_a_large_exam(pipeline, monkeypatch):
    def let_another_work(*arguments):
        monkeypatch.undo()
        assert pipeline.grader()(pipeline.exam()["id"])
        return grade.save_grades(*arguments)

    send(pipeline, "LARGE", 12)
    monkeypatch.setattr(grade, "save_grades", let_another_work)
    take_one_turn(pipeline)
    assert (pipeline.due(Queue.GRADE), pipeline.metric("rop_frames_total", outcome="graded")) == ([], 12)


@one_database
def test_a_late_image_under_a_new_model_has_the_others_graded_again(pipeline, monkeypatch):
    pipeline.receive(*healthy())
    pipeline.grade()
    monkeypatch.setattr(pipeline.pool, "version", "fake 2")
    pipeline.receive(photograph())
    pipeline.grade()
    assert [revision.model_version for revision in pipeline.rows(Revision)] == ["fake-1", "fake 2"]


def test_an_urgent_finding_does_not_wait_for_an_open_association(pipeline):
    pipeline.receive(photograph("R", Shows.RIDGE), close=False)
    assert keep_trying(pipeline, 1) == ("grading", 0, None)
    pipeline.receive(photograph("R", Shows.STAGE_THREE), close=False)
    with pipeline.ledger.write() as session:
        session.execute(update(Exam).values(due_at=datetime.now().astimezone() + timedelta(seconds=60)))
    pipeline.grade()
    assert pipeline.exam()["revision"] == 0
    assert keep_trying(pipeline, 1) == ("reported", 1, "urgent")
    pipeline.receive(photograph("L"), close=False)
    assert keep_trying(pipeline, 1)[1] == 1  # The rest can wait for the association's end.
