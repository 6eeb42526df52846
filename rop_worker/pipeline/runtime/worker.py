"""Runs one queue's tasks, one at a time: when the broker wakes it, and by the clock when the broker is silent."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial

from sqlalchemy.exc import OperationalError, SQLAlchemyError

from rop_worker.monitoring.logs import about_exam, describe
from rop_worker.monitoring.metrics import Metrics
from rop_worker.pipeline.runtime.broker import Queue, consume
from rop_worker.pipeline.runtime.watchdog import Watchdog

log = logging.getLogger(__name__)

POLL_SECONDS = 5.0


class Worker:
    """`due` lists the ids that the ledger has waiting. `upkeep` runs between tasks, every few seconds."""

    def __init__(
        self,
        queue: Queue,
        task: Callable[[str], None],
        due: Callable[[], Sequence[str]],
        metrics: Metrics,
        *,
        timeout_seconds: float,
        upkeep: Callable[[], None] | None = None,
    ) -> None:
        self.queue = queue
        self._task, self._due, self._metrics, self._upkeep = task, due, metrics, upkeep
        self._watchdog = Watchdog(timeout_seconds)
        self._busy = threading.Lock()
        self._stopping = threading.Event()
        self._woken = 0.0
        self._threads: list[threading.Thread] = []

    def start(self, broker_url: str) -> None:
        poller = threading.Thread(target=self._poll, name=f"{self.queue} poller", daemon=True)
        self._threads = [consume(broker_url, self.queue, self._wake), poller]
        poller.start()

    def fault(self) -> str | None:
        """What only a restart can put right. Asking also ends a task that hangs, so ask every few seconds."""
        if not self._watchdog.check():
            return f"a {self.queue} task hangs, and cannot be interrupted"
        if not all(thread.is_alive() for thread in self._threads):
            return f"the {self.queue} worker has stopped"
        return None

    def stop(self) -> None:
        """Begin no more tasks."""
        self._stopping.set()

    def join(self, seconds: float) -> None:
        """Wait for the task in hand. One that takes longer is abandoned, and taken up again when its lease ends."""
        if self._busy.acquire(timeout=max(seconds, 0)):
            self._busy.release()

    def _wake(self, row_id: str) -> None:
        self._metrics.tasks.labels(self.queue, "broker").inc()
        self._run_task(row_id)
        self._woken = time.monotonic()
        if self._stopping.is_set():
            threading.Event().wait()  # Returning would take more messages from workers that can use them.

    def _poll(self) -> None:
        """Redis may be away, or this connection to it dead without a sign, or no listener may be sweeping."""
        while not self._stopping.wait(POLL_SECONDS):
            if self._upkeep and not self._busy.locked():
                self._run(self._upkeep, "upkeep")
            try:
                ids = self._due() if self._is_unwoken() else ()
            except SQLAlchemyError:
                continue
            for row_id in ids:
                if self._is_unwoken():
                    self._metrics.tasks.labels(self.queue, "clock").inc()
                    self._run_task(row_id)

    def _is_unwoken(self) -> bool:
        return not self._busy.locked() and time.monotonic() - self._woken > POLL_SECONDS

    def _run_task(self, row_id: str) -> None:
        with about_exam(row_id if self.queue is Queue.GRADE else None):
            self._run(partial(self._task, row_id), row_id)

    def _run(self, work: Callable[[], None], name: str) -> None:
        """After a failure the row is still due, so it comes round again."""
        with self._busy:
            try:
                if not self._stopping.is_set():
                    with self._watchdog.watch():
                        work()
            except OperationalError as error:
                log.warning("%s %s waits for the ledger (%s)", self.queue, name, describe(error))
            except Exception:
                log.exception("%s %s failed", self.queue, name)
