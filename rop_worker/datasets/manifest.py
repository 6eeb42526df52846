"""The CSV that lists a labelled set. Paths in it are relative to the file."""

import os
import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, product
from pathlib import Path

from rop_clinical import Basis
from rop_worker.datasets import cells
from rop_worker.datasets.labels import LABELS, Contradiction, combine, differences, excess, given, settle, spell
from rop_worker.datasets.rows import Labels, ManifestRow
from rop_worker.datasets.writing import write_table
from rop_worker.files.spreadsheets import TableRow, column_name, read_table
from rop_worker.grading.results import BOX_CLASSES, MASKS
from rop_worker.text.errors import UserError

LABEL_ALIASES = {
    "stage": ("rop_stage",),
    "plus": ("plus_disease",),
    "zone": ("rop_zone",),
    "aggressive": ("aggressive_rop", "a_rop", "ap_rop"),
    "laser": ("laser_scars",),
    "gradable": ("gradeable",),
    "labelled_by": ("labeled_by",),
}
PATIENT_ID_ALIASES = ("mrn", "hospital_number", "hospital_no", "patient_number", "patient_no", "infant_id")
DATE_ALIASES = ("exam_date", "study_date", "date_of_exam", "examination_date", "visit_date", "screening_date")
_BOX_COLUMNS = {column_name(f"box_{name}"): name for name in BOX_CLASSES}
LABEL_COLUMNS = tuple(prefix + name for prefix, name in product(("", "eye_", "exam_"), LABELS))
ALIASES: Mapping[str, Sequence[str]] = {
    **dict.fromkeys((*LABEL_COLUMNS, *_BOX_COLUMNS), ()),
    **LABEL_ALIASES,
    "image": ("image_path", "image_file", "file", "file_name", "path"),
    "patient": ("patient_id", *PATIENT_ID_ALIASES, "infant", "subject_id", "subject", "group"),
    "exam": ("exam_id", "visit", "visit_id", *DATE_ALIASES, "accession", "accession_number", "date"),
    "site": ("hospital", "centre", "center"),
    "eye": ("laterality", "side"),
    "held_out": ("hold_out",),
}
_READER = re.compile(rf"reader_?(?P<reader>.+?)_(?P<label>{'|'.join(LABELS)})")
_TIME_OF_DAY = re.compile(r"(?<=\d)[T ,]+\d\d?:\d\d.*")  # Each photograph has its own; they are one exam.
_ALWAYS_WRITTEN = ("image", "patient", "fold")
_FORMULA = r"['=+\-@\s]"  # A spreadsheet runs a cell that starts so, unless an apostrophe comes first.


def read_manifest(path: Path, *, require_files: bool = True) -> list[ManifestRow]:
    """Read a manifest, or the `manifest.csv` in a folder. Raises UserError."""
    path = manifest_file(path)
    return rows_of(path, read_table(path, ("image",), ALIASES), require_files=require_files)


def manifest_file(path: Path) -> Path:
    """Return the manifest's file, given that file or its folder."""
    return path / "manifest.csv" if path.is_dir() else path


def rows_of(path: Path, records: Sequence[TableRow], *, require_files: bool = True) -> list[ManifestRow]:
    """Return a row for each record of a table that was read with `ALIASES`."""
    if not records:
        raise UserError(f"{path} lists no images")
    for column in records[0].cells:
        if column.startswith("box_") and column not in _BOX_COLUMNS:
            raise UserError(f"{path}, column {column}: the box classes are {', '.join(BOX_CLASSES)}")
    reader = _RowReader(path, require_files, names_patients=any(record.cells.get("patient") for record in records))
    return reconcile(path, _with_namesakes_parted([reader.row(record) for record in records]))


def read_labels(path: Path, record: TableRow, prefix: str = "") -> Labels:
    """Read the columns `<prefix><label>`, and fill in the labels that follow from them."""
    values = {}
    for name in LABELS:
        if record.cells.get(prefix + name):
            values[name] = record.read(path, prefix + name, cells.LABEL_READERS[name])
    try:
        return settle(Labels(**values))
    except Contradiction as error:
        raise UserError(f"{path} line {record.line}, column {prefix}{error.label}: {error}") from None


def read_readers(path: Path, record: TableRow) -> dict[str, Labels]:
    """Read the columns `reader_<name>_<label>`, and return the labels of each reader who gave any."""
    prefixes = {}
    for column, cell in record.cells.items():
        match = cell and _READER.fullmatch(column)
        if match:
            prefixes[match["reader"]] = column.removesuffix(match["label"])
    readers = {reader: read_labels(path, record, prefix) for reader, prefix in prefixes.items()}
    return {reader: labels for reader, labels in readers.items() if given(labels)}


