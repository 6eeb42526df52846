"""Tells copies of one photograph from each other, and from other photographs, without decoding them."""

import hashlib
import struct
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from pydicom import Dataset
from pydicom.encaps import generate_fragments, parse_basic_offsets
from pydicom.tag import Tag

from dicom_node import Header, ObjectKind
from dicom_node.objects.dataset import PixelData, attribute, text
from rop_worker.ledger import Correction, Image
from rop_worker.records.patients.identity import details_of, differing_details

_META_END = slice(140, 144)  # Where a file gives the length of its file meta.


def without_file_meta(file: bytes) -> memoryview:
    """Return an object as it was sent. Its file meta is the receiver's, and changes with the receiver's version."""
    return memoryview(file)[_META_END.stop + int.from_bytes(file[_META_END], "little") :]


def digest_of(file: bytes) -> str:
    """Return the SHA-256 of an object as it was sent."""
    return hashlib.sha256(without_file_meta(file)).hexdigest()


def is_intact(path: Path, image: Image) -> bool:
    """Whether an image's file still holds what was received. Raises OSError if it cannot be read."""
    with path.open("rb") as file:
        start = file.read(_META_END.stop)
        file.seek(_META_END.stop + int.from_bytes(start[_META_END], "little"))
        return start[128:132] == b"DICM" and image.checksum in (None, hashlib.file_digest(file, "sha256").hexdigest())


def describe_copy(
    file: bytes, dataset: Dataset, header: Header, found: PixelData | None, digest: Future[str]
) -> dict[str, Any]:
    """Return the columns of an `Image` that the object gives.

    `digest` is waited for only once the pixels have been hashed.
    """
    hashed = _pixels(found, dataset, header) if found else None
    if hashed:
        pixels, coding = hashed
    else:
        pixels = _document_digest(dataset) or digest.result()
        coding = "unreadable"
    frames = header.frames if header.kind is ObjectKind.STILL_IMAGE else 1
    return {
        "sop_instance_uid": header.sop_instance_uid,
        "digest": digest.result(),
        "checksum": digest.result(),
        "size": len(file),
        "frames": frames,
        "pixels": pixels,
        "coding": coding,
        "labels": {"sides": "".join(side or "?" for side in header.lateralities), **details_of(header)},
    }


def difference(earlier: Image, later: Image) -> Correction:
    """Return what the later copy of a photograph corrects. A detail that either copy lacks is no contradiction."""
    if earlier.exam_id != later.exam_id:
        return Correction.IDENTITY
    if earlier.labels["sides"] != later.labels["sides"]:
        return Correction.SIDE
    if differing_details([earlier.labels, later.labels]):
        return Correction.DETAILS
    return Correction.NONE


def _document_digest(dataset: Dataset) -> str | None:
    document = attribute(dataset, Tag("EncapsulatedDocument"))
    if not isinstance(document, bytes):
        return None
    return hashlib.sha256(document).hexdigest()


def _pixels(pixels: PixelData, dataset: Dataset, header: Header) -> tuple[str, str] | None:
    """Return a digest of the pixel data, and its coding. Neither depends on the VR, deflation or fragmentation."""
    if not pixels.value:
        return None
    _, is_little_endian = dataset.original_encoding
    syntax = header.transfer_syntax_uid
    if is_little_endian and not pixels.encapsulated:
        syntax = "native"
    planes = text(dataset, "PlanarConfiguration") or "0"
    coding = f"{syntax} {text(dataset, 'PhotometricInterpretation')} {planes}"
    digest = hashlib.sha256(f"{coding} {header.rows} {header.columns} {header.frames}".encode())
    try:
        if pixels.encapsulated:
            for fragment in _fragments(bytes(pixels.value)):
                digest.update(fragment)
        else:
            digest.update(pixels.value)
    except (ValueError, struct.error):
        return None
    return digest.hexdigest(), coding


def _fragments(data: bytes) -> Iterator[bytes]:
    """Skip the Basic Offset Table, which is an item's header of 8 bytes and then 4 bytes for each offset."""
    table_length = 8 + 4 * len(parse_basic_offsets(data))
    return generate_fragments(data[table_length:])
