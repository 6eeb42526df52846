"""The CSV that lists a labelled set. Paths in it are relative to the file."""

import os
import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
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
_LABEL_COLUMNS = tuple(f"{level}{name}" for level in ("", "eye_", "exam_") for name in LABELS)
ALIASES: Mapping[str, Sequence[str]] = {
    **dict.fromkeys((*_LABEL_COLUMNS, *_BOX_COLUMNS), ()),
    **LABEL_ALIASES,
    "image": ("image_path", "image_file", "file", "file_name", "path"),
    "patient": ("patient_id", *PATIENT_ID_ALIASES, "infant", "subject_id", "subject", "group"),
    "exam": ("exam_id", "visit", "visit_id", *DATE_ALIASES, "accession", "accession_number", "date"),
    "site": ("hospital", "centre", "center"),
    "eye": ("laterality", "side"),
    "held_out": ("hold_out",),
}
_READER = re.compile(rf"reader_?(.+?)_({'|'.join(LABELS)})")
_TIME_OF_DAY = re.compile(r"(?<=\d)[T ,]+\d\d?:\d\d.*")  # Each photograph has its own; they are one exam.
_ALWAYS_WRITTEN = ("image", "patient", "fold")
_FORMULA = r"['=+\-@\s]"  # A spreadsheet runs a cell that starts so, unless an apostrophe comes first.


def read_manifest(path: Path, *, require_files: bool = True) -> list[ManifestRow]:
    """The rows of a manifest, or of the `manifest.csv` in a folder. Raises UserError."""
    path = manifest_file(path)
    return rows_of(path, read_table(path, ("image",), ALIASES), require_files=require_files)


def manifest_file(path: Path) -> Path:
    """The manifest itself, given it or its folder."""
    return path / "manifest.csv" if path.is_dir() else path


def rows_of(path: Path, records: Sequence[TableRow], *, require_files: bool = True) -> list[ManifestRow]:
    """One row for each record of a table that was read with `ALIASES`."""
    if not records:
        raise UserError(f"{path} lists no images")
    for column in records[0].cells:
        if column.startswith("box_") and column not in _BOX_COLUMNS:
            raise UserError(f"{path}, column {column}: the box classes are {', '.join(BOX_CLASSES)}")
    reader = _RowReader(path, require_files, names_patients=any(record.cells.get("patient") for record in records))
    return reconcile(path, _parted_by_site([reader.row(record) for record in records]))


def read_labels(path: Path, record: TableRow, prefix: str = "") -> Labels:
    """The columns `<prefix><label>`, with what they imply."""
    present = (name for name in LABELS if record.cells.get(prefix + name))
    try:
        return settle(Labels(**{name: record.read(path, prefix + name, cells.LABEL_READERS[name]) for name in present}))
    except Contradiction as error:
        raise UserError(f"{path} line {record.line}, column {prefix}{error.label}: {error}") from None


def read_readers(path: Path, record: TableRow) -> dict[str, Labels]:
    """The columns `reader_<name>_<label>`."""
    matches = (_READER.fullmatch(column) for column, cell in record.cells.items() if cell and column[:6] == "reader")
    prefixes = {match[1]: match[0].removesuffix(match[2]) for match in matches if match}
    return {name: labels for name, prefix in prefixes.items() if given(labels := read_labels(path, record, prefix))}


def reconcile(path: Path, rows: Sequence[ManifestRow]) -> list[ManifestRow]:
    """Give every row of an eye or exam the labels that any of them gives it, and refuse those that disagree."""
    eyes = _shared(path, rows, "eye", lambda row: (row.patient, row.exam, row.eye))
    exams = _shared(path, rows, "exam", lambda row: (row.patient, row.exam))
    for row, eye, exam in zip(rows, eyes, exams, strict=True):
        pairs = (("", row.labels, "eye_", eye), ("", row.labels, "exam_", exam), ("eye_", eye, "exam_", exam))
        for inner, part, outer, whole in pairs:
            if name := excess(part, whole):
                raise UserError(
                    f"{path} line {row.line}, column {inner}{name}: {spell(getattr(part, name))} is worse than "
                    f"{outer}{name} {spell(getattr(whole, name))}, which is the worst of the whole {outer[:-1]}"
                )
    return [replace(row, eye_labels=eye, exam_labels=exam) for row, eye, exam in zip(rows, eyes, exams, strict=True)]


def write_manifest(path: Path, rows: Iterable[ManifestRow]) -> None:
    """Write a manifest, whole or not at all. Columns that no row fills are left out."""
    folder = path.parent.resolve()
    records = [_cells_of(row, folder) for row in rows]
    order = [*_cells_of(ManifestRow(path, ""), folder), *sorted({column for record in records for column in record})]
    write_table(path, order, records, _ALWAYS_WRITTEN)


