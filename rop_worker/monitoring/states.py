"""Where an exam is, as users see it. Free of SQLAlchemy, so that `rop --help` can list the states."""

from enum import StrEnum


class State(StrEnum):
    """An exam's own state until it has a report, and then that of its deliveries."""

    WAITING = "waiting"
    GRADING = "grading"
    FAILED = "failed"
    DELIVERING = "delivering"
    PARKED = "parked"
    DELIVERED = "delivered"
    REPORTED = "reported"  # With no destination to send it to, or dropped before any had it.
    WITHDRAWN = "withdrawn"  # All its images were sent again as another exam's.
