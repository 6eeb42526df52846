"""A message's times and dates, some of which only stand for "unknown"."""

import re
from contextlib import suppress
from datetime import date, datetime, timedelta, tzinfo

from rop_worker.ledger import now
from rop_worker.pipeline.receive.adt.fields import Fault, Rejected, said

_CLOCK_ERROR = timedelta(days=1)  # A time further ahead would make every later message seem late.
_TIME = re.compile(r"(\d{8})(\d{0,6}(?:\.\d{1,9})?)([+-]\d\d:?\d\d|Z)?")
_REAL_YEARS = range(1902, 2099)  # Systems write an unknown date as 0001, 1840, 1899, 1900, 1901, 2099 or 9999.
_UNIX_EPOCH = "19700101"
_UNKNOWN = ("U", "UNK", "UNKNOWN", "NULL")


def time_of_event(recorded: str, sent: str, zone: tzinfo | None) -> datetime:
    """Return EVN-2 if it is a usable time, and otherwise MSH-7. An offset in MSH-7 is the default for both."""
    sent_at = _instant(sent, zone)
    has_offset = re.search(r"[+\-Z]", sent) is not None
    if sent_at and has_offset:
        zone = sent_at.tzinfo
    recorded_at = _instant(recorded, zone)
    # Midnight would put the event before all others of its day.
    is_only_the_day = re.fullmatch(rf"{re.escape(sent[:8])}([+-].*)?", recorded) is not None
    if recorded_at and not (sent_at and is_only_the_day) and recorded_at <= now() + _CLOCK_ERROR:
        return recorded_at.astimezone()
    if sent_at:
        return min(sent_at, now() + _CLOCK_ERROR).astimezone()
    if not _is_placeholder(sent):
        raise Rejected(Fault.DATA, "neither EVN-2 nor MSH-7 is a time, as YYYYMMDDHHMMSS")
    return now()


def birth_date(written: str) -> date | None:
    """Return PID-7's date. It is None for a placeholder, and for a year alone, which is all that some adults have."""
    if _is_placeholder(written) or re.fullmatch(r"\d{4}(\d\d(00)?)?", written):
        return None
    born = past_day(written)
    if born is None:
        raise Rejected(Fault.DATA, "PID-7 is not a past date, as YYYYMMDD")
    return born


def end_of_birth_year(written: str) -> date | None:
    """Return the last day of the year in PID-7."""
    if _is_placeholder(written) or not re.match(r"[0-9]{4}", written):
        return None
    return date(int(written[:4]), 12, 31)


def past_day(written: str) -> date | None:
    """Return the day that a field gives, unless it is faulty, a placeholder or still to come."""
    with suppress(ValueError):
        day = date.fromisoformat(written[:8])
        if day <= date.today() + _CLOCK_ERROR and not _is_placeholder(written):
            return day
    return None


def _is_placeholder(written: str) -> bool:
    if not said(written) or written.upper() in _UNKNOWN or written.startswith(_UNIX_EPOCH):
        return True
    if re.match(r"(0[1-9]|[12]\d|3[01]){2}20\d\d", written):  # A date with its year last is a fault.
        return False
    year = re.match(r"[0-9]{4}|0+$", written)
    return year is not None and int(year[0]) not in _REAL_YEARS


def _instant(written: str, zone: tzinfo | None) -> datetime | None:
    parts = _TIME.fullmatch(written)
    if parts and not _is_placeholder(written):
        with suppress(ValueError, OverflowError):
            day, time, offset = parts.groups(default="")
            at = datetime.fromisoformat(f"{day}T{time or '00'}{offset}")
            if at.tzinfo:
                return at
            return at.replace(tzinfo=zone).astimezone()
    return None
