"""Reads the dates that are typed into forms."""

from datetime import date

from rop_worker.text.errors import UserError


def read_date(text: str, what: str) -> date | None:
    """Return a date field's value, or None if it is empty. Raises UserError, which calls the field `what`."""
    if not text.strip():
        return None
    try:
        return date.fromisoformat(text.strip())
    except ValueError:
        raise UserError(f"Give {what} with the year first, as in 2027-01-12.") from None


def required_date(text: str, what: str) -> date:
    """Return a date field's value. Raises UserError, also if it is empty."""
    day = read_date(text, what)
    if day is None:
        raise UserError(f"give {what}")
    return day
