"""python -m benchmarks.faults.recovery: from the death of the only worker, in mid-exam, to the report in the PACS.

It runs the real model on the demo's ten drawn images, with the product's own lease.
"""

import sys
import tempfile
import time
from pathlib import Path

from benchmarks.faults.pacs import Pacs
from benchmarks.faults.site import MODES, running
from harness.tools import wait_for
from rop_worker.demo.exam import draw_exam

_TARGET_SECONDS = 120


def seconds_to_report(mode: str, folder: Path, images: list[Path]) -> float:
    with (
        Pacs() as pacs,
        running(mode, folder, roles=["both"], listeners=1, module="rop_worker", env={}, send_to=pacs.url) as site,
    ):
        site.listeners[0].send(*images)
        wait_for(site.is_grading, 60, "grading to begin")
        site.workers[0].kill()
        killed = time.monotonic()
        assert not pacs.held
        wait_for(lambda: len(pacs.held) == 2, 600, "the report")
        assert [len(each.images) for each in pacs.held if each.modality == "SR"] == [len(images)]
        return time.monotonic() - killed


def main() -> int:
    slowest = 0.0
    with tempfile.TemporaryDirectory() as scratch:
        images = [image.path for image in draw_exam(Path(scratch))]
        for mode in MODES:
            seconds = seconds_to_report(mode, Path(tempfile.mkdtemp(dir=scratch)), images)
            print(f"{mode}: reported {seconds:.0f} s after the worker was killed")
            slowest = max(slowest, seconds)
    return 0 if slowest < _TARGET_SECONDS else 1


if __name__ == "__main__":
    sys.exit(main())
