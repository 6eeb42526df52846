"""Whether a worklist entry matches a query, by the rules of PS3.4, sections C.2.2.2 and K.2.2."""

import fnmatch
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial

from pydicom import DataElement, Dataset
from pydicom.tag import BaseTag

from dicom_node.errors import CannotUnderstandError
from dicom_node.objects.dataset import text

Entry = Mapping[str, "str | Sequence[Entry] | None"]
"""A worklist item, or an item of one of its sequences, by DICOM keyword.

An empty value is unknown, and fails to match any key that has a value. An attribute that is None or absent is not
matched on at all.
"""

START_DATE = "ScheduledProcedureStepStartDate"
START_TIME = "ScheduledProcedureStepStartTime"
_LONGEST_KEY = 1_024
_NOT_KEYS = ("SpecificCharacterSet", "QueryRetrieveLevel", "TimezoneOffsetFromUTC")
_TIME = re.compile(r"([01]\d|2[0-3])([0-5]\d(([0-5]\d|60)(\.\d{1,6})?)?)?", re.ASCII)
_FIRST_MOMENT = "000000.000000"
_LAST_MOMENT = "235959.999999"
_NAME_COMPONENTS = 5


@dataclass(frozen=True, repr=False)
class Key:
    """One attribute of a query."""

    tag: BaseTag
    keyword: str
    vr: str
    value: str = ""
    test: Callable[[str], bool] | None = None  # None for universal matching, and for a sequence.
    item: "Query | None" = None  # The keys inside a sequence. None if it is asked for whole.

    @property
    def is_universal(self) -> bool:
        """Whether the key only asks for the attribute to be returned."""
        if self.item:
            return self.item.is_universal
        return self.test is None


class Query:
    """The keys of a C-FIND identifier, or of an item inside it. Raises CannotUnderstandError for an illegal key."""

    def __init__(self, identifier: Dataset) -> None:
        elements = [element for element in identifier if _is_key(element)]
        self.keys = {element.keyword: _read_key(identifier, element) for element in elements}
        self._matching_keys = [key for key in self.keys.values() if not key.is_universal]
        self._period = self._read_period()

    @property
    def is_universal(self) -> bool:
        """Whether every entry matches."""
        return not self._matching_keys

    def within(self, keyword: str) -> "Query":
        """Return the keys inside a sequence. There are none if the query lacks the sequence."""
        key = self.keys.get(keyword)
        if key and key.item:
            return key.item
        return Query(Dataset())

    def earliest_time(self) -> str:
        """Return the first start time that the query asks for, as HHMMSS with any fraction."""
        key = self.keys.get(START_TIME)
        if key is None or key.vr != "TM" or key.is_universal:
            return "000000"
        first, _ = _time_range(key.value)
        return first.removesuffix(".000000")

    def matches(self, entry: Entry) -> bool:
        """Say whether an entry satisfies every key that it is matched on."""
        keys = self._matching_keys
        day = entry.get(START_DATE)
        time = entry.get(START_TIME)
        if self._period and day and time:
            first, last = self._period
            if not first <= f"{day}{_time(str(time), _FIRST_MOMENT)}" <= last:
                return False
            keys = [key for key in keys if key.keyword not in (START_DATE, START_TIME)]
        return all(_key_matches(key, entry.get(key.keyword)) for key in keys)

    def has_ignored_key(self, entry: Entry) -> bool:
        """Say whether the query gives a value for an attribute that the entry is not matched on."""
        for key in self._matching_keys:
            held = entry.get(key.keyword)
            if held is None:
                return True
            if key.item and not isinstance(held, str) and any(map(key.item.has_ignored_key, held)):
                return True
        return False

    def _read_period(self) -> tuple[str, str] | None:
        """Return the first and last moment, if the query has a range of start dates and one of start times.

        The two make one period, and not the same hours of each day.
        """
        days = self.keys.get(START_DATE)
        times = self.keys.get(START_TIME)
        if days is None or times is None or (days.vr, times.vr) != ("DA", "TM"):
            return None
        if "-" not in days.value or "-" not in times.value:
            return None
        first_day, last_day = _date_range(days.value)
        first_time, last_time = _time_range(times.value)
        return first_day + first_time, last_day + last_time


def _is_key(element: DataElement) -> bool:
    """Whether an attribute is a key. Private attributes and group lengths have no keyword, and are none."""
    return bool(element.keyword) and element.keyword not in _NOT_KEYS and element.tag.group > 2


