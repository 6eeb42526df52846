"""How the programme is doing."""

import csv
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from http import HTTPStatus
from io import StringIO
from itertools import pairwise
from typing import Any

from fastapi import APIRouter, Response
from sqlalchemy import ColumnElement, case, func, select
from sqlalchemy.orm import Session, aliased

from rop_clinical import Laterality, Plus, Priority, Stage
from rop_worker.errors import UserError
from rop_worker.ledger import Exam, Image, Infant, Precedence, Revision, SignedReading, now
from rop_worker.records.readings import reading_of
from rop_worker.terminal import as_text_cell
from rop_worker.web.access import Anyone, Caller, Typed
from rop_worker.web.blind import hidden_from
from rop_worker.web.pages import READING_LIMIT, page, read_date

router = APIRouter()
_LONGEST_DAYS = 366
_HOURS = (1, 4, 12, 24)
_SCALES: dict[str, list[Any]] = {"priority": list(Priority), "stage": list(Stage), "plus": list(Plus)}


@dataclass(frozen=True)
class Figures:
    """The counts of a period."""

    step: int  # In days.
    volumes: dict[date, Counter[Priority]]  # By the first day of each step.
    waits: list[timedelta]  # From the first image to the first signing, shortest first.
    waits_by_band: dict[str, int]
    follow_up: dict[str, int]
    cameras: list[tuple[str, int, int]]  # Each with its images, and those that were not gradable.
    agreement: dict[str, Counter[tuple[Any, Any]]]  # By scale, then by the model's value and the reader's.
    accepted: int

    @property
    def totals(self) -> list[int]:
        """The total of each entry of `volumes`, in order."""
        return [counts.total() for counts in self.volumes.values()]

    def wait_at(self, share: float) -> timedelta:
        """The wait that this share of the signed exams did not pass."""
        return self.waits[math.ceil(share * len(self.waits)) - 1]


@router.get("/programme")
def programme(caller: Anyone) -> Response:
    """The figures, with plots."""
    typed = Typed(caller.request.query_params.multi_items())
    try:
        first, last = _period(caller)
    except UserError as error:
        return page(caller, "programme", HTTPStatus.UNPROCESSABLE_ENTITY, typed=typed, error=error, figures=None)
    typed = Typed({"from": str(first), "to": str(last), "unit": typed.get("unit", "")})
    return page(caller, "programme", typed=typed, figures=_figures(caller, first, last), scales=_SCALES)


@router.get("/programme.csv")
def programme_csv(caller: Anyone) -> Response:
    """The same figures, one a line."""
    try:
        first, last = _period(caller)
    except UserError:
        return programme(caller)
    text = StringIO()
    rows = ([as_text_cell(cell) for cell in row] for row in _lines(_figures(caller, first, last)))
    csv.writer(text).writerows([("measure", "group", "kind", "count"), *rows])
    name = f'attachment; filename="programme-{first}-{last}.csv"'
    return Response(text.getvalue(), media_type="text/csv", headers={"Content-Disposition": name})


def _period(caller: Caller) -> tuple[date, date]:
    asked = caller.request.query_params
    if asked.get("unit", "") not in ("", *caller.units):
        raise UserError("choose one of your units")
    last = read_date(asked.get("to", ""), "the last day") or caller.room.settings.today(asked.get("unit", ""))
    first = read_date(asked.get("from", ""), "the first day") or date.fromordinal(max(last.toordinal() - 27, 1))
    if not 0 <= (last - first).days < _LONGEST_DAYS or not 2000 <= first.year < 3000:
        raise UserError(f"choose a period of 1 to {_LONGEST_DAYS} days since 2000, with the first day first")
    return first, last


def _figures(caller: Caller, first: date, last: date) -> Figures:
    settings, unit = caller.room.settings, caller.request.query_params.get("unit", "")
    zone = settings.of_unit(unit).time_zone
    begins, ends = (datetime.combine(day, time(), zone).astimezone() for day in (first, last + timedelta(days=1)))
    live = caller.within(Exam, unit) & Exam.priority.is_not(None) & (Exam.precedence != Precedence.HISTORICAL)
    live &= ~hidden_from(caller)
    in_period = live & ~Exam.at_bedside & (Exam.last_received_at >= begins) & (Exam.last_received_at < ends)
    step = 1 if (last - first).days < 62 else 7
    volumes = {first + timedelta(days): Counter[Priority]() for days in range(0, (last - first).days + 1, step)}
    late = 0
    with caller.room.ledger.read() as session:
        exams = select(Exam.last_received_at, Exam.priority, Exam.unread_since).where(in_period)
        for received, priority, unread_since in session.execute(exams):
            assert priority
            days = (received.astimezone(zone).date() - first).days
            volumes[first + timedelta(days - days % step)][priority] += 1
            if unread_since and now() - unread_since > READING_LIMIT:
                late += 1
        waits, agreement, accepted = _readings(session, in_period)
        follow_up = _follow_up(session, live, first, min(last, settings.today(unit) - timedelta(days=1)))
        cameras = select(Image.sender, func.count(), func.sum(case((Image.gradable, 0), else_=1))).join(Exam)
        cameras = cameras.where(in_period, Image.superseded.is_(None), Image.grader != "")  # Release 0.1.0 kept none.
        by_camera = [
            (row[0], row[1], row[2]) for row in session.execute(cameras.group_by(Image.sender).order_by(Image.sender))
        ]
    bands = dict.fromkeys([*(f"{low} to {high} h" for low, high in pairwise((0, *_HOURS))), "Over 24 h"], 0)
    for wait in waits:
        bands[list(bands)[sum(wait > timedelta(hours=hours) for hours in _HOURS)]] += 1
    bands["Unsigned after 24 h"] = late
    return Figures(step, volumes, waits, bands, follow_up, by_camera, agreement, accepted)


