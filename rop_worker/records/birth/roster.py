"""The ward's roster, as CSV or XLSX: its sheets, the tables on them, and the parts that are not used.

No message quotes a cell other than a heading.
"""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from itertools import islice
from pathlib import Path

from rop_worker.files.spreadsheets import cell_at, is_workbook, read_sheets, readings
from rop_worker.records.birth.column_names import OF_BIRTH
from rop_worker.records.birth.dates import read_date_column
from rop_worker.records.birth.roster_headings import RosterColumns, find_columns
from rop_worker.records.birth.roster_rows import ID_AS_DATE, RosterRow
from rop_worker.records.birth.roster_unused import Remark, Stray, is_like_infant, strays_among, unused_columns
from rop_worker.text.errors import UserError

Line = tuple[int, list[str]]

_MAX_MEGABYTES = 20
_MAX_TITLE_LINES = 50
_BLANKS = ("", "-", "?", "n/a", "na", "#n/a", "null", "none", "unknown", "empty", "vacant")
_SUMS = r"(grand |sub-?)?totals?\b.*|(sum|mean|median|average|min|max|count):?"
_STAMPS = r"(last )?(updated|printed)\b.*"
_NAMES = ("name", "family", "given", "guardian")  # Kept as written: NFKC would respell Thai.
_OF_PLACE = {"ward", "cot"}


@dataclass
class Roster:
    """All that was found in the file."""

    rows: list[RosterRow] = field(default_factory=list)
    hidden_rows: list[RosterRow] = field(default_factory=list)  # On hidden sheets, and so not used.
    remarks: list[Remark] = field(default_factory=list)
    strays: list[Stray] = field(default_factory=list)
    log_lines: list[tuple[int | None, int]] = field(default_factory=list)  # Later measurements of listed infants.
    other_lines: list[tuple[int | None, int]] = field(default_factory=list)  # Titles, totals and empty cots.
    titles: dict[int, str] = field(default_factory=dict)  # By the sheet's number.

    def in_words(self, remark: Remark) -> str:
        """Return a remark with its sheet's number and title. Keep it out of logs, since a title is anyone's text."""
        if remark.sheet is None:
            return remark.text
        title = f' "{self.titles[remark.sheet]}"' if remark.sheet in self.titles else ""
        return f"sheet {remark.sheet}{title}: {remark.text}"


@dataclass
class _Table:
    columns: RosterColumns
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
    """Return a CSV file's lines, divided into cells at whichever separator gives headings."""
    # Another code page costs only the names that are not ASCII.
    for lines in readings(path, errors="replace", name="the roster", max_megabytes=_MAX_MEGABYTES):
        first: list[Line] = []
        for line in islice(lines, _MAX_TITLE_LINES):
            first.append(line)
            if _headings_at(first, len(first) - 1) or _headings_at(first, max(len(first) - 2, 0)):
                return [*first, *lines]
    return []


def _headings_at(lines: Sequence[Line], index: int) -> tuple[RosterColumns, int] | None:
    _, cells = lines[index]
    below = lines[index + 1][1] if index + 1 < len(lines) else []
    if is_like_infant(cells):
        return None
    return find_columns(cells, below)


def _split(lines: Sequence[Line]) -> tuple[list[Line], list[_Table]]:
    """Return the lines above the first headings, and the tables. Headings that differ begin a new table."""
    tables: list[_Table] = []
    before: list[Line] = []
    index = 0
    while index < len(lines):
        _, cells = lines[index]
        is_near_top = not tables and index < _MAX_TITLE_LINES
        has_numbers = any(re.match(r"[^\s(\[]*\d", cell) for cell in cells)
        found = None
        if is_near_top or not has_numbers:
            found = _headings_at(lines, index)
        if found:
            columns, height = found
            if not tables or not _is_same_layout(columns, tables[-1].columns):
                tables.append(_Table(columns))
            index += height
            continue
        if tables:
            tables[-1].lines.append(lines[index])
        else:
            before.append(lines[index])
        index += 1
    return before, tables


def _is_same_layout(one: RosterColumns, other: RosterColumns) -> bool:
    if one.places != other.places:
        return False
    return all(
        one.words(place) == other.words(place) and one.headings[place].lower == other.headings[place].lower
        for place in one.places.values()
    )


