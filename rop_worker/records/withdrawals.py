"""Taking an exam or some of its images away from an infant: withdrawal, reassignment, disputes and rejection notes."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

from sqlalchemy import Select, select
from sqlalchemy.orm import Session, aliased

from rop_worker.config.settings import Settings
from rop_worker.errors import UserError
from rop_worker.ledger import Action, Correction, Exam, Image, Infant, Precedence
from rop_worker.records.follow_up import refresh_due, reopen_record
from rop_worker.records.infants import Actor, exams_of, reconsider, record_of

if TYPE_CHECKING:
    from pydicom import Dataset

_MOST_DISPUTES = 10
# The titles of PS3.16 CID 7010 that reject an object. An expired retention period says nothing against it.
_REJECTIONS = {"113001": "quality", "113037": "patient safety", "113038": "an incorrect worklist entry"}


def withdraw(session: Session, settings: Settings, actor: Actor, exam: Exam, *, only_shared: bool = False) -> int:
    """Withdraw an exam's images, or those that another infant's exam also holds. Returns their number."""
    if not actor.reason.strip():
        raise UserError("a withdrawal needs a reason")
    images = exam.counted_images
    if only_shared:
        shared = session.scalars(_shared_images(session, exam).with_only_columns(Image.id)).all()
        images = [image for image in images if image.id in shared]
    if not images:
        raise UserError(f"exam {exam.id[:8]} has no {'shared ' * only_shared}images to withdraw")
    _withdraw_images(session, actor, exam, images)
    refresh_due(session, settings, record_of(session, exam.infant_id))
    return len(images)


def reassign(session: Session, settings: Settings, actor: Actor, exam: Exam, infant: Infant) -> None:
    """Give an exam to another infant. If it is withdrawn, its images count again, which also undoes a mistake."""
    withdrawn = [image for image in exam.images if image.superseded is Correction.WITHDRAWN]
    before, after = record_of(session, exam.infant_id), record_of(session, infant.id)
    if infant.unit != exam.unit:
        raise UserError("that infant is of another unit, whose reports go elsewhere")
    if not (exam.image_count or withdrawn):
        raise UserError(f"exam {exam.id[:8]} has no images: they were sent again as another exam's")
    if before is after and not withdrawn:
        raise UserError(f"exam {exam.id[:8]} is that infant's already")
    for image in withdrawn if before is after or not exam.image_count else ():
        image.superseded = None
        exam.image_count += 1
    exam.infant_id = exam.infant_id if before is after else infant.id
    session.flush()
    reconsider(session, [*exams_of(session, before), *exams_of(session, after)])
    if exam.precedence != Precedence.HISTORICAL:
        reopen_record(after, settings.today(exam.unit))
    refresh_due(session, settings, before)
    refresh_due(session, settings, after)
    actor.audit(session, Action.REASSIGNED, f"exam, from {before.id[:8]}", exam)


def was_withdrawn(session: Session, exam: Exam, image: Image) -> bool:
    """Whether this is a resend of an image that was withdrawn from the exam, which must not bring it back."""
    if exam.withdrawal is None:
        return False
    same = select(Image.id).where(Image.exam_id == exam.id, Image.sop_instance_uid == image.sop_instance_uid)
    withdrawn = same.where(Image.superseded == Correction.WITHDRAWN, Image.pixels == image.pixels)
    return session.scalar(withdrawn.limit(1)) is not None


def honour_rejection_note(session: Session, note: "Dataset", unit: str, sender: str) -> None:
    """If a document is an IOCM rejection note, withdraw the images of its sender's unit that it lists."""
    from dicom_node.objects.dataset import items, text  # Slow to load, and the commands need none of it.

    titles = [text(code, "CodeValue") for code in items(note, "ConceptNameCodeSequence")]
    why = next((_REJECTIONS[title] for title in titles if title in _REJECTIONS), None)
    for study in items(note, "CurrentRequestedProcedureEvidenceSequence") if why else ():
        listed = (
            each
            for series in items(study, "ReferencedSeriesSequence")
            for each in items(series, "ReferencedSOPSequence")
        )
        uids = {text(each, "ReferencedSOPInstanceUID") for each in listed}
        study_uid = text(study, "StudyInstanceUID")
        in_study = select(Exam).where((Exam.study_uid == study_uid) | (Exam.other_study_uid == study_uid))
        for exam in session.scalars(in_study.where(Exam.unit == unit).order_by(Exam.id).with_for_update()).all():
            if images := [image for image in exam.counted_images if image.sop_instance_uid in uids]:
                _withdraw_images(session, Actor(sender, f"rejected in the PACS, for {why}"), exam, images)


def disputing_exams(session: Session, exam: Exam) -> Sequence[str]:
    """The ids of other infants' exams that hold some of the same photographs."""
    return session.scalars(_shared_images(session, exam).distinct().limit(_MOST_DISPUTES)).all()


def mark_disputes(session: Session, exam: Exam) -> None:
    """Note whether an exam is disputed, and have the other exams that this changes looked at again."""
    disputing = disputing_exams(session, exam)
    others = select(Exam).where(Exam.id.in_(disputing), ~Exam.disputed)
    if exam.disputed and not disputing:
        pictures = select(Image.picture).where(Image.exam_id == exam.id)
        holders = select(Image.exam_id).where(Image.picture.in_(pictures), Image.exam_id != exam.id)
        others = select(Exam).where(Exam.id.in_(holders), Exam.disputed).limit(_MOST_DISPUTES)
    exam.disputed = bool(disputing)
    changed = session.scalars(others).all()
    reconsider(session, changed)
    for other in changed if disputing else ():
        other.disputed = True


def _shared_images(session: Session, exam: Exam) -> Select[Any]:
    """Selects the other exam of each pair of images that show one retina. `Image` is this exam's."""
    theirs = aliased(Image)
    record = record_of(session, exam.infant_id)
    return (
        select(theirs.exam_id)
        .select_from(Image)
        .join(theirs, (theirs.picture == Image.picture) & (theirs.exam_id != Image.exam_id))
        .join(Exam, Exam.id == theirs.exam_id)
        .join(Infant, Infant.id == Exam.infant_id)
        .where(Image.exam_id == exam.id, Image.gradable | theirs.gradable, Infant.record_id != record.id)
        .where(Image.superseded.is_(None), theirs.superseded.is_(None))
    )


def _withdraw_images(session: Session, actor: Actor, exam: Exam, images: Collection[Image]) -> None:
    for image in images:
        image.superseded, image.due_at, image.error = Correction.WITHDRAWN, None, None
    exam.image_count -= len(images)
    exam.withdrawal = actor.reason.strip()
    if not exam.image_count:
        exam.awaits_reading = False
        for loss in exam.losses:
            loss.given_up = True
    exam.reopen()
    actor.audit(session, Action.WITHDRAWN, f"{len(images)} of the exam's images" if exam.image_count else "exam", exam)
