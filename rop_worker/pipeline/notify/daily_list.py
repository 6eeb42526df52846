"""The infants whom a unit's coordinator is to chase today."""

from dataclasses import dataclass
from datetime import date, timedelta

from sqlalchemy import Select, select, true
from sqlalchemy.orm import Session, aliased

from rop_clinical.record import Owed, What
from rop_worker.config.settings import Settings
from rop_worker.ledger import Exam, Infant, OrderedInfant, now
from rop_worker.ledger.facts import chased_date, owed_in

_JUST_IMAGED = timedelta(hours=1)


@dataclass(frozen=True)
class ListedInfant:
    """One infant on the list."""

    record_id: str
    words: str
    is_owed_treatment: bool


def infants_to_chase(session: Session, settings: Settings, unit: str) -> Select[Infant]:
    """Those who are overdue, those with an order for today, and those whose visit needs arranging.

    An infant who has just been imaged is left out, since its report will bring a new date.
    """
    today = settings.today(unit)
    imaged = aliased(Infant)
    awaited = select(imaged.record_id).join(Exam, Exam.infant_id == imaged.id)
    awaited = awaited.where(Exam.revision == 0, Exam.image_count > 0, Exam.last_received_at > now() - _JUST_IMAGED)
    ordered = select(OrderedInfant.infant_id).where(OrderedInfant.due <= today)
    is_wanted = (chased_date(session) < today) | Infant.id.in_(ordered) | Infant.needs_arranging(today)
    is_pressing = Infant.owes_something_pressing()  # Photographs do not end such a duty.
    is_owed = Infant.due.is_not(None)
    return select(Infant).where(Infant.unit == unit, is_owed, is_wanted, is_pressing | Infant.id.not_in(awaited))


def daily_list(session: Session, settings: Settings, unit: str) -> list[ListedInfant]:
    """The most pressing first: treatments, then bedside examinations, then checks after treatment, then the rest."""
    today = settings.today(unit)
    infants = session.scalars(infants_to_chase(session, settings, unit)).all()
    blind = set(session.scalars(select(Exam.id).where(Exam.is_blind == true())))
    listed = []
    for infant in sorted(infants, key=_place):
        duties = owed_in(infant.owed)
        parts = [_duty_in_words(owed, today) for owed in duties if owed.by <= today or owed is duties[0]]
        if infant.to_arrange:
            parts.append(infant.to_arrange.value)
        elif infant.appointment and infant.appointment < today:
            parts.append(f"nothing is recorded of the appointment of {infant.appointment}")
        if infant.last_exam_id not in blind:  # The list may go to a reader.
            parts.append(f"last result {infant.last_priority or 'none'}")
        listed.append(ListedInfant(infant.id, "; ".join(parts), duties[0].what is What.TREATMENT))
    return listed


def _place(infant: Infant) -> tuple[int, date, str]:
    """By the most pressing duty's kind and its own date. A first exam that is late is as pressing as any other exam."""
    first = owed_in(infant.owed)[0]
    kind = What.EXAM if first.what is What.FIRST_EXAM else first.what
    return list(What).index(kind), first.by, infant.id


def _duty_in_words(owed: Owed, today: date) -> str:
    if owed.by < today:
        return f"{owed.text}, {(today - owed.by).days} d overdue"
    if owed.by == today:
        return f"{owed.text}, due today"
    return f"{owed.text}, due {owed.by}"
