"""From an image's header to its infant's record. Only identifiers link; a likeness is left to a person."""

import re
from collections.abc import Collection, Iterator

from pydicom import Dataset
from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_node import Header
from dicom_node.objects.dataset import items, text
from rop_worker.ledger import Action, Exam, Infant, OtherId
from rop_worker.records.grouping import LONGEST_IDENTIFIER
from rop_worker.records.identity import is_same_id, token
from rop_worker.records.infants import (
    Actor,
    add_infant,
    exams_of,
    infants_with_id,
    join_records,
    match_id,
    members,
    record_of,
    update_details,
)

_MOST_OTHER_IDS = 20
_MOST_LIKENESSES = 3
_MOST_BORN_ON_A_DAY = 100  # A camera that gives every infant one birth date would exceed it.


def infant_of_images(session: Session, unit: str, issuer: str, header: Header) -> Infant:
    """The row that a header names, which is added if it is new."""
    found = infants_with_id(session, header.patient_id, issuer, unit)
    if len(found) > 1:  # Several issuers have this ID, and the header names none.
        born_then = [infant for infant in found if infant.born and infant.born == header.birth_date]
        found = born_then if len(born_then) == 1 else [infant for infant in found if not infant.issuer]
    infant = found[0] if found else _enrolled_as(session, unit, issuer, header)
    if infant is None:
        infant = add_infant(session, unit, header.patient_id, issuer)
    infant.issuer = infant.issuer or issuer
    describe_infant(infant, header)
    if not found:
        citing = session.scalars(select(OtherId).where(OtherId.patient_id == infant.patient_id)).all()
        if len({record_of(session, other.infant_id) for other in citing}) == 1:
            _link(session, citing[0])
    return infant


def describe_infant(infant: Infant, header: Header) -> None:
    """Take from a header the details that the row lacks."""
    update_details(infant, {"name": header.patient_name, "sex": header.sex, "born": header.birth_date}, overwrite=False)


def other_ids_of(dataset: Dataset) -> list[tuple[str, str]]:
    """A header's Other Patient IDs, each with its issuer if it has one."""
    plain = [(value.strip(), "") for value in text(dataset, "OtherPatientIDs").split("\\")]
    issued = [
        (text(item, "PatientID"), text(item, "IssuerOfPatientID")) for item in items(dataset, "OtherPatientIDsSequence")
    ]
    return [pair for pair in dict.fromkeys([*issued, *plain]) if pair[0] and len("".join(pair)) <= LONGEST_IDENTIFIER][
        :_MOST_OTHER_IDS
    ]


def link_other_ids(session: Session, exam: Exam, other_ids: Collection[tuple[str, str]]) -> None:
    """Keep the other IDs that an exam's images give, and join the records that those name."""
    for patient_id, issuer in other_ids:
        if session.get(OtherId, (exam.sent_infant_id, patient_id, issuer)) is None:
            other = OtherId(infant_id=exam.sent_infant_id, patient_id=patient_id, issuer=issuer)
            session.add(other)
            _link(session, other)


def likenesses(session: Session, record: Infant) -> list[Infant]:
    """Other records that may be this infant's: born the same day, with its name or under an ID that it cites.

    A family name alone counts only if the other's exams ended before this one's began, as twins' do not.
    """
    rows = members(session, record)
    known = {row.id for row in rows} | {key for row in rows for key in row.apart}
    cited = session.scalars(select(OtherId.patient_id).where(OtherId.infant_id.in_([row.id for row in rows]))).all()
    first_exam = next((exam.visit for exam in exams_of(session, record) if exam.image_count), None)

    def alike() -> Iterator[Infant]:
        born_then = select(Infant).where(Infant.born.in_([row.born for row in rows if row.born]))
        for other in session.scalars(
            born_then.order_by(Infant.last_exam.desc().nulls_last()).limit(_MOST_BORN_ON_A_DAY)
        ):
            theirs = record_of(session, other.id)
            has_ended = bool(first_exam and theirs.last_exam and theirs.last_exam < first_exam)
            has_name = any(_is_same_name(row.name, other.name, family_is_enough=has_ended) for row in rows)
            has_id = other.patient_id and other.patient_id in (*cited, *(row.patient_id for row in rows))
            if other.id not in known and theirs.last_exam and (has_name or has_id):
                yield theirs

    return list(dict.fromkeys(alike()))[:_MOST_LIKENESSES]


def _is_same_name(one: str, other: str, *, family_is_enough: bool) -> bool:
    ours, theirs = (
        [token(word) for word in re.split(r"[\s^,]+", name.partition("=")[0]) if token(word)] for name in (one, other)
    )
    return bool(ours and theirs) and (sorted(ours) == sorted(theirs) or (family_is_enough and ours[0] == theirs[0]))


def _enrolled_as(session: Session, unit: str, issuer: str, header: Header) -> Infant | None:
    """A row from the roster, never imaged, whose ID differs only as a typed one may. It takes the camera's."""
    near = select(Infant).where(Infant.match_id == match_id(header.patient_id), Infant.unit == unit)
    for infant in session.scalars(near) if header.patient_id else ():
        is_same = infant.patient_id.casefold() == header.patient_id.casefold() or infant.born == header.birth_date
        was_sent = session.scalar(select(Exam.id).where(Exam.infant_id == infant.id).limit(1))
        if is_same and not was_sent and is_same_id(("", infant.issuer.casefold()), ("", issuer.casefold())):
            infant.patient_id, infant.issuer = header.patient_id, issuer or infant.issuer
            return infant
    return None


def _link(session: Session, other: OtherId) -> None:
    """Join the record that an other ID names, unless it may be a twin's: both may cite their mother's."""
    citing = session.get_one(Infant, other.infant_id)
    new = record_of(session, citing.id)
    in_own_unit = infants_with_id(session, other.patient_id, other.issuer, citing.unit)
    elsewhere = [
        each for each in infants_with_id(session, other.patient_id, other.issuer) if other.issuer and each.issuer
    ]
    named = in_own_unit or elsewhere
    if len(named) != 1 or named[0].merged_into or named[0] is new:
        return
    (old,) = named
    also_citing = session.scalars(select(OtherId.infant_id).where(OtherId.patient_id == other.patient_id))
    is_shared = any(record_of(session, each) not in (old, new) for each in also_citing.all())
    differs = len({old.born, citing.born} - {None}) > 1 or {old.sex, citing.sex} == {"M", "F"}
    is_apart = any(old.id in row.apart for row in members(session, new))
    if not (is_shared or differs or is_apart):
        join_records(session, old, new)
        Actor("the listener", "the images give it as another patient ID").audit(session, Action.MERGED, "record", old)
