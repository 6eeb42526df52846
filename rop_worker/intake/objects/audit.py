"""How the ledger names an object and its sender, and the audit trail's entry for an object that has arrived."""

from sqlalchemy import insert
from sqlalchemy.orm import Session

from dicom_node import Association, Header
from rop_worker.ledger import Action, AuditEntry
from rop_worker.records.patients.identity import LONGEST_IDENTIFIER

_ADD_TO_AUDIT = insert(AuditEntry)  # It is built once, since building a statement takes longer than running it.


def sender_of(association: Association) -> str:
    """Return the sender's name in the ledger, which is `AE@ADDRESS`."""
    return f"{association.calling_ae_title}@{association.host}"


def storable_uid(uid: str) -> str:
    """Return a sender's UID in a form that the ledger can hold, whatever its length and characters."""
    return uid.replace("\0", "")[:LONGEST_IDENTIFIER]


def audit_object(
    session: Session,
    association: Association,
    action: Action,
    header: Header,
    exam_id: str | None = None,
    detail: str | None = None,
) -> None:
    """Enter what became of an object in the audit trail."""
    entry = {
        "action": action,
        "peer": sender_of(association),
        "what": "image" if exam_id else "object",
        "sop_class_uid": storable_uid(header.sop_class_uid),
        "sop_instance_uid": storable_uid(header.sop_instance_uid),
        "detail": detail,
        "exam_id": exam_id,
    }
    session.connection().execute(_ADD_TO_AUDIT, entry)
