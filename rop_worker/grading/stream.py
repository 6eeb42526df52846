"""Work on several items of a stream at once, and hand the results back in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def in_order(start: Callable[[T], Future[R]], items: Iterable[T], in_flight: int) -> Iterator[R]:
    """At most `in_flight` items are taken but not yet answered. A failure, even of `items`, comes in its turn."""
    source = iter(items)
    running: deque[Future[R]] = deque()
    try:
        while True:
            while running and (len(running) >= in_flight or running[0].done()):
                yield running.popleft().result()
            try:
                running.append(start(next(source)))
            except StopIteration:
                break
            except Exception as error:  # noqa: BLE001 - raised below, after the results that came before it
                running.append(Future())
                running[-1].set_exception(error)
                break
        while running:
            yield running.popleft().result()
    finally:
        wait([future for future in running if not future.cancel()])
