"""Photographs filed in one folder for each class."""

from dataclasses import replace
from os.path import commonpath
from pathlib import Path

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

_PARTS = {"train", "training", "val", "valid", "validation", "test", "testing", "images"}


def read_folders(source: ImportSource, notes: Notes, patient_pattern: str | None = None) -> list[ManifestRow]:
    """Label photographs by their folders. One that is no class, side or part of a split names the patient."""
    pictures = source.pictures
    if not pictures:
        raise UserError(f"{source.path} holds no JPEG or PNG file")
    for name in source.files.keys() - pictures.keys():
        notes.add("Files left out, because they are not JPEG, PNG, TIFF or BMP", source.files[name])
    wrapping = len(Path(commonpath([name.parent for name in pictures])).parts)
    if wrapping and not any(class_labels(part) for name in pictures for part in name.parent.parts[wrapping:]):
        wrapping -= 1  # There is one class.
    folders = {name: name.parent.parts[wrapping:] for name in pictures}
    classes = _classes({part for parts in folders.values() for part in parts})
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
        others = (part for part in parts if part not in classes and letters(part) not in _PARTS)
        patient = next((part.casefold() for part in others if not side_of_folder(Path(part))), None)
        patient = patient_by_pattern(patient_pattern, name) if patient_pattern else patient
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


def _classes(names: set[str]) -> dict[str, Labels]:
    """Beside Plus and no class of ROP, Normal speaks only of the vessels."""
    classes = {name: labels for name in names if (labels := class_labels(name))}
    if any(labels.plus in (Plus.PRE_PLUS, Plus.PLUS) for labels in classes.values()):
        normal = replace(NORMAL if any(labels.rop for labels in classes.values()) else Labels(), plus=Plus.NORMAL)
        return {name: normal if labels == NORMAL else labels for name, labels in classes.items()}
    return classes
