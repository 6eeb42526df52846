"""Dates as people and spreadsheets write them, and the order of day, month and year in a column of them."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta

OLDEST_LISTED = timedelta(days=365)  # A roster may go back years, and older infants are not enrolled.

_DAY_FIRST = "day first"
_MONTH_FIRST = "month first"
_YEAR_FIRST = "year first"  # With two digits for the year.
_PLAIN = "plain"  # The text leaves no doubt about its order.
_OF_NUMBERS = {
    _PLAIN: ("%Y %m %d",),
    _DAY_FIRST: ("%d %m %Y", "%d %m %y"),
    _MONTH_FIRST: ("%m %d %Y", "%m %d %y"),
    _YEAR_FIRST: ("%y %m %d",),
}
_WITH_MONTH_NAME = {_PLAIN: ("%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y")}
_HINTS = {
    _DAY_FIRST: r"\b(day|dd?|tt|jj|gg)\W?(month|mm?)\W?(year|y+|a+|j+)\b|\bday.first\b",
    _MONTH_FIRST: r"\b(month|mm?)\W?(day|dd?)\W?(year|y+|a+)\b|\bmonth.first\b",
    _YEAR_FIRST: r"\b(year|y+)\W?(month|mm?)\W?(day|dd?)\b|\byear.first\b",
}
# A time of day after the date, as in "T09:30", "at 9h30", "9 pm" or "0930 hrs".
_TIME = r"(?:T|[ ,@]+(?:at )?)\d{1,2}[:h]\d\d.*|[ ,]+\d{1,2}(?:\.\d\d)? ?[ap]m$|(?<=\d\d) (?:\d\d?\.\d\d|\d{4} ?hr?s?)$"
# The words of "Monday 5th of January" that say nothing of the date.
_FILLERS = r"(?<=\d)(st|nd|rd|th)\b|\bof\b|^(mon|tue|wed|thu|fri|sat|sun)[a-z]*"
_EXCEL_EPOCH = date(1899, 12, 30)


@dataclass(frozen=True)
class DateColumn:
    """What the cells of one column mean, when they are read together."""

    dates: Mapping[str, frozenset[date]]  # By the cell's text. Empty where it is no date.
    contradicts_itself: bool
    may_be_half_converted: bool


def read_dates(text: str) -> frozenset[date]:
    """Return every date that the text may mean: 01/02/2026 has two. Raises ValueError."""
    found = _by_order(text)
    if not found:
        raise ValueError("the birth date cannot be read; write it as year-month-day")
    return frozenset(found.values())


def without_order_hint(heading: str) -> str:
    """Return a heading without words such as DD/MM/YYYY."""
    return re.sub("|".join(_HINTS.values()), "", heading, flags=re.IGNORECASE)


def read_date_column(texts: Collection[str], heading: str, today: date) -> DateColumn:
    """Read birth dates in the order that fits all the cells and the heading. Where several do, each reading stays."""
    cells = {text: _by_order(text) for text in set(texts)}
    hinted = {order for order, hint in _HINTS.items() if re.search(hint, heading, re.IGNORECASE)}
    if _YEAR_FIRST not in hinted and not _may_be_year_first(cells.values(), today):
        for readings in cells.values():
            if len(readings) > 1:
                readings.pop(_YEAR_FIRST, None)

    orders = set(_HINTS)
    for readings in cells.values():
        if readings and _PLAIN not in readings:
            orders.intersection_update(readings)
    if hinted and (hinted != {_YEAR_FIRST} or _YEAR_FIRST in orders):  # YYYY-MM-DD says nothing of 05/01/2026.
        orders &= hinted

    dates = {}
    for text, readings in cells.items():
        in_order = [day for order, day in readings.items() if order in orders]
        dates[text] = frozenset(in_order or readings.values())
    return DateColumn(
        dates, contradicts_itself=not orders, may_be_half_converted=_may_be_half_converted(cells.values())
    )


def _may_be_half_converted(cells: Collection[dict[str, date]]) -> bool:
    """Whether a spreadsheet seems to have read some of a column's dates in the wrong order.

    One that expects the other order makes May 11 of 05/11/2026, and leaves 25/11/2026 as text.
    """
    converted = [readings[_PLAIN] for readings in cells if _PLAIN in readings]
    left_as_text = [readings for readings in cells if readings and _PLAIN not in readings]
    if not converted or not left_as_text:
        return False
    fits_both_orders = any(_DAY_FIRST in readings and _MONTH_FIRST in readings for readings in left_as_text)
    return not fits_both_orders and all(day.day <= 12 for day in converted)


def _may_be_year_first(cells: Collection[dict[str, date]], today: date) -> bool:
    """Nearly any 25/12/26 can be read year first. That counts only if it gives as many recent births as the others."""
    recent = dict.fromkeys(_OF_NUMBERS, 0)
    for readings in cells:
        for order, day in readings.items():
            if today - OLDEST_LISTED <= day <= today:
                recent[order] += 1
    return recent[_YEAR_FIRST] >= max(recent[_DAY_FIRST], recent[_MONTH_FIRST], 1)


def _by_order(text: str) -> dict[str, date]:
    """Return each date that a text may mean, by the order of day, month and year that gives it."""
    text = re.sub(_TIME, "", text.strip(), flags=re.IGNORECASE).casefold()
    serial = re.fullmatch(r"([3-7]\d),?(\d{3})([.,]\d+)?", text)  # A spreadsheet's day number.
    if serial:
        return {_PLAIN: _EXCEL_EPOCH + timedelta(days=int(serial[1] + serial[2]))}
    # Put spaces into dates without any, such as 20260105 and 05012026.
    text = re.sub(r"^((?:19|20)\d\d)(0\d|1[012])(\d\d)(t?\d{4}|t?\d{6}|\.0)?$", r"\1 \2 \3", text)
    text = re.sub(r"^(\d\d)(\d\d)((?:19|20)\d\d)$", r"\1 \2 \3", text)
    words = re.findall(r"\d+|[^\W\d]+", re.sub(_FILLERS, " ", text))
    if len(words) != 3:
        return {}
    layouts = _OF_NUMBERS if "".join(words).isdigit() else _WITH_MONTH_NAME
    written = re.sub(r"([^\W\d]{3})[^\W\d]+", r"\1", " ".join(words))  # A month's name is cut to three letters.
    found: dict[str, date] = {}
    for order, its_layouts in layouts.items():
        for layout in its_layouts:
            with suppress(ValueError):
                found.setdefault(order, datetime.strptime(written, layout).date())
    return found
