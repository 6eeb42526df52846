"""A hospital's own sheet of grades. No message quotes a patient ID, an accession number or a date."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from rop_clinical import Basis, Laterality
from rop_worker.datasets import cells
from rop_worker.datasets.labels import LABELS, given
from rop_worker.datasets.manifest import DATE_ALIASES, LABEL_ALIASES, PATIENT_ID_ALIASES, read_labels, read_readers
from rop_worker.datasets.notes import Notes
from rop_worker.datasets.rows import Labels
from rop_worker.files.spreadsheets import TableRow, read_table
from rop_worker.records.birth.dates import read_dates
from rop_worker.text.errors import UserError

_KEYS = {
    "image": ("file", "file_name", "image_file", "image_name", "image_path", "path"),
    "accession": ("accession_number", "accession_no", "acc_no"),
    "patient_id": (*PATIENT_ID_ALIASES, "patient", "id"),
}
_ALIASES = {
    **dict.fromkeys(LABELS, ()),
    **LABEL_ALIASES,
    **_KEYS,
    "date": DATE_ALIASES,
    "eye": ("laterality", "side"),
}
_LABEL = "|".join(LABELS)
_GRADE_COLUMN = re.compile(rf"(eye_|exam_|reader_?.+_)?({_LABEL})")
_SIDE = r"(od|os|re|le|r|l|right|left)(?:_eye)?"
_SIDED_COLUMNS = (
    re.compile(rf"(?P<head>(?:reader_?.+_)?(?:{_LABEL}))_(?P<side>{_SIDE})(?P<tail>)"),
    re.compile(rf"(?P<head>(?:reader_?.+_)?)(?P<side>{_SIDE})_(?P<tail>{_LABEL})"),
)
_BOTH = {"ou", "both", "both eyes", "be", "bilateral"}


@dataclass(frozen=True)
class SheetGrade:
    """What one line says of one photograph, eye or exam."""

    line: int
    image: str = field(repr=False)
    accession: str = field(repr=False)
    patient_id: str = field(repr=False)
    day: date | None = field(repr=False)
    frame: int | None
    eye: Laterality | None
    labels: Mapping[str, Labels]  # By the field of a row that they belong in.
    readers: Mapping[str, Labels]
    basis: Basis


class _SidedColumn(NamedTuple):
    """A column that grades one eye. `stage_od` is the column `stage` of the side `R`."""

    side: str
    column: str


def read_grades(path: Path, day_first: bool | None, notes: Notes) -> list[SheetGrade]:
    """Read a sheet of grades. Raises UserError."""
    # Names are not used, so any code page does.
    records = read_table(path, (), _ALIASES, errors="replace", one_of=_KEYS)
    columns = records[0].cells if records else {}
    if not any(map(_holds_grades, columns)):
        raise UserError(f"{path} has no grades: name a column {', '.join(LABELS[:-1])} or {LABELS[-1]}")
    unread = [name for name in columns if name not in (*_ALIASES, "frame") and not _holds_grades(name)]
    if unread:
        notes.add(f"Columns of the sheet that were not read: {', '.join(unread)}")
    grades = []
    for record in records:
        found = []
        for part in _by_eye(path, record):
            grade = _grade(path, part, day_first)
            if grade:
                found.append(grade)
        if not found:
            notes.add("Lines of the sheet that give no grade", f"line {record.line}")
        grades += found
    dated = [name for name in unread if re.search("date|visit|day", name) and "birth" not in name]
    if dated and any(not (grade.image or grade.accession or grade.day) for grade in grades):
        # By patient alone, a line could land on another day's exam.
        raise UserError(f"{path}, column {dated[0]}: name it `date` if it is the exam's date, or else remove it")
    return grades


def _holds_grades(column: str) -> bool:
    return bool(_GRADE_COLUMN.fullmatch(column) or _sided(column))


@cache
def _sided(column: str) -> _SidedColumn | None:
    """Read a heading such as `stage_od` or `right_eye_stage`. Return None if it names no eye's grade."""
    for label, aliases in LABEL_ALIASES.items():
        column = re.sub(rf"(?<![^_])({'|'.join(aliases)})(?![^_])", label, column)  # Only whole words.
    for pattern in _SIDED_COLUMNS:
        match = pattern.fullmatch(column)
        if match:
            return _SidedColumn(str(cells.read_side(match["side"])), match["head"] + match["tail"])
    return None


