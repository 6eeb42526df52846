"""What each sender has sent lately: a tally by day in the ledger, and the metrics that are read from it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime, timedelta
from itertools import pairwise
from typing import Any

from prometheus_client.metrics_core import GaugeMetricFamily, Metric
from sqlalchemy import Row, case, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.orm import Session

from rop_clinical import Refusal
from rop_worker.ledger import Image, now
from rop_worker.ledger.tables import SenderDay
from rop_worker.pipeline.grade.saved_grades import SavedFrame

MAX_SENDERS = 50
_OTHERS = "(all the other senders)"  # Too long to be an AE title.
_RECENT, _KNOWN = timedelta(days=3), timedelta(weeks=8)
_NOT_THE_CAMERAS_FAULT = (Refusal.VIDEO, Refusal.FAILED)


def tally(session: Session, images: Iterable[tuple[Image, Sequence[SavedFrame]]]) -> None:
    """By AE title alone, since a camera on a trolley changes its address."""
    refusals: defaultdict[tuple[date, str], list[Refusal | None]] = defaultdict(list)
    latest: dict[tuple[date, str], datetime] = {}
    for image, frames in images:
        key = image.received_at.date(), image.sender.rpartition("@")[0]
        refusals[key] += [f.findings.refusal for f in frames if f.findings.refusal not in _NOT_THE_CAMERAS_FAULT]
        latest[key] = max(image.received_at, latest.get(key, image.received_at))
    for key in sorted(latest):  # In one order, so that two workers cannot deadlock.
        _add(session, *key, refusals[key], latest[key])


def _add(session: Session, day: date, sender: str, refusals: Sequence[Refusal | None], latest: datetime) -> None:
    insert = sqlite.insert if session.get_bind().dialect.name == "sqlite" else postgresql.insert
    row = insert(SenderDay).values(
        day=day,
        sender=sender,
        frames=len(refusals),
        ungradable=sum(refusal is not None for refusal in refusals),
        last_received_at=latest,
    )
    new, last = row.excluded, SenderDay.last_received_at
    sums = {
        "frames": SenderDay.frames + new.frames,
        "ungradable": SenderDay.ungradable + new.ungradable,
        "last_received_at": case((new.last_received_at > last, new.last_received_at), else_=last),
    }
    session.execute(row.on_conflict_do_update(index_elements=["day", "sender"], set_=sums))


def sender_metrics(session: Session) -> Iterator[Metric]:
    def gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"rop_sender_{name}", meaning, labels=["sender", *labels])

    last = gauge("last_image_timestamp_seconds", "When its latest image came")
    active = gauge("active_days", "Days of the last eight weeks on which it sent")
    gap = gauge("longest_gap_seconds", "The longest time from one of those days to the next")
    frames = gauge("frames", "Frames of the last three days, and of the rest of eight weeks", "window")
    share = gauge("ungradable_ratio", "The share of those frames that was ungradable", "window")
    recent_after = now().date() - _RECENT
    for sender, rows in _by_sender(session).items():
        days = sorted({row.day for row in rows})
        last.add_metric([sender], max(row.last_received_at for row in rows).timestamp())
        active.add_metric([sender], len(days))
        gap.add_metric([sender], max(((b - a).total_seconds() for a, b in pairwise(days)), default=0))
        for window, is_recent in (("recent", True), ("baseline", False)):
            within = [row for row in rows if (row.day > recent_after) is is_recent]
            total = sum(row.frames for row in within)
            frames.add_metric([sender, window], total)
            if total:
                share.add_metric([sender, window], sum(row.ungradable for row in within) / total)
    yield from (last, active, gap, frames, share)


def _by_sender(session: Session) -> dict[str, list[Row[Any]]]:
    """Callers choose their own titles, so only the most regular get a label each."""
    senders = defaultdict(list)
    for row in session.execute(select(SenderDay.__table__).where(SenderDay.day > now().date() - _KNOWN)):
        senders[row.sender].append(row)
    ranked = sorted(senders, key=lambda sender: (-len(senders[sender]), sender))
    others = [row for sender in ranked[MAX_SENDERS:] for row in senders.pop(sender)]
    return senders | {_OTHERS: others} if others else senders
