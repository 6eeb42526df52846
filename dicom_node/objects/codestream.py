"""What a compressed frame says about itself, which cameras often contradict in the DICOM header."""

import re
import struct
from collections.abc import Iterator
from io import BytesIO
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL.JpegImagePlugin import JpegImageFile
from pydicom import uid

from dicom_node.errors import DamagedError, OverLimitError
from dicom_node.limits import MAX_FRAME_PIXELS

JPEG_START = b"\xff\xd8\xff"
_JPEG_2000_START = b"\xff\x4f\xff\x51"
_JP2_START = b"\0\0\0\x0cjP  "
FRAME_STARTS = (JPEG_START, _JPEG_2000_START, _JP2_START)

_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")  # Restart markers are part of a scan.
_PROGRESSIVE = 0xC2
_END_OF_IMAGE = 0xD9
_START_OF_SCAN = 0xDA
_APPLICATION_1 = 0xE1
_EXIF = b"Exif\0\0"
_SYNTAX_OF_PROCESS = {
    0xC0: uid.JPEGBaseline8Bit,
    0xC1: uid.JPEGExtended12Bit,
    _PROGRESSIVE: uid.JPEGExtended12Bit,
    0xC3: uid.JPEGLossless,
    0xF7: uid.JPEGLSNearLossless,
}
_CODING_STYLE = b"\xff\x52"
_START_OF_TILE_PART = b"\xff\x90"
_END_OF_CODESTREAM = b"\xff\xd9"
_CUT_SHORT = "the picture is damaged: it is cut short"


class Coding(NamedTuple):
    """How a frame is really coded."""

    syntax: uid.UID  # One whose decoder reads it.
    rows: int
    columns: int
    samples: int
    bits: int
    transforms_colour: bool = False  # Whether a JPEG 2000 decoder gives RGB, whatever the header says.


def coding_of(stream: bytes) -> Coding:
    """Read the header of a JPEG, JPEG-LS or JPEG 2000 frame."""
    if not stream.startswith(JPEG_START):
        return _jpeg_2000_coding(stream)
    for marker, position in _segments(stream):
        if marker in _SYNTAX_OF_PROCESS:
            bits, rows, columns, samples = struct.unpack_from(">BHHB", stream, position + 4)
            return Coding(_SYNTAX_OF_PROCESS[marker], rows, columns, samples, bits)
    raise ValueError("the JPEG has no frame header of a known process")


def _jpeg_2000_coding(stream: bytes) -> Coding:
    """Read the SIZ marker segment, and whether the COD segment asks for a multiple component transform."""
    sizes_at = stream.index(_JPEG_2000_START) + 8
    right, bottom, left, top, samples, depth = struct.unpack_from(">4L16xHB", stream, sizes_at)
    bits = (depth & 0x7F) + 1
    coding_style_at = stream.index(_CODING_STYLE, sizes_at + 34)
    transforms_colour = bool(stream[coding_style_at + 8])
    return Coding(uid.JPEG2000, bottom - top, right - left, samples, bits, transforms_colour)


def check_frame_size(rows: int, columns: int) -> None:
    """Raise OverLimitError for a frame that is too large to decode."""
    if rows * columns > MAX_FRAME_PIXELS:
        raise OverLimitError(
            f"a frame of {columns} x {rows} is larger than the limit of {MAX_FRAME_PIXELS // 10**6} megapixels"
        )


def check_jpeg_2000_is_whole(stream: bytes) -> None:
    """Raise DamagedError if a tile is cut short, which a decoder would only show as blur."""
    position = stream.index(_JPEG_2000_START) + 2
    while position < len(stream) and not stream.startswith(_START_OF_TILE_PART, position):
        position += 2 + int.from_bytes(stream[position + 2 : position + 4])
    while stream.startswith(_START_OF_TILE_PART, position):
        length = int.from_bytes(stream[position + 6 : position + 10])
        if length:
            position += length
        else:  # The last tile-part may run to the end of the codestream.
            position = max(stream.rfind(_END_OF_CODESTREAM), position + 1)
    if position != len(stream) and not stream.startswith(_END_OF_CODESTREAM, position):
        raise DamagedError(_CUT_SHORT)


