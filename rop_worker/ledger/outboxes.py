"""Which objects go to which destination."""

import uuid
from collections.abc import Collection, Mapping, Sequence

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from rop_worker.config.destinations import Destination
from rop_worker.ledger import Delivery, DeliveryState, Exam, Image, Ledger, Outbox, Revision, now
from rop_worker.ledger.tables import ORIGINAL


def open_outboxes(ledger: Ledger, by_unit: Mapping[str, Sequence[Destination]]) -> dict[str, Destination]:
    """The destinations by outbox id, with everything undelivered made due, since the settings may have been put right.

    What was waiting for a destination that is gone moves to those of its unit that want it and lack it: correcting a
    mistyped address must not strand the reports written meanwhile. What a destination no longer wants stops waiting.
    """
    addressed = {destination.address: destination for of_unit in by_unit.values() for destination in of_unit}
    with ledger.write(lock="outboxes") as session:
        known = {outbox.destination: outbox.id for outbox in session.scalars(select(Outbox))}
        outboxes = {known.get(address) or uuid.uuid4().hex: destination for address, destination in addressed.items()}
        for key, destination in outboxes.items():
            units = [unit for unit, of_unit in by_unit.items() if destination in of_unit]
            session.merge(Outbox(id=key, destination=destination.address, objects=[*destination.objects], units=units))
            unwanted = Delivery.undelivered(), Delivery.outbox_id == key, Delivery.kind.not_in(destination.objects)
            for delivery in session.scalars(select(Delivery).where(*unwanted)).all():
                session.add(delivery.drop("this destination no longer wants it"))
        session.execute(update(Delivery).where(Delivery.undelivered()).values(due_at=now()))
        gone = select(Delivery).where(Delivery.undelivered(), Delivery.outbox_id.not_in(outboxes))
        for stranded in session.scalars(gone).all():
            stranded.error = "this destination is no longer in send_to"
            wanted = wanted_objects(session, outboxes, stranded.revision.exam.unit)
            _move(stranded, {key for key, kinds in wanted.items() if stranded.kind in kinds})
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


def drop_superseded(session: Session, exam: Exam) -> None:
    """Stop sending an exam's earlier revisions. One that arrived after the latest would seem to replace it."""
    for revision in exam.revisions:
        for delivery in revision.deliveries if revision.is_superseded else ():
            if delivery.state in (DeliveryState.PENDING, DeliveryState.PARKED) and not delivery.image_id:
                session.add(delivery.drop("a later revision goes in its place"))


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
    deliveries = []
    for outbox_id, wanted in wanted_by.items():
        deliveries += [Delivery(kind=kind, outbox_id=outbox_id) for kind in revision.objects if kind in wanted]
        if ORIGINAL in wanted:
            new = (image for image in images if (outbox_id, image.id) not in addressed)
            deliveries += [Delivery(kind=ORIGINAL, image_id=image.id, outbox_id=outbox_id) for image in new]
    return deliveries
