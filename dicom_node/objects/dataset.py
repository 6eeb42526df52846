"""Parse a DICOM file leniently: an attribute that cannot be read, or is cut off, is dropped, and the rest stand.

A fault of the content raises UnreadableError or OverLimitError. OSError always means that the file could not be read.
"""

import re
import zlib
from functools import cache
from io import SEEK_END, BytesIO
from pathlib import Path
from typing import BinaryIO, NamedTuple

from pydicom import DataElement, Dataset, FileMetaDataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.filereader import data_element_generator, read_preamble
from pydicom.filereader import read_dataset as read_elements
from pydicom.tag import BaseTag, Tag

from dicom_node.conformance import ENCAPSULATED_UNCOMPRESSED, VIDEO_SYNTAXES
from dicom_node.errors import OverLimitError, UnreadableError
from dicom_node.limits import MAX_OBJECT_BYTES
from dicom_node.objects.charset import add_missing_character_sets, codecs_for
from dicom_node.objects.frames import ITEM, SampleLayout, fragments_by_frame

Source = Path | str | bytes
"""A DICOM file, by its path or its content."""

_CHARACTER_SET = 0x00080005
_DOCUMENT = 0x00420011
_PIXEL_DATA = 0x7FE00010
_UNDEFINED_LENGTH = 0xFFFFFFFF
_SEQUENCE_END = b"\xfe\xff\xdd\xe0\0\0\0\0"
_NOT_DICOM = "not a DICOM file, or its header is damaged"
_CHUNK = 2**16
_tag_of = cache(Tag)

add_missing_character_sets()


class PixelData(NamedTuple):
    """The value of Pixel Data, or as much of it as is there."""

    value: bytes | memoryview
    encapsulated: bool
    vr: str = "OB"
    length: int = 0  # As declared.


class _Element(NamedTuple):
    """What precedes a value, and where the value starts."""

    tag: int
    vr: str | None
    length: int
    start: int


def read_dataset(source: Source) -> Dataset:
    """Read an object without its pixels, with all text decoded and its character set relabelled as UTF-8.

    Every attribute left in it can be read without an error.
    """
    return decoded(parse(source))


def parse(source: Source) -> Dataset:
    """Read an object without its pixels. Number of Frames is raised to the number of frames that are present.

    Several times quicker than `read_dataset`, as attributes stay raw until they are asked for. Ask with `attribute`,
    `text`, `number` or `items`. Any other way may raise on a malformed one that these have not yet met.
    """
    with open_source(source) as file:
        dataset, _, _ = _parse(file)
        return dataset


def parse_received(content: bytes) -> tuple[Dataset, PixelData | None]:
    """Read an object as `parse` does, and return its Pixel Data too, if it has any."""
    dataset, body, pixels = _parse(BytesIO(content))
    if pixels is None:
        return dataset, None
    assert isinstance(body, BytesIO)
    content = body.getvalue()
    end = pixels.start + pixels.length
    if pixels.length == _UNDEFINED_LENGTH:
        delimiter_at = content.rfind(_SEQUENCE_END, pixels.start)
        if delimiter_at >= 0:
            end = delimiter_at
    value = memoryview(content)[pixels.start : end]
    return dataset, PixelData(value, value[:4] == ITEM, pixels.vr or "OW", pixels.length)


def size_of(source: Source) -> int:
    """Return the size of a DICOM file in bytes."""
    if isinstance(source, bytes):
        return len(source)
    return Path(source).stat().st_size


def open_source(source: Source) -> BinaryIO:
    """Open a DICOM file for reading."""
    if isinstance(source, bytes):
        return BytesIO(source)
    return Path(source).open("rb")


def check_object_size(size: int) -> None:
    """Raise OverLimitError for an object that is too large to hold in memory."""
    if size > MAX_OBJECT_BYTES:
        raise OverLimitError(f"the object is larger than the limit of {MAX_OBJECT_BYTES // 2**20} MiB")


