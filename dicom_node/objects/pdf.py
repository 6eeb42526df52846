"""Whether a PDF holds photographs, told from its streams' dictionaries without decoding a picture."""

import re
import zlib
from base64 import a85decode
from collections.abc import Iterator
from itertools import islice

_MAX_STREAMS = 5_000
_MAX_DICTIONARY_BYTES = 4_096
_PAGE_BYTES_SEARCHED = 2_048
_MIN_PAGE_BYTES = 4_096  # A page that is shorter has no room for a photograph.
# A picture that is smaller or longer than this is a logo or a banner.
_MIN_SIDE = 200
_MAX_ASPECT = 2.5
_MIN_TILES = 4  # So many small pictures may be a contact sheet, or a picture that a printer driver cut into strips.
# Without loss, only a drawing compresses to less than the smaller of these.
_MIN_BYTES_PER_PIXEL = 0.2
_MAX_DRAWING_BYTES = 250_000

_STREAM = re.compile(rb"stream(?<!endstream)[\r\n]+")
_INLINE_IMAGE = re.compile(rb"\bBI\s*(/(?:(?!BI\b).){1,300}?)\bID\s", re.DOTALL)


def holds_photographs(pdf: bytes) -> bool:
    """Whether a PDF holds photographs, or may: it has an attached file, or more streams than are searched."""
    sizes = []
    for count, (dictionary, data) in enumerate(_streams(pdf)):
        if count == _MAX_STREAMS or b"/EmbeddedFile" in dictionary:
            return True
        sizes += _pictures(dictionary, data)
    if len(sizes) >= _MIN_TILES and sum(width * height for width, height in sizes) >= _MIN_SIDE**2:
        return True
    return any(min(size) >= _MIN_SIDE and max(size) <= _MAX_ASPECT * min(size) for size in sizes)


def _streams(pdf: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Yield each stream's dictionary and data. A dictionary is never compressed, so no parser is needed."""
    position = 0
    start = _STREAM.search(pdf)
    while start:
        before = pdf[max(position, start.start() - _MAX_DICTIONARY_BYTES) : start.start()]
        end = pdf.find(b"endstream", start.end())
        position = len(pdf) if end < 0 else end
        yield before.rpartition(b" obj")[2], memoryview(pdf)[start.end() : position]
        start = _STREAM.search(pdf, position)


def _pictures(dictionary: bytes, data: memoryview) -> list[tuple[int, int]]:
    """Return the width and height of each picture in a stream that is neither a stencil nor a flat drawing."""
    if re.search(rb"/Subtype\s*/Image", dictionary):
        images = [dictionary]
    elif len(data) >= _MIN_PAGE_BYTES:
        images = [found[1] for found in islice(_INLINE_IMAGE.finditer(_start_of_page(dictionary, data)), _MIN_TILES)]
    else:
        images = []
    sizes = []
    for image in images:
        width = _side(image, rb"W(?:idth)?")
        height = _side(image, rb"H(?:eight)?")
        is_stencil = re.search(rb"/(?:BitsPerComponent|BPC)\s+1\b(?!\s+\d+\s+R)|/(?:ImageMask|IM)\s+true", image)
        is_lossy = re.search(rb"/DCT|/JPX", image)
        is_drawing = not is_lossy and len(data) < min(_MIN_BYTES_PER_PIXEL * width * height, _MAX_DRAWING_BYTES)
        if not is_stencil and not is_drawing:
            sizes.append((width, height))
    return sizes


def _side(dictionary: bytes, key: bytes) -> int:
    """Return a picture's width or height. One that is kept elsewhere in the file counts as large enough."""
    number = re.search(rb"/" + key + rb"\s+(\d{1,9})\b(?!\s+\d+\s+R)", dictionary)
    if number is None:
        return _MIN_SIDE
    return int(number[1])


def _start_of_page(dictionary: bytes, data: memoryview) -> bytes:
    """Return a page's first drawing commands, which may hold a picture inline."""
    start = bytes(data[:_PAGE_BYTES_SEARCHED])
    try:
        if b"/ASCII85Decode" in dictionary:
            start = a85decode(start)
        if b"/FlateDecode" in dictionary:
            start = zlib.decompressobj().decompress(start[:-8], 8 * _PAGE_BYTES_SEARCHED)
    except (ValueError, zlib.error):
        return b""
    return start
