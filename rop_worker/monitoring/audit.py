"""Reads the audit trail: who sent what, from where, and where each object went."""

from typing import Any

from sqlalchemy import func, select

from rop_worker.ledger import AuditEntry, Exam, Infant, Ledger, find_exam
from rop_worker.monitoring.status import Filter, infants_under, of_patient_and_study


def read_audit(ledger: Ledger, limit: int, exam_id: str | None, only: Filter) -> list[dict[str, Any]]:
    """The latest `limit` entries, oldest first."""
    wanted = of_patient_and_study(only)
    if only.patient_id is not None:
        wanted[0] |= AuditEntry.infant_id.in_(infants_under(only.patient_id))
    if only.since:
        wanted.append(AuditEntry.at >= only.since)
    with ledger.read() as session:
        if exam_id is not None:
            wanted.append(AuditEntry.exam_id == find_exam(session, exam_id))
        entries = select(AuditEntry, Infant.patient_id).outerjoin(Exam, Exam.id == AuditEntry.exam_id)
        entries = entries.outerjoin(Infant, Infant.id == func.coalesce(AuditEntry.infant_id, Exam.infant_id))
        latest = entries.where(*wanted).order_by(AuditEntry.id.desc())
        return [
            {
                "at": entry.at.isoformat(timespec="milliseconds"),
                "action": entry.action.value,
                "peer": entry.peer,
                "exam": entry.exam_id,
                "patient_id": patient_id,
                "what": entry.what,
                "sop_class_uid": entry.sop_class_uid,
                "sop_instance_uid": entry.sop_instance_uid,
                "detail": entry.detail,
            }
            for entry, patient_id in reversed(session.execute(latest.limit(limit)).all())
        ]
