"""The CSV that lists a training set. Paths in it are relative to the file."""

import csv
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from rop_worker.errors import UserError
from rop_worker.grading.segmenter import MASKS

_ANSWERS = {"yes": True, "true": True, "1": True, "no": False, "false": False, "0": False, "": None}


@dataclass(frozen=True)
class Row:
    image: Path
    camera: str
    group: str  # Photographs that may show the same eye.
    fold: int
    rop: bool | None
    masks: Mapping[str, Path]  # A missing mask was not drawn; the structure may still be there.


def read_manifest(path: Path) -> list[Row]:
    """Rows of a manifest, or of the `manifest.csv` in a folder."""
    path = path / "manifest.csv" if path.is_dir() else path
    rows = [_row(path, line, cells) for line, cells in read_table(path, required=("image", "fold", "rop"))]
    folds: dict[str, int] = {}
    for row in rows:
        if folds.setdefault(row.group, row.fold) != row.fold:
            raise UserError(f"{path}: group {row.group} is in two folds, so its test figures would be too good")
    if len({row.fold for row in rows}) < 3:
        raise UserError(f"{path}: thresholds are chosen out of fold, which needs at least three folds")
    return rows


def read_table(path: Path, required: tuple[str, ...]) -> Iterator[tuple[int, dict[str, str]]]:
    """Line numbers and cells of a CSV, whatever its separator, header case, title lines and empty rows."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        raise UserError(f"cannot read {path} as UTF-8 text: {error}") from error
    for start, line in enumerate(lines):
        for separator in ",;\t|":
            header = [cell.strip().lower() for cell in next(csv.reader([line], delimiter=separator), [])]
            if set(required) <= set(header):
                for number, cells in enumerate(csv.reader(lines[start + 1 :], delimiter=separator), start + 2):
                    if any(cell.strip() for cell in cells):
                        yield number, dict.fromkeys(header, "") | dict(zip(header, map(str.strip, cells), strict=False))
                return
    raise UserError(f"{path}: no header row with the columns {', '.join(required)}")


def _row(path: Path, line: int, cells: dict[str, str]) -> Row:
    def file(column: str) -> Path:
        found = path.parent / cells[column].replace("\\", "/")
        if not found.is_file():
            raise UserError(f"{path} line {line}, column {column}: no file {cells[column]!r}")
        return found

    if cells["rop"].lower() not in _ANSWERS:
        raise UserError(f"{path} line {line}, column rop: {cells['rop']!r} is not yes, no or empty")
    if not cells["fold"].isdecimal():
        raise UserError(f"{path} line {line}, column fold: {cells['fold']!r} is not a whole number")
    return Row(
        image=file("image"),
        camera=cells.get("camera", "").lower() or "unknown",
        group=cells.get("group") or cells["image"],
        fold=int(cells["fold"]),
        rop=_ANSWERS[cells["rop"].lower()],
        masks={name: file(name) for name in MASKS if cells.get(name)},
    )
