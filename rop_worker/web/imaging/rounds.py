"""The round: today's infants, and each one's twelve views while they are being taken. It shows no diagnosis."""

import re
import threading
from collections import OrderedDict
from dataclasses import dataclass
from datetime import datetime, time
from http import HTTPStatus
from typing import Annotated, Any

import fastapi
from fastapi import APIRouter, HTTPException, Response
from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session

from rop_clinical.record import Booked, Closure
from rop_worker.intake.missing import has_file_arriving
from rop_worker.ledger import Exam, Image, Infant, Precedence, locked_exam, now
from rop_worker.records.care.round import AUDITED_VIEWS, infants_on_round, most_pressing_first
from rop_worker.records.exams.finishing import finish_exam
from rop_worker.records.exams.grouping import ONE_SITTING
from rop_worker.records.exams.views import NO_VIEWS, ExamViews, views_of
from rop_worker.records.writer import read_record
from rop_worker.text.errors import UserError
from rop_worker.web.access import Caller, Id, OnRound, SignedIn
from rop_worker.web.care.orders import awaiting_the_unit
from rop_worker.web.imaging.unplaced import unplaced_for
from rop_worker.web.pages import go_to, page
from rop_worker.web.reading.blind import hidden_from
from rop_worker.web.reading.images import preview_of
from rop_worker.web.reading.worklist import is_named

router = APIRouter()
_MOST_LISTED = 200
_MOST_FOUND = 10
_MOST_REMEMBERED = 32
_Number = Annotated[int, fastapi.Path(ge=1, lt=2**31)]

# A page asks twice a second, and joining an exam's views takes a tenth of one.
_remembered: OrderedDict[tuple[object, ...], ExamViews] = OrderedDict()
_working_out = threading.Lock()


@dataclass(frozen=True)
class Cot:
    """One infant on the round."""

    infant: Infant
    location: str  # Empty once the infant is discharged, since another may lie there now.
    is_discharged: bool
    appointment: Booked | None
    exam: Exam | None  # The latest of those that arrived today.
    is_dated_earlier: bool  # That exam is of an earlier day, or the camera's clock is wrong.
    has_other_exam: bool  # Another of that exam's day arrived too.


@router.api_route("/round", methods=["GET", "POST"])
def round_page(caller: OnRound) -> Response:
    """List today's infants by cot. A search, which is posted, finds one who is not due."""
    unit = caller.chosen_unit(caller.filters)
    words = caller.text("words")
    caller.audit_view("round")
    with caller.room.ledger.read() as session:
        if words:
            infants = _found(session, caller, unit, words)
            most = _MOST_FOUND
            awaiting = None
        else:
            infants = _due(session, caller, unit)
            most = _MOST_LISTED
            awaiting = awaiting_the_unit(session, caller, unit)
        has_more = len(infants) > most
        if has_more and not words:
            hidden_records = session.scalars(_hidden_records(caller))
            infants = most_pressing_first(infants, caller.room.settings, set(hidden_records))
        cots = [_cot(session, caller, infant) for infant in infants[:most]]
        cots.sort(key=_place_on_round)
        unplaced = unplaced_for(session, caller, unit)
        return page(
            caller, "round", cots=cots, unit=unit, words=words, has_more=has_more, unplaced=unplaced, awaiting=awaiting
        )


@router.get("/round/{infant_id}")
def cot_page(caller: OnRound, infant_id: Id) -> Response:
    """Show an infant's twelve tiles, the upload, and the button that finishes the exam."""
    caller.audit_view(AUDITED_VIEWS, infant_id=infant_id)
    return _show(caller, infant_id, "cot")


@router.get("/round/{infant_id}/tiles")
def tiles(caller: OnRound, infant_id: Id) -> Response:
    """Answer with the tiles alone, which the cot's page asks for to keep itself current."""
    return _show(caller, infant_id, "tiles")


@router.post("/round/{infant_id}/finish")
def finish(caller: OnRound, infant_id: Id) -> Response:
    """End the quiet period of today's exam, and go back to the round."""
    ledger = caller.room.ledger
    try:
        with ledger.read() as session:
            exam = _cot(session, caller, caller.find(session, Infant, infant_id)).exam
            if exam is None:
                raise UserError("no image of this infant has arrived today")
            views = _views(session, caller, exam)
            is_arriving = has_file_arriving(exam)
        if exam.is_finished and not caller.text("reason"):
            return go_to("/round", "finished")
        if is_arriving and not caller.text("reason"):
            raise UserError("a file is still being saved in the watched folder; wait a moment for its tile")
        if views.checking and not caller.text("reason"):
            raise UserError("some images are still being checked; wait a moment for their tiles")
        with ledger.write() as session:
            finish_exam(session, caller.actor, locked_exam(session, exam.id), lacks_views=bool(views.to_take))
    except UserError as error:
        return _show(caller, infant_id, "cot", HTTPStatus.UNPROCESSABLE_ENTITY, refusal=error)
    return go_to("/round", "finished")


@router.get("/round/{infant_id}/images/{image_id}/{frame}")
def picture(caller: OnRound, infant_id: Id, image_id: _Number, frame: _Number) -> Response:
    """Answer with the unmarked preview of one of today's photographs."""
    with caller.room.ledger.read() as session:
        exam = _cot(session, caller, caller.find(session, Infant, infant_id)).exam
        image = session.get(Image, image_id)
    if exam is None or image is None or image.exam_id != exam.id:
        raise HTTPException(HTTPStatus.NOT_FOUND, "Today's exam has no such image.")
    return preview_of(caller.room.spool, image, frame)


