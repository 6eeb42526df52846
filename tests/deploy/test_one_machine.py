"""The Compose trial and the systemd unit, as far as they can be run with no container engine and no systemd."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import httpx

from harness.data import REPOSITORY
from harness.servers.orthanc import Orthanc
from harness.service import Service
from harness.tools import free_port, run
from rop_worker.config.settings import Settings

COMPOSE, SYSTEMD = REPOSITORY / "deploy" / "compose", REPOSITORY / "deploy" / "systemd"


def services():
    result = run("docker-compose", "--file", COMPOSE / "compose.yaml", "--profile", "*", "config", "--format", "json")
    return json.loads(result.stdout)["services"]


def mounted(service):
    return {volume["target"]: Path(volume["source"]) for volume in service["volumes"] if volume["type"] == "bind"}


def test_the_trial_mounts_files_that_exist_and_opens_only_loopback():
    for service in services().values():
        assert all(source.is_file() for source in mounted(service).values())
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))


def test_the_trials_prometheus_loads_its_settings_and_the_alerts(tmp_path):
    for target, source in mounted(services()["prometheus"]).items():
        shutil.copy(source, tmp_path / Path(target).name)
    assert "1 rule files found" in run("promtool", "check", "config", tmp_path / "prometheus.yml").stdout


def test_the_trials_camera_gets_a_report_by_way_of_orthanc(tmp_path):
    trial = services()
    files = mounted(trial["orthanc"])
    settings = json.loads(files[trial["orthanc"]["command"][0]].read_text())
    service = Service(tmp_path, fake_grader=True, quiet_seconds=2)
    routing = {
        "DicomAet": settings["DicomAet"],
        "DicomModalities": {
            name: [ae, "127.0.0.1", service.port] for name, (ae, *_) in settings["DicomModalities"].items()
        },
        "LuaScripts": [str(files[script]) for script in settings["LuaScripts"]],
    }
    with Orthanc(tmp_path / "orthanc", **routing) as orthanc:
        for name, value in trial["rop"]["environment"].items():
            service.env[name] = value.replace("0.0.0.0", "127.0.0.1").replace(
                "orthanc:4242", f"127.0.0.1:{orthanc.port}"
            )
        web_port = service.env["ROP_WEB_PORT"] = str(free_port())
        with service:
            assert httpx.get(f"http://127.0.0.1:{web_port}/api/exams", trust_env=False).status_code == 401
            _, *health = trial["rop"]["healthcheck"]["test"]
            script = health[-1].replace(":9112", f":{service.http_port}")
            subprocess.run([sys.executable, "-c", script], env=os.environ | {"no_proxy": "*"}, check=True)
            camera = mounted(trial["camera"])[trial["camera"]["entrypoint"][1]]
            subprocess.run([sys.executable, camera, orthanc.host, str(orthanc.port)], check=True)
            modalities = [dataset.Modality for dataset in orthanc.wait_for_datasets(12)]
    assert modalities.count("OP") == 10
    assert "SR" in modalities


def test_systemd_accepts_the_unit(tmp_path):
    unit = (SYSTEMD / "rop-worker.service").read_text().replace("/opt/rop-worker/venv/bin/rop", sys.executable)
    (tmp_path / "rop-worker.service").write_text(unit)
    assert "rop-worker" not in run("systemd-analyze", "verify", tmp_path / "rop-worker.service").stdout


def test_the_units_settings_keep_the_data_where_it_may_write():
    settings = Settings(**tomllib.loads((SYSTEMD / "rop.toml").read_text()))
    assert (
        f"StateDirectory={settings.data_dir.relative_to('/var/lib')}\n" in (SYSTEMD / "rop-worker.service").read_text()
    )
