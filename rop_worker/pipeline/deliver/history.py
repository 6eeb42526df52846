"""What a destination has been sent of an exam's earlier revisions, which decides what it may be sent next."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from reports import EarlierReport, ImageReference, OutputKind
from reports.dicom.enhanced_sr import enhanced_reference
from reports.dicom.filing import earlier_object
from rop_worker.ledger import Action, AuditEntry, Delivery, Revision
from rop_worker.ledger.work.outboxes import is_removed, is_signed

_REJECTABLE = (OutputKind.PDF, OutputKind.SR, OutputKind.KEY, OutputKind.MONTAGE)
_STORED = {Action.DELIVERED, Action.SENT, Action.COMMITTED}


@dataclass(frozen=True)
class SentObject:
    """A DICOM object that a destination has, or may have."""

    reference: ImageReference
    is_confirmed: bool  # The destination answered that it had stored it.


def follows_final(session: Session, delivery_id: int) -> bool:
    """Whether the health record has, or may have, a signed revision of this result on this chart."""
    delivery = session.get_one(Delivery, delivery_id)
    revision = delivery.revision
    is_same_chart = True
    for earlier in _earlier_revisions(revision):
        if earlier.withdrawn:
            is_same_chart = earlier.filed_under == revision.filed_under
        is_same_result = is_same_chart and earlier.infant_id == revision.infant_id
        if is_same_result and is_signed(earlier) and _sent_before(delivery, earlier, delivery.kind):
            return True
    return False


def has_earlier_report(delivery: Delivery) -> bool:
    """Whether the destination has, or may have, any earlier revision in the same form."""
    return any(_sent_before(delivery, earlier, delivery.kind) for earlier in _earlier_revisions(delivery.revision))


def objects_to_reject(session: Session, delivery_id: int) -> list[SentObject]:
    """Return the objects that a rejection note withdraws and its destination was sent, under the UIDs it got."""
    note = session.get_one(Delivery, delivery_id)
    entries = session.scalars(select(AuditEntry).filter_by(exam_id=note.revision.exam_id)).all()
    stored = [entry for entry in entries if entry.action in _STORED and entry.peer == note.outbox.destination]
    confirmed = {entry.sop_instance_uid for entry in stored}
    references = []
    for revision in _revisions_to_reject(note):
        for kind in _REJECTABLE:
            for delivery in _sent_before(note, revision, kind):
                references += _forms_sent(delivery, [entry for entry in entries if entry.delivery_id == delivery.id])
    return [SentObject(each, each.sop_instance_uid in confirmed) for each in dict.fromkeys(references)]


def _earlier_revisions(revision: Revision) -> list[Revision]:
    """Return an exam's revisions before this one, the latest first."""
    return list(reversed(revision.exam.revisions[: revision.number - 1]))


def _revisions_to_reject(note: Delivery) -> list[Revision]:
    """Return the revisions that a rejection note must cover.

    They are those since the last withdrawal, and those of an earlier withdrawal from the same chart whose own note was
    never delivered.
    """
    chart = note.revision.infant_id, note.revision.filed_under
    revisions = []
    is_left_to_reject = True
    for earlier in _earlier_revisions(note.revision):
        if earlier.withdrawn:
            is_noted = any(each.delivered_at for each in _sent_before(note, earlier, OutputKind.REJECTION))
            is_left_to_reject = (earlier.infant_id, earlier.filed_under) == chart and not is_noted
        elif is_left_to_reject:
            revisions.append(earlier)
    return revisions


def _sent_before(delivery: Delivery, earlier: Revision, kind: str) -> list[Delivery]:
    """Return an earlier revision's deliveries of one kind that this delivery's destination has, or may have.

    An address that the unit no longer uses counts too, since it may have been the same destination's.
    """
    sent = []
    for each in earlier.deliveries:
        is_former = is_removed(each.outbox) or earlier.exam.unit not in each.outbox.units
        may_be_same_destination = each.outbox_id == delivery.outbox_id or is_former
        if each.kind == kind and may_be_same_destination and (each.delivered_at or each.possible_stores):
            sent.append(each)
    return sent


def _forms_sent(delivery: Delivery, entries: Sequence[AuditEntry]) -> list[ImageReference]:
    """Return the forms of an object that its audit entries name, or all if an unanswered try may have left no entry."""
    forms = _forms(delivery.revision, OutputKind(delivery.kind))
    audited_uids = {entry.sop_instance_uid for entry in entries}
    named = [form for form in forms if form.sop_instance_uid in audited_uids]
    is_settled = delivery.attempts == 1 or any(entry.action in _STORED for entry in entries)
    if named and is_settled:
        return named
    return forms


def _forms(revision: Revision, kind: OutputKind) -> list[ImageReference]:
    """Return each form in which an object may go out. An SR is Comprehensive or Enhanced, with UIDs of its own."""
    original = earlier_object(EarlierReport(revision.document_id, revision.number), kind)
    if kind is OutputKind.SR:
        return [original, enhanced_reference(original)]
    return [original]
