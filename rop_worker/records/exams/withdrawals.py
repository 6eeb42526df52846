"""Taking an exam or some of its images away from an infant: withdrawal, reassignment, disputes and rejection notes."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

from sqlalchemy import Select, select
from sqlalchemy.orm import Session, aliased

from rop_clinical.record import ExamRemoved, Record, Removal, Source, conflicts_between
from rop_worker.config.settings import Settings
from rop_worker.ledger import Action, Correction, Exam, Image, Infant
from rop_worker.ledger.database import hold_records
from rop_worker.ledger.work import exam_states
from rop_worker.records.care.follow_up import undo_bedside_exam
from rop_worker.records.exams.exam_facts import enter_exam, latest_examined, remove_exam
from rop_worker.records.units import is_imported
from rop_worker.records.writer import Actor, RecordWriter, locked_exams
from rop_worker.text.errors import UserError

if TYPE_CHECKING:
    from pydicom import Dataset

_MOST_DISPUTES = 10
# The titles of PS3.16 CID 7010 that reject an object. An expired retention period says nothing against it.
_REJECTIONS = {"113001": "quality", "113037": "patient safety", "113038": "an incorrect worklist entry"}


def withdraw(session: Session, settings: Settings, actor: Actor, exam: Exam, *, only_shared: bool = False) -> int:
    """Withdraw an exam's images, or those that another infant's exam also holds. Returns their number.

    An exam that the PACS has rejected has none left. Withdrawing it ends what its reader ordered for this infant.
    """
    if not actor.reason.strip():
        raise UserError("a withdrawal needs a reason")
    if exam.at_bedside:
        _withdraw_bedside_exam(session, settings, actor, exam)
        return 0
    images = exam.counted_images
    if only_shared:
        shared = session.scalars(_shared_images(session, exam).with_only_columns(Image.id)).all()
        images = [image for image in images if image.id in shared]
    entries = RecordWriter(session, settings, exam.infant_id).record.entries
    was_rejected = any(entry.id == exam.id and entry.is_rejected for entry in entries)
    if not images and only_shared:
        raise UserError(f"exam {exam.id[:8]} has no shared images to withdraw")
    if not images and not was_rejected:
        raise UserError(f"exam {exam.id[:8]} has no images to withdraw")
    _withdraw_images(session, settings, actor, exam, images, Removal.WITHDRAWN)
    return len(images)


def reassign(session: Session, settings: Settings, actor: Actor, exam: Exam, infant: Infant) -> Record:
    """Give an exam to another infant, and return that infant's record.

    If the exam is withdrawn, its images count again, which also undoes a mistake.
    """
    if exam.at_bedside:
        raise UserError("a bedside examination cannot be moved or brought back; sign it anew on the infant's page")
    writer = RecordWriter(session, settings, infant.id, exam.infant_id)
    before = writer.record_of(exam.infant_id)
    stays = before is writer.record
    withdrawn = [image for image in exam.images if image.superseded is Correction.WITHDRAWN]
    if infant.unit != exam.unit:
        raise UserError("that infant is of another unit, whose reports go elsewhere")
    if not (exam.image_count or withdrawn):
        raise UserError(f"exam {exam.id[:8]} has no images: they were sent again as another exam's")
    if stays and not withdrawn:
        raise UserError(f"exam {exam.id[:8]} is that infant's already")
    if stays or not exam.image_count:
        for image in withdrawn:
            image.superseded = None
        exam.image_count += len(withdrawn)
    if not stays:
        writer.enter(actor, exam.infant_id, ExamRemoved(exam.id, Removal.REASSIGNED))
        is_going_back = exam.sent_infant_id in writer.record.infant_ids
        exam.infant_id = exam.sent_infant_id if is_going_back else infant.id
    exam_states.contents_changed(exam)
    enter_exam(writer, actor, exam, latest_examined(session, exam))
    actor.audit(session, Action.REASSIGNED, f"exam, from {before.id[:8]}", exam)
    return writer.save()


def conflicts_of_reassignment(exam: Exam, before: Record, after: Record) -> list[str]:
    """Return what a person should know before giving an exam to another infant, in sentences."""
    entry = before.exam(exam.id)
    conflicts = []
    if entry and before.id != after.id:
        for doubt in sorted(conflicts_between(entry.fact.event.details, after.details)):
            conflicts.append(f"The images give another {doubt}.")
        if any(other.day == exam.day for other in after.exams):
            conflicts.append("That infant has an exam of the same day already.")
        if entry.reading:
            conflicts.append("The exam is signed. It must be signed afresh, and what the reader ordered goes with it.")
    if after.details.born and exam.day < after.details.born:
        conflicts.append("The exam is dated before that infant's birth.")
    if after.closed_by:
        conflicts.append(f"That infant's record is closed ({after.closure}).")
    return conflicts


def was_withdrawn(session: Session, exam: Exam, image: Image) -> bool:
    """Whether this is a resend of an image that was withdrawn from the exam, which must not bring it back."""
    if exam.withdrawal is None:
        return False
    same = select(Image.id).where(Image.exam_id == exam.id, Image.sop_instance_uid == image.sop_instance_uid)
    withdrawn = same.where(Image.superseded == Correction.WITHDRAWN, Image.pixels == image.pixels)
    return session.scalar(withdrawn.limit(1)) is not None


def honour_rejection_note(session: Session, settings: Settings, note: "Dataset", unit: str, sender: str) -> None:
    """If a document is an IOCM rejection note, withdraw the images of its sender's unit that it lists.

    A PACS that serves several units is in none of them, so its note counts in the one unit that has the study.
    """
    from dicom_node.objects.dataset import items, text  # Slow to load, and the commands need none of it.

    titles = [text(code, "CodeValue") for code in items(note, "ConceptNameCodeSequence")]
    why = next((_REJECTIONS[title] for title in titles if title in _REJECTIONS), None)
    if why is None:
        return
    for study in items(note, "CurrentRequestedProcedureEvidenceSequence"):
        hold_records(session.connection())
        uids: set[str] = set()
        for series in items(study, "ReferencedSeriesSequence"):
            uids.update(text(each, "ReferencedSOPInstanceUID") for each in items(series, "ReferencedSOPSequence"))
        study_uid = text(study, "StudyInstanceUID")
        in_study = select(Exam).where((Exam.study_uid == study_uid) | (Exam.other_study_uid == study_uid))
        holding_unit = unit
        if not unit and not is_imported(sender):
            holders = session.scalars(in_study.with_only_columns(Exam.unit).distinct()).all()
            if len(holders) == 1:
                holding_unit = holders[0]
        in_unit = in_study.where(Exam.unit == holding_unit)
        for exam in session.scalars(in_unit.order_by(Exam.id).with_for_update()).all():
            images = [image for image in exam.counted_images if image.sop_instance_uid in uids]
            if images:
                pacs = Actor(sender, f"rejected in the PACS, for {why}", Source.CAMERA)
                _withdraw_images(session, settings, pacs, exam, images, Removal.REJECTED)


def disputing_exams(session: Session, exam: Exam) -> Sequence[str]:
    """Return the ids of other infants' exams that hold some of the same photographs."""
    return session.scalars(_shared_images(session, exam).distinct().limit(_MOST_DISPUTES)).all()


