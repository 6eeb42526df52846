"""Which copy of a photograph counts, and which exams must be reported again because of it.

Two objects are copies if they have one SOP Instance UID and the same pixels. The latest to arrive is believed, so a
correction can itself be corrected. No row is removed: an earlier copy is marked as superseded.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from sqlalchemy import ColumnElement, and_, or_, select
from sqlalchemy.orm import Session, aliased

from rop_worker.ledger import Exam, Image, now
from rop_worker.ledger.tables import Correction
from rop_worker.records.duplicates import difference

log = logging.getLogger(__name__)


def lock_copies(session: Session, study: str, patient_id: str, image: Image) -> tuple[list[Exam], list[Image]]:
    """The copies of a new image that count, and every exam that its arrival may change, locked."""
    known = aliased(Image)
    decoded = select(known.picture).where(
        known.sop_instance_uid == image.sop_instance_uid, known.pixels == image.pixels
    )
    is_copy = and_(
        Image.sop_instance_uid == image.sop_instance_uid,
        Image.superseded.is_(None),
        (Image.pixels == image.pixels) | (Image.picture.in_(decoded) & (Image.coding != image.coding)),
    )
    holders = session.scalars(select(Exam).join(Image).where(is_copy)).all()
    exams = _lock_studies(session, [(study, patient_id), *((exam.study_uid, exam.patient_id) for exam in holders)])
    return exams, list(session.scalars(select(Image).where(is_copy, Image.exam_id.in_(exam.id for exam in exams))))


def merge_transcoded(session: Session, exam_id: str, due_at: datetime) -> None:
    """Settle the copies that only decoding has shown to be such. Other exams that this changes become due."""
    ours = aliased(Image)
    pairs = select(ours, Image).where(
        ours.exam_id == exam_id,
        ours.superseded.is_(None),
        Image.superseded.is_(None),
        Image.sop_instance_uid == ours.sop_instance_uid,
        Image.picture == ours.picture,
        Image.coding != ours.coding,
    )
    holders = [session.get_one(Exam, image.exam_id) for pair in session.execute(pairs).all() for image in pair]
    if not holders:
        return
    exams = _lock_studies(session, [(exam.study_uid, exam.patient_id) for exam in holders])
    changed: set[Exam] = set()
    for pair in session.execute(pairs.order_by(ours.id, Image.id).execution_options(populate_existing=True)).all():
        earlier, later = sorted(pair, key=_last_sent)
        if earlier.superseded or later.superseded:
            continue
        if difference(earlier, later) is Correction.NONE:
            first, duplicate = sorted(pair, key=lambda image: image.id)
            first.resent_at, duplicate.superseded = _last_sent(later), Correction.NONE
            session.get_one(Exam, duplicate.exam_id).image_count -= 1
        else:
            changed |= supersede(session, earlier, later)
    for exam in changed | mark_twins(exams):
        if exam.id != exam_id:
            exam.due_at = due_at


def supersede(session: Session, earlier: Image, later: Image) -> set[Exam]:
    """Let the later copy count in place of the earlier. Returns their exams, reopened."""
    earlier.superseded = later.correction = difference(earlier, later)
    loser, winner = session.get_one(Exam, earlier.exam_id), session.get_one(Exam, later.exam_id)
    loser.image_count -= 1
    for exam in {loser, winner}:
        exam.reopen(exam.due_at or now())
    log.info("exam %s: an image was corrected (%s) and is in exam %s", loser.id, later.correction, winner.id)
    return {loser, winner}


def mark_twins(exams: Iterable[Exam]) -> set[Exam]:
    """Given all exams of some studies, reopen and return those that gained or lost the company of another patient."""
    studies: defaultdict[str, list[Exam]] = defaultdict(list)
    for exam in exams:
        if exam.study_uid and exam.image_count:
            studies[exam.study_uid].append(exam)
    changed = set()
    for members in studies.values():
        shared = len({(exam.patient_id, exam.issuer) for exam in members}) > 1
        for exam in members:
            if exam.shared_study != shared:
                exam.shared_study = shared
                exam.reopen(exam.due_at or now())
                changed.add(exam)
    return changed


def _last_sent(image: Image) -> datetime:
    return image.resent_at or image.received_at


def _lock_studies(session: Session, studies: Iterable[tuple[str, str]]) -> list[Exam]:
    """By study UID, or by patient id where there is none. In one order, so that two listeners cannot deadlock."""
    wanted: list[ColumnElement[bool]] = [
        Exam.study_uid == study if study else (Exam.study_uid == "") & (Exam.patient_id == patient_id)
        for study, patient_id in set(studies)
    ]
    locking = select(Exam).where(or_(*wanted)).order_by(Exam.id).with_for_update()
    return list(session.scalars(locking.execution_options(populate_existing=True)))
