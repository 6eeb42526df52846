"""Joining the record numbers that one message gives for an infant.

Each further number becomes a row that is merged into the record without being retired. So whatever finds an infant by
an ID finds it by any of them, a report is filed under the number that its images gave, and a person can part them
again.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from sqlalchemy.orm import Session

from rop_clinical.record import Closure, Doubt, KeptApart, Merged, Record, Source, conflicts_between
from rop_worker.config.settings import Settings
from rop_worker.ledger import Action, Infant
from rop_worker.records.feed.event import Identifier, PatientEvent
from rop_worker.records.feed.relatives import is_of_the_infant
from rop_worker.records.infants import add_infant, infants_with_id, is_same_authority, members
from rop_worker.records.patients.linking import may_be_twins
from rop_worker.records.patients.merges import merge_of
from rop_worker.records.writer import Actor, RecordWriter, read_record

_SECOND_NUMBER = "PID-3 gives it as another record number"  # Stored facts are known by this reason.


@dataclass(frozen=True)
class SecondNumbers:
    """Joins one message's record numbers, in a session that holds the lock RECORDS."""

    session: Session
    settings: Settings
    actor: Actor
    event: PatientEvent

    def join(self, current: Mapping[Infant, Identifier]) -> list[Infant]:
        """Make every record number lead to the first row's record, and return a row for each unit that has the infant.

        `current` holds the rows that the message names, each with the identifier that does.
        """
        by_unit: dict[str, Infant] = {}
        for infant, identifier in current.items():
            main = by_unit.setdefault(infant.unit, infant)
            if main.record_id != infant.record_id and identifier.is_record_number and self._is_one_infant(main, infant):
                self._link(self.session.get_one(Infant, infant.record_id), main)
        rows = list(by_unit.values())
        if rows:
            self._add_new_numbers(rows[0])
        return rows

    def _add_new_numbers(self, main: Infant) -> None:
        """Give each number that no row has a row of its own, unless the message may be about the mother."""
        has_new_number = any(self._is_new_in(main.unit, number) for number in self.event.numbers)
        if not has_new_number or not is_of_the_infant(self.event, read_record(self.session, main.id)):
            return
        for number in self.event.numbers:
            if self._is_new_in(main.unit, number):
                issuer = number.issuer or self.settings.issuer_of(main.unit)
                self._link(add_infant(self.session, main.unit, number.patient_id, issuer), main)

    def _is_one_infant(self, main: Infant, other: Infant) -> bool:
        """Whether two records that one message names can be joined. Otherwise both stay due."""
        ours = read_record(self.session, main.id)
        theirs = read_record(self.session, other.id)
        if ours.apart & theirs.infant_ids:
            return False
        is_in_several_units = len({row.unit for row in members(self.session, theirs.id)}) > 1
        if is_in_several_units:
            return False
        has_only_one_died = (ours.closure is Closure.DIED) != (theirs.closure is Closure.DIED)
        if has_only_one_died and not self.event.has_died:
            return False
        conflicts = conflicts_between(self.event.details, theirs.details)
        if main.issuer and other.issuer and is_same_authority(self.session, main.issuer, other.issuer):
            return not conflicts and not may_be_twins(theirs, ours)  # One authority seldom gives an infant two numbers.
        return not conflicts & {Doubt.BORN, Doubt.SEX}

    def _is_new_in(self, unit: str, number: Identifier) -> bool:
        """Whether no row has this number. One that another unit issues is left to that unit."""
        if any(number.is_from(other.issuer) for name, other in self.settings.units.items() if name != unit):
            return False
        return not infants_with_id(self.session, number.patient_id, number.issuer, unit)

    def _link(self, second: Infant, main: Infant) -> None:
        actor = replace(self.actor, reason=_SECOND_NUMBER)
        writer = RecordWriter(self.session, self.settings, main.id, second.id)
        writer.enter(actor, second.id, Merged(main.id, is_retired=False))
        actor.audit(self.session, Action.MERGED, f"record, into {main.id[:8]}", second)
        writer.save()


def is_second_number(record: Record, infant: Infant) -> bool:
    """Whether a row is in the record only because PID-3 gave its number beside another."""
    fact = merge_of(record, infant.id)
    return fact is not None and fact.source is Source.FEED and fact.reason == _SECOND_NUMBER


def is_shared_number(record: Record, infant: Infant) -> bool:
    """Whether the feed has given this row's number for two patients, and it has been parted from the first."""
    merges = [fact for fact in record.facts.ever(Merged) if fact.infant_id == infant.id]
    was_second_number = any(fact.reason == _SECOND_NUMBER for fact in merges)
    return was_second_number and infant.merged_into is None and bool(record.facts.of(KeptApart))
