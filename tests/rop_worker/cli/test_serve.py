"""The service as a process, between DCMTK and Orthanc, with a fake grader."""

import socket
import subprocess
import sys

import psutil
import pytest

from harness.fake_grader import Shows
from harness.service import Service, rop
from harness.tools import free_port, run, wait_for
from tests.support.pipeline import photograph


def saved(folder, *datasets):
    paths = [folder / f"{dataset.SOPInstanceUID}.dcm" for dataset in datasets]
    for dataset, path in zip(datasets, paths, strict=True):
        dataset.save_as(path)
    return paths


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_an_exam_survives_a_kill_and_reaches_a_pacs_that_was_down(tmp_path, orthanc):
    orthanc.stop()
    brief = {"quiet_seconds": 3, "hold_seconds": 1, "max_retry_seconds": 1}
    with Service(tmp_path, "--send-to", orthanc.url, fake_grader=True, **brief) as service:
        run("echoscu", "-aec", "ROP", "127.0.0.1", service.port)
        children = psutil.Process(service.process.pid).children()
        service.send(*saved(tmp_path, photograph("R", Shows.STAGE_THREE), photograph("L")))
        service.kill()
        wait_for(lambda: all(map(has_ended, children)), what="the grading child to follow its parent")

        service.start()
        wait_for(lambda: service.metric("rop_deliveries_total", outcome="retry"), 60)
        table = rop("status", "--data-dir", service.data_dir).stdout
        assert all(word in table for word in ("SECRET-42", "delivering", "urgent", "PDF and SR pending", "connect"))
        assert service.get("/healthz").text == service.get("/readyz").text == "ok\n"

        orthanc.start()
        assert sorted(dataset.Modality for dataset in orthanc.wait_for_datasets(2)) == ["DOC", "SR"]
        wait_for(lambda: service.metric("rop_undelivered") == 0)
        assert "secret" not in (service.log + service.get("/metrics").text).lower()
        assert [path for path in service.data_dir.rglob("*") if path.stat().st_mode & 0o077] == []


def test_sigterm_finishes_the_images_in_hand_and_with_no_destination_the_report_stays(tmp_path):
    with Service(tmp_path, fake_grader=True) as service:
        assert f"reports stay in {service.data_dir / 'reports'}" in service.log
        service.send(*saved(tmp_path, photograph("R", Shows.SLOW)))
        wait_for(lambda: service.metric("rop_exams", state="grading") or service.metric("rop_frames_total"))
        assert service.stop() == 0
    assert "Traceback" not in service.log
    with Service(tmp_path, fake_grader=True) as service:
        wait_for(lambda: service.metric("rop_exams", state="reported"))
        assert service.metric("rop_frames_total") == 0
        (exam,) = service.status()["exams"]
    assert [str(path) for path in service.data_dir.glob("reports/*/*.pdf")] == [exam["report"]]
    assert "Traceback" not in service.log


@pytest.mark.parametrize(
    ("options", "env", "cause"),
    [
        (["--port", "BUSY"], {}, "cannot listen for DICOM"),
        (["--http-port", "BUSY"], {}, "cannot serve HTTP"),
        (["--send-to", "pacs"], {}, "--send-to: write a destination as dicom://"),
        (["--config", "missing.toml"], {}, "cannot read the settings in missing.toml"),
        (["--data-dir", __file__], {}, "as the data folder"),
        ([], {"ROP_QUIET": "5"}, "unknown setting ROP_QUIET"),
    ],
)
def test_a_start_that_fails_prints_one_line(tmp_path, options, env, cause):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        options = [busy.getsockname()[1] if option == "BUSY" else option for option in options]
        usual = ["--data-dir", tmp_path, "--port", free_port(), "--http-port", free_port()]
        result = rop("serve", *usual, *options, env=env)
    (line,) = (result.stdout + result.stderr).splitlines()
    assert result.returncode == 1
    assert cause in line


def test_status_makes_no_ledger_in_a_mistyped_folder(tmp_path):
    result = rop("status", "--data-dir", tmp_path)
    assert (result.returncode, list(tmp_path.iterdir())) == (1, [])
    assert "there is no ledger" in result.stderr


def test_neither_the_command_nor_the_service_imports_torch():
    code = "import sys, rop_worker.cli, rop_worker.pipeline.runtime.service; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
