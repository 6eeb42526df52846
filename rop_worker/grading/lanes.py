"""Threads that each grade one frame, and share the processor's cores between them."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, ParamSpec, TypeVar

import cv2
import torch

P = ParamSpec("P")
R = TypeVar("R")

_MOST_THREADS = 8  # For one frame; its products are too small for more.


class Lanes:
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
        """Give torch, on this lane alone, its share of the cores as things stand."""
        busy = min(max(1, sum(not future.done() for future in self._unfinished.copy())), self._count)
        share = min(max(1, self._cores // busy), _MOST_THREADS)
        if share != torch.get_num_threads():
            torch.set_num_threads(share)
