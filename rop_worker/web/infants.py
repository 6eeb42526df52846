"""The board of due infants, each infant's timeline, and the changes that people make there."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from http import HTTPStatus
from typing import Any

from fastapi import APIRouter, Response
from sqlalchemy import select
from sqlalchemy.orm import Session, aliased

from rop_clinical import Laterality, Priority, Treatment, TreatmentKind, Visit, read_visit
from rop_worker.errors import UserError
from rop_worker.ledger import Closure, Exam, Infant, Precedence, Revision, SignedReading, locked_exam
from rop_worker.records import follow_up, withdrawals
from rop_worker.records.birth.values import read_gestation, read_weight
from rop_worker.records.infants import BirthData, birth_of, exams_of, infants_with_id, members, record_of, treatments_of
from rop_worker.records.readings import acknowledge, reading_of
from rop_worker.web.access import Anyone, Caller, Id, Keeper
from rop_worker.web.pages import go_to, name_of, page, read_date
from rop_worker.web.worklist import is_named

router = APIRouter()
_LISTED = 200
_AHEAD = timedelta(days=14)
_MOST_VISITS = 40  # A camera that sends one ID for everyone would pass it.


@dataclass(frozen=True)
class Graded:
    """An exam on a timeline."""

    exam: Exam
    grades: Visit | None  # The reader's, or else the model's. None without a report.


@dataclass(frozen=True)
class Timeline:
    """An infant's record, with the exams that the caller may see, oldest first."""

    record: Infant
    birth: BirthData
    treatments: list[Treatment]
    visits: list[Graded]

    @property
    def events(self) -> list[Graded | Treatment]:
        """Exams and treatments together. On one day the exam comes first."""
        both: list[Graded | Treatment] = [*self.visits, *self.treatments]
        return sorted(both, key=lambda event: event.exam.visit if isinstance(event, Graded) else event.on)


def timeline_of(session: Session, caller: Caller, record: Infant) -> Timeline:
    """Read a record."""
    exams = [exam for exam in exams_of(session, record) if caller.account.sees(exam.unit)][-_MOST_VISITS:]
    ids = [exam.id for exam in exams]
    latest = select(Revision.exam_id, Revision.result).join(Exam).where(Revision.number == Exam.revision)
    results = {row.exam_id: row.result for row in session.execute(latest.where(Exam.id.in_(ids)))}
    signed = select(SignedReading).where(SignedReading.exam_id.in_(ids)).order_by(SignedReading.id)
    readings = {row.exam_id: row for row in session.scalars(signed)}
    visits = []
    for exam in exams:
        grades = read_visit(results[exam.id], exam.taken_at, "") if exam.priority else None
        if grades and exam.id in readings and not exam.awaits_reading:
            grades = grades.as_read(reading_of(readings[exam.id]))
        visits.append(Graded(exam, grades))
    return Timeline(record, birth_of(session, record), treatments_of(session, record), visits)


@router.api_route("/infants", methods=["GET", "POST"])
def board(caller: Anyone) -> Response:
    """Who is overdue, who is due soon, and which urgent results nobody has taken up. A search is posted."""
    return _board(caller)


@router.post("/infants/enrol")
def enrol(caller: Keeper) -> Response:
    """Follow an infant who has not been imaged, or give birth data for one who has."""
    unit, settings = caller.text("unit"), caller.room.settings
    gestation, weight = caller.text("gestation"), caller.text("weight")
    try:
        if not caller.account.sees(unit) or (unit and unit not in settings.units):
            raise UserError("choose one of your units")
        birth = BirthData(
            read_date(caller.text("born"), "the birth date"),
            read_gestation(gestation) if gestation else None,
            read_weight(weight, "g") if weight else None,
        )
        name = f"{caller.text('family')}^{caller.text('given')}".rstrip("^")
        with caller.room.ledger.write(lock=f"patient {caller.text('patient_id')}") as session:
            known = infants_with_id(session, caller.text("patient_id"), unit=unit)
            if known and not caller.text("is_known"):  # A mistyped ID must not rewrite another infant's record.
                raise UserError(f"that ID has a record, of {name_of(known[0])}; if that is this infant, tick the box")
            infant = follow_up.enrol(session, settings, caller.actor, unit, caller.text("patient_id"), "", birth, name)
    except (UserError, ValueError) as error:
        return _board(caller, HTTPStatus.UNPROCESSABLE_ENTITY, error=error)
    return go_to(f"/infants/{infant.id}", "saved")


@router.get("/infants/{infant_id}")
def infant_page(caller: Anyone, infant_id: Id) -> Response:
    """An infant's record and timeline."""
    return _show(caller, infant_id)


@router.post("/infants/{infant_id}/treatments")
def record_treatment(caller: Keeper, infant_id: Id) -> Response:
    """Record a treatment, or take one back."""

    def change(session: Session, infant: Infant) -> None:
        sides = [side for side in Laterality if side in caller.text("eye")]
        day = read_date(caller.text("on"), "the treatment's date")
        if not (sides and day and caller.text("kind") in list(TreatmentKind)):
            raise UserError("give the treatment, the eye and the date")
        kind, undo = TreatmentKind(caller.text("kind")), bool(caller.text("undo"))
        follow_up.record_treatment(session, caller.room.settings, caller.actor, infant, kind, sides, day, undo=undo)

    return _change(caller, infant_id, change)


