"""The whole pipeline in one process, with the grading child beside it."""

import importlib
import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError

from dicom_node import AllowedCaller, Destination, Listener, ListenError, Result
from rop_worker import __version__
from rop_worker.errors import UserError
from rop_worker.pipeline.broker import EMBEDDED, Publisher, Queue, Worker
from rop_worker.pipeline.deliver import DeliverTask, open_outboxes
from rop_worker.pipeline.grade import GradeTask
from rop_worker.pipeline.intake import Intake
from rop_worker.pipeline.ledger import Ledger, Outbox, open_ledger
from rop_worker.pipeline.metrics import Metrics
from rop_worker.pipeline.probes import serve_probes
from rop_worker.pipeline.spool import Spool
from rop_worker.pipeline.supervisor import Supervisor
from rop_worker.pipeline.sweeper import Sweeper
from rop_worker.settings import Settings

log = logging.getLogger(__name__)

_DRAIN_SECONDS = 20


class _Health:
    """Healthy: a restart would not help. Ready: an exam sent now would be stored and graded."""

    def __init__(self, ledger: Ledger, intake: Intake, supervisor: Supervisor) -> None:
        self._ledger = ledger
        self._intake = intake
        self._supervisor = supervisor
        self.parts: list[tuple[str, Callable[[], bool]]] = []
        self.phase: str | None = "starting"

    def health(self) -> str | None:
        if self.phase == "stopping":
            return None
        return next((f"the {name} has stopped" for name, alive in self.parts if not alive()), None)

    def readiness(self) -> str | None:
        try:
            with self._ledger.read() as session:
                session.execute(select(Outbox.id).limit(1))
        except SQLAlchemyError:
            return "the ledger does not answer"
        return self._supervisor.fault or self.phase or self._intake.fault() or self.health()


@contextmanager
def serving(settings: Settings, supervisor: Supervisor) -> Iterator[Callable[[], str | None]]:
    """Run the service for the length of the block, then drain it. Yields its health check.

    Quick faults are looked for before the model loads, and nothing is logged until all is well, so a start that
    fails prints only its cause.
    """
    spool = Spool(settings.data_dir)
    spool.prepare()
    with ExitStack() as stack:
        ledger = stack.enter_context(open_ledger(settings, upgrade=True))
        metrics = Metrics(ledger, spool)
        intake = Intake(settings, ledger, spool, metrics)
        health = _Health(ledger, intake, supervisor)
        listener = _listener(settings, intake)
        stack.callback(listener.stop)
        stack.enter_context(
            serve_probes(
                settings.http_host,
                settings.http_port,
                metrics.registry,
                health=health.health,
                readiness=health.readiness,
            )
        )
        stopping = threading.Event()
        stack.callback(stopping.set)
        health.parts.append(("listener's timer", _start_thread(intake.renew_holds_until, stopping).is_alive))
        with ThreadPoolExecutor(1) as meanwhile:  # Or the first exam would wait a second or two for these.
            meanwhile.map(importlib.import_module, ("reports.pdf", "reports.sr"))
            stack.enter_context(supervisor)

        outboxes = open_outboxes(ledger, [Destination.parse(url) for url in settings.send_to])
        metrics.build.info({"version": __version__, "model": supervisor.version})
        for destination in outboxes.values():
            for result in Result:
                metrics.deliveries.labels(str(destination), result)
        deliver = DeliverTask(settings, ledger, spool, metrics, outboxes, stopping)
        workers = [Worker(EMBEDDED, Queue.GRADE, GradeTask(settings, ledger, spool, supervisor, metrics, [*outboxes]))]
        workers += [Worker(EMBEDDED, Queue.DELIVER, deliver) for _ in outboxes]  # A stalled PACS holds up no other.
        sweeper = _start_thread(Sweeper(ledger, Publisher(EMBEDDED), outboxes).run_until, stopping)
        health.parts += [("sweeper", sweeper.is_alive), *((f"{w.queue} worker", w.is_alive) for w in workers)]
        _announce(settings, spool, supervisor)
        health.phase = None
        try:
            yield health.health
        finally:
            health.phase = "stopping"
            log.info("stopping: finishing the work in hand")
            deadline = time.monotonic() + _DRAIN_SECONDS
            listener.stop()
            stopping.set()
            for worker in workers:
                worker.stop()
            for worker in workers:
                worker.join(deadline - time.monotonic())


def _listener(settings: Settings, intake: Intake) -> Listener:
    listener = Listener(
        intake.on_store,
        on_close=intake.on_close,
        ae_title=settings.ae_title,
        host=settings.host,
        port=settings.port,
        allowed=[AllowedCaller.parse(caller) for caller in settings.allowed_callers],
    )
    try:
        listener.start()
    except ListenError as error:
        raise UserError(f"{error}; see host, port and allowed_callers") from None
    return listener


def _start_thread(loop: Callable[[threading.Event], None], stop: threading.Event) -> threading.Thread:
    thread = threading.Thread(target=loop, args=(stop,), daemon=True)
    thread.start()
    return thread


def _announce(settings: Settings, spool: Spool, supervisor: Supervisor) -> None:
    log.info("rop-worker %s with model %s, data in %s", __version__, supervisor.version, spool.root)
    if settings.send_to:
        log.info("reports go to %s", ", ".join(settings.send_to))
    else:
        log.warning("no destination is set (--send-to), so reports stay in %s", spool.reports)
    log.info("metrics and probes at http://%s:%d/metrics", settings.http_host, settings.http_port)
    log.info("ready: listening as %s on %s:%d", settings.ae_title, settings.host, settings.port)
