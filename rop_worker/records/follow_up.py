"""Who is due, and what a person records: enrolments, treatments, merges and the end of screening."""

from collections.abc import Collection, Iterable, Sequence
from datetime import date, timedelta
from typing import Any

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from rop_clinical import Laterality, Priority, TreatmentKind, after_treatment_due, first_exam_due, follow_up_until
from rop_worker.config.settings import Settings
from rop_worker.errors import UserError
from rop_worker.ledger import Action, Closure, Exam, Infant, Precedence, RecordedTreatment
from rop_worker.records.infants import (
    Actor,
    BirthData,
    add_infant,
    birth_of,
    exams_of,
    infants_with_id,
    join_records,
    keep_apart,
    members,
    part_record,
    reconsider,
    record_of,
    treatments_of,
    update_details,
)


def due_by(session: Session, day: date, units: Collection[str] | None = None) -> list[dict[str, Any]]:
    """Each open infant who is due by this day, longest overdue first."""
    shown = (Infant.patient_id, Infant.issuer, Infant.unit, Infant.name, Infant.last_exam, Infant.last_priority)
    due = select(Infant.id, Infant.due, *shown).where(Infant.due <= day).order_by(Infant.due, Infant.patient_id)
    return [
        {
            "patient_id": row.patient_id,
            "due": row.due.isoformat(),
            "overdue": row.due < day,
            "days_overdue": (day - row.due).days,
            "name": row.name,
            "issuer": row.issuer,
            "unit": row.unit,
            "last_exam": row.last_exam and row.last_exam.isoformat(),
            "last_priority": row.last_priority and row.last_priority.value,
            "record": row.id,
        }
        for row in session.execute(due if units is None else due.where(Infant.unit.in_(units)))
    ]


def reopen_record(record: Infant, due: date) -> None:
    """A new exam has begun. Until it is reported, a record that was closed is due at once."""
    record.closure, record.closure_note, record.due = None, "", record.due or due


def refresh_due(session: Session, settings: Settings, record: Infant) -> None:
    """Work out an open record's next date from its latest exam and treatment, or else from its birth."""
    session.flush()
    session.refresh(record, with_for_update=True)
    birth = birth_of(session, record)
    exams = [exam for exam in exams_of(session, record) if exam.priority and exam.image_count]
    exams.sort(key=lambda exam: examined_on(exam, birth.born))
    record.last_exam = examined_on(exams[-1], birth.born) if exams else None
    record.last_priority = exams[-1].priority if exams else None
    if record.closure:
        record.due = None
        return
    dates = [exam.next_exam or examined_on(exam, birth.born) for exam in _setting_the_date(exams, birth.born)]
    treatments = treatments_of(session, record)
    if treatments and (record.last_exam or date.min) <= treatments[-1].on:
        checks = [after_treatment_due(each) for each in treatments if each.on == treatments[-1].on]
        dates = [*checks, *(day for day in dates if day > treatments[-1].on)]
    is_awaited = any(exam.due_at and exam.image_count and not exam.revision for exam in exams_of(session, record))
    if not dates and birth.born and not is_awaited:
        guideline = settings.of_unit(record.unit).guideline
        dates = [first_exam_due(guideline, birth.born, birth.gestation, birth.weight_grams)]
    record.due = min(dates or [min(record.due or date.max, settings.today(record.unit))])


def enrol(
    session: Session,
    settings: Settings,
    actor: Actor,
    unit: str,
    patient_id: str,
    issuer: str,
    birth: BirthData,
    name: str = "",
) -> Infant:
    """Begin to follow an infant who may never have been imaged, or add birth data to one who is known."""
    if not patient_id.strip():
        raise UserError("an infant needs a patient ID")
    if birth.born and birth.born > settings.today(unit):
        raise UserError("the birth date is in the future")
    issuer = issuer or (settings.units[unit].issuer if unit in settings.units else "")
    known = infants_with_id(session, patient_id.strip(), issuer, unit)
    infant = known[0] if known else add_infant(session, unit, patient_id.strip(), issuer)
    details = {"name": name, "born": birth.born, "weight_grams": birth.weight_grams}
    update_details(infant, details | {"gestation_days": birth.gestation and birth.gestation.days}, overwrite=True)
    record = record_of(session, infant.id)
    record.closure, record.closure_note = None, ""
    refresh_due(session, settings, record)
    actor.audit(session, Action.ENROLLED, "record", infant)
    return infant


