"""Removing an infant for good, with whatever of it was first filed under another patient ID."""

import shutil
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import delete, exists, select
from sqlalchemy.orm import Session

from rop_clinical.record import DetailsGiven, Record, Source, TakenBack, is_same_name
from rop_worker.config.settings import Settings
from rop_worker.ledger import (
    RECORDS,
    Action,
    AuditEntry,
    Correction,
    Delivery,
    Exam,
    Hold,
    Image,
    Infant,
    Ledger,
    ListedNewborn,
    Loss,
    OtherId,
    Revision,
    SignedReading,
    StoredFact,
    UnplacedFile,
)
from rop_worker.ledger.storage.spool import Spool
from rop_worker.records.birth.roster import read_roster
from rop_worker.records.exams.withdrawals import disputing_exams
from rop_worker.records.feed import newborns
from rop_worker.records.infants import add_infant, exams_of, match_id, members
from rop_worker.records.patients.watched_traces import refuse_if_watched
from rop_worker.records.writer import Actor, RecordWriter, locked_exams, read_record, reconsider
from rop_worker.text.errors import UserError


@dataclass(frozen=True)
class Erased:
    """What an erasure has removed, and what it has not."""

    exams: int
    other_ids: list[str]  # Patient IDs that held nothing but this infant's misfiled images, and are gone too.
    reassigned: int  # Exams that stay, since they were reassigned to another infant.


def erase(settings: Settings, ledger: Ledger, spool: Spool, actor: Actor, infant_ids: Collection[str]) -> Erased:
    """Delete the record of exactly these infants, with its files, and leave one audit entry that names nobody."""
    with ledger.read() as session:  # Before the lock, since a share can be slow.
        for infant in session.scalars(select(Infant).where(Infant.id.in_(infant_ids))).all():
            refuse_if_watched(session, settings, infant)
    with ledger.write(lock=RECORDS) as session:
        record = RecordWriter(session, settings, *infant_ids).record
        if record.infant_ids != set(infant_ids):
            raise UserError("the record has just been merged or parted; look at it again")
        own = locked_exams(session, [exam.id for exam in exams_of(session, record.id)])
        misfiled = _misfiled_copies(session, own)
        holders = locked_exams(session, {image.exam_id for image in misfiled})
        for infant in members(session, record.id):
            _refuse_if_on_roster(settings, infant)
        _refuse_if_on_wrong_chart(session, record.infant_ids, holders)
        emptied = [exam for exam in holders if set(exam.images) <= set(misfiled)]
        exam_ids = [exam.id for exam in (*own, *emptied)]
        flagged = _exams_that_match(session, own)
        wrong_ids = _infants_of([*own, *emptied]) - record.infant_ids

        _remove_files(spool, exam_ids)  # First, so that an erasure that is cut short can be run again.
        for exam in holders:
            if exam not in emptied:
                _remove_copies(spool, exam, [image for image in misfiled if image.exam_id == exam.id])
        reassigned = _disown_reassigned(session, record, exam_ids)
        _delete_exams(session, exam_ids)
        for infant in members(session, record.id):
            newborns.forget(session, infant.unit, infant.patient_id)
        _delete_infants(session, record.infant_ids)
        other_ids = []
        for infant_id in sorted(wrong_ids):
            patient_id = _forget(session, settings, infant_id, record)
            if patient_id:
                other_ids.append(patient_id)
        reconsider(session, flagged)
        session.execute(delete(UnplacedFile))  # Any may name the infant. The watcher lists again those that remain.
        what = f"record {record.id[:8]}, with {len(exam_ids)} exams"
        session.add(AuditEntry(action=Action.ERASED, peer=actor.name, what=what, detail=actor.reason or None))
    _remove_files(spool, exam_ids)  # A worker may have written meanwhile.
    ledger.checkpoint()
    return Erased(len(exam_ids), other_ids, reassigned)


def erase_listed(ledger: Ledger, actor: Actor, newborn: ListedNewborn) -> None:
    """Delete the entry of a newborn who has no record, and leave one audit entry that names nobody."""
    with ledger.write(lock=RECORDS) as session:
        newborns.erase(session, newborn.id)
        what = f"listed newborn {newborn.id[:8]}"
        session.add(AuditEntry(action=Action.ERASED, peer=actor.name, what=what, detail=actor.reason or None))
    ledger.checkpoint()


def _exams_that_match(session: Session, exams: Iterable[Exam]) -> set[str]:
    """Return the ids of other infants' exams whose reports say that they show the same retina as one of these."""
    matching: set[str] = set()
    for exam in exams:
        matching.update(disputing_exams(session, exam), exam.vessel_matches)
    return matching


def _infants_of(exams: Sequence[Exam]) -> set[str]:
    """Return the ids of the rows that have these exams, and of those that they were sent for."""
    return {exam.infant_id for exam in exams} | {exam.sent_infant_id for exam in exams}


def _misfiled_copies(session: Session, exams: Sequence[Exam]) -> list[Image]:
    """Return the copies of these exams' photographs that were sent under another patient ID, and then corrected."""
    ours = []
    for exam in exams:
        ours += [image for image in exam.images if image.superseded is not Correction.IDENTITY]
    numbers = {image.photograph_number for image in ours}
    same_uid = Image.sop_instance_uid.in_({image.sop_instance_uid for image in ours})
    elsewhere = Image.exam_id.not_in([exam.id for exam in exams])
    replaced = session.scalars(select(Image).where(same_uid, elsewhere, Image.superseded.is_not(None)))
    return [image for image in replaced if image.photograph_number in numbers]


