"""One worker and two, each pinned to a core, clear a backlog that a listener has taken. On Redis and PostgreSQL."""

import os
import time
from functools import partial
from pathlib import Path

from benchmarks.installation import Pacs, new_visit, peak_mb, processes, started
from benchmarks.table import LARGE, SMALL, Table, seconds
from harness.servers.postgres import Postgres
from harness.servers.redis import Redis
from harness.service import Service

_SETTLE_SECONDS = 1.5  # For a worker to finish its bookkeeping, or for Redis to stop waiting on a paused one's behalf.


def measure(table: Table, folder: Path) -> None:
    with Pacs(folder) as pacs, Postgres() as postgres, Redis() as redis:
        shared = {"database_url": postgres.url, "broker_url": redis.url, "send_to": pacs.url, "quiet_seconds": 0}
        service = partial(Service, folder, threads=1, **shared)
        listener = service(command="listener")
        workers = [service(command="worker") for _ in range(2)]

        def exams_an_hour(working: int) -> float:
            time.sleep(_SETTLE_SECONDS)
            for parent in parents:
                parent.suspend()
            time.sleep(_SETTLE_SECONDS)
            backlog = [new_visit(folder, table.size(12, 2)) for _ in range(table.size(4, 1))]
            for visit in backlog:
                listener.send(*visit.files)
            for parent in parents[:working]:
                parent.resume()
            return 3600 * len(backlog) / seconds(lambda: [*map(pacs.wait_for_report, backlog)])

        with started(listener, *workers):
            parents = [processes(worker)[0] for worker in workers]
            for worker, core in zip(workers, sorted(os.sched_getaffinity(0)), strict=False):
                for process in processes(worker):
                    for thread in process.threads():
                        os.sched_setaffinity(thread.id, {core})
            table.row("Twelve-image exams (one worker; two)", exams_an_hour, {SMALL: 1, LARGE: 2}, "an hour", runs=1)
            for each in (listener, workers[0]):
                table.row(f"Peak memory of `rop {each.command}`", peak_mb, {SMALL: each}, "MB", runs=1)
