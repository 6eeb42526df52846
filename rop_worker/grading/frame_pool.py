"""Threads that each grade one frame, share the processor's cores, and hand their results back in order."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import cv2
import torch

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")

_MOST_THREADS = 8  # For one frame; its products are too small for more.


class FramePool:
    """Frames side by side use cores better than threads within one frame do, so those get only the cores left over."""

    def __init__(self, count: int, cores: int) -> None:
        self._count, self._cores = count, cores
        self._pool = ThreadPoolExecutor(count, "grading")
        self._unfinished: set[Future[Any]] = set()
        cv2.setNumThreads(1)  # Its threads would fight torch's for the same cores.

    def submit(self, work: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> Future[R]:
        future = self._pool.submit(work, *args, **kwargs)
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        return future

    def take_cores(self) -> None:
        """Give torch, on this thread alone, its share of the cores as things stand."""
        busy = min(max(1, sum(not future.done() for future in self._unfinished.copy())), self._count)
        share = min(max(1, self._cores // busy), _MOST_THREADS)
        if share != torch.get_num_threads():
            torch.set_num_threads(share)


def in_order(
    start: Callable[[T], Future[R]], items: Iterable[T], in_flight: int, share: Callable[[T], float] = lambda _: 0
) -> Iterator[R]:
    """A failure, even of `items`, comes in its turn.

    No item is taken while `in_flight` are unanswered, or while their shares of some budget add up to 1.
    """
    source = iter(items)
    running: deque[tuple[Future[R], float]] = deque()
    failure = None
    try:
        while True:
            while running and (running[0][0].done() or len(running) >= in_flight or sum(s for _, s in running) >= 1):
                yield running.popleft()[0].result()
            try:
                item = next(source)
            except StopIteration:
                break
            except Exception as error:  # noqa: BLE001 - raised below, after the results that came before it
                failure = error
                break
            running.append((start(item), share(item)))
            del item  # Or it would stay in memory while the next is made.
        while running:
            yield running.popleft()[0].result()
        if failure:
            raise failure
    finally:
        wait([future for future, _ in running if not future.cancel()])


def usable_cores(root: Path = Path("/")) -> int:
    """Those it may be scheduled on, or fewer under a container's CPU quota or, as with `nproc`, OMP_NUM_THREADS."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return min(
        [
            allowed,
            int(asked) if asked.isdecimal() and int(asked) else allowed,
            *(math.ceil(quota) for quota in _quotas(root)),
        ]
    )


def _quotas(root: Path) -> Iterator[float]:
    """In cores, of the process's control group and of each above it, in either version of control groups."""
    groups = root / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else []:
        _, controllers, name = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        group = Path(name.lstrip("/"))
        for level in (group, *group.parents):  # A container sees its own group at the top, whatever its name.
            folder = root / "sys/fs/cgroup" / controllers / level
            with suppress(OSError):
                quota, period = " ".join((folder / file).read_text() for file in files).split()
                if quota not in ("max", "-1"):
                    yield int(quota) / int(period)
