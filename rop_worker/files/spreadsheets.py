"""Tables as people save them: any separator, heading case, title lines and empty rows. No message quotes a cell."""

import codecs
import csv
import re
import unicodedata
import warnings
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, time
from decimal import Decimal
from io import StringIO
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile

from rop_worker.text.errors import UserError

T = TypeVar("T")
Lines = Iterator[tuple[int, list[str]]]  # The number and cells of each line that is not empty.

MAX_MEGABYTES = 200
_MAX_TITLE_LINES = 50
_END = "\x1a"  # Added as a last line, which an open quotation mark would swallow.
_HINT = re.compile(r"[(\[][^)\]]*(/|\d\s*-\s*\d|yy)[^)\]]*[)\]]")  # As in "Stage (0-5)" and "Eye (OD/OS)".
_MERGED_CELL = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
_FORMAT_PART = re.compile(r'"[^"]*"|\\.|[0 -]')  # Of a number format such as 0000000 or "N-"000-000.
_USUAL_WIDTH = 256  # In columns.
_EXACT_BELOW = 10**15  # Excel keeps fifteen digits of a number.


class TableRow(NamedTuple):
    """One line of a table, by its columns' names."""

    line: int
    cells: dict[str, str]  # By `column_name`. Every column of the table is a key.

    def read(self, path: Path, column: str, parse: Callable[[str], T]) -> T:
        """Parse a cell, which is empty if there is no such column. A ValueError gets its line and column added."""
        try:
            return parse(self.cells.get(column, ""))
        except ValueError as error:
            raise UserError(f"{path} line {self.line}, column {column}: {error}") from None


class Sheet(NamedTuple):
    """One sheet of a workbook."""

    title: str
    is_hidden: bool
    lines: list[tuple[int, list[str]]]
    merged: list[tuple[int, int, int]]  # The column, from 0, and the first and last line of each merged cell.

    def filled_lines(self) -> list[tuple[int, list[str]]]:
        """Return the lines, with the value of a cell that is merged downwards repeated in each."""
        numbers = [number for number, _ in self.lines]
        filled = {number: list(cells) for number, cells in self.lines}
        filled_to: dict[int, int] = {}
        for column, first, last in sorted(self.merged):
            value = cell_at(filled.get(first, []), column)
            if not value or first <= filled_to.get(column, 0):  # Only in a damaged file do they overlap.
                continue
            filled_to[column] = last
            for number in numbers[bisect_right(numbers, first) : bisect_right(numbers, last)]:
                cells = filled[number]
                cells.extend([""] * (column + 1 - len(cells)))
                cells[column] = value
        return list(filled.items())


def read_table(
    path: Path,
    required: Collection[str],
    aliases: Mapping[str, Sequence[str]] | None = None,
    *,
    one_of: Collection[str] = (),
    errors: str = "strict",
) -> list[TableRow]:
    """Read the rows of a CSV or XLSX file, below the first line that names every `required` column and any `one_of`.

    `aliases` gives a column's other names, best first; they count only where it does not go by its own.
    """
    spellings = {name: [name] for name in required} | {name: [name, *more] for name, more in (aliases or {}).items()}

    def names_of(titles: Sequence[str]) -> list[str]:
        names = _renamed([column_name(title) for title in titles], spellings)
        if not set(required) <= set(names):
            return []
        if one_of and not set(one_of) & set(names):
            return []
        return names

    found = find_header(readings(path, errors=errors), names_of)
    if found is None:
        wanted = ", ".join(filter(None, [*required, " or ".join(one_of)]))
        raise UserError(
            f"{path}: no line names the columns {wanted}; check their names, and that it is CSV UTF-8 or XLSX"
        )
    titles, names, lines = found
    return [_record(path, line, names, cells) for line, cells in lines if cells != titles]


def cell_at(cells: Sequence[str], index: int) -> str:
    """Return a line's cell at an index. Beyond the line's end it is empty."""
    return cells[index] if index < len(cells) else ""


