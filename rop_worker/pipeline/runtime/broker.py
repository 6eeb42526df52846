"""The broker only wakes workers. A message holds one id, and losing or repeating it does no harm.

Between processes it is Celery on Redis. Within `rop serve` it is a queue in memory.
"""

import threading
from collections.abc import Callable
from enum import StrEnum
from queue import SimpleQueue
from urllib.parse import parse_qsl, urlencode, urlsplit

from celery import Celery
from celery.worker import WorkController
from kombu.entity import Queue as BrokerQueue
from kombu.exceptions import KombuError
from redis import Redis, RedisError

from rop_worker.config.settings import Settings
from rop_worker.text.errors import UserError, describe

EMBEDDED = "memory://"
_TIMEOUT = 5
_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_VERIFIED = {"ssl_cert_reqs": "required", "ssl_check_hostname": "true"}  # Left alone, Celery accepts any certificate.


class Queue(StrEnum):
    """Each queue has one task, of the same name."""

    GRADE = "grade"  # Takes an exam's id.
    ISSUE = "issue"  # Takes an exam's id.
    DELIVER = "deliver"  # Takes an outbox's id.


class BrokerAway(Exception):
    """Redis does not answer."""


_IN_MEMORY: dict[Queue, SimpleQueue[str]] = {queue: SimpleQueue() for queue in Queue}


def redis_url(settings: Settings) -> str:
    """The URL to give `Publisher` and `consume`. Raises UserError if `broker_url` has an option that cannot work."""
    assert settings.broker_url is not None
    parts = urlsplit(settings.broker_url.get_secret_value())
    secure = parts.scheme == "rediss"
    options = dict(_VERIFIED) if secure else {}
    if secure and settings.tls_ca:
        options["ssl_ca_certs"] = str(settings.tls_ca)
    for name, value in parse_qsl(parts.query):
        if secure and name in _TLS_FILES:
            options[name] = value
        elif value.lower().removeprefix("cert_") != options.get(name):  # Asking for what is done anyway is harmless.
            raise UserError(f"broker_url: remove the option {name}; only rediss:// takes any ({', '.join(_TLS_FILES)})")
    # Celery would take a semicolon in the password for the start of a second URL.
    return parts._replace(query=urlencode(options)).geturl().replace(";", "%3B")


def broker_fault(settings: Settings) -> str | None:
    """Why the broker cannot be used, without its password. None if it can, or if it is the embedded one."""
    if settings.broker_url is None:
        return None
    try:
        url = redis_url(settings)
        with Redis.from_url(url, socket_timeout=_TIMEOUT, socket_connect_timeout=_TIMEOUT, retry=None) as redis:
            redis.ping()
    except UserError as error:
        return str(error)
    except RedisError as error:
        return f"the broker {broker_name(url)} does not answer: {error}"
    return None


def broker_name(url: str) -> str:
    """The URL without its password and options."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


class Publisher:
    """Sends the messages that wake workers. Each method raises BrokerAway, within seconds, if Redis is away."""

    def __init__(self, broker_url: str) -> None:
        self._app = None if broker_url == EMBEDDED else _app(broker_url)

    def is_empty(self, queue: Queue) -> bool:
        """Whether workers have taken every message."""
        if self._app is None:
            return _IN_MEMORY[queue].empty()
        try:
            with self._app.pool.acquire(block=True) as connection:
                return connection.default_channel.queue_declare(queue=queue.value).message_count == 0
        except (KombuError, RedisError, OSError) as error:
            raise BrokerAway(describe(error)) from None

    def publish(self, queue: Queue, row_id: str) -> None:
        """Wake one worker for this row."""
        if self._app is None:
            _IN_MEMORY[queue].put(row_id)
            return
        try:
            self._app.send_task(queue.value, args=(row_id,), queue=queue.value)
        except (KombuError, RedisError, OSError) as error:
            raise BrokerAway(describe(error)) from None


def consume(broker_url: str, queue: Queue, task: Callable[[str], None]) -> threading.Thread:
    """Run the queue's tasks on a thread, one at a time, for as long as the process lasts. Nothing forks."""
    if broker_url != EMBEDDED:
        return _start_celery_worker(broker_url, queue, task)

    def run() -> None:
        while True:
            task(_IN_MEMORY[queue].get())

    thread = threading.Thread(target=run, name=queue.value, daemon=True)
    thread.start()
    return thread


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
        broker_transport_options=redis_options,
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


def _start_celery_worker(broker_url: str, queue: Queue, task: Callable[[str], None]) -> threading.Thread:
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
