"""From a message's identifiers to its infant's record, and never to the mother's or a twin's.

Each further record number becomes a row that is merged into the record without being retired. So whatever finds an
infant by an ID finds it by any of them, a report is filed under the number that its images gave, and a person can part
them again.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from sqlalchemy.orm import Session

from rop_clinical.record import (
    Closure,
    DetailsGiven,
    Doubt,
    KeptApart,
    Merged,
    Record,
    Source,
    conflicts_between,
    is_same_name,
)
from rop_worker.config.settings import Settings
from rop_worker.ledger import Action, AuthorityName, Infant
from rop_worker.records.feed.event import Identifier, PatientEvent
from rop_worker.records.infants import add_infant, infants_near_id, infants_with_id, is_same_authority, members
from rop_worker.records.patients.details import OLDEST_INFANT
from rop_worker.records.patients.linking import may_be_twins
from rop_worker.records.patients.merges import merge_of, unmerge
from rop_worker.records.writer import Actor, RecordWriter, read_record
from rop_worker.text.errors import UserError

_SECOND_NUMBER = "PID-3 gives it as another record number"  # Stored facts are known by this reason.
_OID = re.compile(r"\d+(\.\d+)+")


@dataclass(frozen=True)
class RecordNumbers:
    """One message's identifiers, in a session that holds the lock RECORDS."""

    session: Session
    settings: Settings
    actor: Actor
    unit: str  # The sender's.
    event: PatientEvent

    def learn_authorities(self) -> None:
        """Note which namespace goes with which OID, for the messages and images that give only one of them."""
        for number in self.event.numbers:
            if number.universal_id and number.universal_id != number.issuer:
                names = AuthorityName(namespace=number.issuer.casefold(), universal_id=number.universal_id.casefold())
                self.session.merge(names)
                self.session.flush()

    def current_rows(self) -> dict[Infant, Identifier]:
        """The rows that PID-3 names, each with the identifier that does. Raises UserError."""
        found = self._rows(self.event.identifiers)
        if self.event.former or len({infant.record_id for infant in found}) < 2:
            return found
        # Another authority's number may be another infant's ID here.
        born = self.event.details.born
        found = {row: by for row, by in found.items() if row.born in (born, None) or self._has_issuer_of(by, row)}
        if not found:
            raise UserError("PID-3 names several infants, and none has this birth date")
        return found

    def former_rows(self) -> dict[Infant, Identifier]:
        """The rows that the MRG segment names. Raises UserError."""
        return self._rows(self.event.former)

    def join(self, current: Mapping[Infant, Identifier]) -> list[Infant]:
        """Make every record number lead to the first row's record. Returns a row for each unit that has the infant."""
        by_unit: dict[str, Infant] = {}
        for infant, identifier in current.items():
            main = by_unit.setdefault(infant.unit, infant)
            if main.record_id != infant.record_id and identifier.is_record_number and self._is_one_infant(main, infant):
                self._link(self.session.get_one(Infant, infant.record_id), main)
        if not by_unit:
            return []
        main = next(iter(by_unit.values()))
        has_new_number = any(self._is_new_in(main.unit, number) for number in self.event.numbers)
        if has_new_number and is_of_the_infant(self.event, read_record(self.session, main.id)):
            for number in self.event.numbers:
                if self._is_new_in(main.unit, number):
                    issuer = number.issuer or self.settings.issuer_of(main.unit)
                    self._link(add_infant(self.session, main.unit, number.patient_id, issuer), main)
        return list(by_unit.values())

    def _rows(self, identifiers: tuple[Identifier, ...]) -> dict[Infant, Identifier]:
        found: dict[Infant, Identifier] = {}
        for identifier in identifiers:
            is_first = identifier == identifiers[0]
            named = [infant for infant in self._candidates(identifier) if self._names(identifier, infant, is_first)]
            if len({infant.record_id for infant in named}) > 1:
                if is_first:
                    raise UserError("several infants have this patient ID; name its assigning authority")
                continue
            if any(infant.transferred_at for infant in named):  # One feed may serve both units of a transfer.
                named = [infant for infant in named if infant.transferred_at]
            for infant in named:
                found.setdefault(infant, identifier)
        return found

    def _candidates(self, identifier: Identifier) -> list[Infant]:
        """The rows with this ID. Failing those, the birth date may confirm one that is written otherwise.

        A spreadsheet drops an ID's zeros, and an OID cannot be compared with a namespace until a message gives both.
        """
        found = infants_with_id(self.session, identifier.patient_id, identifier.issuer, self.unit or None)
        if found or self.event.details.born is None:
            return found
        for infant in infants_near_id(self.session, identifier.patient_id):
            is_comparable = bool(_OID.fullmatch(infant.issuer)) == bool(_OID.fullmatch(identifier.issuer))
            may_have_issuer = not is_comparable or self._may_be_one_authority(infant.issuer, identifier.issuer)
            if may_have_issuer and infant.born == self.event.details.born and self.unit in ("", infant.unit):
                found.append(infant)
        return found

    def _names(self, identifier: Identifier, infant: Infant, is_first: bool) -> bool:
        """Whether the message is about this infant. A second number that proves to be someone else's is parted.

        The same number may be another patient's unless both give its issuer. Even then it may be the mother's, since a
        newborn is often photographed under her ID.
        """
        event, born = self.event, self.event.details.born
        has_issuer = self._has_issuer_of(identifier, infant)
        if not has_issuer and (self.unit != infant.unit or not identifier.is_record_number):
            return False
        is_certain = is_first or (has_issuer and identifier.is_record_number)
        if not is_certain and born and infant.born not in (None, born):
            return False
        record = read_record(self.session, infant.id)
        if has_issuer or not infant.issuer:
            record = self._part_if_someone_elses(record, infant, is_first)
        if not is_first and self._is_only_cited(record, infant):
            return False
        days = [event.at.date(), *(fact.day for fact in record.facts.all), *(exam.day for exam in record.exams)]
        if event.born_by and min(days) - event.born_by > OLDEST_INFANT:
            return False
        self._refuse_if_doubtful(record)
        return True

    def _refuse_if_doubtful(self, record: Record) -> None:
        """Raises UserError if the message may be about the twin or the mother of the infant whom it names."""
        event, born = self.event, self.event.details.born
        if len(event.numbers) > 1 and self._may_be_another(record) and self._has_rival_number(record):
            raise UserError(
                "the first record number is another infant's, perhaps a twin's; give the infant's own first"
            )
        if event.has_died and born and record.details.born not in (None, born):
            raise UserError("the death is not recorded: the infant with this patient ID has another birth date")
        if not event.former and not is_of_the_infant(event, record):
            raise UserError("nothing shows that this is the infant and not its mother; give the birth date (PID-7)")

    def _is_only_cited(self, record: Record, infant: Infant) -> bool:
        """Whether a further number in the message is a relative's, and not the patient's own."""
        if _is_shared(record, infant) or self._has_rival_number(record):
            return True
        own = self.event.identifiers[0]
        is_held = any(row.patient_id == own.patient_id for row in members(self.session, record.id))
        if is_held or self.event.former or record.sources.get("name") is not Source.FEED:
            return False
        return self._may_be_another(record) and (self._has_issuer_of(own, infant) or self.event.born_by is None)

    def _part_if_someone_elses(self, record: Record, infant: Infant, is_first: bool) -> Record:
        """Return the row's record, which is a new one if the row was parted."""
        if not (_is_second_number(record, infant) and self._is_someone_elses(record, infant, is_first)):
            return record
        actor = replace(self.actor, reason="another patient has this number too", origin=None)
        unmerge(self.session, self.settings, actor, infant)
        return read_record(self.session, infant.id)

    def _is_someone_elses(self, record: Record, second: Infant, is_first: bool) -> bool:
        """Whether this message shows that a record's second number is its mother's, a twin's, or shared."""
        if self._has_rival_number(record):
            return not is_first or self._may_be_another(record)
        if not is_first:
            return False
        born, born_by = record.details.born, self.event.born_by
        if born and born_by and born - born_by > OLDEST_INFANT:
            return True
        if born_by is None and not self.event.former and conflicts_between(self.event.details, record.details):
            return True
        main = self.session.get_one(Infant, second.merged_into)
        is_from_one_authority = bool(main.issuer) and is_same_authority(self.session, main.issuer, second.issuer)
        return is_from_one_authority and not self.event.former and self._may_be_another(record)

    def _has_rival_number(self, record: Record) -> bool:
        """Whether the record and the message each have a number from one authority that the other lacks."""
        rows = members(self.session, record.id)
        numbers = [*self.event.numbers, *self.event.former]
        given = {number.patient_id for number in numbers}
        held = {row.patient_id for row in rows}
        only_held = [row for row in rows if row.patient_id not in given and not row.is_retired]
        only_given = [number for number in self.event.numbers if number.patient_id not in held]
        return any(self._may_be_one_authority(row.issuer, each.issuer) for row in only_held for each in only_given)

    def _may_be_another(self, record: Record) -> bool:
        """Whether the details leave room for a second patient. Twins may have one name until they are given theirs."""
        weights = {self.event.details.weight_grams, record.details.weight_grams} - {None}
        return self.event.is_twin or len(weights) > 1 or bool(conflicts_between(self.event.details, record.details))

    def _is_one_infant(self, main: Infant, other: Infant) -> bool:
        """Whether two records that one message names can be joined. Otherwise both stay due."""
        ours, theirs = read_record(self.session, main.id), read_record(self.session, other.id)
        if ours.apart & theirs.infant_ids or len({row.unit for row in members(self.session, theirs.id)}) > 1:
            return False
        if (ours.closure is Closure.DIED) != (theirs.closure is Closure.DIED) and not self.event.has_died:
            return False
        conflicts = conflicts_between(self.event.details, theirs.details)
        if main.issuer and other.issuer and is_same_authority(self.session, main.issuer, other.issuer):
            return not conflicts and not may_be_twins(theirs, ours)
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

    def _has_issuer_of(self, identifier: Identifier, infant: Infant) -> bool:
        return bool(identifier.issuer) and is_same_authority(self.session, identifier.issuer, infant.issuer)

    def _may_be_one_authority(self, one: str, other: str) -> bool:
        return not one or not other or is_same_authority(self.session, one, other)


def is_of_the_infant(event: PatientEvent, record: Record) -> bool:
    """Whether a message's name and death can be taken for the infant's, and not for its mother's.

    Without a birth date, the feed must have given the infant's before. The same name will do for all but a death,
    since a camera may have been given the mother's name too.
    """
    if event.born_by is not None:
        return True
    if any(fact.source is Source.FEED and fact.event.details.born for fact in record.facts.of(DetailsGiven)):
        return True
    if event.has_died:
        return False
    return not event.details.name or is_same_name(event.details.name, record.details.name or "")


def _is_second_number(record: Record, infant: Infant) -> bool:
    """Whether a row is in the record only because PID-3 gave its number beside another."""
    fact = merge_of(record, infant.id)
    return fact is not None and fact.source is Source.FEED and fact.reason == _SECOND_NUMBER


def _is_shared(record: Record, infant: Infant) -> bool:
    """Whether the feed has given this row's number for two patients, and it has been parted from the first."""
    merges = [fact for fact in record.facts.ever(Merged) if fact.infant_id == infant.id]
    was_second_number = any(fact.reason == _SECOND_NUMBER for fact in merges)
    return was_second_number and infant.merged_into is None and bool(record.facts.of(KeptApart))
