"""What an exam's next revision says: its findings and flags, or that the earlier ones are withdrawn."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from sqlalchemy import exists, select
from sqlalchemy.orm import Session, aliased

from dicom_node import Header
from reports import EarlierReport, ImageReference, Report, SourceImage
from rop_clinical import EyeResult, ImageFindings, Refusal, assess_exam
from rop_worker import __version__
from rop_worker.config.settings import Settings
from rop_worker.ledger import Exam, Image, now
from rop_worker.ledger.spool import Spool
from rop_worker.ledger.tables import Correction
from rop_worker.pipeline.grade.headers import believed_header
from rop_worker.pipeline.grade.images import GradedObject
from rop_worker.pipeline.grade.saved_grades import load_picture
from rop_worker.pipeline.grade.supervisor import Supervisor
from rop_worker.records.duplicates import DETAILS

_NOT_ALL_GRADED = "Grading failed on some images, which must be read by eye."
_SHARED_UID = "Different images were sent under one SOP Instance UID. All were kept; the PACS may hold only one."
_SHARED_STUDY = "This study also holds images of another patient ID. Check that these images are of this infant."
_MIXED_DETAILS = "The images differ in name, birth date or sex. Check that they are all of this infant."
_NO_PATIENT_ID = "The images carry no patient ID."
_REMOVED = "Some images are past the retention period. Their earlier findings count here; see them in the PACS."
_EARLIER_WITHDRAWN = "Any report from before the correction is withdrawn."
_CORRECTED = {
    Correction.SIDE: "Images were sent again with a corrected side, which is the one used here.",
    Correction.DETAILS: "Images were sent again with a corrected name, birth date or sex.",
}
_MOVED_IN = "Images here were first sent under another patient ID, study or date. Check that they are of this infant."
_MOVED_OUT = (
    "Some images were sent again under another patient ID, study or date, and are left out. "
    "Check that the rest are of this infant."
)
_WITHDRAWAL = (
    "Its images were all sent again under another patient ID, study or date, and are reported there. "
    "No revision of this report stands."
)


@dataclass(frozen=True)
class Composed:
    report: Report
    key_images: dict[str, Any]  # As `Revision.key_images`.


def history_flags(session: Session, exam: Exam) -> list[str]:
    """What the reader must know about the way in which the images arrived."""
    counted = [image for image in exam.images if not image.superseded]
    if not counted:
        return []
    other = aliased(Image)
    shared_uid = exists().where(
        Image.exam_id == exam.id,
        Image.superseded.is_(None),
        other.sop_instance_uid == Image.sop_instance_uid,
        other.superseded.is_(None),
        other.id != Image.id,
    )
    uids = {image.sop_instance_uid for image in counted}
    corrections = {image.correction for image in exam.images}
    moved_out = any(i.superseded is Correction.IDENTITY and i.sop_instance_uid not in uids for i in exam.images)
    corrected = [flag for kind, flag in _CORRECTED.items() if kind in corrections] + [_MOVED_OUT] * moved_out
    flags = {
        **{f"{flag} {_EARLIER_WITHDRAWN}" if exam.revision else flag: True for flag in corrected},
        _MOVED_IN: Correction.IDENTITY in corrections,
        _SHARED_UID: bool(session.scalar(select(shared_uid))),
        _SHARED_STUDY: exam.shared_study,
        _MIXED_DETAILS: any(len({image.labels[detail] for image in counted} - {""}) > 1 for detail in DETAILS),
        _NO_PATIENT_ID: not exam.patient_id,
    }
    return [flag for flag, raised in flags.items() if raised]


def compose(
    settings: Settings,
    spool: Spool,
    supervisor: Supervisor,
    exam: Exam,
    objects: Sequence[GradedObject],
    flags: Sequence[str],
) -> Composed:
    """With no objects, a withdrawal."""
    findings: list[ImageFindings] = []
    origins: dict[str, SourceImage] = {}
    frames: dict[str, dict[str, Any]] = {}
    for position, graded in enumerate(objects, start=1):
        header, saved = graded.header, spool.grades(exam.id, graded.image.digest)
        for frame in graded.frames:
            source = f"image-{position:04}{frame.findings.source}"  # Saved findings name the frame alone.
            findings.append(replace(frame.findings, source=source))
            frames[source] = {"digest": graded.image.digest, "frame": frame.number}
            label = _label(header, position, frame.number)
            origins[source] = SourceImage(_reference(header, frame.number), partial(load_picture, saved, frame), label)
    grading_flags = {
        _NOT_ALL_GRADED: any(found.refusal is Refusal.FAILED for found in findings),
        f"The model could not be run: {supervisor.fault}.": bool(objects and supervisor.fault),
        _REMOVED: any(graded.removed for graded in objects),
    }
    # The latest header holds any correction. A withdrawal is filed like the report that it withdraws.
    images = [graded.image for graded in objects] or [
        image for image in exam.images if image.id <= exam.revisions[-1].last_image_id
    ]
    report = Report(
        id=exam.id,
        revision=exam.revision + 1,
        created=now().astimezone(),
        software_version=__version__,
        model_version=supervisor.version,
        exam=assess_exam(findings, settings.min_views),
        header=believed_header(spool, exam.id, images),
        images=origins,
        flags=(*flags, *(flag for flag, raised in grading_flags.items() if raised)),
        replaces=EarlierReport(exam.id, exam.revision) if exam.revision else None,
        withdrawal=None if objects else _WITHDRAWAL,
    )
    keys = {eye.laterality or "unknown": [frames[source] for source in _key_sources(eye)] for eye in report.exam.eyes}
    return Composed(report, keys)


def _key_sources(eye: EyeResult) -> Iterable[str]:
    """The worst image and the worst that shows ROP. A report shows one of them."""
    worst = eye.images[0]
    return dict.fromkeys((worst.source, next((image for image in eye.images if image.shows_rop), worst).source))


def _reference(header: Header | None, frame: int | None) -> ImageReference | None:
    return ImageReference(header.series_uid, header.sop_class_uid, header.sop_instance_uid, frame) if header else None


def _label(header: Header | None, position: int, frame: int | None) -> str:
    if header is None or header.instance_number is None:
        label = f"Image {position} as received"
    elif header.series_number is None:
        label = f"Image {header.instance_number}"
    else:
        label = f"Series {header.series_number}, image {header.instance_number}"
    return label if frame is None else f"{label}, frame {frame}"
