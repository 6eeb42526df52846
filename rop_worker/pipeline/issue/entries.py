"""The images that a report lists, from what the data folder has of them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from dicom_node import DicomError, Header, read_header
from reports import ImageReference, SourceImage
from rop_clinical import ImageFindings, Laterality, Refusal
from rop_worker.ledger import Exam, Image
from rop_worker.ledger.storage.grades import Grades, SavedFrame, picture_key, refused_object
from rop_worker.ledger.storage.spool import Spool


@dataclass(frozen=True)
class StoredImage:
    """An image that counts, with whatever the data folder has of it."""

    row: Image
    header: Header | None
    grades: Grades | None
    is_removed: bool  # By retention.


@dataclass(frozen=True)
class Entry:
    """One frame of an image, or an image that was lost."""

    findings: ImageFindings
    source: SourceImage
    photograph: str  # As a reading names it.


def read_stored_header(spool: Spool, image: Image) -> Header | None:
    """Return an image's header, or None if its file is lost or damaged."""
    with suppress(OSError, DicomError):
        return read_header(spool.image_or_header(image.exam_id, image.digest))
    return None


def entries_of(exam: Exam, images: Sequence[StoredImage]) -> list[Entry]:
    """Return an entry for each frame of the exam's images, and then for each image that never arrived whole."""
    entries: list[Entry] = []
    for position, image in enumerate(images, start=1):
        entries.extend(_entries_of_image(image, position))
    for position, loss in enumerate(exam.losses, start=1):
        findings = ImageFindings(f"missing-{position:04}", _side(loss.side), loss.refusal)
        entries.append(Entry(findings, SourceImage(label=f"Missing image {position}"), loss.photograph))
    return entries


def _entries_of_image(image: StoredImage, position: int) -> Iterator[Entry]:
    row = image.row
    header = image.header
    for frame in _frames_of(image):
        findings = replace(frame.findings, source=f"image-{position:04}{frame.findings.source}")
        reference = None
        if header:
            reference = ImageReference(
                header.series_uid, header.sop_class_uid, header.sop_instance_uid, frame.number, header.study_uid
            )
        label = _label(header, position)
        if frame.number:
            label += f", frame {frame.number}"
        source = SourceImage(reference, label, picture_key(row.exam_id, row.digest, frame))
        yield Entry(findings, source, row.photograph)


def _frames_of(image: StoredImage) -> Sequence[SavedFrame]:
    """Return an image's stored frames or, if it has none, a failed one, so that it cannot drop out of the report."""
    if image.grades and image.grades.frames:
        return image.grades.frames
    sides = [_side(letter) for letter in image.row.labels["sides"]]
    return [SavedFrame(None, findings) for findings in refused_object("", sides, Refusal.FAILED)]


def _side(letter: str) -> Laterality | None:
    if letter in ("R", "L"):
        return Laterality(letter)
    return None


def _label(header: Header | None, position: int) -> str:
    if header is None or header.instance_number is None:
        return f"Image {position} as received"
    if header.series_number is None:
        return f"Image {header.instance_number}"
    return f"Series {header.series_number}, image {header.instance_number}"
