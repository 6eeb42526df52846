"""Gathers what many threads ask of a GPU into batches."""

import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from threading import Lock, Semaphore
from typing import Generic, TypeVar

import torch

from rop_worker.errors import UserError

log = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")

_RUNNERS = 2  # Each has a CUDA stream, so one batch travels while the other is computed.


class Batcher(Generic[T, R]):
    """Nothing waits for a batch to fill: a runner that comes free takes whatever has gathered, up to `size`."""

    def __init__(self, run: Callable[[Sequence[T]], Sequence[R]], size: int, device: torch.device) -> None:
        self.size = size
        self._run, self._device = run, device
        self._waiting: deque[tuple[T, Future[R]]] = deque()
        self._taking, self._entering, self._free = Lock(), Lock(), Semaphore(_RUNNERS)
        self._runners = ThreadPoolExecutor(_RUNNERS, "batches")

    def submit(self, item: T) -> Future[R]:
        """Queue an item for the next batch."""
        future: Future[R] = Future()
        future.set_running_or_notify_cancel()
        self._waiting.append((item, future))
        self._runners.submit(self._serve)
        return future

    def _serve(self) -> None:
        with self._taking:
            taken = [self._waiting.popleft() for _ in range(min(self.size, len(self._waiting)))]
        if not taken:
            return
        try:
            _use_own_stream(self._device)
            results = self._in_parts([item for item, _ in taken])
            for (_, future), result in zip(taken, results, strict=True):
                future.set_result(result)
        except Exception as error:  # noqa: BLE001 - raised in each thread that waits for this batch
            for _, future in taken:
                if not future.done():
                    future.set_exception(error)

    def _in_parts(self, items: list[T]) -> Iterator[R]:
        alone = False
        while part := items[: self.size]:
            try:
                with self._turn(alone=alone):
                    results = self._run(part)
            except torch.OutOfMemoryError:  # The next try comes after this block, whose traceback holds the tensors.
                if alone and len(part) == 1:
                    raise UserError(
                        "the GPU has too little free memory to grade even one image; free some, or use device cpu"
                    ) from None
                self.size = min(self.size, max(1, len(part) // 2))
                alone = self.size == 1  # The other runner's batch may be what took the memory.
                log.warning("the GPU ran out of memory; batches now hold at most %d images", self.size)
            else:
                items = items[len(part) :]
                yield from results

    @contextmanager
    def _turn(self, *, alone: bool) -> Iterator[None]:
        places = _RUNNERS if alone else 1
        with self._entering:
            for _ in range(places):
                self._free.acquire()
        try:
            yield
        finally:
            self._free.release(places)


def _use_own_stream(device: torch.device) -> None:
    if device.type == "cuda" and torch.cuda.current_stream(device) == torch.cuda.default_stream(device):
        torch.cuda.set_stream(torch.cuda.Stream(device))
