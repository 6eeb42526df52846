"""What the hospital's patient feed adds to the records.

Each message becomes facts that carry its own time, so one that arrives late changes nothing that a later one said.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from enum import StrEnum

from sqlalchemy import select
from sqlalchemy.orm import Session

from rop_clinical.record import (
    Closed,
    Closure,
    DetailsGiven,
    Guardian,
    GuardianGiven,
    Merged,
    Record,
    ReportedAlive,
    Source,
    unit_row,
)
from rop_worker.config.settings import Settings
from rop_worker.ledger import Action, Infant, ListedNewborn, StoredFact
from rop_worker.records.feed import newborns
from rop_worker.records.feed.eligibility import details_at_birth, is_eligible, needs_a_decision
from rop_worker.records.feed.event import Identifier, PatientEvent
from rop_worker.records.feed.numbers import RecordNumbers
from rop_worker.records.feed.relatives import is_of_the_infant
from rop_worker.records.feed.second_numbers import SecondNumbers
from rop_worker.records.infants import add_infant, infants_with_id, is_same_authority, survivor_of
from rop_worker.records.patients.merges import merge, merge_of
from rop_worker.records.writer import Actor, RecordWriter
from rop_worker.text.errors import UserError


class FeedResult(StrEnum):
    """What came of a message that was taken."""

    APPLIED = "applied"  # It is in an infant's record.
    LISTED = "listed"  # Its newborn waits for a person.
    IGNORED = "ignored"


def apply_event(session: Session, settings: Settings, actor: Actor, unit: str, event: PatientEvent) -> FeedResult:
    """Enter what a message says of one patient. After UserError, roll the session back."""
    actor = replace(actor, source=Source.FEED, at=event.at, origin=event.digest)
    home_unit = unit or _issuing_unit(settings, event.identifiers)
    event = event.led_by(settings.issuer_of(home_unit))
    listed = newborns.listed_as(session, home_unit, event)
    for newborn in listed:
        event = newborns.with_earlier_news(event, newborn)
    infants = _Feed(session, settings, actor, unit, event).apply(home_unit)
    if _is_any_followed(session, infants):
        for newborn in listed:
            session.delete(newborn)
        return FeedResult.APPLIED
    if newborns.note(session, settings, home_unit, event, listed):
        return FeedResult.LISTED
    if infants:
        return FeedResult.APPLIED
    return FeedResult.IGNORED


def take_over_listed(session: Session, settings: Settings) -> None:
    """Give each listed newborn who now has a record, from a camera, the roster or a person, what the feed has said."""
    for newborn in session.scalars(select(ListedNewborn).where(~ListedNewborn.is_settled)).all():
        # An entry does not keep whether its newborn is a twin, so it must not join a record with a rival number.
        event = replace(newborns.event_of(newborn), is_twin=True)
        rows = []
        for number in event.numbers:
            rows += infants_with_id(session, number.patient_id, number.issuer, newborn.unit)
        if not rows:
            continue
        if event.born_by is None and not any(row.name for row in rows):  # A person has enrolled it by its ID alone.
            event = replace(event, born_by=newborn.since.date())
        actor = Actor("the patient feed", source=Source.FEED, at=event.at, origin=event.digest)
        with suppress(UserError), session.begin_nested():  # Whose record it is stays for a person to say.
            infants = _Feed(session, settings, actor, newborn.unit, event).apply(newborn.unit)
            if _is_any_followed(session, infants):
                session.delete(newborn)


def _is_any_followed(session: Session, infants: Iterable[Infant]) -> bool:
    return any(survivor_of(session, infant.id).closure is not Closure.NOT_FOLLOWED for infant in infants)


def _issuing_unit(settings: Settings, identifiers: Iterable[Identifier]) -> str:
    """Return the one unit whose issuer gave a record number. The earliest such number counts."""
    for identifier in identifiers:
        issuing = [name for name, unit in settings.units.items() if identifier.is_from(unit.issuer)]
        if identifier.is_record_number and len(issuing) == 1:
            return issuing[0]
    return ""


@dataclass(frozen=True)
class _Feed:
    """Applies one message to the records."""

    session: Session
    settings: Settings
    actor: Actor
    unit: str  # The sender's.
    event: PatientEvent

    def apply(self, home_unit: str) -> list[Infant]:
        """Return the rows that the message is about. A new infant is added to `home_unit`."""
        event = self.event
        numbers = RecordNumbers(self.session, self.settings, self.actor, self.unit, event)
        numbers.learn_authorities()
        current = numbers.current_rows()
        former = numbers.former_rows()
        if event.has_unread_death and (current or former):
            raise UserError("PID-30 does not say whether the infant has died; send Y or N")
        if not (current or former):
            current = self._add_if_eligible(home_unit)
        if self._is_repeat([*current, *former]):
            return [*current, *former]
        if event.former and (current or former):
            current = self._merge(former, current)
        infants = SecondNumbers(self.session, self.settings, self.actor, event).join(current)
        for infant in infants:
            self.update(infant)
        return infants

    def _is_repeat(self, infants: Iterable[Infant]) -> bool:
        ids = [infant.id for infant in infants]
        same = select(StoredFact.id).where(StoredFact.infant_id.in_(ids), StoredFact.origin == self.event.digest)
        return self.session.scalar(same.limit(1)) is not None

    def _add_if_eligible(self, unit: str) -> dict[Infant, Identifier]:
        identifier = self.event.identifiers[0]
        may_need_screening = needs_a_decision(self.settings, unit, self.event) and not self.event.has_died
        if may_need_screening and not identifier.is_record_number:
            raise UserError("this newborn has no record number of its own in PID-3; see each identifier's type")
        if not is_eligible(self.settings, unit, self.event):
            return {}
        issuer = identifier.issuer or self.settings.issuer_of(unit)
        return {add_infant(self.session, unit, identifier.patient_id, issuer): identifier}

    def _merge(
        self, former: Mapping[Infant, Identifier], current: Mapping[Infant, Identifier]
    ) -> dict[Infant, Identifier]:
        """Put the former IDs under the current one. An ID that is new to us gets a row, for the images to come."""
        successor = self._successor(former, current)
        new = next(iter(successor))
        for old in former or self._counterpart(current, self.event.former):
            writer = RecordWriter(self.session, self.settings, old.id, new.id)
            record = writer.record
            if new.id in record.apart:
                raise UserError("not merged: a person has recorded that these IDs are of two infants")
            if new.id not in record.infant_ids:
                merge(self.session, self.settings, self.actor, old, new)
            elif self._is_change_back(record, old, new):
                self._change_back(writer, old, new)
        return successor | dict(current)

    def _successor(
        self, former: Mapping[Infant, Identifier], current: Mapping[Infant, Identifier]
    ) -> dict[Infant, Identifier]:
        """Return the row that takes the former IDs over. A second number that stays as it was is not that row."""
        former_records = {infant.record_id for infant in former}
        for infant, identifier in current.items():
            is_second_number = infant.record_id in former_records and infant.merged_into and not infant.is_retired
            if not is_second_number or identifier == self.event.identifiers[0]:
                return {infant: identifier}
        return self._counterpart(former, self.event.identifiers)

    def _counterpart(
        self, known: Mapping[Infant, Identifier], identifiers: Iterable[Identifier]
    ) -> dict[Infant, Identifier]:
        """Return the row for the other side of a merge: its record number from the same authority, if it has one."""
        infant, named_by = next(iter(known.items()))

        def is_of_same_authority(each: Identifier) -> bool:
            return is_same_authority(self.session, each.issuer, named_by.issuer)

        identifier = min(identifiers, key=lambda each: (not each.is_record_number, not is_of_same_authority(each)))
        issuer = infant.issuer if is_of_same_authority(identifier) else identifier.issuer
        same = infants_with_id(self.session, identifier.patient_id, issuer, infant.unit)
        if same:
            return {same[0]: identifier}
        return {add_infant(self.session, infant.unit, identifier.patient_id, issuer): identifier}

    def _is_change_back(self, record: Record, old: Infant, new: Infant) -> bool:
        """Whether two IDs that are merged have changed places. That never takes an infant back from another unit."""
        is_in_one_unit = unit_row(new.id, record.facts) == old.id
        return old.id == record.id != new.id and is_in_one_unit and not self._has_later_merge(record, new)

    def _has_later_merge(self, record: Record, infant: Infant) -> bool:
        merges = [fact for fact in record.facts.ever(Merged) if infant.id in (fact.infant_id, fact.event.into)]
        return any(fact.source is Source.FEED and fact.at > self.event.at for fact in merges)

    def _change_back(self, writer: RecordWriter, old: Infant, new: Infant) -> None:
        """Let a retired ID take the record over again, since the hospital has gone back to it."""
        retirement = merge_of(writer.record, new.id)
        assert retirement is not None
        writer.take_back(self.actor, retirement)
        writer.save()
        merge(self.session, self.settings, self.actor, old, new)

    def update(self, infant: Infant) -> None:
        """Enter what the message says, and enrol the infant if that is due."""
        event = self.event
        actor = self.actor
        writer = RecordWriter(self.session, self.settings, infant.id)
        before = writer.record
        if not is_of_the_infant(event, before):  # Its change of IDs holds, whether it is the mother's or not.
            return
        details = details_at_birth(self.settings, infant.unit, event, before.details)
        writer.enter(actor, infant.id, DetailsGiven(details))
        if event.move:
            writer.enter(actor, infant.id, event.move)
        if event.guardian != Guardian():
            writer.enter(actor, infant.id, GuardianGiven(event.guardian))
        if event.has_died:
            writer.enter(actor, infant.id, Closed(Closure.DIED), event.died_on)
        elif event.has_died is not None:
            writer.enter(actor, infant.id, ReportedAlive())
        if before.closure is Closure.NOT_FOLLOWED and is_eligible(self.settings, infant.unit, event):
            writer.enrol(actor, infant.id)
            actor.audit(self.session, Action.ENROLLED, "record", infant)
        after = writer.save()
        if after.closure is Closure.DIED and before.closure is not Closure.DIED:
            actor.audit(self.session, Action.CLOSED, f"record, {Closure.DIED}", infant)
        changes = _changes(before, after)
        if changes:
            actor.audit(self.session, Action.UPDATED, f"record: {', '.join(changes)}", infant)


def _changes(before: Record, after: Record) -> list[str]:
    """Return what a message has changed, in the audit trail's words, which hold none of its values."""
    earlier = asdict(before.details)
    changes = [name.partition("_")[0] for name, value in asdict(after.details).items() if value != earlier[name]]
    if before.whereabouts.has_left != after.whereabouts.has_left:
        move = "discharged" if after.whereabouts.has_left else "in hospital again"
        changes.append(move)
    if before.whereabouts.ward != after.whereabouts.ward:
        changes.append("location")
    if before.guardian != after.guardian:
        changes.append("guardian")
    if before.closure is Closure.DIED and after.closure is not Closure.DIED:
        changes.append("the death was reported in error")
    return changes
