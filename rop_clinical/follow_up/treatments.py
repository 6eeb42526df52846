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
        """Such as "ranibizumab 0.2 mg; by Dr Example; complication: vitreous haemorrhage"."""
        parts = [f"{self.drug} {self.dose}".strip(), self.laser]
        if self.operator:
            parts.append(f"by {self.operator}")
        if self.complication:
            parts.append(f"complication: {self.complication}")
        return "; ".join(part for part in parts if part)

    def amended_by(self, later: "TreatmentDetails") -> "TreatmentDetails":
        """These details, with whatever a later entry of the same treatment adds or corrects."""
        given = {name: words for name, words in asdict(later).items() if words}
        return replace(self, **given)


@dataclass(frozen=True)
class Treatment:
    kind: TreatmentKind
    side: Laterality
    on: date
    details: TreatmentDetails = TreatmentDetails()

    @property
    def text(self) -> str:
        """Without the eye."""
        return f"treated by {self.kind} on {self.on}"


def after_treatment_due(treatment: Treatment) -> date:
    """The last day for the first check: three days after an injection, otherwise a week."""
    return treatment.on + timedelta(days=3 if treatment.kind is TreatmentKind.INJECTION else 7)


def follow_up_until(treatments: Iterable[Treatment], born: date | None, gestation: Age | None) -> date | None:
    """After an injection, the day of 65 weeks' postmenstrual age. Unknown birth data give the latest it can be."""
    injections = [treatment for treatment in treatments if treatment.kind is TreatmentKind.INJECTION]
    if not injections:
        return None
    if born:
        day, age = born, gestation or _EARLIEST_BIRTH
    else:
        day, age = min(injection.on for injection in injections), _EARLIEST_INJECTION
    return max(day + timedelta(days=_AFTER_INJECTION.days - age.days), *map(after_treatment_due, injections))