def record_treatment(
    session: Session,
    settings: Settings,
    actor: Actor,
    infant: Infant,
    kind: TreatmentKind,
    sides: Iterable[Laterality],
    day: date,
    *,
    undo: bool = False,
) -> None:
    """Record a treatment, or take back one that was entered by mistake. Reports from that day on are revised."""
    record, sides = record_of(session, infant.id), list(sides)
    born = birth_of(session, record).born
    if day > settings.today(record.unit):
        raise UserError(f"{day} is in the future")
    if day < (born or (record.last_exam or settings.today(record.unit)) - timedelta(days=365)):
        raise UserError(f"{day} is before the birth")
    ids = [row.id for row in members(session, record)]
    same = RecordedTreatment.infant_id.in_(ids), RecordedTreatment.kind == kind, RecordedTreatment.day == day
    removed = session.connection().execute(delete(RecordedTreatment).where(*same, RecordedTreatment.side.in_(sides)))
    if undo and not removed.rowcount:
        raise UserError("no such treatment is recorded")
    if not undo:
        session.add_all(RecordedTreatment(infant_id=infant.id, kind=kind, side=side, day=day) for side in sides)
    reconsider(session, (exam for exam in exams_of(session, record) if examined_on(exam, born) >= day))
    if record.closure is not Closure.DIED and not undo:
        record.closure, record.closure_note = None, ""
    refresh_due(session, settings, record)
    actor.audit(session, Action.TREATED, f"{'no ' * undo}{kind} of {' and '.join(sides)} on {day}", infant)


def close_record(
    session: Session, settings: Settings, actor: Actor, infant: Infant, closure: Closure, to: str = ""
) -> None:
    """End an infant's screening. `to` is whoever takes over the care."""
    record = record_of(session, infant.id)
    if closure is Closure.NOT_FOLLOWED or (closure is Closure.HANDED_OVER and not to.strip()):
        raise UserError("say why: screening is complete, the infant died, or care is handed over, and to whom")
    birth = birth_of(session, record)
    until = follow_up_until(treatments_of(session, record), birth.born, birth.gestation)
    if closure is Closure.COMPLETE and until and settings.today(record.unit) < until:
        raise UserError(f"after an injection, screening goes on until {until}; it can only be handed over before then")
    record.closure, record.closure_note, record.due = closure, to.strip(), None
    actor.audit(session, Action.CLOSED, f"record, {closure}{f' to {to.strip()}' * bool(to.strip())}", infant)


def merge(session: Session, settings: Settings, actor: Actor, old: Infant, new: Infant) -> None:
    """Make two records one, under the new ID. Each report that this changes is revised."""
    old, new = record_of(session, old.id), record_of(session, new.id)
    if old is new:
        raise UserError("these IDs name one record already")
    join_records(session, old, new)
    old.is_retired = old.unit == new.unit and old.issuer in ("", new.issuer)  # Another hospital keeps its own ID.
    refresh_due(session, settings, new)
    actor.audit(session, Action.MERGED, f"record, into {new.id[:8]}", old)


def unmerge(session: Session, settings: Settings, actor: Actor, old: Infant, other: Infant | None = None) -> None:
    """Undo a merge. Given two records that are not merged, note that they are two infants, however alike."""
    record = record_of(session, old.id)
    if other and record_of(session, other.id) is not record:
        second = record_of(session, other.id)
        keep_apart(members(session, record), members(session, second))
        reconsider(session, [*exams_of(session, record)[-1:], *exams_of(session, second)[-1:]])
    else:
        merged = [row for row in ([other] if other and not old.merged_into else [old]) if row.merged_into]
        merged = merged or [row for row in members(session, record) if row.merged_into == old.id]
        if len(merged) != 1:
            raise UserError("name the ID that was merged into this one" if merged else "this ID has not been merged")
        (old,) = merged
        part_record(session, old)
        refresh_due(session, settings, old)
        refresh_due(session, settings, record)
    actor.audit(session, Action.UNMERGED, "record", old)


def _setting_the_date(oldest_first: Sequence[Exam], born: date | None) -> list[Exam]:
    """The latest live exam, and any unsigned one that it cannot be trusted to follow up."""
    live = [exam for exam in oldest_first if exam.precedence != Precedence.HISTORICAL]
    latest = next((exam for exam in reversed(live) if not exam.disputed), None)
    if latest is None:
        return live

    def counts(exam: Exam) -> bool:
        is_open = exam.priority is Priority.URGENT and exam.awaits_reading
        same_day = examined_on(exam, born) == examined_on(latest, born) and latest.awaits_reading
        came_later = exam.last_received_at > latest.last_received_at + timedelta(days=1)  # Its clock may be behind.
        return is_open and (same_day or came_later)

    # One that may be another infant's can bring the date forward, but not put it off.
    return [exam for exam in live[: live.index(latest)] if counts(exam)] + live[live.index(latest) :]


def examined_on(exam: Exam, born: date | None) -> date:
    """The exam's day, or the day it was received if the camera's clock cannot have been right."""
    received = exam.last_received_at.date()
    is_possible = (born is None or born <= exam.visit) and (exam.visit - received).days <= 1
    return exam.visit if is_possible else received
