"""Storage Commitment in the ledger. An object that is stored but not yet committed stays undelivered, and falls due.

So silence needs no timer of its own: the object is sent again when its wait is over, like any other.
"""

import logging
from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from dicom_node.scu.commitment import Commitment
from rop_worker.ledger import Action, AuditEntry, Delivery, DeliveryState, Ledger, now
from rop_worker.ledger.work.back_off import back_off

log = logging.getLogger(__name__)

_TRIES = 3  # Then it is parked, for a person to look at. The tries go on.
_LONGEST_WAIT = timedelta(days=1)
_FIRST_RESEND_SECONDS = 10
_NO_ANSWER = "it was stored, but no commitment came"


def await_commitment(session: Session, delivery: Delivery, entry: AuditEntry, seconds: float) -> None:
    """Note that the destination has stored the object, and is about to be asked to commit it."""
    if delivery.transaction_uid:
        delivery.error = _NO_ANSWER
    elif not delivery.uncommitted:
        delivery.error = None
    delivery.uncommitted += 1
    delivery.transaction_uid = entry.transaction_uid
    delivery.state = DeliveryState.PENDING
    if delivery.uncommitted > _TRIES:
        delivery.state = DeliveryState.PARKED
    delivery.due_at = now() + _growing(seconds, delivery)
    session.add(entry)


def record_commitment(ledger: Ledger, answer: Commitment) -> bool:
    """Note a destination's answer, and return whether we had asked for it.

    A late answer still counts for the objects that it commits, however often they have been sent since.
    """
    with ledger.write() as session:
        entries = _sent_under(session, answer.transaction_uid)
        for entry in entries:
            delivery = session.get_one(Delivery, entry.delivery_id, with_for_update=True)
            if delivery.state in (DeliveryState.DELIVERED, DeliveryState.MOVED) or not delivery.uncommitted:
                continue
            if entry.sop_instance_uid in answer.committed:
                delivery.settle()
                session.add(entry.followed_by(Action.COMMITTED))
                log.info("exam %s: %s committed by %s", entry.exam_id, entry.what, entry.peer)
            elif entry.sop_instance_uid in answer.failed and delivery.transaction_uid == answer.transaction_uid:
                _fail(session, delivery, entry, f"commitment failed: {answer.failed[entry.sop_instance_uid]}")
    return bool(entries)


def record_failed_request(session: Session, transaction_uid: str, why: str, *, refused: bool) -> None:
    """Commitment could not be asked for, so the objects are sent again. A refusal also parks them."""
    for entry in _sent_under(session, transaction_uid):
        delivery = session.get_one(Delivery, entry.delivery_id, with_for_update=True)
        if delivery.transaction_uid == transaction_uid:
            _fail(session, delivery, entry, f"it was stored, but commitment could not be asked for: {why}")
            if refused:
                delivery.state = DeliveryState.PARKED


def awaits_commitment(ledger: Ledger) -> bool:
    """Whether any destination owes an answer."""
    waiting = select(Delivery.id).where(Delivery.undelivered(), Delivery.uncommitted > 0)
    with ledger.read() as session:
        return session.scalar(waiting.limit(1)) is not None


def is_unanswered(ledger: Ledger, transaction_uid: str) -> bool:
    """Whether an object still awaits the answer to this request."""
    waiting = select(func.count()).where(Delivery.undelivered(), Delivery.transaction_uid == transaction_uid)
    with ledger.read() as session:
        return bool(session.scalar(waiting))


def _sent_under(session: Session, transaction_uid: str) -> Sequence[AuditEntry]:
    asked = AuditEntry.transaction_uid == transaction_uid, AuditEntry.action == Action.SENT
    return session.scalars(select(AuditEntry).where(*asked).order_by(AuditEntry.delivery_id)).all()


def _fail(session: Session, delivery: Delivery, entry: AuditEntry, why: str) -> None:
    delivery.transaction_uid = None
    delivery.error = why
    delivery.state = DeliveryState.PENDING
    if delivery.uncommitted >= _TRIES:
        delivery.state = DeliveryState.PARKED
    delivery.due_at = now() + _growing(_FIRST_RESEND_SECONDS, delivery)
    session.add(entry.followed_by(Action.UNCOMMITTED, why))
    log.warning("exam %s: %s will be sent to %s again, as %s", entry.exam_id, entry.what, entry.peer, why)


def _growing(seconds: float, delivery: Delivery) -> timedelta:
    return back_off(delivery.uncommitted, first=timedelta(seconds=seconds), longest=_LONGEST_WAIT)
