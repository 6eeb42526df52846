"""One process of the service: all of it for `rop serve`, or the part of `rop listener` or `rop worker`."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from datetime import timedelta
from enum import Flag, auto
from functools import partial
from typing import Any

from sqlalchemy import select

from dicom_node import Association, Disposition, Listener, ListenError
from rop_worker import __version__
from rop_worker.config.destinations import Destination
from rop_worker.config.settings import Settings
from rop_worker.config.site import Site
from rop_worker.intake.importing import Importer
from rop_worker.intake.objects import Intake
from rop_worker.intake.watched.watcher import FolderWatcher, register_folders
from rop_worker.ledger import Exam, Ledger, Outbox, open_ledger
from rop_worker.ledger.storage.retention import remove_expired_until
from rop_worker.ledger.storage.spool import Spool
from rop_worker.ledger.work.clock import keep_deadlines_until
from rop_worker.ledger.work.commitments import awaits_commitment
from rop_worker.ledger.work.outboxes import open_outboxes
from rop_worker.ledger.work.queries import exams_to_grade, exams_to_issue, outboxes_to_deliver
from rop_worker.monitoring.health import Health
from rop_worker.monitoring.metrics import Metrics
from rop_worker.monitoring.probes import Check, serve_probes
from rop_worker.pipeline.deliver.channels import Channel, open_channel
from rop_worker.pipeline.deliver.task import DeliverTask
from rop_worker.pipeline.grade.pool import GradingPool
from rop_worker.pipeline.grade.task import GradeTask
from rop_worker.pipeline.issue.process import ReportProcess
from rop_worker.pipeline.notify.contacts import distinct_contacts
from rop_worker.pipeline.notify.task import Notifier
from rop_worker.pipeline.notify.trust import also_trusting
from rop_worker.pipeline.receive.access import allowed_callers, listener_tls
from rop_worker.pipeline.receive.earlier_exams import EarlierExams
from rop_worker.pipeline.receive.feed import PatientFeed
from rop_worker.pipeline.receive.worklist import CameraWorklist
from rop_worker.pipeline.runtime.archives import archives_of, open_history
from rop_worker.pipeline.runtime.broker import EMBEDDED, Publisher, Queue, broker_fault, redis_url
from rop_worker.pipeline.runtime.sweeper import Sweeper
from rop_worker.pipeline.runtime.worker import Worker
from rop_worker.processes.startup import loading
from rop_worker.records.units import Units
from rop_worker.records.upkeep import keep_records_until
from rop_worker.text.errors import UserError

log = logging.getLogger(__name__)

_DRAIN_SECONDS = 20
_CORES_PER_REPORT_PROCESS = 2  # Beside a GPU, an exam's report takes about as long as its frames do.
_CORES_PER_GRADE_TASK = 4  # One more runs besides, so that the pool has frames while a task is between turns.
_LEFT_TO_OTHERS = timedelta(seconds=60)


class Part(Flag):
    """The parts of the service that one process can run."""

    LISTEN = auto()  # It also runs the timers.
    GRADE = auto()
    DELIVER = auto()
    ALL = LISTEN | GRADE | DELIVER


@contextmanager
def serving(settings: Settings, parts: Part) -> Iterator[Check]:
    """Run these parts for the length of the block, then drain them. Yields a health check, to be called every second.

    Quick faults are looked for before the model loads, and nothing is logged until all is well, so a start that
    fails prints only its cause.
    """
    broker_url = _broker_url(settings, parts)
    spool = Spool(settings.data_dir)
    spool.prepare()
    with ExitStack() as stack:
        if distinct_contacts(settings):
            stack.enter_context(also_trusting(settings.tls_ca))
        ledger = stack.enter_context(open_ledger(settings, upgrade=True))
        if settings.database_url:
            _require_shared_folder(ledger, spool)
        service = _Service(settings, parts, broker_url, ledger, spool, stack)
        with loading():
            service.start()
        try:
            yield service.health.health
        finally:
            service.drain()


def _broker_url(settings: Settings, parts: Part) -> str:
    if parts is Part.ALL:
        return EMBEDDED
    if settings.broker_url is None or settings.database_url is None:
        raise UserError("set both broker_url (Redis) and database_url (PostgreSQL), or use rop serve on one machine")
    return redis_url(settings)


def _require_shared_folder(ledger: Ledger, spool: Spool) -> None:
    """A listener with a folder of its own would acknowledge images that no worker can read."""
    with ledger.read() as session:
        photographed = select(Exam.id).where(~Exam.at_bedside)
        earliest = session.scalars(photographed.order_by(Exam.last_received_at).limit(20)).all()
    if earliest and not any(spool.image(exam_id, "").parent.exists() for exam_id in earliest):
        raise UserError(f"{spool.root} lacks this ledger's exams; data_dir must be the folder that all processes share")


class _Service:
    """The threads and child processes of one process. `stack` ends whatever has been started."""

    def __init__(
        self, settings: Settings, parts: Part, broker_url: str, ledger: Ledger, spool: Spool, stack: ExitStack
    ) -> None:
        self._settings = settings
        self._parts = parts
        self._broker_url = broker_url
        self._ledger = ledger
        self._spool = spool
        self._stack = stack
        self._metrics = Metrics(settings, ledger, spool)
        self._destinations = [Destination.parse(url) for url in settings.all_send_to]
        self._stopping = threading.Event()
        self._listener: Listener | None = None
        self._pool = GradingPool.from_settings(settings, self._metrics.count_batch)
        self._report_processes: list[ReportProcess] = []
        self._sweeper = Sweeper(ledger, Publisher(broker_url))
        self._workers: list[Worker] = []
        self._watchers: list[threading.Thread] = []
        self.health = Health(ledger)

    def start(self) -> None:
        """Start this process's parts, with those that can fail quickly first."""
        self._stack.callback(self._stopping.set)
        Units(self._settings).claim_earlier_exams(self._ledger)
        channels = self._open_channels()
        notifier = None
        if distinct_contacts(self._settings):
            notifier = Notifier(self._settings, self._ledger, self._metrics)
        if Part.LISTEN in self._parts:
            self._listen()
        else:
            self._require_destinations()
        self._serve_probes()
        if Part.GRADE in self._parts:
            self._start_children()
        if self._parts is not Part.LISTEN:
            self._start_workers(channels)
        self._start_timers()
        if notifier:  # In every process, so that an urgent result is told while any of them runs.
            self._start_thread("notifier", notifier.run_until)
        if self._parts is not Part.ALL:
            self._metrics.watch("rop_broker_up", "Whether Redis answered", lambda: broker_fault(self._settings) is None)
        self._announce()
        self.health.phase = None

    def drain(self) -> None:
        """Take no more work, and wait a limited time for the tasks in hand. What is still due stays in the ledger."""
        self.health.phase = "stopping"
        log.info("stopping: finishing the work in hand")
        deadline = time.monotonic() + _DRAIN_SECONDS
        for worker in self._workers:
            worker.stop()
        self._stopping.set()
        if self._listener:
            self._listener.stop()
        for worker in self._workers:
            worker.join(deadline - time.monotonic())
        for watcher in self._watchers:  # Each gives up its lease, so that the next process need not wait for it.
            watcher.join(deadline - time.monotonic())

    def _open_channels(self) -> list[Channel]:
        """Read the destinations' certificates and secrets, which only a process that delivers needs."""
        if Part.DELIVER not in self._parts:
            return []
        return [open_channel(destination, self._settings) for destination in self._destinations]

    def _serve_probes(self) -> None:
        self._metrics.watch_model(lambda: self._pool.version)
        for part in self._parts:
            self._metrics.watch_role(str(part.name).lower(), partial(self._can_do, part))
        probes = serve_probes(
            self._settings.http_host,
            self._settings.http_port,
            self._metrics.registry,
            health=self.health.health,
            readiness=self.health.readiness,
        )
        self._stack.enter_context(probes)
        self.health.needed.append(self._spool.probe)

    def _can_do(self, part: Part) -> bool:
        if self.health.phase:  # It is starting or stopping.
            return False
        return part is not Part.GRADE or not self._pool.fault

    def _start_workers(self, channels: Sequence[Channel]) -> None:
        destinations = {}
        for unit in self._settings.unit_names:
            destinations[unit] = [Destination.parse(url) for url in self._settings.of_unit(unit).send_to]
        outbox_ids = list(open_outboxes(self._ledger, destinations))
        self._sweeper.outbox_ids = outbox_ids
        if Part.GRADE in self._parts:
            self._add_graders()
            self._add_issuers(outbox_ids)
        if Part.DELIVER in self._parts:
            self._add_deliverers(dict(zip(outbox_ids, channels, strict=True)))
        for worker in self._workers:
            worker.start(self._broker_url)
            self.health.vital.append(worker.fault)

    def _start_timers(self) -> None:
        settings = self._settings
        if Part.LISTEN in self._parts:
            self._start_thread("sweeper", self._sweeper.run_until)
            self._start_thread("deadline timer", partial(keep_deadlines_until, settings, self._ledger))
            self._start_thread("retention timer", partial(remove_expired_until, settings, self._ledger, self._spool))
            keep_records = partial(keep_records_until, settings, self._ledger, self._spool, self._metrics.count_rosters)
            self._start_thread("records timer", keep_records)
            self._watch_folders()
        elif Part.GRADE in self._parts:  # So that a report need not wait for a listener's next sweep.
            self._start_thread("sweeper", partial(self._sweeper.run_until, only_when_woken=True))

    def _listen(self) -> None:
        settings = self._settings
        metrics = self._metrics
        intake = Intake(settings, self._ledger, self._spool, metrics)

        def on_close(association: Association) -> None:
            intake.on_close(association)
            self._sweeper.wake()

        listener = Listener(
            intake.on_store,
            on_open=lambda _: metrics.associations.labels("accepted").inc(),
            on_reject=lambda _: metrics.associations.labels("rejected").inc(),
            on_begin=intake.on_begin,
            on_loss=intake.on_loss,
            on_close=on_close,
            on_commitment=intake.on_commitment,
            awaits_commitment=lambda _: awaits_commitment(self._ledger),
            worklist=CameraWorklist(settings, self._ledger, metrics),
            ssl_context=listener_tls(settings),
            scratch_folder=self._spool.drafts,
            ae_title=settings.ae_title,
            host=settings.host,
            port=settings.port,
            allowed=allowed_callers(settings),
        )
        self._listener = listener
        try:
            listener.start()
        except ListenError as error:
            raise UserError(f"{error}; see host, port and allowed_callers") from None
        self._stack.callback(listener.stop)
        metrics.watch("rop_open_associations", "Associations open now", lambda: len(listener.associations))
        reserve = settings.min_free_megabytes * 10**6
        metrics.watch("rop_spool_reserve_bytes", "Free space below which images are refused", lambda: reserve)
        self.health.needed.append(intake.fault)
        self._start_thread("listener's timer", intake.keep_up_until)
        if settings.hl7_port:
            self._stack.enter_context(PatientFeed(settings, self._ledger, metrics).listening(settings.hl7_port))
        if archives_of(settings):
            earlier_exams = EarlierExams(self._ledger, partial(open_history, settings, self._ledger, intake))
            self._start_thread("fetcher of earlier exams", earlier_exams.run_until)

    def _watch_folders(self) -> None:
        """Give each watched folder its own thread and importer, so that a share that hangs holds up no other."""
        register_folders(self._settings, self._ledger)
        for unit in self._settings.watched_folders:
            importer = Importer(self._settings, self._ledger, self._spool, self._metrics)
            self._stack.enter_context(closing(importer))
            watcher = FolderWatcher(importer, unit, on_import=self._sweeper.wake)
            self._watchers.append(self._start_thread("folder watcher", watcher.run_until))

    def _start_children(self) -> None:
        """Start the grading pool and the report processes, which all load at the same time."""
        sites = {unit: Site.from_settings(self._settings.of_unit(unit)) for unit in self._settings.unit_names}
        self._stack.callback(self._pool.close)
        self._pool.launch()
        for _ in range(max(1, self._pool.cores // _CORES_PER_REPORT_PROCESS)):
            process = ReportProcess(self._settings, sites, self._metrics.count_report)
            self._stack.callback(process.close)
            self._report_processes.append(process)
        self.health.needed.insert(0, lambda: self._pool.fault)
        self._metrics.watch("rop_gpu_memory_bytes", "GPU memory held by the model", lambda: self._pool.gpu_bytes)
        with ThreadPoolExecutor(len(self._report_processes)) as meanwhile:
            started = meanwhile.map(ReportProcess.wait_until_ready, self._report_processes)
            self._stack.enter_context(self._pool)
            list(started)
        self.health.vital += [process.fault for process in self._report_processes]

    def _add_worker(
        self, queue: Queue, task: Callable[[str], bool], due: Callable[[], Sequence[str]], **options: Any
    ) -> None:
        options |= {"timeout_seconds": self._settings.task_timeout_seconds, "on_done": self._sweeper.wake}
        self._workers.append(Worker(queue, task, due, metrics=self._metrics, **options))

    def _add_graders(self) -> None:
        def due() -> Sequence[str]:
            if not self._pool.fault:
                return exams_to_grade(self._ledger)
            # With no model every image fails. Live exams must still be reported, but a healthy worker goes first.
            patience = timedelta() if self._parts is Part.ALL else _LEFT_TO_OTHERS
            return exams_to_grade(self._ledger, live_for=patience)

        task = GradeTask(self._settings, self._ledger, self._spool, self._pool, self._metrics, self._stopping)
        self._add_worker(Queue.GRADE, task, due, upkeep=self._pool.revive)
        for _ in range(max(1, self._pool.cores // _CORES_PER_GRADE_TASK)):
            self._add_worker(Queue.GRADE, task, due)

    def _add_issuers(self, outbox_ids: list[str]) -> None:
        def due() -> Sequence[str]:
            if self._parts is not Part.ALL:
                fault = self._lacks_destinations()
                if fault:
                    self.health.vital.append(lambda: fault)
                    return ()
            return exams_to_issue(self._ledger)

        for process in self._report_processes:
            process.outbox_ids = outbox_ids
            self._add_worker(Queue.ISSUE, process, due)

    def _add_deliverers(self, channels: Mapping[str, Channel]) -> None:
        """Add a worker for each destination, so that a stalled PACS holds up no other."""
        task = DeliverTask(self._settings, self._ledger, self._spool, self._metrics, channels, self._stopping)
        for channel in channels.values():
            for result in Disposition:
                self._metrics.deliveries.labels(channel.destination.address, result)
            self._add_worker(Queue.DELIVER, task, partial(outboxes_to_deliver, self._ledger, list(channels)))

    def _require_destinations(self) -> None:
        fault = self._lacks_destinations()
        if fault:
            raise UserError(fault)

    def _lacks_destinations(self) -> str | None:
        """Describe the fault if other workers have `send_to` and this one has none: its reports would go nowhere."""
        if self._settings.all_send_to:
            return None
        with self._ledger.read() as session:
            known = session.scalar(select(Outbox.destination).limit(1))
        if known is None:
            return None
        return f"this ledger's reports go to {known}; give every worker the same send_to"

    def _start_thread(self, name: str, loop: Callable[[threading.Event], None]) -> threading.Thread:
        thread = threading.Thread(target=loop, args=(self._stopping,), name=name, daemon=True)
        thread.start()
        self.health.watch(thread)
        return thread

    def _announce(self) -> None:
        settings = self._settings
        parts = self._parts
        model = f" with model {self._pool.version}" if Part.GRADE in parts else ""
        log.info("rop-worker %s%s, data in %s", __version__, model, self._spool.root)
        if parts is not Part.ALL:
            fault = broker_fault(settings)
            if fault:
                log.warning("starting all the same, though %s", fault)
        if parts is not Part.LISTEN:
            self._announce_destinations()
        if Part.LISTEN in parts and settings.hl7_port:
            log.info("taking HL7 ADT on %s:%d", settings.host, settings.hl7_port)
        if Part.LISTEN in parts and settings.watched_folders:
            log.info("watching %s", ", ".join(map(str, settings.watched_folders.values())))
        log.info("metrics and probes at http://%s:%d/metrics", settings.http_host, settings.http_port)
        if Part.LISTEN in parts:
            secured = " with TLS" if settings.listen_tls else ""
            log.info("ready: listening as %s on %s:%d%s", settings.ae_title, settings.host, settings.port, secured)
        else:
            log.info("ready to %s", " and ".join(str(part.name).lower() for part in parts))

    def _announce_destinations(self) -> None:
        if not self._destinations:
            log.warning("no destination is set (--send-to), so reports stay in %s", self._spool.reports)
            return
        log.info("reports go to %s", ", ".join(destination.address for destination in self._destinations))
        for destination in self._destinations:
            if not destination.verifies:
                log.warning("the certificate of %s is not checked (verify=no)", destination.address)
