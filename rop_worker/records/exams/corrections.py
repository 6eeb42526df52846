"""Which exam an image is in, which copy of a photograph counts, and which exams must be reported again.

Two objects are copies if they have one SOP Instance UID and the same pixels. The latest to arrive is believed, so a
correction can itself be corrected. No row is removed: an earlier copy is marked as superseded.
"""

import logging
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from sqlalchemy import bindparam, exists, select
from sqlalchemy.orm import Session, aliased

from reports import Flag, FlagKind
from rop_worker.ledger import Correction, Exam, Image, Loss
from rop_worker.ledger.database import take_lock
from rop_worker.ledger.work import exam_states
from rop_worker.records.exams.duplicates import difference
from rop_worker.records.exams.grouping import ExamLike, sharing_a_study
from rop_worker.records.patients.identity import DETAILS
from rop_worker.records.reading.readings import carry_readings

log = logging.getLogger(__name__)

# What every image needs is built once, since building a statement takes longer than running it.
_OTHER_WITH_UID = select(Image.id).where(Image.sop_instance_uid == bindparam("uid"), Image.id != bindparam("own"))
_WITHDRAWN_COPIES = select(Image.id, Image.exam_id).where(
    Image.sop_instance_uid == bindparam("uid"),
    Image.pixels == bindparam("pixels"),
    Image.superseded == Correction.WITHDRAWN,
)
_IN_STUDY = (Exam.study_uid == bindparam("study")) | (Exam.other_study_uid == bindparam("study"))
_SAME_DAY = (Exam.patient_id == bindparam("patient")) & Exam.taken_at.between(bindparam("after"), bindparam("before"))
_LOCK_EXAMS = (
    select(Exam)
    .where(_IN_STUDY | _SAME_DAY, ~Exam.at_bedside)
    .order_by(Exam.id)
    .with_for_update()
    .execution_options(populate_existing=True)
)
_DAY = timedelta(days=1)

_SHARED_UID = "Different images were sent under one SOP Instance UID. All were kept; the PACS may hold only one."
_EARLIER_WITHDRAWN = "Any report from before the correction is withdrawn."
_CORRECTED = {
    Correction.SIDE: "Images were sent again with a corrected side, which is the one used here.",
    Correction.DETAILS: "Images were sent again with a corrected name, birth date or sex.",
}
_REASSIGNED = "These images were sent under another patient ID, which they still carry, and were reassigned."
_MOVED_IN = "Images here were first sent under another patient ID, study or date. Check that they are of this infant."
_MOVED_OUT = (
    "Some images were sent again under another patient ID, study or date, and are left out. "
    "Check that the rest are of this infant."
)


def find_copies(session: Session, image: Image, unit: str) -> Sequence[Image]:
    """Return the other copies of an image that count. One in another encoding is known only once both are graded."""
    if not session.connection().scalar(_OTHER_WITH_UID, {"uid": image.sop_instance_uid, "own": image.id or 0}):
        return []
    known = aliased(Image)
    pictures = select(known.picture).where(
        known.sop_instance_uid == image.sop_instance_uid, known.pixels == image.pixels
    )
    copies = (
        select(Image)
        .join(Exam)
        .where(
            Exam.unit == unit,
            Image.sop_instance_uid == image.sop_instance_uid,
            Image.id != (image.id or 0),
            Image.superseded.is_(None),
            (Image.pixels == image.pixels) | (Image.picture.in_(pictures) & (Image.coding != image.coding)),
        )
    )
    return session.scalars(copies.order_by(Image.id).execution_options(populate_existing=True)).all()


def unit_with_copy(session: Session, image: Image, study_uid: str) -> str | None:
    """Return the one unit that has held a copy of an image, or None if none has or several have.

    A copy in another encoding has other pixel data, so it is taken for one only if it is of the same study.
    """
    in_study = (Exam.study_uid == study_uid) | (Exam.other_study_uid == study_uid)
    is_copy = (Image.pixels == image.pixels) | (in_study & (Image.coding != image.coding))
    holders = select(Exam.unit).join(Image).where(Image.sop_instance_uid == image.sop_instance_uid, is_copy)
    units = session.scalars(holders.distinct()).all()
    if len(units) != 1:
        return None
    return units[0]


def lock_exams(session: Session, first: ExamLike, copies: Iterable[Image] = ()) -> list[Exam]:
    """Lock and return the exams that an image or its copies may change, in one order so that none deadlock."""
    holders = [session.get_one(Exam, copy.exam_id) for copy in copies]
    if first.patient_id:  # So that two studies of one infant make one exam and one record.
        take_lock(session.connection(), f"patient {first.patient_id}")
    exams: dict[Exam, None] = {}
    for each in sorted((first, *holders), key=lambda exam: exam.study_uid):
        named = {"study": each.study_uid or None, "patient": each.patient_id or None}
        day = {"after": each.taken_at - _DAY, "before": each.taken_at + _DAY}
        exams |= dict.fromkeys(session.scalars(_LOCK_EXAMS, named | day))
    return list(exams)


def first_arrival(session: Session, image: Image, copies: Iterable[Image]) -> datetime:
    """Return when a photograph first came, under any patient ID or study."""
    originals = [session.get(Image, copy.photograph_number) or copy for copy in copies]
    return min(each.received_at for each in (image, *originals))


