"""Numbers and lists of things, in words."""

from collections.abc import Sequence


def count(number: int, noun: str) -> str:
    """Return a number with its noun, such as "1 image" or "2 images"."""
    if number == 1:
        return f"1 {noun}"
    return f"{number} {noun}s"


def listed(names: Sequence[str], conjunction: str) -> str:
    """Return one or more names as a phrase, such as "temporal, nasal and superior"."""
    *others, last = names
    if not others:
        return last
    return f"{', '.join(others)} {conjunction} {last}"
