"""How facts are stored, and what is kept of a derived record so that lists need not derive each one."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from datetime import date, datetime
from functools import cache
from typing import Any, get_args

from pydantic import TypeAdapter
from sqlalchemy import ColumnElement, ForeignKey, case, select
from sqlalchemy.orm import Mapped, Session, mapped_column

from rop_clinical import Laterality
from rop_clinical.record import (
    Event,
    ExamEntry,
    ExaminedAtBedside,
    Fact,
    Merged,
    Owed,
    Record,
    Source,
    Transferred,
    What,
    derive,
    fold,
)
from rop_worker.ledger.tables import NEVER_REUSING_IDS, Exam, Infant, SignedReading, Table, turn_of

_EVENTS: dict[str, type] = {kind.__name__: kind for kind in get_args(Event)}


class StoredFact(Table):
    """A `rop_clinical.record.Fact`. It never changes, and only erasure removes it."""

    __tablename__ = "facts"
    __table_args__ = NEVER_REUSING_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    infant_id: Mapped[str] = mapped_column(ForeignKey("infants.id"), index=True)
    kind: Mapped[str] = mapped_column(index=True)  # The name of the event's class.
    event: Mapped[dict[str, Any]]  # The event's fields.
    day: Mapped[date]
    at: Mapped[datetime]
    entered_at: Mapped[datetime]
    source: Mapped[Source]
    author: Mapped[str]
    reason: Mapped[str]
    exam_id: Mapped[str | None] = mapped_column(index=True)  # The exam that the event names, if it names one.
    origin: Mapped[str | None]  # A digest of the message or the roster's row that it came from, to know a repeat by.


def to_json(value: object) -> dict[str, Any]:
    """An event, a plan or a reading as plain JSON values."""
    kind: type = type(value)
    return _adapter(kind).dump_python(value, mode="json")


def from_json(kind: type, stored: Mapping[str, Any]) -> Any:
    """The value of this class that `to_json` gave."""
    return _adapter(kind).validate_python(stored)


def columns_of(fact: Fact[Any]) -> dict[str, Any]:
    """The columns that store a fact. The ledger gives it its number."""
    return {
        "infant_id": fact.infant_id,
        "kind": type(fact.event).__name__,
        "event": to_json(fact.event),
        "day": fact.day,
        "at": fact.at,
        "entered_at": fact.entered_at,
        "source": fact.source,
        "author": fact.author,
        "reason": fact.reason,
        "exam_id": getattr(fact.event, "exam_id", None),
    }


def fact_in(row: StoredFact) -> Fact[Any]:
    """The fact that a row holds."""
    return Fact(
        number=row.id,
        infant_id=row.infant_id,
        event=from_json(_EVENTS[row.kind], row.event),
        day=row.day,
        at=row.at,
        entered_at=row.entered_at,
        source=row.source,
        author=row.author,
        reason=row.reason,
    )


def owed_in(cached: Iterable[Mapping[str, Any]]) -> list[Owed]:
    """The duties that `Infant.owed` holds."""
    duties = []
    for each in cached:
        eye = Laterality(each["eye"]) if each["eye"] else None
        duties.append(Owed(What(each["what"]), eye, date.fromisoformat(each["by"])))
    return duties


def chased_date(session: Session) -> ColumnElement[date | None]:
    """The date by which alerts and daily lists call an infant overdue.

    An urgent exam opens a duty that a reader usually ends by signing. A unit that reads in its PACS never signs here,
    so it would be reminded for ever. In such a unit the infant's next exam ends the reminders, though the duty is still
    listed.
    """
    awaiting = Infant.due.is_not(None) & Infant.due.is_distinct_from(Infant.due_without_readings)
    signing = []
    for unit in session.scalars(select(Infant.unit).where(awaiting).distinct()).all():
        if session.scalar(select(SignedReading.id).join(Exam).where(Exam.unit == unit).limit(1)):
            signing.append(unit)
    return case((Infant.unit.in_(signing), Infant.due), else_=Infant.due_without_readings)


def cached_columns(record: Record, infant_id: str, patient_id: str) -> dict[str, Any]:
    """The derived columns of one of a record's infants. Only the surviving one has duties or a closure."""
    columns: dict[str, Any] = asdict(record.details)
    names = [record.details.name, *(exam.fact.event.details.name for exam in record.exams)]
    merge = next((fact.event for fact in record.facts.of(Merged) if fact.infant_id == infant_id), None)
    if merge:  # Another hospital may know the infant by another name.
        own = derive(infant_id, [fact for fact in record.facts.all if fact.infant_id == infant_id])
        columns["name"] = own.details.name or record.details.name
        names.append(own.details.name)
    columns["name"] = columns["name"] or ""
    columns["sex"] = columns["sex"] or ""
    columns["search_text"] = fold(" ".join(dict.fromkeys(filter(None, [patient_id, *names]))))
    columns["record_id"] = record.id
    columns["merged_into"] = merge.into if merge else None
    columns["is_retired"] = merge.is_retired if merge else False
    status = _status(record)
    if merge:
        status = dict.fromkeys(status) | {"owed": []}
    return columns | status


def doubt_columns(exam: ExamEntry) -> dict[str, Any] | None:
    """The row that lists an exam for a person, if it is in doubt. Old studies are not listed."""
    if not exam.doubts or exam.fact.event.is_historical:
        return None
    name = exam.fact.event.details.name if exam.names_another else None
    return {"exam_id": exam.id, "doubts": sorted(exam.doubts), "stated_name": name}


def _status(record: Record) -> dict[str, Any]:
    can_be_ended = [duty.by for duty in record.duties if not duty.awaits_reader]
    transfers = record.facts.of(Transferred)
    return {
        "owed": [to_json(owed) for owed in record.owed],
        "due": record.due,
        "due_without_readings": min(can_be_ended, default=None),
        "turn": turn_of(record.duties[0].what) if record.duties else None,
        "closure": record.closure,
        "discharged_at": record.whereabouts.discharged_at,
        "appointment": record.booking.on if record.booking else None,
        "to_arrange": record.to_arrange,
        "transferred_at": transfers[-1].entered_at if transfers else None,
        **_last_examination(record),
    }


def _last_examination(record: Record) -> dict[str, Any]:
    """The columns of the latest examination that has a result and is known to be this infant's.

    A bedside examination counts as later than photographs of the same day.
    """
    found: list[dict[str, Any]] = []
    for exam in record.exams:
        report = exam.fact.event.report
        if report and not exam.names_another:
            found.append({"last_exam": exam.day, "last_priority": report.priority, "last_exam_id": exam.id})
    for fact in record.facts.of(ExaminedAtBedside):
        bedside = fact.event
        found.append({"last_exam": fact.day, "last_priority": bedside.plan.priority, "last_exam_id": bedside.exam_id})
    if not found:
        return {"last_exam": None, "last_priority": None, "last_exam_id": None}
    found.sort(key=lambda examination: examination["last_exam"])
    return found[-1]


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
