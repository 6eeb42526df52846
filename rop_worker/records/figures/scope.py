"""Which days and units a set of figures covers, and what it must keep from a blind reader."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import date, timedelta

from sqlalchemy import ColumnElement, case, false, literal, select
from sqlalchemy.orm import Session

from rop_worker.ledger import CountedCase, CountedExam, CountedImages, Infant

Counted = type[CountedCase | CountedExam | CountedImages]


@dataclass(frozen=True)
class HiddenExam:
    """An exam whose result the reader must not learn."""

    id: str
    record_id: str
    unit: str
    day: date


@dataclass(frozen=True)
class Scope:
    """A period, with both of its days, in some units."""

    first: date
    last: date
    todays: Mapping[str, date]  # For each of its units, the date there.
    is_whole_site: bool
    hidden: Collection[HiddenExam] = ()
    is_backlog: bool = False  # Only what is overdue and still owed counts in it.

    @property
    def backlog(self) -> "Scope":
        """What is still owed from before the period, however long ago it fell due."""
        return replace(self, first=date.min, last=self.first - timedelta(days=1), is_backlog=True)

    def holds(self, table: Counted) -> ColumnElement[bool]:
        """Return the condition that a row counts in it."""
        in_period = table.day.between(self.first, self.last)
        if self.is_whole_site:
            return in_period
        return in_period & table.unit.in_(self.todays)

    def today(self, table: Counted) -> ColumnElement[date]:
        """Today's date in a row's unit."""
        return case(dict(self.todays), value=table.unit, else_=literal(min(self.todays.values())))

    def hides(self, table: type[CountedExam | CountedImages]) -> ColumnElement[bool]:
        """Return the condition that a row is of a hidden exam."""
        if not self.hidden:
            return false()
        return table.exam_id.in_([exam.id for exam in self.hidden])


def units_with_data(session: Session) -> set[str]:
    """Return every unit that has had an infant, whether or not it is still in the settings."""
    return set(session.scalars(select(Infant.unit).distinct()))
