"""Celery: the broker only wakes workers. A message holds one id, and losing or repeating it does no harm."""

import ssl
import threading
from collections.abc import Callable
from enum import StrEnum
from typing import Any
from urllib.parse import urlsplit

from celery import Celery
from celery.worker import WorkController
from kombu.entity import Queue as BrokerQueue
from kombu.exceptions import KombuError
from kombu.transport import memory
from redis import Redis, RedisError

from rop_worker.config.settings import Settings
from rop_worker.monitoring.logs import describe

EMBEDDED = "memory://"
_TIMEOUT = 5


class Queue(StrEnum):
    """Each queue has one task, of the same name."""

    GRADE = "grade"  # Takes an exam's id.
    ISSUE = "issue"  # Takes an exam's id.
    DELIVER = "deliver"  # Takes an outbox's id.


class BrokerAway(Exception):
    pass


class _WaitingChannel(memory.Channel):
    """kombu's own polls its queues. Each of our consumers has just one, and so can sleep until a message comes."""

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        return self._queue_for(queue).get(timeout=timeout)


class _EmbeddedTransport(memory.Transport):
    Channel = _WaitingChannel
    polling_interval = 0.05


def redis_url(settings: Settings) -> str:
    """The URL to give `Publisher` and `consume` for the Redis of these settings."""
    assert settings.broker_url is not None
    return settings.broker_url.get_secret_value()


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
    redis_options = {
        "global_keyprefix": "rop:",
        "ack_emulation": False,  # Leases take the place of acknowledgements and of the visibility timeout.
        "socket_timeout": _TIMEOUT,
        "socket_connect_timeout": _TIMEOUT,
        "socket_keepalive": True,
        "max_retries": 0,
    }
    app = Celery("rop", set_as_current=False)
    app.conf.update(
        broker_read_url=broker_url,
        broker_write_url=broker_url,
        broker_transport=_EmbeddedTransport if broker_url == EMBEDDED else None,
        broker_transport_options={} if broker_url == EMBEDDED else redis_options,
        # Left alone, Celery would accept any certificate.
        broker_use_ssl={"ssl_cert_reqs": ssl.CERT_REQUIRED} if broker_url.startswith("rediss:") else None,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_channel_error_retry=True,
        task_queues=[BrokerQueue(queue.value, routing_key=queue.value, no_ack=True) for queue in Queue],
        task_default_queue=Queue.GRADE.value,
        task_ignore_result=True,
        task_publish_retry=False,  # The next sweep is the retry.
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
    )
    return app


class Publisher:
    """Both methods raise BrokerAway, within seconds, if the broker does not answer."""

    def __init__(self, broker_url: str) -> None:
        self._app = _app(broker_url)

    def is_empty(self, queue: Queue) -> bool:
        try:
            with self._app.pool.acquire(block=True) as connection:
                return connection.default_channel.queue_declare(queue=queue.value).message_count == 0
        except (KombuError, RedisError, OSError) as error:
            raise BrokerAway(describe(error)) from None

    def publish(self, queue: Queue, row_id: str) -> None:
        try:
            self._app.send_task(queue.value, args=(row_id,), queue=queue.value)
        except (KombuError, RedisError, OSError) as error:
            raise BrokerAway(describe(error)) from None


def consume(broker_url: str, queue: Queue, task: Callable[[str], None]) -> threading.Thread:
    """Run a Celery worker on a thread, one task at a time, for as long as the process lasts. Nothing forks."""
    app = _app(broker_url)

    def receive(row_id: str) -> None:  # Celery wants a plain function.
        task(row_id)

    app.task(receive, name=queue.value, shared=False)
    consuming = threading.Event()
    controller = WorkController(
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

    def run() -> None:
        app.set_current()  # For this thread only. The solo pool looks its tasks up there.
        controller.start()

    thread = threading.Thread(target=run, name=queue.value, daemon=True)
    thread.start()
    consuming.wait(_TIMEOUT)  # Celery's start-up is not safe in two threads at once.
    return thread
