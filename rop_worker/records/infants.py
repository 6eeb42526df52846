"""An infant's record: finding it, reading it, and merging it with another.

The functions that change a record take a session of `Ledger.write`, and raise UserError before they change anything.
"""

import uuid
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from rop_clinical import Age, Treatment
from rop_worker.errors import UserError
from rop_worker.ledger import Action, AuditEntry, Closure, Exam, Infant, RecordedTreatment
from rop_worker.records.identity import is_same_id
from rop_worker.terminal import printable


@dataclass(frozen=True)
class Actor:
    """Who changes a record, and why."""

    name: str
    reason: str = ""

    def audit(self, session: Session, action: Action, what: str, subject: Infant | Exam) -> None:
        """Enter what was done in the audit trail."""
        entry = AuditEntry(action=action, peer=self.name, what=what, detail=self.reason or None)
        if isinstance(subject, Exam):
            entry.exam_id, entry.infant_id = subject.id, subject.infant_id
        else:
            entry.infant_id = subject.id
        session.add(entry)


@dataclass(frozen=True)
class BirthData:
    born: date | None
    gestation: Age | None
    weight_grams: int | None


def match_id(patient_id: str) -> str:
    """An ID without the letter case and leading zeros that typing and spreadsheets change."""
    return patient_id.casefold().lstrip("0")


def add_infant(session: Session, unit: str, patient_id: str, issuer: str) -> Infant:
    """A new row, which is not followed until something opens it."""
    key = uuid.uuid4().hex
    infant = Infant(id=key, record_id=key, unit=unit, patient_id=patient_id, issuer=issuer)
    infant.match_id, infant.closure = match_id(patient_id), Closure.NOT_FOLLOWED
    session.add(infant)
    session.flush()
    return infant


def update_details(infant: Infant, details: Mapping[str, object], *, overwrite: bool) -> None:
    """Set the columns that have a value here, or only those of them that are empty."""
    for name, value in details.items():
        if value and (overwrite or not getattr(infant, name)):
            setattr(infant, name, value)


def infants_with_id(session: Session, patient_id: str, issuer: str = "", unit: str | None = None) -> list[Infant]:
    """The rows that an ID may name, in one unit or in any. One with exactly this issuer hides the others."""
    near = session.scalars(select(Infant).where(Infant.match_id == match_id(patient_id))) if patient_id else ()
    found = [
        infant
        for infant in near
        if unit in (None, infant.unit) and is_same_id((infant.patient_id, infant.issuer), (patient_id, issuer))
    ]
    return [infant for infant in found if issuer and infant.issuer == issuer] or found


def find_infant(session: Session, typed: str, unit: str | None = None) -> Infant:
    """The one row that a user means by a patient ID, or by the start of a record's own id."""
    typed = printable(typed.strip())
    found = infants_with_id(session, typed, unit=unit)
    if not found and len(typed) >= 8:
        found = list(session.scalars(select(Infant).where(Infant.id.between(typed, f"{typed}z")).limit(2)))
    if not found:
        raise UserError(f"no infant has the ID {typed!r}")
    if len(found) > 1:
        choices = ", ".join(f"{each.id[:8]} ({each.unit or each.issuer or 'no issuer'})" for each in found)
        raise UserError(f"several infants have the ID {typed!r}; name one by its record: {choices}")
    return found[0]


def record_of(session: Session, infant_id: str) -> Infant:
    """The row that holds an infant's record: its own, or the one that survives it."""
    return session.get_one(Infant, session.get_one(Infant, infant_id).record_id)


def current_row(session: Session, infant: Infant) -> Infant:
    """The row whose ID this row's hospital now uses for the infant."""
    while infant.is_retired:
        infant = session.get_one(Infant, infant.merged_into)
    return infant


def members(session: Session, record: Infant) -> list[Infant]:
    """Every row of a record, the surviving one first."""
    merged = select(Infant).where(Infant.record_id == record.id, Infant.id != record.id).order_by(Infant.id)
    return [record, *session.scalars(merged)]


def exams_of(session: Session, record: Infant) -> Sequence[Exam]:
    """A record's exams, oldest first, the withdrawn ones too."""
    ids = select(Infant.id).where(Infant.record_id == record.id)
    return session.scalars(select(Exam).where(Exam.infant_id.in_(ids)).order_by(Exam.taken_at, Exam.id)).all()


