"""An exam's next report document, from its stored findings, its record and its infant's other exams."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from itertools import takewhile

from sqlalchemy.orm import Session

from dicom_node import DicomError, Header, read_header
from reports import Birth, EarlierReport, ImageReference, Kind, ReportDocument, SourceImage
from rop_clinical import ImageFindings, Laterality, Refusal
from rop_worker.config.site import Site
from rop_worker.ledger import Correction, Exam, Image, Infant, Precedence
from rop_worker.ledger.grades import Grades, SavedFrame, load_view, picture_key, refused_object
from rop_worker.ledger.spool import Spool
from rop_worker.pipeline.issue.filing import filing_header
from rop_worker.pipeline.issue.history import read_history, unconfirmed_history
from rop_worker.records.corrections import correction_flags
from rop_worker.records.documents import build_document
from rop_worker.records.grouping import precedence_of
from rop_worker.records.identity import identity_flags
from rop_worker.records.infants import birth_of, record_of, treatments_of
from rop_worker.records.linking import likenesses
from rop_worker.records.readings import reading_of
from rop_worker.records.withdrawals import disputing_exams

_REMOVED = "Some images are past the retention period. Their earlier findings count here; see them in the PACS."
LIKENESS = "has this birth date and a like name or ID. If that is this infant, have the records merged."
_MOVED = "Its images were all sent again under another patient ID, study or date, and are reported there."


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
    session: Session,
    spool: Spool,
    site: Site,
    pacs_titles: Collection[str],
    exam: Exam,
    images: Sequence[StoredImage],
    flags: Iterable[str] = (),
) -> ReportDocument:
    """Build the document of an exam's next revision."""
    record = record_of(session, exam.infant_id)
    entries = [entry for position, image in enumerate(images, start=1) for entry in _entries(image, position)]
    entries += _lost(exam)
    sources = {findings.source: source for findings, source in entries}
    alike = likenesses(session, record)
    history, history_flags = read_history(session, spool, exam)
    latest = exam.revisions[-1] if exam.revisions and exam.revisions[-1].infant_id == exam.infant_id else None
    models = dict.fromkeys(image.grades.model_version for image in images if image.grades)
    is_old = [precedence_of(image.header, date.today()) is Precedence.HISTORICAL for image in images if image.header]
    birth, signed = birth_of(session, record), next(reversed(exam.standing_readings), None)
    read = _images_read(exam, signed.revision) if signed else []
    has_newer = signed is not None and (
        exam.counted_images[-1].id > signed.last_image_id or any(loss.at > signed.signed_at for loss in exam.losses)
    )
    has_restored = bool(_uids(read) and _uids(sources.values()) - _uids(read))  # These keep their old ids.
    return build_document(
        site,
        exam_id=exam.id,
        revision=exam.revision + 1,
        model_version=", ".join(models) or "none",
        findings=[findings for findings, _ in entries],
        images=sources,
        views=lambda source: load_view(spool, sources[source].picture),
        header=filing_header(session, spool, exam, exam.infant_id, exam.counted_images, pacs_titles),
        flags=[*_flags(session, exam, images), *_record_flags(session, exam, alike), *history_flags, *flags],
        history=history,
        unconfirmed=unconfirmed_history(session, exam, alike),
        replaces=EarlierReport(latest.document_id, latest.number) if latest else None,
        historical=exam.precedence == Precedence.HISTORICAL or (bool(is_old) and all(is_old)),
        treatments=treatments_of(session, record),
        birth=Birth(birth.gestation, birth.weight_grams, birth.born),
        received=exam.last_received_at,
        reading=reading_of(signed) if signed else None,
        reading_is_current=not (has_newer or has_restored),
        read_images=read,
        corrects_reading=signed is not None and (len(exam.standing_readings) > 1 or exam.revision > signed.revision),
    )


def compose_withdrawal(
    session: Session, spool: Spool, site: Site, pacs_titles: Collection[str], exam: Exam
) -> ReportDocument:
    """Build the notice that withdraws an exam's reports. It is filed like the latest of them."""
    latest = exam.revisions[-1]
    why = _MOVED
    if exam.image_count:
        why = "Its images are of another infant, and are reported there."
    elif exam.withdrawal and any(image.superseded is Correction.WITHDRAWN for image in exam.images):
        why = f"It was withdrawn: {exam.withdrawal.rstrip('.')}."
    standing = takewhile(lambda revision: not revision.withdrawn, reversed(exam.revisions))
    reported = [image for image in exam.images if image.id <= latest.last_image_id]
    return build_document(
        site,
        exam_id=exam.id,
        revision=exam.revision + 1,
        model_version=latest.model_version,
        findings=[],
        images={},
        header=filing_header(session, spool, exam, latest.infant_id, reported, pacs_titles),
        replaces=EarlierReport(latest.document_id, latest.number),
        withdrawal=f"{why} No revision of this report stands.",
        withdraws=[(EarlierReport(each.document_id, each.number), [*map(Kind, each.objects)]) for each in standing],
        historical=latest.historical,
    )


def _images_read(exam: Exam, revision: int) -> list[SourceImage]:
    stored = exam.revisions[revision - 1].document
    return list(ReportDocument.from_json(stored).images.values()) if stored else []


def _uids(images: Iterable[SourceImage]) -> set[str]:
    return {image.reference.sop_instance_uid for image in images if image.reference}


def _entries(image: StoredImage, position: int) -> Iterator[tuple[ImageFindings, SourceImage]]:
    """At least one for each image, so that none can drop out of the report."""
    row, header = image.row, image.header
    failed = refused_object("", map(_side, row.labels["sides"]), Refusal.FAILED)
    for frame in (image.grades and image.grades.frames) or [SavedFrame(None, each) for each in failed]:
        findings = replace(frame.findings, source=f"image-{position:04}{frame.findings.source}")
        reference = None
        if header:
            reference = ImageReference(
                header.series_uid, header.sop_class_uid, header.sop_instance_uid, frame.number, header.study_uid
            )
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


def _record_flags(session: Session, exam: Exam, alike: Iterable[Infant]) -> Iterator[str]:
    if exam.disputed:
        others = ", ".join(exam_id[:8] for exam_id in disputing_exams(session, exam))
        yield (
            f"Some of these photographs were also sent as another infant's (exam {others}). "
            "Neither exam counts in its infant's history until someone decides whose they are."
        )
    for other in alike:
        who = f"ID {other.patient_id}" if other.unit == exam.unit else f"Record {other.id[:8]} of another unit"
        yield f"{who} (last examined on {other.last_exam}, {other.last_priority}) {LIKENESS}"
