"""An exam's next report document, from its stored findings, its record and its infant's other exams."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile

from pydicom import Dataset
from sqlalchemy.orm import Session

from dicom_node import DicomError, Header, read_header
from reports import EarlierReport, Flag, FlagKind, ImageReference, OutputKind, ReportDocument, SourceImage
from rop_clinical import ImageFindings, Laterality, Priority, Refusal
from rop_clinical.assessment.protocol import lacks_retinal_view
from rop_clinical.record import Doubt, unstored_fact
from rop_worker.config.site import Site
from rop_worker.ledger import Correction, Exam, Image, Infant, Precedence, Revision
from rop_worker.ledger.storage.grades import Grades, SavedFrame, load_view, picture_key, refused_object
from rop_worker.ledger.storage.spool import Spool
from rop_worker.ledger.work.outboxes import is_signed
from rop_worker.pipeline.issue.headers import apply_corrections, believed_header, file_for, moved_with_its_study
from rop_worker.pipeline.issue.history import as_reported
from rop_worker.records.exams.corrections import correction_flags
from rop_worker.records.exams.exam_facts import latest_examined, read_in
from rop_worker.records.exams.filing import filed_under, is_filed_rightly
from rop_worker.records.exams.grouping import precedence_of
from rop_worker.records.exams.withdrawals import disputing_exams
from rop_worker.records.infants import current_row
from rop_worker.records.patients.identity import differing_details
from rop_worker.records.patients.linking import likenesses
from rop_worker.records.reading.readings import reading_of, row_of
from rop_worker.records.results.documents import (
    NO_MODEL,
    ExamImages,
    FromRecord,
    NewRevision,
    build_document,
    identity_flags,
)
from rop_worker.records.results.header_fields import stated_in
from rop_worker.records.results.reporting import ExamInRecord
from rop_worker.records.writer import read_record

_REMOVED = "Some images are past the retention period. Their earlier findings count here; see them in the PACS."
_MOVED = "Its images were all sent again under another patient ID, study or date, and are reported there."


@dataclass(frozen=True)
class StoredImage:
    """An image that counts, with whatever the data folder has of it."""

    row: Image
    header: Header | None
    grades: Grades | None
    is_removed: bool  # By retention.


@dataclass(frozen=True)
class _Entry:
    """One frame of an image, or an image that was lost."""

    findings: ImageFindings
    source: SourceImage
    photograph: str  # As a reading names it.


def read_stored_header(spool: Spool, image: Image) -> Header | None:
    """An image's header. None if its file is lost or damaged."""
    with suppress(OSError, DicomError):
        return read_header(spool.image_or_header(image.exam_id, image.digest))
    return None


def place_in_record(
    session: Session,
    spool: Spool,
    site: Site,
    exam: Exam,
    images: Sequence[StoredImage],
    *,
    has_vessel_match: bool,
) -> ExamInRecord:
    """The exam as its images and readings now are, in its infant's record. Nothing is stored."""
    details, taken = stated_in(believed_header(spool, exam.counted_images), site.time_zone)
    examined = latest_examined(session, exam)
    # An exam that was live when it came stays so, however old the infant has since become.
    precedences = {precedence_of(image.header, examined.arrived.date()) for image in images if image.header}
    doubts = {
        Doubt.SHARED_PHOTOGRAPHS: exam.disputed,
        Doubt.SAME_VESSELS: has_vessel_match and not exam.disputed,
        Doubt.MIXED_DETAILS: bool(differing_details(image.row.labels for image in images)),
    }
    is_historical = examined.is_historical or precedences == {Precedence.HISTORICAL}
    examined = replace(
        examined,
        taken=taken,
        details=examined.details if examined.is_reassigned else details,
        photographs=exam.photographs,
        is_historical=is_historical,
        is_recent=examined.is_recent and not is_historical,
        doubts=frozenset(doubt for doubt, holds in doubts.items() if holds),
    )
    record = read_record(session, exam.infant_id)
    fact = unstored_fact(exam.infant_id, examined, examined.arrived)
    # A reading that has just come with its photographs is not yet among the facts.
    readings = [unstored_fact(exam.infant_id, read_in(row), row.signed_at) for row in exam.readings]
    return ExamInRecord.of(record.id, [*record.facts.all, *readings], fact, site.advice)


