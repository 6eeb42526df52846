"""Which objects go to which destination, and in what order."""

import uuid
from collections.abc import Collection, Mapping, Sequence
from itertools import chain, product, takewhile

from sqlalchemy import bindparam, func, select, update
from sqlalchemy.orm import Session

from rop_clinical import Priority, rank
from rop_worker.config.destinations import MESSAGES, PLAIN_FILES, Destination
from rop_worker.ledger import Delivery, DeliveryState, Exam, Image, Ledger, Outbox, Revision, now
from rop_worker.ledger.tables import ORIGINAL

NO_LONGER_SET = "this destination is no longer in send_to"
_SIGNED_ONLY = "signed-only"  # Among an outbox's objects, if it takes no preliminary report.
_REMOVED = "removed"  # Among an outbox's objects, if the service last started without its destination.
_UNDELIVERED = (DeliveryState.PENDING, DeliveryState.PARKED)
_TURNS = 4 * len(Priority)  # Reports or images, live or old, at each priority.

# One index look-up for each turn, until one finds a row: sorting what is due would take as long as the outbox is full.
_DUE = select(Delivery.id).where(Delivery.outbox_id == bindparam("outbox_id"), Delivery.due_at <= bindparam("now"))
_FIRST_OF_EACH_TURN = [
    _DUE.where(Delivery.state == state, Delivery.turn == turn).order_by(Delivery.due_at, Delivery.id).limit(1)
    for turn, state in product(range(_TURNS), _UNDELIVERED)
]
_MOST_PRESSING = select(func.coalesce(*(first.scalar_subquery() for first in _FIRST_OF_EACH_TURN)))


def open_outboxes(ledger: Ledger, by_unit: Mapping[str, Sequence[Destination]]) -> dict[str, Destination]:
    """Give each destination its outbox as the service starts, and return the destinations by outbox id.

    Everything undelivered is made due, since the settings may have been put right.

    What was waiting for a destination that is gone moves to those of its unit that want it and lack it: correcting a
    mistyped address must not strand the reports written meanwhile. What a destination no longer wants stops waiting.
    """
    addressed = {destination.address: destination for destination in chain.from_iterable(by_unit.values())}
    with ledger.write(lock="outboxes") as session:
        known = {outbox.destination: outbox.id for outbox in session.scalars(select(Outbox))}
        outboxes = {known.get(address) or uuid.uuid4().hex: destination for address, destination in addressed.items()}
        for key, destination in outboxes.items():
            units = [unit for unit, of_unit in by_unit.items() if destination in of_unit]
            _save_outbox(session, key, destination, units)
        for outbox in session.scalars(select(Outbox).where(Outbox.id.not_in(outboxes))):
            if not is_removed(outbox):
                outbox.objects = [*outbox.objects, _REMOVED]
        session.execute(update(Delivery).where(Delivery.undelivered()).values(due_at=now()))
        gone = select(Delivery).where(Delivery.undelivered(), Delivery.outbox_id.not_in(outboxes))
        for stranded in session.scalars(gone).all():
            stranded.error = NO_LONGER_SET
            keys = wanted_objects(session, outboxes, stranded.revision.exam.unit)
            _move(stranded, {key for key in keys if _is_wanted(stranded, session.get_one(Outbox, key))})
    return outboxes


def _save_outbox(session: Session, outbox_id: str, destination: Destination, units: list[str]) -> None:
    """Note what a destination wants now, and drop whatever waits for it that it no longer wants."""
    wanted = list(destination.objects)
    if destination.signed_only:
        wanted.append(_SIGNED_ONLY)
    before = session.get(Outbox, outbox_id)
    has_changed = before is not None and before.objects != wanted
    outbox = session.merge(Outbox(id=outbox_id, destination=destination.address, objects=wanted, units=units))
    if not has_changed:
        return
    waiting = select(Delivery).where(Delivery.undelivered(), Delivery.outbox_id == outbox_id)
    for delivery in session.scalars(waiting).all():
        if not _is_wanted(delivery, outbox):
            session.add(delivery.drop("this destination no longer wants it"))


def is_removed(outbox: Outbox) -> bool:
    """Whether the service last started without this destination, so that nothing is sent there."""
    return _REMOVED in outbox.objects


def _is_wanted(delivery: Delivery, outbox: Outbox) -> bool:
    if delivery.image_id:
        return ORIGINAL in outbox.objects
    return delivery.kind in outbox.objects and _takes(outbox, delivery.revision.exam, delivery.revision)


def _move(stranded: Delivery, wanting: set[str]) -> None:
    """Give an object whose destination is gone to each of these outboxes that lacks it."""
    same = {}
    for delivery in stranded.revision.deliveries:
        if delivery.kind == stranded.kind and delivery.image_id == stranded.image_id:
            same[delivery.outbox_id] = delivery
    for outbox_id in wanting:
        if outbox_id not in same:
            moved = new_delivery(stranded.revision, stranded.kind, outbox_id, stranded.image_id)
            stranded.revision.deliveries.append(moved)
        elif same[outbox_id].state is DeliveryState.MOVED:
            same[outbox_id].restart()
        else:
            continue
        stranded.state = DeliveryState.MOVED


