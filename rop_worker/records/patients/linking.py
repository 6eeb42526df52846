"""Finding the record that an image's header names. Only identifiers link records; a likeness is left to a person."""

import re
from collections.abc import Collection, Iterable

from pydicom import Dataset
from sqlalchemy import select
from sqlalchemy.orm import Session, aliased

from dicom_node import Header
from dicom_node.objects.dataset import items, text
from rop_clinical.record import Details, Doubt, Merged, Record, Source, conflicts_between, fold, is_same_name
from rop_worker.config.settings import Settings
from rop_worker.ledger import Action, Exam, Infant, OtherId
from rop_worker.ledger.database import hold_records
from rop_worker.records.infants import add_infant, infants_near_id, infants_with_id, members
from rop_worker.records.patients.identity import LONGEST_IDENTIFIER, may_be_same_issuer
from rop_worker.records.writer import Actor, RecordWriter

_MOST_OTHER_IDS = 20
_WORDS_FOR_A_NEWBORN = {"baby", "babyboy", "babygirl", "bb", "bg", "boy", "girl", "infant", "newborn"}
_MOST_LIKENESSES = 3
_MOST_BORN_ON_A_DAY = 100  # A camera that gives every infant one birth date would exceed it.
_LINKING = Actor("the listener", "the images give it as another patient ID", Source.CAMERA)
_PARTING = Actor("the listener", "a second infant's images give the same other patient ID", Source.CAMERA)


def details_in(header: Header) -> Details:
    """Return the name, sex and birth date that a header states."""
    return Details(name=header.patient_name or None, sex=header.sex or None, born=header.birth_date)


def infant_of_images(session: Session, unit: str, issuer: str, header: Header) -> Infant:
    """Return the row that a header names, which is added if it is new."""
    hold_records(session.connection())
    found = infants_with_id(session, header.patient_id, issuer, unit)
    if len({infant.record_id for infant in found}) == 1:  # One infant may have the same number from two authorities.
        found.sort(key=lambda infant: infant.id != infant.record_id)
    elif found:  # Several issuers have this ID, and the header names none.
        born_then = [infant for infant in found if infant.born and infant.born == header.birth_date]
        without_issuer = [infant for infant in found if not infant.issuer]
        found = born_then if len(born_then) == 1 else without_issuer
    infant = found[0] if found else _enrolled_as(session, unit, issuer, header)
    if infant is None:
        infant = add_infant(session, unit, header.patient_id, issuer)
    infant.issuer = infant.issuer or issuer
    return infant


def other_ids_of(dataset: Dataset) -> list[tuple[str, str]]:
    """Return a header's Other Patient IDs, each with its issuer if it has one."""
    plain = [(value.strip(), "") for value in text(dataset, "OtherPatientIDs").split("\\")]
    issued = [
        (text(item, "PatientID"), text(item, "IssuerOfPatientID")) for item in items(dataset, "OtherPatientIDsSequence")
    ]
    usable = []
    for patient_id, issuer in dict.fromkeys([*issued, *plain]):
        if patient_id and len(patient_id + issuer) <= LONGEST_IDENTIFIER:
            usable.append((patient_id, issuer))
    return usable[:_MOST_OTHER_IDS]


def link_other_ids(session: Session, settings: Settings, exam: Exam, other_ids: Collection[tuple[str, str]]) -> None:
    """Keep the other IDs that an exam's images give, and join the records that those name."""
    for patient_id, issuer in other_ids:
        if session.get(OtherId, (exam.sent_infant_id, patient_id, issuer)) is None:
            hold_records(session.connection())
            other = session.merge(OtherId(infant_id=exam.sent_infant_id, patient_id=patient_id, issuer=issuer))
            _link(session, settings, other)


def link_to_citing(session: Session, settings: Settings, infant: Infant) -> None:
    """Join an infant who has had a first exam to the one whose images gave its ID before."""
    citing = session.scalar(select(OtherId).where(OtherId.patient_id == infant.patient_id).limit(1))
    if citing:
        _link(session, settings, citing)


def likenesses(session: Session, record: Record) -> list[Infant]:
    """Return other records that may be this infant's, and that have had an exam.

    They are under an ID that its images give as another of its IDs, or were born on the same day with its name or ID.
    """
    born = record.details.born
    cited = session.scalars(select(OtherId).where(OtherId.infant_id.in_(record.infant_ids))).all()
    alike = []
    for other_id in cited:
        alike += [named for named in _named_by(session, other_id) if born is None or named.born in (None, born)]
    if born:
        alike += _alike_by_birth(session, record, {other_id.patient_id for other_id in cited})
    excluded = record.infant_ids | record.apart
    survivors = [session.get(Infant, other.record_id) for other in alike if other.id not in excluded]
    return [other for other in dict.fromkeys(survivors) if other and other.last_exam][:_MOST_LIKENESSES]