def compose(
    session: Session,
    spool: Spool,
    site: Site,
    exam: Exam,
    placed: ExamInRecord,
    images: Sequence[StoredImage],
    flags: Iterable[Flag] = (),
) -> ReportDocument:
    """Build the document of an exam's next revision."""
    entries = [entry for position, image in enumerate(images, start=1) for entry in _entries(image, position)]
    entries += _lost(exam)
    sources = {entry.findings.source: entry.source for entry in entries}
    header = believed_header(spool, exam.counted_images)
    file_for(header, exam, exam.infant_id, filed_under(session, placed.entry))
    if not placed.entry.names_another:
        apply_corrections(header, placed.record)
    alike = likenesses(session, placed.record)
    earlier_ids = {entry.id for entry in placed.earlier}
    from_record = placed.for_report(
        # An earlier exam's findings can raise this one's priority, so only a later blind exam is left out.
        lambda other_id: as_reported(session, spool, other_id, hides_blind=other_id not in earlier_ids),
        shares_study=exam.shared_study,
        has_unconfirmed=_had_findings_before(placed, alike),
    )
    latest = _latest_on_this_chart(exam, placed)
    models = dict.fromkeys(image.grades.model_version for image in images if image.grades)
    revision = NewRevision(
        exam_id=exam.id,
        number=exam.revision + 1,
        model_version=", ".join(models) or NO_MODEL,
        replaces=EarlierReport(latest.document_id, latest.number) if latest else None,
        historical=placed.entry.fact.event.is_historical,
    )
    exam_images = ExamImages(
        findings=[entry.findings for entry in entries],
        sources=sources,
        view_of=lambda source: load_view(spool, sources[source].picture),
    )
    document = build_document(
        site,
        revision,
        exam_images,
        header=header,
        flags=[*_flags(session, exam, images), *_flags_of_other_infants(session, exam, alike), *flags],
        record=_with_reading(session, exam, placed, entries, from_record),
    )
    if exam.why_views_missing and (exam.is_finished or _still_lacks_views(document)):
        document = replace(document, why_views_missing=exam.why_views_missing)
    return placed.with_duties(document)


def _still_lacks_views(document: ReportDocument) -> bool:
    """An image that was still on its way when the imager finished does not take back the imager's reason."""
    return any(lacks_retinal_view(side, document.exam.eye(side)) for side in Laterality)


def compose_withdrawal(
    session: Session, spool: Spool, site: Site, pacs_titles: Collection[str], exam: Exam
) -> ReportDocument:
    """Build the notice that withdraws an exam's reports. It is filed like the latest of them."""
    latest = exam.revisions[-1]
    why = _MOVED
    if exam.image_count and latest.infant_id != exam.infant_id:
        why = "Its images are of another infant, and are reported there."
    elif exam.image_count:
        why = "Its images were sent under another patient ID, which may not be this infant's, and are reported there."
    elif exam.withdrawal and any(image.superseded is Correction.WITHDRAWN for image in exam.images):
        why = f"It was withdrawn: {exam.withdrawal.rstrip('.')}."
    assert latest.last_image_id is not None
    header = believed_header(spool, [image for image in exam.images if image.id <= latest.last_image_id])
    file_for(header, exam, latest.infant_id, _chart_of(session, exam, latest, pacs_titles))
    return withdrawal_notice(site, exam, header, why)


def withdrawal_notice(site: Site, exam: Exam, header: Dataset, why: str) -> ReportDocument:
    """Build the document that withdraws every standing revision of an exam."""
    latest = exam.revisions[-1]
    revision = NewRevision(
        exam_id=exam.id,
        number=exam.revision + 1,
        model_version=latest.model_version,
        replaces=EarlierReport(latest.document_id, latest.number),
        withdrawal=f"{why} No revision of this report stands.",
        withdraws=[
            (EarlierReport(each.document_id, each.number), [*map(OutputKind, each.objects)])
            for each in standing_revisions(exam)
        ],
        historical=latest.historical,
    )
    return build_document(site, revision, ExamImages(), header=header)


