"""Giving the frames of an export the grades of a sheet."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from pathlib import Path, PurePosixPath

from rop_clinical import Basis, Laterality
from rop_worker.datasets.groups import pick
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
    """A line of the sheet that fits no image, or may fit the wrong one. The message says why."""


def join_grades(
    frames: Sequence[ExportedImage], grades: Sequence[SheetGrade], sheet: Path, notes: Notes
) -> list[ManifestRow]:
    """Label the images from a sheet. A line that fits no image, or may fit the wrong one, is noted and not used."""
    rows = [frame.row for frame in frames]
    if any(grade.accession and not grade.image for grade in grades):  # Then a day may have two exams.
        rows = [replace(frame.row, exam=f"e-{code(frame.row.exam, frame.accession)}") for frame in frames]
    unmatched = _apply_grades(rows, frames, grades, sheet, notes)

    reasons = [f"{reason} (line {_listed(lines)})" for reason, lines in unmatched.items()]
    if not any(row.line for row in rows):
        raise UserError(f"no line of {sheet} fits an image: {'; '.join(reasons) or 'it gives no grade'}")
    for reason, lines in zip(reasons, unmatched.values(), strict=True):
        notes.add(f"Lines of the sheet not used, because {reason}", *(f"line {line}" for line in lines))

    rows = reconcile(sheet, rows)
    for row in rows:
        if not any(map(given, row.labels_by_prefix.values())):
            topic = "Images with no grade" if row.eye else "Images with no grade, whose files name no eye"
            notes.add(topic, row.image)
    return [replace(row, line=0) for row in rows]


def _apply_grades(
    rows: list[ManifestRow], frames: Sequence[ExportedImage], grades: Sequence[SheetGrade], sheet: Path, notes: Notes
) -> dict[str, list[int]]:
    """Update `rows` in place with each grade that fits and its line number. Return the unused lines, by reason."""
    finder = _FrameFinder(frames)
    unmatched: dict[str, list[int]] = {}
    eye_grades: dict[str, list[SheetGrade]] = {}  # By exam.
    lacking_an_eye: dict[str, list[int]] = {}  # The rows of each exam that has no image of a graded eye.
    for grade in grades:
        try:
            indices = finder.find(grade)
            if grade.eye and not grade.image:
                for exam in {rows[index].exam for index in indices}:
                    eye_grades.setdefault(exam, []).append(grade)
                of_that_eye = [index for index in indices if frames[index].row.eye is grade.eye]
                if not of_that_eye:
                    notes.add(_UNSEEN, f"line {grade.line}")
                    for index in indices:
                        lacking_an_eye.setdefault(rows[index].exam, []).append(index)
                indices = of_that_eye
            for index in indices:
                rows[index] = _graded(rows[index], grade, sheet)
        except _Unmatched as error:
            unmatched.setdefault(str(error), []).append(grade.line)

    for exam, indices in lacking_an_eye.items():
        for grade in _as_exam_grades(eye_grades[exam], sheet):
            for index in indices:
                rows[index] = _graded(rows[index], grade, sheet)
    return {reason: list(dict.fromkeys(lines)) for reason, lines in unmatched.items()}


class _FrameFinder:
    """Finds the frames that a line of the sheet names: by file, by accession number, or by patient and date."""

    def __init__(self, frames: Sequence[ExportedImage]) -> None:
        self._frames = frames
        self._indices: dict[tuple[str, str], list[int]] = {}
        for index, frame in enumerate(frames):
            for key in _keys_of(frame):
                self._indices.setdefault(key, []).append(index)

    def find(self, grade: SheetGrade) -> list[int]:
        """Return the indices of the frames. Raises _Unmatched."""
        if grade.image:
            indices = self._by_file(grade)
        elif grade.accession:
            indices = self._by_number("accession", grade.accession, "accession number")
            self._require_one(indices, "visit", "several exams have its accession number")
        else:
            indices = self._by_patient(grade)

        frames = pick(self._frames, indices)
        patients = {_without_zeros(frame.patient_id) for frame in frames}
        if grade.patient_id and patients - {_without_zeros(grade.patient_id), ""}:
            raise _Unmatched("its images are of another patient")
        if grade.eye and grade.image and any(frame.row.eye not in (None, grade.eye) for frame in frames):
            raise _Unmatched("its file is of the other eye")
        return indices

    def _by_patient(self, grade: SheetGrade) -> list[int]:
        indices = self._by_number("patient_id", grade.patient_id, "patient ID")
        if grade.day:
            indices = [index for index in indices if grade.day in self._frames[index].days]
            if not indices:
                raise _Unmatched("the patient has no exam that day")
        # A camera may send each eye as a study of its own, and then an eye's grade still has only one place.
        unit = "visit" if grade.eye else "row.exam"
        self._require_one(indices, unit, "it fits several exams; give a date, and an eye or accession number")
        return indices

    def _by_file(self, grade: SheetGrade) -> list[int]:
        indices = self._by_path(grade.image)
        if grade.patient_id:
            patient = _without_zeros(grade.patient_id)
            of_patient = [index for index in indices if _without_zeros(self._frames[index].patient_id) == patient]
            indices = of_patient or indices
        self._require_one(indices, "name", "several files have its name; give the folder too")
        if grade.frame is None and len(indices) > 1:
            raise _Unmatched("its file has several frames; add a column frame")
        indices = [index for index in indices if grade.frame in (None, self._frames[index].row.frame)]
        if not indices:
            raise _Unmatched("there is no such frame")
        return indices

    def _by_path(self, path: str) -> list[int]:
        """Match the longest ending of a path. It may start above the export, but its last folder must fit."""
        parts = PurePosixPath(path.replace("\\", "/").casefold()).parts
        for start in range(max(1, len(parts) - 1)):
            indices = self._indices.get(("image", "/".join(parts[start:])))
            if indices:
                return indices
        raise _Unmatched("no file has its name")

    def _by_number(self, kind: str, value: str, name: str) -> list[int]:
        """Match a patient ID or an accession number exactly, or else without its leading zeros."""
        exact = self._indices.get((kind, value.casefold()))
        indices = exact or self._indices.get((f"{kind} without zeros", _without_zeros(value)))
        if not indices:
            raise _Unmatched(f"no image has its {name}")
        if len({getattr(self._frames[index], kind).casefold() for index in indices}) > 1:
            raise _Unmatched(f"its {name} fits several, but for zeros")
        return indices

    def _require_one(self, indices: list[int], attribute: str, reason: str) -> None:
        """Raise _Unmatched unless these frames all have the same value of an attribute."""
        if len(set(map(attrgetter(attribute), pick(self._frames, indices)))) > 1:
            raise _Unmatched(reason)


def _keys_of(frame: ExportedImage) -> set[tuple[str, str]]:
    """Return every way in which a sheet may name a frame."""
    keys = set()
    parts = frame.name.as_posix().casefold().split("/")
    for start in range(len(parts)):
        ending = "/".join(parts[start:])
        keys.add(("image", ending))
        keys.add(("image", re.sub(r"\.[a-z]+$", "", ending)))
    for kind, value in (("accession", frame.accession), ("patient_id", frame.patient_id)):
        keys.add((kind, value.casefold()))
        keys.add((f"{kind} without zeros", _without_zeros(value)))
    return keys


def _without_zeros(number: str) -> str:
    """Return a number as a spreadsheet leaves it, without leading zeros."""
    match = re.fullmatch(r"0*(\d+)(\.0)?", number)
    return match[1] if match else number.casefold()


def _as_exam_grades(grades: Sequence[SheetGrade], sheet: Path) -> Iterator[SheetGrade]:
    """Yield what the grades of an exam's eyes say of the exam. An eye that was not photographed may be the worse."""
    eyes = []
    for side in Laterality:
        eye = ManifestRow(Path(), "")
        for grade in grades:
            if grade.eye is side:
                eye = _graded(eye, grade, sheet)
        eyes.append(eye)
    worst = worst_of([eye.eye_labels for eye in eyes])
    stated = [eye.exam_labels for eye in eyes]
    for labels in (worst, *stated):
        yield replace(grades[-1], eye=None, labels={"exam_labels": labels}, readers={})


