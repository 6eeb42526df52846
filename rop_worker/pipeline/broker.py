"""Celery: the broker only wakes workers. A message holds one id, and losing or repeating it does no harm."""

import logging
import threading
from collections.abc import Callable
from enum import StrEnum
from urllib.parse import urlsplit

from celery import Celery
from celery.worker import WorkController
from redis import Redis, RedisError

from rop_worker.settings import Settings

log = logging.getLogger(__name__)

EMBEDDED = "memory://"
_TIMEOUT = 5


class Queue(StrEnum):
    """Each queue has one task, of the same name."""

    GRADE = "grade"  # Takes an exam's id.
    DELIVER = "deliver"  # Takes an outbox's id.


def broker_fault(settings: Settings) -> str | None:
    """Why the broker does not answer, without its password. None if it does, or if it is the embedded one."""
    if settings.broker_url is None:
        return None
    url = settings.broker_url.get_secret_value()
    try:
        with Redis.from_url(url, socket_timeout=_TIMEOUT, socket_connect_timeout=_TIMEOUT, retry=None) as redis:
            redis.ping()
    except (RedisError, TypeError, ValueError) as error:  # The last two: an option in the URL that it does not know.
        return f"the broker {broker_name(url)} does not answer: {error}"
    return None


def broker_name(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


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
