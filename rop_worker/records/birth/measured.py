"""Birth data as systems send them: a code, a value and a unit. Each reader raises ValueError for what it cannot use."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from rop_worker.records.birth.values import UNITS, gestation_of, read_gestation, read_weight, weight_of

# LOINC, in DICOM headers and HL7 messages alike. Of several in one message, the first here counts.
GESTATION_CODES = (
    "76516-4",  # Gestational age at birth
    "57714-8",  # Obstetric estimation of gestational age
    "11884-4",  # Gestational age, estimated
    "49051-6",  # Gestational age in weeks
    "49052-4",  # Gestational age in days
    "18185-9",  # Gestational age
    "11885-1",  # Gestational age, estimated from the last menstrual period
)
AT_BIRTH_CODES = ("76516-4", "57714-8")  # Under the others, a system may send the age as it is today.
WEIGHT_CODES = ("8339-4", "56056-5", "364589006")  # The last is SNOMED CT's.

_UNIT_OF_CODE = {"49051-6": "wk", "57714-8": "wk", "49052-4": "d"}
_WEEKS = ("wk", "wks", "w", "week", "weeks")
_DAYS = ("d", "day", "days")
_POUNDS = ("[lb_av]", "lb_av", "lb", "lbs", "pound", "pounds", "#")
_OUNCES = ("[oz_av]", "oz_av", "oz", "ozs", "ounce", "ounces")
_GRAMS_IN_AN_OUNCE = 28.349523125
_NUMBER = r"[0-9]*[.,]?[0-9]+"
_POUNDS_AND_OUNCES = re.compile(
    rf"(?:({_NUMBER})(?:{'|'.join(map(re.escape, _POUNDS))})[.,]?)?"
    rf"(?:({_NUMBER})(?:{'|'.join(map(re.escape, _OUNCES))})\.?)?"
)


@dataclass(frozen=True, repr=False)
class Measured:
    """One coded value. Its unit may be missing, or be part of its text."""

    code: str
    text: str
    unit: str


def gestation_measured(measured: Measured, beside: Sequence[Measured] = ()) -> int:
    """Return a gestational age in days. The days beyond whole weeks may be another of the values `beside` it."""
    unit = _unit_of_gestation(measured)
    text = measured.text.removesuffix("/40")  # As in "27/40", which is 27 weeks.
    in_days = re.fullmatch(r"([0-9]{3})(?:\.0+)? ?(?:d|days)?", text.casefold())
    if in_days:
        return gestation_of(int(in_days[1])).days
    if unit in _DAYS:
        raise ValueError("the gestational age is not a number of days")
    if unit in _WEEKS and re.fullmatch(r"[0-9]{2}[.,]0*[1-9][0-9]*", text):  # With this unit, a decimal is a fraction.
        return gestation_of(round(_number(text) * 7)).days
    days = read_gestation(text).days
    extra = [each.text for each in beside if _unit_of_gestation(each) in _DAYS]
    extra = [text for text in extra if re.fullmatch(r"0?[0-6](\.0+)?", text)]
    if extra and days % 7 == 0:
        days += round(float(extra[-1]))
    return days


def weight_measured(measured: Measured, beside: Sequence[Measured] = ()) -> int:
    """Return a birth weight in grams.

    Pounds and ounces may be two of the values `beside` it. With no unit, a small number is taken for kilograms.
    """
    if is_unit_guessed(measured):
        return read_weight(measured.text, "kg")
    text = _with_unit(measured)
    imperial = _POUNDS_AND_OUNCES.fullmatch(text)
    if not imperial:
        return read_weight(text, UNITS.get(measured.unit.casefold(), "g"))
    pounds, ounces = imperial.groups()
    for other in beside:
        part = _POUNDS_AND_OUNCES.fullmatch(_with_unit(other))
        if part is None:
            continue
        other_pounds, other_ounces = part.groups()
        if not ounces and not other_pounds and _number(other_ounces) < 16:
            ounces = other_ounces
        elif not pounds and not other_ounces and _number(ounces) < 16:
            pounds = other_pounds
    return weight_of((_number(pounds) * 16 + _number(ounces)) * _GRAMS_IN_AN_OUNCE)


def is_unit_guessed(weight: Measured) -> bool:
    """Whether a weight has no unit and is too small for grams. It is taken for kilograms, but might be pounds."""
    return not weight.unit and re.fullmatch(r"[0-9]?([.,][0-9]+)?", weight.text) is not None


def _unit_of_gestation(measured: Measured) -> str:
    return measured.unit.casefold() or _UNIT_OF_CODE.get(measured.code, "")


def _with_unit(measured: Measured) -> str:
    """Return the text without spaces, and with its unit unless it ends in one."""
    text = measured.text
    if text[-1:].isdecimal():
        text += measured.unit
    return "".join(text.casefold().split())


def _number(text: str | None) -> float:
    return float((text or "0").replace(",", "."))
