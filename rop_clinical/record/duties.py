"""What an infant is owed, what opens each duty, and what ends it.

    Duty        Opened by                             Ended by
    first-exam  enrolment                             any examination
    exam        an examination, or a reopening        an examination that is not a repeat of the same visit, or a
                                                      reading that ends screening
    bedside     an unsigned urgent exam, or a reader  a bedside examination or a treatment; for an unsigned exam, also
                                                      a signed reading of it or of a later one
    treatment   a signed "treat", for each eye        that eye's treatment, or a signed reading that says why not
    check       a treatment                           an examination on a later day

This module defines a duty. `examinations` opens those that follow from an examination, and `courses` opens the rest
and ends them all. A duty ends only in these ways, whatever else arrives, unless the record is closed (`closures`).
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime
from enum import StrEnum

from rop_clinical.grades import Laterality
from rop_clinical.record.facts import Owed, What


@dataclass(frozen=True)
class Duty:
    """Something that an infant is owed by a date, and where it comes from."""

    what: What
    by: date
    eye: Laterality | None = None
    deadline: date | None = None  # The last day for a treatment.
    exam_id: str | None = None  # The exam that opened it, if one did.
    signed_at: datetime | None = None  # When a reader ordered it, if one did.
    awaits_reader: bool = False  # It is an unsigned urgent exam's, and the infant was examined on a later day.
    may_be_twins: bool = False  # Its exam may be a twin's, so this infant's treatment or closure does not end it.
    is_from_correction: bool = False  # The corrected reading of a bedside examination opened it.
    deferred_from: date | None = None  # Its first date, if a clinician has put it off.

    @property
    def owed(self) -> Owed:
        """What is owed and by when, without where the duty comes from."""
        return Owed(self.what, self.eye, self.by)

    @property
    def last_day(self) -> date:
        """The last day on which it is not overdue: a treatment's deadline, or else the day that it is due."""
        return self.deadline or self.by

    @property
    def is_pressing(self) -> bool:
        """Whether it is a treatment or a bedside examination."""
        return self.what in (What.TREATMENT, What.BEDSIDE)

    @property
    def is_unsigned_alarm(self) -> bool:
        """Whether it is the bedside examination for an urgent exam that nobody has signed."""
        return self.what is What.BEDSIDE and self.signed_at is None


class Ending(StrEnum):
    """How a duty ended."""

    DONE = "done"
    NOT_NEEDED = "not needed"  # A reader has decided otherwise since.
    CLOSED = "closed"  # The infant died or was handed over, or a person said that screening was complete.


@dataclass(frozen=True)
class DutyCourse:
    """A duty from its opening to its end, if it has ended."""

    duty: Duty
    opened_on: date
    entered_at: datetime  # When the fact that opened it was entered.
    ending: Ending | None = None
    ended_on: date | None = None

    def ended(self, ending: Ending, day: date) -> "DutyCourse":
        """Return the same duty, ended in this way on this day."""
        return DutyCourse(self.duty, self.opened_on, self.entered_at, ending, day)


def still_open(courses: Iterable[DutyCourse]) -> list[Duty]:
    """Return the duties that have not ended."""
    return [course.duty for course in courses if course.ending is None]


def most_pressing_first(duties: Iterable[Duty]) -> tuple[Duty, ...]:
    """Sort duties by kind, then by date, and then with the right eye first."""

    def order(duty: Duty) -> tuple[int, date, bool]:
        return list(What).index(duty.what), duty.by, duty.eye is Laterality.LEFT

    return tuple(sorted(duties, key=order))


def earliest_of_each(duties: Iterable[Duty]) -> list[Owed]:
    """Return the first duty of each kind for each eye. The duties must be sorted by `most_pressing_first`."""
    earliest: dict[tuple[What, Laterality | None], Owed] = {}
    for duty in duties:
        earliest.setdefault((duty.what, duty.eye), duty.owed)
    return list(earliest.values())