def drop_superseded(session: Session, exam: Exam) -> None:
    """Stop sending an exam's earlier revisions. One that arrived after the latest would seem to replace it."""
    for revision in exam.revisions[:-1]:
        for delivery in revision.deliveries:
            if delivery.is_undelivered and is_superseded(delivery):
                session.add(delivery.drop("a later revision goes in its place"))


def is_superseded(delivery: Delivery) -> bool:
    """Whether its destination takes a later revision. One for another chart does not replace a withdrawal."""
    if delivery.image_id:
        return False
    revision = delivery.revision
    later = revision.exam.revisions[revision.number :]
    taken = (other for other in later if _takes(delivery.outbox, revision.exam, other))
    chart = revision.infant_id, revision.filed_under
    return any(not revision.withdrawn or (other.infant_id, other.filed_under) == chart for other in taken)


def _takes(outbox: Outbox, exam: Exam, revision: Revision) -> bool:
    """Whether an outbox takes a revision.

    A destination that wants only signed reports also takes a withdrawal: of a signed report, or of a preliminary one
    that it was sent before it asked for signed ones only.
    """
    if _is_kept_for_blind_reading(exam, revision):
        return False
    if _SIGNED_ONLY not in outbox.objects:
        return True
    if not revision.withdrawn:
        return is_signed(revision)
    earlier = reversed(exam.revisions[: revision.number - 1])
    withdrawn = list(takewhile(lambda other: not other.withdrawn, earlier))
    return any(is_signed(other) or _was_tried(other, outbox) for other in withdrawn)


def _was_tried(revision: Revision, outbox: Outbox) -> bool:
    reports = [delivery for delivery in revision.deliveries if not delivery.image_id]
    return any(delivery.attempts and delivery.outbox_id == outbox.id for delivery in reports)


def _is_kept_for_blind_reading(exam: Exam, revision: Revision) -> bool:
    """Whether a report is held back because a blind reader could see it in the PACS. An urgent one never is."""
    if not exam.is_blind or revision.historical or is_signed(revision):
        return False
    if revision.withdrawn:  # There is nothing to withdraw unless an urgent report went out.
        return all(earlier.priority is not Priority.URGENT for earlier in exam.revisions)
    return revision.priority is not Priority.URGENT


def is_signed(revision: Revision) -> bool:
    """Whether a revision is final or corrected."""
    return revision.result.get("status") in ("final", "corrected")


def latest_taken(exam: Exam, outbox: Outbox) -> Revision | None:
    """The latest revision that an outbox takes, if it takes any."""
    return next((revision for revision in reversed(exam.revisions) if _takes(outbox, exam, revision)), None)


def report_objects(exam: Exam, revision: Revision, outbox: Outbox) -> list[str]:
    """The kinds of object in which an outbox gets a revision, if it takes it."""
    if not _takes(outbox, exam, revision):
        return []
    kinds = [*revision.objects, *PLAIN_FILES]
    if revision.document:
        kinds += MESSAGES
    return [kind for kind in kinds if kind in outbox.objects]


def new_delivery(revision: Revision, kind: str, outbox_id: str, image_id: int | None = None) -> Delivery:
    """Make a delivery with its turn: reports go before images, then live exams before old ones, then by priority."""
    turn = len(Priority) - 1 - rank(revision.priority)
    if revision.historical:
        turn += len(Priority)
    if image_id is not None:
        turn += 2 * len(Priority)
    return Delivery(kind=kind, outbox_id=outbox_id, image_id=image_id, turn=turn)


def most_pressing(session: Session, outbox_id: str) -> Delivery | None:
    """Of the deliveries that are due in the earliest turn, the one that has been due longest."""
    found = session.scalar(_MOST_PRESSING, {"outbox_id": outbox_id, "now": now()})
    if found is None:
        return None
    return session.get_one(Delivery, found)


def wanted_objects(session: Session, outbox_ids: Collection[str], unit: str) -> dict[str, list[str]]:
    """The kinds of object that each of a unit's outboxes takes."""
    outboxes = (session.get_one(Outbox, outbox_id) for outbox_id in outbox_ids)
    return {outbox.id: outbox.objects for outbox in outboxes if unit in outbox.units}


def address(
    session: Session, revision: Revision, images: Sequence[Image], wanted_by: Mapping[str, list[str]]
) -> list[Delivery]:
    """The deliveries of a new revision. An original image goes to a destination once, with the first that covers it."""
    earlier = select(Delivery.outbox_id, Delivery.image_id).join(Revision)
    earlier = earlier.where(Revision.exam_id == revision.exam_id, Delivery.state != DeliveryState.MOVED)
    addressed = {(outbox_id, image_id) for outbox_id, image_id in session.execute(earlier)}
    exam = session.get_one(Exam, revision.exam_id)
    deliveries = []
    for outbox_id, wanted in wanted_by.items():
        kinds = report_objects(exam, revision, session.get_one(Outbox, outbox_id))
        deliveries += [new_delivery(revision, kind, outbox_id) for kind in kinds]
        if ORIGINAL in wanted:
            new = (image for image in images if (outbox_id, image.id) not in addressed)
            deliveries += [new_delivery(revision, ORIGINAL, outbox_id, image.id) for image in new]
    return deliveries