def _alike_by_birth(session: Session, record: Record, cited_ids: set[str]) -> list[Infant]:
    """Return the infants who were born on the same day, and have one of the record's names or IDs.

    A family name alone counts only if the other's exams ended before this one's began, which twins' exams do not.
    """
    rows = members(session, record.id)
    patient_ids = (cited_ids | {row.patient_id for row in rows}) - {""}
    first_day = record.exams[0].day if record.exams else None
    survivor = aliased(Infant)
    same_birthday = (
        select(Infant, survivor.last_exam)
        .join(survivor, survivor.id == Infant.record_id)
        .where(Infant.born == record.details.born)
        .order_by(survivor.last_exam.desc().nulls_last())
        .limit(_MOST_BORN_ON_A_DAY)
    )
    alike = []
    for other, last_exam in session.execute(same_birthday):
        has_ended = bool(first_day and last_exam and last_exam < first_day)
        has_name = any(is_same_name(row.name, other.name) for row in rows)
        has_family_name = has_ended and any(_is_same_family(row.name, other.name) for row in rows)
        if has_name or has_family_name or other.patient_id in patient_ids:
            alike.append(other)
    return alike


def _is_same_family(one: str | None, other: str | None) -> bool:
    return is_same_name(_family_name(one), _family_name(other))


def _family_name(name: str | None) -> str:
    """Return a name's first word, since DICOM puts the family name first."""
    return re.split(r"[\s^,=]+", fold(name or "").strip())[0]


def _awaits_its_name(name: str | None) -> bool:
    """Whether a name is such as "Smith^Baby Girl", which tells no twin from the other, as "Smith^Baby A" does."""
    alphabetic_name, _, _ = fold(name or "").partition("=")
    _, _, given = alphabetic_name.partition("^")
    return set(re.findall(r"\w+", given)) <= _WORDS_FOR_A_NEWBORN


def _enrolled_as(session: Session, unit: str, issuer: str, header: Header) -> Infant | None:
    """Return a row that has never been imaged, and whose ID differs from the header's only as a typed one may.

    The row then takes the ID as the camera writes it.
    """
    for infant in infants_near_id(session, header.patient_id):
        is_same = infant.patient_id.casefold() == header.patient_id.casefold() or infant.born == header.birth_date
        was_sent = session.scalar(select(Exam.id).where(Exam.infant_id == infant.id, ~Exam.at_bedside).limit(1))
        has_issuer = may_be_same_issuer(infant.issuer, issuer)
        if infant.unit == unit and is_same and has_issuer and not was_sent:
            infant.patient_id = header.patient_id
            infant.issuer = issuer or infant.issuer
            return infant
    return None


def _named_by(session: Session, other: OtherId) -> list[Infant]:
    """Return the infants whom an Other Patient ID names.

    Outside the unit of the infant whose images give it, the ID counts only if both sides have its issuer.
    """
    unit = session.get_one(Infant, other.infant_id).unit
    in_own_unit = infants_with_id(session, other.patient_id, other.issuer, unit)
    if in_own_unit or not other.issuer:
        return in_own_unit
    return [each for each in infants_with_id(session, other.patient_id, other.issuer) if each.issuer]


def _link(session: Session, settings: Settings, other: OtherId) -> None:
    """Join the record that an other ID names, unless it may be a twin's: both may cite, or have, their mother's ID."""
    named = _named_by(session, other)
    if len(named) != 1:
        return
    (old,) = named
    citing = session.scalars(select(OtherId.infant_id).where(OtherId.patient_id == other.patient_id)).all()
    writer = RecordWriter(session, settings, other.infant_id, old.id)
    new_record = writer.record
    old_record = writer.record_of(old.id)
    if old_record is new_record:
        return
    if old.merged_into:
        _undo_link(session, writer, old, citing)
        return
    is_shared = not set(citing) <= old_record.infant_ids | new_record.infant_ids
    if not (is_shared or old.id in new_record.apart or may_be_twins(old_record, new_record)):
        writer.enter(_LINKING, old.id, Merged(new_record.id, is_retired=False))
        _LINKING.audit(session, Action.MERGED, "record", old)
        writer.save()


def _undo_link(session: Session, writer: RecordWriter, old: Infant, citing: Iterable[str]) -> None:
    """Undo the link to an Other Patient ID that a second infant's images also give. It may be their mother's."""
    for fact in writer.record_of(old.id).facts.of(Merged):
        if fact.infant_id == old.id and fact.source is Source.CAMERA and fact.event.into in citing:
            writer.take_back(_PARTING, fact)
            _PARTING.audit(session, Action.UNMERGED, "record", old)
            writer.save()


def may_be_twins(old: Record, new: Record) -> bool:
    """Whether two records may be of twins, and not of one infant under two IDs.

    A transferred infant keeps its birth date and sex, and its exams under the old ID end before the others begin.
    """
    conflicts = conflicts_between(old.details, new.details)
    if conflicts & {Doubt.BORN, Doubt.SEX}:
        return True
    is_sibling = Doubt.NAME in conflicts and _is_same_family(old.details.name, new.details.name)
    if is_sibling and not _awaits_its_name(old.details.name):
        return True
    if any(exam.names_another for exam in (*old.exams, *new.exams)):
        return True
    if not (old.exams and new.exams):
        return False
    return old.exams[-1].day >= new.exams[0].day and new.exams[-1].day >= old.exams[0].day
