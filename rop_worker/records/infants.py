"""Finding an infant, the other IDs of its record, and its exams.

A row of `Infant` stands for one patient ID in one unit. A record is one row, or several that are merged.
"""

import uuid
from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from rop_clinical.record import fold
from rop_worker.ledger import AuthorityName, Exam, Infant
from rop_worker.text.errors import UserError
from rop_worker.text.escaping import printable


def match_id(patient_id: str) -> str:
    """Return an ID without the letter case and leading zeros that typing and spreadsheets change."""
    return patient_id.casefold().lstrip("0")


def add_infant(session: Session, unit: str, patient_id: str, issuer: str) -> Infant:
    """Add and return a row that has no facts as yet. The caller holds the lock RECORDS."""
    key = uuid.uuid4().hex
    infant = Infant(id=key, record_id=key, unit=unit, patient_id=patient_id, issuer=issuer)
    infant.match_id = match_id(patient_id)
    infant.search_text = fold(patient_id)
    session.add(infant)
    session.flush()
    return infant


def infants_near_id(session: Session, patient_id: str) -> Sequence[Infant]:
    """Return the rows of any unit whose ID is this one, or differs from it only in letter case or leading zeros."""
    if not patient_id:
        return []
    return session.scalars(select(Infant).where(Infant.match_id == match_id(patient_id)).order_by(Infant.id)).all()


def infants_with_id(session: Session, patient_id: str, issuer: str = "", unit: str | None = None) -> list[Infant]:
    """Return the rows that an ID may name, in one unit or in any. One with exactly this issuer hides the others."""
    found = [
        infant
        for infant in infants_near_id(session, patient_id)
        if unit in (None, infant.unit) and infant.patient_id == patient_id
    ]
    if not issuer:
        return found
    exact = [infant for infant in found if infant.issuer == issuer]
    spelt_otherwise = [infant for infant in found if is_same_authority(session, infant.issuer, issuer)]
    return exact or spelt_otherwise or [infant for infant in found if not infant.issuer]


def is_same_authority(session: Session, one: str, other: str) -> bool:
    """Whether two issuers differ only in letter case, or are a namespace and the OID that the feed gives with it."""
    one = one.casefold()
    other = other.casefold()
    if one == other:
        return True
    return any(session.get(AuthorityName, pair) for pair in ((one, other), (other, one)))


def may_be_same_authority(session: Session, one: str, other: str) -> bool:
    """Whether two issuers are one authority, or either is missing."""
    return not one or not other or is_same_authority(session, one, other)


def find_infant(session: Session, typed: str, unit: str | None = None) -> Infant:
    """Return the one row that a user means by a patient ID, or by the start of a record's own id."""
    typed = printable(typed.strip())
    found = infants_with_id(session, typed, unit=unit)
    if not found and len(typed) >= 8:
        found = list(session.scalars(select(Infant).where(Infant.id.between(typed, f"{typed}z")).limit(2)))
    if not found:
        raise UserError(f"no infant has the ID {typed!r}")
    if len({each.record_id for each in found}) == 1:  # A transferred infant may have one ID in two units.
        return min(found, key=lambda each: each.id != each.record_id)
    choices = ", ".join(f"{each.id[:8]} ({each.unit or each.issuer or 'no issuer'})" for each in found)
    raise UserError(f"several infants have the ID {typed!r}; name one by its record: {choices}")


def survivor_of(session: Session, infant_id: str) -> Infant:
    """Return the row that names an infant's record: its own, or the one that it is merged into."""
    return session.get_one(Infant, session.get_one(Infant, infant_id).record_id)


def current_row(session: Session, infant: Infant) -> Infant:
    """Return the row whose ID this row's hospital now uses for the infant."""
    while infant.is_retired:
        infant = session.get_one(Infant, infant.merged_into)
    return infant


def members(session: Session, record_id: str) -> list[Infant]:
    """Return every row of a record, the surviving one first."""
    rows = select(Infant).where(Infant.record_id == record_id)
    return list(session.scalars(rows.order_by(Infant.id != record_id, Infant.patient_id, Infant.id)))


def exams_of(session: Session, record_id: str) -> Sequence[Exam]:
    """Return a record's exams, oldest first, the withdrawn ones too."""
    ids = select(Infant.id).where(Infant.record_id == record_id)
    return session.scalars(select(Exam).where(Exam.infant_id.in_(ids)).order_by(Exam.day, Exam.taken_at, Exam.id)).all()
