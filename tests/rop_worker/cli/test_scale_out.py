"""Listeners and workers as processes, on Redis and PostgreSQL, between DCMTK and Orthanc, with a fake grader."""

from contextlib import ExitStack
from functools import partial

import psutil
import pytest

from harness.fake_grader import Shows
from harness.servers.postgres import Postgres
from harness.servers.redis import Redis
from harness.service import Service, rop
from harness.tools import free_port, wait_for
from rop_worker.config.settings import Settings
from tests.support.pipeline import open_pipeline, photograph


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as server:
        yield server


def test_two_listeners_and_two_workers_ride_out_redis_and_postgresql(tmp_path, postgres, orthanc):
    def saved(patient, side="R", shows=Shows.NORMAL):
        path = tmp_path / f"{patient}-{side}.dcm"
        photograph(side, shows, patient_id=f"SECRET-{patient}", study_uid=f"2.25.{patient}").save_as(path)
        return path

    with ExitStack() as stack:
        redis = stack.enter_context(Redis())
        shared = {"database_url": postgres.new_database(), "broker_url": redis.url, "send_to": orthanc.url}
        service = partial(Service, tmp_path, fake_grader=True, **shared)
        first, second = (stack.enter_context(service(command="listener")) for _ in range(2))
        first.send(saved(1, "R"))
        second.send(saved(1, "L"), tmp_path / "1-R.dcm")
        grader, sender = (stack.enter_context(service("--role", r, command="worker")) for r in ("grade", "deliver"))
        orthanc.wait_for_datasets(2)
        assert [(exam["images"], exam["revision"]) for exam in first.status()["exams"]] == [(2, 1)]
        assert not any(psutil.Process(each.process.pid).children() for each in (first, sender))  # So no model.

        consumers = max(2, redis.waiting_clients())  # A grade worker has several.
        redis.kill()
        first.send(saved(2))
        orthanc.wait_for_datasets(4)
        assert (first.get("/readyz").text, first.metric("rop_broker_up")) == ("ok\n", 0)
        assert grader.metric("rop_tasks_total", woken_by="clock")

        redis.start()
        postgres.kill()
        assert "OutOfResources" in second.send(saved(3), check=False).stdout
        assert (second.get("/readyz").status_code, second.get("/healthz").status_code) == (503, 200)
        postgres.start()
        wait_for(lambda: redis.waiting_clients() >= consumers, 60, "both workers to be back on the wiped Redis")
        woken = grader.metric("rop_tasks_total", woken_by="broker")
        second.send(saved(3, "R", Shows.SLOW), saved(3, "L", Shows.SLOW))
        wait_for(lambda: grader.metric("rop_tasks_total", woken_by="broker") > woken)
        wait_for(lambda: first.metric("rop_exams", state="waiting") == 0)

        assert grader.stop() == 0
        assert first.metric("rop_exams", state="grading") == 0
        grader.start()  # It finished the images in hand, but may have stopped before it began the report.
        orthanc.wait_for_datasets(6)
        assert [each.stop() for each in (first, second, grader, sender)] == [0, 0, 0, 0]
        logs = "".join(each.log for each in (first, second, grader, sender)).lower()
        assert "secret" not in logs and "hunter2" not in logs


@pytest.mark.parametrize("command", ["listener", "worker"])
def test_both_urls_are_needed(tmp_path, command):
    result = rop(command, "--data-dir", tmp_path, env={"ROP_BROKER_URL": f"redis://127.0.0.1:{free_port()}"})
    assert (result.returncode, list(tmp_path.iterdir())) == (1, [])
    assert "set both broker_url (Redis) and database_url" in result.stderr


@pytest.mark.parametrize(
    ("command", "folder", "cause"),
    [("worker", "shared", "give every worker the same send_to"), ("listener", "own", "lacks this ledger's exams")],
)
def test_a_process_that_would_strand_exams_does_not_start(tmp_path, postgres, command, folder, cause):
    url = postgres.new_database()
    with open_pipeline(Settings(data_dir=tmp_path / "shared", database_url=url, min_free_megabytes=1)) as pipeline:
        pipeline.send_to(f"dicom://PACS@127.0.0.1:{free_port()}")
        pipeline.receive(photograph())
    env = {"ROP_DATABASE_URL": url, "ROP_BROKER_URL": f"redis://127.0.0.1:{free_port()}"}
    result = rop(command, "--data-dir", tmp_path / folder, env=env)
    (line,) = result.stderr.splitlines()
    assert cause in line
