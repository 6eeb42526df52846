"""The birth data in a message's OBX segments."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import hl7

from rop_worker.pipeline.receive.adt.fields import said, value
from rop_worker.records.birth.measured import (
    AT_BIRTH_CODES,
    GESTATION_CODES,
    WEIGHT_CODES,
    Measured,
    gestation_measured,
    is_unit_guessed,
    weight_measured,
)

_COMPARATORS = ("", "=", "<", ">", "<=", ">=", "<>")
_WITHDRAWN = ("D", "W", "X")  # Result statuses, of table 0085.
_LONGEST_VALUE = 40
# Words such as "term", and limits such as ">37", come with healthy newborns too.
_NUMBER_OR_UPPER_LIMIT = re.compile(r"[<=]*[\d.,]*[1-9]")
_TERM_WEEKS = re.compile(r"(3[7-9]|4[0-4])\b")


@dataclass(frozen=True, repr=False)
class BirthData:
    """What the observations give. A value that is implausible is left out, and the rest of the message still holds."""

    gestation_days: int | None
    weight_grams: int | None
    may_be_todays_gestation: bool
    is_weight_unit_guessed: bool
    has_unread_value: bool


def birth_data_in(observations: Sequence[hl7.Segment]) -> BirthData:
    """Read the gestation and the birth weight."""
    gestations = _measured(observations, GESTATION_CODES)
    weights = _measured(observations, WEIGHT_CODES)
    days = _best(gestation_measured, gestations, GESTATION_CODES)
    at_birth = [each for each in gestations if each.code in AT_BIRTH_CODES]
    grams = _best(weight_measured, weights, WEIGHT_CODES)
    unread = []
    if days is None:
        unread += [each for each in gestations if not _TERM_WEEKS.match(each.text)]
    if grams is None:
        unread += weights
    return BirthData(
        gestation_days=days,
        weight_grams=grams,
        may_be_todays_gestation=_best(gestation_measured, at_birth, GESTATION_CODES) is None,
        is_weight_unit_guessed=any(map(is_unit_guessed, weights)),
        has_unread_value=any(_NUMBER_OR_UPPER_LIMIT.match(each.text) for each in unread),
    )


def _best(
    read: Callable[[Measured, Sequence[Measured]], int], found: Sequence[Measured], codes: Sequence[str]
) -> int | None:
    """The value under the best code that can be read. Of two under one code, the later counts."""
    latest_first = found[::-1]
    for each in sorted(latest_first, key=lambda each: codes.index(each.code)):
        with suppress(ValueError):
            return read(each, found)
    return None


def _measured(observations: Sequence[hl7.Segment], codes: Sequence[str]) -> list[Measured]:
    """The last observations that have one of these codes and a value, and are not withdrawn."""
    found = []
    for each in observations:
        code = next((code for code in (value(each, 3), value(each, 3, 4)) if code in codes), None)
        text = _text(each)[:_LONGEST_VALUE]
        if code and said(text) and value(each, 11).upper() not in _WITHDRAWN:
            found.append(Measured(code, text, said(value(each, 6)) or value(each, 6, 2)))
    return found[-20:]


def _text(observation: hl7.Segment) -> str:
    """OBX-5. A structured numeric, such as `^26^+^3` or `<^1500`, is read as its components in a row."""
    components = [value(observation, 5, component) for component in (1, 2, 3, 4)]
    if components[0] in _COMPARATORS or value(observation, 2) == "CQ":
        return "".join(components).removeprefix("=")
    if value(observation, 2) == "SN":  # Its comparator has been left out.
        return "".join(components)
    return components[0]