def _by_eye(path: Path, record: TableRow) -> Iterator[TableRow]:
    """Split a line that grades both eyes into a line for each. Its columns that name no eye come last."""
    eyes: dict[str, dict[str, str]] = {}
    for column, cell in record.cells.items():
        sided = _sided(column)
        if sided is None:
            continue
        if cell:  # Read here, so that a fault is told under its own heading.
            label = max((name for name in LABELS if sided.column.endswith(name)), key=len)
            record.read(path, column, cells.LABEL_READERS[label])
        eyes.setdefault(sided.side, {})[sided.column] = cell
    keys = {column: cell for column, cell in record.cells.items() if not _GRADE_COLUMN.fullmatch(column)}
    for side, grades in eyes.items():
        yield TableRow(record.line, keys | grades | {"eye": side})
    if record.cells.get("eye", "").casefold() in _BOTH:
        for side in Laterality:
            yield TableRow(record.line, record.cells | {"eye": side})
    else:
        yield record


def _grade(path: Path, record: TableRow, day_first: bool | None) -> SheetGrade | None:
    """Read one line, or return None if it gives no grade. A plain column grades the file, eye or exam that it names."""
    own = read_labels(path, record)
    of_eye = read_labels(path, record, "eye_")
    of_exam = read_labels(path, record, "exam_")
    readers = read_readers(path, record)
    if not any(map(given, (own, of_eye, of_exam, *readers.values()))):
        return None
    image, accession, patient_id = (record.cells.get(column, "") for column in _KEYS)
    if not (image or accession or patient_id):
        column = next(name for name in reversed(_KEYS) if name in record.cells)
        raise UserError(f"{path} line {record.line}, column {column}: it is empty; fill it in on every line")
    eye = record.read(path, "eye", cells.read_side)
    if eye is None and not image and (given(of_eye) or ("eye" in record.cells and given(own))):
        raise UserError(f"{path} line {record.line}, column eye: say which eye has this grade: R, L or both")
    labels = {"eye_labels": of_eye, "exam_labels": of_exam}
    if given(own) and image:
        labels["labels"] = own
    elif given(own):
        level = "eye" if eye else "exam"
        if given(labels[f"{level}_labels"]):
            raise UserError(f"{path} line {record.line}: it grades one {level} with and without `{level}_`")
        labels[f"{level}_labels"] = own
    day = None
    if not (image or accession) and "date" in record.cells:
        day = record.read(path, "date", partial(_read_day, day_first=day_first))
    return SheetGrade(
        line=record.line,
        image=image,
        accession=accession,
        patient_id=patient_id,
        day=day,
        frame=record.read(path, "frame", cells.read_whole_number),
        eye=eye,
        labels=labels,
        readers=readers,
        basis=record.read(path, "labelled_by", cells.read_basis) or Basis.EXPERT_LABELLED,
    )


def _read_day(text: str, day_first: bool | None) -> date:
    try:
        days = read_dates(text)
    except ValueError:
        raise ValueError("it is empty or not a date; write it as year-month-day") from None
    match = re.match(r"(\d\d?)\W+(\d\d?)\W+(\d+)", text)
    if day_first is not None and match:
        first, second, year = map(int, match.groups())
        wanted = (first, second) if day_first else (second, first)
        days = frozenset(day for day in days if (day.day, day.month) == wanted and day.year % 100 == year % 100)
        if not days:
            raise ValueError("the date is not in the order that --dates gives")
    if len(days) > 1:
        raise ValueError("the date can be read in two ways; pass --dates day-first or --dates month-first")
    return min(days)