def decode_lossy_jpeg(stream: bytes, *, convert_unmarked: bool = True) -> tuple[NDArray[np.uint8], bool]:
    """Return the picture, and whether its samples are known to be RGB. Raises DamagedError if it is cut short.

    The stream's markers give its colour space. One that has none is taken for YCbCr, or else left as stored.
    pydicom's Pillow plug-in converts the colours twice when a YCbCr stream carries an Adobe marker.
    """
    segments = list(_segments(stream))
    scans = [position for marker, position in segments if marker == _START_OF_SCAN]
    is_progressive = any(marker == _PROGRESSIVE for marker, _ in segments)
    if not scans or _finished_components(stream, scans, is_progressive) < coding_of(stream).samples:
        raise DamagedError(_CUT_SHORT)
    last_marker, end = segments[-1]
    data = stream[:end] if last_marker == _END_OF_IMAGE else stream.rstrip(b"\0")
    # At an end marker libjpeg makes up whatever is missing. Without one it fails, given a few bytes to read ahead.
    if len(scans) == 1:
        return _decode_jpeg(data + bytes(16), convert_unmarked)
    # Several scans need their end marker. If they are whole, it makes no difference what else comes before it.
    picture, is_rgb = _decode_jpeg(stream, convert_unmarked)
    with_filler, _ = _decode_jpeg(data + b"\x35" * 1024 + _END_OF_CODESTREAM, convert_unmarked)
    if not np.array_equal(picture, with_filler):
        raise DamagedError(_CUT_SHORT)
    return picture, is_rgb


def is_plain_colour_jpeg(stream: bytes) -> bool:
    """Whether a JPEG is baseline and says that it is YCbCr, so that every DICOM reader decodes it alike."""
    coding = coding_of(stream)
    if coding.syntax != uid.JPEGBaseline8Bit or coding.samples != 3:
        return False
    with JpegImageFile(BytesIO(split_exif(stream)[0])) as image:
        if image.info.get("adobe_transform") == 0 or _names_rgb(image):
            return False
        return "jfif" in image.info or "adobe_transform" in image.info or _is_subsampled(image)


def split_exif(stream: bytes) -> tuple[bytes, bytes]:
    """Return a JPEG with its EXIF blanked, and that EXIF. One sloppy field there can make Pillow refuse it."""
    blanked = bytearray(stream)
    exif = b""
    for marker, position in _segments(stream):
        if marker == _START_OF_SCAN:
            break
        start = position + 4
        if marker == _APPLICATION_1 and stream.startswith(_EXIF, start):
            length = int.from_bytes(stream[position + 2 : start]) - 2
            exif = exif or stream[start : start + length]
            blanked[start : start + len(_EXIF)] = bytes(len(_EXIF))
    return bytes(blanked), exif


def _decode_jpeg(stream: bytes, convert_unmarked: bool) -> tuple[NDArray[np.uint8], bool]:
    stream, _ = split_exif(stream)
    with JpegImageFile(BytesIO(stream)) as image:
        marked = "jfif" in image.info or "adobe_transform" in image.info
        is_rgb = convert_unmarked or marked or _names_rgb(image) or _is_subsampled(image)
        if not is_rgb:
            image.draft("YCbCr", image.size)  # libjpeg assumes YCbCr, so asking for that converts nothing.
        try:
            if image.mode == "CMYK":
                return np.asarray(image.convert("RGB")), is_rgb
            return np.asarray(image), is_rgb
        except OSError:
            raise DamagedError(_CUT_SHORT) from None


def _names_rgb(image: JpegImageFile) -> bool:
    return bytes(component_id for component_id, *_ in image.layer) == b"RGB"


def _is_subsampled(image: JpegImageFile) -> bool:
    return len({(across, down) for _, across, down, _ in image.layer}) > 1


def _finished_components(stream: bytes, scans: list[int], is_progressive: bool) -> int:
    """Count the components that have their last scan. A progressive JPEG without it would only look blurred."""
    finished: set[int] = set()
    for position in scans:
        count = stream[position + 4]
        last_coefficient, approximation = stream[position + 6 + 2 * count : position + 8 + 2 * count]
        if not is_progressive or (last_coefficient == 63 and approximation & 0x0F == 0):
            finished.update(stream[position + 5 : position + 5 + 2 * count : 2])
    return len(finished)


def _segments(stream: bytes) -> Iterator[tuple[int, int]]:
    """Yield each marker of a JPEG and its position, up to the end of the image."""
    found = _MARKER.search(stream, 2)
    while found:
        marker = stream[found.start() + 1]
        yield marker, found.start()
        if marker == _END_OF_IMAGE:
            return
        length = int.from_bytes(stream[found.end() : found.end() + 2])
        found = _MARKER.search(stream, found.end() + length)
