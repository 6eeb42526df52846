"""Celery: the broker only wakes workers. A message holds one id, and losing or repeating it does no harm."""

import logging
import threading
from collections.abc import Callable
from enum import StrEnum

from celery import Celery
from celery.worker import WorkController

log = logging.getLogger(__name__)

EMBEDDED = "memory://"


class Queue(StrEnum):
    """Each queue has one task, of the same name."""

    GRADE = "grade"  # Takes an exam's id.
    DELIVER = "deliver"  # Takes an outbox's id.


def _app(broker_url: str) -> Celery:
    app = Celery("rop", set_as_current=False)
    app.conf.update(
        broker_read_url=broker_url,
        broker_write_url=broker_url,
        broker_transport_options={"polling_interval": 0.05},
        task_ignore_result=True,
        task_publish_retry=False,  # The next sweep is the retry.
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
    )
    return app


class Publisher:
    def __init__(self, broker_url: str) -> None:
        self._app = _app(broker_url)

    def is_empty(self, queue: Queue) -> bool:
        with self._app.pool.acquire(block=True) as connection:
            return connection.default_channel.queue_declare(queue=queue.value).message_count == 0

    def publish(self, queue: Queue, row_id: str) -> None:
        self._app.send_task(queue.value, args=(row_id,), queue=queue.value)


class Worker:
    """A Celery worker on a thread of this process, running one task at a time. Nothing forks."""

    def __init__(self, broker_url: str, queue: Queue, task: Callable[[str], None]) -> None:
        self.queue = queue
        self._busy = threading.Lock()
        self._stopping = False
        app = _app(broker_url)

        def run(row_id: str) -> None:
            with self._busy:
                try:
                    if not self._stopping:
                        task(row_id)
                except Exception:  # The row is still due, so the sweeper will publish it again.
                    log.exception("%s %s failed", queue, row_id)

        app.task(run, name=queue.value, shared=False)
        consuming = threading.Event()
        self._controller = WorkController(
            app=app,
            pool="solo",
            concurrency=1,
            queues=[queue.value],
            use_eventloop=False,
            without_heartbeat=True,
            without_mingle=True,
            without_gossip=True,
            ready_callback=lambda _consumer: consuming.set(),
        )

        def consume() -> None:
            app.set_current()  # For this thread only. The solo pool looks its tasks up there.
            self._controller.start()

        self._thread = threading.Thread(target=consume, name=queue.value, daemon=True)
        self._thread.start()
        consuming.wait(timeout=10)  # Celery's start-up is not safe in two threads at once.

    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def stop(self) -> None:
        """Begin no more tasks."""
        self._stopping = True

    def join(self, seconds: float) -> None:
        """Wait for the task in hand. One that takes longer is abandoned, and taken up again when its lease ends."""
        if self._busy.acquire(timeout=max(seconds, 0)):
            self._busy.release()
            self._controller.stop()
