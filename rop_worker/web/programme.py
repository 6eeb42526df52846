"""How the programme is doing: the figures, their CSV, and the infants behind each audit measure."""

import csv
from dataclasses import dataclass
from datetime import date
from http import HTTPStatus
from io import StringIO
from typing import Any
from urllib.parse import urlencode

from fastapi import APIRouter, Response
from sqlalchemy import select
from sqlalchemy.orm import Session

from rop_clinical import Plus, Priority, Stage
from rop_worker.ledger import Exam, Infant
from rop_worker.records.figures.counts import figures_of
from rop_worker.records.figures.lists import list_behind
from rop_worker.records.figures.measures import MEASURES
from rop_worker.records.figures.scope import HiddenExam, Scope, units_with_data
from rop_worker.records.figures.table import HEADINGS, lines_of
from rop_worker.text.errors import UserError
from rop_worker.text.escaping import as_text_cell
from rop_worker.web import programme_words
from rop_worker.web.access import STAFF, Anyone, Caller, Typed
from rop_worker.web.dates import read_date
from rop_worker.web.pages import NO_UNIT, page
from rop_worker.web.reading.blind import hidden_from

router = APIRouter()
_LONGEST_DAYS = 366
_USUAL_DAYS = 28
_LISTED = 500
_ALL_UNITS = "(all)"  # No unit can have this name.
_SCALES: dict[str, list[Any]] = {"priority": list(Priority), "stage": list(Stage), "plus": list(Plus)}


@dataclass(frozen=True)
class _Asked:
    """The period and the units whose figures a request asks for."""

    scope: Scope
    unit_names: list[str]  # The units that the caller can choose from, by the names in the address.
    typed: Typed  # The form's fields, with the defaults filled in.

    @property
    def unit_name(self) -> str:
        """The units that are counted, as the page and the CSV name them."""
        if self.scope.is_whole_site:
            return _ALL_UNITS
        return " ".join(unit or NO_UNIT for unit in self.scope.todays)

    @property
    def for_page(self) -> dict[str, Any]:
        """The values that both templates use."""
        return {
            "typed": self.typed,
            "unit_names": self.unit_names,
            "unit_name": self.unit_name,
            "query": urlencode(self.typed),
            "words": programme_words,
        }


@router.get("/programme")
def programme(caller: Anyone) -> Response:
    """Show the figures, with plots."""
    try:
        with caller.room.ledger.read() as session:
            asked = _asked(caller, session)
            figures = figures_of(session, asked.scope)
    except UserError as error:
        return _refusal(caller, error)
    return page(caller, "programme", figures=figures, scales=_SCALES, **asked.for_page)


@router.get("/programme.csv")
def programme_csv(caller: Anyone) -> Response:
    """Answer with the figures as a CSV file, one a line."""
    try:
        with caller.room.ledger.read() as session:
            asked = _asked(caller, session)
            figures = figures_of(session, asked.scope)
    except UserError as error:
        return _refusal(caller, error)
    text = StringIO()
    writer = csv.writer(text)
    writer.writerow(HEADINGS)
    for row in lines_of(figures, asked.unit_name):
        writer.writerow(map(as_text_cell, row))
    disposition = f'attachment; filename="programme-{asked.scope.first}-{asked.scope.last}.csv"'
    return Response(text.getvalue(), media_type="text/csv", headers={"Content-Disposition": disposition})


@router.get("/programme/infants")
def infants_behind(caller: Anyone) -> Response:
    """List the infants behind one audit measure, or behind its backlog."""
    measures = {measure.key: measure for measure in MEASURES}
    measure = measures.get(caller.request.query_params.get("measure", ""))
    is_backlog = "backlog" in caller.request.query_params
    try:
        if measure is None:
            raise UserError(f"choose one of the measures {', '.join(measures)}")
        with caller.room.ledger.read() as session:
            asked = _asked(caller, session)
            scope = asked.scope.backlog if is_backlog else asked.scope
            listed, total = list_behind(session, scope, measure, _LISTED)
    except UserError as error:
        return _refusal(caller, error)
    period = f"{scope.first} to {scope.last}"
    if is_backlog:
        period = f"before {asked.scope.first}"
    caller.audit_view(f"list for “{measure.title}”, {asked.unit_name}, {period}")
    return page(caller, "programme_list", measure=measure, scope=scope, listed=listed, total=total, **asked.for_page)


def _refusal(caller: Caller, error: UserError) -> Response:
    with caller.room.ledger.read() as session:
        unit_names = list(_units_of(caller, session))
    typed = Typed(caller.request.query_params.multi_items())
    status = HTTPStatus.UNPROCESSABLE_ENTITY
    return page(caller, "programme", status, typed=typed, unit_names=unit_names, error=error, figures=None)


def _units_of(caller: Caller, session: Session) -> dict[str, str]:
    """Return the units that the caller may see, by the names in the address."""
    units = caller.account.units_as(*STAFF)
    if not units:
        units = sorted({*caller.room.settings.units, *units_with_data(session)} or {""})
    return {unit or NO_UNIT: unit for unit in units}


def _asked(caller: Caller, session: Session) -> _Asked:
    """Read the period and the unit from the address. Raises UserError."""
    query = caller.request.query_params
    units = _units_of(caller, session)
    chosen = query.get("unit", "")
    if chosen and chosen not in units:
        raise UserError(f"there is no such unit among yours, which are {', '.join(units)}")
    counted = [units[chosen]] if chosen else units.values()
    todays = {unit: caller.room.settings.today(unit) for unit in counted}

    last = read_date(query.get("to", ""), "the last day") or max(todays.values())
    usual_first = date.fromordinal(max(last.toordinal() - _USUAL_DAYS + 1, 1))
    first = read_date(query.get("from", ""), "the first day") or usual_first
    if not 0 <= (last - first).days < _LONGEST_DAYS or not 2000 <= first.year < 3000:
        raise UserError(f"choose a period of 1 to {_LONGEST_DAYS} days since 2000, with the first day first")

    blind = select(Exam.id, Infant.record_id, Exam.unit, Exam.day).join(Exam.infant)
    hidden = [HiddenExam(*row) for row in session.execute(blind.where(hidden_from(caller), Exam.image_count > 0))]
    is_whole_site = not chosen and not caller.account.units_as(*STAFF)
    typed = Typed({"from": str(first), "to": str(last), "unit": chosen})
    return _Asked(Scope(first, last, todays, is_whole_site, hidden), list(units), typed)
