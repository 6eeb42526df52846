"""Metrics that are read from the ledger at each scrape, and so are the same in every process and after a restart."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial

from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import func, select
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from rop_clinical import Priority
from rop_clinical.record import Closure
from rop_worker.config.settings import Settings
from rop_worker.ledger import (
    Action,
    AuditEntry,
    Delivery,
    DeliveryState,
    Exam,
    ExamState,
    Infant,
    Ledger,
    Loss,
    Outbox,
    Precedence,
    Revision,
    now,
)
from rop_worker.ledger.facts import chased_date
from rop_worker.ledger.hospital import HistoryRequest, Notification, Topic
from rop_worker.ledger.work.queries import exam_is_quiet
from rop_worker.monitoring.order_metrics import order_metrics
from rop_worker.monitoring.sender_metrics import sender_metrics
from rop_worker.monitoring.unplaced import unplaced_metrics
from rop_worker.records.feed.newborns import waiting_newborns
from rop_worker.records.results.give_up import is_urgent_and_dropped

_UNREPORTED = (ExamState.WAITING, ExamState.GRADING, ExamState.FAILED)
_IS_LIVE = Exam.precedence != Precedence.HISTORICAL
_RECENT = timedelta(weeks=1)
_BASELINE = timedelta(weeks=8)


class LedgerMetrics(Collector):
    """Reads all the ledger's metrics in one session, whenever Prometheus asks."""

    def __init__(self, settings: Settings, ledger: Ledger) -> None:
        self._settings = settings
        self._ledger = ledger

    def collect(self) -> Iterator[Metric]:
        """The ledger's metrics, or only `rop_ledger_up` if it does not answer."""
        try:
            with self._ledger.read() as session:
                parts = (
                    _exams,
                    _backlog,
                    _deliveries,
                    _results,
                    partial(_follow_up, self._settings),
                    order_metrics,
                    _hospital,
                    _newborns,
                    _pulls,
                    sender_metrics,
                    unplaced_metrics,
                )
                metrics: list[Metric] = []
                for part in parts:
                    metrics += part(session)
        except SQLAlchemyError:
            metrics = []
        yield GaugeMetricFamily("rop_ledger_up", "Whether the ledger answered this scrape", bool(metrics))
        yield from metrics


def _exams(session: Session) -> Iterator[Metric]:
    exams = GaugeMetricFamily("rop_exams", "Exams in the ledger", labels=["state", "priority"])
    by_state = select(Exam.state, Exam.priority, func.count()).group_by(Exam.state, Exam.priority)
    counts = {(state, priority): count for state, priority, count in session.execute(by_state)}
    for state in ExamState:
        for priority in (*Priority, None):
            exams.add_metric([state, priority or "none"], counts.get((state, priority), 0))
    yield exams
    failed = session.scalar(select(func.count()).where(Exam.state == ExamState.FAILED, _IS_LIVE))
    yield GaugeMetricFamily("rop_failed_live_exams", "Failed exams that are not historical", failed)
    unsent = session.scalar(select(func.count()).where(Exam.unsent, ~Exam.is_blind))
    yield GaugeMetricFamily("rop_exams_unsent", "Exams whose report is only in the data folder", unsent)
    dropped = select(func.count()).select_from(Exam).where(is_urgent_and_dropped(), Exam.acknowledged_at.is_(None))
    yield GaugeMetricFamily(
        "rop_urgent_reports_given_up",
        "Unacknowledged urgent reports that were given up before any destination had them",
        session.scalar(dropped),
    )
    missing = session.scalar(select(func.count()).where(Loss.exam_id.is_not(None), ~Loss.given_up))
    yield GaugeMetricFamily("rop_missing_images", "Images refused or cut off, and not received since", missing)


def _backlog(session: Session) -> Iterator[Metric]:
    # Here and below, a bare min() would let the database walk the time's index through every finished exam.
    waiting = select(func.min(Exam.last_received_at)).where(Exam.state.in_(_UNREPORTED), _IS_LIVE).group_by(Exam.state)
    yield GaugeMetricFamily(
        "rop_oldest_waiting_exam_seconds",
        "Time since the last image of the oldest exam that awaits a report",
        max(map(_age, session.scalars(waiting)), default=0),
    )
    active = select(func.count(), func.min(Exam.due_at).filter(_IS_LIVE))
    active = active.where(Exam.state.in_((ExamState.WAITING, ExamState.GRADING)))
    count, oldest = session.execute(active.where(exam_is_quiet() | (Exam.state == ExamState.GRADING))).one()
    yield GaugeMetricFamily("rop_exams_due", "Complete exams that wait for a worker, or are with one", count)
    yield GaugeMetricFamily("rop_oldest_due_exam_seconds", "How long the first live one has been due", _age(oldest))


