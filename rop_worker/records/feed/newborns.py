"""The list of newborns who may need screening, and whose birth data the feed has not given.

A newborn leaves the list when it gets a record, when a later message rules it out, or when a person dismisses it. In
the last two cases its entry is settled: only digests of its numbers stay, so that the next message about its cot does
not list it again.
"""

import uuid
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, replace
from datetime import date
from typing import TypeVar

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from rop_clinical import Age
from rop_clinical.record import Admitted, Closure, Details, Discharged, Guardian
from rop_worker.config.settings import Settings
from rop_worker.ledger import Action, AuditEntry, ListedNewborn, now
from rop_worker.records.feed.eligibility import (
    OLDEST_ENROLLED,
    details_at_birth,
    is_early_or_small,
    is_ruled_out,
    may_be_newborn,
    needs_a_decision,
)
from rop_worker.records.feed.event import Identifier, PatientEvent
from rop_worker.records.infants import infants_with_id, match_id, may_be_same_authority, members, survivor_of
from rop_worker.records.patients.identity import token
from rop_worker.records.writer import Actor
from rop_worker.text.errors import UserError

_Said = TypeVar("_Said", Details, Guardian)


def waiting_newborns(session: Session, units: Collection[str] | None = None) -> list[ListedNewborn]:
    """Return the newborns who wait for a person, in some units or in all.

    The oldest comes first, since its exam is due soonest.
    """
    rows = select(ListedNewborn).where(~ListedNewborn.is_settled, ListedNewborn.has_died.is_not(True))
    if units is not None:
        rows = rows.where(ListedNewborn.unit.in_(units))
    rows = rows.order_by(ListedNewborn.born.nulls_first(), ListedNewborn.since)
    return [newborn for newborn in session.scalars(rows) if not _has_record(session, newborn)]


def newborns_with_id(session: Session, typed: str, unit: str | None = None) -> list[ListedNewborn]:
    """Return the unsettled newborns whom a user may mean by a record number, or by the start of an entry's own id."""
    typed = typed.strip()
    found = []
    for newborn in session.scalars(select(ListedNewborn).where(~ListedNewborn.is_settled)):
        has_number = any(number["patient_id"] == typed for number in newborn.numbers)
        if unit in (None, newborn.unit) and (has_number or (len(typed) >= 8 and newborn.id.startswith(typed))):
            found.append(newborn)
    return found


def settled_with_id(session: Session, typed: str, unit: str | None = None) -> list[ListedNewborn]:
    """Return the settled entries that hold a digest of this record number."""
    settled = session.scalars(select(ListedNewborn).where(ListedNewborn.is_settled))
    return [newborn for newborn in settled if unit in (None, newborn.unit) and _key(typed.strip()) in newborn.digests]


def known_of(newborn: ListedNewborn) -> str:
    """Put what is known of a newborn in words, as in "born 2027-01-02; no gestation; 2150 g; NICU 3 B"."""
    parts = (
        f"born {newborn.born}" if newborn.born else "no birth date",
        f"{Age(newborn.gestation_days)} weeks" if newborn.gestation_days else "no gestation",
        f"{newborn.weight_grams} g" if newborn.weight_grams else "no birth weight",
        "discharged" if newborn.has_left else newborn.location,
    )
    return "; ".join(filter(None, parts))


def dismiss(session: Session, actor: Actor, newborn: ListedNewborn) -> None:
    """Say that a newborn needs no screening. Birth data that say otherwise still enrol it."""
    if newborn.is_settled:
        raise UserError("that newborn is no longer on the list")
    _settle(newborn)
    what = _dismissal(newborn.id)
    session.add(AuditEntry(action=Action.CLOSED, peer=actor.name, what=what, detail=actor.reason or None))


def forget(session: Session, unit: str, patient_id: str) -> None:
    """Delete every entry that goes by this number, settled or not."""
    for newborn in session.scalars(select(ListedNewborn).where(ListedNewborn.unit == unit)).all():
        if newborn.digests[0] == _key(patient_id):
            erase(session, newborn.id)


