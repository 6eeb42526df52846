"""Where an infant is, and whom to call about it."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from datetime import datetime

from rop_clinical.grades import rank
from rop_clinical.record.details import is_same_name
from rop_clinical.record.facts import (
    Admitted,
    Discharged,
    Fact,
    Facts,
    Guardian,
    GuardianGiven,
    Place,
    Source,
    Transferred,
)
from rop_clinical.record.merges import rows_left_behind, unit_row

_Move = Fact[Admitted | Discharged | Transferred]


@dataclass(frozen=True, repr=False)
class Whereabouts:
    """Where an infant is now."""

    place: Place | None = None  # None if nobody has said, or if a discharge did not say where to.
    ward: str = ""  # With the cot. It is the last one that was known, even after a discharge.
    hospital: str = ""  # The other hospital's name.
    discharged_at: datetime | None = None  # When we heard of it. None unless the infant has left.

    @property
    def has_left(self) -> bool:
        """Whether the infant has left the hospital, and has not come back."""
        return self.discharged_at is not None

    @property
    def text(self) -> str:
        """The place in words, such as "At home". It is empty if nothing is known."""
        if self.place is Place.WARD:
            return self.ward or "In hospital"
        if self.place is Place.HOME:
            return "At home"
        if self.place is Place.OTHER_HOSPITAL:
            return f"At {self.hospital or 'another hospital'}"
        if self.has_left:
            return "Discharged"
        return ""


def whereabouts_in(facts: Facts) -> Whereabouts:
    """Return where the infant is after its latest move.

    A roster is often out of date, so it cannot undo a discharge that another source gave.
    """
    left_behind = rows_left_behind(facts)
    now = Whereabouts()
    admitting_row = None
    is_discharged_by_better_source = False
    for move in _moves_that_count(facts, left_behind):
        event = move.event
        is_from_roster = move.source is Source.ROSTER
        if isinstance(event, Transferred):
            if admitting_row != unit_row(event.to_infant_id, facts):  # The cot is the sending unit's.
                now = replace(now, ward="")
            is_discharged_by_better_source = False
        elif isinstance(event, Discharged):
            now = _after_discharge(now, event, move.entered_at)
            if not is_from_roster and move.infant_id not in left_behind:
                is_discharged_by_better_source = True
        elif not (is_from_roster and is_discharged_by_better_source):
            ward = now.ward if event.location is None else event.location
            now = Whereabouts(Place.WARD, ward)
            admitting_row = unit_row(move.infant_id, facts)
            is_discharged_by_better_source = False
    return now


def guardian_in(facts: Facts) -> Guardian:
    """Return the guardian. Each of name, phone and language is the latest from the most trusted source that gives it.

    A feed erases a value by giving it as empty. A phone number counts only for the guardian that it was given for, so
    that an earlier guardian is not called about the infant.
    """
    given = facts.of(GuardianGiven)
    guardian = _most_trusted(given)
    if guardian.name is None:
        return guardian
    of_this_guardian = [fact for fact in given if not fact.event.guardian.phone]
    for fact, owner in _owners_of_numbers(given):
        if is_same_name(owner, guardian.name):
            of_this_guardian.append(fact)
    return replace(guardian, phone=_most_trusted(of_this_guardian).phone)


def _most_trusted(given: Iterable[Fact[GuardianGiven]]) -> Guardian:
    guardian = Guardian()
    most_trusted_last = sorted(given, key=lambda fact: (rank(fact.source), fact.at, fact.number))
    for fact in most_trusted_last:
        for name, value in asdict(fact.event.guardian).items():
            if value is not None:
                guardian = replace(guardian, **{name: value or None})
    return guardian


def _owners_of_numbers(given: Iterable[Fact[GuardianGiven]]) -> Iterator[tuple[Fact[GuardianGiven], str]]:
    """Yield each fact that gives a phone number, with the name of the guardian whose number that is.

    A person who gives only a number means the guardian whom the record showed then, even if an older message comes
    later. A feed or a roster cannot see the record, so it means whoever had that number before, or else whom it last
    named itself. A number that comes before any name is the first guardian's.
    """
    as_entered = sorted(given, key=lambda fact: fact.number)
    first_name = next((fact.event.guardian.name for fact in as_entered if fact.event.guardian.name), "")
    names: dict[Source, str] = {}  # The latest that each source has given so far.
    named_at: dict[Source, datetime] = {}
    owners: dict[str, str] = {}  # By phone number.
    for fact in as_entered:
        said = fact.event.guardian
        if said.name and fact.at >= named_at.get(fact.source, fact.at):
            names[fact.source] = said.name
            named_at[fact.source] = fact.at
        if not said.phone:
            continue
        shown = names[max(names, key=rank)] if names else first_name
        owner = said.name
        if not owner and fact.source is not Source.PERSON:
            owner = owners.get(said.phone) or names.get(fact.source)
        owners[said.phone] = owner or shown
        yield fact, owners[said.phone]


def _moves_that_count(facts: Facts, left_behind: set[str]) -> list[_Move]:
    """Return the admissions, discharges and transfers that say where the infant is, oldest first.

    A unit that has transferred the infant often reports its last moves late. Its cots do not count after the transfer.
    Once the receiving unit has admitted the infant, nothing from the sending unit counts but a discharge home. Both
    units may report their moves before anyone enters the transfer.
    """
    transfers = facts.of(Transferred)
    moves: list[_Move] = [*facts.of(Admitted), *facts.of(Discharged), *transfers]
    moves.sort(key=lambda fact: (fact.at, fact.number))
    if not transfers:
        return moves
    latest = transfers[-1]
    arrivals = [fact for fact in facts.of(Admitted) if fact.infant_id not in left_behind]
    if len(transfers) > 1:  # An infant who returns was admitted here before it left.
        arrivals = [fact for fact in arrivals if fact.at > transfers[-2].at]
    arrived_at = min((fact.at for fact in arrivals), default=None)

    def counts(move: _Move) -> bool:
        has_arrived = arrived_at is not None and arrived_at <= move.at
        if move.infant_id not in left_behind:
            return True
        if isinstance(move.event, Discharged):
            return move.event.to is Place.HOME or not has_arrived
        return not has_arrived and move.at <= latest.at

    return [move for move in moves if counts(move)]


def _after_discharge(before: Whereabouts, event: Discharged, entered_at: datetime) -> Whereabouts:
    """Return where the infant is after a discharge. One that is repeated without a destination changes nothing."""
    if before.has_left and event.to is None:
        return before
    return Whereabouts(event.to, before.ward, event.hospital, before.discharged_at or entered_at)
