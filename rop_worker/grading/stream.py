"""Work on several items of a stream at once, and hand the results back in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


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
