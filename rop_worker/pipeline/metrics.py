"""Prometheus metrics. Events are counted in this process; backlogs are read from the ledger at each scrape."""

from collections.abc import Callable, Iterator
from datetime import datetime

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector
from prometheus_client.metrics_core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import func, select
from sqlalchemy.exc import SQLAlchemyError

from rop_clinical import Priority, Refusal
from rop_worker.pipeline.ledger import Delivery, DeliveryState, Exam, ExamState, Ledger, Outbox, Revision, now
from rop_worker.pipeline.spool import Spool

_SECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600)
_UNDELIVERED = (DeliveryState.PENDING, DeliveryState.PARKED)
_UNREPORTED = (ExamState.WAITING, ExamState.GRADING, ExamState.FAILED)


class Metrics:
    def __init__(self, ledger: Ledger, spool: Spool) -> None:
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(_Backlog(ledger, spool))
        self.build = Info("rop_build", "Versions of the software and the model", registry=registry)
        self.received = Counter("rop_images_received", "Objects received", ["outcome"], registry=registry)
        self.frames = Counter("rop_frames", "Frames graded or refused", ["outcome"], registry=registry)
        self.reports = Counter("rop_reports", "Revisions issued", ["priority"], registry=registry)
        self.deliveries = Counter(
            "rop_deliveries", "Attempts to deliver an object", ["destination", "outcome"], registry=registry
        )
        self.tasks = Counter("rop_tasks", "Times a worker was woken", ["queue", "woken_by"], registry=registry)
        self.step_seconds = Histogram(
            "rop_step_seconds", "Time per step", ["step"], buckets=_SECONDS, registry=registry
        )
        # A series that first appears at 1 shows no increase, and an alert on it would miss the first event.
        for outcome in ("stored", "duplicate", "ignored", "refused"):
            self.received.labels(outcome)
        for outcome in ("graded", *Refusal):
            self.frames.labels(outcome)
        for priority in (*Priority, "withdrawn"):
            self.reports.labels(priority)
        for queue in ("grade", "deliver"):
            for woken_by in ("broker", "clock"):
                self.tasks.labels(queue, woken_by)

    def watch_broker(self, answers: Callable[[], bool]) -> None:
        Gauge("rop_broker_up", "Whether Redis answered this scrape", registry=self.registry).set_function(answers)


class _Backlog(Collector):
    def __init__(self, ledger: Ledger, spool: Spool) -> None:
        self._ledger = ledger
        self._spool = spool

    def collect(self) -> Iterator[Metric]:
        try:
            free = self._spool.free_bytes()
        except OSError:  # A shared volume that has gone has no room either.
            free = 0
        yield GaugeMetricFamily("rop_spool_free_bytes", "Free space in the data folder", free)
        try:
            gauges = list(self._from_ledger())
        except SQLAlchemyError:
            gauges = []
        yield GaugeMetricFamily("rop_ledger_up", "Whether the ledger answered this scrape", bool(gauges))
        yield from gauges

    def _from_ledger(self) -> Iterator[Metric]:
        with self._ledger.read() as session:
            exams = GaugeMetricFamily("rop_exams", "Exams in the ledger", labels=["state", "priority"])
            by_state = select(Exam.state, Exam.priority, func.count()).group_by(Exam.state, Exam.priority)
            counts = {(state, priority): count for state, priority, count in session.execute(by_state)}
            for state in ExamState:
                for priority in (*Priority, None):
                    exams.add_metric([state, priority or "none"], counts.get((state, priority), 0))
            yield exams

            outbox = GaugeMetricFamily("rop_undelivered", "Objects not delivered", labels=["destination", "state"])
            for outbox_id, destination in session.execute(select(Outbox.id, Outbox.destination)):
                for fate in _UNDELIVERED:
                    count = select(func.count()).where(Delivery.state == fate, Delivery.outbox_id == outbox_id)
                    outbox.add_metric([destination, fate], session.scalar(count) or 0)
            yield outbox

            yield GaugeMetricFamily(
                "rop_oldest_waiting_exam_seconds",
                "Time since the last image of the oldest exam that awaits a report",
                _age(session.scalar(select(func.min(Exam.last_received_at)).where(Exam.state.in_(_UNREPORTED)))),
            )
            oldest = select(func.min(Revision.created_at)).join(Delivery).where(Delivery.undelivered())
            yield GaugeMetricFamily(
                "rop_oldest_undelivered_report_seconds",
                "Age of the oldest report that a destination lacks",
                _age(session.scalar(oldest)),
            )
            yield GaugeMetricFamily(
                "rop_oldest_undelivered_urgent_report_seconds",
                "Age of the oldest urgent report that a destination lacks",
                _age(session.scalar(oldest.where(Revision.priority == Priority.URGENT))),
            )


def _age(since: datetime | None) -> float:
    return 0.0 if since is None else (now() - since).total_seconds()
