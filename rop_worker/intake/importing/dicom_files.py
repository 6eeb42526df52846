"""Importing a DICOM file. It goes to the intake as it is, unless its header lacks the infant or the day."""

from datetime import date
from functools import partial

from pydicom import Dataset
from sqlalchemy import select

from dicom_node import CannotUnderstandError, DicomError, Header
from dicom_node.objects.dataset import check_object_size
from dicom_node.objects.rewriting import has_file_meta, rewritten
from rop_clinical import Refusal
from rop_worker.files.finding import NO_IMAGE_CLASSES, refusal_for
from rop_worker.intake.days import DatedBy, PhotographDay
from rop_worker.intake.files import BroughtFile, Fate, FileOutcome
from rop_worker.intake.importing.context import NO_EYE, ImportContext, outcome_of
from rop_worker.intake.whose import Whose, name_infant
from rop_worker.ledger import Correction, Exam, Image
from rop_worker.records.exams.duplicates import digest_of
from rop_worker.records.exams.grouping import taken_at

_NAMES_ANOTHER = "it names another infant"


def take_dicom_file(context: ImportContext, file: BroughtFile, header: Header, whose: Whose) -> FileOutcome:
    """Store a DICOM file that names the chosen infant, or nobody. Raises UnknownDayError."""
    dated = _day_if_undated(context, file, header)
    day = dated.on if dated else None
    try:
        check_object_size(file.path.stat().st_size)
        content = file.path.read_bytes()
        if whose is Whose.UNSAID or day or not has_file_meta(content):
            content = rewritten(content, partial(_complete_header, context, header, whose, day))
    except DicomError as error:
        return FileOutcome(file, Fate.REFUSED, str(error), refusal=refusal_for(error))
    except OSError as error:
        return FileOutcome(file, Fate.REFUSED, f"it cannot be read: {error.strerror}", refusal=Refusal.NOT_RECEIVED)
    corrected = _copy_with_corrected_side(context, header, content)
    if corrected:  # The intake would take the file for a later correction, and undo the side that a person gave.
        return FileOutcome(file, Fate.REPEAT, exam_id=corrected.exam_id)
    try:
        filed = context.pass_to_intake(content, header.sop_class_uid, header.sop_instance_uid)
    except (CannotUnderstandError, DicomError) as error:  # The intake has recorded the loss.
        return FileOutcome(file, Fate.REFUSED, str(error))
    if filed.exam_id is None:
        return FileOutcome(file, Fate.PASSED_OVER, NO_EYE)
    return outcome_of(file, filed, lacks_side=None in header.lateralities, dated=dated)


def refuse_dicom_file(context: ImportContext, file: BroughtFile, header: Header) -> FileOutcome:
    """Refuse a DICOM file that names another infant.

    It may be this infant's under a mistyped ID, so it counts as lost until it is imported for somebody.
    """
    if header.sop_class_uid in NO_IMAGE_CLASSES and not header.frames:
        return FileOutcome(file, Fate.PASSED_OVER, NO_EYE)
    theirs = select(Image.id).join(Exam).where(Image.sop_instance_uid == header.sop_instance_uid)
    with context.ledger.read() as session:
        is_stored = session.scalar(theirs.where(Exam.patient_id == header.patient_id).limit(1)) is not None
    refusal = None if is_stored else Refusal.NOT_RECEIVED
    uid = header.sop_instance_uid[:64]
    return FileOutcome(file, Fate.OTHER_INFANT, _NAMES_ANOTHER, refusal=refusal, sop_instance_uid=uid)


def _day_if_undated(context: ImportContext, file: BroughtFile, header: Header) -> PhotographDay | None:
    """Return the day for an image whose header has none. A repeat keeps the day that it was given."""
    if taken_at(header) or not header.frames:
        return None
    own = select(Image).join(Exam).where(Exam.infant_id == context.infant.id, Image.superseded.is_(None))
    with context.ledger.read() as session:
        copy = session.scalar(own.where(Image.sop_instance_uid == header.sop_instance_uid))
        if copy and not context.options.on:
            day = session.get_one(Exam, copy.exam_id).day
            arrived = context.settings.local_time(copy.received_at, context.infant.unit).date()
            if day < arrived:
                return PhotographDay(day, DatedBy.FILE)
            return None
    return context.day_of(file)


def _complete_header(context: ImportContext, header: Header, whose: Whose, day: date | None, dataset: Dataset) -> None:
    if whose is Whose.UNSAID:
        name_infant(dataset, header, context.infant)
    if day and day != context.settings.today(context.infant.unit):  # An undated image counts as taken now.
        dataset.add_new("StudyDate", "DA", f"{day:%Y%m%d}")


def _copy_with_corrected_side(context: ImportContext, header: Header, content: bytes) -> Image | None:
    """Return the infant's stored copy of this very file, if a copy with another side has replaced it."""
    same = select(Image).where(Image.sop_instance_uid == header.sop_instance_uid, Image.digest == digest_of(content))
    with context.ledger.read() as session:
        exam_ids = [exam.id for exam in context.visits(session).exams()]
        return session.scalar(same.where(Image.exam_id.in_(exam_ids), Image.superseded == Correction.SIDE))
