"""Giving up on a destination, and the reports that reach nobody as a result."""

from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import ColumnElement, exists, select
from sqlalchemy.orm import Session, aliased

from rop_clinical import Priority
from rop_clinical.plurals import count
from rop_worker.config.settings import Settings
from rop_worker.ledger import Action, Delivery, DeliveryState, Exam, Infant, Ledger, Outbox, Precedence, Revision
from rop_worker.ledger.work.outboxes import NO_LONGER_SET
from rop_worker.records.writer import Actor


@dataclass(frozen=True)
class GivenUp:
    """What came of giving up."""

    destinations: list[str]
    objects: int
    urgent_ids: list[str]  # The live urgent exams whose reports now reach no destination.

    @property
    def summary(self) -> str:
        """How much was dropped, as a sentence."""
        names = ", ".join(self.destinations)
        if not self.objects:
            return f"Nothing was waiting for {names}."
        return f"{count(self.objects, 'object')} will not be delivered to {names}."


def removed_destinations(session: Session, settings: Settings) -> list[str]:
    """Return the addresses that something waits for, although they are no longer in the settings.

    A command that is given only the data folder knows no destination, so it goes by what the service last found.
    """
    current = [url.partition("?")[0] for url in settings.all_send_to]
    waiting = exists().where(Delivery.outbox_id == Outbox.id, Delivery.undelivered())
    if not current:
        waiting = waiting.where(Delivery.error == NO_LONGER_SET)
    removed = select(Outbox.destination).where(Outbox.destination.not_in(current), waiting)
    return list(session.scalars(removed.order_by(Outbox.destination)))


def give_up(ledger: Ledger, actor: Actor, destinations: Collection[str], of_exams: ColumnElement[bool]) -> GivenUp:
    """Stop trying to deliver to these destinations what waits now, of the exams that meet a condition."""
    addressed = select(Exam).join(Revision).join(Delivery).join(Outbox)
    addressed = addressed.where(of_exams, Delivery.undelivered(), Outbox.destination.in_(destinations))
    chosen = select(Exam).where(Exam.id.in_(addressed.with_only_columns(Exam.id).correlate(None)))
    with ledger.write() as session:
        # Exams are locked before their deliveries, as when a report is issued.
        exams = {exam.id: exam for exam in session.scalars(chosen.order_by(Exam.id).with_for_update())}
        deliveries = session.scalars(addressed.with_only_columns(Delivery).with_for_update(of=Delivery)).all()
        dropped = [delivery for delivery in deliveries if delivery.revision.exam_id in exams]
        for delivery in dropped:
            session.add(delivery.drop(f"given up by {actor.name}"))
        urgent_ids = []
        for exam in exams.values():
            actor.audit(session, Action.GAVE_UP, f"delivery to {', '.join(destinations)}", exam)
            if exam.unsent and exam.priority is Priority.URGENT and exam.precedence != Precedence.HISTORICAL:
                urgent_ids.append(exam.id)
    return GivenUp(list(destinations), len(dropped), urgent_ids)


def is_urgent_and_dropped() -> ColumnElement[bool]:
    """Return the condition that an urgent report was dropped before any destination had it, and still matters.

    It matters for as long as the infant is owed a treatment or a bedside examination.
    """
    revision = aliased(Revision)
    delivery = aliased(Delivery)
    # An equality would make SQLite look each exam up among all dropped deliveries.
    is_dropped = delivery.state.not_in([state for state in DeliveryState if state is not DeliveryState.MOVED])
    of_exam = exists().where(revision.exam_id == Exam.id, delivery.revision_id == revision.id)
    was_dropped = of_exam.where(delivery.image_id.is_(None), is_dropped)
    owing = select(Infant.record_id).where(Infant.due.is_not(None), Infant.owes_something_pressing()).correlate(None)
    is_owed = Exam.infant_id.in_(select(Infant.id).where(Infant.record_id.in_(owing)).correlate(None))
    is_urgent = (Exam.priority == Priority.URGENT) & (Exam.precedence != Precedence.HISTORICAL)
    return is_urgent & Exam.unsent & was_dropped & is_owed
