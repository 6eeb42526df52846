"""Which exam an image is in, which copy of a photograph counts, and which exams must be reported again.

Two objects are copies if they have one SOP Instance UID and the same pixels. The latest to arrive is believed, so a
correction can itself be corrected. No row is removed: an earlier copy is marked as superseded.
"""

import logging
import uuid
from collections.abc import Iterable, Sequence
from datetime import datetime

from sqlalchemy import and_, bindparam, exists, or_, select
from sqlalchemy.orm import Session, aliased

from rop_worker.ledger import Correction, Exam, Image, now
from rop_worker.records.duplicates import difference
from rop_worker.records.grouping import ExamKey, ExamLike, join_exam, sharing_a_study
from rop_worker.records.infants import DETAILS

log = logging.getLogger(__name__)

# What every image needs is built once, since building a statement takes longer than running it.
_OTHER_WITH_UID = select(Image.id).where(Image.sop_instance_uid == bindparam("uid"), Image.id != bindparam("own"))
_LOCK_STUDY = select(Exam).where(Exam.study_uid == bindparam("study")).order_by(Exam.id).with_for_update()

_SHARED_UID = "Different images were sent under one SOP Instance UID. All were kept; the PACS may hold only one."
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


def find_copies(session: Session, image: Image) -> Sequence[Image]:
    """The other copies of an image that count. One in another encoding is known only once both are graded."""
    if not session.connection().scalar(_OTHER_WITH_UID, {"uid": image.sop_instance_uid, "own": image.id or 0}):
        return []
    known = aliased(Image)
    pictures = select(known.picture).where(
        known.sop_instance_uid == image.sop_instance_uid, known.pixels == image.pixels
    )
    copies = select(Image).where(
        Image.sop_instance_uid == image.sop_instance_uid,
        Image.id != (image.id or 0),
        Image.superseded.is_(None),
        (Image.pixels == image.pixels) | (Image.picture.in_(pictures) & (Image.coding != image.coding)),
    )
    return session.scalars(copies.order_by(Image.id).execution_options(populate_existing=True)).all()


def lock_studies(session: Session, first: ExamLike, copies: Iterable[Image] = ()) -> list[Exam]:
    """Lock and return the exams of this study and of the copies' studies, in one order so that none deadlock."""
    holders = [session.get_one(Exam, copy.exam_id) for copy in copies]
    if first.study_uid and not holders:
        return list(session.scalars(_LOCK_STUDY, {"study": first.study_uid}))
    wanted = [
        Exam.study_uid == exam.study_uid
        if exam.study_uid
        else and_(Exam.study_uid == "", Exam.patient_id == exam.patient_id)
        for exam in (first, *holders)
    ]
    locking = select(Exam).where(or_(*wanted)).order_by(Exam.id).with_for_update()
    return list(session.scalars(locking.execution_options(populate_existing=True)))


def open_exam(session: Session, exams: list[Exam], key: ExamKey, precedence: int) -> Exam:
    """The exam that a key names, among the locked exams of its study. A new one joins them."""
    exam = join_exam(exams, key)
    if exam is None:
        exam = Exam(id=uuid.uuid4().hex, last_received_at=now(), precedence=precedence, **vars(key))
        session.add(exam)
        session.flush()
        exams.append(exam)
    exam.precedence = min(exam.precedence, precedence)
    return exam


def resolve_copies(session: Session, image: Image, copies: Iterable[Image], exams: Sequence[Exam]) -> set[Exam]:
    """Leave one copy counting. `exams` are the locked exams of their studies; those that change are reopened."""
    changed = set()
    for copy in copies:
        if image.superseded:
            break
        earlier, later = sorted((copy, image), key=_last_sent)
        correction = difference(earlier, later)
        if correction is Correction.NONE:  # The one stored first stays, so that no report changes.
            kept, replaced = sorted((copy, image), key=lambda each: each.id)
            kept.resent_at = _last_sent(later)
        else:
            kept, replaced = later, earlier
            kept.correction = correction
            log.info("exam %s: an image was corrected (%s) and is in %s", replaced.exam_id, correction, kept.exam_id)
        replaced.superseded, replaced.due_at, replaced.error = correction, None, None
        session.get_one(Exam, replaced.exam_id).image_count -= 1
        changed |= {session.get_one(Exam, each.exam_id) for each in (kept, replaced)}
    with_images = [exam for exam in exams if exam.image_count]
    sharing = sharing_a_study(with_images)
    for exam in with_images:
        if exam.shared_study != (exam in sharing):
            exam.shared_study = exam in sharing
            changed.add(exam)
    for exam in changed:
        exam.reopen()
    return changed


def correction_flags(session: Session, exam: Exam) -> list[str]:
    """What the reader must know about images that were sent more than once."""
    corrections = {image.correction for image in exam.images}
    flags = [flag for kind, flag in _CORRECTED.items() if kind in corrections]
    uids = {image.sop_instance_uid for image in exam.counted_images}
    if any(image.superseded is Correction.IDENTITY and image.sop_instance_uid not in uids for image in exam.images):
        flags.append(_MOVED_OUT)
    if exam.revision:
        flags = [f"{flag} {_EARLIER_WITHDRAWN}" for flag in flags]
    if Correction.IDENTITY in corrections:
        flags.append(_MOVED_IN)
    other = aliased(Image)
    shared_uid = exists().where(
        Image.exam_id == exam.id,
        Image.superseded.is_(None),
        other.sop_instance_uid == Image.sop_instance_uid,
        other.superseded.is_(None),
        other.id != Image.id,
    )
    if session.scalar(select(shared_uid)):
        flags.append(_SHARED_UID)
    return flags


def most_credible_first(images: Iterable[Image]) -> list[Image]:
    """Order images by whose header to believe: a correction's, else the fullest, else the latest."""

    def credibility(image: Image) -> tuple[bool, int, int]:
        return image.correction is Correction.DETAILS, sum(bool(image.labels[each]) for each in DETAILS), image.id

    return sorted(images, key=credibility, reverse=True)


def _last_sent(image: Image) -> datetime:
    return image.resent_at or image.received_at