def _readings(
    session: Session, in_period: ColumnElement[bool]
) -> tuple[list[timedelta], dict[str, Counter[tuple[Any, Any]]], int]:
    """Each exam's wait for its first reading, and its last reading against what the model had said before any."""
    paths = (("laterality",), ("stage", "estimate"), ("plus", "estimate"))
    model = [Revision.result["eyes", place, *path] for place in (0, 1) for path in paths]
    first_image = select(func.min(Image.received_at)).where(Image.exam_id == Exam.id).scalar_subquery()
    signed = (
        select(SignedReading, first_image.label("received_at"), Revision.priority, *model)
        .join(Exam, Exam.id == SignedReading.exam_id)
        .join(Revision, (Revision.exam_id == Exam.id) & (Revision.number == SignedReading.revision))
    )
    firsts: dict[str, Any] = {}
    lasts = {}
    for row in session.execute(signed.where(in_period).order_by(SignedReading.id)):
        firsts.setdefault(row[0].exam_id, row)
        lasts[row[0].exam_id] = reading_of(row[0])
    agreement = {name: Counter[tuple[Any, Any]]() for name in _SCALES}
    for exam_id, (_, _, priority, *grades) in firsts.items():
        reading = lasts[exam_id]
        agreement["priority"][priority, reading.priority] += 1
        for side, stage, plus in (grades[:3], grades[3:]):
            eye = reading.eyes[Laterality(side)] if side else None
            if eye and eye.stage is not None:
                agreement["stage"][stage, eye.stage] += 1
            if eye and eye.plus:
                agreement["plus"][plus, eye.plus] += 1
    waits = sorted(row[0].signed_at - row.received_at for row in firsts.values())
    return waits, agreement, sum(reading.accepted_suggestion for reading in lasts.values())


def _follow_up(session: Session, live: ColumnElement[bool], first: date, last: date) -> dict[str, int]:
    """What became of each date in the period. An urgent exam is followed at the bedside, of which we hear nothing."""
    record = aliased(Infant)
    exams = select(Infant.record_id, Exam.day, Exam.next_exam, Exam.priority, record.closure)
    exams = exams.select_from(Exam)
    exams = exams.join(Infant, Infant.id == Exam.infant_id).join(record, record.id == Infant.record_id).where(live)
    dated = exams.with_only_columns(Infant.record_id).where(Exam.next_exam.between(first, last)).correlate(None)
    exams = exams.where(Infant.record_id.in_(dated))
    rows = session.execute(exams.order_by(Infant.record_id, Exam.day, Exam.taken_at)).all()
    outcomes = dict.fromkeys(("Kept", "Late", "Not yet seen"), 0)
    for row, following in pairwise([*rows, None]):
        if row and row.next_exam and first <= row.next_exam <= last and row.priority is not Priority.URGENT:
            if following and following.record_id == row.record_id:
                outcomes["Kept" if following.day <= row.next_exam else "Late"] += 1
            elif row.closure is None:
                outcomes["Not yet seen"] += 1
    return outcomes


def _lines(figures: Figures) -> Iterator[tuple[object, ...]]:
    for day, counts in figures.volumes.items():
        yield from (("exams", day, priority, counts[priority]) for priority in Priority)
    yield from (("time to reading", band, None, count) for band, count in figures.waits_by_band.items())
    yield from (("follow-up", outcome, None, count) for outcome, count in figures.follow_up.items())
    for camera, images, ungradable in figures.cameras:
        yield from (("images", camera, "all", images), ("images", camera, "not gradable", ungradable))
    for scale, pairs in figures.agreement.items():
        for (model, reader), count in pairs.items():
            yield scale, f"model: {'undecided' if model is None else model}", f"reader: {reader}", count
    yield "suggestions accepted", None, None, figures.accepted
