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
# Pictures in other formats are found too, so that they are listed as not graded and never pass unmentioned.
_OTHER_SUFFIXES = {".dcm", ".dicom", ".tif", ".tiff", ".bmp", ".gif", ".webp", ".heic", ".avi", ".mov", ".mp4"}
_SIDES = {Laterality.RIGHT: {"r", "od", "re", "right"}, Laterality.LEFT: {"l", "os", "le", "left"}}


def read_photograph(path: Path) -> NDArray[np.uint8]:
    """The picture as a viewer shows it. Raises OSError if it cannot be decoded."""
    try:
        with Image.open(path) as image:
            upright = ImageOps.exif_transpose(image)
            if upright.has_transparency_data:
                upright = Image.alpha_composite(Image.new("RGBA", upright.size, "black"), upright.convert("RGBA"))
            return np.asarray(upright.convert("RGB"))
    except (SyntaxError, ValueError) as error:  # Pillow's words for some kinds of damage.
        raise OSError(str(error)) from error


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
    words = {
        *re.findall(r"(?<![a-z])(od|os|right|left)(?:eye)?(?![a-z])", stem),
        *re.findall(r"(?:^|_)([rl])(?=[_\d]|$)", stem),  # Between spaces, a lone letter is an initial.
    }
    sides = {side for side, names in _SIDES.items() if words & names or side is side_of_folder(path.parent)}
    return sides.pop() if len(sides) == 1 else None


def side_of_folder(folder: Path) -> Laterality | None:
    name = re.sub(r"[\W_]*eye$", "", folder.name.lower())
    return next((side for side, names in _SIDES.items() if name in names), None)


def _is_image(path: Path) -> bool:
    if not path.is_file() or path.name.startswith(".") or path.name.upper() == "DICOMDIR":
        return False
    if path.suffix.lower() in PHOTOGRAPH_SUFFIXES | _OTHER_SUFFIXES:
        return True
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"
