"""An exam's next report document, from its stored findings, its record and its infant's other exams."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from pydicom import Dataset
from sqlalchemy.orm import Session

from reports import EarlierReport, Flag, FlagKind, ReportDocument
from rop_clinical import Laterality, Priority
from rop_clinical.assessment.protocol import lacks_retinal_view
from rop_clinical.record import Doubt, unstored_fact
from rop_worker.config.site import Site
from rop_worker.ledger import Exam, Infant, Precedence, Revision
from rop_worker.ledger.storage.grades import load_view
from rop_worker.ledger.storage.spool import Spool
from rop_worker.ledger.work.outboxes import is_signed
from rop_worker.pipeline.issue.entries import Entry, StoredImage, entries_of
from rop_worker.pipeline.issue.headers import apply_corrections, believed_header, file_for
from rop_worker.pipeline.issue.history import as_reported
from rop_worker.pipeline.issue.withdrawal import standing_revisions
from rop_worker.records.exams.corrections import correction_flags
from rop_worker.records.exams.exam_facts import latest_examined, read_in
from rop_worker.records.exams.filing import filed_under, is_filed_rightly
from rop_worker.records.exams.grouping import precedence_of
from rop_worker.records.exams.withdrawals import disputing_exams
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


def place_in_record(
    session: Session,
    spool: Spool,
    site: Site,
    exam: Exam,
    images: Sequence[StoredImage],
    *,
    has_vessel_match: bool,
) -> ExamInRecord:
    """Return the exam, as its images and readings now are, in its infant's record. Nothing is stored."""
    details, taken = stated_in(believed_header(spool, exam.counted_images), site.time_zone)
    examined = latest_examined(session, exam)
    # An exam that was live when it came stays so, however old the infant has since become.
    precedences = {precedence_of(image.header, examined.arrived.date()) for image in images if image.header}
    doubts = {
        Doubt.SHARED_PHOTOGRAPHS: exam.disputed,
        Doubt.SAME_VESSELS: has_vessel_match and not exam.disputed,
        Doubt.MIXED_DETAILS: bool(differing_details(image.row.labels for image in images)),
    }
    if examined.is_reassigned:  # Its images state the details of the wrong infant.
        details = examined.details
    is_historical = examined.is_historical or precedences == {Precedence.HISTORICAL}
    examined = replace(
        examined,
        taken=taken,
        details=details,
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
    entries = entries_of(exam, images)
    sources = {entry.findings.source: entry.source for entry in entries}
    header = _header(session, spool, exam, placed)
    alike = likenesses(session, placed.record)
    earlier_ids = {entry.id for entry in placed.earlier}
    from_record = placed.for_report(
        # An earlier exam's findings can raise this one's priority, so only a later blind exam is left out.
        lambda other_id: as_reported(session, spool, other_id, hides_blind=other_id not in earlier_ids),
        shares_study=exam.shared_study,
        has_unconfirmed=_had_findings_before(placed, alike),
    )
    revision = _next_revision(exam, placed, images)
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


def _header(session: Session, spool: Spool, exam: Exam, placed: ExamInRecord) -> Dataset:
    """Return the header that names the report's patient and study."""
    header = believed_header(spool, exam.counted_images)
    file_for(header, exam, exam.infant_id, filed_under(session, placed.entry))
    if not placed.entry.names_another:
        apply_corrections(header, placed.record)
    return header


def _next_revision(exam: Exam, placed: ExamInRecord, images: Sequence[StoredImage]) -> NewRevision:
    latest = latest_on_this_chart(exam, placed)
    replaces = EarlierReport(latest.document_id, latest.number) if latest else None
    models = dict.fromkeys(image.grades.model_version for image in images if image.grades)
    return NewRevision(
        exam_id=exam.id,
        number=exam.revision + 1,
        model_version=", ".join(models) or NO_MODEL,
        replaces=replaces,
        historical=placed.entry.fact.event.is_historical,
    )


def _still_lacks_views(document: ReportDocument) -> bool:
    """Whether an eye lacks a view of the protocol.

    While one does, an image that was still on its way when the imager finished does not take back the imager's reason.
    """
    return any(lacks_retinal_view(side, document.exam.eye(side)) for side in Laterality)


def latest_on_this_chart(exam: Exam, placed: ExamInRecord | None) -> Revision | None:
    """Return the exam's latest revision, if the exam still has images and they still belong on that one's chart."""
    if placed and exam.revisions and is_filed_rightly(placed.record, placed.entry, exam.revisions[-1]):
        return exam.revisions[-1]
    return None


def _with_reading(
    session: Session, exam: Exam, placed: ExamInRecord, entries: Sequence[Entry], from_record: FromRecord
) -> FromRecord:
    """Add the signed reading, any other readers' opinions, and which images came too late to be read."""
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
    """Whether an infant who may be this one under another ID had findings, before this one's first exam."""
    first_day = placed.record.exams[0].day
    seen_before = [other for other in alike if other.last_exam and other.last_exam < first_day]
    return any(other.last_priority in (Priority.REVIEW, Priority.URGENT) for other in seen_before)


def _flags(session: Session, exam: Exam, images: Sequence[StoredImage]) -> Iterator[Flag]:
    """Yield the flags about the exam's own images: corrections, conflicting details, and what is missing."""
    yield from correction_flags(session, exam)
    yield from identity_flags(exam.patient_id, (image.row.labels for image in images), shared_study=exam.shared_study)
    for fault in dict.fromkeys(image.row.error for image in images if image.row.error and not image.grades):
        words = f"Some images could not be graded: {fault}. Read them by eye; a revision follows if they are graded."
        yield Flag(FlagKind.MISSING, words)
    if any(image.is_removed for image in images):
        yield Flag(FlagKind.MISSING, _REMOVED)


def _flags_of_other_infants(session: Session, exam: Exam, alike: Iterable[Infant]) -> Iterator[Flag]:
    """Yield the flags that name another infant: one with the same photographs, or one who may be this infant."""
    if exam.disputed:
        others = ", ".join(exam_id[:8] for exam_id in disputing_exams(session, exam))
        yield Flag(
            FlagKind.SHARED_PHOTOGRAPHS,
            f"Some of these photographs were also sent as another infant's (exam {others}). "
            "Neither exam counts in its infant's history until someone decides whose they are.",
        )
    for other in alike:
        who = f"ID {other.patient_id}"
        if other.unit != exam.unit:
            who = f"Record {other.id[:8]} of another unit"
        yield Flag(
            FlagKind.LIKENESS,
            f"{who} (last examined on {other.last_exam}, {other.last_priority}) is named by these images, "
            "or has this birth date and a like name or ID. If that is this infant, have the records merged.",
        )
