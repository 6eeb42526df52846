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
    moves: list[Fact[Admitted | Discharged | Transferred]]
    moves = [*facts.of(Admitted), *facts.of(Discharged), *facts.of(Transferred)]
    now = Whereabouts()
    outranks_roster = False
    for move in sorted(moves, key=lambda fact: (fact.at, fact.number)):
        event = move.event
        is_from_roster = move.source is Source.ROSTER
        if isinstance(event, Transferred):
            now = replace(now, ward="")
        elif isinstance(event, Discharged):
            now = _after_discharge(now, event, move.entered_at)
            outranks_roster = outranks_roster or not is_from_roster
        elif not (is_from_roster and outranks_roster):
            now = Whereabouts(Place.WARD, now.ward if event.location is None else event.location)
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


def _after_discharge(before: Whereabouts, event: Discharged, entered_at: datetime) -> Whereabouts:
    """A discharge that is repeated without its destination keeps the one that is known."""
    if before.has_left and event.to is None:
        return before
    return Whereabouts(event.to, before.ward, event.hospital, before.discharged_at or entered_at)