class _Reader:
    """Gathers a roster from its sheets."""

    def __init__(self, today: date, *, is_csv: bool) -> None:
        self.today = today
        self.is_csv = is_csv
        self.roster = Roster()
        self.has_table = False
        self.listed_ids: set[str] = set()  # Of the tables read so far.

    def read_workbook(self, path: Path) -> None:
        sheets = read_sheets(path, "the roster", _MAX_MEGABYTES)
        for number, sheet in enumerate(sheets, 1):
            if sheet.is_hidden:
                hidden = _Reader(self.today, is_csv=False)
                hidden.read_sheet(number, sheet.filled_lines())
                self.roster.hidden_rows += hidden.roster.rows
                self.roster.remarks.append(Remark(number, "it is hidden, and is not used"))
            else:
                shown_number = number if len(sheets) > 1 else None
                self.read_sheet(shown_number, sheet.filled_lines())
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
        strays = strays_among(sheet, before)
        self.roster.strays += strays
        if not tables:
            text = "it is not used, since no line names a patient ID column and one of birth data"
            self.roster.remarks.append(Remark(sheet, text))
            return
        stray_numbers = {stray.line for stray in strays}
        self.roster.other_lines += [(sheet, number) for number, _ in before if number not in stray_numbers]
        self.has_table = True
        for table in tables:
            if _has_several_id_columns(table.columns):
                self._refuse_table(sheet, table)
            else:
                self._read_table(sheet, table.columns, self._infants_lines(sheet, table))

    def _refuse_table(self, sheet: int | None, table: _Table) -> None:
        text = "several columns of IDs; name the one that the camera sends Patient ID"
        if sheet is None:
            raise UserError(f"the roster has {text}")
        self.roster.remarks.append(Remark(sheet, f"it is not used, since it has {text}"))
        self.roster.strays += [Stray(sheet, number, cells) for number, cells in table.lines]

    def _infants_lines(self, sheet: int | None, table: _Table) -> list[Line]:
        """Return the lines that may give an infant's birth data. Each of the others is noted."""
        places = table.columns.places
        may_be_log = table.columns.may_be_log
        lines = []
        for number, cells in table.lines:
            values = _values(cells, places)
            if _is_footer(cells, values):
                self.roster.other_lines.append((sheet, number))
            elif may_be_log and values.get("id", "").casefold() in self.listed_ids:
                self.roster.log_lines.append((sheet, number))
            elif _may_name_infant(values):
                lines.append((number, cells))
            elif is_like_infant(cells):
                self.roster.strays.append(Stray(sheet, number, cells))
            else:
                self.roster.other_lines.append((sheet, number))
        return lines

    def _read_table(self, sheet: int | None, columns: RosterColumns, lines: Sequence[Line]) -> None:
        places = columns.places
        heading = columns.headings[places["born"]].text if "born" in places else ""
        unit = columns.headings[places["weight"]].weight_unit if "weight" in places else None
        values_of = {number: _values(cells, places) for number, cells in lines}
        births = read_date_column([values.get("born", "") for values in values_of.values()], heading, self.today)
        rows = []
        for number, cells in lines:
            values = values_of[number]
            overflows = self.is_csv and any(cells[len(columns.headings) :])  # A stray separator has moved its cells.
            rows.append(RosterRow(sheet, number, values, births.dates[values.get("born", "")], unit, overflows))
        self.roster.rows += rows
        self.listed_ids.update(row.written_id for row in rows if row.id)

        remarks = unused_columns(sheet, columns, [cells for _, cells in lines])
        if births.contradicts_itself:
            remarks.append(Remark(sheet, f"{columns.name(places['born'])} has both the day first and the month first"))
        if births.may_be_half_converted and not self.is_csv:
            text = "mixes date cells with text, so the spreadsheet may have exchanged day and month; type each again"
            remarks.append(Remark(sheet, f"{columns.name(places['born'])} {text}", is_fault=True))
        if all(row.is_too_old(self.today) for row in rows):  # An old table can lose nobody.
            remarks = [replace(remark, is_fault=False) for remark in remarks]
        self.roster.remarks += remarks


def _has_several_id_columns(columns: RosterColumns) -> bool:
    """Columns with the very same heading do not count, since those are tables side by side."""
    chosen = columns.headings[columns.places["id"]]
    return any(key == "id" and columns.headings[place].lower != chosen.lower for place, key in columns.rivals.items())


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]{2,}", text.casefold())


def _values(cells: Sequence[str], places: Mapping[str, int]) -> dict[str, str]:
    values = {}
    for key, place in places.items():
        value = cell_at(cells, place)
        if key not in _NAMES:
            value = unicodedata.normalize("NFKC", value).strip()
        if value.casefold() not in _BLANKS:
            values[key] = value
    return values


def _is_footer(cells: Sequence[str], values: Mapping[str, str]) -> bool:
    """Whether the line is labelled with a word such as Total or Printed."""
    label = next(filter(None, cells))
    if "id" in values and values.keys() & OF_BIRTH:  # Its first cell may then be a note on an infant.
        label = values["id"]
    if re.fullmatch(_STAMPS, label.casefold()):
        return True
    is_name = any(values.get(key) == label for key in _NAMES)  # Sum and Min are also names.
    return bool(re.fullmatch(_SUMS, label.casefold())) and "born" not in values and not is_name


def _may_name_infant(values: Mapping[str, str]) -> bool:
    """Whether a line may be about an infant.

    An empty cot is not, nor is a date or a word such as a month's name that stands alone in the ID column.
    """
    if values.keys() <= _OF_PLACE:
        return False
    if values.keys() == {"id"}:
        is_like_id = re.fullmatch(r"\S*\d\S*|[\d ]+|.*\d{5}.*", values["id"])
        return bool(is_like_id) and not re.fullmatch(ID_AS_DATE, values["id"])
    return True
