"""Which day a photograph counts for, however it came.

Old photographs that counted as today's would end an exam that the infant is still owed.
"""

from dataclasses import dataclass
from datetime import date, datetime, timedelta
from enum import StrEnum

from rop_worker.config.settings import Settings
from rop_worker.ledger import Infant, now
from rop_worker.records.exams.grouping import ONE_SITTING
from rop_worker.records.patients.details import OLDEST_INFANT
from rop_worker.text.errors import UserError

_BETWEEN_CLOCKS = timedelta(days=1)  # A camera and a computer may keep different time zones.


class DatedBy(StrEnum):
    """Where a photograph's day came from."""

    PERSON = "given"
    CAMERA = "exif"
    FILE = "file"  # Its modified time, which some ways of copying set to the time of the copy.
    ARRIVAL = "arrival"


class UnknownDayError(UserError):
    """A person must give a photograph's day. The message says why, and names no patient."""


@dataclass(frozen=True)
class PhotographDay:
    """The day that a photograph counts for."""

    day: date
    dated_by: DatedBy
    is_present_visit: bool = False  # It was taken today or just before midnight, and nobody has stated its day.

    @property
    def on(self) -> date | None:
        """Its day, or None for the present visit, which may go on past midnight."""
        return None if self.is_present_visit else self.day

    @property
    def may_be_too_late(self) -> bool:
        """Whether this may only be the day on which the photograph was copied or sent."""
        return self.dated_by in (DatedBy.FILE, DatedBy.ARRIVAL)


def day_of_file(
    settings: Settings, infant: Infant, in_exif: datetime | None, modified: datetime | None
) -> PhotographDay:
    """Apply `day_of_photograph` in the unit's time zone. `modified` has a zone, and `in_exif` has none."""
    present = settings.local_time(now(), infant.unit).replace(tzinfo=None)
    if modified:
        modified = settings.local_time(modified, infant.unit).replace(tzinfo=None)
    return day_of_photograph(in_exif, modified, infant.born, present)


def day_of_photograph(
    in_exif: datetime | None, modified: datetime | None, born: date | None, present: datetime
) -> PhotographDay:
    """Believe the camera's clock where it is possible, and otherwise the file's modified time.

    Raises UnknownDayError if the photograph has a date, but no possible one. All times are local.
    """
    if in_exif is None and modified is None:
        return PhotographDay(present.date(), DatedBy.ARRIVAL, is_present_visit=True)
    if modified and born and present.date() - OLDEST_INFANT <= modified.date() < born:
        raise UnknownDayError(f"it is dated {modified.date()}, before this infant's birth, so it may be another's")
    by_camera = _if_possible(in_exif, born, present)
    by_file = _if_possible(modified, born, present)
    if by_camera and by_file and by_file < by_camera - _BETWEEN_CLOCKS:
        by_camera = None  # No file is saved before its photograph is taken, so the camera's clock is fast.
    taken = by_camera or by_file
    if taken is None:
        raise UnknownDayError(f"it is dated {in_exif or modified:%Y-%m-%d}, which is impossible, so a clock is wrong")
    dated_by = DatedBy.CAMERA if by_camera else DatedBy.FILE
    if taken.date() == present.date() or present - taken < ONE_SITTING:
        return PhotographDay(present.date(), dated_by, is_present_visit=True)
    return PhotographDay(taken.date(), dated_by)


def why_impossible(day: date, born: date | None, today: date) -> str | None:
    """Say why an infant cannot have been photographed on a day, as in "in the future"."""
    if day > today:
        return "in the future"
    if born and day < born:
        return "before the infant's birth"
    if day < today - OLDEST_INFANT:
        return "over two years ago; check its year"
    return None


def _if_possible(taken: datetime | None, born: date | None, present: datetime) -> datetime | None:
    """Return the time if the infant can have been photographed then, and otherwise None.

    A clock that is a little fast shows tomorrow just before midnight, so such a time counts as the present.
    """
    if taken is None or why_impossible(taken.date(), born, present.date()) is None:
        return taken
    if present < taken < present + ONE_SITTING:
        return present
    return None