class _RowReader:
    def __init__(self, path: Path, require_files: bool, *, names_patients: bool) -> None:
        self._path, self._require_files, self._names_patients = path, require_files, names_patients
        self._spellings: dict[tuple[str, str], str] = {}

    def row(self, record: TableRow) -> ManifestRow:
        path = self._path
        image = record.read(path, "image", self._file)
        patient = self._name(record, "patient") if self._names_patients else record.cells["image"]
        if not patient:
            raise UserError(f"{path} line {record.line}, column patient: it is empty, while other lines name theirs")
        eye, eye_labels = record.read(path, "eye", cells.read_side), read_labels(path, record, "eye_")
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
            original=_unguarded(record.cells.get("original", "")),
            line=record.line,
        )

    def _name(self, record: TableRow, column: str) -> str:
        """As the file first spelled it: letter case, Unicode form and a closing full stop make no new name."""
        text = _unguarded(record.cells.get(column, ""))
        return self._spellings.setdefault((column, unicodedata.normalize("NFKC", text).casefold().rstrip(".")), text)

    def _file(self, text: str) -> Path:
        if not text:
            raise ValueError("it is empty")
        found = self._path.parent / text.replace("\\", "/")
        if self._require_files and not os.path.isfile(found):  # noqa: PTH113 - Path.is_file raises on a long name
            raise ValueError(f"there is no such file; paths are relative to {self._path.parent}")
        return Path(os.path.normpath(self._path.parent.resolve() / text.replace("\\", "/"))) if ".." in text else found


def _parted_by_site(rows: list[ManifestRow]) -> list[ManifestRow]:
    """Hospitals number their own patients, so one name and exam at two sites is two infants."""
    sites: dict[tuple[str, str], set[str]] = {}
    for row in rows:
        sites.setdefault((row.patient, row.exam), set()).update(filter(None, [row.site]))
    shared = {patient for (patient, _), named in sites.items() if len(named) > 1}
    return [
        replace(row, patient=f"{row.site}:{row.patient}", joined=row.joined or row.patient)
        if row.patient in shared and row.site
        else row
        for row in rows
    ]


def _shared(
    path: Path, rows: Sequence[ManifestRow], level: str, key: Callable[[ManifestRow], Hashable]
) -> list[Labels]:
    known: dict[Hashable, tuple[Labels, int]] = {}
    for row in rows:
        if given(labels := getattr(row, f"{level}_labels")):
            before, line = known.get(key(row), (labels, row.line))
            try:
                known[key(row)] = combine([before, labels]), line
            except Contradiction as error:
                name = min(differences(before, labels), key=lambda name: name == "rop", default=error.label)
                hint = "" if row.exam else "; if these are two visits, name them in a column exam"
                raise UserError(
                    f"{path} line {row.line}, column {level}_{name}: "
                    f"it contradicts line {line}, which is of the same {level}{hint}"
                ) from None
    return [known.get(key(row), (Labels(), 0))[0] for row in rows]


def _cells_of(row: ManifestRow, folder: Path) -> dict[str, str]:
    record = {
        "image": _relative(row.image, folder),
        "frame": str(row.frame) if row.frame > 1 else "",
        "patient": _guarded(row.patient),
        "exam": _guarded(row.exam),
        "eye": spell(row.eye),
        "site": _guarded(row.site),
        "camera": _guarded(row.camera),
        "fold": spell(row.fold),
        "held_out": "yes" if row.held_out else "",
        "gestation_days": spell(row.gestation_days),
        "birth_weight_grams": spell(row.birth_weight_grams),
        "postmenstrual_days": spell(row.postmenstrual_days),
        "blind": spell(row.blind),
        "reader_code": _guarded(row.reader_code),
    }
    for prefix, labels in (("", row.labels), ("eye_", row.eye_labels), ("exam_", row.exam_labels)):
        record |= {prefix + name: spell(getattr(labels, name)) for name in LABELS}
    record["labelled_by"] = "model" if row.basis is Basis.MODEL_LABELLED else ""
    record |= {name: _relative(row.masks[name], folder) if name in row.masks else "" for name in MASKS}
    for name, boxes in row.boxes.items():
        record[f"box_{name}"] = "; ".join(" ".join(map(spell, box)) for box in boxes) or "none"
    for reader, labels in row.readers.items():
        record |= {f"reader_{column_name(reader)}_{name}": spell(value) for name, value in given(labels).items()}
    return record | {"joined": _guarded(row.joined), "original": _guarded(row.original)}


def _relative(file: Path, folder: Path) -> str:
    text = Path(os.path.relpath(file.parent.resolve() / file.name, folder)).as_posix()
    return f"./{text}" if re.match(_FORMULA, text) else text


def _guarded(text: str) -> str:
    return f"'{text}" if re.match(_FORMULA, text) else text


def _unguarded(text: str) -> str:
    return re.sub(rf"^'(?={_FORMULA})", "", text)
