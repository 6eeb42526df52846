"""What each process loads. The time and memory that it takes to start follow from that."""

import gc
import subprocess
import sys

import pytest

from rop_worker.processes.startup import loading

STATUS = """
from rop_worker.cli import app
app(["status", "--help"], standalone_mode=False)
from rop_worker.config.settings import load_settings
load_settings(send_to="dicom://PACS@127.0.0.1:104", allowed_callers="CAMERA")
import rop_worker.monitoring.status
"""
EXTRAS = {"libarchive", "matplotlib", "sklearn", "statsmodels", "tensorboard", "pytest", "psutil", "playwright"}


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        (STATUS, {"numpy", "pydicom", "rop_worker.cli.research.data"}),
        ("import rop_worker.cli.research.grade, rop_worker.pipeline.grade.pool", {"numpy", "pydicom", "sqlalchemy"}),
        ("import rop_worker.cli.service.running, rop_worker.pipeline.runtime.service", {"cv2", "scipy", "torch"}),
        ("import rop_worker.pipeline.grade.frame_process", {"skimage", "torch", "sqlalchemy"}),
        ("import rop_worker.grading.inference.with_onnx, rop_worker.grading.inference.remote", {"cv2", "scipy"}),
        ("import rop_worker.web.server, rop_worker.local.exams", {"scipy"}),
        ("import rop_worker.demo.run, rop_worker.web.server, rop_worker.pipeline.issue.task", EXTRAS),
    ],
    ids=[
        "status",
        "grade, before its child starts",
        "listener",
        "frame process",
        "network process",
        "before the first map",
        "demo and web pages",
    ],
)
def test_a_process_does_not_load_what_it_does_not_use(code, unwanted):
    command = [sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"]
    loaded = set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())
    assert "rop_worker" in loaded
    assert not loaded & unwanted


def test_garbage_is_collected_again_after_loading_fails():
    with pytest.raises(ImportError), loading():
        assert not gc.isenabled()
        raise ImportError
    assert gc.isenabled()