def _read_key(identifier: Dataset, element: DataElement) -> Key:
    key = partial(Key, element.tag, element.keyword, element.VR)
    if element.VR == "SQ":
        if len(element.value) > 1:
            raise CannotUnderstandError(f"{element.keyword} has several items")
        item = Query(next(iter(element.value), Dataset()))
        if not item.keys:
            return key()
        return key(item=item)
    value = unicodedata.normalize("NFC", text(identifier, element.keyword))
    if len(value) > _LONGEST_KEY:
        raise CannotUnderstandError(f"{element.keyword} is too long")
    matching_anything = "*^= " if element.VR == "PN" else "*"
    if not value.strip(matching_anything):
        return key()
    try:
        return key(value, _test_for(element.VR, value))
    except ValueError:
        raise CannotUnderstandError(f"{element.keyword} is malformed") from None


def _key_matches(key: Key, held: str | Sequence[Entry] | None) -> bool:
    if held is None:
        return True
    if isinstance(held, str):
        return bool(held and key.test and key.test(unicodedata.normalize("NFC", held)))
    return key.item is not None and any(map(key.item.matches, held))


def _test_for(vr: str, value: str) -> Callable[[str], bool]:
    """Return the test of an entry's value against a key's. Raises ValueError."""
    if vr == "DA":
        first_day, last_day = _date_range(value)
        return lambda held: first_day <= held <= last_day
    if vr == "TM":
        first_time, last_time = _time_range(value)
        return lambda held: first_time <= _time(held, _FIRST_MOMENT) <= last_time
    if vr == "PN":
        groups = [_wild_card(group.rstrip("^ ") or "*") for group in value.lower().rstrip("=").split("=")]
        return partial(_name_matches, groups)
    if vr == "UI":
        return set(value.split("\\")).__contains__
    # The standard has lists only of UIDs, but some devices list the modalities or stations that they want.
    alternatives = value.split("\\") if vr in ("CS", "AE") else [value]
    patterns = [_wild_card(alternative.strip()) for alternative in alternatives]
    return lambda held: any(pattern.match(held) for pattern in patterns)


def _wild_card(value: str) -> re.Pattern[str]:
    """Compile a key in which only * and ? are special. fnmatch's patterns stay quick with any number of stars."""
    return re.compile(fnmatch.translate(value.replace("[", "[[]")))


def _name_matches(patterns: Sequence[re.Pattern[str]], name: str) -> bool:
    """Whether a person's name matches a key.

    A key in one script may match any of a name's scripts. A key in several must match each in its place.
    """
    groups = name.lower().split("=")
    if len(patterns) == 1:
        return any(_group_matches(patterns[0], group) for group in groups)
    groups += [""] * len(patterns)
    return all(map(_group_matches, patterns, groups))


def _group_matches(pattern: re.Pattern[str], group: str) -> bool:
    """Whether one script of a name matches.

    Empty components at its end may be written or left out, so "Smith^*" finds "Smith".
    """
    bare = group.rstrip("^ ")
    if pattern.match(bare):
        return True
    most_carets = min(pattern.pattern.count("^"), _NAME_COMPONENTS - 1) - bare.count("^")
    return any(pattern.match(bare + "^" * carets) for carets in range(1, most_carets + 1))


def _ends(value: str) -> tuple[str, str]:
    """Return the two ends of a range. A single value is both."""
    first, dash, last = value.partition("-")
    if not dash:
        last = first
    return first.strip(), last.strip()


def _date_range(value: str) -> tuple[str, str]:
    first, last = _ends(value.replace(".", ""))  # Older devices write 2026.02.19.
    for day in filter(None, (first, last)):
        if not re.fullmatch(r"\d{8}", day, re.ASCII):
            raise ValueError
        date.fromisoformat(day)
    return first or "00000000", last or "99999999"


def _time_range(value: str) -> tuple[str, str]:
    first, last = _ends(value.replace(":", ""))  # Older devices write 09:30.
    if not all(_TIME.fullmatch(time) for time in (first, last) if time):
        raise ValueError
    return _time(first, _FIRST_MOMENT), _time(last, _LAST_MOMENT)


def _time(written: str, rest: str) -> str:
    """Complete a time, such as 0930, with the digits that it leaves out."""
    return written + rest[len(written) :]
