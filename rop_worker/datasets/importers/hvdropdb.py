"""HVDROPDB as published: a folder for each camera and class or structure, each numbered from 1."""

import re
from dataclasses import replace

from rop_worker.datasets.importers.classes import NORMAL
from rop_worker.datasets.importers.source import ImportSource
from rop_worker.datasets.manifest import read_manifest
from rop_worker.datasets.notes import Notes
from rop_worker.datasets.rows import Labels, ManifestRow
from rop_worker.text.errors import UserError

CREDIT = (
    "HVDROPDB, from H. V. Desai Eye Hospital, Pune, labelled by its ROP team (doi:10.17632/xw5xc7xrmp.3)\n"
    "Licence: CC BY 4.0\n"
    "Cite: Agrawal et al., Data in Brief 52, 109839 (2024)"
)
_FOLDER = re.compile(
    r"(?P<camera>neo|retcam)_(?:(?P<label>normal|rop)|(?P<structure>ridge|vessels|opticdisc)_(?P<kind>images|masks))"
)
_LABELS = {"normal": NORMAL, "rop": Labels(rop=True), "ridge": Labels(rop=True)}


def read_hvdropdb(source: ImportSource, notes: Notes) -> list[ManifestRow]:
    """Return a row for each file. The same photograph is in several folders, and is merged like any other copy."""
    folders = {name: _FOLDER.fullmatch(name.parent.name.lower()) for name in source.pictures}
    notes.add("HVDROPDB names no patients, so an infant may be in two folds and figures may be too good")
    if not any(folders.values()) and (source.path / "manifest.csv").is_file():  # A copy that is already tidied.
        return [replace(row, patient=f"hvdropdb:{row.patient}", site="hvdropdb") for row in read_manifest(source.path)]

    mask_files = {}
    for name, folder in folders.items():
        if folder and folder["kind"] == "masks":
            mask_files[folder["camera"], folder["structure"], name.stem] = source.files[name]

    rows = []
    for name, folder in folders.items():
        if folder is None:
            notes.add("Images left out, because their folders are not those of the published set", source.files[name])
            continue
        if folder["kind"] == "masks":
            continue
        structure = folder["structure"]
        mask = mask_files.get((folder["camera"], structure, name.stem))
        masks = {}
        if mask:
            masks[structure.removeprefix("optic")] = mask
        elif structure:
            notes.add("Images whose mask is missing", source.files[name])
        rows.append(
            ManifestRow(
                source.files[name],
                f"hvdropdb:{name.parent.name}/{name.stem}",
                site="hvdropdb",
                camera=folder["camera"],
                labels=_LABELS.get(folder["label"] or structure, Labels()),
                masks=masks,
                original=f"{name.parent.name}/{name.name}",
            )
        )
    if not rows:
        raise UserError(f"{source.path} has none of HVDROPDB's folders, such as RetCam_Normal or Neo_Ridge_images")
    return rows
