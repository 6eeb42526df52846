"""`rop serve` with a pool of frame processes and several report processes."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import psutil
import pytest

from harness.fake_grader import Shows
from harness.real_exam import twelve_photographs, write_exam
from harness.service import Service
from harness.tools import wait_for
from rop_worker.config.settings import Settings
from rop_worker.config.site import Site
from rop_worker.pipeline.issue.process import ReportProcess
from tests.support.pipeline import open_pipeline, photograph


def saved_exam(folder, number, shows):
    files = []
    for side in "RL":
        files.append(folder / f"{number}{side}.dcm")
        photograph(side, shows, patient_id=f"P{number}", study_uid=f"2.25.{number}").save_as(files[-1])
    return files


def test_exams_side_by_side_are_each_reported_once_even_after_every_child_is_killed(tmp_path):
    shown = [Shows.STAGE_THREE, Shows.RIDGE] * 4
    with Service(tmp_path, fake_grader=True, quiet_seconds=2, threads=4) as service:
        exams = [saved_exam(tmp_path, number + 1, shows) for number, shows in enumerate(shown)]
        with ThreadPoolExecutor(3) as senders:
            list(senders.map(lambda files: service.send(*files), exams[:6]))
        wait_for(lambda: service.metric("rop_reports_total") == 6, 60)
        children = [each for each in psutil.Process(service.process.pid).children() if "spawn" in str(each.cmdline())]
        assert len(children) == 1 + 4 + 2  # The networks', the frames' and the reports'.
        for child in children:
            child.kill()
        for files in exams[6:]:
            service.send(*files)
        wait_for(lambda: service.metric("rop_reports_total") == 8, 120)
        found = {exam["patient_id"]: (exam["priority"], exam["revision"]) for exam in service.status()["exams"]}
        assert found == {f"P{number}": ("urgent" if number % 2 else "review", 1) for number in range(1, 9)}
        assert service.metric("rop_step_seconds_count", step="render") == 8
        assert service.metric("rop_exam_seconds_count", until="issued") == 8
        assert service.stop() == 0
    assert service.log.count("revision 1 issued") == 8


def test_frames_that_wait_for_the_gpu_share_a_batch_and_the_metrics_show_it(tmp_path):
    service = Service(tmp_path, threads=2)
    service.module = "harness.stand_in_gpu"
    files, photographs = [], twelve_photographs()
    for number in range(3):
        (folder := tmp_path / str(number)).mkdir()
        files += write_exam(
            photographs[number::6], folder, acquired_at=datetime.now() - timedelta(days=number)
        ).values()
    with service:

        def batches():
            return service.metric("rop_gpu_batch_size_count"), service.metric("rop_gpu_batch_size_sum")

        count, frames = batches()
        service.send(*files)
        wait_for(lambda: service.metric("rop_frames_total") == 6, 60)
        looks = batches()[1] - frames
        assert looks in range(6, 25, 3)  # A borderline frame is looked at three more times.
        assert batches()[0] - count < looks
        assert service.metric("rop_gpu_busy_seconds_total") >= 0.5 * batches()[0]
        assert service.metric("rop_gpu_memory_bytes") == 2**20


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_report_process_that_dies_or_hangs_is_replaced(tmp_path, pool, number):
    settings = Settings(data_dir=tmp_path, quiet_seconds=0, min_free_megabytes=1, task_timeout_seconds=3)
    issued = []
    with open_pipeline(settings, pool) as pipeline:
        pipeline.receive(photograph("R", Shows.STAGE_THREE))
        exam_id = pipeline.exam()["id"]
        assert pipeline.grader()(exam_id)
        process = ReportProcess(settings, {"": Site.from_settings(settings)}, issued.append)
        try:
            process.wait_until_ready()
            os.kill(process._child._process.pid, number)
            assert process(exam_id) or process(exam_id)
            assert not process(exam_id)
        finally:
            process.close()
        assert [each.outcome for each in issued] == [pipeline.exam()["priority"]] == ["urgent"]