def reconcile(path: Path, rows: Sequence[ManifestRow]) -> list[ManifestRow]:
    """Give every row of an eye or exam the labels that any of them gives it, and refuse those that disagree."""
    eyes = _shared_labels(path, rows, "eye", lambda row: (row.patient, row.exam, row.eye))
    exams = _shared_labels(path, rows, "exam", lambda row: (row.patient, row.exam))
    reconciled = [
        replace(row, eye_labels=eye, exam_labels=exam) for row, eye, exam in zip(rows, eyes, exams, strict=True)
    ]
    for row in reconciled:
        _refuse_a_part_worse_than_its_whole(path, row)
    return reconciled


def _refuse_a_part_worse_than_its_whole(path: Path, row: ManifestRow) -> None:
    for (part_prefix, part), (whole_prefix, whole) in combinations(row.labels_by_prefix.items(), 2):
        name = excess(part, whole)
        if name:
            raise UserError(
                f"{path} line {row.line}, column {part_prefix}{name}: {spell(getattr(part, name))} is worse than "
                f"{whole_prefix}{name} {spell(getattr(whole, name))}, "
                f"which is the worst of the whole {whole_prefix.removesuffix('_')}"
            )


def write_manifest(path: Path, rows: Iterable[ManifestRow]) -> None:
    """Write a manifest, whole or not at all. Columns that no row fills are left out."""
    folder = path.parent.resolve()
    records = [_cells_of(row, folder) for row in rows]
    fixed_columns = _cells_of(ManifestRow(path, ""), folder).keys()
    further_columns = sorted(set().union(*records) - fixed_columns)  # Those of boxes and readers.
    write_table(path, [*fixed_columns, *further_columns], records, _ALWAYS_WRITTEN)


class _RowReader:
    """Turns the records of one manifest into rows, and remembers how it first spelled each name."""

    def __init__(self, path: Path, require_files: bool, *, names_patients: bool) -> None:
        self._path = path
        self._require_files = require_files
        self._names_patients = names_patients
        self._spellings: dict[tuple[str, str], str] = {}

    def row(self, record: TableRow) -> ManifestRow:
        path = self._path
        image = record.read(path, "image", self._file)
        patient = self._name(record, "patient") if self._names_patients else record.cells["image"]
        if not patient:
            raise UserError(f"{path} line {record.line}, column patient: it is empty, while other lines name theirs")
        eye = record.read(path, "eye", cells.read_side)
        eye_labels = read_labels(path, record, "eye_")
        if eye is None and given(eye_labels):
            raise UserError(f"{path} line {record.line}, column eye: the line has labels of an eye; say which eye")
        frame = record.read(path, "frame", cells.read_whole_number)
        if frame == 0:
            raise UserError(f"{path} line {record.line}, column frame: frames count from 1")
        boxes = {name: record.read(path, key, cells.read_boxes) for key, name in _BOX_COLUMNS.items()}
        drawn = (name for name in MASKS if not cells.is_blank(record.cells.get(name, "")))
        return ManifestRow(
            image=image,
            patient=patient,
            frame=frame or 1,
            exam=_TIME_OF_DAY.sub("", self._name(record, "exam")),
            eye=eye,
            site=self._name(record, "site"),
            camera=self._name(record, "camera"),
            fold=record.read(path, "fold", cells.read_whole_number),
            held_out=bool(record.read(path, "held_out", cells.read_answer)),
            labels=read_labels(path, record),
            eye_labels=eye_labels,
            exam_labels=read_labels(path, record, "exam_"),
            basis=record.read(path, "labelled_by", cells.read_basis) or Basis.EXPERT_LABELLED,
            blind=record.read(path, "blind", cells.read_answer),
            reader_code=self._name(record, "reader_code"),
            gestation_days=record.read(path, "gestation_days", cells.read_age_in_days),
            birth_weight_grams=record.read(path, "birth_weight_grams", cells.read_grams),
            postmenstrual_days=record.read(path, "postmenstrual_days", cells.read_age_in_days),
            readers=read_readers(path, record),
            masks={name: record.read(path, name, self._file) for name in drawn},
            boxes={name: found for name, found in boxes.items() if found is not None},
            joined=self._name(record, "joined"),
            original=_unescaped(record.cells.get("original", "")),
            line=record.line,
        )

    def _name(self, record: TableRow, column: str) -> str:
        """Read a name as the file first spelled it. Case, Unicode form and a closing full stop make no new name."""
        text = _unescaped(record.cells.get(column, ""))
        plain = unicodedata.normalize("NFKC", text).casefold().rstrip(".")
        return self._spellings.setdefault((column, plain), text)

    def _file(self, text: str) -> Path:
        if not text:
            raise ValueError("it is empty")
        relative = text.replace("\\", "/")
        found = self._path.parent / relative
        if self._require_files and not os.path.isfile(found):  # noqa: PTH113 - Path.is_file raises on a long name
            raise ValueError(f"there is no such file; paths are relative to {self._path.parent}")
        if ".." in relative:
            return Path(os.path.normpath(self._path.parent.resolve() / relative))
        return found