def follow_withdrawn_copies(session: Session, image: Image, exam: Exam) -> None:
    """Give an exam the readings of an image's withdrawn copies.

    A PACS may reject a study and then send its images in another. They are still the photographs that were read.
    """
    for row in session.connection().execute(_WITHDRAWN_COPIES, {"uid": image.sop_instance_uid, "pixels": image.pixels}):
        source = session.get_one(Exam, row.exam_id)
        if source is not exam and source.unit == exam.unit:
            withdrawn = session.get_one(Image, row.id)
            image.original_id = withdrawn.photograph_number
            carry_readings(source, withdrawn, exam)


def resolve_copies(session: Session, image: Image, copies: Iterable[Image], exams: Sequence[Exam]) -> set[Exam]:
    """Leave one copy of a photograph counting, and reopen and return the exams that this changes.

    `exams` are the locked exams of the copies' studies.
    """
    changed = set()
    for copy in copies:
        if image.superseded:
            break
        session.flush()  # A new image has no number until then.
        changed |= _supersede_one(session, copy, image)
    changed |= _mark_shared_studies(exams)
    for exam in changed:
        exam_states.contents_changed(exam)
    return changed


def _supersede_one(session: Session, copy: Image, image: Image) -> set[Exam]:
    """Mark one of two copies as superseded by the other, and return the exams of both."""
    earlier, later = sorted((copy, image), key=_last_sent)
    correction = difference(earlier, later)
    if correction is Correction.NONE:  # The one stored first stays, so that no report changes.
        kept, replaced = sorted((copy, image), key=lambda each: each.id)
        kept.resent_at = _last_sent(later)
    else:
        kept = later
        replaced = earlier
        kept.correction = correction
        kept.original_id = min(kept.photograph_number, replaced.photograph_number)
        log.info("exam %s: an image was corrected (%s) and is in %s", replaced.exam_id, correction, kept.exam_id)
    replaced.superseded = correction
    replaced.due_at = None
    replaced.error = None
    left = session.get_one(Exam, replaced.exam_id)
    left.image_count -= 1
    joined = session.get_one(Exam, kept.exam_id)
    if correction is Correction.IDENTITY:
        _share_losses(left, joined)
        carry_readings(left, replaced, joined)
    return {left, joined}


def _mark_shared_studies(exams: Sequence[Exam]) -> set[Exam]:
    """Note which exams share a study with another patient's, and return those for which that has changed."""
    with_images = [exam for exam in exams if exam.image_count]
    sharing = sharing_a_study(with_images)
    changed = set()
    for exam in with_images:
        is_shared = exam in sharing
        if exam.shared_study != is_shared:
            exam.shared_study = is_shared
            changed.add(exam)
    return changed


def correction_flags(session: Session, exam: Exam) -> list[Flag]:
    """Return what the reader must know about images that were sent more than once."""
    corrections = {image.correction for image in exam.images}
    sentences = [sentence for kind, sentence in _CORRECTED.items() if kind in corrections]
    uids = {image.sop_instance_uid for image in exam.counted_images}
    if any(image.superseded is Correction.IDENTITY and image.sop_instance_uid not in uids for image in exam.images):
        sentences.append(_MOVED_OUT)
    if exam.revision:
        sentences = [f"{sentence} {_EARLIER_WITHDRAWN}" for sentence in sentences]
    if any(image.superseded is Correction.WITHDRAWN for image in exam.images):
        sentences.append(f"Some images were withdrawn, and are left out: {exam.withdrawal}")
    if exam.infant_id != exam.sent_infant_id:
        sentences.append(_REASSIGNED)
    if Correction.IDENTITY in corrections:
        sentences.append(_MOVED_IN)
    if _has_shared_uid(session, exam):
        sentences.append(_SHARED_UID)
    return [Flag(FlagKind.CORRECTION, sentence) for sentence in sentences]


def _has_shared_uid(session: Session, exam: Exam) -> bool:
    """Whether one of an exam's images has the SOP Instance UID of a different image."""
    other = aliased(Image)
    shared_uid = exists().where(
        Image.exam_id == exam.id,
        Image.superseded.is_(None),
        other.sop_instance_uid == Image.sop_instance_uid,
        other.superseded.is_(None),
        other.id != Image.id,
    )
    return bool(session.scalar(select(shared_uid)))


def most_credible_first(images: Iterable[Image]) -> list[Image]:
    """Order images by whose header to believe: a correction's, else the fullest, else the latest."""

    def credibility(image: Image) -> tuple[bool, int, int]:
        is_correction = image.correction is Correction.DETAILS
        given_details = [detail for detail in DETAILS if image.labels[detail]]
        return is_correction, len(given_details), image.id

    return sorted(images, key=credibility, reverse=True)


def _share_losses(left: Exam, joined: Exam) -> None:
    """Copy an exam's losses to the exam that its images have moved to, since what was lost may belong there."""
    known = {each.sop_instance_uid for each in joined.losses} | {each.sop_instance_uid for each in joined.images}
    for loss in left.losses:
        if loss.sop_instance_uid not in known:
            same = ("sop_instance_uid", "sender", "at", "side", "refusal", "why", "given_up")
            joined.losses.append(Loss(**{name: getattr(loss, name) for name in same}))
        if not left.image_count:
            loss.given_up = True


def _last_sent(image: Image) -> datetime:
    return image.resent_at or image.received_at
