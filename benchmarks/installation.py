"""The service as the benchmarks of whole exams run it: with the real model, and Orthanc as the PACS."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import httpx
import psutil

from tests.support.orthanc import Orthanc
from tests.support.postgres import Postgres
from tests.support.redis import Redis
from tests.support.service import Service

_PATIENCE_SECONDS = 900


class Pacs(Orthanc):
    """With Orthanc's default syncing."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder / "orthanc", SyncStorageArea=True)
        self._expected = 0

    def wait_for_reports(self, count: int, pause: float = 0.05, meanwhile: Callable[[], object] = lambda: None) -> None:
        """Until it has the PDF and the SR of this many more."""
        self._expected += 2 * count
        deadline = time.monotonic() + _PATIENCE_SECONDS
        once = {"Connection": "close"}  # Orthanc may drop a kept connection just as it is used.
        with httpx.Client(base_url=self.http_url, headers=once, trust_env=False, **self.client_options) as client:
            while (held := client.get("/statistics").json()["CountInstances"]) < self._expected:
                if time.monotonic() > deadline:
                    raise TimeoutError(f"Orthanc has {held} of {self._expected} objects")
                meanwhile()
                time.sleep(pause)
        if held > self._expected:
            raise RuntimeError("an exam was reported twice")


def serve(folder: Path, pacs: Pacs, quiet_seconds: float) -> Service:
    folder.mkdir()
    return Service(folder, send_to=pacs.url, quiet_seconds=quiet_seconds)


@contextmanager
def scaled_out(folder: Path, pacs: Pacs, cores: Sequence[set[int]]) -> Iterator[tuple[Service, list[Service]]]:
    """A listener with no quiet period, and a worker on each set of cores, with Redis and PostgreSQL."""
    with Postgres() as postgres, Redis() as redis, ExitStack() as stack:
        shared = {"database_url": postgres.url, "broker_url": redis.url, "send_to": pacs.url, "quiet_seconds": 0}
        service = partial(Service, folder, **shared)
        listener, workers = service(command="listener"), [service(command="worker") for _ in cores]
        ours = os.sched_getaffinity(0)
        for each, allowed in zip((listener, *workers), (ours, *cores), strict=True):
            os.sched_setaffinity(0, allowed)  # A new process inherits it.
            each.launch()
            os.sched_setaffinity(0, ours)
            stack.callback(each.kill)
        for each in (listener, *workers):
            each.wait_until_ready()
        yield listener, workers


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
