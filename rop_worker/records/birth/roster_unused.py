"""Whether a line or column of a roster that is not used may hold an infant or its birth data."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date

from rop_worker.files.spreadsheets import cell_at
from rop_worker.records.birth.column_names import OF_BIRTH, is_id_heading
from rop_worker.records.birth.dates import OLDEST_LISTED, read_dates
from rop_worker.records.birth.roster_headings import RosterColumns
from rop_worker.records.birth.values import read_gestation, read_weight

_LIKE_ID = r"[a-zA-Z]+[-/]?\d[\w/-]*|.*\d{5}.*"


@dataclass(frozen=True)
class Remark:
    """Something to tell of a sheet, a column or some lines."""

    sheet: int | None
    text: str
    is_fault: bool = False  # An infant or its data may have been lost.


@dataclass(frozen=True)
class Stray:
    """A line that may be an infant's, and that no headings fit."""

    sheet: int | None
    line: int
    cells: Sequence[str]
    id_place: int | None = None  # Where a heading names its patient ID.

    @property
    def ids(self) -> set[str]:
        """The cells that may be its patient ID, case-folded."""
        if self.id_place is not None:
            return {cell_at(self.cells, self.id_place).casefold()}
        return {cell.casefold() for cell in self.cells if _kind_of(cell) == "id"}

    def is_too_old(self, today: date) -> bool:
        """Whether it has dates, and all are over a year ago."""
        days = []
        for cell in self.cells:
            if _kind_of(cell) == "date":
                days += [day for day in read_dates(cell) if day <= today]
        return bool(days) and max(days) < today - OLDEST_LISTED


def strays_among(sheet: int | None, lines: Sequence[tuple[int, list[str]]]) -> list[Stray]:
    """Return the lines that look like an infant's, or have a number under a heading for patient IDs."""
    strays = []
    id_place = None
    for number, cells in lines:
        has_id = id_place is not None and re.fullmatch(r"\S*\d\S*", cell_at(cells, id_place))
        if has_id:
            strays.append(Stray(sheet, number, cells, id_place))
        elif is_like_infant(cells):
            strays.append(Stray(sheet, number, cells))
        elif id_place is None:
            id_place = next((place for place, cell in enumerate(cells) if cell and is_id_heading(cell)), None)
    return strays


def unused_columns(sheet: int | None, columns: RosterColumns, rows: Sequence[Sequence[str]]) -> list[Remark]:
    """Return a remark on each column that is not used."""
    remarks = []
    places = columns.places
    if rows and not places.keys() & {"gestation", "days", "weight"}:
        text = "no column is named as the gestational age or the birth weight; check the columns' names"
        remarks.append(Remark(sheet, text, is_fault=True))
    filled: set[int] = set()
    for cells in rows:
        filled.update(place for place, cell in enumerate(cells) if cell)
    headed = {place for place in range(len(columns.headings)) if columns.words(place)}
    for place in sorted((filled | headed) - set(places.values())):
        name = columns.name(place)
        rival = columns.rivals.get(place, "")
        suggests = columns.headings[place].suggests if place < len(columns.headings) else None
        if rival in {"id", *OF_BIRTH} and _has_other_values(rows, place, places[rival]):
            text = f"{name} is not used, since {columns.name(places[rival])} means the same; rename one"
            remarks.append(Remark(sheet, text, is_fault=True))
        elif place in filled and suggests and suggests not in places:
            remarks.append(Remark(sheet, f"{name} is not used, and may hold birth data; check its name", is_fault=True))
        elif _may_hold_days(columns, place, rows):
            text = f"{name} is not used, and may hold the gestation's days; name it GA days"
            remarks.append(Remark(sheet, text, is_fault=True))
        else:
            remarks.append(Remark(sheet, f"{name} is not used"))
    return remarks


def _has_other_values(rows: Sequence[Sequence[str]], place: int, used_place: int) -> bool:
    """Whether a column says anything that the column which is used in its place does not."""
    return any(cell_at(row, place) not in ("", cell_at(row, used_place)) for row in rows)


def _may_hold_days(columns: RosterColumns, place: int, rows: Sequence[Sequence[str]]) -> bool:
    """Whether a column of numbers from 0 to 6 follows one of whole weeks."""
    if "days" in columns.places or columns.places.get("gestation") != place - 1:
        return False
    pairs = [f"{cell_at(row, place - 1)}+{cell_at(row, place)}" for row in rows if cell_at(row, place)]
    return bool(pairs) and all(re.fullmatch(r"\d\d\+[0-6]", pair) for pair in pairs)


def is_like_infant(cells: Sequence[str]) -> bool:
    """Whether a line has two of an ID, a date, a gestation and a weight. Bare numbers need a third."""
    kinds = {_kind_of(cell) for cell in cells} - {None}
    return len(kinds) > 2 or len(kinds - {"weeks", "weight"}) == 2


def _kind_of(cell: str) -> str | None:
    """Return what a cell looks like: "id", "date", "gestation", "weeks" for a bare number of them, or "weight"."""
    if len(cell) >= 40 or not re.search(r"\d", cell):
        return None
    with suppress(ValueError):
        read_gestation(cell)
        return "weeks" if cell.isdigit() else "gestation"
    with suppress(ValueError):
        read_weight(cell, "g")
        return "weight"
    with suppress(ValueError):
        if not cell.isdigit():
            read_dates(cell)
            return "date"
    if re.fullmatch(_LIKE_ID, cell):
        return "id"
    return None
