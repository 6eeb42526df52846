"""What a destination has been sent of an exam's earlier revisions, which decides what it may be sent next."""

from dataclasses import dataclass
from itertools import takewhile

from sqlalchemy import select
from sqlalchemy.orm import Session

from reports import EarlierReport, ImageReference, Kind
from reports.dicom.enhanced_sr import enhanced_reference
from reports.dicom.filing import earlier_object
from rop_worker.ledger import Action, AuditEntry, Delivery, Revision
from rop_worker.ledger.outboxes import is_signed

_REJECTABLE = (Kind.PDF, Kind.SR, Kind.KEY, Kind.MONTAGE)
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
        if is_same_result and is_signed(earlier) and _sent_to(earlier, delivery.outbox_id):
            return True
    return False


def objects_to_reject(session: Session, delivery_id: int) -> list[SentObject]:
    """The objects that a rejection note withdraws and that its destination was sent, under the UIDs that it got."""
    note = session.get_one(Delivery, delivery_id)
    of_exam = select(AuditEntry).filter_by(exam_id=note.revision.exam_id, peer=note.outbox.destination)
    entries = session.scalars(of_exam).all()
    confirmed = {entry.sop_instance_uid for entry in entries if entry.action in _STORED}
    tried = {entry.sop_instance_uid for entry in entries}
    objects = []
    for revision in takewhile(lambda earlier: not earlier.withdrawn, _earlier_revisions(note.revision)):
        for delivery in _sent_to(revision, note.outbox_id):
            if delivery.kind not in _REJECTABLE:
                continue
            forms = _forms(revision, Kind(delivery.kind))
            # A process that died while it sent left no entry, so either form of an SR may have gone.
            sent = [form for form in forms if form.sop_instance_uid in tried] or forms
            objects += [SentObject(form, form.sop_instance_uid in confirmed) for form in sent]
    return objects


def _earlier_revisions(revision: Revision) -> list[Revision]:
    """The latest comes first."""
    return list(reversed(revision.exam.revisions[: revision.number - 1]))


def _sent_to(revision: Revision, outbox_id: str) -> list[Delivery]:
    """The revision's reports that this destination has, or may have."""
    reports = [each for each in revision.deliveries if each.outbox_id == outbox_id and each.image_id is None]
    return [each for each in reports if each.delivered_at or each.possible_stores]


def _forms(revision: Revision, kind: Kind) -> list[ImageReference]:
    """An SR goes out as Comprehensive or as Enhanced SR, each with UIDs of its own."""
    original = earlier_object(EarlierReport(revision.document_id, revision.number), kind)
    if kind is Kind.SR:
        return [original, enhanced_reference(original)]
    return [original]