def mark_disputes(session: Session, exam: Exam) -> None:
    """Note whether an exam is disputed, and have the other exams that this changes looked at again."""
    disputing = disputing_exams(session, exam)
    others = select(Exam.id).where(Exam.id.in_(disputing), ~Exam.disputed)
    if exam.disputed and not disputing:
        pictures = select(Image.picture).where(Image.exam_id == exam.id)
        holders = select(Image.exam_id).where(Image.picture.in_(pictures), Image.exam_id != exam.id)
        others = select(Exam.id).where(Exam.id.in_(holders), Exam.disputed).limit(_MOST_DISPUTES)
    exam.disputed = bool(disputing)
    for other in locked_exams(session, session.scalars(others).all()):
        other.disputed = other.disputed or bool(disputing)
        if other.image_count:
            exam_states.record_changed(other)


def _shared_images(session: Session, exam: Exam) -> Select[Any]:
    """Return the query for the other exam of each pair of images that show one retina. `Image` is this exam's."""
    theirs = aliased(Image)
    record_id = session.get_one(Infant, exam.infant_id).record_id
    return (
        select(theirs.exam_id)
        .select_from(Image)
        .join(theirs, (theirs.picture == Image.picture) & (theirs.exam_id != Image.exam_id))
        .join(Exam, Exam.id == theirs.exam_id)
        .join(Infant, Infant.id == Exam.infant_id)
        .where(Image.exam_id == exam.id, Image.gradable | theirs.gradable, Infant.record_id != record_id)
        .where(Image.superseded.is_(None), theirs.superseded.is_(None))
    )


def _withdraw_bedside_exam(session: Session, settings: Settings, actor: Actor, exam: Exam) -> None:
    fact = RecordWriter(session, settings, exam.infant_id).record.bedside_exam(exam.id)
    if fact is None:
        raise UserError(f"exam {exam.id[:8]} is withdrawn already")
    undo_bedside_exam(session, settings, actor, exam.infant, exam.day, fact.number)


def _withdraw_images(
    session: Session, settings: Settings, actor: Actor, exam: Exam, images: Collection[Image], how: Removal
) -> None:
    for image in images:
        image.superseded = Correction.WITHDRAWN
        image.due_at = None
        image.error = None
    exam.image_count -= len(images)
    exam.withdrawal = actor.reason.strip()
    exam_states.contents_changed(exam)
    if not exam.image_count:
        for loss in exam.losses:
            loss.given_up = True
        remove_exam(session, settings, actor, exam, how)
    what = f"{len(images)} of the exam's images" if exam.image_count else "exam"
    actor.audit(session, Action.WITHDRAWN, what, exam)
