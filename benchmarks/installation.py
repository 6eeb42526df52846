"""What the benchmarks run: commands and services with the real model, exams of real photographs, and Orthanc."""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import numpy as np
import psutil

from harness.cut_views import cut_all_round
from harness.data import REPOSITORY
from harness.real_exam import twelve_photographs, write_exam
from harness.servers.orthanc import Orthanc
from harness.service import Service

_numbers = itertools.count()
_photographs = cache(twelve_photographs)


class Visit(NamedTuple):
    patient_id: str
    files: list[Path]


def new_visit(folder: Path, images: int, *, is_of_today: bool = False) -> Visit:
    """A new infant's exam, on a day of its own or else today, when fifteen infants in a row have different eyes.

    An eye's views are cut from one photograph, so they make a montage.
    """
    number = next(_numbers)
    views = []
    fold = number // 3 % 5 if is_of_today else 0
    days_ago = 0 if is_of_today else number
    for side, (_, rgb) in zip("RL", _photographs("neo", fold)[number % 3 : 6 : 3], strict=True):  # Two healthy eyes.
        cuts = cut_all_round(rgb, images // 2, np.random.default_rng(number))  # No two exams share a picture.
        views += [(side, cut.photograph(rgb)) for cut in cuts]
    fields = {"patient_id": f"P{number}", "acquired_at": datetime.now() - timedelta(days=days_ago)}
    return Visit(f"P{number}", [*write_exam(views, Path(tempfile.mkdtemp(dir=folder)), **fields).values()])


def command(*arguments: object, checkout: Path = REPOSITORY, folder: Path | None = None, **settings: object) -> None:
    """Run a checkout's `rop` to its end. It must succeed."""
    variables = {f"ROP_{name.upper()}": str(value) for name, value in settings.items()}
    subprocess.run(
        [sys.executable, "-m", "rop_worker", *map(str, arguments)],
        cwd=folder or checkout,
        env=os.environ | variables | {"PYTHONPATH": str(checkout)},
        input=b"a long enough password\n",
        stdout=subprocess.DEVNULL,
        check=True,
    )


def command_on(service: Service, *arguments: object) -> None:
    """Run a command with a service's settings and release."""
    settings = {name.removeprefix("ROP_"): value for name, value in service.env.items()}
    command(*arguments, checkout=service.checkout, data_dir=service.data_dir, **settings)


class Pacs(Orthanc):
    """With Orthanc's default syncing."""

    def __init__(self, folder: Path, **settings: Any) -> None:
        super().__init__(Path(tempfile.mkdtemp(dir=folder)), SyncStorageArea=True, **settings)

    def wait_for_report(self, visit: Visit) -> None:
        """Until it has the PDF and the SR."""
        query = {"Level": "Instance", "Query": {"PatientID": visit.patient_id}}
        deadline = time.monotonic() + 120
        once = {"Connection": "close"}  # Orthanc may drop a kept connection just as it is used.
        with httpx.Client(base_url=self.http_url, headers=once, trust_env=False, **self.client_options) as client:
            while len(client.post("/tools/find", json=query).json()) < 2:
                if time.monotonic() > deadline:
                    raise TimeoutError("no report reached Orthanc")
                time.sleep(0.025)


def service_in(folder: Path, checkout: Path = REPOSITORY, **settings: Any) -> Service:
    """A `rop serve` with a data folder of its own."""
    service = Service(Path(tempfile.mkdtemp(dir=folder)), **{"quiet_seconds": 0} | settings)
    service.checkout = checkout
    return service


@contextmanager
def started(*services: Service) -> Iterator[None]:
    with ExitStack() as stack:
        for service in services:
            service.launch()
            stack.callback(service.kill)
        for service in services:
            service.wait_until_ready()
        yield


def processes(service: Service) -> list[psutil.Process]:
    parent = psutil.Process(service.process.pid)
    return [parent, *parent.children(recursive=True)]


def resident_mb(family: Sequence[psutil.Process]) -> float:
    """A library that two of them share counts twice."""
    return sum(process.memory_info().rss for process in family) / 1e6


def peak_mb(service: Service) -> float:
    """The sum of each process's highest resident memory so far."""
    statuses = (Path(f"/proc/{process.pid}/status").read_text() for process in processes(service))
    return sum(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses) * 1024 / 1e6