@router.post("/infants/{infant_id}/close")
def close(caller: Keeper, infant_id: Id) -> Response:
    """End the screening."""

    def change(session: Session, infant: Infant) -> None:
        closure = next((each for each in Closure if each == caller.text("closure")), Closure.NOT_FOLLOWED)
        follow_up.close_record(session, caller.room.settings, caller.actor, infant, closure, caller.text("to"))

    return _change(caller, infant_id, change)


@router.post("/infants/{infant_id}/merge")
def merge(caller: Keeper, infant_id: Id) -> Response:
    """Put this record under another ID."""

    def change(session: Session, infant: Infant) -> None:
        follow_up.merge(session, caller.room.settings, caller.actor, infant, _other(session, caller, infant.unit))

    return _change(caller, infant_id, change)


@router.post("/infants/{infant_id}/unmerge")
def unmerge(caller: Keeper, infant_id: Id) -> Response:
    """Give a merged ID its own record again."""

    def change(session: Session, infant: Infant) -> None:
        follow_up.unmerge(session, caller.room.settings, caller.actor, infant)

    return _change(caller, infant_id, change)


@router.post("/exams/{exam_id}/reassign")
def reassign(caller: Keeper, exam_id: Id) -> Response:
    """Give an exam to another infant of its unit, or a withdrawn one back to its own."""

    def change(session: Session, _: Infant) -> None:
        exam = locked_exam(session, exam_id)
        withdrawals.reassign(session, caller.room.settings, caller.actor, exam, _other(session, caller, exam.unit))

    return _change(caller, _infant_of(caller, exam_id), change)


@router.post("/exams/{exam_id}/withdraw")
def withdraw(caller: Keeper, exam_id: Id) -> Response:
    """Withdraw an exam, or only the images that another infant's also holds."""

    def change(session: Session, _: Infant) -> None:
        exam, only_shared = locked_exam(session, exam_id), bool(caller.text("shared"))
        withdrawals.withdraw(session, caller.room.settings, caller.actor, exam, only_shared=only_shared)

    return _change(caller, _infant_of(caller, exam_id), change)


@router.post("/exams/{exam_id}/acknowledge")
def acknowledge_result(caller: Keeper, exam_id: Id) -> Response:
    """Note that the unit knows of an urgent result."""

    def change(session: Session, _: Infant) -> None:
        exam = locked_exam(session, exam_id)
        if caller.text("revision") != str(exam.revision):
            raise UserError("this exam has a new revision; look at it, and acknowledge that")
        acknowledge(session, caller.actor, exam)

    return _change(caller, _infant_of(caller, exam_id), change, "acknowledged")


def _board(caller: Caller, status: int = HTTPStatus.OK, **values: Any) -> Response:
    unit, words = caller.text("only"), caller.text("words")
    infants = select(Infant).where(caller.within(Infant, unit))
    wanted = is_named(words) if words else Infant.due <= caller.room.settings.today(unit) + _AHEAD
    record = aliased(Infant)  # A merged row keeps the closure that it had then.
    alarms = (
        select(Exam, Infant)
        .join(Infant, Infant.id == Exam.infant_id)
        .join(record, record.id == Infant.record_id)
        .where(caller.within(Exam, unit), Exam.priority == Priority.URGENT, Exam.acknowledged_at.is_(None))
        .where(Exam.precedence != Precedence.HISTORICAL, record.closure.is_(None))
    )
    caller.audit_view("list of infants")
    with caller.room.ledger.read() as session:
        found = session.scalars(infants.where(wanted).order_by(Infant.due.nulls_last(), Infant.name).limit(_LISTED + 1))
        listed = found.all()
        return page(
            caller,
            "board",
            status,
            infants=listed[:_LISTED],
            has_more=len(listed) > _LISTED,
            today={name: caller.room.settings.today(name) for name in {infant.unit for infant in listed}},
            alarms=session.execute(alarms.order_by(Exam.last_received_at.desc()).limit(_LISTED)).all(),
            **values,
        )


def _show(caller: Caller, infant_id: str, status: int = HTTPStatus.OK, **values: Any) -> Response:
    with caller.room.ledger.read() as session:
        infant = caller.find(session, Infant, infant_id)
        record = record_of(session, infant.id)
        response = page(
            caller,
            "infant",
            status,
            infant=record if caller.account.sees(record.unit) else infant,
            identities=[row for row in members(session, record) if caller.account.sees(row.unit)],
            timeline=timeline_of(session, caller, record),
            today=caller.room.settings.today(record.unit),
            **values,
        )
    caller.audit_view("record", infant_id=infant_id)
    return response


def _change(caller: Caller, infant_id: str, change: Callable[[Session, Infant], None], done: str = "saved") -> Response:
    try:
        with caller.room.ledger.write(lock="records") as session:
            change(session, caller.find(session, Infant, infant_id))
    except UserError as error:
        return _show(caller, infant_id, HTTPStatus.UNPROCESSABLE_ENTITY, error=error)
    return go_to(f"/infants/{infant_id}", done)


def _infant_of(caller: Caller, exam_id: str) -> str:
    with caller.room.ledger.read() as session:
        return caller.find(session, Exam, exam_id).infant_id


def _other(session: Session, caller: Caller, unit: str) -> Infant:
    """The infant whose ID was typed: the one in this unit, or else in another of the caller's."""
    found = [each for each in infants_with_id(session, caller.text("other")) if caller.account.sees(each.unit)]
    found = [each for each in found if each.unit == unit] or found
    if not found:
        raise UserError("no infant in your units has that ID; enrol the infant first")
    if len(found) > 1:
        raise UserError("several infants have that ID, under different issuers; use the rop command for this change")
    return found[0]