def erase(session: Session, entry_id: str) -> None:
    """Delete an entry, with what a person wrote on dismissing it."""
    session.execute(delete(AuditEntry).where(AuditEntry.what == _dismissal(entry_id)))
    session.execute(delete(ListedNewborn).where(ListedNewborn.id == entry_id))


def forget_expired(session: Session) -> None:
    """Delete the entries of those who have grown too old to be enrolled."""
    session.execute(delete(ListedNewborn).where(ListedNewborn.since < now() - OLDEST_ENROLLED))


def listed_as(session: Session, unit: str, event: PatientEvent) -> list[ListedNewborn]:
    """Return the entries that a message is about. There are two if it merges them."""
    if event.born_by and now().date() - event.born_by > 2 * OLDEST_ENROLLED:
        return []
    entries = select(ListedNewborn.id, ListedNewborn.digests, ListedNewborn.born).where(ListedNewborn.unit == unit)
    current = _keys(event.numbers)
    former = _keys(event.former)
    found = []
    for entry in session.execute(entries).all():
        if any(_is_entry_of(event, keys, entry.digests, entry.born) for keys in (current, former)):
            found.append(session.get_one(ListedNewborn, entry.id))
    return [newborn for newborn in found if not _is_from_another_authority(session, newborn, event)]


def _is_entry_of(event: PatientEvent, keys: Sequence[str], digests: Sequence[str], born: date | None) -> bool:
    """Whether an entry with these digests and this birth date is of the patient whose numbers give these keys."""
    # Twins may share their mother's number, but each then has one that the other lacks.
    is_within = set(keys) <= set(digests) or set(digests) <= set(keys)
    if not keys or not is_within:
        return False
    if born is not None and born == event.details.born:
        return True
    may_have_birth_date = None in (born, event.details.born) or len(keys) > 1 or bool(event.former)
    return keys[0] == digests[0] and may_have_birth_date


def _is_from_another_authority(session: Session, newborn: ListedNewborn, event: PatientEvent) -> bool:
    """Whether the numbers that an entry and a message share are equal by chance, having different issuers."""
    shares_a_number = False
    for kept in newborn.numbers:
        for given in (*event.numbers, *event.former):
            if kept["patient_id"] != given.patient_id:
                continue
            if may_be_same_authority(session, kept["issuer"], given.issuer):
                return False
            shares_a_number = True
    return shares_a_number


def with_earlier_news(event: PatientEvent, newborn: ListedNewborn) -> PatientEvent:
    """Return a message together with what its newborn's entry holds. Where both say something, the later counts."""
    if newborn.is_settled:
        return event
    kept = event_of(newborn)
    if kept.gestation_day is None and event.only_repeats(newborn.gestation_days):
        event = replace(event, details=replace(event.details, gestation_days=None))
    earlier, later = sorted((kept, event), key=lambda each: each.at)
    details = _filled(later.details, earlier.details)
    gives_gestation = earlier if later.details.gestation_days is None else later
    given = {each.patient_id for each in (*event.identifiers, *event.former)}
    others = [number for number in kept.identifiers if number.patient_id not in given]
    identifiers = (*event.identifiers, *others)
    if kept.identifiers[0] in others and not event.former:  # The record is to go by the number that was listed.
        identifiers = (*others, *event.identifiers)
    at = later.at
    if kept.has_died and event.has_died is None:  # A death keeps its own time, so that a retraction comes after it.
        at = kept.at
    has_died = earlier.has_died if later.has_died is None else later.has_died
    return replace(
        event,
        at=at,
        identifiers=identifiers,
        details=details,
        gestation_day=gives_gestation.gestation_day,
        born_by=details.born or event.born_by,
        move=later.move or earlier.move,
        guardian=_filled(later.guardian, earlier.guardian),
        has_died=has_died,
        location=later.location or earlier.location,
    )


