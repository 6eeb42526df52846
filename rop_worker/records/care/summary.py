"""An infant's record as plain JSON values, which `rop infant show` prints."""

from dataclasses import asdict
from typing import Any

from sqlalchemy.orm import Session

from rop_clinical import Treatment
from rop_clinical.record import (
    Contacted,
    Deferred,
    ExamEntry,
    ExaminedAtBedside,
    Fact,
    Record,
    Transferred,
    VisitMissed,
    open_orders,
)
from rop_worker.ledger import Exam
from rop_worker.ledger.facts import to_json
from rop_worker.records.infants import exams_of, members
from rop_worker.records.reading.orders import order_as_json


def summary_of(session: Session, record: Record) -> dict[str, Any]:
    """Return a record's identifiers, details, duties, treatments and exams."""
    infants = members(session, record.id)
    details = record.details
    closed = record.closed_by
    entries = {entry.id: entry for entry in record.exams}
    at_bedside = sorted(record.facts.of(ExaminedAtBedside), key=lambda fact: fact.day)
    return {
        "record": record.id,
        "patient_id": infants[0].patient_id,
        "unit": infants[0].unit,
        "identifiers": [
            {"patient_id": row.patient_id, "issuer": row.issuer, "unit": row.unit, "name": row.name} for row in infants
        ],
        "sex": details.sex or None,
        "born": details.born and details.born.isoformat(),
        "gestational_age": record.gestation and str(record.gestation),
        "birth_weight_grams": details.weight_grams,
        "disagreements": [disagreement.text for disagreement in record.disagreements],
        "location": record.whereabouts.ward or None,
        "due": record.due and record.due.isoformat(),
        "owed": [to_json(owed) for owed in record.owed],
        "orders": [order_as_json(each) for each in open_orders(record, infants[0].unit)],
        "closed": record.closure and record.closure.value,
        "handed_over_to": (closed and closed.event.to) or None,
        "handed_over": [to_json(owed) for owed in (closed and closed.event.owed) or ()],
        "treatments": [_treatment(treatment) for treatment in record.treatments],
        "bedside_exams": [_bedside_exam(fact) for fact in at_bedside],
        "exams": [_exam(exam, entries.get(exam.id)) for exam in exams_of(session, record.id) if not exam.at_bedside],
        **_visits(record),
    }


def _treatment(treatment: Treatment) -> dict[str, Any]:
    details = {name: words for name, words in asdict(treatment.details).items() if words}
    return {"kind": treatment.kind.value, "eye": treatment.side.name.lower(), "on": treatment.on.isoformat(), **details}


def _bedside_exam(fact: Fact[ExaminedAtBedside]) -> dict[str, Any]:
    described = {"on": fact.day.isoformat(), "decision": fact.event.plan.decision.value}
    if fact.event.exam_id:
        described["id"] = fact.event.exam_id
    return described


def _visits(record: Record) -> dict[str, Any]:
    """Describe where the infant is, its guardian, and all that was done to bring it to its visits."""
    facts = record.facts
    appointment = None
    booked = record.booking
    if booked:
        at = f"{booked.time:%H:%M}" if booked.time else None
        appointment = {"on": str(booked.on), "at": at, "place": booked.place or None}
    return {
        "whereabouts": record.whereabouts.text or None,
        "guardian": asdict(record.guardian),
        "appointment": appointment,
        "to_arrange": record.to_arrange,
        "missed_visits": sorted({str(fact.day) for fact in facts.of(VisitMissed)}),
        "deferrals": [
            {"on": str(fact.day), "until": str(fact.event.until), "reason": fact.reason} for fact in facts.of(Deferred)
        ],
        "calls": [
            {"on": str(fact.day), "reached": fact.event.was_reached, "note": fact.event.note}
            for fact in facts.of(Contacted)
        ],
        "transfers": [
            {"on": str(fact.day), "from": fact.event.from_unit, "to": fact.event.to_unit}
            for fact in facts.of(Transferred)
        ],
    }


def _exam(exam: Exam, entry: ExamEntry | None) -> dict[str, Any]:
    return {
        "id": exam.id,
        "visit": exam.day.isoformat(),
        "images": exam.image_count,
        "priority": exam.priority and exam.priority.value,
        "signed": entry is not None and entry.is_signed,
        "disputed": exam.disputed,
        "doubts": sorted(entry.doubts) if entry else [],
    }
