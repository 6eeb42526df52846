"""What the hospital's patient feed does to the records. Nothing is kept of a patient who is not ours to screen."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta

from sqlalchemy.orm import Session

from rop_clinical import Age, Guideline
from rop_worker.config.settings import Settings
from rop_worker.errors import UserError
from rop_worker.ledger import Action, Closure, Infant, now
from rop_worker.ledger.database import take_lock
from rop_worker.ledger.hospital import Stay
from rop_worker.records.follow_up import close_record, enrol, merge, refresh_due, reopen_record
from rop_worker.records.infants import (
    Actor,
    BirthData,
    add_infant,
    birth_of,
    exams_of,
    infants_with_id,
    members,
    part_record,
    reconsider,
    record_of,
    update_details,
)

# An infant born before this week, or under this weight in grams, is screened. The widest serves any other guideline.
_SCREENED_UNDER = {Guideline.AAP_2018: (31, 1501), Guideline.UK_2022: (31, 1501)}
_WIDEST = (35, 2001)
_OLDEST_ENROLLED = timedelta(weeks=26)  # Not a child who is readmitted long after screening would have ended.
_OLDEST_INFANT = timedelta(days=2 * 365)
_REMEMBERED = 50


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
    name: str | None
    sex: str | None
    birth: BirthData
    location: str | None
    is_discharged: bool | None
    has_died: bool | None


def apply_event(session: Session, settings: Settings, actor: Actor, unit: str, event: PatientEvent) -> bool:
    """Bring the records up to date. False if it is about nobody of ours. After UserError, roll the session back."""
    for patient_id in sorted({each.patient_id for each in (*event.identifiers, *event.former)}):
        take_lock(session.connection(), f"patient {patient_id}")
    feed = _Feed(session, settings, actor, unit, event)
    current, former = feed.known(event.identifiers), feed.known(event.former)
    if not event.former and len({infant.record_id for infant in current}) > 1:
        # Another authority's number may be another infant's ID here.
        current = {
            row: by for row, by in current.items() if row.born == event.birth.born or by.issuer == row.issuer != ""
        }
        if not current:
            raise UserError("PID-3 names several infants, and none has this birth date")
    if not (current or former):
        current = feed.enrol_if_eligible()
    if any(event.digest in feed.stay(infant).messages for infant in (*current, *former)):
        return True
    if event.former and (current or former):
        current = feed.merge(former, current)
    for infant in current:
        feed.update(infant)
    for infant in dict.fromkeys((*current, *former)):
        stay = feed.stay(infant)
        stay.messages = [*stay.messages, event.digest][-_REMEMBERED:]
    return bool(current)


@dataclass(frozen=True)
class _Feed:
    session: Session
    settings: Settings
    actor: Actor
    unit: str
    event: PatientEvent

    def stay(self, infant: Infant) -> Stay:
        stay = self.session.get(Stay, infant.id)
        if stay is None:
            stay = Stay(infant_id=infant.id)
            self.session.add(stay)
            self.session.flush()
        return stay

    def known(self, identifiers: Iterable[Identifier]) -> dict[Infant, Identifier]:
        """The rows that these name, each with the identifier that does."""
        found: dict[Infant, Identifier] = {}
        for identifier in identifiers:
            near = infants_with_id(self.session, identifier.patient_id, identifier.issuer, self.unit or None)
            named = [infant for infant in near if self._names(identifier, infant)]
            if len({infant.record_id for infant in named}) > 1:
                raise UserError("several infants have this patient ID; name its assigning authority")
            found = dict.fromkeys(named, identifier) | found
        return found

    def _names(self, identifier: Identifier, infant: Infant) -> bool:
        """An issuer that both give is proof. Without it, the same number may be another patient's."""
        if identifier.issuer and identifier.issuer == infant.issuer:
            return True
        if self.unit != infant.unit or not identifier.is_record_number:
            return False
        born = self.event.birth.born
        if born is None or born == infant.born:
            return True
        if date.today() - born > _OLDEST_INFANT:
            return False
        if self.event.has_died and infant.born:
            raise UserError("the death is not recorded: the infant with this patient ID has another birth date")
        return True

    def enrol_if_eligible(self) -> dict[Infant, Identifier]:
        identifier = _record_number(self.event.identifiers)
        issuing = [name for name, unit in self.settings.units.items() if unit.issuer == identifier.issuer != ""]
        unit = self.unit or (issuing[0] if len(issuing) == 1 else "")
        if self.event.has_died or not (identifier.is_record_number and self._is_eligible(unit)):
            return {}
        named = unit, identifier.patient_id, identifier.issuer
        return {enrol(self.session, self.settings, self.actor, *named, self.event.birth): identifier}

    def _is_eligible(self, unit: str) -> bool:
        birth, guideline = self.event.birth, self.settings.of_unit(unit).guideline
        weeks, grams = _SCREENED_UNDER.get(guideline, _WIDEST) if guideline else _WIDEST
        is_early = birth.gestation is not None and birth.gestation < Age.of(weeks)
        is_small = birth.weight_grams is not None and birth.weight_grams < grams
        return birth.born is not None and date.today() - birth.born <= _OLDEST_ENROLLED and (is_early or is_small)

    def merge(
        self, former: Mapping[Infant, Identifier], current: Mapping[Infant, Identifier]
    ) -> dict[Infant, Identifier]:
        """Put the former IDs under the current one. An ID that is new to us gets a row, for the images to come."""
        current = dict(current or self._counterpart(former, self.event.identifiers))
        new = next(iter(current))
        for old in former or self._counterpart(current, self.event.former):
            is_late = any(self._is_late(self.stay(row).merged_at) for row in (old, new))
            if old is new or (is_late and old.record_id == new.record_id):
                continue
            if any(new.id in row.apart for row in members(self.session, record_of(self.session, old.id))):
                raise UserError("not merged: a person has recorded that these IDs are of two infants")
            if new.merged_into and old.id == new.record_id:
                self._give_back_record(new)
            if old.record_id != new.record_id:
                merge(self.session, self.settings, self.actor, old, new)
            if not is_late:
                self.stay(old).merged_at = self.stay(new).merged_at = self.event.at
        return current

    def _counterpart(
        self, known: Mapping[Infant, Identifier], identifiers: Iterable[Identifier]
    ) -> dict[Infant, Identifier]:
        infant, named_by = next(iter(known.items()))
        identifier = _record_number(sorted(identifiers, key=lambda each: each.issuer != named_by.issuer))
        issuer = infant.issuer if identifier.issuer == named_by.issuer else identifier.issuer
        added = add_infant(self.session, infant.unit, identifier.patient_id, issuer)
        same = ("name", "sex", "born", "gestation_days", "weight_grams")
        update_details(added, {name: getattr(infant, name) for name in same}, overwrite=True)
        return {added: identifier}

    def _give_back_record(self, retired: Infant) -> None:
        """An ID is changed back, so the row that it had is parted from the record, to take it over again."""
        record = record_of(self.session, retired.id)
        apart = {row: row.apart for row in members(self.session, record)}
        part_record(self.session, retired)
        retired.closure, retired.closure_note, retired.due = record.closure, record.closure_note, record.due
        for row, others in apart.items():
            row.apart = others

    def update(self, infant: Infant) -> None:
        """Details, place and death each keep their own time, so a late message still adds what no later one said."""
        stay, record = self.stay(infant), record_of(self.session, infant.id)
        changes = [*self._update_details(infant, stay, record), *self._update_place(stay)]
        if record.closure is Closure.NOT_FOLLOWED and not self.event.has_died and self._is_eligible(infant.unit):
            named = infant.unit, infant.patient_id, infant.issuer
            enrol(self.session, self.settings, self.actor, *named, birth_of(self.session, record))
        changes += self._update_life(stay, record)
        if changes:
            refresh_due(self.session, self.settings, record)
            self.actor.audit(self.session, Action.UPDATED, f"record: {', '.join(changes)}", infant)

    def _update_details(self, infant: Infant, stay: Stay, record: Infant) -> list[str]:
        event, birth = self.event, self.event.birth
        said = {"name": event.name, "sex": event.sex, "born": birth.born, "weight_grams": birth.weight_grams}
        said["gestation_days"] = birth.gestation.days if birth.gestation else None
        is_late = self._is_late(stay.details_at)
        changed = {
            name: value
            for name, value in said.items()
            if value not in (None, getattr(infant, name)) and not (is_late and getattr(infant, name) is not None)
        }
        if changed:
            reconsider(self.session, exams_of(self.session, record))
        for name, value in changed.items():
            setattr(infant, name, value)
        if not is_late and any(value is not None for value in said.values()):
            infant.updated_at, stay.details_at = now(), event.at
        return [name.partition("_")[0] for name in changed]

    def _update_place(self, stay: Stay) -> list[str]:
        event, changes = self.event, []
        if event.is_discharged is None or self._is_late(stay.moved_at):
            return []
        stay.moved_at = event.at
        if event.is_discharged != (stay.discharged_at is not None):
            stay.discharged_at = now() if event.is_discharged else None
            changes.append("discharged" if event.is_discharged else "in hospital again")
        if event.location not in (None, stay.location):
            stay.location = event.location or ""
            changes.append("location")
        return changes

    def _update_life(self, stay: Stay, record: Infant) -> list[str]:
        has_died = self.event.has_died
        if has_died is None or self._is_late(stay.life_at):
            return []
        stay.life_at = self.event.at
        if has_died == stay.has_died:  # A person, or a new exam, may have reopened the record since.
            return []
        stay.has_died = has_died
        if has_died:
            close_record(self.session, self.settings, self.actor, record, Closure.DIED)
            return []
        if record.closure is Closure.DIED:
            reopen_record(record, self.settings.today(record.unit))
        return ["the death was reported in error"]

    def _is_late(self, latest: datetime | None) -> bool:
        return latest is not None and self.event.at < latest


def _record_number(identifiers: Iterable[Identifier]) -> Identifier:
    return min(identifiers, key=lambda each: not each.is_record_number)
