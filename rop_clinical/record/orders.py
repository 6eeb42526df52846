"""A reader's orders to treat or to examine at the bedside, and whether the infant's unit has acknowledged them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from rop_clinical.follow_up.plans import Plan
from rop_clinical.record.derive import Record
from rop_clinical.record.duties import Duty, Ending
from rop_clinical.record.facts import Acknowledged, ExaminedAtBedside, ExamRemoved, Fact, Order, Read, Removal, What

_Signature = Fact[Read | ExaminedAtBedside]


@dataclass(frozen=True)
class OpenOrder:
    """An order that has yet to be carried out."""

    order: Order
    signature: _Signature  # The one that first gave it.
    signers: frozenset[str]  # The names and accounts of all who gave or entered it.
    is_in_doubt: bool  # Its exam may be another infant's.
    stated_name: str | None  # As that exam's images give it, if they name another infant than the record does.
    acknowledgement: Fact[Acknowledged] | None

    @property
    def exam_id(self) -> str | None:
        """The exam that it was signed on. None if only an outcome was entered."""
        return self.signature.event.exam_id

    @property
    def is_carried_over(self) -> bool:
        """Whether it was already past its last day when the service began to tell units of orders."""
        return self.acknowledgement is not None and self.acknowledgement.event.is_carried_over


def open_orders(record: Record, unit: str) -> list[OpenOrder]:
    """Return the orders among a record's duties, the most pressing first. Only this unit can acknowledge them."""
    found: dict[Order, OpenOrder] = {}
    for duty in record.duties:
        if not duty.is_pressing or duty.signed_at is None:
            continue
        signatures = _signatures_behind(record, duty)
        first = signatures[0]
        order = Order(duty.owed, duty.deadline, first.at)
        signers = _names_in(signatures)
        if order in found:  # Two readers agree.
            signers |= found[order].signers
        exam = record.exam(duty.exam_id or "")
        is_in_doubt = exam is not None and bool(exam.doubts)
        acknowledgement = _acknowledgement(record, order, duty.exam_id, unit)
        stated_name = None
        if exam and exam.names_another:
            stated_name = exam.fact.event.details.name
        found[order] = OpenOrder(order, first, frozenset(signers), is_in_doubt, stated_name, acknowledgement)
    return list(found.values())


def unacknowledged(orders: Iterable[OpenOrder]) -> list[OpenOrder]:
    """Return the orders that nobody in the unit has acknowledged yet."""
    return [each for each in orders if each.acknowledgement is None]


def cancelled(earlier: Iterable[OpenOrder], records: Mapping[str, Record]) -> list[OpenOrder]:
    """Return those of the earlier orders that a change has taken away, although they were not carried out.

    `records` has each infant's record after the change. A death, a hand-over or a new date cancels nothing.
    """
    found = []
    for each in earlier:
        record = records[each.signature.infant_id]
        if not each.is_carried_over and not _is_done(record, each.order) and not _is_replaced(record, each.order):
            found.append(each)
    return found


def _is_done(record: Record, order: Order) -> bool:
    for course in record.courses:
        duty = course.duty
        is_same = duty.owed == order.owed and duty.signed_at is not None and duty.signed_at >= order.given_at
        if is_same and course.ending is Ending.DONE:
            return True
    return False


def _is_replaced(record: Record, order: Order) -> bool:
    """Whether another order stands in for this one: one to treat the same eye, or any at all for a bedside exam."""
    ordered = [duty for duty in record.unmet if duty.is_pressing and duty.signed_at is not None]
    if order.owed.what is What.BEDSIDE:
        return bool(ordered)
    return any(duty.eye == order.owed.eye for duty in ordered)


def acknowledgements_of(
    orders: Sequence[OpenOrder], unit: str, *, confirmed_by: str = "", is_carried_over: bool = False
) -> list[tuple[str, Acknowledged]]:
    """Return the events that acknowledge these orders, each with the id of the infant to enter it under.

    There is one for each signature, under that signature's infant, so that undoing a merge leaves each with its own.
    """
    events = []
    signatures = {each.signature.number: each.signature for each in orders}
    for signature in signatures.values():
        given = tuple(each.order for each in orders if each.signature is signature)
        event = Acknowledged(given, unit, signature.event.exam_id, confirmed_by, is_carried_over)
        events.append((signature.infant_id, event))
    return events


def _signatures_behind(record: Record, duty: Duty) -> list[_Signature]:
    """Return the signature that opened a duty, and those just before it that ordered the same, oldest first.

    A corrected comment or a colleague's agreement is no new order. One that was taken back and given again is.
    """
    signatures: list[_Signature]
    if duty.exam_id:
        signatures = [fact for fact in record.facts.of(Read) if fact.event.exam_id == duty.exam_id]
    else:
        at_bedside = record.facts.ever(ExaminedAtBedside)
        own = next(fact for fact in at_bedside if fact.at == duty.signed_at)
        if own.event.exam_id is None:
            return [own]
        signatures = [fact for fact in at_bedside if fact.event.exam_id == own.event.exam_id]
    run: list[_Signature] = []
    for signature in sorted(signatures, key=lambda fact: fact.at):
        if run and not _orders_the_same(run[-1].event.plan, signature.event.plan):
            run = []
        run.append(signature)
        if signature.at == duty.signed_at:
            break
    return run


def _orders_the_same(one: Plan, other: Plan) -> bool:
    return (one.decision, one.treat_within, one.next_exam) == (other.decision, other.treat_within, other.next_exam)


def _names_in(signatures: Iterable[_Signature]) -> set[str]:
    names = set()
    for signature in signatures:
        names.add(signature.author)
        if isinstance(signature.event, Read):
            names.add(signature.event.reader)
    return names - {""}


def _acknowledgement(record: Record, order: Order, exam_id: str | None, unit: str) -> Fact[Acknowledged] | None:
    """Return this unit's acknowledgement of an order, if it has given one.

    An exam that was withdrawn or moved took its orders away, so they must be acknowledged anew when it comes back.
    """
    left_at: datetime | None = None
    for removal in record.facts.of(ExamRemoved):
        if removal.event.exam_id == exam_id and removal.event.how is not Removal.REJECTED:
            left_at = removal.entered_at
    for fact in record.facts.of(Acknowledged):
        is_current = left_at is None or fact.entered_at > left_at
        if order in fact.event.orders and fact.event.unit == unit and is_current:
            return fact
    return None
