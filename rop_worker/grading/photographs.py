"""Photographs on disk: finding them, telling their side from their name, and reading JPEG and PNG."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from rop_clinical import Laterality
from rop_worker.errors import UserError

PHOTOGRAPH_SUFFIXES = {".jpg", ".jpeg", ".png"}
_DICOM_SUFFIXES = {".dcm", ".dicom"}
_SIDES = {Laterality.RIGHT: {"r", "od", "re", "right"}, Laterality.LEFT: {"l", "os", "le", "left"}}


def read_photograph(path: Path) -> NDArray[np.uint8]:
    """The picture as a viewer shows it. Raises OSError if it cannot be decoded."""
    with Image.open(path) as image:
        return np.asarray(ImageOps.exif_transpose(image).convert("RGB"))


def find_files(paths: Iterable[Path]) -> list[Path]:
    """Each named file, and the DICOM, JPEG and PNG files anywhere under each named folder, once each."""
    files: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist")
        found = sorted(filter(_is_image, path.rglob("*"))) if path.is_dir() else [path]
        if not found:
            raise UserError(f"{path} holds no DICOM, JPEG or PNG file")
        for file in found:
            files.setdefault(file.resolve(), file)
    return list(files.values())


def side_from_name(path: Path) -> Laterality | None:
    """The side that a whole word of the file's name gives, or its folder's whole name: `OD_1.jpg`, `left/2.png`."""
    stem = path.stem.lower()
    words = {*re.split(r"[\W_]+", stem), *re.findall(r"^(od|os|right|left)\d", stem)}
    sides = {side for side, names in _SIDES.items() if words & names or side is side_of_folder(path.parent)}
    return sides.pop() if len(sides) == 1 else None


def side_of_folder(folder: Path) -> Laterality | None:
    name = re.sub(r"[\W_]*eye$", "", folder.name.lower())
    return next((side for side, names in _SIDES.items() if name in names), None)


def _is_image(path: Path) -> bool:
    if not path.is_file() or path.name.startswith(".") or path.name.upper() == "DICOMDIR":
        return False
    if path.suffix.lower() in PHOTOGRAPH_SUFFIXES | _DICOM_SUFFIXES:
        return True
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"
