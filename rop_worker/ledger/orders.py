"""Open and cancelled orders, so that the notifications and the metrics need not derive each record."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime, time, timedelta
from typing import Any

from sqlalchemy import ForeignKey, delete
from sqlalchemy.orm import Mapped, Session, mapped_column

from rop_clinical.record import OpenOrder, Order, Record, cancelled, open_orders, unacknowledged
from rop_worker.config.settings import Settings
from rop_worker.ledger.tables import Infant, Table, now

_MORNING = time(8)


class OrderedInfant(Table):
    """A record with a signed treatment or bedside examination that is still owed. `RecordWriter` writes it."""

    __tablename__ = "ordered_infants"

    infant_id: Mapped[str] = mapped_column(ForeignKey("infants.id", ondelete="CASCADE"), primary_key=True)
    due: Mapped[date]  # The earliest of its orders' dates.
    last_day: Mapped[date]  # The latest of their deadlines.
    entered_at: Mapped[datetime]  # When the record last gained an order to acknowledge.
    waiting: Mapped[list[str]]  # The key of each order that the unit has not acknowledged.
    is_waiting: Mapped[bool]  # Whether `waiting` holds any.
    near_at: Mapped[datetime | None]  # The morning before the first treatment's deadline, in the unit's time zone.
    late_at: Mapped[datetime | None]  # The end of that deadline's day.


class CancelledOrder(Table):
    """An order that was taken back or corrected away, and has not been given again. `RecordWriter` writes it."""

    __tablename__ = "cancelled_orders"

    infant_id: Mapped[str] = mapped_column(ForeignKey("infants.id", ondelete="CASCADE"), primary_key=True)
    what: Mapped[str] = mapped_column(primary_key=True)  # As in "treatment of the left eye".
    at: Mapped[datetime]


def key_of(order: Order) -> str:
    """An order as text, which is the same wherever and whenever it is derived."""
    owed = order.owed
    return f"{owed.what}/{owed.eye or ''}/{owed.by}/{order.deadline or ''}/{order.given_at.timestamp():.6f}"


def cache_orders(session: Session, settings: Settings, infant: Infant, record: Record) -> None:
    """Bring one infant's row up to date. Only the surviving infant of a record has one."""
    orders = open_orders(record, infant.unit) if infant.id == record.id else []
    row = session.get(OrderedInfant, infant.id, populate_existing=True)
    if not orders:
        if row is not None:
            session.delete(row)
        return
    columns = order_columns(orders, settings, infant.unit)
    if row is None:
        session.add(OrderedInfant(infant_id=infant.id, **columns))
        return
    if set(columns["waiting"]) <= set(row.waiting):
        columns["entered_at"] = row.entered_at
    for column, value in columns.items():
        setattr(row, column, value)


def note_cancellations(session: Session, infant: Infant, before: Record, after: Mapping[str, Record]) -> None:
    """Note the orders that a change has taken from a record's surviving infant, and forget those that are back."""
    if infant.id == before.id:
        at = now()
        for each in cancelled(open_orders(before, infant.unit), after):
            survivor_id = after[each.signature.infant_id].id
            session.merge(CancelledOrder(infant_id=survivor_id, what=each.order.owed.text, at=at))
    ordered = [each.order.owed.text for each in open_orders(after[infant.id], infant.unit)]
    if ordered:
        session.execute(delete(CancelledOrder).filter_by(infant_id=infant.id).where(CancelledOrder.what.in_(ordered)))


def order_columns(orders: Sequence[OpenOrder], settings: Settings, unit: str) -> dict[str, Any]:
    """The row of a record that has these orders, as if those that wait had just come."""
    waiting = [key_of(each.order) for each in unacknowledged(orders)]
    return {
        "due": min(each.order.owed.by for each in orders),
        "last_day": max(each.order.last_day for each in orders),
        "entered_at": now(),
        "waiting": waiting,
        "is_waiting": bool(waiting),
        **_deadline_columns(orders, settings, unit),
    }


def _deadline_columns(orders: Sequence[OpenOrder], settings: Settings, unit: str) -> Mapping[str, datetime | None]:
    deadlines = [each.order.deadline for each in orders if each.order.deadline and not each.is_carried_over]
    if not deadlines:
        return {"near_at": None, "late_at": None}
    zone = settings.of_unit(unit).time_zone
    return {
        "near_at": datetime.combine(min(deadlines) - timedelta(days=1), _MORNING, zone).astimezone(),
        "late_at": datetime.combine(min(deadlines) + timedelta(days=1), time(), zone).astimezone(),
    }
