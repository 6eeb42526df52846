"""The audit measures: which cases each counts, and what it calls a success, a failure or neither.

A case is one visit or treatment that an infant was owed. Its standing is where it stands today, such as "late".
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from rop_clinical.record import LOST_AFTER, What


class Standing(StrEnum):
    """Where a case, an exam or an infant stands today."""

    ON_TIME = "on time"
    LATE = "late"
    OVERDUE = "overdue"  # Also if it ended undone when it was overdue.
    LOST = "lost"
    NOT_DUE = "not due"
    DEFERRED = "deferred"  # It is not done, and its new date has not passed.
    DONE_AS_DEFERRED = "done as deferred"
    EXCUSED = "excused"
    UNKNOWN = "unknown"


class Counts(StrEnum):
    """How a line of a measure counts. The denominator is what is met and what has failed."""

    FAILED = "failed"
    MET = "met"
    APART = "apart"


@dataclass(frozen=True)
class MeasureLine:
    """One line of a measure."""

    label: str
    counts: Counts
    standings: tuple[Standing, ...]


@dataclass(frozen=True)
class Measure:
    """A share that a programme reports."""

    key: str  # In its list's address.
    title: str
    counted: str  # What its denominator is made of.
    kinds: tuple[What, ...]  # Of the cases that it counts.
    lines: tuple[MeasureLine, ...]
    reports: Counts = Counts.MET  # Which lines make its numerator.
    undone: Standing = Standing.OVERDUE  # What it counts of the backlog.

    @property
    def backlog_label(self) -> str:
        """What its backlog is called."""
        return self.line_of(self.undone).label

    def line_of(self, standing: str) -> MeasureLine:
        """Return the line that holds a standing."""
        return next(line for line in self.lines if standing in line.standings)


@dataclass(frozen=True)
class Tally:
    """A measure, with how many there are of each standing."""

    measure: Measure
    by_standing: Mapping[Standing, int]
    backlog: int  # How many are still undone from before the period.

    def of(self, line: MeasureLine) -> int:
        """Return how many are on a line."""
        return sum(self.by_standing.get(standing, 0) for standing in line.standings)

    @property
    def apart(self) -> list[MeasureLine]:
        """The lines that hold any, and are in neither the numerator nor the denominator."""
        return [line for line in self.measure.lines if line.counts is Counts.APART and self.of(line)]

    @property
    def numerator(self) -> int:
        """How many the measure reports."""
        return sum(self.of(line) for line in self.measure.lines if line.counts is self.measure.reports)

    @property
    def denominator(self) -> int:
        """How many have succeeded or failed."""
        return sum(self.of(line) for line in self.measure.lines if line.counts is not Counts.APART)


def _line(label: str, counts: Counts, *standings: Standing) -> MeasureLine:
    return MeasureLine(label, counts, standings)


_NOT_SEEN = _line("Not yet seen", Counts.FAILED, Standing.OVERDUE)
_LATE = _line("Late", Counts.FAILED, Standing.LATE)
_NOT_DUE = _line("Not yet due", Counts.APART, Standing.NOT_DUE)
_DEFERRED = _line("Deferred", Counts.APART, Standing.DEFERRED, Standing.DONE_AS_DEFERRED)
_EXCUSED = _line("Ended before its date", Counts.APART, Standing.EXCUSED)
_UNKNOWN = _line("Seen, timing unknown", Counts.APART, Standing.UNKNOWN)

SCREENED = Measure(
    "screened",
    "Eligible infants screened",
    "Enrolled infants whose first exam fell due.",
    (What.FIRST_EXAM,),
    (
        _line("Screened", Counts.MET, Standing.ON_TIME, Standing.LATE, Standing.DONE_AS_DEFERRED, Standing.UNKNOWN),
        _NOT_SEEN,
        _line("Deferred", Counts.APART, Standing.DEFERRED),
        _NOT_DUE,
        _EXCUSED,
    ),
)
FIRST_EXAM = Measure(
    "first-exam",
    "First exam on time",
    "First exams that fell due, by the guideline's date.",
    (What.FIRST_EXAM,),
    (_line("On time", Counts.MET, Standing.ON_TIME), _LATE, _NOT_SEEN, _DEFERRED, _NOT_DUE, _EXCUSED, _UNKNOWN),
)
READ = Measure(
    "read",
    "Read within 24 hours",
    "Exams, from the first image to the first signing.",
    (),
    (
        _line("Within 24 h", Counts.MET, Standing.ON_TIME),
        _line("Over 24 h", Counts.FAILED, Standing.LATE),
        _line("Unsigned after 24 h", Counts.FAILED, Standing.OVERDUE),
        _line("Not yet 24 h old", Counts.APART, Standing.NOT_DUE),
        _line("Not read here", Counts.APART, Standing.UNKNOWN),
    ),
)
TREATED = Measure(
    "treated",
    "Treated within 72 hours",
    "Decisions to treat. The deadline is the third day after the exam, or the second for aggressive ROP.",
    (What.TREATMENT,),
    (
        _line("On time", Counts.MET, Standing.ON_TIME),
        _LATE,
        _line("Not treated", Counts.FAILED, Standing.OVERDUE),
        _NOT_DUE,
        _EXCUSED,
    ),
)
FOLLOW_UP = Measure(
    "follow-up",
    "Follow-up",
    "Visits that fell due: first and later exams, checks and bedside examinations.",
    (What.FIRST_EXAM, What.EXAM, What.CHECK, What.BEDSIDE),
    (_line("Kept", Counts.MET, Standing.ON_TIME), _LATE, _NOT_SEEN, _DEFERRED, _NOT_DUE, _EXCUSED, _UNKNOWN),
)
LOST = Measure(
    "lost",
    "Lost to follow-up",
    f"Infants with a visit or a treatment that fell due. One is lost when {LOST_AFTER.days} days overdue.",
    tuple(What),
    (
        _line("Lost", Counts.FAILED, Standing.LOST),
        _line("Overdue, not lost", Counts.MET, Standing.OVERDUE),
        _line("Seen", Counts.MET, Standing.ON_TIME),
    ),
    reports=Counts.FAILED,
    undone=Standing.LOST,
)
MEASURES = SCREENED, FIRST_EXAM, READ, TREATED, FOLLOW_UP, LOST
