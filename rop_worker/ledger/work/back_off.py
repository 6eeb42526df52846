"""Exponential back-off: how long to wait before the next try."""

from datetime import timedelta

_MOST_DOUBLINGS = 20  # Some tries go on without end, and a wait that doubled with each of them would overflow.


def back_off(failures: int, *, first: timedelta, longest: timedelta) -> timedelta:
    """Return the wait after so many failures in a row. It starts at `first`, and doubles up to `longest`."""
    doublings = min(failures - 1, _MOST_DOUBLINGS)
    factor: float = 2**doublings
    return min(first * factor, longest)
