"""The board: what each infant is owed, whose visit is to be arranged, which results nobody has taken up, and doubts."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from http import HTTPStatus
from typing import Any

from fastapi import APIRouter, Response
from sqlalchemy import ColumnElement, Row, Select, case, select
from sqlalchemy.orm import Session, aliased, selectinload

from rop_clinical import Priority
from rop_clinical.record import Closure, Details, Owed, earliest_of_each
from rop_worker.ledger import RECORDS, DoubtedExam, Exam, Infant, Precedence, Revision
from rop_worker.records.feed.apply import take_over_listed
from rop_worker.records.feed.newborns import known_of, waiting_newborns
from rop_worker.records.patients import details
from rop_worker.records.reading.blinding import visible_duties
from rop_worker.records.writer import read_record, read_records
from rop_worker.text.errors import UserError
from rop_worker.web.access import Anyone, Caller, Keeper, Typed
from rop_worker.web.care.orders import awaiting_the_unit
from rop_worker.web.dates import read_date
from rop_worker.web.imaging.unplaced import unplaced_for
from rop_worker.web.pages import NO_UNIT, go_to, page
from rop_worker.web.reading.blind import hidden_from, is_hidden
from rop_worker.web.reading.worklist import is_named

router = APIRouter()
_LISTED = 200
_AHEAD = timedelta(days=14)
_WITH_NAMES = selectinload(Exam.infant), selectinload(Exam.doubt)


@dataclass(frozen=True)
class _List:
    """The rows of one of the board's lists, and whether there were too many to show."""

    rows: Sequence[Any]
    has_more: bool


@router.api_route("/infants", methods=["GET", "POST"])
def board(caller: Anyone) -> Response:
    """Show the board. The unit is in the address, and a search is posted, so that no name gets into one."""
    return show_board(caller, caller.filters)


@router.post("/infants/enrol")
def enrol(caller: Keeper) -> Response:
    """Follow an infant who has not been imaged."""
    unit = caller.text("unit").removeprefix(NO_UNIT)
    patient_id = caller.text("patient_id")
    try:
        if not caller.may_act_in(unit) or (caller.units and not caller.text("unit")):
            raise UserError("choose one of your units")
        given = details_typed_by(caller)
        is_new = caller.text("is_new") == patient_id  # So that a tick does not outlast the ID that it was for.
        with caller.room.ledger.write(lock=RECORDS) as session:
            infant = details.enrol(
                session,
                caller.room.settings,
                caller.actor,
                details.IdInUnit(unit, patient_id),
                given,
                is_new=is_new,
                sees=caller.sees,
            )
            take_over_listed(session, caller.room.settings)
    except details.LikeId as error:
        return show_board(caller, Typed(), HTTPStatus.UNPROCESSABLE_ENTITY, error=error, alike=error.alike)
    except UserError as error:
        return show_board(caller, Typed(), HTTPStatus.UNPROCESSABLE_ENTITY, error=error)
    return go_to(f"/infants/{infant.id}", "enrolled")


def details_typed_by(caller: Caller) -> Details:
    """Read an infant's details from the caller's form. Raises UserError."""
    born = read_date(caller.text("born"), "the birth date")
    return details.typed_details(
        caller.text("family"),
        caller.text("given"),
        caller.text("sex"),
        born,
        caller.text("gestation"),
        caller.text("weight"),
    )


def show_board(caller: Caller, filters: Typed, status: int = HTTPStatus.OK, **values: Any) -> Response:
    """Render the Infants page. `values` tell it why a form was refused."""
    unit = caller.chosen_unit(filters)
    words = filters.get("words", "").strip()
    values = {"alike": [], "is_about_newborn": False} | values
    caller.audit_view("list of infants")
    with caller.room.ledger.read() as session:
        hidden = _first_of(session, _hidden(caller, unit))
        infants = _first_of(session, _infants(caller, unit, words))
        alarms = _first_of(session, _alarms(caller, unit))
        doubted = _first_of(session, _doubted(caller, unit))
        to_arrange = _first_of(session, _to_arrange(caller, unit, words))
        units = {infant.unit for infant in (*infants.rows, *to_arrange.rows)}
        return page(
            caller,
            "board",
            status,
            filters=filters,
            infants=infants,
            to_arrange=to_arrange,
            records=read_records(session, [infant.id for infant in to_arrange.rows]),
            last_results=_last_results(session, caller, [infant.last_exam_id for infant in infants.rows]),
            today={name: caller.room.settings.today(name) for name in units},
            alarms=alarms,
            hidden=hidden,
            owed_besides={exam: _owed_besides(session, exam, hidden.rows) for exam in hidden.rows},
            doubted=doubted,
            awaiting=awaiting_the_unit(session, caller, unit),
            unplaced=unplaced_for(session, caller, unit),
            newborns=[each for each in waiting_newborns(session) if caller.sees(each.unit) and unit in ("", each.unit)],
            known_of=known_of,
            is_hidden=is_hidden,
            **values,
        )


