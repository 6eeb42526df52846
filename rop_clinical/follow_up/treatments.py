"""A treatment of one eye, and the follow-up that it calls for."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from datetime import date, timedelta
from enum import StrEnum

from rop_clinical.ages import Age
from rop_clinical.grades import Laterality

_AFTER_INJECTION = Age.of(65)
_EARLIEST_BIRTH = Age.of(22)
_EARLIEST_INJECTION = Age.of(30)


class TreatmentKind(StrEnum):
    """How an eye was treated. An injection is of an anti-VEGF drug."""

    LASER = "laser"
    INJECTION = "injection"
    OPERATION = "operation"


@dataclass(frozen=True, kw_only=True)
class TreatmentDetails:
    """How one eye was treated, in the words of whoever recorded it. Any of them may be empty."""

    drug: str = ""
    dose: str = ""  # With its unit.
    laser: str = ""  # Such as the kind of laser, its power and the number of burns.
    operator: str = ""
    complication: str = ""

    @property
    def text(self) -> str:
        """The details on one line, such as "ranibizumab 0.2 mg; by Dr Example; complication: haemorrhage"."""
        parts = [f"{self.drug} {self.dose}".strip(), self.laser]
        if self.operator:
            parts.append(f"by {self.operator}")
        if self.complication:
            parts.append(f"complication: {self.complication}")
        return "; ".join(part for part in parts if part)

    def amended_by(self, later: "TreatmentDetails") -> "TreatmentDetails":
        """Return these details with whatever a later entry of the same treatment adds or corrects."""
        given = {name: words for name, words in asdict(later).items() if words}
        return replace(self, **given)


@dataclass(frozen=True)
class Treatment:
    """One treatment of one eye."""

    kind: TreatmentKind
    side: Laterality
    on: date
    details: TreatmentDetails = TreatmentDetails()

    @property
    def text(self) -> str:
        """The treatment in words, without the eye, such as "treated by laser on 2027-01-12"."""
        return f"treated by {self.kind} on {self.on}"


def after_treatment_due(treatment: Treatment) -> date:
    """Return the last day for the first check: three days after an injection, and otherwise a week."""
    days = 3 if treatment.kind is TreatmentKind.INJECTION else 7
    return treatment.on + timedelta(days=days)


def follow_up_until(treatments: Iterable[Treatment], born: date | None, gestation: Age | None) -> date | None:
    """Return the day until which an infant who has had an injection is followed: 65 weeks' postmenstrual age.

    Where birth data are missing, the infant is taken to be as young as it can be, which gives the latest day.
    """
    injections = [treatment for treatment in treatments if treatment.kind is TreatmentKind.INJECTION]
    if not injections:
        return None
    if born:
        day = born
        age_on_that_day = gestation or _EARLIEST_BIRTH
    else:
        day = min(injection.on for injection in injections)
        age_on_that_day = _EARLIEST_INJECTION
    at_65_weeks = day + timedelta(days=_AFTER_INJECTION.days - age_on_that_day.days)
    last_check = max(after_treatment_due(injection) for injection in injections)
    return max(at_65_weeks, last_check)
