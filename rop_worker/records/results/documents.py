"""Builds the report document, for the service and `rop grade` alike."""

from base64 import b64encode
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from uuid import uuid4
from zoneinfo import ZoneInfo

from pydicom import Dataset

from dicom_node.objects.dataset import text
from dicom_node.objects.header import header_of
from reports import (
    Birth,
    EarlierReport,
    Flag,
    FlagKind,
    OtherExam,
    OutputKind,
    ReportDocument,
    SourceImage,
)
from rop_clinical import (
    ExamResult,
    ImageFindings,
    Reading,
    Reason,
    Treatment,
    Visit,
    advise,
    assess_exam,
    follow_up_until,
    side_flags,
    with_history,
)
from rop_worker import __version__
from rop_worker.config.site import Site
from rop_worker.mapping import join_views
from rop_worker.records.birth.lookup import find_birth, first_known
from rop_worker.records.patients.identity import Tokens, differing_details
from rop_worker.records.results.header_fields import exam_time_of, study_in, subject_in

NO_MODEL = "none"  # The model version of a report in which no model had a part.


@dataclass(frozen=True, kw_only=True)
class NewRevision:
    """Which revision of which exam a document is, and what it does to the earlier ones."""

    exam_id: str
    number: int = 1
    model_version: str
    historical: bool = False
    replaces: EarlierReport | None = None
    withdrawal: str | None = None  # Why the exam's reports are withdrawn, if this revision withdraws them.
    withdraws: Sequence[tuple[EarlierReport, Collection[OutputKind]]] = ()  # Each, with the outputs that it had.


@dataclass(frozen=True)
class ExamImages:
    """The images of an exam, and what was found in them. A bedside examination and a withdrawal have none."""

    findings: Sequence[ImageFindings] = ()
    sources: Mapping[str, SourceImage] = field(default_factory=dict)  # By `ImageFindings.source`.
    view_of: Callable[[str], bytes] = lambda _: b""  # Gives what `describe_view` made of a source, or nothing.


@dataclass(frozen=True, kw_only=True)
class FromRecord:
    """What a report takes from its infant's record. `ExamInRecord` gives it."""

    when: datetime | None = None  # The exam's believed time.
    history: Sequence[OtherExam] = ()
    flags: Sequence[Flag] = ()
    reasons: Sequence[Reason] = ()
    treatments: Sequence[Treatment] = ()  # Up to the day of the exam, oldest first.
    birth: Birth = field(default_factory=Birth)  # For what the header and the roster lack.
    corrected_birth: Birth = field(default_factory=Birth)  # From a person or the patient feed, which outrank them.
    is_in_doubt: bool = False  # The images name another infant, so the roster's line is not theirs either.
    reading: Reading | None = None
    reading_is_current: bool = True
    unread: frozenset[str] | None = None  # The sources of the images that the reading does not cover.
    corrects_reading: bool = False
    opinions: Sequence[Reading] = ()  # Other readers', which stand beside `reading`.
    readers_disagree: bool = False


def build_document(
    site: Site,
    revision: NewRevision,
    images: ExamImages,
    *,
    header: Dataset | None,
    record: FromRecord | None = None,
    flags: Iterable[Flag] = (),
) -> ReportDocument:
    """Build the document of a new revision, dated now.

    `header` is that of any one of the images. A withdrawal takes nothing from the record or the roster.
    """
    is_withdrawal = revision.withdrawal is not None
    if record is None or is_withdrawal:
        record = FromRecord()
    dataset = Dataset() if header is None else header
    dataset.ensure_file_meta()
    parsed = header_of(dataset)
    subject = subject_in(dataset, parsed, site.time_zone)
    roster = None if is_withdrawal or record.is_in_doubt else site.roster
    found, birth_faults = find_birth(header, subject, roster)
    birth = first_known(record.corrected_birth, found, record.birth)
    created = datetime.now(UTC).astimezone(site.time_zone)
    taken = record.when or exam_time_of(subject)
    history = sorted(record.history, key=lambda other: other.visit.when)

    findings = list(images.findings)
    exam = assess_exam(findings, site.min_views, join_views(findings, images.view_of))
    flags = [*flags, *record.flags, *_flags_on_sides_and_birth(exam, birth_faults)]
    visit = Visit.of(exam, taken or created.replace(tzinfo=None), revision.model_version)
    exam = with_history(exam, visit, [other.visit for other in history], record.treatments, record.reasons)

    document = ReportDocument(
        id=uuid4().hex,
        exam_id=revision.exam_id,
        revision=revision.number,
        created=created,
        created_zone=created.tzname() or "",
        software_version=__version__,
        model_version=revision.model_version,
        exam=advise(exam, site.advice, historical=revision.historical),
        taken=taken,
        subject=subject,
        study=None if header is None else study_in(dataset, parsed),
        birth=birth,
        images=dict(images.sources),
        flags=tuple(flags),
        history=tuple(history),
        historical=revision.historical,
        replaces=revision.replaces,
        withdrawal=revision.withdrawal,
        withdraws=tuple((report, tuple(sorted(map(OutputKind, kinds)))) for report, kinds in revision.withdraws),
        treatments=tuple(record.treatments),
        follow_up_until=follow_up_until(record.treatments, subject.birth_date or birth.born, birth.gestational_age),
        site_name=site.name or text(dataset, "InstitutionName"),
        logo=b64encode(site.logo).decode() if site.logo else None,
        paper=site.paper,
    )
    return _with_readings(document, record, site.time_zone)


def _flags_on_sides_and_birth(exam: ExamResult, birth_faults: Iterable[str]) -> Iterator[Flag]:
    for sentence in side_flags(exam):
        yield Flag(FlagKind.SIDE, sentence)
    for sentence in birth_faults:
        yield Flag(FlagKind.BIRTH_DATA, sentence)


def _with_readings(document: ReportDocument, record: FromRecord, zone: ZoneInfo | None) -> ReportDocument:
    return replace(
        document,
        reading=record.reading and _in_zone(record.reading, zone),
        reading_is_current=record.reading_is_current,
        unread=record.unread,
        corrects_reading=record.corrects_reading,
        opinions=tuple(_in_zone(opinion, zone) for opinion in record.opinions),
        readers_disagree=record.readers_disagree,
    )


def identity_flags(patient_id: str, images: Iterable[Tokens], *, shared_study: bool) -> Iterator[Flag]:
    """Yield each reason why the reader should check that an exam's images are all of one known infant."""
    if shared_study:
        words = "This study also holds images of another patient ID or name. Check that these are of this infant."
        yield Flag(FlagKind.SHARED_STUDY, words)
    if differing_details(images):
        words = "The images differ in name, birth date or sex. Check that they are all of this infant."
        yield Flag(FlagKind.MIXED_DETAILS, words)
    if not patient_id:
        yield Flag(FlagKind.NO_PATIENT_ID, "The images carry no patient ID.")


def _in_zone(reading: Reading, zone: ZoneInfo | None) -> Reading:
    return replace(reading, signed_at=reading.signed_at.astimezone(zone))
