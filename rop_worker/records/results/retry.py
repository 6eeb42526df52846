"""What `rop retry` writes in the ledger. The running service does the work. Each function says what it did."""

from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import delete, func, select, true, update
from sqlalchemy.orm import Session

from rop_clinical import Priority
from rop_clinical.plurals import count
from rop_worker.config.settings import Settings
from rop_worker.ledger import (
    Delivery,
    DeliveryState,
    Exam,
    ExamState,
    Hold,
    Image,
    Ledger,
    Outbox,
    Revision,
    find_exam,
    locked_exam,
    now,
)
from rop_worker.ledger.storage.restoring import HELD_BACK
from rop_worker.ledger.tables import ORIGINAL
from rop_worker.ledger.work import exam_states
from rop_worker.ledger.work.outboxes import is_removed, latest_taken, new_delivery, report_objects
from rop_worker.records.results.give_up import removed_destinations
from rop_worker.text.errors import UserError


@dataclass(frozen=True)
class Retried:
    """What came of ending the waits."""

    exams: int
    objects: int
    removed: dict[str, int]  # The objects that wait for each destination that is no longer in the settings.

    @property
    def made_due(self) -> bool:
        """Whether the service will now try anything."""
        return bool(self.exams or self.objects)

    @property
    def summary(self) -> str:
        """All of it, in sentences."""
        sentences = []
        if self.made_due:
            counts = {"exam": self.exams, "undelivered object": self.objects}
            due = [count(number, what) for what, number in counts.items() if number]
            sentences.append(f"To be tried now: {' and '.join(due)}.")
        for address, objects in self.removed.items():
            sentences.append(f"{count(objects, 'object')} cannot go to {address}, which is no longer in the settings.")
        return " ".join(sentences) or "Nothing has failed or awaits delivery."


def try_now(ledger: Ledger, settings: Settings, exam_id: str | None) -> Retried:
    """End the waits after failures, for one exam or for all."""
    with ledger.write() as session:
        chosen = true() if exam_id is None else Exam.id == find_exam(session, exam_id)
        failed = select(Exam).where(chosen, Exam.error.is_not(None), Exam.due_at.is_not(None))
        exams = set()
        for exam in session.scalars(failed.order_by(Exam.id).with_for_update()):
            exam_states.wait_ended(exam)
            exams.add(exam.id)
        ungraded = update(Image).where(Image.due_at.is_not(None), Image.failures > 0)
        ungraded = ungraded.where(Image.exam_id.in_(select(Exam.id).where(chosen)))
        exams |= set(session.scalars(ungraded.values(due_at=now()).returning(Image.exam_id)))
        is_stuck = Delivery.undelivered()
        if exam_id is not None:
            is_stuck &= Delivery.revision_id.in_(select(Revision.id).join(Exam).where(chosen))
        # All are made due, in case the service still runs with a destination that these settings lack.
        session.connection().execute(update(Delivery).where(is_stuck).values(due_at=now()))
        by_destination = select(Outbox.destination, func.count()).join(Delivery).where(is_stuck)
        objects = dict(session.execute(by_destination.group_by(Outbox.destination)).all())
        gone = [address for address in removed_destinations(session, settings) if address in objects]
    removed = {address: objects.pop(address) for address in gone}
    return Retried(len(exams), sum(objects.values()), removed)


def resend(ledger: Ledger, exam_id: str, destinations: Collection[str]) -> str:
    """Send each destination the latest revision that it takes, under the same identifiers, and any images it wants.

    With no `destinations`, to those that it was meant for and that the service still has.
    """
    with ledger.write() as session:
        exam = locked_exam(session, exam_id)
        if not exam.revisions:
            raise UserError(f"exam {exam.id[:8]} has no report to send")
        revision = exam.revisions[-1]
        if exam.is_blind and exam.unsent and exam.priority is not Priority.URGENT:
            raise UserError(f"exam {exam.id[:8]} is read blind, so its report goes out once it is signed")
        if revision.removed:
            raise UserError(
                f"the report of exam {exam.id[:8]} was removed after the retention period; "
                "send its images again and use --regrade"
            )
        sent_to: dict[int, list[str]] = {}  # The destinations, by the number of the revision that each is sent.
        for outbox in _outboxes_to_resend(session, exam, destinations):
            taken = _send_again(exam, outbox)
            if taken:
                sent_to.setdefault(taken.number, []).append(outbox.destination)
        if not sent_to:
            remedy = "use --regrade, or have it signed if only signed reports go there"
            raise UserError(f"exam {exam.id[:8]} has none of the objects that are wanted there; {remedy}")
        exam.unsent = revision.is_unsent
        return " ".join(
            f"Revision {number} of exam {exam.id[:8]} will be sent to {', '.join(names)}."
            for number, names in sent_to.items()
        )


