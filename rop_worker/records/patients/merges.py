"""Merging two infants' records, and parting them again. Each function takes a session that holds the lock RECORDS."""

from sqlalchemy.orm import Session

from rop_clinical.record import Fact, KeptApart, Merged, Record, Transferred, conflicts_between, unit_row
from rop_worker.config.settings import Settings
from rop_worker.ledger import Action, Infant
from rop_worker.records.writer import Actor, RecordWriter
from rop_worker.text.errors import UserError


def merge(session: Session, settings: Settings, actor: Actor, old: Infant, new: Infant) -> Record:
    """Make two records one, under the new ID.

    A merge of two IDs in a unit that has transferred the infant stays in that unit, and does not take the infant back.
    """
    writer = RecordWriter(session, settings, new.id, old.id)
    old_record = writer.record_of(old.id)
    new_record = writer.record_of(new.id)
    if old_record is new_record:
        raise UserError("these IDs name one record already")
    old_there = unit_row(old.id, old_record.facts)
    new_there = unit_row(new.id, new_record.facts)
    old_transfer = merge_of(old_record, old_there)
    is_either_still_there = old_transfer is None or merge_of(new_record, new_there) is None
    if old.unit == new.unit and is_either_still_there:
        old = writer.infant(old_there)
        new = writer.infant(new_there)
        if old_transfer:
            _move_transfer(writer, actor, old_transfer, new.id)
    else:
        old = writer.infant(old_record.id)
        new = writer.infant(new_record.id)
    is_retired = old.unit == new.unit and old.issuer in ("", new.issuer)  # Another hospital keeps its own ID.
    writer.enter(actor, old.id, Merged(new.id, is_retired))
    actor.audit(session, Action.MERGED, f"record, into {new.id[:8]}", old)
    return writer.save()


def unmerge(session: Session, settings: Settings, actor: Actor, old: Infant, number: int | None = None) -> None:
    """Undo the merge of this ID into another. With a `number`, do so only if that fact is the merge that stands."""
    writer = RecordWriter(session, settings, old.id)
    fact = merge_of(writer.record, old.id)
    if number is not None and (fact is None or fact.number != number):
        raise UserError("that merge has been undone already")
    if fact is None and len(writer.record.infant_ids) > 1:
        raise UserError("name the ID that was merged into this one")
    if fact is None:
        raise UserError("this ID has not been merged")
    writer.take_back(actor, fact)
    if not fact.event.is_for_transfer:
        _give_back_transfer(writer, actor, old.id, fact.event.into)
    _take_back_transfers_across(writer, actor, old.id, fact.event.into)
    _enter_apart(writer, actor, old.id, fact.event.into)
    actor.audit(session, Action.UNMERGED, "record", old)
    writer.save()


def say_they_are_two(session: Session, settings: Settings, actor: Actor, one: Infant, other: Infant) -> None:
    """Part two IDs if they are merged. In any case, let nothing link them or call them alike again."""
    writer = RecordWriter(session, settings, one.id, other.id)
    if one is other:
        raise UserError("name two different IDs")
    if other.id in writer.record.infant_ids:
        is_other_merged_into_one = one.id in _merged_through(writer.record, other.id)
        merged = other if is_other_merged_into_one else one
        unmerge(session, settings, actor, merged)
        return
    if other.id not in writer.record.apart:
        _enter_apart(writer, actor, one.id, other.id)
    actor.audit(session, Action.UNMERGED, "record", one)
    writer.save()


def merge_of(record: Record, infant_id: str) -> Fact[Merged] | None:
    """Return the fact by which this ID is merged into another, if one stands."""
    return next((fact for fact in record.facts.of(Merged) if fact.infant_id == infant_id), None)


def conflicts_of_merge(old: Record, new: Record) -> list[str]:
    """Return what a person should know before making these two records one, in sentences."""
    conflicts = [f"They differ in {doubt}." for doubt in sorted(conflicts_between(old.details, new.details))]
    for detail, words in {"gestation_days": "gestation", "weight_grams": "birth weight"}.items():
        if len({getattr(old.details, detail), getattr(new.details, detail)} - {None}) > 1:
            conflicts.append(f"They differ in {words}.")
    if {exam.day for exam in old.exams} & {exam.day for exam in new.exams}:
        conflicts.append("Both were examined on the same day, as twins are.")
    if old.apart & new.infant_ids:
        conflicts.append("A person has recorded that they are two infants.")
    for closed, other in ((old, new), (new, old)):
        if closed.closed_by and other.duties:
            conflicts.append(f"One is closed ({closed.closure}), which may end what the other is owed.")
    return conflicts


def _move_transfer(writer: RecordWriter, actor: Actor, transfer: Fact[Merged], infant_id: str) -> None:
    """Let the merge into the receiving unit's row start from another of the sending unit's rows."""
    writer.take_back(actor, transfer)
    writer.enter(actor, infant_id, transfer.event)


def _give_back_transfer(writer: RecordWriter, actor: Actor, old_id: str, new_id: str) -> None:
    """If the infant was transferred before the merge that is being undone, the transfer stays with that infant."""
    new_record = writer.record_of(new_id)
    transfer = merge_of(new_record, unit_row(new_id, new_record.facts))
    old_facts = writer.record_of(old_id).facts
    receivers = {fact.event.to_infant_id for fact in old_facts.of(Transferred)}
    if transfer and transfer.event.into in receivers:
        _move_transfer(writer, actor, transfer, old_id)


def _take_back_transfers_across(writer: RecordWriter, actor: Actor, *parted_ids: str) -> None:
    """Take back each transfer to a row that has proved to be another infant's."""
    for record in [writer.record_of(infant_id) for infant_id in parted_ids]:
        for fact in record.facts.of(Transferred):
            if fact.event.to_infant_id not in record.infant_ids:
                writer.take_back(actor, fact)


def _enter_apart(writer: RecordWriter, actor: Actor, one_id: str, other_id: str) -> None:
    """Enter that two IDs are of two infants. Each gets a fact, so that this holds whichever is merged later."""
    one = writer.record_of(one_id)
    other = writer.record_of(other_id)
    writer.enter(actor, one_id, KeptApart(frozenset(other.infant_ids)))
    writer.enter(actor, other_id, KeptApart(frozenset(one.infant_ids)))


def _merged_through(record: Record, infant_id: str) -> list[str]:
    """Return the chain of IDs that this one is merged into, ending with the one that survives."""
    chain = []
    fact = merge_of(record, infant_id)
    while fact:
        chain.append(fact.event.into)
        fact = merge_of(record, fact.event.into)
    return chain
