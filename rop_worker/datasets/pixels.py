"""The pixels of a row."""

from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dicom_node import DicomError, read_frames
from rop_worker.datasets.rows import Row
from rop_worker.errors import UserError
from rop_worker.grading.photographs import PHOTOGRAPH_SUFFIXES, read_photograph

PICTURE_SUFFIXES = PHOTOGRAPH_SUFFIXES | {".bmp", ".tif", ".tiff"}  # Any other file is taken for DICOM.


def read_row(row: Row) -> NDArray[np.uint8]:
    """Rows x columns x RGB, as a viewer shows it. Raises UserError."""
    where = f"manifest line {row.line}, column image" if row.line else str(row.image)
    try:
        if row.image.suffix.lower() in PICTURE_SUFFIXES:
            frame = read_photograph(row.image) if row.frame == 1 else None
        else:
            frame = next(islice(read_frames(row.image), row.frame - 1, None), None)
    except (DicomError, Image.DecompressionBombError) as error:
        raise UserError(f"{where}: {error}") from None
    except OSError as error:
        raise UserError(f"{where}: {error.strerror or 'the picture is damaged, or is not JPEG or PNG'}") from None
    if frame is None:
        raise UserError(f"{where}: the file has no frame {row.frame}")
    return frame


def read_mask(path: Path) -> NDArray[np.bool_]:
    """Rows x columns, true where drawn: in any colour on black or on nothing, or as ones among zeros."""
    try:
        level = read_photograph(path).max(axis=2)
    except (OSError, Image.DecompressionBombError):
        raise UserError(f"the mask {path} is missing, damaged, or is not JPEG or PNG") from None
    return level > level.max() // 2