def treatments_of(session: Session, record: Infant) -> list[Treatment]:
    """A record's treatments, oldest first."""
    rows = select(RecordedTreatment).join(Infant).where(Infant.record_id == record.id)
    ordered = rows.order_by(RecordedTreatment.day, RecordedTreatment.id)
    return list(dict.fromkeys(Treatment(row.kind, row.side, row.day) for row in session.scalars(ordered)))


def birth_of(session: Session, record: Infant) -> BirthData:
    """What any of a record's rows knows of the birth."""
    rows = members(session, record)
    days = next((row.gestation_days for row in rows if row.gestation_days), None)
    return BirthData(
        next((row.born for row in rows if row.born), None),
        Age(days) if days else None,
        next((row.weight_grams for row in rows if row.weight_grams), None),
    )


def summary_of(session: Session, infant: Infant) -> dict[str, Any]:
    """An infant's record as plain JSON values."""
    record = record_of(session, infant.id)
    birth = birth_of(session, record)
    return {
        "record": record.id,
        "patient_id": record.patient_id,
        "identifiers": [
            {"patient_id": row.patient_id, "issuer": row.issuer, "unit": row.unit, "name": row.name}
            for row in members(session, record)
        ],
        "born": birth.born and birth.born.isoformat(),
        "gestational_age": birth.gestation and str(birth.gestation),
        "birth_weight_grams": birth.weight_grams,
        "due": record.due and record.due.isoformat(),
        "closed": record.closure and record.closure.value,
        "handed_over_to": record.closure_note or None,
        "treatments": [
            {"kind": each.kind.value, "eye": each.side.name.lower(), "on": each.on.isoformat()}
            for each in treatments_of(session, record)
        ],
        "exams": [
            {
                "id": exam.id,
                "visit": exam.visit.isoformat(),
                "images": exam.image_count,
                "priority": exam.priority and exam.priority.value,
                "signed": bool(exam.readings) and not exam.awaits_reading,
                "disputed": exam.disputed,
            }
            for exam in exams_of(session, record)
        ],
    }


def reconsider(session: Session, exams: Iterable[Exam]) -> None:
    """Have these exams reported again if a change to their infant's record changes what they say."""
    session.flush()
    locking = select(Exam).where(Exam.id.in_([exam.id for exam in exams if exam.image_count])).order_by(Exam.id)
    for exam in session.scalars(locking.with_for_update().execution_options(populate_existing=True)):
        exam.record_changed = True
        exam.reopen()


def join_records(session: Session, old: Infant, new: Infant) -> None:
    """Put one record under another, which stays open if either was."""
    reconsider(session, [*exams_of(session, old), *exams_of(session, new)])
    if old.closure is None and new.closure is not None:
        new.closure, new.closure_note, new.due = None, "", old.due
    elif new.closure is Closure.NOT_FOLLOWED:
        new.closure, new.closure_note = old.closure, old.closure_note
    for row in members(session, old):
        row.record_id = new.id
    old.merged_into, old.due = new.id, None
    session.flush()


def part_record(session: Session, old: Infant) -> None:
    """Give a merged row its own record again, with the rows that were merged into it. Both are left open."""
    rows = members(session, record_of(session, old.id))
    reconsider(session, exams_of(session, rows[0]))
    leaving = [old]
    for parent in leaving:
        leaving += [row for row in rows if row.merged_into == parent.id]
    for row in leaving:
        row.record_id = old.id
    old.merged_into, old.is_retired = None, False
    for record in (old, rows[0]):  # Nobody can now say which of the two infants a closure was meant for.
        if {old.closure, rows[0].closure} != {Closure.NOT_FOLLOWED}:
            record.closure, record.closure_note = None, ""
    keep_apart(leaving, [row for row in rows if row not in leaving])
    session.flush()


def keep_apart(one: Collection[Infant], other: Collection[Infant]) -> None:
    """Note that two records are of two infants, so that nothing links them or calls them alike."""
    for rows, others in ((one, other), (other, one)):
        for row in rows:
            row.apart = sorted({*row.apart, *(each.id for each in others)})
