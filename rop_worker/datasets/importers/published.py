"""The expert-labelled sets on figshare, and what their labels assert."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path, PurePosixPath
from statistics import fmean

from rop_clinical import Laterality, Plus, Stage
from rop_worker.datasets.cells import read_side, read_whole_number
from rop_worker.datasets.importers.classes import class_labels
from rop_worker.datasets.importers.source import ImportSource
from rop_worker.datasets.labels import given, settle
from rop_worker.datasets.notes import Notes
from rop_worker.datasets.rows import Labels, ManifestRow
from rop_worker.files.spreadsheets import TableRow, letters, read_table, readings
from rop_worker.text.errors import UserError

_STRAY = "Images left out, because their names or folders are not those of the published set"
_UNLISTED = "Images left out, because the set's table does not list them"
_MISSING = "Images that the set's table lists and this copy lacks"

_ROP_VL_NAME = re.compile(r"(?P<patient>[^_]+)_(?P<day>[\d-]+)_(?P<side>[LR])_.*", re.IGNORECASE)

_OSTRAVA_ARCHIVE = "images_stack_without_captions.zip"
_OSTRAVA_NAME = re.compile(r"(?P<patient>\d+)_.*_DG(?P<dg>\d+)_PF(?P<pf>[012])_D(?P<camera>\d+)_S(?P<exam>\d+)_\d+")
# An immature retina (1), a retina after ROP (9) and other diseases (10-13) are neither normal nor ROP.
_OSTRAVA_DIAGNOSES = {
    0: Labels(rop=False, laser=False),
    **{code: Labels(stage=Stage(stage), aggressive=False) for code, stage in enumerate((1, 2, 3, 4, 4, 5), 2)},
    8: Labels(aggressive=True),
    **dict.fromkeys((1, 9, 10, 11, 12, 13), Labels()),
}

_FARFUM_GRADERS = "abcde"
_FARFUM_COLUMNS = (
    "patient",
    "image",
    *(f"{grader}_{part}" for grader, part in product(_FARFUM_GRADERS, ("grade", "stage", "diagnosis"))),
    "label",
)
_PLUS_SCORES = {Plus.NORMAL: 1, Plus.PRE_PLUS: 5, Plus.PLUS: 9}


@dataclass(frozen=True)
class Published:
    """A public set: where figshare has it, and how it is laid out."""

    name: str
    known_as: str
    kind: str
    number: int
    rows: Callable[[ImportSource, Notes], Iterable[ManifestRow]]
    only: str = ""  # The one file to download, if not all.

    @property
    def title(self) -> str:
        """Its name, with its place on figshare."""
        return f"{self.known_as} (figshare {self.kind} {self.number})"

    def read(self, source: ImportSource, notes: Notes) -> list[ManifestRow]:
        """Read a copy of the set. Raises UserError if it holds no image."""
        rows = [replace(row, patient=f"{self.name}:{row.patient}", site=self.name) for row in self.rows(source, notes)]
        if not rows:
            raise UserError(f"{source.path} holds no image that is named and filed as in {self.known_as}")
        return rows


def _rop_vl(source: ImportSource, notes: Notes) -> Iterator[ManifestRow]:
    for name, file in source.pictures.items():
        labels = _folder_labels(name)
        match = _ROP_VL_NAME.fullmatch(name.stem)
        if labels is None or match is None:
            notes.add(_STRAY, file)
            continue
        if labels.stage is not None:  # Aggressive ROP has its own folder.
            labels = settle(replace(labels, aggressive=False))
        side = Laterality(match["side"].upper())
        yield ManifestRow(file, match["patient"], exam=match["day"], eye=side, labels=labels, original=_original(name))
    table = source.find("img_info.xlsx")
    if table:
        _note_missing(source, (record.cells["image"] for record in read_table(table, ("image",))), notes)


def _shenzhen(source: ImportSource, notes: Notes) -> Iterator[ManifestRow]:
    table = _table(source, "zip information.xlsx", "the infants")
    records = {_stem(record.cells["img_name"]): record for record in read_table(table, ("img_name", "id", "eye"))}
    for name, file in source.pictures.items():
        labels = _folder_labels(name)
        if labels is None:
            notes.add(_STRAY, file)
            continue
        record = records.get(_stem(name.name))
        if record is None or not record.cells["id"]:
            notes.add(_UNLISTED, file)
            continue
        side = record.read(table, "eye", read_side)
        yield ManifestRow(file, record.cells["id"], eye=side, labels=labels, original=_original(name))
    _note_missing(source, records, notes)


def _farfum(source: ImportSource, notes: Notes) -> Iterator[ManifestRow]:
    table = _table(source, "Dataset_Labels.xlsx", "the labels")
    files = {_stem(file.name): file for file in source.pictures.values() if file.stat().st_size}
    if {_stem(name.name) for name in source.pictures} - files.keys():
        raise UserError(f"{source.path} holds empty images, as p7zip leaves them; import the RAR files themselves")
    image_column = _FARFUM_COLUMNS.index("image")
    for sheet in map(list, readings(table)):
        if not any(_stem(cells[image_column]) in files for _, cells in sheet if len(cells) > image_column):
            continue
        patient = ""
        for line, cells in sheet:
            record = TableRow(line, dict(zip(_FARFUM_COLUMNS, cells, strict=False)))
            if line <= 2 or not record.cells.get("image"):  # Two rows of headings.
                continue
            patient = record.cells["patient"] or patient
            if not patient or any(cells[len(_FARFUM_COLUMNS) :]) or not record.cells.get("label"):
                raise UserError(f"{table} line {line}: it is not a patient, an image, five graders and a label")
            file = files.pop(_stem(record.cells["image"]), None)
            if file:
                yield _farfum_row(table, record, file, patient)
            else:
                notes.add(_MISSING, record.cells["image"])
    for file in files.values():
        notes.add(_UNLISTED, file)


def _farfum_row(table: Path, record: TableRow, file: Path, patient: str) -> ManifestRow:
    readers = {}
    for grader in _FARFUM_GRADERS:
        cell = record.cells[f"{grader}_stage"]  # Whether 0 is no ROP or not graded is not documented.
        stage = Stage(int(cell)) if re.fullmatch("[1-5]", cell) else None
        plus = record.read(table, f"{grader}_grade", _farfum_grade)
        readers[grader] = settle(Labels(plus=plus, stage=stage))
    scores = [_PLUS_SCORES[labels.plus] for labels in readers.values() if labels.plus]
    score = None
    if len(scores) > len(_FARFUM_GRADERS) / 2:
        score = round(fmean(scores), 2)
    labels = Labels(plus=record.read(table, "label", _farfum_grade), plus_score=score)
    readers = {grader: labels for grader, labels in readers.items() if given(labels)}
    return ManifestRow(file, patient, labels=labels, readers=readers, original=f"{patient}/{file.name}")


def _farfum_grade(text: str) -> Plus | None:
    """Read a grade of plus: 1 is normal, 2 pre-plus and 3 plus. 0 is not graded."""
    grade = read_whole_number(text)
    if not grade:
        return None
    if grade > len(Plus):
        raise ValueError(f"{grade} is not a grade from 0 to 3")
    return list(Plus)[grade - 1]


def _ostrava(source: ImportSource, notes: Notes) -> Iterator[ManifestRow]:
    named = {name: letters(f"{source.path.resolve()}/{name}") for name in source.pictures}
    clean = [name for name, path in named.items() if "withoutcaptions" in path]
    if named and not clean:
        if any(part.lower() in ("images.zip", "images_stack.zip") for name in named for part in name.parts):
            raise UserError(f"these images have text burned in, which a model would learn; take {_OSTRAVA_ARCHIVE}")
        notes.add(f"Check that these images are from {_OSTRAVA_ARCHIVE}: the others have text burned in")
    for name in clean or named:
        match = _OSTRAVA_NAME.fullmatch(name.stem)
        if match is None or int(match["dg"]) not in _OSTRAVA_DIAGNOSES:
            notes.add(_STRAY, source.files[name])
            continue
        diagnosis = _OSTRAVA_DIAGNOSES[int(match["dg"])]
        plus = list(Plus)[int(match["pf"])]
        yield ManifestRow(
            source.files[name],
            match["patient"],
            exam=f"S{match['exam']}",
            camera=f"ostrava-d{match['camera']}",
            exam_labels=settle(replace(diagnosis, plus=plus)),
            original=name.name,
        )


def _folder_labels(name: PurePosixPath) -> Labels | None:
    """Return the labels that a picture's folder gives. Lasered eyes have their own folder, so others have no scars."""
    labels = class_labels(name.parent.name)
    return labels and replace(labels, laser=bool(labels.laser))


def _table(source: ImportSource, name: str, content: str) -> Path:
    table = source.find(name)
    if table:
        return table
    raise UserError(f"'{name}', which names {content}, is neither in {source.path} nor beside it")


def _note_missing(source: ImportSource, listed: Iterable[str], notes: Notes) -> None:
    present = {_stem(name.name) for name in source.pictures}
    missing = set(map(_stem, listed)) - present - {""}
    if missing:
        notes.add(_MISSING, *sorted(missing))


def _stem(name: str) -> str:
    """Return a picture's name without its folders, suffix or letter case."""
    return re.sub(r"^.*[/\\]|\.(jpe?g|png)$", "", name.casefold())


def _original(name: PurePosixPath) -> str:
    return f"{name.parent.name}/{name.name}"


PUBLISHED = {
    published.name: published
    for published in (
        Published("rop-vl", "ROP-VL", "article", 30143461, _rop_vl),
        Published("shenzhen", "The Shenzhen ROP set", "article", 25514449, _shenzhen),
        Published("farfum", "FARFUM-RoP", "collection", 6721269, _farfum),
        Published("ostrava", "The Ostrava infant retinal set", "collection", 6626162, _ostrava, _OSTRAVA_ARCHIVE),
    )
}
