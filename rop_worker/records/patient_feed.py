"""What the hospital's patient feed adds to the records. Nothing is kept of a patient who is not ours to screen.

Each message becomes facts that carry its own time, so one that arrives late changes nothing that a later one said.
"""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from datetime import date, datetime, timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from rop_clinical import Age, Guideline
from rop_clinical.record import (
    Admitted,
    Closed,
    Closure,
    Details,
    DetailsGiven,
    Discharged,
    Guardian,
    GuardianGiven,
    Merged,
    Record,
    ReportedAlive,
    Source,
    is_same_name,
    unit_row,
)
from rop_worker.config.settings import Settings
from rop_worker.errors import UserError
from rop_worker.ledger import Action, Infant, StoredFact
from rop_worker.records.details import OLDEST_INFANT
from rop_worker.records.infants import add_infant, infants_with_id
from rop_worker.records.merges import merge, merge_of
from rop_worker.records.writer import Actor, RecordWriter, read_record

# An infant born before this week, or under this weight in grams, is screened. The widest serves any other guideline.
_SCREENED_UNDER = {Guideline.AAP_2018: (31, 1501), Guideline.UK_2022: (31, 1501)}
_WIDEST = (35, 2001)
_OLDEST_ENROLLED = timedelta(weeks=26)  # Not a child who is readmitted long after screening would have ended.


@dataclass(frozen=True)
class Identifier:
    """A patient ID and its issuer, which may be empty."""

    patient_id: str = field(repr=False)
    issuer: str
    is_record_number: bool = True  # And not, say, an insurer's number, which may happen to equal one.


@dataclass(frozen=True, repr=False)
class PatientEvent:
    """What one message says of one patient. None is for what it leaves unsaid."""

    digest: str  # The same when the message is repeated.
    at: datetime
    identifiers: tuple[Identifier, ...]
    former: tuple[Identifier, ...]  # Those that the patient no longer has.
    details: Details
    born_by: date | None  # The birth date, or the end of its year if that is all that is given.
    move: Admitted | Discharged | None
    guardian: Guardian
    has_died: bool | None
    died_on: date | None


def apply_event(session: Session, settings: Settings, actor: Actor, unit: str, event: PatientEvent) -> bool:
    """Enter a message's facts. False if it is about nobody of ours. After UserError, roll the session back."""
    actor = replace(actor, source=Source.FEED, at=event.at, origin=event.digest)
    feed = _Feed(session, settings, actor, unit, event)
    current = feed.known(event.identifiers)
    former = feed.known(event.former)
    if not event.former and len({infant.record_id for infant in current}) > 1:
        # Another authority's number may be another infant's ID here.
        current = {
            row: by for row, by in current.items() if row.born == event.details.born or by.issuer == row.issuer != ""
        }
        if not current:
            raise UserError("PID-3 names several infants, and none has this birth date")
    if not (current or former):
        current = feed.add_if_eligible()
    if feed.is_repeat([*current, *former]):
        return True
    if event.former and (current or former):
        current = feed.merge(former, current)
    for infant in current:
        feed.update(infant)
    return bool(current)


