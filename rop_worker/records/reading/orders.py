"""Acknowledging a reader's orders for the unit that must carry them out.

The functions that store take a session of `Ledger.write` with the lock RECORDS, and raise UserError.
"""

import hashlib
from collections.abc import Iterable
from typing import Any

from sqlalchemy.orm import Session

from rop_clinical.record import Acknowledged, OpenOrder, Order, acknowledgements_of, fold, open_orders, unacknowledged
from rop_worker.config.settings import Settings
from rop_worker.ledger import Action, Infant
from rop_worker.ledger.facts import to_json
from rop_worker.ledger.orders import key_of
from rop_worker.records.care.follow_up import check_length
from rop_worker.records.infants import survivor_of
from rop_worker.records.writer import Actor, RecordWriter, read_record
from rop_worker.text.errors import UserError

_LONGEST_NAME = 200


class OrdersChanged(UserError):
    """The orders that a person saw are no longer those that wait."""


def orders_of(session: Session, infant_id: str) -> list[OpenOrder]:
    """Return the open orders of an infant's record, as the unit that has the infant now sees them."""
    return open_orders(read_record(session, infant_id), survivor_of(session, infant_id).unit)


def order_in_words(order: Order) -> str:
    """Put an order in words, as in "treatment of the right eye, due 2027-01-11, deadline 2027-01-14"."""
    words = f"{order.owed.text}, due {order.owed.by}"
    if order.deadline:
        words += f", deadline {order.deadline}"
    return words


def order_as_json(each: OpenOrder) -> dict[str, Any]:
    """Return an open order as `rop infant show` and the API give it."""
    described = to_json(each.order.owed)
    described["deadline"] = each.order.deadline and each.order.deadline.isoformat()
    described["in_doubt"] = each.is_in_doubt
    described["stated_name"] = each.stated_name
    described["acknowledged_by"] = None
    described["acknowledged_at"] = None
    if each.acknowledgement:
        described["acknowledged_by"] = each.acknowledgement.event.confirmed_by or each.acknowledgement.author
        described["acknowledged_at"] = each.acknowledgement.at.isoformat(timespec="seconds")
    return described


def acknowledgement_in_words(event: Acknowledged) -> str:
    """Put an acknowledgement in words, for the infant's timeline."""
    orders = " and ".join(order.owed.text for order in event.orders)
    if event.is_carried_over:
        return f"Past its date at the upgrade, so nobody is paged for it: {orders}"
    return f"{event.confirmed_by or 'The unit'} acknowledged the order: {orders}"


def state_of(orders: Iterable[OpenOrder]) -> str:
    """Return a digest of some orders, by which a form or a program says which ones it was shown."""
    keys = sorted(key_of(each.order) for each in orders)
    return hashlib.sha256(" ".join(keys).encode()).hexdigest()[:16]


def has_signed(name: str, orders: Iterable[OpenOrder]) -> bool:
    """Whether a person or an account of this name gave or entered any of these orders."""
    return any(fold(name) in map(fold, each.signers) for each in orders)


def acknowledge_orders(
    session: Session,
    settings: Settings,
    actor: Actor,
    infant: Infant,
    *,
    confirmed_by: str = "",
    state: str | None = None,
) -> list[OpenOrder]:
    """Note that the unit knows of an infant's orders, and return those that waited. A repeat counts once.

    `confirmed_by` is the person in the unit, if the actor only spoke to them. `state` is that of the orders that the
    actor was shown.
    """
    writer = RecordWriter(session, settings, infant.id)
    survivor = writer.infant(writer.record.id)
    orders = open_orders(writer.record, survivor.unit)
    waiting = unacknowledged(orders)
    if not orders:
        raise UserError("no treatment or bedside examination is ordered for this infant")
    if state is not None and state != state_of(orders):
        raise OrdersChanged("the orders have changed meanwhile; read them again, and acknowledge those")
    if not waiting:
        return []
    confirmed_by = " ".join(confirmed_by.split())
    check_length("name", confirmed_by, _LONGEST_NAME)
    if has_signed(confirmed_by or actor.name, waiting):
        raise UserError("whoever gave an order cannot acknowledge it; name the person in the unit who confirmed it")
    for infant_id, event in acknowledgements_of(waiting, survivor.unit, confirmed_by=confirmed_by):
        writer.enter(actor, infant_id, event)
    what = "; ".join(order_in_words(each.order) for each in waiting)
    if confirmed_by:
        what += f"; by {confirmed_by}"
    actor.audit(session, Action.ACKNOWLEDGED, what, survivor)
    writer.save()
    return waiting


def undo_acknowledgement(session: Session, settings: Settings, actor: Actor, infant: Infant) -> list[OpenOrder]:
    """Take back the acknowledgements of an infant's open orders, and return those that wait again."""
    writer = RecordWriter(session, settings, infant.id)
    survivor = writer.infant(writer.record.id)
    acknowledged = [each for each in open_orders(writer.record, survivor.unit) if each.acknowledgement]
    if not acknowledged:
        raise UserError("no open order of this infant is acknowledged")
    orders = {each.order for each in acknowledged}
    for fact in writer.record.facts.of(Acknowledged):
        if fact.event.unit == survivor.unit and orders.intersection(fact.event.orders):
            writer.take_back(actor, fact)
    actor.audit(session, Action.ACKNOWLEDGED, "no order", survivor)
    writer.save()
    return acknowledged
