"""Images a second over one association: the listener, Orthanc and storescp. Run `python -m benchmarks.receiving`.

storescu sends the same files to each in turn, as exams of twelve real photographs under new UIDs. The time is
storescu's, from its start to its exit. The listener runs with its spool and SQLite ledger, and nothing grades.
Orthanc has its default syncing; storescp neither syncs nor keeps an index. Set TMPDIR to choose the disk.
"""

import csv
import logging
import multiprocessing
import os
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
from numpy.typing import NDArray
from PIL import Image
from pydicom.uid import generate_uid

from dicom_node import Listener, ophthalmic_photograph
from rop_worker.config.settings import Settings
from rop_worker.ledger import open_ledger
from rop_worker.ledger.spool import Spool
from rop_worker.monitoring.metrics import Metrics
from rop_worker.pipeline.receive.intake import Intake
from tests.support.data import data_path
from tests.support.orthanc import Orthanc
from tests.support.tools import free_port, is_listening, require, run, wait_for

EXAM = 12
IMAGES = {(640, 480): 48, (1600, 1200): 24}  # In each association.
# DCMTK, which Orthanc is built on, leaves Nagle's algorithm on unless told otherwise, and asks for PDUs of 16 KiB.
SETUPS = {"default": ({}, 16_384), "tuned": ({"TCP_NODELAY": "1"}, 131_072)}


@dataclass
class Receiver:
    port: int
    process: psutil.Process
    storage: Path

    def cpu_seconds(self) -> float:
        return sum(self.process.cpu_times()[:2])

    def stored(self) -> int:
        return sum(path.is_file() for path in self.storage.rglob("*"))


@dataclass
class Measurement:
    """One receiver at one size, with a value for each run."""

    images_per_second: list[float] = field(default_factory=list)
    cpu_ms_per_image: list[float] = field(default_factory=list)
    resident_mb: list[float] = field(default_factory=list)


def listen(folder: Path, port: int) -> None:
    logging.basicConfig(filename=folder.with_suffix(".log"), level=logging.INFO)
    settings, spool = Settings(data_dir=folder), Spool(folder)
    spool.prepare()
    with open_ledger(settings, upgrade=True) as ledger:
        intake = Intake(settings, ledger, spool, Metrics(ledger, spool))
        with Listener(intake.on_store, on_close=intake.on_close, scratch_folder=spool.drafts, port=port):
            intake.renew_holds_until(threading.Event())


@contextmanager
def receivers(folder: Path, pdu: int) -> Iterator[dict[str, Receiver]]:
    with ExitStack() as stack:
        ours, theirs, files = free_port(), free_port(), folder / "storescp"
        files.mkdir(parents=True)
        listener = multiprocessing.get_context("spawn").Process(target=listen, args=(folder / "rop", ours))
        listener.start()
        stack.callback(listener.join)
        stack.callback(listener.kill)
        command = [require("storescp"), "-pdu", str(pdu), "-od", str(files), str(theirs)]
        storescp = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
        stack.callback(storescp.kill)
        options = {"SyncStorageArea": True, "MaximumPduLength": pdu, "StorageDirectory": str(folder / "files")}
        orthanc = stack.enter_context(Orthanc(folder / "orthanc", **options))
        wait_for(lambda: is_listening(ours) and is_listening(theirs), 60, "the receivers to start")
        yield {
            "rop-worker": Receiver(ours, psutil.Process(listener.pid), folder / "rop" / "exams"),
            "Orthanc": Receiver(orthanc.port, psutil.Process(orthanc._process.pid), folder / "files"),
            "storescp": Receiver(theirs, psutil.Process(storescp.pid), files),
        }


def photographs(size: tuple[int, int]) -> list[NDArray[np.uint8]]:
    with data_path("hvdropdb", "manifest.csv").open() as file:
        names = [row["image"] for row in csv.DictReader(file) if row["camera"] == "retcam"][:EXAM]
    return [np.asarray(Image.open(data_path("hvdropdb", name)).convert("RGB").resize(size)) for name in names]


def write_exams(pictures: list[NDArray[np.uint8]], images: int, folder: Path) -> list[Path]:
    files: list[Path] = []
    for _ in range(images // EXAM):
        study = generate_uid()
        for number, rgb in enumerate(pictures):
            files.append(folder / f"{len(files)}.dcm")
            side = "R" if number < EXAM / 2 else "L"
            ophthalmic_photograph(rgb, laterality=side, patient_id=study[-12:], study_uid=study).save_as(files[-1])
    return files


def send(files: list[Path], receiver: Receiver, into: Measurement) -> None:
    os.sync()  # Nobody pays for what another left unwritten.
    stored, cpu, started = receiver.stored(), receiver.cpu_seconds(), time.perf_counter()
    run("storescu", "-R", "127.0.0.1", receiver.port, *files)
    into.images_per_second.append(len(files) / (time.perf_counter() - started))
    into.cpu_ms_per_image.append(1000 * (receiver.cpu_seconds() - cpu) / len(files))
    into.resident_mb.append(receiver.process.memory_info().rss / 1e6)
    assert receiver.stored() == stored + len(files)


def measure(runs: int = 5, setups: tuple[str, ...] = tuple(SETUPS)) -> dict[tuple[str, str], dict[str, Measurement]]:
    """By setup and size, then by receiver. A setup applies to the sender and to both peers."""
    results: dict[tuple[str, str], dict[str, Measurement]] = {}
    pictures = {size: photographs(size) for size in IMAGES}
    for setup in setups:
        variables, pdu = SETUPS[setup]
        inherited = {name: value for name, value in os.environ.items() if name != "TCP_NODELAY"}
        with (
            patch.dict(os.environ, inherited | variables, clear=True),
            tempfile.TemporaryDirectory() as scratch,
            receivers(Path(scratch), pdu) as running,
        ):
            for (width, height), images in IMAGES.items():
                row = results[setup, f"{width}x{height}"] = {name: Measurement() for name in running}
                warm_up = write_exams(pictures[width, height][:3], EXAM, Path(scratch))
                for receiver in running.values():
                    send(warm_up, receiver, Measurement())
                order = list(running)
                for _ in range(runs):
                    files = write_exams(pictures[width, height], images, Path(scratch))
                    for name in order:
                        send(files, running[name], row[name])
                    order.append(order.pop(0))
    return results


def spread(values: list[float], digits: int = 0) -> str:
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def show(results: dict[tuple[str, str], dict[str, Measurement]]) -> None:
    print(f"{'Median (range)':32}{'Images a second':20}{'Times Orthanc':22}{'CPU ms an image':20}Resident MB")
    for (setup, size), row in results.items():
        for name, found in row.items():
            ratios = [a / b for a, b in zip(found.images_per_second, row["Orthanc"].images_per_second, strict=True)]
            print(
                f"{setup:9}{size:11}{name:12}{spread(found.images_per_second):20}{spread(ratios, 2):22}"
                f"{spread(found.cpu_ms_per_image, 1):20}{max(found.resident_mb):.0f}"
            )


if __name__ == "__main__":
    show(measure())
