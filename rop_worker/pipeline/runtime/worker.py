"""Runs one queue's tasks, one at a time: when the broker wakes it, and by the clock when the broker is silent."""

import logging
import threading
from collections.abc import Callable, Sequence

from sqlalchemy.exc import OperationalError

from rop_worker.ledger.work.watchdog import Watchdog
from rop_worker.monitoring.logs import about_exam
from rop_worker.monitoring.metrics import Metrics
from rop_worker.pipeline.runtime.broker import Queue, consume
from rop_worker.text.errors import describe

log = logging.getLogger(__name__)

POLL_SECONDS = 5.0


class Worker:
    """Runs `task` on each id that `due` gives, until it gives none.

    A message only wakes it, and it asks `due` again before each task. So an old message never goes before a new exam.
    `on_done` runs after each task, and `upkeep` before each and every few seconds.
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
        self._task = task
        self._due = due
        self._on_done = on_done
        self._upkeep = upkeep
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
        """Describe a fault that only a restart can put right, if there is one."""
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
        """Look for work every few seconds, in case Redis is away, its connection has died, or no listener sweeps."""
        while not self._stopping.wait(POLL_SECONDS):
            if not self._busy.locked():
                with self._busy:
                    self._work("clock")

    def _work(self, woken_by: str) -> None:
        """Run tasks until none is due. After a failure the row is still due, so it comes round again."""
        try:
            while not self._stopping.is_set():
                with self._watchdog.watch():
                    self._upkeep()
                    has_worked = any(self._run(woken_by, row_id) for row_id in self._due())
                    if not has_worked:
                        return
                self._on_done()
        except OperationalError as error:
            log.warning("a %s task waits for the ledger (%s)", self.queue, describe(error))
        except Exception:
            log.exception("a %s task failed", self.queue)

    def _run(self, woken_by: str, row_id: str) -> bool:
        """Run one task, and return whether it did any work. One that fails did none, so the next row has its turn."""
        exam_id = None if self.queue is Queue.DELIVER else row_id
        with about_exam(exam_id):
            try:
                has_worked = self._task(row_id)
            except OperationalError:
                raise
            except Exception:
                log.exception("a %s task failed", self.queue)
                return False
        self._metrics.tasks.labels(self.queue, woken_by).inc(int(has_worked))
        return has_worked
