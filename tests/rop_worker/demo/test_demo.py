"""`rop demo` as a user runs it, with the shipped model."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from PIL import Image
from pypdf import PdfReader
from rich.console import Console

from dicom_node import ophthalmic_photograph
from harness.findings import L, R, exactly, lasered, report_of, ridge
from reports import result_of
from rop_clinical import Laterality, Sign
from rop_worker.demo.phantom import Eye, photograph
from rop_worker.demo.result import describe


@contextmanager
def demo(folder, *arguments, **environment):
    """Runs it in `folder`, and afterwards checks that it left no temporary files."""
    scratch = folder / "scratch"
    scratch.mkdir()
    with subprocess.Popen(
        [sys.executable, "-m", "rop_worker", "demo", *map(str, arguments)],
        cwd=folder,
        env=os.environ | {"TMPDIR": str(scratch), "COLUMNS": "200"} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.terminate()
    assert not list(scratch.glob("rop-demo-*"))


def run(folder, *arguments, **environment):
    with demo(folder, *arguments, **environment) as process:
        output, errors = process.communicate(timeout=300)
    return process.returncode, output, errors


def reports(output):
    return [Path(path) for path in re.findall(r"^Report: (.*)$", output, re.MULTILINE)]


def text_of(pdf):
    return " ".join(" ".join(page.extract_text() for page in PdfReader(pdf).pages).split())


def test_the_synthetic_exam_comes_back_with_the_ridge_in_its_eye_whatever_the_machine_is_set_up_for(tmp_path):
    site = tmp_path / "site"
    status, output, errors = run(
        tmp_path, ROP_DATA_DIR=str(site), ROP_CONFIG=str(site / "rop.toml"), ROP_DATABASE_URL="the site's ledger"
    )
    assert status == 0, errors
    assert "Patient SYNTHETIC: REVIEW" in output
    assert "Right eye: stage 2 ROP" in output
    assert "Left eye:" not in output
    assert re.search(r"Images graded +5 of 5 +5 of 5", output)
    [report] = reports(output)
    assert list((tmp_path / "rop-demo").iterdir()) == [report]
    assert "SYNTHETIC" in text_of(report)
    assert not site.exists()


def test_the_summary_names_treatment_and_aggressive_rop_in_their_eyes(capsys):
    images = [lasered("a", R), ridge("b", L, aggressive=exactly(Sign.PRESENT), laser=exactly(Sign.ABSENT))]
    Console(width=120).print(describe("1", result_of(report_of(images))))
    rows = [re.split(r"  +", line.strip()) for line in capsys.readouterr().out.splitlines()]
    assert ["Stage", "Undetermined", "Stage 2"] in rows
    assert ["Zone", "Not assessed", "Zone II"] in rows
    assert ["Aggressive ROP", "Not assessed", "Present"] in rows
    assert ["Laser scars", "Present", "Not seen"] in rows
    assert ["ROP probability", "0.02", "0.97"] in rows


def test_a_folder_gives_a_report_for_each_exam_and_accounts_for_every_file(tmp_path):
    folder = tmp_path / "my [bold]photos"
    folder.mkdir()
    rgb = photograph(Eye(Laterality.RIGHT)).rgb
    Image.fromarray(rgb).save(folder / "baby_OD_1.tif", save_all=True, append_images=[Image.fromarray(rgb[::-1])])
    (folder / "baby_OS_1.jpg").write_bytes(b"cut short")
    (folder / "damaged.dcm").write_bytes(b"cut short")
    for name in ("other", "clips"):
        (folder / name).mkdir()
    (folder / "clips" / "1.mp4").write_bytes(b"\0\0\0\x18ftypmp42" + bytes(99))
    ophthalmic_photograph(rgb, laterality="R", patient_id="[red]7\x1b").save_as(folder / "other" / "1.dcm")

    status, output, errors = run(tmp_path, folder)
    assert status == 0, errors
    assert "synthetic" not in output.lower().replace(str(tmp_path).lower(), "")
    assert "baby_OD_1.tif (right eye)" in output
    assert re.search(r"Images graded +2 of 2 +0 of 1 +0 of 1", output)
    assert "damaged.dcm: Refused, as it is empty or damaged" in output
    assert "1.mp4: Refused, as video is not imported" in output
    assert "Patient DEMO: " in output
    assert "Patient [red]7?: " in output
    assert sorted("DEMO" in text_of(report) for report in reports(output)) == [False, True]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_demo_leaves_no_process(tmp_path, number):
    with demo(tmp_path) as process:
        assert any(line.startswith("Sending") for line in process.stdout)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(number)
        _, errors = process.communicate(timeout=60)
    assert process.returncode == 130
    assert "Traceback" not in errors
    assert children
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in psutil.wait_procs(children, timeout=5)[1])


def test_a_service_that_cannot_start_is_explained_in_one_line(tmp_path):
    status, _, errors = run(tmp_path, ROP_THREADS="none")
    assert status == 1
    assert re.fullmatch(r"rop: the service stopped: ROP_THREADS: .*\n", errors)


@pytest.mark.parametrize("name", ["missing", "empty"])
def test_a_folder_without_photographs_is_named_in_one_line(tmp_path, name):
    (tmp_path / "empty").mkdir()
    status, output, errors = run(tmp_path, name)
    assert (status, output) == (1, "")
    assert re.fullmatch(rf"rop: .*{name}.*\n", errors)
    assert not (tmp_path / "rop-demo").exists()
