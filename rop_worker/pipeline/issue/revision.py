"""A report document's row in the ledger."""

from typing import Any

from sqlalchemy.orm import Session

from reports import ReportDocument
from rop_clinical import Decision, Priority
from rop_worker.ledger import Exam, Revision
from rop_worker.ledger.storage.restoring import hold_back_if_outdated
from rop_worker.ledger.work import exam_states
from rop_worker.ledger.work.outboxes import drop_superseded

_ORDERS = (Decision.TREAT, Decision.BEDSIDE)


def revision_of(exam: Exam, document: ReportDocument, chart_id: str) -> Revision:
    """Return the ledger's row for a document, which is filed under the infant with the ID `chart_id`."""
    revision = Revision(
        exam_id=exam.id,
        number=document.revision,
        created_at=document.created,
        last_image_id=_last_image_id(exam),
        model_version=document.model_version,
        priority=document.priority,
        historical=document.historical,
        is_alarm=_is_alarm(exam, document),
        infant_id=exam.infant_id,
        filed_under=chart_id,
        document_id=document.id,
        document=document.to_json(),
        withdrawn=document.withdrawn,
        basis=exam.basis,
        key_images=_key_images(document),
    )
    if exam.revisions and document.withdrawn:
        withdrawn = exam.revisions[-1]
        revision.priority = withdrawn.priority
        revision.infant_id = withdrawn.infant_id
        revision.is_alarm = False
    return revision


def add_revision(session: Session, exam: Exam, revision: Revision, document: ReportDocument) -> None:
    """Make a revision the exam's latest, and end the delivery of those before it."""
    exam.next_exam = document.next_exam
    exam_states.revision_issued(exam, revision, is_signed=document.signed is not None)
    if revision.is_alarm and document.signed and document.signed.decision in _ORDERS:
        exam_states.acknowledged(exam)  # The unit is told of the order, and an alarm would say less.
    session.flush()
    drop_superseded(session, exam)
    hold_back_if_outdated(session, exam, revision)


def _last_image_id(exam: Exam) -> int | None:
    if exam.at_bedside:
        return None
    images = exam.counted_images or exam.images
    return images[-1].id


def _is_alarm(exam: Exam, document: ReportDocument) -> bool:
    """Whether a report is urgent and live, and the same images have not already raised the alarm."""
    if document.priority is not Priority.URGENT or document.historical:
        return False
    if not exam.revisions or exam.priority is not Priority.URGENT:
        return True
    latest = exam.revisions[-1]
    return latest.basis != exam.basis or latest.historical


def _key_images(document: ReportDocument) -> dict[str, Any]:
    """Return the frames whose pictures retention leaves, as `Revision.key_images`."""
    keys = {}
    for side, (source, _) in document.key_images().items():
        if source.picture:
            _, digest, *_ = source.picture.split("/")
            frame = source.reference.frame if source.reference else None
            keys[side.value] = [{"digest": digest, "frame": frame}]
    return keys
