"""Passing an infant to another unit, with its history. Each function takes a session that holds the lock RECORDS.

Each unit knows an infant by a row of its own. A transfer merges the record into the receiving unit's row, so that unit
is chased for the duties and its camera's exams join the record. Earlier exams stay with the unit that took them.
"""

from sqlalchemy import delete
from sqlalchemy.orm import Session

from rop_clinical.record import Merged, Record, Transferred, conflicts_between, rows_left_behind, unit_row
from rop_worker.config.settings import Settings
from rop_worker.ledger import Action, Infant
from rop_worker.records.care.follow_up import check_length
from rop_worker.records.infants import add_infant, current_row, infants_with_id, members, survivor_of
from rop_worker.records.patients.identity import LONGEST_IDENTIFIER
from rop_worker.records.patients.merges import merge_of
from rop_worker.records.writer import Actor, RecordWriter
from rop_worker.text.errors import UserError


def transfer(
    session: Session, settings: Settings, actor: Actor, infant: Infant, unit: str, patient_id: str = ""
) -> Record:
    """Have another unit follow the infant. `patient_id` is the ID there, if that unit uses another.

    After UserError, roll the session back.
    """
    settings.check_unit(unit)
    check_length("patient ID", patient_id, LONGEST_IDENTIFIER)
    old = survivor_of(session, infant.id)
    if old.unit == unit:
        raise UserError(f"this infant is followed in {unit} already")
    if old.closure:
        raise UserError(f"this record is closed ({old.closure}); reopen it first")
    new = _row_in(session, settings, old, unit, patient_id.strip())
    writer = RecordWriter(session, settings, old.id, new.id)
    is_return = new.id in writer.record.infant_ids
    if is_return:
        _part(writer, actor, new.id)
    else:
        _refuse_if_another_infant(writer.record, writer.record_of(new.id), new)
    writer.enter(actor, old.id, Merged(new.id, is_retired=False, is_for_transfer=True))
    writer.enter(actor, old.id, Transferred(old.unit, unit, new.id, is_return))
    if writer.record.closure:
        raise UserError(f"the record of {new.patient_id} in {unit} is closed; that unit must reopen it first")
    actor.audit(session, Action.TRANSFERRED, f"record, to {unit}", old)
    return writer.save()


def undo_transfer(
    session: Session, settings: Settings, actor: Actor, infant: Infant, number: int | None = None
) -> Record:
    """Take back the latest transfer. With a `number`, do so only if it is that fact, and stands under this row."""
    writer = RecordWriter(session, settings, infant.id)
    transfers = writer.record.facts.of(Transferred)
    if not transfers:
        raise UserError("there is no transfer to take back")
    latest = transfers[-1]
    if number is not None and (latest.number, latest.infant_id) != (number, infant.id):
        raise UserError("only the latest transfer can be taken back, and only by the unit that made it")
    old_id = unit_row(latest.infant_id, writer.record.facts)
    new_id = latest.event.to_infant_id
    entered_since = [fact for fact in writer.record.facts.all if fact.number > latest.number]
    left_behind = rows_left_behind(writer.record.facts)
    has_entries_there = any(fact.infant_id not in left_behind for fact in entered_since)
    if writer.record.id != new_id or has_entries_there:
        raise UserError(f"entries have been made in {latest.event.to_unit} since; transfer the infant back instead")
    _part(writer, actor, old_id)
    writer.take_back(actor, latest)
    if latest.event.is_return:
        writer.enter(actor, new_id, Merged(old_id, is_retired=False, is_for_transfer=True))
    actor.audit(session, Action.TRANSFERRED, "record: taken back", writer.infant(old_id))
    writer.save()
    there = writer.record_of(new_id)
    if not there.facts.all:  # The transfer had added this row.
        session.execute(delete(Infant).where(Infant.id == new_id))
    return writer.record_of(old_id)


def _row_in(session: Session, settings: Settings, old: Infant, unit: str, patient_id: str) -> Infant:
    """Return the row by which the receiving unit knows the infant, which is added if it has none."""
    if not patient_id:
        earlier = [row for row in members(session, old.id) if row.unit == unit and not row.is_retired]
        if earlier:
            return earlier[0]
    # An ID that is carried over keeps its issuer, so that the receiving hospital's own patient of that number is safe.
    issuer = settings.issuer_of(unit) if patient_id else old.issuer
    patient_id = patient_id or old.patient_id
    if not patient_id:
        raise UserError(f"this record has no patient ID; give the one that {unit} uses")
    known = infants_with_id(session, patient_id, issuer, unit)
    if len(known) > 1:
        raise UserError(f"several infants in {unit} have the ID {patient_id}")
    if known:
        return current_row(session, known[0])
    return add_infant(session, unit, patient_id, issuer)


def _refuse_if_another_infant(ours: Record, theirs: Record, row: Infant) -> None:
    """A record that the receiving unit already has is joined only if its birth date shows it to be this infant's."""
    if not theirs.facts.all:
        return
    is_born_then = ours.details.born is not None and ours.details.born == theirs.details.born
    has_conflict = bool(conflicts_between(ours.details, theirs.details))
    if theirs.id != row.id or row.id in ours.apart or has_conflict or not is_born_then:
        raise UserError(
            f"the ID {row.patient_id} has a record in {row.unit} that may be another infant's; give the ID that "
            "this infant has there or, if they are one infant, make their names and birth dates agree first"
        )


def _part(writer: RecordWriter, actor: Actor, infant_id: str) -> None:
    """Take back the merge of a row, so that the record can be merged into it or can leave it."""
    merge = merge_of(writer.record, infant_id)
    assert merge is not None
    writer.take_back(actor, merge)