def layout_of(dataset: Dataset, length: int) -> SampleLayout:
    """Return how `length` bytes of uncompressed Pixel Data are stored."""
    colour = text(dataset, "PhotometricInterpretation").upper()
    is_colour = colour.startswith(("RGB", "YBR"))
    rows = number(dataset, "Rows") or 0
    columns = number(dataset, "Columns") or 0
    usual_samples = 3 if is_colour else 1
    declared = SampleLayout(
        pixels=rows * columns,
        samples=number(dataset, "SamplesPerPixel") or usual_samples,
        bits=number(dataset, "BitsAllocated") or 8,
        is_subsampled=colour == "YBR_FULL_422",
    )
    return declared.fitted(length, declared_frames(dataset), is_colour=is_colour)


def declared_frames(dataset: Dataset) -> int:
    """Return Number of Frames, or 1 if it is absent or less."""
    return max(number(dataset, "NumberOfFrames") or 1, 1)


def decoded(dataset: Dataset) -> Dataset:
    """Decode a parsed object in place, as `read_dataset` describes, and return it."""
    _decode(dataset)
    _decode(dataset.file_meta)
    dataset.SpecificCharacterSet = "ISO_IR 192"
    return dataset


def attribute(dataset: Dataset, tag: BaseTag | str) -> DataElement | None:
    """Return an attribute, or None if it is absent. One that cannot be read is dropped from the data set."""
    if tag not in dataset:
        return None
    try:
        return dataset[tag]
    except Exception:  # noqa: BLE001 - pydicom raises a dozen types, and one bad attribute must not lose the object
        del dataset[tag]
        return None


def text(dataset: Dataset, keyword: str) -> str:
    """Return an attribute as it was typed, without padding. It is empty if the attribute is absent or is not text."""
    element = attribute(dataset, _tag_of(keyword))
    if element is None or element.VR == "SQ":
        return ""
    count = element.VM
    if not count:
        return ""
    values = element.value if count > 1 else [element.value]
    return "\\".join(str(value) for value in values if not isinstance(value, bytes)).replace("\0", "").strip()


def number(dataset: Dataset, keyword: str) -> int | None:
    """Return a whole number, or None if the attribute is absent or is not one."""
    match = re.fullmatch(r"([+-]?\d{1,12})(\.0*)?", text(dataset, keyword))
    if match is None:
        return None
    return int(match[1])


def items(dataset: Dataset, keyword: str) -> list[Dataset]:
    """Return the items of a sequence. There are none if the attribute is absent or is not a sequence."""
    element = attribute(dataset, _tag_of(keyword))
    if element is None or element.VR != "SQ":
        return []
    return list(element.value)


