"""Which objects go to which destination."""

import uuid
from collections.abc import Collection, Sequence

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from rop_worker.config.destinations import Destination
from rop_worker.ledger import Delivery, DeliveryState, Exam, Image, Ledger, Outbox, Revision, now
from rop_worker.ledger.tables import ORIGINAL


def open_outboxes(ledger: Ledger, destinations: Sequence[Destination]) -> dict[str, Destination]:
    """The destinations by outbox id, with everything undelivered made due, since the settings may have been put right.

    What was waiting for a destination that is gone moves to those that want it and lack it: correcting a mistyped
    address must not strand the reports written meanwhile. What a destination no longer wants stops waiting.
    """
    with ledger.write(lock="outboxes") as session:
        known = {outbox.destination: outbox.id for outbox in session.scalars(select(Outbox))}
        outboxes = {known.get(destination.address) or uuid.uuid4().hex: destination for destination in destinations}
        for key, destination in outboxes.items():
            session.merge(Outbox(id=key, destination=destination.address, objects=list(destination.objects)))
            unwanted = Delivery.undelivered(), Delivery.outbox_id == key, Delivery.kind.not_in(destination.objects)
            for delivery in session.scalars(select(Delivery).where(*unwanted)).all():
                session.add(delivery.drop("this destination no longer wants it"))
        session.execute(update(Delivery).where(Delivery.undelivered()).values(due_at=now()))
        for stranded in session.scalars(
            select(Delivery).where(Delivery.undelivered(), Delivery.outbox_id.not_in(outboxes))
        ).all():
            stranded.error = "this destination is no longer in send_to"
            _move(stranded, {key for key, destination in outboxes.items() if stranded.kind in destination.objects})
    return outboxes


def _move(stranded: Delivery, wanting: set[str]) -> None:
    same = {
        d.outbox_id: d
        for d in stranded.revision.deliveries
        if (d.kind, d.image_id) == (stranded.kind, stranded.image_id)
    }
    for outbox_id in wanting:
        if outbox_id not in same:
            stranded.revision.deliveries.append(
                Delivery(kind=stranded.kind, image_id=stranded.image_id, outbox_id=outbox_id)
            )
        elif same[outbox_id].state is DeliveryState.MOVED:
            same[outbox_id].restart()
        else:
            continue
        stranded.state = DeliveryState.MOVED


def drop_superseded(session: Session, exam_id: str) -> None:
    """Stop sending an exam's earlier revisions. One that arrived after the latest would seem to replace it."""
    earlier = select(Revision.id).join(Exam).where(Exam.id == exam_id, Revision.number < Exam.revision)
    waiting = select(Delivery).where(Delivery.revision_id.in_(earlier), Delivery.image_id.is_(None))
    for delivery in session.scalars(waiting).all():
        if delivery.state in (DeliveryState.PENDING, DeliveryState.PARKED):
            session.add(delivery.drop("a later revision goes in its place"))


def wanted_objects(session: Session, outbox_ids: Collection[str]) -> dict[str, list[str]]:
    """The kinds of object that each of these outboxes takes."""
    return {outbox_id: session.get_one(Outbox, outbox_id).objects for outbox_id in outbox_ids}


def address(
    session: Session, revision: Revision, images: Sequence[Image], outbox_ids: Collection[str]
) -> list[Delivery]:
    """The deliveries of a new revision. An original image goes to a destination once, with the first that covers it."""
    earlier = select(Delivery.outbox_id, Delivery.image_id).join(Revision)
    earlier = earlier.where(Revision.exam_id == revision.exam_id, Delivery.state != DeliveryState.MOVED)
    addressed = {(outbox_id, image_id) for outbox_id, image_id in session.execute(earlier)}
    deliveries = []
    for outbox_id, wanted in wanted_objects(session, outbox_ids).items():
        deliveries += [Delivery(kind=kind, outbox_id=outbox_id) for kind in revision.objects if kind in wanted]
        if ORIGINAL in wanted:
            new = (image for image in images if (outbox_id, image.id) not in addressed)
            deliveries += [Delivery(kind=ORIGINAL, image_id=image.id, outbox_id=outbox_id) for image in new]
    return deliveries
