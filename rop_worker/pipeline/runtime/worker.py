"""Runs one queue's tasks, one at a time: when the broker wakes it, and by the clock when the broker is silent."""

import logging
import threading
from collections.abc import Callable, Sequence
from functools import partial

from sqlalchemy.exc import OperationalError

from rop_worker.ledger.work.watchdog import Watchdog
from rop_worker.monitoring.logs import about_exam
from rop_worker.monitoring.metrics import Metrics
from rop_worker.pipeline.runtime.broker import Queue, consume
from rop_worker.text.errors import describe

log = logging.getLogger(__name__)

POLL_SECONDS = 5.0


class Worker:
    """Once woken, it asks `due` for the most pressing id before each task, until there is none.

    So an old message never goes before a new exam. `on_done` runs after each task, and `upkeep` before each and
    every few seconds.
    """

    def __init__(
        self,
        queue: Queue,
        task: Callable[[str], bool],
        due: Callable[[], Sequence[str]],
        *,
        metrics: Metrics,
        timeout_seconds: float,
        on_done: Callable[[], None],
        upkeep: Callable[[], None] = lambda: None,
    ) -> None:
        self.queue = queue
        self._task, self._due, self._on_done, self._upkeep = task, due, on_done, upkeep
        self._metrics = metrics
        self._watchdog = Watchdog(timeout_seconds)
        self._busy = threading.Lock()
        self._stopping = threading.Event()
        self._threads: list[threading.Thread] = []

    def start(self, broker_url: str) -> None:
        """Begin to take tasks."""
        poller = threading.Thread(target=self._poll, name=f"{self.queue} poller", daemon=True)
        self._threads = [consume(broker_url, self.queue, self._wake), poller]
        poller.start()

    def fault(self) -> str | None:
        """What only a restart can put right."""
        if self._watchdog.is_hung:
            return f"a {self.queue} task has made no progress for {self._watchdog.seconds:g} s"
        if not all(thread.is_alive() for thread in self._threads):
            return f"the {self.queue} worker has stopped"
        return None

    def stop(self) -> None:
        """Begin no more tasks."""
        self._stopping.set()

    def join(self, seconds: float) -> None:
        """Wait for the task in hand. One that takes longer is abandoned, and taken up again when its lease ends."""
        if not self._watchdog.is_hung and self._busy.acquire(timeout=max(seconds, 0)):
            self._busy.release()

    def _wake(self, _row_id: str) -> None:
        with self._busy:
            self._work("broker")
        if self._stopping.is_set():
            threading.Event().wait()  # Returning would take more messages from workers that can use them.

    def _poll(self) -> None:
        """Redis may be away, or this connection to it dead without a sign, or no listener may be sweeping."""
        while not self._stopping.wait(POLL_SECONDS):
            if not self._busy.locked():
                with self._busy:
                    self._work("clock")

    def _work(self, woken_by: str) -> None:
        """After a failure the row is still due, so it comes round again."""
        try:
            while not self._stopping.is_set():
                with self._watchdog.watch():
                    self._upkeep()
                    if not any(map(partial(self._run, woken_by), self._due())):
                        return
                self._on_done()
        except OperationalError as error:
            log.warning("a %s task waits for the ledger (%s)", self.queue, describe(error))
        except Exception:
            log.exception("a %s task failed", self.queue)

    def _run(self, woken_by: str, row_id: str) -> bool:
        """A task that fails counts as no work, so the next row has its turn."""
        with about_exam(None if self.queue is Queue.DELIVER else row_id):
            try:
                has_worked = self._task(row_id)
            except OperationalError:
                raise
            except Exception:
                log.exception("a %s task failed", self.queue)
                return False
        self._metrics.tasks.labels(self.queue, woken_by).inc(has_worked)
        return has_worked
