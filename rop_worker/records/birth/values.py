"""Birth data as people write it. An error says what is wrong and never quotes the value."""

import re

from rop_clinical import Age

_WEEKS = range(20, 45)
_GRAMS = range(200, 7001)
_WEEK = r"(?:weeks?|wks?|w)\b\.?|w(?=\d)"
_DAY = r"(?:days?|d)\b\.?"
# Its two groups are the weeks and the days of "26", "26+3", "26w3d", "26 3/7 weeks" or "26 weeks and 3 days".
_GESTATION = rf"(\d\d)(?:\s*(?:{_WEEK}))?(?:\s*(?:\+|,|and)?\s*(?<!\d)(\d)(?:\s*(?:/\s*7|{_DAY}))?)?(?:\s*(?:{_WEEK}))?"
UNITS = {
    **dict.fromkeys(("g", "gm", "gms", "gr", "gram", "grams", "gramme", "grammes"), "g"),
    **dict.fromkeys(("kg", "kgs", "kilogram", "kilograms"), "kg"),
    **dict.fromkeys(("lb", "lbs", "pounds", "oz", "ounces"), "lb"),
}


def read_gestation(text: str) -> Age:
    """Read a gestational age that is written as weeks+days. Raises ValueError."""
    text = re.sub(r"[.,]0+$", "", text.strip().casefold())
    if re.fullmatch(r"\d+[.,]\d+", text):
        raise ValueError("the gestational age is a decimal, which may mean days or a fraction; write weeks+days")
    match = re.fullmatch(_GESTATION, text)
    if not match or int(match[2] or 0) > 6:
        raise ValueError("the gestational age is not written as weeks+days")
    return gestation_of(int(match[1]) * 7 + int(match[2] or 0))


def is_plausible_gestation(days: int) -> bool:
    """Whether an infant can be born alive after so many days."""
    return days // 7 in _WEEKS


def gestation_of(days: int) -> Age:
    """Return a gestational age from its days. Raises ValueError if it is implausible."""
    if not is_plausible_gestation(days):
        raise ValueError(f"the gestational age is not between {_WEEKS[0]} and {_WEEKS[-1]} weeks")
    return Age(days)


def read_weight(text: str, unit: str | None) -> int:
    """Read a birth weight, and return it in grams. `unit` applies unless the text has its own. Raises ValueError."""
    match = re.fullmatch(r"([\d.,'’]*\d)([a-z]*)", "".join(text.casefold().split()))  # noqa: RUF001
    if not match or (match[2] and match[2] not in UNITS):
        raise ValueError("the birth weight is not a number of grams or kilograms")
    number, written_unit = match.groups()
    unit = UNITS.get(written_unit, unit)
    if unit == "lb":
        raise ValueError("the birth weight is not in grams or kilograms")
    if not unit:  # Only in a number such as 1,250.5 does the comma surely separate thousands.
        number = re.sub(r"^(\d),(?=\d{3}\.)", r"\1", number)
    elif unit != "kg":  # No infant weighs 1.250 g, so any mark there separates thousands.
        number = re.sub(r"^(\d)\D(?=\d{3}(\D|$))", r"\1", number)
    if not re.fullmatch(r"\d{0,9}([.,]\d+)?", number):
        raise ValueError("the birth weight is not a number of grams or kilograms")
    grams = float(number.replace(",", "."))
    if unit == "kg":
        grams *= 1000
    if not unit:
        return weight_of(grams, "name its unit, g or kg")
    return weight_of(grams)


def weight_of(grams: float, hint: str = "check its unit") -> int:
    """Return a birth weight in whole grams. Raises ValueError, with the hint, if it is implausible."""
    if round(grams) not in _GRAMS:
        raise ValueError(f"the birth weight is not between {_GRAMS[0]} and {_GRAMS[-1]} g; {hint}")
    return round(grams)
