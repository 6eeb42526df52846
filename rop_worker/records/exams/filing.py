"""Under whose patient ID an exam's report goes out."""

from sqlalchemy.orm import Session

from rop_clinical.record import ExamEntry, Record
from rop_worker.ledger import Infant, Revision
from rop_worker.records.infants import current_row


def filed_under(session: Session, entry: ExamEntry) -> Infant:
    """Return the row whose ID an exam's report bears.

    That is the ID that the hospital now uses for the infant. An exam that names another infant keeps the ID that it
    came with.
    """
    infant = session.get_one(Infant, entry.fact.infant_id)
    if entry.names_another:
        return infant
    return current_row(session, infant)


def is_filed_rightly(record: Record, entry: ExamEntry, revision: Revision) -> bool:
    """Whether a revision is on this infant's chart. It is not after a reassignment, or a merge that proved wrong."""
    infant_id = entry.fact.infant_id
    if revision.infant_id != infant_id:
        return False
    if entry.names_another:
        return revision.filed_under == infant_id
    return revision.filed_under in record.infant_ids