@router.get("/api/exams/{exam_id}/views")
def api_views(caller: SignedIn, exam_id: Id) -> dict[str, Any]:
    """Say for each eye whether each of the protocol's views is good, poor or missing."""
    with caller.room.ledger.read() as session:
        views = _views(session, caller, caller.find(session, Exam, exam_id))
    caller.audit_view(AUDITED_VIEWS, exam_id)
    states = {}
    for side, checks in views.checks.items():
        states[side.value] = {check.view: check.state for check in checks}
    return {
        **states,
        "advice": [f"{check.name}: {check.advice}" for check in views.to_take],
        "warnings": views.warnings,
        "not_placed": len(views.not_placed),
        "sides_to_confirm": [{"image": q.frame.image_id, "suggested": q.suggested} for q in views.side_questions],
        "checking": views.checking,
    }


def _show(caller: Caller, infant_id: str, template: str, status: int = HTTPStatus.OK, refusal: Any = None) -> Response:
    with caller.room.ledger.read() as session:
        cot = _cot(session, caller, caller.find(session, Infant, infant_id))
        views = _views(session, caller, cot.exam) if cot.exam else NO_VIEWS
        return page(caller, template, status, cot=cot, infant=cot.infant, exam=cot.exam, views=views, refusal=refusal)


def _due(session: Session, caller: Caller, unit: str) -> list[Infant]:
    """List the infants on today's round.

    One with an earlier exam that is hidden from the caller is left out, since being due could show the model's opinion.
    """
    settings = caller.room.settings
    units = [name for name in settings.unit_names if caller.sees(name)]
    if unit:
        units = [unit]
    awaited = _hidden_records(caller)
    infants = []
    for name in units:
        hidden = set(session.scalars(awaited.where(Exam.image_count > 0, Exam.day < settings.today(name))))
        infants += [infant for infant in infants_on_round(session, settings, name) if infant.record_id not in hidden]
    return infants


def _hidden_records(caller: Caller) -> Select[Any]:
    return select(Infant.record_id).join(Exam, Exam.infant_id == Infant.id).where(hidden_from(caller))


def _found(session: Session, caller: Caller, unit: str, words: str) -> list[Infant]:
    is_living = Infant.closure.is_distinct_from(Closure.DIED)
    found = select(Infant).where(caller.within(Infant, unit), is_named(words), is_living, ~Infant.is_retired)
    open_first = found.order_by(Infant.due.is_(None), Infant.name)  # The dates would tell which infant is the sicker.
    infants: dict[tuple[str, str], Infant] = {}
    rows = open_first.limit(10 * _MOST_FOUND)  # An infant has a row for each of its record numbers.
    for infant in session.scalars(rows).all():
        infants.setdefault((infant.record_id, infant.unit), infant)
        if len(infants) > _MOST_FOUND:
            break
    return list(infants.values())


def _cot(session: Session, caller: Caller, infant: Infant) -> Cot:
    """Describe an infant's cot. Today's exam is one that has arrived today, whatever date the camera has given it.

    An earlier visit may arrive after it, as one that is fetched from a PACS does, so the latest day comes first.
    """
    settings = caller.room.settings
    zone = settings.of_unit(infant.unit).time_zone
    midnight = datetime.combine(settings.today(infant.unit), time(), zone).astimezone()
    since = min(midnight, now() - ONE_SITTING)  # An exam that goes on past midnight keeps its tiles.
    of_record = select(Exam).join(Exam.infant).where(Infant.record_id == infant.record_id, caller.within(Exam))
    is_live = (Exam.image_count > 0) & (Exam.precedence != Precedence.HISTORICAL)
    arrived = of_record.where(is_live, Exam.last_received_at >= since)
    exams = session.scalars(arrived.order_by(Exam.day.desc(), Exam.last_received_at.desc())).all()
    exam = next(iter(exams), None)
    record = read_record(session, infant.id)
    is_discharged = record.whereabouts.has_left
    location = "" if is_discharged else record.whereabouts.ward
    return Cot(
        infant=infant,
        location=location,
        is_discharged=is_discharged,
        appointment=record.booking,
        exam=exam,
        is_dated_earlier=exam is not None and exam.day < settings.local_time(since, infant.unit).date(),
        has_other_exam=len(exams) > 1 and exams[0].day == exams[1].day,
    )


def _place_on_round(cot: Cot) -> tuple[str, bool, list[str], str]:
    """Return the key that sorts cots by unit and then by location. Those without a location come last."""
    return cot.infant.unit, not cot.location, _in_natural_order(cot.location), cot.infant.patient_id


def _in_natural_order(location: str) -> list[str]:
    """Return a key that sorts cot 2 before cot 10."""
    return [_sortable(part) for part in re.split(r"(\d+)", location)]


def _sortable(part: str) -> str:
    return part.zfill(8) if part.isdecimal() else part.casefold()


def _views(session: Session, caller: Caller, exam: Exam) -> ExamViews:
    """Return an exam's views. They are remembered until it, or another exam of its day, has changed."""
    same_day = select(func.sum(Exam.changes)).where(Exam.visit == exam.visit, Exam.unit == exam.unit)
    key = exam.id, exam.changes, session.scalar(same_day)
    with _working_out:
        if key not in _remembered:
            _remembered[key] = views_of(session, caller.room.spool, exam, caller.room.settings.min_views)
            if len(_remembered) > _MOST_REMEMBERED:
                _remembered.popitem(last=False)
        return _remembered[key]
