"""An exam's next report document, from its stored findings, its record and its infant's other exams."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date

from pydicom import Dataset
from sqlalchemy.orm import Session

from dicom_node import DicomError, Header, read_dataset, read_header
from reports import EarlierReport, ImageReference, ReportDocument, SourceImage
from rop_clinical import ImageFindings, Laterality, Refusal
from rop_worker.config.site import Site
from rop_worker.ledger import Exam, Image, Precedence
from rop_worker.ledger.grades import Grades, SavedFrame, picture_key, refused_object
from rop_worker.ledger.spool import Spool
from rop_worker.pipeline.issue.history import read_history
from rop_worker.records.corrections import correction_flags, most_credible_first
from rop_worker.records.documents import build_document
from rop_worker.records.grouping import precedence_of
from rop_worker.records.infants import identity_flags

_REMOVED = "Some images are past the retention period. Their earlier findings count here; see them in the PACS."
_WITHDRAWAL = (
    "Its images were all sent again under another patient ID, study or date, and are reported there. "
    "No revision of this report stands."
)


@dataclass(frozen=True)
class StoredImage:
    """An image that counts, with whatever the data folder has of it."""

    row: Image
    header: Header | None
    grades: Grades | None
    is_removed: bool  # By retention.


def read_stored_header(spool: Spool, image: Image) -> Header | None:
    """An image's header. None if its file is lost or damaged."""
    with suppress(OSError, DicomError):
        return read_header(spool.image_or_header(image.exam_id, image.digest))
    return None


def compose(
    session: Session, spool: Spool, site: Site, exam: Exam, images: Sequence[StoredImage], flags: Iterable[str] = ()
) -> ReportDocument:
    """Build the document. With no images it is a withdrawal, filed like the report that it withdraws."""
    latest = exam.revisions[-1] if exam.revisions else None
    entries = [entry for position, image in enumerate(images, start=1) for entry in _entries(image, position)]
    history, history_flags = read_history(session, spool, exam)
    if images:
        entries += _lost(exam)
        flags = [*_flags(session, exam, images), *history_flags, *flags]
    named_by = exam.counted_images or [image for image in exam.images if latest and image.id <= latest.last_image_id]
    models = dict.fromkeys(image.grades.model_version for image in images if image.grades)
    is_old = [precedence_of(image.header, date.today()) is Precedence.HISTORICAL for image in images if image.header]
    return build_document(
        site,
        exam_id=exam.id,
        revision=exam.revision + 1,
        model_version=", ".join(models) or (latest.model_version if latest else "none"),
        findings=[findings for findings, _ in entries],
        images={findings.source: source for findings, source in entries},
        header=_believed_header(spool, named_by),
        flags=flags,
        history=history,
        replaces=EarlierReport(latest.document_id, latest.number) if latest else None,
        withdrawal=None if images else _WITHDRAWAL,
        historical=exam.precedence == Precedence.HISTORICAL or (bool(is_old) and all(is_old)),
    )


def _entries(image: StoredImage, position: int) -> Iterator[tuple[ImageFindings, SourceImage]]:
    """At least one for each image, so that none can drop out of the report."""
    row, header = image.row, image.header
    failed = refused_object("", map(_side, row.labels["sides"]), Refusal.FAILED)
    for frame in (image.grades and image.grades.frames) or [SavedFrame(None, each) for each in failed]:
        findings = replace(frame.findings, source=f"image-{position:04}{frame.findings.source}")
        reference = None
        if header:
            reference = ImageReference(header.series_uid, header.sop_class_uid, header.sop_instance_uid, frame.number)
        label = _label(header, position) + (f", frame {frame.number}" if frame.number else "")
        yield findings, SourceImage(reference, label, picture_key(row.exam_id, row.digest, frame))


def _lost(exam: Exam) -> Iterator[tuple[ImageFindings, SourceImage]]:
    for position, loss in enumerate(exam.losses, start=1):
        findings = ImageFindings(f"missing-{position:04}", _side(loss.side), loss.refusal)
        yield findings, SourceImage(label=f"Missing image {position}")


def _side(letter: str) -> Laterality | None:
    return Laterality(letter) if letter in ("R", "L") else None


def _label(header: Header | None, position: int) -> str:
    if header is None or header.instance_number is None:
        return f"Image {position} as received"
    if header.series_number is None:
        return f"Image {header.instance_number}"
    return f"Series {header.series_number}, image {header.instance_number}"


def _flags(session: Session, exam: Exam, images: Sequence[StoredImage]) -> Iterator[str]:
    yield from correction_flags(session, exam)
    yield from identity_flags(exam.patient_id, (image.row.labels for image in images), shared_study=exam.shared_study)
    for fault in dict.fromkeys(image.row.error for image in images if image.row.error and not image.grades):
        yield f"Some images could not be graded: {fault}. Read them by eye; a revision follows if they are graded."
    if any(image.is_removed for image in images):
        yield _REMOVED


def _believed_header(spool: Spool, images: Iterable[Image]) -> Dataset:
    for image in most_credible_first(images):
        with suppress(OSError, DicomError):
            return read_dataset(spool.image_or_header(image.exam_id, image.digest))
    raise FileNotFoundError(0, "none of the exam's images can be read in the data folder")
