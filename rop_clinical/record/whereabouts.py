"""Where an infant is, and whom to call about it."""

from dataclasses import asdict, dataclass, replace
from datetime import datetime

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
from rop_clinical.record.transfers import rows_left_behind, unit_row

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
        """Such as "At home". It is empty if nothing is known."""
        if self.place is Place.WARD:
            return self.ward or "In hospital"
        if self.place is Place.HOME:
            return "At home"
        if self.place is Place.OTHER_HOSPITAL:
            return f"At {self.hospital or 'another hospital'}"
        return "Discharged" if self.has_left else ""


def whereabouts_in(facts: Facts) -> Whereabouts:
    """The latest move counts. A roster is often out of date, so it cannot undo a discharge that another source gave."""
    left_behind = rows_left_behind(facts)
    now = Whereabouts()
    admitted_by = None
    outranks_roster = False
    for move in _moves_that_count(facts, left_behind):
        event = move.event
        is_from_roster = move.source is Source.ROSTER
        if isinstance(event, Transferred):
            if admitted_by != unit_row(event.to_infant_id, facts):
                now = replace(now, ward="")
            outranks_roster = False
        elif isinstance(event, Discharged):
            now = _after_discharge(now, event, move.entered_at)
            if not is_from_roster and move.infant_id not in left_behind:
                outranks_roster = True
        elif not (is_from_roster and outranks_roster):
            now = Whereabouts(Place.WARD, now.ward if event.location is None else event.location)
            admitted_by = unit_row(move.infant_id, facts)
            outranks_roster = False
    return now


def guardian_in(facts: Facts) -> Guardian:
    """For each of name, phone and language, the latest value of the most trusted source that gives one.

    A feed erases a value by giving it as empty.
    """
    ranks = list(Source)
    guardian = Guardian()
    for fact in sorted(facts.of(GuardianGiven), key=lambda fact: (ranks.index(fact.source), fact.at, fact.number)):
        said = {name: value or None for name, value in asdict(fact.event.guardian).items() if value is not None}
        guardian = replace(guardian, **said)
    return guardian


def _moves_that_count(facts: Facts, left_behind: set[str]) -> list[_Move]:
    """Oldest first. A unit that has passed the infant on often reports its last moves late.

    Its cots then no longer count. Nor does its discharge, unless that is home, if the receiving unit has admitted the
    infant. Both units may do so before anyone enters the transfer.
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
    """A discharge that is repeated without its destination keeps the one that is known."""
    if before.has_left and event.to is None:
        return before
    return Whereabouts(event.to, before.ward, event.hospital, before.discharged_at or entered_at)
