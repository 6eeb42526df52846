"""What each sender has sent lately: a tally by day in the ledger, and the metrics that are read from it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import timedelta
from itertools import pairwise
from typing import Any

from prometheus_client.metrics_core import GaugeMetricFamily, Metric
from sqlalchemy import Row, case, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.orm import Session

from rop_clinical import Refusal
from rop_worker.ledger import Image, now
from rop_worker.ledger.storage.grades import SavedFrame
from rop_worker.ledger.tables import SenderDay

MAX_SENDERS = 50
_OTHERS = "(all the other senders)"  # Too long to be an AE title.
_RECENT = timedelta(days=3)
_KNOWN = timedelta(weeks=8)
_NOT_THE_CAMERAS_FAULT = (Refusal.VIDEO, Refusal.FAILED)


def tally(session: Session, image: Image, frames: Sequence[SavedFrame]) -> None:
    """Count a newly graded image. By AE title alone, since a camera on a trolley changes its address."""
    refusals = [frame.findings.refusal for frame in frames if frame.findings.refusal not in _NOT_THE_CAMERAS_FAULT]
    insert = sqlite.insert if session.get_bind().dialect.name == "sqlite" else postgresql.insert
    row = insert(SenderDay).values(
        day=image.received_at.date(),
        sender=image.sender.rpartition("@")[0],
        frames=len(refusals),
        ungradable=sum(refusal is not None for refusal in refusals),
        last_received_at=image.received_at,
    )
    new = row.excluded
    last = SenderDay.last_received_at
    sums = {
        "frames": SenderDay.frames + new.frames,
        "ungradable": SenderDay.ungradable + new.ungradable,
        "last_received_at": case((new.last_received_at > last, new.last_received_at), else_=last),
    }
    session.execute(row.on_conflict_do_update(index_elements=["day", "sender"], set_=sums))


def sender_metrics(session: Session) -> Iterator[Metric]:
    """Each sender's gauges, from its tally by day."""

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
    """Group the days by sender. Callers choose their own titles, so only the most regular get a label each."""
    senders = defaultdict(list)
    for row in session.execute(select(SenderDay.__table__).where(SenderDay.day > now().date() - _KNOWN)):
        senders[row.sender].append(row)
    ranked = sorted(senders, key=lambda sender: (-len(senders[sender]), sender))
    for sender in ranked[MAX_SENDERS:]:
        senders[_OTHERS] += senders.pop(sender)
    return senders
