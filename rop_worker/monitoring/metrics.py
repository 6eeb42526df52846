"""Prometheus metrics. Events are counted in this process; what must outlast it is read from the ledger."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.metrics_core import GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from rop_clinical import ImageFindings, Priority, Refusal
from rop_worker import __version__
from rop_worker.config.settings import Settings
from rop_worker.grading.inference.interface import ComputedBatch
from rop_worker.ledger import Ledger
from rop_worker.ledger.hospital import Topic
from rop_worker.ledger.storage.spool import Spool
from rop_worker.monitoring.ledger_metrics import LedgerMetrics
from rop_worker.records.birth.enrolment import RosterResult
from rop_worker.records.birth.roster_review import RowOutcome

_STEP_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600)
_EXAM_SECONDS = (1, 5, 15, 30, 60, 65, 75, 90, 120, 180, 300, 600, 1200, 3600, 14_400, 86_400)  # 60 are quiet.
_SHARES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1)
_BATCH_SIZES = (1, 2, 4, 8, 16)
_DEVIATIONS = (-3, -2, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3, 4, 6)


@dataclass(frozen=True)
class Issued:
    """A revision, as a report process tells it to the process that keeps the metrics."""

    outcome: str  # Its priority, or "withdrawn".
    render_seconds: float
    exam_seconds: float | None  # Since the exam's last image, for the first report of a live exam.


class Metrics:
    """The metrics of one process. docs/monitoring.md describes each one."""

    def __init__(self, settings: Settings, ledger: Ledger, spool: Spool) -> None:
        registry = CollectorRegistry()
        self.registry = registry

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, registry=registry)

        def histogram(name: str, meaning: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
            return Histogram(name, meaning, labels, buckets=buckets, registry=registry)

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(name, meaning, labels, registry=registry)

        ProcessCollector(registry=registry)
        registry.register(LedgerMetrics(settings, ledger))
        registry.register(_Disk(spool))
        self.associations = counter("rop_associations", "Associations asked for", "outcome")
        self.received = counter("rop_images_received", "Objects received", "outcome")
        self.worklist_queries = counter("rop_worklist_queries", "Modality Worklist queries", "outcome")
        self.reports = counter("rop_reports", "Revisions issued", "priority")
        self.deliveries = counter("rop_deliveries", "Attempts to deliver an object", "destination", "outcome")
        self.notifications = counter("rop_notifications", "Attempts to notify a contact", "topic", "outcome")
        self.adt_messages = counter("rop_adt_messages", "Messages of the patient feed", "outcome")
        self.tasks = counter("rop_tasks", "Times a worker was woken", "queue", "woken_by")
        self.step_seconds = histogram("rop_step_seconds", "Time per step", _STEP_SECONDS, "step")
        self.exam_seconds = histogram(
            "rop_exam_seconds", "Time from an exam's last image to its first report", _EXAM_SECONDS, "until"
        )
        self._frames = counter("rop_frames", "Frames graded or refused", "outcome")
        self._probability = histogram("rop_frame_probability", "Probability of ROP in a frame", _SHARES)
        self._vascular = histogram("rop_frame_vascular_score", "Standard deviations above normal", _DEVIATIONS)
        self._quality = histogram("rop_frame_quality", "Usable share of a frame's field", _SHARES)
        self._batch_size = histogram("rop_gpu_batch_size", "Frames in each batch on the GPU", _BATCH_SIZES)
        self._gpu_busy = counter("rop_gpu_busy_seconds", "Time that the GPU has spent on batches")
        self._roles = gauge("rop_role", "Whether this process can do a part that it has", "role")
        self._roster_unreadable = gauge("rop_roster_unreadable", "Whether a unit's roster cannot be read", "unit")
        self._roster_rows = gauge("rop_roster_rows", "Rows of a unit's roster", "unit", "outcome")
        self._roster_faults = gauge("rop_roster_faults", "What may hide an infant or its data in a roster", "unit")
        self._start_at_zero()

    def _start_at_zero(self) -> None:
        """Make each series now. One that first appears at 1 shows no increase, so an alert would miss that event."""
        for family, values in (
            (self.associations, ("accepted", "rejected")),
            (self.received, ("stored", "duplicate", "ignored", "refused")),
            (self.worklist_queries, ("answered", "cancelled", "refused", "failed", "declined")),
            (self.adt_messages, ("applied", "listed", "ignored", "rejected")),
            (self._frames, ("graded", *Refusal)),
            (self.reports, (*Priority, "withdrawn")),
            (self.step_seconds, ("store", "grade-early", "grade", "render", "deliver")),
            (self.exam_seconds, ("issued", "delivered")),
        ):
            for value in values:
                family.labels(value)
        for topic in Topic:
            for outcome in ("sent", "failed"):
                self.notifications.labels(topic, outcome)
        for queue in ("grade", "issue", "deliver"):
            for woken_by in ("broker", "clock"):
                self.tasks.labels(queue, woken_by)

    def count_frame(self, findings: ImageFindings) -> None:
        """Count a frame by its outcome, and observe its scores."""
        self._frames.labels(findings.refusal or "graded").inc()
        if findings.rop_probability is not None:
            self._probability.observe(findings.rop_probability)
        if findings.vascular:
            self._vascular.observe(findings.vascular.score)
        if findings.quality is not None:
            self._quality.observe(findings.quality)

    def count_batch(self, batch: ComputedBatch) -> None:
        """Count a batch that the GPU has computed."""
        self._batch_size.observe(batch.views)
        self._gpu_busy.inc(batch.seconds)

    def count_report(self, issued: Issued) -> None:
        """Count a revision, and observe its times."""
        self.reports.labels(issued.outcome).inc()
        self.step_seconds.labels("render").observe(issued.render_seconds)
        if issued.exam_seconds is not None:
            self.exam_seconds.labels("issued").observe(issued.exam_seconds)

    def count_rosters(self, results: Sequence[RosterResult]) -> None:
        """Note what came of the latest reading of each unit's roster."""
        for result in results:
            self._roster_unreadable.labels(result.unit).set(result.failure is not None)
            self._roster_faults.labels(result.unit).set(len(result.review.faults))
            for outcome in RowOutcome:
                self._roster_rows.labels(result.unit, outcome).set(result.review.rows[outcome])

    def watch(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        """Add a gauge that is read at each scrape."""
        Gauge(name, meaning, registry=self.registry).set_function(read)

    def watch_role(self, role: str, is_able: Callable[[], bool]) -> None:
        """Report at each scrape whether this process can do a role's work."""
        self._roles.labels(role).set_function(is_able)

    def watch_model(self, version: Callable[[], str]) -> None:
        """Report the model's version at each scrape, since a replaced grading process may load another bundle."""
        self.registry.register(_Build(version))


class _Build(Collector):
    def __init__(self, model: Callable[[], str]) -> None:
        self._model = model

    def collect(self) -> Iterator[Metric]:
        versions = {"version": __version__, "model": self._model()}
        yield InfoMetricFamily("rop_build", "Versions of the software and the model", versions)


class _Disk(Collector):
    def __init__(self, spool: Spool) -> None:
        self._spool = spool

    def collect(self) -> Iterator[Metric]:
        try:
            free = self._spool.free_bytes()
            size = self._spool.size_bytes()
        except OSError:  # A shared volume that has gone has no room either.
            free = 0
            size = 0
        yield GaugeMetricFamily("rop_spool_free_bytes", "Free space in the data folder", free)
        yield GaugeMetricFamily("rop_spool_size_bytes", "Size of the data folder's disk", size)
