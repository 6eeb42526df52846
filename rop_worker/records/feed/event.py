"""What one message says of one patient."""

from dataclasses import dataclass, field, replace
from datetime import date, datetime
from typing import Self

from rop_clinical.record import Admitted, Details, Discharged, Guardian
from rop_worker.records.birth.values import is_plausible_gestation


@dataclass(frozen=True)
class Identifier:
    """A patient ID and its issuer, which may be empty."""

    patient_id: str = field(repr=False)
    issuer: str
    is_record_number: bool = True  # And not, say, an insurer's number, which may happen to equal one.
    universal_id: str = ""  # The issuer's OID.

    @property
    def authority_names(self) -> tuple[str, ...]:
        """The issuer, and its OID if it has one."""
        if self.universal_id:
            return self.issuer, self.universal_id
        return (self.issuer,)

    def is_from(self, issuer: str) -> bool:
        """Whether it names this issuer, in any letter case."""
        return bool(issuer) and issuer.casefold() in map(str.casefold, self.authority_names)


@dataclass(frozen=True, repr=False)
class PatientEvent:
    """What one message says of one patient. A value is None where the message leaves it unsaid."""

    digest: str  # The same when the message is repeated.
    at: datetime
    identifiers: tuple[Identifier, ...]  # The first is the one that a new record goes by.
    former: tuple[Identifier, ...]  # Those that the patient no longer has.
    details: Details
    born_by: date | None  # The birth date, or the end of its year if that is all that is given.
    move: Admitted | Discharged | None
    guardian: Guardian
    has_died: bool | None
    died_on: date | None = None
    is_twin: bool = False  # Or one of any other multiple birth.
    location: str = ""  # An inpatient's ward and cot, whatever the kind of message.
    ward_names: tuple[str, ...] = ()  # The ward, the room and their description.
    service: str = ""  # The hospital service, such as neonatology.
    gestation_day: date | None = None  # If set, the gestation may be the age reached on this day, and not at birth.
    has_unread_birth_data: bool = False  # A gestation or a birth weight was sent, and cannot be used.
    is_weight_unit_guessed: bool = False
    has_unread_death: bool = False  # The death indicator is a word that means neither yes nor no to us.

    @property
    def numbers(self) -> list[Identifier]:
        """The identifiers that are record numbers."""
        return [each for each in self.identifiers if each.is_record_number]

    @property
    def gestation_readings(self) -> list[int]:
        """Each gestation at birth, in days, that the message may mean.

        The first is the value as it was sent. The second, if there is one, is that less the age on `gestation_day`.
        """
        sent = self.details.gestation_days
        if sent is None:
            return []
        if self.gestation_day is None or self.details.born is None:
            return [sent]
        worked_back = sent - (self.gestation_day - self.details.born).days
        if worked_back == sent or not is_plausible_gestation(worked_back):
            return [sent]
        return [sent, worked_back]

    def only_repeats(self, known_days: int | None) -> bool:
        """Whether the gestation has two readings, of which one is the gestation at birth that is known already."""
        readings = self.gestation_readings
        if known_days is None or len(readings) < 2:
            return False
        sent, worked_back = readings
        is_age_reached = (
            known_days < sent and known_days - 7 <= worked_back <= known_days + 1
        )  # Weeks are rounded down.
        return sent == known_days or is_age_reached

    def led_by(self, issuer: str) -> Self:
        """Return the same event, with any record number from this issuer first."""
        ordered = sorted(self.identifiers, key=lambda each: not (each.is_record_number and each.is_from(issuer)))
        return replace(self, identifiers=tuple(ordered))
