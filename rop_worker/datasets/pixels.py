"""The pixels of a row."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from dicom_node import DicomError, read_frames
from rop_worker.datasets.rows import ManifestRow
from rop_worker.files.photographs import is_photograph, read_photographs
from rop_worker.text.errors import UserError


def read_row(row: ManifestRow) -> NDArray[np.uint8]:
    """Read a row's picture as a viewer shows it: rows x columns x RGB. Raises UserError."""
    return next(read_rows([row]))


def by_file(rows: Sequence[ManifestRow]) -> list[list[int]]:
    """Group the rows' indices by file, each group in the order of its frames."""
    files: dict[Path, list[int]] = {}
    for index in sorted(range(len(rows)), key=lambda index: rows[index].frame):
        files.setdefault(rows[index].image, []).append(index)
    return list(files.values())


def read_rows(rows: Sequence[ManifestRow]) -> Iterator[NDArray[np.uint8]]:
    """Read the pictures of one file's rows, in the order of their frames, in one pass over it."""
    frames = _frames(rows[0].image)
    number = 0
    frame = None
    for row in rows:
        where = f"manifest line {row.line}, column image" if row.line else str(row.image)
        try:
            while number < row.frame:
                number += 1
                frame = next(frames, None)
                if frame is None:
                    break
        except DicomError as error:
            raise UserError(f"{where}: {error}") from None
        except OSError as error:
            raise UserError(f"{where}: {error.strerror}") from None
        if frame is None:
            raise UserError(f"{where}: the file has no frame {row.frame}")
        yield frame


def read_mask(path: Path) -> NDArray[np.bool_]:
    """Read a mask as true where drawn: in any colour on black or on nothing, or as ones among zeros."""
    try:
        with Image.open(path) as mask:  # Not as a photograph, which a straight edge on black would show to be damaged.
            rgba = np.asarray(ImageOps.exif_transpose(mask).convert("RGBA"))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        raise UserError(f"the mask {path} is missing, damaged, or is not JPEG or PNG") from None
    rgb = rgba[..., :3]
    opacity = rgba[..., 3] / 255
    level = rgb.max(axis=2) * opacity
    return level > level.max() / 2


def _frames(path: Path) -> Iterator[NDArray[np.uint8]]:
    if is_photograph(path):
        yield from read_photographs(path)
    else:
        yield from read_frames(path)