def _chart_of(session: Session, exam: Exam, revision: Revision, pacs_titles: Collection[str]) -> Infant:
    """The patient who has a revision now, since IDs may have been merged after it went out."""
    successor = moved_with_its_study(session, exam, pacs_titles)
    if successor and revision.infant_id == exam.sent_infant_id:
        return successor
    chart = session.get_one(Infant, revision.filed_under)
    if revision.document and ReportDocument.from_json(revision.document).is_flagged(FlagKind.CONFLICT):
        return chart
    return current_row(session, chart)


def standing_revisions(exam: Exam) -> list[Revision]:
    """The revisions since the last withdrawal, the latest first."""
    return list(takewhile(lambda revision: not revision.withdrawn, reversed(exam.revisions)))


def _latest_on_this_chart(exam: Exam, placed: ExamInRecord) -> Revision | None:
    if exam.revisions and is_filed_rightly(placed.record, placed.entry, exam.revisions[-1]):
        return exam.revisions[-1]
    return None


def _with_reading(
    session: Session, exam: Exam, placed: ExamInRecord, entries: Sequence[_Entry], from_record: FromRecord
) -> FromRecord:
    if placed.entry.reading is None:
        return from_record
    signed, *opinions = [row_of(session, fact) for fact in placed.entry.readings]
    fullest = max((signed, *opinions), key=lambda row: len(exam.photographs & set(row.photographs)))
    unread = frozenset(entry.findings.source for entry in entries if entry.photograph not in fullest.photographs)
    return replace(
        from_record,
        reading=reading_of(signed),
        opinions=[reading_of(row) for row in opinions],
        readers_disagree=placed.entry.readers_disagree,
        reading_is_current=not unread,
        unread=unread or None,
        corrects_reading=any(map(is_signed, standing_revisions(exam))),
    )


def _had_findings_before(placed: ExamInRecord, alike: Iterable[Infant]) -> bool:
    """Whether a like infant, last seen before this one's first exam, had findings then."""
    first_day = placed.record.exams[0].day
    seen_before = [other for other in alike if other.last_exam and other.last_exam < first_day]
    return any(other.last_priority in (Priority.REVIEW, Priority.URGENT) for other in seen_before)


def _entries(image: StoredImage, position: int) -> Iterator[_Entry]:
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
        yield _Entry(
            findings, SourceImage(reference, label, picture_key(row.exam_id, row.digest, frame)), row.photograph
        )


def _lost(exam: Exam) -> Iterator[_Entry]:
    for position, loss in enumerate(exam.losses, start=1):
        findings = ImageFindings(f"missing-{position:04}", _side(loss.side), loss.refusal)
        yield _Entry(findings, SourceImage(label=f"Missing image {position}"), loss.photograph)


def _side(letter: str) -> Laterality | None:
    return Laterality(letter) if letter in ("R", "L") else None


def _label(header: Header | None, position: int) -> str:
    if header is None or header.instance_number is None:
        return f"Image {position} as received"
    if header.series_number is None:
        return f"Image {header.instance_number}"
    return f"Series {header.series_number}, image {header.instance_number}"


def _flags(session: Session, exam: Exam, images: Sequence[StoredImage]) -> Iterator[Flag]:
    yield from correction_flags(session, exam)
    yield from identity_flags(exam.patient_id, (image.row.labels for image in images), shared_study=exam.shared_study)
    for fault in dict.fromkeys(image.row.error for image in images if image.row.error and not image.grades):
        words = f"Some images could not be graded: {fault}. Read them by eye; a revision follows if they are graded."
        yield Flag(FlagKind.MISSING, words)
    if any(image.is_removed for image in images):
        yield Flag(FlagKind.MISSING, _REMOVED)


def _flags_of_other_infants(session: Session, exam: Exam, alike: Iterable[Infant]) -> Iterator[Flag]:
    if exam.disputed:
        others = ", ".join(exam_id[:8] for exam_id in disputing_exams(session, exam))
        yield Flag(
            FlagKind.SHARED_PHOTOGRAPHS,
            f"Some of these photographs were also sent as another infant's (exam {others}). "
            "Neither exam counts in its infant's history until someone decides whose they are.",
        )
    for other in alike:
        who = f"ID {other.patient_id}" if other.unit == exam.unit else f"Record {other.id[:8]} of another unit"
        yield Flag(
            FlagKind.LIKENESS,
            f"{who} (last examined on {other.last_exam}, {other.last_priority}) is named by these images, "
            "or has this birth date and a like name or ID. If that is this infant, have the records merged.",
        )