def letters(name: str) -> str:
    """Return a name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def column_name(title: str) -> str:
    """Return the name that a heading goes by: `Plus score (1-9)` becomes `plus_score`."""
    plain = unicodedata.normalize("NFKC", title).casefold()
    words = re.findall(r"[^\W_]+", _HINT.sub("", plain))
    return "_".join(words)


def find_header(candidates: Iterable[Lines], recognise: Callable[[list[str]], T]) -> tuple[list[str], T, Lines] | None:
    """Find the first line for which `recognise` gives a result. Return that line, the result, and the lines below."""
    for lines in candidates:
        for _, titles in islice(lines, _MAX_TITLE_LINES):
            columns = recognise(titles)
            if columns:
                return titles, columns, lines
    return None


def is_workbook(path: Path) -> bool:
    """Whether the file is named as an XLSX workbook. Any other is read as CSV."""
    return path.suffix.lower() in (".xlsx", ".xlsm")


def readings(
    path: Path, *, errors: str = "strict", name: str = "", max_megabytes: int = MAX_MEGABYTES
) -> Iterator[Lines]:
    """Yield the lines of each table that a file may hold: a workbook's sheets, or a CSV file split at each separator.

    Messages call the file `name`, if one is given.
    """
    if is_workbook(path):
        return (iter(sheet.lines) for sheet in read_sheets(path, name or str(path), max_megabytes))
    return _csv_readings(path, name or str(path), max_megabytes, errors)


def _csv_readings(path: Path, name: str, max_megabytes: int, errors: str) -> Iterator[Lines]:
    try:
        if path.stat().st_size > max_megabytes * 10**6:
            raise UserError(f"{name} is larger than {max_megabytes} MB")
        content = path.read_bytes()
        encoding = "utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
        text = content.decode(encoding, errors)
    except OSError as error:
        raise UserError(f"{name} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UserError(f"{name} is not UTF-8 text; save it as CSV UTF-8") from None
    if "\0" in text:  # Its headings would still be recognised, and none of its cells.
        raise UserError(f"{name} is a workbook, or UTF-16 text without its byte order mark; save it as CSV UTF-8")
    return (_csv_lines(text, separator, name) for separator in ",;\t|")


def _csv_lines(text: str, separator: str, name: str) -> Lines:
    reader = csv.reader(StringIO(f"{text}\n{_END}", newline=None), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for written in reader:
            if written and written[-1].endswith(_END):
                if written != [_END]:
                    raise UserError(f"{name} has a quotation mark that is never closed, on line {line}")
                return
            cells = [cell.strip() for cell in written]
            if any(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise UserError(f"{name} is not CSV, or has a quotation mark that is never closed, on line {line}") from None


def read_sheets(path: Path, name: str, max_megabytes: int) -> list[Sheet]:
    """Read every sheet of a workbook. Messages call the file `name`."""
    from openpyxl.reader.excel import ExcelReader  # Slow to import, and CSV files do not need it.

    try:
        with path.open("rb") as file:
            with ZipFile(file) as archive:
                if sum(member.file_size for member in archive.infolist()) > max_megabytes * 10**6:
                    raise UserError(f"{name} unpacks to more than {max_megabytes} MB")
            with warnings.catch_warnings(action="ignore"):  # About styles and drop-down lists.
                reader = ExcelReader(file, read_only=True, data_only=True)
                reader.read()
                members = {sheet.name: relation.target for sheet, relation in reader.parser.find_sheets()}
                return [_sheet(sheet, reader.archive.read(members[sheet.title])) for sheet in reader.wb.worksheets]
    except OSError as error:
        raise UserError(f"{name} cannot be read: {error.strerror or error}") from None
    except (BadZipFile, KeyError, ValueError, ParseError):
        raise UserError(f"{name} is damaged, locked with a password, or not an XLSX workbook") from None


def _sheet(sheet: Any, xml: bytes) -> Sheet:
    """Read one sheet. Its merged cells come from its XML, since openpyxl's read-only mode does not give them.

    The other mode would make an object of every cell in a merged range.
    """
    from openpyxl.utils import range_boundaries

    sheet.reset_dimensions()  # Some writers declare too few rows, or a million.
    rows = enumerate(map(_texts, sheet.rows), 1)
    lines = [(line, cells) for line, cells in rows if any(cells)]
    merged = []
    for reference in _MERGED_CELL.findall(xml):
        column, first, _, last = range_boundaries(reference.decode())
        merged.append((column - 1, first, last))
    return Sheet(sheet.title, sheet.sheet_state != "visible", lines, merged)


def _texts(row: Sequence[Any]) -> list[str]:
    """Return a row's cells as text. A border or a colour can stretch a row to 16,384 cells, which are left off."""
    if not row:  # A sheet may have a million of these.
        return []
    filled_to = max((index + 1 for index, cell in enumerate(row) if cell.value is not None), default=0)
    return [_text(cell) for cell in row[: max(filled_to, _USUAL_WIDTH)]]


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) is int and value >= 0:
        return _whole_number(value, cell.number_format)
    if value is None:
        return ""
    return str(value).strip()


def _whole_number(value: int, number_format: str) -> str:
    """Return a number as the cell shows it, with any zeros that its format pads it with, as for an ID."""
    if value >= _EXACT_BELOW:
        return f"{Decimal(value):.14E}"
    if number_format.count("0") <= 2:
        return str(value)
    parts = _FORMAT_PART.findall(number_format)
    if "0" not in parts or "".join(parts) != number_format:
        return str(value)
    digits = str(value).zfill(parts.count("0"))
    remaining = parts.count("0")
    shown = ""
    for part in parts:
        if part == "0":  # The first zero takes the digits that the format has no place for.
            remaining -= 1
            taken = len(digits) - remaining
            shown += digits[:taken]
            digits = digits[taken:]
        else:
            shown += part.strip('"').removeprefix("\\")
    return shown.strip()


def _renamed(names: list[str], spellings: Mapping[str, Sequence[str]]) -> list[str]:
    """Give each known column its own name, in place of the best of its spellings that the table has."""
    written = [name.replace("_", "") for name in names]
    renamed = list(names)
    for name, others in spellings.items():
        candidates = (column_name(other).replace("_", "") for other in others)
        best = next((word for word in candidates if word in written), None)
        for index, word in enumerate(written):
            if word == best:
                renamed[index] = name
    return renamed


def _record(path: Path, line: int, names: list[str], written: list[str]) -> TableRow:
    if any(written[len(names) :]):
        raise UserError(f"{path} line {line}: it has more cells than there are columns")
    cells = dict.fromkeys(filter(None, names), "")
    for name, cell in zip(names, written, strict=False):
        if name and cell:
            if cells[name] not in ("", cell):
                raise UserError(f"{path} line {line}, column {name}: two columns have this name, and they differ")
            cells[name] = cell
    return TableRow(line, cells)
