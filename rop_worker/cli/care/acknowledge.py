"""`rop acknowledge`."""

from typing import TYPE_CHECKING, Annotated

import typer

from rop_worker.cli.care.records import ByOption, ReasonOption, UndoOption, UnitOption, changing, known_unit
from rop_worker.cli.options import Config, DataDir
from rop_worker.text.errors import UserError
from rop_worker.text.escaping import printable

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

    from rop_worker.config.settings import Settings
    from rop_worker.ledger import Infant
    from rop_worker.records.writer import Actor

_NEEDS_A_NAME = "only the unit can acknowledge an order; name the person there with --by NAME"


def acknowledge(
    exam: Annotated[
        str | None,
        typer.Argument(metavar="[EXAM]", help="An exam's id, or its first characters, as rop status shows it."),
    ] = None,
    infant: Annotated[
        str | None, typer.Option(metavar="ID", help="Acknowledge the orders for this patient ID, in place of an exam.")
    ] = None,
    unit: UnitOption = None,
    undo: UndoOption = False,
    reason: ReasonOption = "",
    by: ByOption = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Say that the unit knows of an urgent result, or of an ordered treatment or bedside examination."""
    from rop_worker.records.infants import find_infant

    if (exam is None) == (infant is None):
        raise UserError("give either an exam, or --infant ID")
    if undo and infant is None:
        raise UserError("--undo takes back the acknowledgement of an order; give --infant ID")
    if infant is not None and not undo and not by:
        raise UserError(_NEEDS_A_NAME)
    with changing(config, data_dir, by, reason) as (session, settings, actor):
        if infant is None:
            lines = _acknowledge_exam(session, settings, actor, exam or "", is_named=bool(by))
        elif undo:
            lines = _undo(session, settings, actor, find_infant(session, infant, known_unit(settings, unit)))
        else:
            found = find_infant(session, infant, known_unit(settings, unit))
            lines = _acknowledge_orders(session, settings, actor, found)
    for line in lines:
        print(printable(line))


def _acknowledge_exam(
    session: "Session", settings: "Settings", actor: "Actor", start: str, *, is_named: bool
) -> list[str]:
    """Acknowledge an exam's urgent result and, if it has been signed with an order, its infant's orders.

    Without a name it only answers the alarm, since the doctor on call may not know that an order has followed it.
    """
    from rop_clinical import Priority
    from rop_clinical.record import unacknowledged
    from rop_worker.ledger import locked_exam
    from rop_worker.records.reading import readings
    from rop_worker.records.reading.orders import has_signed, orders_of

    exam = locked_exam(session, start)
    orders = orders_of(session, exam.infant_id)
    has_order = any(each.exam_id == exam.id for each in orders)
    if exam.priority is not Priority.URGENT:
        if not has_order:
            raise UserError(f"exam {exam.id[:8]} has no urgent result")
        if not is_named:
            raise UserError(_NEEDS_A_NAME)
        return _acknowledge_orders(session, settings, actor, exam.infant)
    readings.acknowledge(session, actor, exam)
    lines = [f"Acknowledged: revision {exam.revision} of exam {exam.id[:8]}, patient {exam.patient_id}."]
    if has_order and has_signed(actor.name, unacknowledged(orders)):
        lines.append("The order still waits for the unit, since whoever gave it cannot acknowledge it.")
    elif has_order and unacknowledged(orders) and not is_named:
        lines.append("Its order still waits for the unit. To acknowledge that, name the person there with --by NAME.")
    elif has_order:
        session.flush()
        lines += _acknowledge_orders(session, settings, actor, exam.infant)
    return lines


def _acknowledge_orders(session: "Session", settings: "Settings", actor: "Actor", infant: "Infant") -> list[str]:
    from rop_worker.records.reading.orders import acknowledge_orders, order_in_words

    lines = []
    for each in acknowledge_orders(session, settings, actor, infant):
        lines.append(f"Acknowledged for patient {infant.patient_id}: {order_in_words(each.order)}.")
        if each.is_in_doubt:
            lines.append("Its exam may be another infant's; rop infant doubts says why.")
    return lines or [f"The orders for patient {infant.patient_id} are acknowledged already."]


def _undo(session: "Session", settings: "Settings", actor: "Actor", infant: "Infant") -> list[str]:
    from rop_worker.records.reading.orders import order_in_words, undo_acknowledgement

    orders = undo_acknowledgement(session, settings, actor, infant)
    return [f"Waits for the unit again: {order_in_words(each.order)}." for each in orders]