@dataclass(frozen=True)
class _Feed:
    session: Session
    settings: Settings
    actor: Actor
    unit: str
    event: PatientEvent

    def known(self, identifiers: Iterable[Identifier]) -> dict[Infant, Identifier]:
        """The rows that these name, each with the identifier that does."""
        found: dict[Infant, Identifier] = {}
        for identifier in identifiers:
            near = infants_with_id(self.session, identifier.patient_id, identifier.issuer, self.unit or None)
            named = [infant for infant in near if self._names(identifier, infant)]
            if len({infant.record_id for infant in named}) > 1:
                raise UserError("several infants have this patient ID; name its assigning authority")
            if any(infant.transferred_at for infant in named):  # One feed may serve both units of a transfer.
                named = [infant for infant in named if infant.transferred_at]
            found = dict.fromkeys(named, identifier) | found
        return found

    def _names(self, identifier: Identifier, infant: Infant) -> bool:
        """Whether the message is about this infant.

        The same number may be another patient's unless both give its issuer. Even then it may be the mother's, since a
        newborn is often photographed under her ID.
        """
        has_same_issuer = bool(identifier.issuer) and identifier.issuer == infant.issuer
        if not has_same_issuer and (self.unit != infant.unit or not identifier.is_record_number):
            return False
        record = read_record(self.session, infant.id)
        event, born = self.event, self.event.details.born
        days = [event.at.date(), *(fact.day for fact in record.facts.all), *(exam.day for exam in record.exams)]
        if event.born_by and min(days) - event.born_by > OLDEST_INFANT:
            return False
        if event.has_died and born and record.details.born not in (None, born):
            raise UserError("the death is not recorded: the infant with this patient ID has another birth date")
        if not event.former and not _is_of_the_infant(event, record):
            raise UserError("nothing shows that this is the infant and not its mother; give the birth date (PID-7)")
        return True

    def is_repeat(self, infants: Iterable[Infant]) -> bool:
        ids = [infant.id for infant in infants]
        same = select(StoredFact.id).where(StoredFact.infant_id.in_(ids), StoredFact.origin == self.event.digest)
        return self.session.scalar(same.limit(1)) is not None

    def add_if_eligible(self) -> dict[Infant, Identifier]:
        identifier = _record_number(self.event.identifiers)
        issuing = [name for name, unit in self.settings.units.items() if unit.issuer == identifier.issuer != ""]
        unit = self.unit or (issuing[0] if len(issuing) == 1 else "")
        if not (identifier.is_record_number and self._is_eligible(unit)):
            return {}
        issuer = identifier.issuer or self.settings.issuer_of(unit)
        return {add_infant(self.session, unit, identifier.patient_id, issuer): identifier}

    def _is_eligible(self, unit: str) -> bool:
        details, guideline = self.event.details, self.settings.guideline_of(unit)
        if self.event.has_died or details.born is None or self.settings.today(unit) - details.born > _OLDEST_ENROLLED:
            return False
        weeks, grams = _SCREENED_UNDER.get(guideline, _WIDEST) if guideline else _WIDEST
        is_early = details.gestation_days is not None and details.gestation_days < Age.of(weeks).days
        is_small = details.weight_grams is not None and details.weight_grams < grams
        return is_early or is_small

    def merge(
        self, former: Mapping[Infant, Identifier], current: Mapping[Infant, Identifier]
    ) -> dict[Infant, Identifier]:
        """Put the former IDs under the current one. An ID that is new to us gets a row, for the images to come."""
        current = dict(current or self._counterpart(former, self.event.identifiers))
        new = next(iter(current))
        for old in former or self._counterpart(current, self.event.former):
            writer = RecordWriter(self.session, self.settings, old.id, new.id)
            record = writer.record
            if new.id in record.apart:
                raise UserError("not merged: a person has recorded that these IDs are of two infants")
            if new.id not in record.infant_ids:
                merge(self.session, self.settings, self.actor, old, new)
            elif self._is_change_back(record, old, new):
                self._change_back(writer, old, new)
        return current

    def _counterpart(
        self, known: Mapping[Infant, Identifier], identifiers: Iterable[Identifier]
    ) -> dict[Infant, Identifier]:
        infant, named_by = next(iter(known.items()))
        identifier = _record_number(sorted(identifiers, key=lambda each: each.issuer != named_by.issuer))
        issuer = infant.issuer if identifier.issuer == named_by.issuer else identifier.issuer
        same = infants_with_id(self.session, identifier.patient_id, issuer, infant.unit)
        return {same[0] if same else add_infant(self.session, infant.unit, identifier.patient_id, issuer): identifier}

    def _is_change_back(self, record: Record, old: Infant, new: Infant) -> bool:
        """Whether two IDs that are merged have changed places. That never takes an infant back from another unit."""
        is_in_one_unit = unit_row(new.id, record.facts) == old.id
        return old.id == record.id != new.id and is_in_one_unit and not self._has_later_merge(record, new)

    def _has_later_merge(self, record: Record, infant: Infant) -> bool:
        merges = [fact for fact in record.facts.ever(Merged) if infant.id in (fact.infant_id, fact.event.into)]
        return any(fact.source is Source.FEED and fact.at > self.event.at for fact in merges)

    def _change_back(self, writer: RecordWriter, old: Infant, new: Infant) -> None:
        """The hospital has gone back to an ID that it had retired, which then takes the record over again."""
        retirement = merge_of(writer.record, new.id)
        assert retirement is not None
        writer.take_back(self.actor, retirement)
        writer.save()
        merge(self.session, self.settings, self.actor, old, new)

    def update(self, infant: Infant) -> None:
        event, actor = self.event, self.actor
        writer = RecordWriter(self.session, self.settings, infant.id)
        before = writer.record
        if not _is_of_the_infant(event, before):  # Its change of IDs holds, whether it is the mother's or not.
            return
        writer.enter(actor, infant.id, DetailsGiven(event.details))
        if event.move:
            writer.enter(actor, infant.id, event.move)
        if event.guardian != Guardian():
            writer.enter(actor, infant.id, GuardianGiven(event.guardian))
        if event.has_died:
            writer.enter(actor, infant.id, Closed(Closure.DIED), event.died_on)
        elif event.has_died is not None:
            writer.enter(actor, infant.id, ReportedAlive())
        if before.closure is Closure.NOT_FOLLOWED and self._is_eligible(infant.unit):
            writer.enrol(actor, infant.id)
            actor.audit(self.session, Action.ENROLLED, "record", infant)
        after = writer.save()
        if after.closure is Closure.DIED and before.closure is not Closure.DIED:
            actor.audit(self.session, Action.CLOSED, f"record, {Closure.DIED}", infant)
        if changes := _changes(before, after):
            actor.audit(self.session, Action.UPDATED, f"record: {', '.join(changes)}", infant)


def _is_of_the_infant(event: PatientEvent, record: Record) -> bool:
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


def _changes(before: Record, after: Record) -> list[str]:
    """What a message has changed, in the audit trail's words, which hold none of its values."""
    earlier = asdict(before.details)
    changes = [name.partition("_")[0] for name, value in asdict(after.details).items() if value != earlier[name]]
    if before.whereabouts.has_left != after.whereabouts.has_left:
        changes.append("discharged" if after.whereabouts.has_left else "in hospital again")
    if before.whereabouts.ward != after.whereabouts.ward:
        changes.append("location")
    if before.guardian != after.guardian:
        changes.append("guardian")
    if before.closure is Closure.DIED and after.closure is not Closure.DIED:
        changes.append("the death was reported in error")
    return changes


def _record_number(identifiers: Iterable[Identifier]) -> Identifier:
    return min(identifiers, key=lambda each: not each.is_record_number)
