"""Tells copies of one photograph from each other, and from other photographs, without decoding them."""

import hashlib
import re
import struct
import unicodedata
from collections.abc import Iterator
from concurrent.futures import Future

from pydicom import Dataset
from pydicom.encaps import generate_fragments, parse_basic_offsets

from dicom_node import DicomError, Header
from dicom_node.objects.dataset import PixelData, parse, text
from rop_worker.ledger.tables import Correction, Image

DETAILS = ("name", "born", "sex")  # The labels that describe the infant.


def digest_of(file: bytes) -> str:
    """Without the file meta, which is the receiver's and changes with its version."""
    return hashlib.sha256(memoryview(file)[144 + int.from_bytes(file[140:144], "little") :]).hexdigest()


def describe_copy(file: bytes, dataset: Dataset, header: Header, found: PixelData | None, digest: Future[str]) -> Image:
    """A row for the object, as yet in no exam. `digest` is waited for only once the pixels have been hashed."""
    hashed = _pixels(found, dataset, header) if found else _parse_pixels(file, header)
    pixels, coding = hashed or (digest.result(), "unreadable")
    return Image(
        sop_instance_uid=header.sop_instance_uid,
        digest=digest.result(),
        size=len(file),
        pixels=pixels,
        coding=coding,
        labels={
            "sides": "".join(side or "?" for side in header.lateralities),
            "name": _token(text(dataset, "PatientName").partition("=")[0]),
            "born": _token(text(dataset, "PatientBirthDate")),
            "sex": _token(text(dataset, "PatientSex")[:1]),
        },
    )


def difference(earlier: Image, later: Image) -> Correction:
    """What the later copy of a photograph corrects. A detail that either copy lacks is no contradiction."""
    if earlier.exam_id != later.exam_id:
        return Correction.IDENTITY
    if earlier.labels["sides"] != later.labels["sides"]:
        return Correction.SIDE
    pairs = ((earlier.labels[detail], later.labels[detail]) for detail in DETAILS)
    return Correction.DETAILS if any(old and new and old != new for old, new in pairs) else Correction.NONE


def _token(detail: str) -> str:
    """Equal for spellings that differ in case or punctuation. The ledger has no use for the detail itself."""
    letters = re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", detail).casefold())
    return letters and hashlib.sha256(letters.encode()).hexdigest()[:16]


def _parse_pixels(file: bytes, header: Header) -> tuple[str, str] | None:
    try:
        dataset = parse(file, pixels=True)
    except DicomError:
        return None
    if not isinstance(data := dataset.get("PixelData"), bytes):
        return None
    return _pixels(PixelData(data, dataset["PixelData"].is_undefined_length), dataset, header)


def _pixels(pixels: PixelData, dataset: Dataset, header: Header) -> tuple[str, str] | None:
    """A digest of the pixel data, and its coding. Neither depends on the VR, deflation or fragmentation."""
    if not pixels.value:
        return None
    syntax = header.transfer_syntax_uid if pixels.encapsulated or not dataset.original_encoding[1] else "native"
    planes = text(dataset, "PlanarConfiguration") or "0"
    coding = f"{syntax} {text(dataset, 'PhotometricInterpretation')} {planes}"
    digest = hashlib.sha256(f"{coding} {header.rows} {header.columns} {header.frames}".encode())
    try:
        for fragment in _fragments(bytes(pixels.value)) if pixels.encapsulated else [pixels.value]:
            digest.update(fragment)
    except (ValueError, struct.error):
        return None
    return digest.hexdigest(), coding


def _fragments(data: bytes) -> Iterator[bytes]:
    return generate_fragments(data[8 + 4 * len(parse_basic_offsets(data)) :])