def _deliveries(session: Session) -> Iterator[Metric]:
    has_failed = Delivery.error.is_not(None) & Delivery.transaction_uid.is_(None)
    groups = Delivery.outbox_id, Delivery.state
    outstanding = select(*groups, func.count(), func.count().filter(has_failed)).where(Delivery.undelivered())
    counts: Counter[tuple[str, DeliveryState]] = Counter()
    failures = counts.copy()
    for outbox_id, state, count, failed in session.execute(outstanding.group_by(*groups)):
        counts[outbox_id, state] = count
        failures[outbox_id, state] = failed
    undelivered = GaugeMetricFamily("rop_undelivered", "Objects not delivered", labels=["destination", "state"])
    failing = GaugeMetricFamily("rop_failing_deliveries", "Pending objects whose try failed", labels=["destination"])
    for outbox_id, destination in session.execute(select(Outbox.id, Outbox.destination)):
        for state in (DeliveryState.PENDING, DeliveryState.PARKED):
            undelivered.add_metric([destination, state], counts[outbox_id, state])
        failing.add_metric([destination], failures[outbox_id, DeliveryState.PENDING])
    yield undelivered
    yield failing

    # A report has arrived even while the images that go with it are on their way.
    lacking = select(Delivery.revision_id).where(Delivery.undelivered(), Delivery.image_id.is_(None))
    oldest = select(Revision.priority, func.min(Revision.created_at)).where(Revision.id.in_(lacking))
    oldest = oldest.where(~Revision.historical)
    ages = {priority: _age(created) for priority, created in session.execute(oldest.group_by(Revision.priority))}
    yield GaugeMetricFamily(
        "rop_oldest_undelivered_report_seconds",
        "Age of the oldest report that a destination lacks",
        max(ages.values(), default=0),
    )
    yield GaugeMetricFamily(
        "rop_oldest_undelivered_urgent_report_seconds",
        "Age of the oldest urgent report that a destination lacks",
        ages.get(Priority.URGENT, 0),
    )


def _results(session: Session) -> Iterator[Metric]:
    total, latest = session.execute(select(func.count(), func.max(Revision.created_at)).where(Revision.is_alarm)).one()
    yield CounterMetricFamily("rop_urgent_reports", "Urgent revisions ever issued", total)
    issued_at = latest.timestamp() if latest else 0
    yield GaugeMetricFamily("rop_last_urgent_report_timestamp_seconds", "When the latest was issued", issued_at)

    reported = GaugeMetricFamily(
        "rop_reported_exams", "Exams of the last week, and of the eight before", labels=["window", "priority"]
    )
    start = now() - _RECENT
    received = Exam.last_received_at
    windows = {"recent": received >= start, "baseline": (received >= start - _BASELINE) & (received < start)}
    for window, within in windows.items():
        for priority in Priority:  # Each is one range of an index, which is quicker than grouping.
            count = select(func.count()).where(Exam.priority == priority, within, _IS_LIVE, ~Exam.at_bedside)
            reported.add_metric([window, priority], session.execute(count).scalar_one())
    yield reported


def _follow_up(settings: Settings, session: Session) -> Iterator[Metric]:
    """Count the infants who are overdue, due today and due later, by the date in each one's own unit."""
    owed = select(Infant.unit, chased_date(session).label("due")).where(Infant.due.is_not(None)).subquery()
    by_date = select(owed.c.unit, owed.c.due, func.count()).where(owed.c.due.is_not(None))
    counts = {"overdue": 0, "due": 0, "later": 0}
    longest = timedelta()
    for unit, due, count in session.execute(by_date.group_by(owed.c.unit, owed.c.due)):
        today = settings.today(unit)
        if due < today:
            counts["overdue"] += count
        elif due == today:
            counts["due"] += count
        else:
            counts["later"] += count
        longest = max(longest, today - due)
    infants = GaugeMetricFamily("rop_infants", "Infants whose screening is open", labels=["follow_up"])
    for name, count in counts.items():
        infants.add_metric([name], count)
    yield infants
    overdue = longest.total_seconds()
    yield GaugeMetricFamily("rop_longest_overdue_seconds", "How long the first of them has been overdue", overdue)
    # A death does not count, since the patient feed reports one even where nobody keeps the records.
    closed = select(Infant.id).where(Infant.closure.in_((Closure.COMPLETE, Closure.HANDED_OVER)))
    in_use = session.scalar(closed.limit(1)) is not None
    yield GaugeMetricFamily("rop_follow_up_in_use", "Whether a person has closed a record here", in_use)


def _newborns(session: Session) -> Iterator[Metric]:
    waits = [_age(newborn.since) for newborn in waiting_newborns(session)]
    yield GaugeMetricFamily("rop_listed_newborns", "Newborns who wait to be enrolled or dismissed", len(waits))
    yield GaugeMetricFamily("rop_oldest_listed_newborn_seconds", "The longest of their waits", max(waits, default=0))


def _pulls(session: Session) -> Iterator[Metric]:
    """From the audit trail, since `rop pull` is a process that nobody scrapes."""
    is_recent_pull = (AuditEntry.at > now() - timedelta(days=1)) & (AuditEntry.action == Action.PULLED)
    total, short = session.execute(select(func.count(), func.count(AuditEntry.detail)).where(is_recent_pull)).one()
    pulled = GaugeMetricFamily("rop_pulled_studies", "Studies asked of a PACS in the last day", labels=["outcome"])
    pulled.add_metric(["whole"], total - short)
    pulled.add_metric(["short"], short)
    yield pulled


def _hospital(session: Session) -> Iterator[Metric]:
    pending = Notification.due_at.is_not(None)
    failing = session.scalar(select(func.count()).where(pending, Notification.failures > 0))
    yield GaugeMetricFamily("rop_failing_notifications", "Notifications whose latest try failed", failing)
    unanswered = select(Notification.since).join(Exam).where(pending, Exam.acknowledged_at.is_(None))
    alarms = session.scalars(unanswered.where(Notification.topic == Topic.URGENT))
    yield GaugeMetricFamily(
        "rop_oldest_unacknowledged_seconds",
        "Age of the oldest urgent result that is being notified",
        max(map(_age, alarms), default=0),
    )
    retried = select(func.count()).where(HistoryRequest.due_at.is_not(None), HistoryRequest.error.is_not(None))
    yield GaugeMetricFamily(
        "rop_failing_history_requests", "New infants whose earlier exams could not be fetched", session.scalar(retried)
    )


def _age(since: datetime | None) -> float:
    if since is None:
        return 0.0
    return max((now() - since).total_seconds(), 0.0)
