"""Parse a DICOM file leniently: an attribute that cannot be read is dropped, and the rest stand."""

import struct
import zlib
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, NamedTuple

from pydicom import DataElement, Dataset, FileDataset, dcmread, uid
from pydicom.dataelem import RawDataElement
from pydicom.filereader import data_element_generator, read_preamble
from pydicom.filereader import read_dataset as read_elements
from pydicom.tag import BaseTag, Tag

from dicom_node.errors import OverLimitError, UnreadableError
from dicom_node.limits import MAX_OBJECT_BYTES
from dicom_node.objects.charset import add_missing_character_sets, codecs_for

Source = Path | str | bytes
"""A DICOM file, by its path or its content."""

_CHARACTER_SET, _PIXEL_DATA = 0x00080005, Tag(0x7FE00010)
_UNDEFINED_LENGTH = 0xFFFFFFFF
_ITEM_END, _SEQUENCE_END = b"\xfe\xff\x0d\xe0\0\0\0\0", b"\xfe\xff\xdd\xe0\0\0\0\0"
_CHUNK = 2**16
_tag_of = cache(Tag)

add_missing_character_sets()


class PixelData(NamedTuple):
    value: bytes | memoryview
    encapsulated: bool


def read_dataset(source: Source) -> Dataset:
    """The object without its pixels, with all text decoded and its character set relabelled as UTF-8.

    Every attribute left in it can be read without an error. Raises UnreadableError or OverLimitError.
    """
    return decoded(parse(source, pixels=False))


def parse(source: Source, *, pixels: bool) -> Dataset:
    """Several times quicker than `read_dataset`, as attributes other than Pixel Data stay raw until they are asked for.

    Ask with `attribute`, `text` or `items`. Any other way may raise on a malformed one that these have not yet met.
    """
    with BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file:
        return _parse(file, pixels)


def parse_received(content: bytes) -> tuple[Dataset, PixelData | None]:
    """As `parse` without pixels, and the Pixel Data if it ends the file in the usual way.

    Otherwise only `parse` with pixels can tell what the object holds.
    """
    file = BytesIO(content)
    dataset = _parse(file, pixels=False)
    implicit, little_endian = dataset.original_encoding
    # After a stray end of item, pydicom reads no further.
    if not little_endian or len(content) > MAX_OBJECT_BYTES or content.endswith(_ITEM_END, 0, file.tell()):
        return dataset, None

    def is_unusual(tag: BaseTag, vr: str | None, _length: int) -> bool:
        return tag != _PIXEL_DATA or vr not in ((None,) if implicit else ("OB", "OW"))

    try:
        last = next(data_element_generator(file, bool(implicit), True, is_unusual, defer_size=0), None)
    except (EOFError, struct.error):
        return dataset, None
    if not isinstance(last, RawDataElement) or file.tell() != len(content):
        return dataset, None
    if last.length != _UNDEFINED_LENGTH:
        return dataset, PixelData(memoryview(content)[last.value_tell :], encapsulated=False)
    if content.endswith(_SEQUENCE_END):
        return dataset, PixelData(content[last.value_tell : -len(_SEQUENCE_END)], encapsulated=True)
    return dataset, None


def _parse(file: BinaryIO, pixels: bool) -> Dataset:
    if pixels:
        _check_size(file.seek(0, 2))
        file.seek(0)
    try:
        if _transfer_syntax(file) == uid.DeflatedExplicitVRLittleEndian:
            _check_inflated_size(file)
        dataset = _read(file, pixels)
    except (OverLimitError, MemoryError):
        raise
    except Exception:  # noqa: BLE001 - pydicom raises a dozen types on damaged input, and they quote values
        raise UnreadableError("not a DICOM file, or its header is damaged") from None
    if not any(text(dataset, keyword) for keyword in ("SOPClassUID", "SOPInstanceUID", "StudyInstanceUID")):
        raise UnreadableError("not a DICOM file, or its header is damaged")
    implicit, little_endian = dataset.original_encoding
    dataset.set_original_encoding(implicit, little_endian, codecs_for(text(dataset, "SpecificCharacterSet")))
    if not text(dataset.file_meta, "TransferSyntaxUID"):
        explicit = uid.ExplicitVRLittleEndian if little_endian else uid.ExplicitVRBigEndian
        dataset.file_meta.add_new("TransferSyntaxUID", "UI", uid.ImplicitVRLittleEndian if implicit else explicit)
    attribute(dataset, _PIXEL_DATA)
    return dataset


