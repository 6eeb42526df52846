"""Photographs filed in one folder for each class."""

from collections.abc import Collection, Container, Sequence
from dataclasses import replace
from os.path import commonpath
from pathlib import Path, PurePosixPath

from rop_clinical import Plus
from rop_worker.datasets.importers.classes import NORMAL, class_labels
from rop_worker.datasets.importers.patients import UNNAMED, patient_by_pattern
from rop_worker.datasets.importers.source import ImportSource
from rop_worker.datasets.labels import Contradiction, combine
from rop_worker.datasets.notes import Notes
from rop_worker.datasets.rows import Labels, ManifestRow
from rop_worker.files.sides import side_from_name, side_of_folder
from rop_worker.files.spreadsheets import letters
from rop_worker.text.errors import UserError

_SPLIT_FOLDERS = {"train", "training", "val", "valid", "validation", "test", "testing", "images"}


def read_folders(source: ImportSource, notes: Notes, patient_pattern: str | None = None) -> list[ManifestRow]:
    """Label photographs by their folders. A folder that is no class, side or part of a split names the patient."""
    pictures = source.pictures
    if not pictures:
        raise UserError(f"{source.path} holds no JPEG or PNG file")
    for name in source.files.keys() - pictures.keys():
        notes.add("Files left out, because they are not JPEG, PNG, TIFF or BMP", source.files[name])
    outer = _count_outer_folders(pictures)
    folders = {name: name.parent.parts[outer:] for name in pictures}
    classes = _classes(set().union(*folders.values()))
    rows = []
    for name, parts in folders.items():
        if not any(part in classes for part in parts):
            raise UserError(
                f"{source.path / name.parent} is in no class: name folders Normal, ROP, Stage 1, Pre-plus, Plus, "
                "A-ROP, Laser, Ungradable or Unlabelled, for example"
            )
        try:
            labels = combine(classes[part] for part in parts if part in classes)
        except Contradiction as error:
            raise UserError(f"{source.path / name.parent}: {error}") from None
        patient = _patient_by_folder(parts, classes)
        if patient_pattern:
            patient = patient_by_pattern(patient_pattern, name)
        if patient is None:
            notes.add(UNNAMED, pictures[name])
        rows.append(
            ManifestRow(
                pictures[name],
                f"{source.title}:{patient or name}",
                eye=side_from_name(Path(name)),
                held_out=any(letters(part) in ("test", "testing") for part in parts),
                labels=labels,
            )
        )
    return rows


def _count_outer_folders(pictures: Collection[PurePosixPath]) -> int:
    """Count the folders that hold the whole set, and so say nothing of any one picture."""
    shared = len(Path(commonpath([name.parent for name in pictures])).parts)
    for name in pictures:
        if any(map(class_labels, name.parent.parts[shared:])):
            return shared
    return max(0, shared - 1)  # The set has one class, which its innermost shared folder names.


def _patient_by_folder(folders: Sequence[str], classes: Container[str]) -> str | None:
    for folder in folders:
        if folder not in classes and letters(folder) not in _SPLIT_FOLDERS and not side_of_folder(Path(folder)):
            return folder.casefold()
    return None


def _classes(names: set[str]) -> dict[str, Labels]:
    """Return the labels of each folder name that is a class.

    In a set with a class for plus or pre-plus, `Normal` means normal vessels. It also means no ROP only if the set has
    a class of ROP too.
    """
    classes = {}
    for name in names:
        labels = class_labels(name)
        if labels:
            classes[name] = labels
    if any(labels.plus in (Plus.PRE_PLUS, Plus.PLUS) for labels in classes.values()):
        normal = Labels(plus=Plus.NORMAL)
        if any(labels.rop for labels in classes.values()):
            normal = replace(NORMAL, plus=Plus.NORMAL)
        for name, labels in classes.items():
            if labels == NORMAL:
                classes[name] = normal
    return classes
