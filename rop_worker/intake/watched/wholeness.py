"""Whether a file has been copied to its end. A copy may pause for any time, so its content must say.

No pixel is decoded here, so this is safe in the service's own process.
"""

import re
from enum import Enum, auto
from io import BytesIO
from pathlib import PurePosixPath

from PIL import ExifTags
from PIL.TiffImagePlugin import TiffImageFile

from dicom_node import DicomError, OverLimitError
from dicom_node.objects.codestream import JPEG_START, split_exif
from dicom_node.objects.dataset import parse_received, text
from rop_worker.files.finding import NO_IMAGE_CLASSES
from rop_worker.files.photographs import PICTURE_SUFFIXES, PNG_START, TIFF_STARTS, is_dicom

_TEMPORARY_NAME = re.compile(r"(.*)\.(?i:part|partial|filepart|crdownload|tmp|temp)|\.(.*\.\w+)\.\w{6}")
_IMAGE_SUFFIXES = {*PICTURE_SUFFIXES, ".dcm"}
_JPEG_SCAN = b"\xff\xda"
_JPEG_END = b"\xff\xd9"
_PNG_END = b"IEND\xaeB`\x82"
_ENOUGH_TO_TELL = 132  # DICOM's preamble may be all zeros, and its prefix follows.
_DICOM_SEQUENCE_END = b"\xfe\xff\xdd\xe0\0\0\0\0"
_UNWRITTEN = bytes(4096)  # Windows gives a copy its full size first, and it reads as zeros until it is written.
_TIFF_PARTS = (
    (ExifTags.Base.StripOffsets, ExifTags.Base.StripByteCounts),
    (ExifTags.Base.TileOffsets, ExifTags.Base.TileByteCounts),
)


class Wholeness(Enum):
    """What a file's content says of its copy."""

    WHOLE = auto()
    PARTIAL = auto()  # It lacks its end.
    UNSURE = auto()  # It is taken as whole once it has not changed for a while.


def has_temporary_name(file_name: str) -> bool:
    """Say whether this is what a browser, rsync or the like calls a file until it has copied it."""
    return _TEMPORARY_NAME.fullmatch(file_name) is not None


def name_when_whole(name: str) -> str | None:
    """Return the name that a file will have once it has been copied, or None if its temporary name does not say."""
    path = PurePosixPath(name)
    temporary = _TEMPORARY_NAME.fullmatch(path.name)
    if temporary is None:
        return name
    final = path.parent / (temporary[1] or temporary[2] or "")
    if final.suffix.lower() not in _IMAGE_SUFFIXES:
        return None
    return str(final)


def wholeness_of(content: bytes) -> Wholeness:
    """Judge a file by the end marker or the lengths that its format has."""
    if is_dicom(content):  # First, since its preamble may be a TIFF header.
        return _of_dicom(content)
    if len(content) < _ENOUGH_TO_TELL or not any(content[:_ENOUGH_TO_TELL]):
        return _whole_if(content.endswith(_PNG_END))
    if content.startswith(JPEG_START):
        return _of_jpeg(content)
    if content.startswith(PNG_START):
        return _whole_if(_PNG_END in content)
    if content.startswith(b"BM"):
        return _by_length(content, int.from_bytes(content[2:6], "little"))
    if content.startswith(TIFF_STARTS):
        return _of_tiff(content)
    return Wholeness.UNSURE


def _whole_if(has_its_end: bool) -> Wholeness:
    if has_its_end:
        return Wholeness.WHOLE
    return Wholeness.PARTIAL


def _by_length(content: bytes, needed: int) -> Wholeness:
    if len(content) < needed:
        return Wholeness.PARTIAL
    if not needed or content.endswith(_UNWRITTEN):  # Or else the picture ends in black rows.
        return Wholeness.UNSURE
    return Wholeness.WHOLE


def _of_jpeg(content: bytes) -> Wholeness:
    """The thumbnail in its EXIF has a scan and an end of its own, which must not be taken for the picture's."""
    _, exif = split_exif(content)
    after_exif = content.find(exif) + len(exif)
    scan = content.find(_JPEG_SCAN, after_exif)
    if scan < 0 or content.find(_JPEG_END, scan) < 0:
        return Wholeness.PARTIAL
    if content.endswith(_UNWRITTEN) or not content.rstrip(b"\0").endswith(_JPEG_END):
        return Wholeness.UNSURE  # Some cameras add data after the end.
    return Wholeness.WHOLE


def _of_tiff(content: bytes) -> Wholeness:
    ends = []
    try:
        with TiffImageFile(BytesIO(content)) as image:
            for page in range(image.n_frames):
                image.seek(page)
                for offsets, lengths in _TIFF_PARTS:
                    parts = zip(image.tag_v2.get(offsets, ()), image.tag_v2.get(lengths, ()), strict=True)
                    ends += [offset + length for offset, length in parts]
    except Exception:  # noqa: BLE001 - Pillow raises a dozen types on a directory that is cut off
        return Wholeness.PARTIAL
    return _by_length(content, max(ends, default=0))


def _of_dicom(content: bytes) -> Wholeness:
    try:
        dataset, pixels = parse_received(content)
    except OverLimitError:
        return Wholeness.UNSURE
    except DicomError:
        return Wholeness.PARTIAL
    if pixels is None:
        if text(dataset, "SOPClassUID") in NO_IMAGE_CLASSES:
            return Wholeness.UNSURE
        return Wholeness.PARTIAL
    if pixels.encapsulated:
        # The value stops before its end marker, and so is the end of the content only if that marker is missing.
        has_end = bytes(pixels.value[-64:]) + _DICOM_SEQUENCE_END in content
        return _whole_if(has_end)
    if len(pixels.value) < pixels.length:
        return Wholeness.PARTIAL
    return _by_length(content, pixels.length)