def decoded(dataset: Dataset) -> Dataset:
    """A parsed object, changed in place to be as `read_dataset` describes."""
    _decode(dataset)
    _decode(dataset.file_meta)
    dataset.SpecificCharacterSet = "ISO_IR 192"
    return dataset


def attribute(dataset: Dataset, tag: BaseTag) -> DataElement | None:
    """None if it is absent or cannot be read, and it is then dropped."""
    if tag not in dataset:
        return None
    try:
        return dataset[tag]
    except Exception:  # noqa: BLE001 - as above; one bad attribute must not lose the object
        del dataset[tag]
        return None


def text(dataset: Dataset, keyword: str) -> str:
    """An attribute as it was typed, without padding; empty if it is absent or not text."""
    element = attribute(dataset, _tag_of(keyword))
    if element is None or element.VR == "SQ" or not (count := element.VM):
        return ""
    values = element.value if count > 1 else [element.value]
    return "\\".join(str(value) for value in values if not isinstance(value, bytes)).replace("\0", "").strip()


def items(dataset: Dataset, keyword: str) -> list[Dataset]:
    """The items of a sequence; none if it is absent or not a sequence."""
    element = attribute(dataset, _tag_of(keyword))
    return list(element.value) if element is not None and element.VR == "SQ" else []


def _transfer_syntax(file: BinaryIO) -> str:
    read_preamble(file, force=True)
    meta = read_elements(file, False, True, stop_when=lambda tag, _vr, _length: tag.group != 2)
    return text(meta, "TransferSyntaxUID")


def _read(file: BinaryIO, pixels: bool) -> FileDataset:
    file.seek(0)
    try:
        return dcmread(file, stop_before_pixels=not pixels, force=True)
    except (ValueError, TypeError, AttributeError):
        # The character set is the one attribute that pydicom interprets while parsing. Hide it under an unused tag.
        file.seek(0)
        content = file.read().replace(b"\x08\0\x05\0", b"\x08\0\x04\0", 1)
        dataset = dcmread(BytesIO(content), stop_before_pixels=not pixels, force=True)
        del dataset[_CHARACTER_SET - 1]
        return dataset


def _check_size(size: int) -> None:
    if size > MAX_OBJECT_BYTES:
        raise OverLimitError(f"the object is larger than the limit of {MAX_OBJECT_BYTES // 2**20} MiB")


def _check_inflated_size(file: BinaryIO) -> None:
    """pydicom inflates a whole object at once, and deflate can shrink it a thousandfold."""
    inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
    while not inflater.eof and (chunk := file.read(_CHUNK)):
        size += len(inflater.decompress(chunk))
        _check_size(size)


def _decode(dataset: Dataset, codecs: list[str] | None = None) -> None:
    """Convert every raw element now, so that no later reader meets a malformed one."""
    implicit, little_endian = dataset.original_encoding
    for tag in sorted(dataset.keys()):
        if codecs:
            dataset.set_original_encoding(implicit, little_endian, codecs)
        if (element := attribute(dataset, tag)) is None:
            continue
        if tag == _CHARACTER_SET:
            codecs = codecs_for(text(dataset, "SpecificCharacterSet"))
        elif element.VR == "SQ":
            for item in element.value:
                _decode(item, codecs)
                item.pop(_CHARACTER_SET, None)
        elif element.VR == "PN" and not element.is_empty:
            # A name remembers its original bytes, and would be written with them under another character set.
            element.value = [str(name) for name in element.value] if element.VM > 1 else str(element.value)
