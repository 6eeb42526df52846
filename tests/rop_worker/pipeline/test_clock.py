"""The machine's clock is wrong, and is then put right."""

from contextlib import contextmanager
from datetime import datetime, timedelta

import pytest
from pydantic import SecretStr

from harness.fake_grader import Shows
from harness.servers.contacts import MailServer
from rop_worker.ledger import Delivery, Exam, tables
from rop_worker.ledger.work.clock import bring_deadlines_in
from rop_worker.pipeline.notify.task import Notifier
from tests.support.infants import images_of, visit
from tests.support.pipeline import Pipeline, one_database


@contextmanager
def fast_clock(**by):
    class Fast(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + timedelta(**by)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tables, "datetime", Fast)
        yield


@one_database
@pytest.mark.parametrize("is_restarted", [False, True])
def test_a_fast_clock_at_the_first_start_silences_no_urgent_result(pipeline, is_restarted):
    with MailServer() as mail:
        settings = pipeline.settings.model_copy(update={"notify": (SecretStr(mail.url("first")),)})
        with fast_clock(hours=5):
            notifier = Notifier(settings, pipeline.ledger, pipeline.metrics)
            notifier.send_next()
        if is_restarted:
            notifier = Notifier(settings, pipeline.ledger, pipeline.metrics)
        visit(pipeline, "A", 0, Shows.STAGE_THREE)
        while notifier.send_next():
            pass
        assert [text[:6] for _, text in mail.take()] == ["URGENT"]


@pytest.mark.parametrize("steps_done", [1, 2, 3], ids=["received", "graded", "issued"])
def test_a_step_back_stalls_no_work(pipeline, tmp_path, steps_done):
    pipeline.send_to(f"{tmp_path.as_uri()}?objects=sr")
    steps = [lambda: pipeline.receive(*images_of("A", 1)), pipeline.grade_images, pipeline.issue, pipeline.deliver]
    with fast_clock(hours=5):
        for step in steps[:steps_done]:
            step()
    bring_deadlines_in(pipeline.settings, pipeline.ledger)
    for step in steps[steps_done:]:
        step()
    assert [delivery.state for delivery in pipeline.rows(Delivery)] == ["delivered"]


@one_database
def test_a_wait_of_the_usual_length_is_left_alone(pipeline):
    patient = Pipeline(pipeline.settings.model_copy(update={"quiet_seconds": 600}), pipeline.ledger, None)
    patient.receive(*images_of("A", 1, sides="R"))
    before = [exam.due_at for exam in pipeline.rows(Exam)]
    bring_deadlines_in(patient.settings, pipeline.ledger)
    assert [exam.due_at for exam in pipeline.rows(Exam)] == before
