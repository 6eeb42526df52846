"""The birth data in a message's OBX segments."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date

import hl7

from rop_worker.pipeline.hl7_fields import value
from rop_worker.pipeline.receive.adt.fields import said
from rop_worker.pipeline.receive.adt.times import past_day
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
_MOST_OBSERVATIONS = 20
# Words such as "term", and limits such as ">37", come with healthy newborns too.
_NUMBER_OR_UPPER_LIMIT = re.compile(r"[<=]*[\d.,]*[1-9]")
_TERM_WEEKS = re.compile(r"(3[7-9]|4[0-4])\b")


@dataclass(frozen=True, repr=False)
class BirthData:
    """What the observations give. A value that is implausible is left out, and the rest of the message still holds."""

    gestation_days: int | None
    weight_grams: int | None
    gestation_day: date | None  # The day whose gestational age it may be. None if its code says that it is at birth.
    is_weight_unit_guessed: bool
    has_unread_value: bool


@dataclass(frozen=True, repr=False)
class _Observation:
    """One OBX segment."""

    measured: Measured
    day: date | None  # From OBX-14, the time of the observation.


def birth_data_in(segments: Sequence[hl7.Segment], event_day: date) -> BirthData:
    """Read the gestation and the birth weight from a patient's OBX segments. One with no time is of `event_day`."""
    gestations = _observations(segments, GESTATION_CODES)
    weights = _observations(segments, WEIGHT_CODES)
    days = None
    gestation_day = None
    best_gestation = _best(gestation_measured, gestations, GESTATION_CODES)
    if best_gestation:
        observation, days = best_gestation
        if observation.measured.code not in AT_BIRTH_CODES:
            gestation_day = observation.day or event_day
    grams = None
    best_weight = _best(weight_measured, weights, WEIGHT_CODES)
    if best_weight:
        _, grams = best_weight
    unread = []
    if days is None:
        unread += [each for each in gestations if not _TERM_WEEKS.match(each.measured.text)]
    if grams is None:
        unread += weights
    return BirthData(
        gestation_days=days,
        weight_grams=grams,
        gestation_day=gestation_day,
        is_weight_unit_guessed=any(is_unit_guessed(each.measured) for each in weights),
        has_unread_value=any(_NUMBER_OR_UPPER_LIMIT.match(each.measured.text) for each in unread),
    )


def _best(
    read: Callable[[Measured, Sequence[Measured]], int], observations: Sequence[_Observation], codes: Sequence[str]
) -> tuple[_Observation, int] | None:
    """Return the readable observation with the best code, and its value. Of two under one code, the later counts."""
    all_values = [each.measured for each in observations]
    latest_first = reversed(observations)
    for observation in sorted(latest_first, key=lambda each: codes.index(each.measured.code)):
        with suppress(ValueError):
            return observation, read(observation.measured, all_values)
    return None


def _observations(segments: Sequence[hl7.Segment], codes: Sequence[str]) -> list[_Observation]:
    """Return the last observations that have one of these codes and a value, and are not withdrawn."""
    found = []
    for segment in segments:
        code = value(segment, 3)
        if code not in codes:
            code = value(segment, 3, 4)  # The alternate identifier.
        text = _text(segment)[:_LONGEST_VALUE]
        is_withdrawn = value(segment, 11).upper() in _WITHDRAWN
        if code in codes and said(text) and not is_withdrawn:
            unit = said(value(segment, 6)) or value(segment, 6, 2)
            found.append(_Observation(Measured(code, text, unit), past_day(value(segment, 14))))
    return found[-_MOST_OBSERVATIONS:]


def _text(observation: hl7.Segment) -> str:
    """Return OBX-5. A structured numeric, such as `^26^+^3` or `<^1500`, is read as its components in a row."""
    components = [value(observation, 5, component) for component in (1, 2, 3, 4)]
    if components[0] in _COMPARATORS or value(observation, 2) == "CQ":
        return "".join(components).removeprefix("=")
    if value(observation, 2) == "SN":  # Its comparator has been left out.
        return "".join(components)
    return components[0]
