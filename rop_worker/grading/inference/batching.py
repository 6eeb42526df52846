"""Gathers what many threads ask of a GPU into batches of a few fixed sizes."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

import torch

from rop_worker.text.errors import UserError

log = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")

SIZES = (1, 2, 4, 8, 16)


class Batcher(Generic[T, R]):
    """Runs items in batches. It never waits for one to fill: when the GPU comes free, it takes all that are waiting.

    CUDA's libraries plan each new shape of input, which takes far longer than computing it, and they keep their plans
    by thread. So one thread runs every batch, and pads it to one of `SIZES`. `on_batch` is given the number of items
    in each batch and the seconds that it took.
    """

    def __init__(self, run: Callable[[Sequence[T]], Sequence[R]], on_batch: Callable[[int, float], None]) -> None:
        self.sizes = list(SIZES)  # Those that the GPU has memory for, as far as is known.
        self._run = run
        self._on_batch = on_batch
        self._waiting: deque[tuple[T, Future[R]]] = deque()
        self._runner = ThreadPoolExecutor(1, "batches")

    def warm_up(self, item: T) -> None:
        """Run a batch of each size, so that no exam waits for one to be planned."""
        for size in SIZES:
            if size in self.sizes:
                self._runner.submit(self._try_batch, [item] * size).result()

    def submit(self, item: T) -> Future[R]:
        """Queue an item for the next batch."""
        future: Future[R] = Future()
        future.set_running_or_notify_cancel()
        self._waiting.append((item, future))
        self._runner.submit(self._serve)
        return future

    def _serve(self) -> None:
        count = min(self.sizes[-1], len(self._waiting))
        taken = [self._waiting.popleft() for _ in range(count)]
        try:
            results = self._in_batches([item for item, _ in taken])
            for (_, future), result in zip(taken, results, strict=True):
                future.set_result(result)
        except Exception as error:  # noqa: BLE001 - raised in each thread that waits for this batch
            for _, future in taken:
                if not future.done():
                    future.set_exception(error)

    def _in_batches(self, items: list[T]) -> Iterator[R]:
        while items:
            batch = items[: self.sizes[-1]]
            began = time.perf_counter()
            results = self._try_batch(batch)
            if results is not None:
                self._on_batch(len(batch), time.perf_counter() - began)
                items = items[len(batch) :]
                yield from results

    def _try_batch(self, items: list[T]) -> Sequence[R] | None:
        """Return the items' results, or None if the GPU has no memory for their size of batch, which is given up."""
        size = min(size for size in self.sizes if size >= len(items))
        padding = [items[-1]] * (size - len(items))
        try:
            return self._run([*items, *padding])[: len(items)]
        except torch.OutOfMemoryError:
            if size == 1:
                raise UserError(
                    "the GPU has too little free memory to grade even one image; free some, or use device cpu"
                ) from None
            self.sizes = [smaller for smaller in self.sizes if smaller < size]
            log.warning("the GPU ran out of memory; batches now hold at most %d images", self.sizes[-1])
            return None
