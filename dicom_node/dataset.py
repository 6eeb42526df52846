"""Parse a DICOM file leniently: an attribute that cannot be read is dropped, and the rest stand."""

import zlib
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from pydicom import Dataset, FileDataset, dcmread, uid
from pydicom.filereader import read_dataset as read_elements
from pydicom.filereader import read_preamble

from dicom_node.charset import add_missing_character_sets, codecs_for
from dicom_node.errors import OverLimitError, UnreadableError
from dicom_node.limits import MAX_OBJECT_BYTES

Source = Path | str | bytes
"""A DICOM file, by its path or its content."""

_CHARACTER_SET = 0x00080005
_CHUNK = 2**16

add_missing_character_sets()


def read_dataset(source: Source) -> Dataset:
    """The object without its pixels, with all text decoded and its character set relabelled as UTF-8.

    Every attribute left in it can be read without an error. Raises UnreadableError or OverLimitError.
    """
    return parse(source, pixels=False)


def parse(source: Source, *, pixels: bool) -> Dataset:
    with BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file:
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
    _decode(dataset)
    _decode(dataset.file_meta)
    if not (dataset.get("SOPClassUID") or dataset.get("SOPInstanceUID") or dataset.get("StudyInstanceUID")):
        raise UnreadableError("not a DICOM file, or its header is damaged")
    if not dataset.file_meta.get("TransferSyntaxUID"):
        implicit, little_endian = dataset.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little_endian else uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    dataset.SpecificCharacterSet = "ISO_IR 192"
    return dataset


def text(dataset: Dataset, keyword: str) -> str:
    """An attribute as it was typed, without padding; empty if it is absent or not text."""
    if keyword not in dataset or dataset[keyword].is_empty or dataset[keyword].VR == "SQ":
        return ""
    element = dataset[keyword]
    values = element.value if element.VM > 1 else [element.value]
    return "\\".join(str(value) for value in values if not isinstance(value, bytes)).replace("\0", "").strip()


def items(dataset: Dataset, keyword: str) -> list[Dataset]:
    """The items of a sequence; none if it is absent or not a sequence."""
    return list(dataset[keyword].value) if keyword in dataset and dataset[keyword].VR == "SQ" else []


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
        try:
            element = dataset[tag]
        except Exception:  # noqa: BLE001 - as above; one bad attribute must not lose the object
            del dataset[tag]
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