def _refuse_if_on_roster(settings: Settings, infant: Infant) -> None:
    roster = settings.of_unit(infant.unit).roster
    if not roster or not infant.patient_id:
        return
    for listed in read_roster(roster).rows:
        if listed.id and infant.match_id in (match_id(listed.id), match_id(listed.written_id)):
            raise UserError(f"remove {listed.place} of the roster first, or the infant is enrolled again")


def _refuse_if_on_wrong_chart(session: Session, ids: Collection[str], holders: Iterable[Exam]) -> None:
    """A report that stands on the wrong chart could no longer be withdrawn once the infant is erased."""
    standing = select(Exam.id).join(Revision).where(Revision.number == Exam.revision, Exam.priority.is_not(None))
    on_this_chart = Revision.infant_id.in_(ids) | Revision.filed_under.in_(ids)
    of_this_infant = Exam.infant_id.in_(ids)
    in_hand = standing.where(Exam.due_at.is_not(None))
    misfiled = [*session.scalars(in_hand.where(on_this_chart, ~of_this_infant).limit(1))]
    misfiled += session.scalars(in_hand.where(of_this_infant, Revision.filed_under.not_in(ids)).limit(1))
    misfiled += [exam.id for exam in holders if exam.priority and exam.revisions[-1].basis != exam.basis]
    if misfiled:
        raise UserError(f"exam {misfiled[0][:8]} is on the wrong chart; let the service revise its report first")


def _disown_reassigned(session: Session, record: Record, erased_exams: Collection[str]) -> int:
    """Cut the link to this infant of the exams that were reassigned from it, which stay. Return their number."""
    sent_here = select(Exam).where(Exam.sent_infant_id.in_(record.infant_ids), Exam.id.not_in(erased_exams))
    exams = session.scalars(sent_here).all()
    for exam in exams:
        exam.sent_infant_id = add_infant(session, exam.unit, "", "").id
    return len(exams)


def _delete_exams(session: Session, exam_ids: Collection[str]) -> None:
    facts = session.scalars(select(StoredFact).where(StoredFact.exam_id.in_(exam_ids))).all()
    numbers = {fact.id for fact in facts}
    beside_them = select(StoredFact).where(StoredFact.infant_id.in_({fact.infant_id for fact in facts}))
    for fact in session.scalars(beside_them.where(StoredFact.kind == TakenBack.__name__)).all():
        if fact.event["number"] in numbers:  # It may stand under an infant from whom the exam was reassigned.
            session.delete(fact)
    revisions = select(Revision.id).where(Revision.exam_id.in_(exam_ids))
    session.execute(delete(AuditEntry).where(AuditEntry.exam_id.in_(exam_ids)))
    session.execute(delete(Delivery).where(Delivery.revision_id.in_(revisions)))
    for table in (StoredFact, Revision, SignedReading, Loss, Hold, Image):
        session.execute(delete(table).where(table.exam_id.in_(exam_ids)))
    session.execute(delete(Exam).where(Exam.id.in_(exam_ids)))


def _delete_infants(session: Session, infant_ids: Collection[str]) -> None:
    for table in (AuditEntry, OtherId, StoredFact):
        session.execute(delete(table).where(table.infant_id.in_(infant_ids)))
    session.execute(delete(Infant).where(Infant.id.in_(infant_ids)))


def _forget(session: Session, settings: Settings, infant_id: str, erased: Record) -> str | None:
    """Remove the erased infant from an ID that its images once had. Returns that ID if nothing else was under it.

    An ID with another name is another infant's, who stays due.
    """
    record = read_record(session, infant_id)
    names = [erased.details.name, *(exam.fact.event.details.name for exam in erased.exams)]
    has_other_name = False
    for fact in record.facts.of(DetailsGiven):
        name = fact.event.details.name
        if fact.source is Source.CAMERA and any(is_same_name(name or "", ours or "") for ours in names):
            session.execute(delete(StoredFact).where(StoredFact.id == fact.number))
        elif name:
            has_other_name = True
    has_exams = session.scalar(
        select(exists().where((Exam.infant_id == infant_id) | (Exam.sent_infant_id == infant_id)))
    )
    is_merged = record.infant_ids != {infant_id}
    is_known_otherwise = is_merged or any(fact.source is not Source.CAMERA for fact in record.facts.all)
    if has_exams or has_other_name or is_known_otherwise:
        RecordWriter(session, settings, infant_id).save()
        return None
    patient_id = session.get_one(Infant, infant_id).patient_id
    _delete_infants(session, [infant_id])
    return patient_id


def _remove_copies(spool: Spool, exam: Exam, images: Sequence[Image]) -> None:
    """Delete the files of some images of another infant's exam, and of its earlier reports that show them."""
    counted = {image.digest for image in exam.counted_images}
    for digest in {image.digest for image in images} - counted:
        for path in (spool.image(exam.id, digest), spool.header(exam.id, digest), spool.grades(exam.id, digest)):
            path.unlink(missing_ok=True)
    for revision in exam.revisions[:-1]:
        if (revision.last_image_id or 0) >= min(image.id for image in images):
            revision.removed = True
            spool.remove_report(exam.id, revision.number)


def _remove_files(spool: Spool, exam_ids: Iterable[str]) -> None:
    for exam_id in exam_ids:
        for folder in (spool.image(exam_id, "").parent, spool.report(exam_id, 1).parent):
            with suppress(FileNotFoundError):
                shutil.rmtree(folder)
