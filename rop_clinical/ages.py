"""Gestational and postmenstrual age, counted in days and shown as weeks+days."""

from dataclasses import dataclass
from datetime import date


@dataclass(frozen=True, order=True)
class Age:
    """An age in days, which prints as weeks+days."""

    days: int

    @classmethod
    def of(cls, weeks: int, days: int = 0) -> "Age":
        """Return the age of so many weeks and days. Raises ValueError."""
        if weeks < 0 or not 0 <= days <= 6:
            raise ValueError(f"{weeks}+{days} is not an age in weeks+days")
        return cls(weeks * 7 + days)

    def __str__(self) -> str:
        return f"{self.days // 7}+{self.days % 7}"


def postmenstrual_age(gestational_age: Age, born: date, on: date) -> Age:
    """Return the gestational age at birth plus the days since birth."""
    if on < born:
        raise ValueError("the examination is dated before the birth")
    return Age(gestational_age.days + (on - born).days)
