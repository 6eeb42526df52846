"""What a compressed frame says about itself, which cameras often contradict in the DICOM header."""

import struct
from io import BytesIO

import numpy as np
from numpy.typing import NDArray
from PIL.JpegImagePlugin import JpegImageFile

_JPEG_START, _JPEG_2000_START = b"\xff\xd8", b"\xff\x4f\xff\x51"
_START_OF_FRAME = {0xC0, 0xC1, 0xC2, 0xC3, 0xF7}  # JPEG's Huffman processes, and JPEG-LS


def declared_size(stream: bytes) -> tuple[int, int]:
    """Rows and columns of a JPEG, JPEG-LS or JPEG 2000 frame: what a decoder will allocate."""
    if not stream.startswith(_JPEG_START):
        right, bottom, left, top = struct.unpack_from(">4L", stream, stream.index(_JPEG_2000_START) + 8)
        return bottom - top, right - left
    rows, columns = struct.unpack_from(">2H", stream, _frame_header(stream) + 4)
    return rows, columns


def jpeg_precision(stream: bytes) -> int:
    """Bits in each sample."""
    return stream[_frame_header(stream) + 3]


def _frame_header(stream: bytes) -> int:
    position = 2
    while True:
        position = stream.index(b"\xff", position) + 1
        if stream[position] in _START_OF_FRAME:
            return position
        if stream[position] != 0xFF:  # 0xFF is padding; anything else begins a segment that states its length
            position += 1 + int.from_bytes(stream[position + 1 : position + 3])


def decode_lossy_jpeg(stream: bytes, *, labelled_rgb: bool) -> NDArray[np.uint8]:
    """RGB or grey. The stream's markers decide its colour space; the header's label counts only if it has none.

    pydicom's Pillow plug-in converts the colours twice when a YCbCr stream carries an Adobe marker.
    """
    with JpegImageFile(BytesIO(stream)) as image:
        marked = "jfif" in image.info or "adobe_transform" in image.info
        named_rgb = bytes(component[0] for component in image.layer) == b"RGB"
        subsampled = len({component[1:3] for component in image.layer}) > 1
        if labelled_rgb and not (marked or named_rgb or subsampled):
            image.draft("YCbCr", image.size)  # libjpeg assumes YCbCr, so asking for that converts nothing
        return np.asarray(image)
