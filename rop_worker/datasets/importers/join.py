"""Giving the frames of an export the grades of a sheet."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from pathlib import Path, PurePosixPath

from rop_clinical import Basis, Laterality
from rop_worker.datasets.importers.dicom import ExportedImage, code
from rop_worker.datasets.importers.grades import SheetGrade
from rop_worker.datasets.labels import Contradiction, combine, given, worst_of
from rop_worker.datasets.manifest import reconcile
from rop_worker.datasets.notes import Notes
from rop_worker.datasets.rows import Labels, ManifestRow
from rop_worker.text.errors import UserError

_LINES_SHOWN = 20
_UNSEEN = "Grades that count only for their exam, because no image is marked as of that eye"


class _Unmatched(Exception):
    """Says why."""


def join_grades(
    frames: Sequence[ExportedImage], grades: Sequence[SheetGrade], sheet: Path, notes: Notes
) -> list[ManifestRow]:
    """Label the images from a sheet. A line that fits no image, or may fit the wrong one, is noted and not used."""
    index, rows = _Index(frames), [frame.row for frame in frames]
    if any(grade.accession and not grade.image for grade in grades):  # Then a day may have two exams.
        rows = [replace(frame.row, exam=f"e-{code(frame.row.exam, frame.accession)}") for frame in frames]
    unmatched: dict[str, dict[int, None]] = {}
    eyes: dict[str, list[SheetGrade]] = {}  # By exam.
    unseen: dict[str, list[int]] = {}  # The places of each exam that has no image of a graded eye.
    for grade in grades:
        try:
            places = index.find(grade)
            if grade.eye and not grade.image:
                for exam in {rows[place].exam for place in places}:
                    eyes.setdefault(exam, []).append(grade)
                if not (sided := [place for place in places if frames[place].row.eye is grade.eye]):
                    notes.add(_UNSEEN, f"line {grade.line}")
                    for place in places:
                        unseen.setdefault(rows[place].exam, []).append(place)
                places = sided
            for place in places:
                rows[place] = _graded(rows[place], grade, sheet)
        except _Unmatched as error:
            unmatched.setdefault(str(error), {})[grade.line] = None
    for exam, places in unseen.items():
        for grade in _of_exam(eyes[exam], sheet):
            for place in places:
                rows[place] = _graded(rows[place], grade, sheet)
    told = [f"{reason} (line {_listed(list(lines))})" for reason, lines in unmatched.items()]
    if not any(row.line for row in rows):
        raise UserError(f"no line of {sheet} fits an image: {'; '.join(told) or 'it gives no grade'}")
    for reason, lines in zip(told, unmatched.values(), strict=True):
        notes.add(f"Lines of the sheet not used, because {reason}", *(f"line {line}" for line in lines))
    rows = reconcile(sheet, rows)
    for row in rows:
        if not any(map(given, (row.labels, row.eye_labels, row.exam_labels))):
            notes.add("Images with no grade" + ("" if row.eye else ", whose files name no eye"), row.image)
    return [replace(row, line=0) for row in rows]


class _Index:
    def __init__(self, frames: Sequence[ExportedImage]) -> None:
        self._frames = frames
        self._places: dict[Hashable, list[int]] = {}
        for place, frame in enumerate(frames):
            parts = frame.name.as_posix().casefold().split("/")
            endings = ["/".join(parts[start:]) for start in range(len(parts))]
            keys = [("image", name) for ending in endings for name in (ending, re.sub(r"\.[a-z]+$", "", ending))]
            for kind, value in (("accession", frame.accession), ("patient_id", frame.patient_id)):
                keys += [(kind, value.casefold()), (f"bare {kind}", _bare(value))]
            for key in set(keys):
                self._places.setdefault(key, []).append(place)

    def find(self, grade: SheetGrade) -> list[int]:
        frames = self._frames
        if grade.image:
            places = self._by_file(grade)
        elif grade.accession:
            places = self._by_number("accession", grade.accession, "accession number")
            self._one(places, lambda frame: frame.visit, "several exams have its accession number")
        else:
            places = self._by_number("patient_id", grade.patient_id, "patient ID")
            if grade.day:
                places = _some((n for n in places if grade.day in frames[n].days), "the patient has no exam that day")
            # A camera may send each eye as a study of its own, and then an eye's grade still has only one place.
            whole = attrgetter("visit" if grade.eye else "row.exam")
            self._one(places, whole, "it fits several exams; give a date, and an eye or accession number")
        if grade.patient_id and {_bare(frames[n].patient_id) for n in places} - {_bare(grade.patient_id), ""}:
            raise _Unmatched("its images are of another patient")
        if grade.eye and grade.image and any(frames[n].row.eye not in (None, grade.eye) for n in places):
            raise _Unmatched("its file is of the other eye")
        return places

    def _by_file(self, grade: SheetGrade) -> list[int]:
        parts = PurePosixPath(grade.image.replace("\\", "/").casefold()).parts
        # The sheet may name folders above the export, but a path's last folder must fit.
        endings = (self._places.get(("image", "/".join(parts[start:]))) for start in range(max(1, len(parts) - 1)))
        places = _some(next(filter(None, endings), ()), "no file has its name")
        if grade.patient_id:
            places = [n for n in places if _bare(self._frames[n].patient_id) == _bare(grade.patient_id)] or places
        self._one(places, lambda frame: frame.name, "several files have its name; give the folder too")
        if grade.frame is None and len(places) > 1:
            raise _Unmatched("its file has several frames; add a column frame")
        return _some((n for n in places if grade.frame in (None, self._frames[n].row.frame)), "there is no such frame")

    def _by_number(self, kind: str, value: str, name: str) -> list[int]:
        exact = self._places.get((kind, value.casefold()))
        places = _some(exact or self._places.get((f"bare {kind}", _bare(value)), ()), f"no image has its {name}")
        self._one(places, lambda frame: getattr(frame, kind).casefold(), f"its {name} fits several, but for zeros")
        return places

    def _one(self, places: list[int], key: Callable[[ExportedImage], Hashable], reason: str) -> None:
        if len({key(self._frames[place]) for place in places}) > 1:
            raise _Unmatched(reason)


def _some(places: Iterable[int], reason: str) -> list[int]:
    if found := list(places):
        return found
    raise _Unmatched(reason)


def _bare(number: str) -> str:
    """As a spreadsheet leaves it, without leading zeros."""
    match = re.fullmatch(r"0*(\d+)(\.0)?", number)
    return match[1] if match else number.casefold()


def _of_exam(grades: Sequence[SheetGrade], sheet: Path) -> Iterator[SheetGrade]:
    """What the lines of an exam's eyes say of the exam. An eye that was not photographed may be the worse one."""
    eyes = []
    for side in Laterality:
        eye = ManifestRow(Path(), "")
        for grade in (grade for grade in grades if grade.eye is side):
            eye = _graded(eye, grade, sheet)
        eyes.append(eye)
    for labels in (worst_of([eye.eye_labels for eye in eyes]), *(eye.exam_labels for eye in eyes)):
        yield replace(grades[-1], eye=None, labels={"exam_labels": labels}, readers={})


def _graded(row: ManifestRow, grade: SheetGrade, sheet: Path) -> ManifestRow:
    if given(grade.labels.get("eye_labels", Labels())) and not (row.eye or grade.eye):
        raise _Unmatched("neither it nor its file names the eye")
    try:
        own, of_eye, of_exam = (
            combine([getattr(row, level), grade.labels.get(level, Labels())])
            for level in ("labels", "eye_labels", "exam_labels")
        )
        readers = {name: combine([row.readers.get(name, Labels()), said]) for name, said in grade.readers.items()}
    except Contradiction as error:
        raise UserError(f"{sheet} line {grade.line}, column {error.label}: {error} on line {row.line}") from None
    return replace(
        row,
        eye=row.eye or grade.eye,
        labels=own,
        eye_labels=of_eye,
        exam_labels=of_exam,
        readers={**row.readers, **readers},
        basis=grade.basis if grade.basis is Basis.MODEL_LABELLED else row.basis,
        line=grade.line,
    )


def _listed(lines: list[int]) -> str:
    return ", ".join(map(str, lines[:_LINES_SHOWN])) + ", ..." * (len(lines) > _LINES_SHOWN)
