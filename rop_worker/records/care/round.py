"""The infants whom a unit is to image today. The camera's worklist and the round page both list them."""

from collections.abc import Collection
from datetime import date, timedelta

from sqlalchemy import or_, select
from sqlalchemy.orm import Session

from rop_clinical.record import Closure
from rop_worker.config.settings import Settings
from rop_worker.ledger import Exam, Infant, now

AUDITED_VIEWS = "views"  # What the audit trail says was viewed, when someone opens an exam's tiles.


def infants_on_round(session: Session, settings: Settings, unit: str) -> list[Infant]:
    """List a unit's infants who are due, overdue or booked for today, and those imaged today, who may need a retake.

    Each record appears once, as the row that survives its merges. They are in order of patient ID.
    """
    today = settings.today(unit)
    imaged_today = select(Infant.record_id).join(Exam, Exam.infant_id == Infant.id)
    imaged_today = imaged_today.where(Exam.day == today, Exam.image_count > 0)
    imaged_today = imaged_today.where(Exam.last_received_at > now() - timedelta(days=2))  # Only this has an index.
    listed = select(Infant).where(
        Infant.unit == unit,
        Infant.id == Infant.record_id,
        Infant.closure.is_distinct_from(Closure.DIED),
        or_(Infant.due <= today, Infant.appointment == today, Infant.id.in_(imaged_today)),
    )
    return list(session.scalars(listed.order_by(Infant.patient_id, Infant.id)))


def most_pressing_first(infants: list[Infant], settings: Settings, hidden_records: Collection[str]) -> list[Infant]:
    """Order a round by what is owed and since when, to choose whom a list that is too long keeps.

    Those who are not due come last. So do the hidden records, whose duties may rest on the model's opinion.
    """
    units = {infant.unit for infant in infants}
    today = {unit: settings.today(unit) for unit in units}
    due: list[Infant] = []
    others: list[Infant] = []
    for infant in infants:
        is_due = infant.due is not None and infant.due <= today[infant.unit]
        if is_due and infant.record_id not in hidden_records:
            due.append(infant)
        else:
            others.append(infant)
    due.sort(key=lambda infant: (infant.turn or 0, infant.due or date.max))
    return due + others


def spent_studies(session: Session, unit: str) -> set[str]:
    """Return the UIDs of a unit's recent studies whose images have all been withdrawn, or given to another infant."""
    is_own = (Exam.image_count > 0) & (Exam.infant_id == Exam.sent_infant_id)
    recent = select(Exam.study_uid).where(Exam.unit == unit, Exam.last_received_at > now() - timedelta(days=2))
    taken_away = session.scalars(recent.where(~is_own, Exam.images.any()))
    return set(taken_away) - set(session.scalars(recent.where(is_own)))