def _with_namesakes_parted(rows: list[ManifestRow]) -> list[ManifestRow]:
    """Put the site before a patient's name if one exam of that name is at two sites.

    Hospitals number their own patients, so those are two infants.
    """
    sites: dict[tuple[str, str], set[str]] = {}
    for row in rows:
        if row.site:
            sites.setdefault((row.patient, row.exam), set()).add(row.site)
    namesakes = {patient for (patient, _), named in sites.items() if len(named) > 1}
    parted = []
    for row in rows:
        if row.patient in namesakes and row.site:
            parted.append(replace(row, patient=f"{row.site}:{row.patient}", joined=row.joined or row.patient))
        else:
            parted.append(row)
    return parted


def _shared_labels(
    path: Path, rows: Sequence[ManifestRow], level: str, key: Callable[[ManifestRow], Hashable]
) -> list[Labels]:
    """Return for each row all the labels that the rows with its `key` give to their eye or exam."""
    known: dict[Hashable, Labels] = {}
    first_lines: dict[Hashable, int] = {}
    for row in rows:
        labels = row.labels_by_prefix[f"{level}_"]
        if not given(labels):
            continue
        before = known.get(key(row), labels)
        first_line = first_lines.setdefault(key(row), row.line)
        try:
            known[key(row)] = combine([before, labels])
        except Contradiction as error:
            # `rop` may only follow from another label, so the message names any other first.
            name = min(differences(before, labels), key=lambda name: name == "rop", default=error.label)
            hint = "" if row.exam else "; if these are two visits, name them in a column exam"
            raise UserError(
                f"{path} line {row.line}, column {level}_{name}: "
                f"it contradicts line {first_line}, which is of the same {level}{hint}"
            ) from None
    return [known.get(key(row), Labels()) for row in rows]


def _cells_of(row: ManifestRow, folder: Path) -> dict[str, str]:
    record = {
        "image": _relative(row.image, folder),
        "frame": str(row.frame) if row.frame > 1 else "",
        "patient": _escaped(row.patient),
        "exam": _escaped(row.exam),
        "eye": spell(row.eye),
        "site": _escaped(row.site),
        "camera": _escaped(row.camera),
        "fold": spell(row.fold),
        "held_out": "yes" if row.held_out else "",
        "gestation_days": spell(row.gestation_days),
        "birth_weight_grams": spell(row.birth_weight_grams),
        "postmenstrual_days": spell(row.postmenstrual_days),
        "blind": spell(row.blind),
        "reader_code": _escaped(row.reader_code),
    }
    for prefix, labels in row.labels_by_prefix.items():
        record |= {prefix + name: spell(getattr(labels, name)) for name in LABELS}
    record["labelled_by"] = "model" if row.basis is Basis.MODEL_LABELLED else ""
    for name in MASKS:
        record[name] = _relative(row.masks[name], folder) if name in row.masks else ""
    for name, boxes in row.boxes.items():
        record[f"box_{name}"] = "; ".join(" ".join(map(spell, box)) for box in boxes) or "none"
    for reader, labels in row.readers.items():
        record |= {f"reader_{column_name(reader)}_{name}": spell(value) for name, value in given(labels).items()}
    return record | {"joined": _escaped(row.joined), "original": _escaped(row.original)}


def _relative(file: Path, folder: Path) -> str:
    text = Path(os.path.relpath(file.parent.resolve() / file.name, folder)).as_posix()
    return f"./{text}" if re.match(_FORMULA, text) else text


def _escaped(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if re.match(_FORMULA, text) else text


def _unescaped(text: str) -> str:
    return re.sub(rf"^'(?={_FORMULA})", "", text)
