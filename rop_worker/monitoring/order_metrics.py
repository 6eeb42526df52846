"""Metrics on what readers have ordered: whether the units know, and how near the treatments' deadlines are."""

from collections.abc import Iterator

from prometheus_client.metrics_core import GaugeMetricFamily, Metric
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from rop_worker.ledger import OrderedInfant, now


def order_metrics(session: Session) -> Iterator[Metric]:
    """Each infant counts once, by its earliest deadline."""
    moment = now()
    deadlines = {
        "ahead": OrderedInfant.near_at > moment,
        "near": (OrderedInfant.near_at <= moment) & (OrderedInfant.late_at > moment),
        "passed": OrderedInfant.late_at <= moment,
    }
    owed = GaugeMetricFamily(
        "rop_treatments_owed", "Infants whose ordered treatment is not recorded", labels=["deadline"]
    )
    for name, condition in deadlines.items():
        owed.add_metric([name], session.execute(select(func.count()).where(condition)).scalar_one())
    yield owed
    oldest = session.scalar(select(func.min(OrderedInfant.entered_at)).where(OrderedInfant.is_waiting)) or moment
    yield GaugeMetricFamily(
        "rop_oldest_unacknowledged_order_seconds",
        "How long a signed treatment or bedside examination has waited for its unit",
        max((moment - oldest).total_seconds(), 0),
    )
