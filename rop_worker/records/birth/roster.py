"""The ward's roster, as CSV or XLSX: its sheets, the tables on them, and the parts that are not used.

No message quotes a cell other than a heading.
"""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from itertools import islice
from pathlib import Path

from rop_worker.errors import UserError
from rop_worker.records.birth.dates import read_date_column
from rop_worker.records.birth.roster_headings import Columns, find_columns
from rop_worker.records.birth.roster_rows import Row
from rop_worker.records.birth.roster_unused import Remark, cell_at, is_like_infant, lists_ids, unused_columns
from rop_worker.spreadsheets import is_workbook, read_sheets, readings

Line = tuple[int, list[str]]

_MAX_MEGABYTES = 20
_MAX_TITLE_LINES = 50
_BLANKS = ("", "-", "?", "n/a", "na", "#n/a", "null", "none", "unknown")
_SUMS = r"(grand |sub-?)?totals?\b.*|(sum|mean|average|count):?"  # In the ID column, these name no infant.
_NAMES = ("name", "family", "given", "guardian")  # Kept as written: NFKC would respell Thai.
_OF_PLACE = {"ward", "cot"}


@dataclass
class Roster:
    """All that was found in the file."""

    rows: list[Row] = field(default_factory=list)
    hidden_rows: list[Row] = field(default_factory=list)  # On hidden sheets, and so not used.
    remarks: list[Remark] = field(default_factory=list)
    stray_lines: list[tuple[int | None, int]] = field(default_factory=list)  # Like an infant's, under no headings.
    other_lines: list[tuple[int | None, int]] = field(default_factory=list)  # Titles, totals and empty cots.
    titles: dict[int, str] = field(default_factory=dict)  # By the sheet's number.

    def in_words(self, remark: Remark) -> str:
        """A remark with its sheet's number and title. Keep it out of logs, since a title is anyone's text."""
        if remark.sheet is None:
            return remark.text
        title = f' "{self.titles[remark.sheet]}"' if remark.sheet in self.titles else ""
        return f"sheet {remark.sheet}{title}: {remark.text}"


@dataclass
class _Table:
    columns: Columns
    lines: list[Line] = field(default_factory=list)


def read_roster(path: Path, today: date | None = None) -> Roster:
    """Read every table on every visible sheet. Raises UserError if the file cannot be read, or has no table."""
    reader = _Reader(today or date.today(), is_csv=not is_workbook(path))
    if reader.is_csv:
        reader.read_sheet(None, _csv_lines(path))
    else:
        reader.read_workbook(path)
    if not reader.has_table:
        raise UserError(
            "the roster has no visible line that names one patient ID column and a gestational age or birth weight "
            "column; check the columns' names"
        )
    return reader.roster


def _csv_lines(path: Path) -> list[Line]:
    """The lines, cut at the separator that gives headings."""
    # Another code page costs only the names that are not ASCII.
    for lines in readings(path, errors="replace", name="the roster", max_megabytes=_MAX_MEGABYTES):
        first: list[Line] = []
        for line in islice(lines, _MAX_TITLE_LINES):
            first.append(line)
            if _headings_at(first, len(first) - 1) or _headings_at(first, max(len(first) - 2, 0)):
                return [*first, *lines]
    return []


def _headings_at(lines: Sequence[Line], index: int) -> tuple[Columns, int] | None:
    cells = lines[index][1]
    below = lines[index + 1][1] if index + 1 < len(lines) else []
    return None if is_like_infant(cells) else find_columns(cells, below)


def _split(lines: Sequence[Line]) -> tuple[list[Line], list[_Table]]:
    """The lines above the first headings, and the tables. Headings that differ begin a new table."""
    tables: list[_Table] = []
    before: list[Line] = []
    index = 0
    while index < len(lines):
        cells = lines[index][1]
        is_near_top = not tables and index < _MAX_TITLE_LINES
        has_numbers = any(re.match(r"[^\s(\[]*\d", cell) for cell in cells)
        found = _headings_at(lines, index) if is_near_top or not has_numbers else None
        if found:
            columns, height = found
            if not tables or not _is_same_layout(columns, tables[-1].columns):
                tables.append(_Table(columns))
            index += height
        else:
            (tables[-1].lines if tables else before).append(lines[index])
            index += 1
    return before, tables


def _is_same_layout(one: Columns, other: Columns) -> bool:
    return one.places == other.places and all(one.words(place) == other.words(place) for place in one.places.values())