def _outboxes_to_resend(session: Session, exam: Exam, destinations: Collection[str]) -> list[Outbox]:
    """Return the outboxes that the service still has, in order of their addresses. Raises UserError."""
    outboxes = _named_outboxes(session, exam, destinations) or _addressed_outboxes(exam)
    if not outboxes:
        raise UserError(f"exam {exam.id[:8]} has no destination; name one with --send-to")
    removed = {outbox for outbox in outboxes if is_removed(outbox)}
    if removed and (destinations or removed == outboxes):
        address = min(outbox.destination for outbox in removed)
        raise UserError(
            f"the service no longer runs with the destination {address}; "
            "start it with that in send_to, or name another with --send-to"
        )
    return sorted(outboxes - removed, key=lambda outbox: outbox.destination)


def _named_outboxes(session: Session, exam: Exam, destinations: Collection[str]) -> set[Outbox]:
    """Return the outboxes of those destinations that take the reports of the exam's unit. Raises UserError."""
    outboxes = set(session.scalars(select(Outbox).where(Outbox.destination.in_(destinations))))
    unknown = set(destinations) - {outbox.destination for outbox in outboxes}
    if unknown:
        raise UserError(f"the service has never run with the destination {min(unknown)}; start it so first")
    of_unit = {outbox for outbox in outboxes if exam.unit in outbox.units}
    if outboxes and not of_unit:
        raise UserError(f"exam {exam.id[:8]} is of a unit whose reports do not go there")
    return of_unit


def _addressed_outboxes(exam: Exam) -> set[Outbox]:
    """Return the outboxes that the exam's reports were meant for."""
    outboxes = set()
    for revision in exam.revisions:
        for delivery in revision.deliveries:
            is_addressed = delivery.state is not DeliveryState.MOVED or delivery.error == HELD_BACK
            if is_addressed and revision is latest_taken(exam, delivery.outbox):
                outboxes.add(delivery.outbox)
    return outboxes


def _send_again(exam: Exam, outbox: Outbox) -> Revision | None:
    """Make due the latest revision that an outbox takes, and any images that it wants. Return None if there is none."""
    revision = latest_taken(exam, outbox) or exam.revisions[-1]
    wanted: list[tuple[str, int | None]] = []  # The kind of each object, and its image's id if it is an original.
    if not revision.removed:
        wanted += [(kind, None) for kind in report_objects(exam, revision, outbox)]
    if ORIGINAL in outbox.objects and not exam.removed_at:
        wanted += [(ORIGINAL, image.id) for image in exam.counted_images]
    if not wanted:
        return None
    known = {}
    for each in exam.revisions:
        for delivery in each.deliveries:
            if delivery.outbox_id == outbox.id and (delivery.image_id or each is revision):
                known[delivery.kind, delivery.image_id] = delivery
    for kind, image_id in wanted:
        if (kind, image_id) in known:
            known[kind, image_id].restart()
        else:
            revision.deliveries.append(new_delivery(revision, kind, outbox.id, image_id))
    return revision


def stop_waiting(ledger: Ledger, exam_id: str) -> str:
    """Accept that an exam's lost or unreadable images will not come. Its report still lists them as not graded."""
    with ledger.write() as session:
        exam = locked_exam(session, exam_id)
        losses = [loss for loss in exam.losses if not loss.given_up]
        images = [image for image in exam.counted_images if image.error]
        if not (losses or images):
            raise UserError(f"exam {exam.id[:8]} lacks no image; to give up a destination, name it with --send-to")
        for loss in losses:
            loss.given_up = True
        for image in images:
            image.due_at = None
            image.error = None
            image.failures = max(image.failures, 1)
        exam_states.contents_changed(exam)
        return f"Exam {exam.id[:8]} no longer waits for {count(len(losses) + len(images), 'image')}."


def regrade(ledger: Ledger, exam_id: str) -> str:
    """Grade every image afresh, with the model that the workers have now, for a new revision."""
    with ledger.write() as session:
        exam = locked_exam(session, exam_id)
        if exam.at_bedside:
            raise UserError(f"exam {exam.id[:8]} is a bedside examination, and has no images to grade")
        if not exam.image_count:
            raise UserError(f"exam {exam.id[:8]} has no images: they were sent again as another exam's")
        if exam.removed_at:
            raise UserError(
                f"the images of exam {exam.id[:8]} were removed after the retention period; send them again first"
            )
        for image in exam.counted_images:
            image.grade_again()
        exam_states.regrade_asked(exam)
        return f"Exam {exam.id[:8]} will be graded again."


def complete(ledger: Ledger, exam_id: str) -> str:
    """End the quiet period, and the holds of open associations."""
    with ledger.write() as session:
        exam = locked_exam(session, exam_id)
        if exam.state is ExamState.REPORTED:
            return f"Exam {exam.id[:8]} is complete already."
        exam_states.wait_ended(exam)
        session.execute(delete(Hold).where(Hold.exam_id == exam.id))
        return f"Exam {exam.id[:8]} will be graded now, with the {count(exam.image_count, 'image')} that it has."
