"""A twelve-image exam from its end to Orthanc, with the real model. Run `python -m benchmarks.exam`."""

import csv
import statistics
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil
from pydicom.uid import generate_uid

from dicom_node import ophthalmic_photograph
from rop_worker.grading.photographs import read_photograph
from tests.support.data import data_path
from tests.support.orthanc import Orthanc
from tests.support.service import Service

RUNS = 3
QUIET_SECONDS = 1.0


def write_exam(camera: str, run: int, folder: Path) -> list[Path]:
    """Six normal photographs as one eye and six with a ridge as the other; each run takes another fold."""
    with data_path("hvdropdb", "manifest.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if (row["camera"], row["fold"]) == (camera, str(run))]
    eyes = {"R": [row for row in rows if row["rop"] == "no"], "L": [row for row in rows if row["ridge"]]}
    study, paths = generate_uid(), []
    for side, views in eyes.items():
        for row in views[:6]:
            rgb = read_photograph(data_path("hvdropdb", row["image"]))
            paths.append(folder / f"{len(paths)}.dcm")
            ophthalmic_photograph(rgb, laterality=side, patient_id=study[-12:], study_uid=study).save_as(paths[-1])
    assert len(paths) == 12
    return paths


def watch_memory(pid: int, samples: list[int], stop: threading.Event) -> None:
    while not stop.wait(1):
        with suppress(psutil.NoSuchProcess):
            service = psutil.Process(pid)
            samples.append(sum(process.memory_info().rss for process in (service, *service.children(recursive=True))))


def main(folder: Path) -> None:
    memory: list[int] = []
    stop = threading.Event()
    with (
        Orthanc(folder / "orthanc") as pacs,
        Service(folder, "--send-to", pacs.url, quiet_seconds=QUIET_SECONDS) as service,
    ):
        threading.Thread(target=watch_memory, args=(service.process.pid, memory, stop), daemon=True).start()
        stored = 0
        for camera in ("retcam", "neo"):
            seconds = []
            for run in range(RUNS):
                service.send(*write_exam(camera, run, folder))
                ended = time.monotonic() + QUIET_SECONDS
                stored += 2
                while pacs.request("GET", "/statistics").json()["CountInstances"] < stored:
                    if time.monotonic() > ended + 120:
                        raise TimeoutError("no report within two minutes")
                    time.sleep(0.2)
                seconds.append(time.monotonic() - ended)
            print(f"{camera}: median {statistics.median(seconds):.1f} s, {min(seconds):.1f} to {max(seconds):.1f}")
        stop.set()
        for step in ("grade", "render", "deliver"):
            total, count = (service.metric(f"rop_step_seconds_{part}", step=step) for part in ("sum", "count"))
            print(f"{step}: mean {total / count:.1f} s")
    print(f"peak resident memory of all the service's processes: {max(memory) / 1e6:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
