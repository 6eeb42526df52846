"""Whether a text can be a phone number, be it a guardian's or the one that a letter gives the family."""

import re

FEWEST_DIGITS = 5


def is_phone_number(written: str) -> bool:
    """Whether someone could dial this."""
    digits = re.findall(r"\d", written)
    return len(digits) >= FEWEST_DIGITS and not has_lost_digits(written)


def has_lost_digits(written: str) -> bool:
    """Whether a spreadsheet has rounded a phone number, as to 9.87654E+09."""
    return bool(re.search(r"\de\+\d", written, re.IGNORECASE))