def event_of(newborn: ListedNewborn) -> PatientEvent:
    """Return all that an unsettled entry holds, as one message would say it."""
    move: Admitted | Discharged | None = None
    if newborn.has_left:
        move = Discharged()
    elif newborn.location:
        move = Admitted(newborn.location)
    # Without a birth date the gestation was kept as it was sent, so it may be the age that had been reached by then.
    gestation_day = None if newborn.born else newborn.said_at.date()
    return PatientEvent(
        digest=newborn.id[:16],
        at=newborn.said_at,
        identifiers=tuple(Identifier(**number) for number in newborn.numbers),
        former=(),
        details=Details(newborn.name, newborn.sex, newborn.born, newborn.gestation_days, newborn.weight_grams),
        born_by=newborn.born,
        move=move,
        guardian=Guardian(**newborn.guardian),
        has_died=newborn.has_died,
        location=newborn.location,
        gestation_day=gestation_day,
    )


def note(session: Session, settings: Settings, unit: str, event: PatientEvent, listed: Sequence[ListedNewborn]) -> bool:
    """Enter a message about a patient who is not followed. Returns whether the patient waits on the list."""
    if not event.numbers or not (listed or needs_a_decision(settings, unit, event)):
        return False
    if listed:
        newborn = min(listed, key=lambda each: each.is_settled)
    else:
        newborn = ListedNewborn(id=uuid.uuid4().hex, unit=unit, since=now(), digests=[], is_settled=False)
        session.add(newborn)
    for other in listed:
        if other is not newborn:
            session.delete(other)
    newborn.digests = list(dict.fromkeys([*_keys(event.numbers), *newborn.digests]))
    newborn.born = event.details.born or newborn.born
    newborn.said_at = event.at
    stays_settled = newborn.is_settled and not is_early_or_small(settings, unit, event)
    if stays_settled or is_ruled_out(settings, unit, event) or not may_be_newborn(settings, unit, event):
        _settle(newborn)
        return False
    _keep(newborn, event)
    newborn.gestation_days = details_at_birth(settings, unit, event, known=Details()).gestation_days
    return not event.has_died


def _keep(newborn: ListedNewborn, event: PatientEvent) -> None:
    newborn.is_settled = False
    newborn.numbers = [asdict(number) for number in event.numbers]
    newborn.name = event.details.name
    newborn.sex = event.details.sex
    newborn.weight_grams = None if event.is_weight_unit_guessed else event.details.weight_grams
    newborn.guardian = asdict(event.guardian)
    newborn.location = event.location
    newborn.has_left = isinstance(event.move, Discharged)
    newborn.has_died = event.has_died


def _settle(newborn: ListedNewborn) -> None:
    newborn.is_settled = True
    newborn.numbers = []
    newborn.guardian = {}
    newborn.location = ""
    newborn.name = None
    newborn.sex = None
    newborn.gestation_days = None
    newborn.weight_grams = None


def _has_record(session: Session, newborn: ListedNewborn) -> bool:
    """Whether a listed newborn has a record that is followed.

    Only its first number counts, and not in a record with a number that it lacks, which may be a twin's.
    """
    number = newborn.numbers[0]
    own = {each["patient_id"] for each in newborn.numbers}
    for infant in infants_with_id(session, number["patient_id"], number["issuer"], newborn.unit):
        has_birth_date = None in (infant.born, newborn.born) or infant.born == newborn.born
        is_its_own = all(row.patient_id in own for row in members(session, infant.record_id))
        if has_birth_date and is_its_own and survivor_of(session, infant.id).closure is not Closure.NOT_FOLLOWED:
            return True
    return False


def _dismissal(entry_id: str) -> str:
    return f"listed newborn {entry_id[:8]}: needs no screening"


def _filled(later: _Said, earlier: _Said) -> _Said:
    return replace(earlier, **{name: value for name, value in asdict(later).items() if value is not None})


def _keys(numbers: Iterable[Identifier]) -> list[str]:
    return [_key(number.patient_id) for number in numbers]


def _key(patient_id: str) -> str:
    return token(match_id(patient_id))
