"""Who is due, and which exams wait for a person to say whose they are. Both come from the cache."""

from collections.abc import Collection
from datetime import date
from typing import Any

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from rop_worker.ledger import DoubtedExam, Exam, Infant


def due_by(session: Session, day: date, units: Collection[str] | None = None) -> list[dict[str, Any]]:
    """Return each open infant who is due by this day, longest overdue first."""
    return _listed(session, Infant.due <= day, day, units)


def visits_to_arrange(session: Session, day: date, units: Collection[str] | None = None) -> list[dict[str, Any]]:
    """Return each open infant whose next visit a coordinator must arrange, however far off it is."""
    return _listed(session, Infant.due.is_not(None) & Infant.needs_arranging(day), day, units)


def _listed(
    session: Session, condition: ColumnElement[bool], day: date, units: Collection[str] | None
) -> list[dict[str, Any]]:
    shown = (Infant.patient_id, Infant.issuer, Infant.unit, Infant.name, Infant.last_exam, Infant.last_priority)
    due = select(Infant.id, Infant.due, Infant.owed, Infant.appointment, Infant.to_arrange, *shown).where(condition)
    if units is not None:
        due = due.where(Infant.unit.in_(units))
    return [
        {
            "patient_id": row.patient_id,
            "due": row.due.isoformat(),
            "overdue": row.due < day,
            "days_overdue": max((day - row.due).days, 0),
            "owed": row.owed,
            "appointment": row.appointment and row.appointment.isoformat(),
            "to_arrange": row.to_arrange and row.to_arrange.value,
            "name": row.name,
            "issuer": row.issuer,
            "unit": row.unit,
            "last_exam": row.last_exam and row.last_exam.isoformat(),
            "last_priority": row.last_priority and row.last_priority.value,
            "record": row.id,
        }
        for row in session.execute(due.order_by(Infant.due, Infant.patient_id))
    ]


def exams_in_doubt(session: Session, units: Collection[str] | None = None) -> list[dict[str, Any]]:
    """Return each exam that may be another infant's, oldest first."""
    doubted = select(DoubtedExam, Exam.day, Exam.priority, Infant).join(Exam).join(Exam.infant)
    if units is not None:
        doubted = doubted.where(Exam.unit.in_(units))
    return [
        {
            "exam": doubt.exam_id,
            "day": day.isoformat(),
            "priority": priority and priority.value,
            "doubts": doubt.doubts,
            "record": infant.record_id,
            "patient_id": infant.patient_id,
            "unit": infant.unit,
            "name": infant.name,
            "stated_name": doubt.stated_name,
        }
        for doubt, day, priority, infant in session.execute(doubted.order_by(Exam.day, Exam.id))
    ]
