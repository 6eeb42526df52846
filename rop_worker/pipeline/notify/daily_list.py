"""The infants whom a unit's coordinator is to chase today.

The list may reach a reader. So neither an infant's line, nor its place, nor its being listed at all depends on what
the model has made of an exam that awaits a blind reading.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta

from sqlalchemy import Select, select, true
from sqlalchemy.orm import Session, aliased

from rop_clinical.record import Owed, What, earliest_of_each
from rop_worker.config.settings import Settings
from rop_worker.ledger import Exam, Infant, OrderedInfant, now
from rop_worker.ledger.facts import chased_date, owed_in
from rop_worker.records.reading.blinding import visible_duties
from rop_worker.records.writer import read_record

_JUST_IMAGED = timedelta(hours=1)
_AWAITS_BLIND_READING = "an exam awaits its blind reading"


@dataclass(frozen=True)
class ListedInfant:
    """One infant on the list. `what` and `by` are those of its most pressing duty, and give it its place."""

    record_id: str
    words: str
    what: What
    by: date

    @property
    def is_owed_treatment(self) -> bool:
        """Whether a treatment is owed, which is never cut from a long list."""
        return self.what is What.TREATMENT


def daily_list(session: Session, settings: Settings, unit: str) -> list[ListedInfant]:
    """Return the list: treatments, then bedside examinations, then checks after treatment, then the rest."""
    return sorted(_infants_to_chase(session, settings, unit), key=_place)


def has_infants_to_chase(session: Session, settings: Settings, unit: str) -> bool:
    """Whether the list has anyone. This is asked every second, so it does not load them all."""
    return any(_infants_to_chase(session, settings, unit, limit=1))


def _infants_to_chase(
    session: Session, settings: Settings, unit: str, limit: int | None = None
) -> Iterator[ListedInfant]:
    """Yield the infants of the list, in no order. `limit` bounds those without a blind exam."""
    today = settings.today(unit)
    blind_exams = _blind_exams_by_record(session)
    without_blind_exam = _overdue_or_to_arrange(session, unit, today).where(Infant.id.not_in(list(blind_exams)))
    for infant in session.scalars(without_blind_exam.limit(limit)).all():
        yield _listed(infant, today)
    followed_here = select(Infant.id).where(Infant.unit == unit, Infant.closure.is_(None))
    for record_id in session.scalars(followed_here.where(Infant.id.in_(list(blind_exams)))).all():
        listed = _listed_blind(session, record_id, blind_exams[record_id], today)
        if listed:
            yield listed


def _overdue_or_to_arrange(session: Session, unit: str, today: date) -> Select[Infant]:
    """Select those who are overdue, those with an order for today, and those whose visit needs arranging.

    An infant who has just been imaged is left out, since its report will bring a new date.
    """
    imaged = aliased(Infant)
    awaited = select(imaged.record_id).join(Exam, Exam.infant_id == imaged.id)
    awaited = awaited.where(Exam.revision == 0, Exam.image_count > 0, Exam.last_received_at > now() - _JUST_IMAGED)
    ordered = select(OrderedInfant.infant_id).where(OrderedInfant.due <= today)
    is_wanted = (chased_date(session) < today) | Infant.id.in_(ordered) | Infant.needs_arranging(today)
    is_pressing = Infant.owes_something_pressing()  # Photographs do not end such a duty.
    is_owed = Infant.due.is_not(None)
    return select(Infant).where(Infant.unit == unit, is_owed, is_wanted, is_pressing | Infant.id.not_in(awaited))


def _blind_exams_by_record(session: Session) -> dict[str, list[Exam]]:
    is_blind = Exam.is_blind == true()  # Only a comparison makes SQLite use the index.
    awaited = select(Infant.record_id, Exam).join(Exam.infant).where(is_blind, Exam.image_count > 0)
    by_record: dict[str, list[Exam]] = {}
    for record_id, exam in session.execute(awaited):
        by_record.setdefault(record_id, []).append(exam)
    return by_record


def _listed(infant: Infant, today: date) -> ListedInfant:
    most_pressing, *others = owed_in(infant.owed)
    parts = [_duty_in_words(most_pressing, today)]
    parts += [_duty_in_words(owed, today) for owed in others if owed.by <= today]
    if infant.to_arrange:
        parts.append(infant.to_arrange.value)
    elif infant.appointment and infant.appointment < today:
        parts.append(f"nothing is recorded of the appointment of {infant.appointment}")
    parts.append(f"last result {infant.last_priority or 'none'}")
    return ListedInfant(infant.id, "; ".join(parts), most_pressing.what, most_pressing.by)


def _listed_blind(session: Session, record_id: str, exams: Sequence[Exam], today: date) -> ListedInfant | None:
    """List an infant whose exams await a blind reading, if another duty is due or one of them is of an earlier day.

    Any such exam may be urgent, so each is chased, and has the place of a bedside examination.
    """
    duties = visible_duties(read_record(session, record_id), {exam.id for exam in exams})
    due = [owed for owed in earliest_of_each(duties) if owed.by <= today]
    first_day = min(exam.day for exam in exams)
    if not due and first_day >= today:
        return None
    words = "; ".join([*(_duty_in_words(owed, today) for owed in due), _AWAITS_BLIND_READING])
    if due and due[0].what in (What.TREATMENT, What.BEDSIDE):
        return ListedInfant(record_id, words, due[0].what, due[0].by)
    return ListedInfant(record_id, words, What.BEDSIDE, first_day)


def _place(listed: ListedInfant) -> tuple[int, date, str]:
    """Return the key to sort by. A first exam that is late is as pressing as any other exam."""
    what = What.EXAM if listed.what is What.FIRST_EXAM else listed.what
    return list(What).index(what), listed.by, listed.record_id


def _duty_in_words(owed: Owed, today: date) -> str:
    if owed.by < today:
        return f"{owed.text}, {(today - owed.by).days} d overdue"
    if owed.by == today:
        return f"{owed.text}, due today"
    return f"{owed.text}, due {owed.by}"