def _parse(file: BinaryIO) -> tuple[Dataset, BinaryIO, _Element | None]:
    """Return the attributes, the file or its inflated body, and the place of Pixel Data in that."""
    try:
        read_preamble(file, force=True)
        meta = FileMetaDataset(read_elements(file, False, True, stop_when=lambda tag, _vr, _length: tag.group != 2))
        if text(meta, "TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
            file = _inflated(file)
        dataset, pixels = _read_body(file)
    except (OverLimitError, MemoryError):
        raise
    except Exception as error:  # noqa: BLE001 - pydicom raises a dozen types on damaged input, and they quote values
        raise _io_fault(error) or UnreadableError(_NOT_DICOM) from None
    if not any(text(dataset, keyword) for keyword in ("SOPClassUID", "SOPInstanceUID", "StudyInstanceUID")):
        raise UnreadableError(_NOT_DICOM)
    dataset.file_meta = meta
    implicit, little_endian = dataset.original_encoding
    dataset.set_original_encoding(implicit, little_endian, codecs_for(text(dataset, "SpecificCharacterSet")))
    if not text(meta, "TransferSyntaxUID"):
        meta.add_new("TransferSyntaxUID", "UI", _syntax_as_encoded(dataset))
    if pixels:
        present = _frames_present(dataset, file, pixels)
        if present > declared_frames(dataset):
            dataset.add_new("NumberOfFrames", "IS", min(present, 2**31 - 1))
    return dataset, file, pixels


def _syntax_as_encoded(dataset: Dataset) -> uid.UID:
    implicit, little_endian = dataset.original_encoding
    if implicit:
        return uid.ImplicitVRLittleEndian
    if little_endian:
        return uid.ExplicitVRLittleEndian
    return uid.ExplicitVRBigEndian


def _read_body(file: BinaryIO) -> tuple[Dataset, _Element | None]:
    """Read the attributes up to Pixel Data, or up to the place where the object is cut off."""
    start = file.tell()
    size = file.seek(0, SEEK_END)
    file.seek(start)
    first = file.read(6)
    file.seek(start)
    # Writers mislabel the encoding, and the first element shows it: its group is a small number.
    implicit = not re.fullmatch(rb"[A-Z]{2}", first[4:])
    little_endian = implicit or first[0] >= first[1]
    elements: dict[BaseTag, RawDataElement | DataElement] = {}
    last = _Element(0, None, 0, start)

    def is_end(tag: BaseTag, vr: str | None, length: int) -> bool:
        nonlocal last
        is_padding = tag == 0 and length == 0
        last = _Element(tag, vr, length, file.tell())
        is_cut_off = length != _UNDEFINED_LENGTH and last.start + length > size
        return tag == _PIXEL_DATA or is_padding or is_cut_off

    while True:
        try:
            for element in data_element_generator(file, implicit, little_endian, is_end):
                elements[element.tag] = element
            break
        except Exception as error:
            if _io_fault(error) or isinstance(error, MemoryError):
                raise
            if last.tag == _CHARACTER_SET and file.tell() == last.start + last.length < size:
                continue  # The one attribute that pydicom interprets while parsing.
            if file.tell() < size and not isinstance(error, EOFError):
                raise
            break
    dataset = Dataset({tag: element for tag, element in elements.items() if tag.group > 2})
    dataset.set_original_encoding(implicit, little_endian)
    if last.tag == _DOCUMENT and _DOCUMENT not in dataset:  # Its first part may show that it holds photographs.
        file.seek(last.start)
        dataset.add_new(_DOCUMENT, "OB", file.read())
    if last.tag == _PIXEL_DATA:
        return dataset, last
    return dataset, None


def _frames_present(dataset: Dataset, file: BinaryIO, pixels: _Element) -> int:
    syntax = text(dataset.file_meta, "TransferSyntaxUID")
    if syntax in VIDEO_SYNTAXES:
        return 0
    file.seek(pixels.start)
    if file.read(4) == ITEM:
        file.seek(pixels.start)
        return len(fragments_by_frame(file, one_each=syntax == ENCAPSULATED_UNCOMPRESSED))
    if pixels.length == _UNDEFINED_LENGTH:
        return 0
    return layout_of(dataset, pixels.length).count(pixels.length)


def _io_fault(error: BaseException | None) -> OSError | None:
    """Return the failed read behind an error, if any. pydicom also raises its own OSError, without a number."""
    while isinstance(error, OSError):
        if error.errno:
            return error
        error = error.__context__
    return None


def _inflated(file: BinaryIO) -> BytesIO:
    """Inflate a deflated data set in steps, since deflate can shrink an object a thousandfold."""
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    body = BytesIO()
    while not inflater.eof:
        chunk = file.read(_CHUNK)
        if not chunk:
            break
        body.write(inflater.decompress(chunk))
        check_object_size(body.tell())
    body.seek(0)
    return body


def _decode(dataset: Dataset, codecs: list[str] | None = None) -> None:
    """Convert every raw element now, so that no later reader meets a malformed one."""
    implicit, little_endian = dataset.original_encoding
    for tag in sorted(dataset.keys()):
        if codecs:
            dataset.set_original_encoding(implicit, little_endian, codecs)
        element = attribute(dataset, tag)
        if element is None:
            continue
        if tag == _CHARACTER_SET:
            codecs = codecs_for(text(dataset, "SpecificCharacterSet"))
        elif element.VR == "SQ":
            for item in element.value:
                _decode(item, codecs)
                item.pop(_CHARACTER_SET, None)
        elif element.VR == "PN" and not element.is_empty:
            # A name remembers its original bytes, and would be written with them under another character set.
            if element.VM > 1:
                element.value = [str(name) for name in element.value]
            else:
                element.value = str(element.value)