class _Reader:
    """Gathers a roster from its sheets."""

    def __init__(self, today: date, *, is_csv: bool) -> None:
        self.today = today
        self.is_csv = is_csv
        self.roster = Roster()
        self.has_table = False

    def read_workbook(self, path: Path) -> None:
        sheets = read_sheets(path, "the roster", _MAX_MEGABYTES)
        for number, sheet in enumerate(sheets, 1):
            if sheet.is_hidden:
                hidden = _Reader(self.today, is_csv=False)
                hidden.read_sheet(number, sheet.filled_lines())
                self.roster.hidden_rows += hidden.roster.rows
                self.roster.remarks.append(Remark(number, "it is hidden, and is not used"))
            else:
                self.read_sheet(number if len(sheets) > 1 else None, sheet.filled_lines())
        if len(sheets) > 1:
            self._keep_titles([sheet.title for sheet in sheets])

    def _keep_titles(self, titles: Sequence[str]) -> None:
        """Keep the sheets' titles for messages, except any that may name an infant."""
        personal = {"baby"}
        for row in (*self.roster.rows, *self.roster.hidden_rows):
            personal.add(row.id)
            personal.update(_words(" ".join(row.cells.get(key, "") for key in _NAMES)))
        for number, title in enumerate(titles, 1):
            words = {title.casefold(), *title.casefold().split(), *_words(title)}
            if not words & personal and not re.search(r"\d{5}", title):
                self.roster.titles[number] = title

    def read_sheet(self, sheet: int | None, lines: Sequence[Line]) -> None:
        before, tables = _split(lines)
        if not tables:
            self._pass_over_sheet(sheet, lines)
            return
        for number, cells in before:
            unused = self.roster.stray_lines if is_like_infant(cells) else self.roster.other_lines
            unused.append((sheet, number))
        for table in tables:
            self._read_table(sheet, table)

    def _pass_over_sheet(self, sheet: int | None, lines: Sequence[Line]) -> None:
        text = "it is not used, since no line names a patient ID column and one of birth data"
        like_infants = [number for number, cells in lines if is_like_infant(cells)]
        self.roster.stray_lines += [(sheet, number) for number in like_infants]
        has_ids = lists_ids([cells for _, cells in lines[:_MAX_TITLE_LINES]])
        self.roster.remarks.append(Remark(sheet, text, is_fault=has_ids and not like_infants))

    def _read_table(self, sheet: int | None, table: _Table) -> None:
        headings = table.columns.headings
        places = table.columns.places
        rival_ids = [place for place, key in table.columns.rivals.items() if key == "id"]
        if any(headings[place].lower != headings[places["id"]].lower for place in rival_ids):
            text = "several columns of IDs; name the one that the camera sends Patient ID"
            if sheet is None:
                raise UserError(f"the roster has {text}")
            self.has_table = True
            self.roster.remarks.append(Remark(sheet, f"it is not used, since it has {text}", is_fault=True))
            self.roster.stray_lines += [(sheet, number) for number, _ in table.lines]
            return
        self.has_table = True
        listed = []
        for number, cells in table.lines:
            values = _values(cells, places)
            if _may_name_infant(values):
                listed.append((number, cells, values))
            elif is_like_infant(cells) and not re.fullmatch(_SUMS, values.get("id", "").casefold()):
                self.roster.stray_lines.append((sheet, number))
            else:
                self.roster.other_lines.append((sheet, number))

        heading = headings[places["born"]].text if "born" in places else ""
        births = read_date_column([values.get("born", "") for _, _, values in listed], heading, self.today)
        if births.contradicts_itself:
            name = table.columns.name(places["born"])
            self.roster.remarks.append(Remark(sheet, f"{name} has both the day first and the month first"))
        unit = headings[places["weight"]].weight_unit if "weight" in places else None
        for number, cells, values in listed:
            overflows = self.is_csv and any(cells[len(headings) :])  # A stray separator has moved its cells.
            born = births.dates[values.get("born", "")]
            self.roster.rows.append(Row(sheet, number, values, born, unit, overflows, self.is_csv))
        self.roster.remarks += unused_columns(sheet, table.columns, [cells for _, cells, _ in listed])


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]{3,}", text.casefold())


def _values(cells: Sequence[str], places: Mapping[str, int]) -> dict[str, str]:
    values = {}
    for key, place in places.items():
        value = cell_at(cells, place)
        if key not in _NAMES:
            value = unicodedata.normalize("NFKC", value).strip()
        if value.casefold() not in _BLANKS:
            values[key] = value
    return values


def _may_name_infant(values: dict[str, str]) -> bool:
    """False for an empty cot, a total, and words such as a month's name that stand alone in the ID column."""
    patient_id = values.get("id", "")
    if values.keys() <= _OF_PLACE or (re.fullmatch(_SUMS, patient_id.casefold()) and "born" not in values):
        return False
    if values.keys() == {"id"}:
        return bool(re.fullmatch(r"\S*\d\S*|[\d ]+", patient_id))
    return True