def _first_of(session: Session, rows: Select[Any]) -> _List:
    found = session.scalars(rows.limit(_LISTED + 1)).all()
    return _List(found[:_LISTED], has_more=len(found) > _LISTED)


def _infants(caller: Caller, unit: str, words: str) -> Select[Infant]:
    """Select the infants who match a search, or else those who are due soon."""
    infants = _most_pressing_first(caller, unit, words)
    if words:
        return infants
    is_soon = Infant.due <= caller.room.settings.today(unit) + _AHEAD
    return infants.where(Infant.due.is_not(None), is_soon | Infant.owes_something_pressing())


def _to_arrange(caller: Caller, unit: str, words: str) -> Select[Infant]:
    """Select the infants whose next visit must be arranged, however far off it is. Each unit goes by its own day."""
    settings = caller.room.settings
    todays = [(Infant.unit == name, settings.today(name)) for name in settings.units]
    today = settings.today("")
    units_today = case(*todays, else_=today) if todays else today
    infants = _most_pressing_first(caller, unit, words)
    return infants.where(Infant.due.is_not(None), Infant.needs_arranging(units_today))


def _most_pressing_first(caller: Caller, unit: str, words: str) -> Select[Infant]:
    """Select infants: first those owed a treatment, then those owed a bedside examination, and the rest by date."""
    # The model's opinion of a hidden exam would show in its infant's date and place.
    of_exam = aliased(Infant)
    awaited = select(of_exam.record_id).join(Exam, Exam.infant_id == of_exam.id).where(_is_awaited(caller))
    infants = select(Infant).where(caller.within(Infant, unit), Infant.record_id.not_in(awaited))
    if words:
        infants = infants.where(is_named(words))
    pressing_turn = case((Infant.owes_something_pressing(), Infant.turn))
    return infants.order_by(pressing_turn.nulls_last(), Infant.due.nulls_last(), Infant.name)


def _alarms(caller: Caller, unit: str) -> Select[Exam]:
    """Select the urgent exams that nobody has acknowledged.

    They stay listed when the record is closed. A death takes them off, unless the exam may be another infant's.
    """
    record = aliased(Infant)
    is_followed = record.closure.is_(None) | record.closure.in_((Closure.COMPLETE, Closure.HANDED_OVER))
    return (
        select(Exam)
        .join(Exam.infant)
        .join(record, record.id == Infant.record_id)
        .where(caller.within(Exam, unit), Exam.priority == Priority.URGENT, Exam.acknowledged_at.is_(None))
        .where(Exam.precedence != Precedence.HISTORICAL, is_followed | Exam.doubt.has(), ~hidden_from(caller))
        .order_by(Exam.last_received_at.desc())
        .options(*_WITH_NAMES)
    )


def _doubted(caller: Caller, unit: str) -> Select[Exam]:
    listed = select(Exam).where(Exam.id.in_(select(DoubtedExam.exam_id)), caller.within(Exam, unit))
    can_wait = Exam.priority.is_distinct_from(Priority.URGENT) & ~hidden_from(caller)
    return listed.order_by(can_wait, Exam.day.desc()).options(*_WITH_NAMES)


def _is_awaited(caller: Caller) -> ColumnElement[bool]:
    return hidden_from(caller) & (Exam.image_count > 0)


def _hidden(caller: Caller, unit: str) -> Select[Exam]:
    exams = select(Exam).where(caller.within(Exam, unit), _is_awaited(caller))
    return exams.order_by(Exam.unread_since).options(*_WITH_NAMES)


def _owed_besides(session: Session, exam: Exam, hidden: Sequence[Exam]) -> list[Owed]:
    """List what a hidden exam's infant is owed, whatever the model has made of that exam."""
    record = read_record(session, exam.infant_id)
    return earliest_of_each(visible_duties(record, {each.id for each in hidden}))


def _last_results(session: Session, caller: Caller, exam_ids: list[str | None]) -> dict[str, Row[Any]]:
    """Read each exam's reasons and whether it is signed. A whole result would take far longer to load."""
    lines = select(Exam.id, Exam.at_bedside, *(Revision.result[key].label(key) for key in ("reasons", "status")))
    latest = lines.join(Revision, (Revision.exam_id == Exam.id) & (Revision.number == Exam.revision))
    return {row.id: row for row in session.execute(latest.where(Exam.id.in_(exam_ids), caller.within(Exam)))}