def _graded(row: ManifestRow, grade: SheetGrade, sheet: Path) -> ManifestRow:
    """Return the row with a grade added to its labels. Raises UserError if an earlier line contradicts it."""
    if given(grade.labels.get("eye_labels", Labels())) and not (row.eye or grade.eye):
        raise _Unmatched("neither it nor its file names the eye")
    try:
        own = combine([row.labels, grade.labels.get("labels", Labels())])
        of_eye = combine([row.eye_labels, grade.labels.get("eye_labels", Labels())])
        of_exam = combine([row.exam_labels, grade.labels.get("exam_labels", Labels())])
        readers = {name: combine([row.readers.get(name, Labels()), said]) for name, said in grade.readers.items()}
    except Contradiction as error:
        raise UserError(f"{sheet} line {grade.line}, column {error.label}: {error} on line {row.line}") from None
    basis = grade.basis if grade.basis is Basis.MODEL_LABELLED else row.basis
    return replace(
        row,
        eye=row.eye or grade.eye,
        labels=own,
        eye_labels=of_eye,
        exam_labels=of_exam,
        readers={**row.readers, **readers},
        basis=basis,
        line=grade.line,
    )


def _listed(lines: list[int]) -> str:
    shown = [str(line) for line in lines[:_LINES_SHOWN]]
    if len(lines) > _LINES_SHOWN:
        shown.append("...")
    return ", ".join(shown)
