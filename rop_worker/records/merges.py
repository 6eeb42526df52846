"""Reading two infants' facts together, and apart again. Each function takes a session that holds the lock RECORDS."""

from sqlalchemy.orm import Session

from rop_clinical.record import Fact, KeptApart, Merged, Record, Transferred, conflicts_between
from rop_worker.config.settings import Settings
from rop_worker.errors import UserError
from rop_worker.ledger import Action, Infant
from rop_worker.records.writer import Actor, RecordWriter


def merge(session: Session, settings: Settings, actor: Actor, old: Infant, new: Infant) -> Record:
    """Make two records one, under the new ID."""
    writer = RecordWriter(session, settings, new.id, old.id)
    old = writer.infant(writer.record_of(old.id).id)
    new = writer.infant(writer.record_of(new.id).id)
    if old is new:
        raise UserError("these IDs name one record already")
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
    if fact is None:
        has_others = len(writer.record.infant_ids) > 1
        raise UserError("name the ID that was merged into this one" if has_others else "this ID has not been merged")
    writer.take_back(actor, fact)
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
        unmerge(session, settings, actor, other if is_other_merged_into_one else one)
        return
    if other.id not in writer.record.apart:
        _enter_apart(writer, actor, one.id, other.id)
    actor.audit(session, Action.UNMERGED, "record", one)
    writer.save()


def merge_of(record: Record, infant_id: str) -> Fact[Merged] | None:
    """The fact by which this ID is merged into another, if one stands."""
    return next((fact for fact in record.facts.of(Merged) if fact.infant_id == infant_id), None)


def conflicts_of_merge(old: Record, new: Record) -> list[str]:
    """What a person should know before making these two records one, in sentences."""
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


def _take_back_transfers_across(writer: RecordWriter, actor: Actor, *parted_ids: str) -> None:
    """A transfer to a row that has proved to be another infant's did not take place."""
    for record in [writer.record_of(infant_id) for infant_id in parted_ids]:
        for fact in record.facts.of(Transferred):
            if fact.event.to_infant_id not in record.infant_ids:
                writer.take_back(actor, fact)


def _enter_apart(writer: RecordWriter, actor: Actor, one_id: str, other_id: str) -> None:
    """Each gets a fact of its own, so that it holds whichever is merged later."""
    one, other = writer.record_of(one_id), writer.record_of(other_id)
    writer.enter(actor, one_id, KeptApart(frozenset(other.infant_ids)))
    writer.enter(actor, other_id, KeptApart(frozenset(one.infant_ids)))


def _merged_through(record: Record, infant_id: str) -> list[str]:
    """The ID that this one was merged into, the one that that was merged into, and so on."""
    chain = []
    while fact := merge_of(record, infant_id):
        infant_id = fact.event.into
        chain.append(infant_id)
    return chain
