"""Which exams' results are hidden from a caller. A blind exam's is hidden from its unit's readers until it is signed.

Coordinators and others see it as usual, so that an urgent result is still acted on at once.
"""

from collections.abc import Iterable

from sqlalchemy import ColumnElement, false, true

from rop_worker.config.web import Role
from rop_worker.ledger import Exam
from rop_worker.web.access import Caller


def is_hidden(caller: Caller, exam: Exam) -> bool:
    """Whether the caller must not see what the model made of this exam."""
    return exam.is_blind and caller.account.has(Role.READER, unit=exam.unit)


def awaits_blind_reading(caller: Caller, exams: Iterable[Exam]) -> bool:
    """Whether any of these exams is hidden from the caller, and still has images to read."""
    return any(is_hidden(caller, exam) and exam.image_count for exam in exams)


def hidden_from(caller: Caller) -> ColumnElement[bool]:
    """Return the SQL condition that an exam is hidden from the caller, as `is_hidden` decides it."""
    if not caller.account.has(Role.READER):
        return false()
    units = caller.account.units_as(Role.READER)
    is_blind = Exam.is_blind == true()  # Only a comparison makes SQLite use the index.
    if units:
        return is_blind & Exam.unit.in_(units)
    return is_blind
