"""Builds the report document, for the service and `rop grade` alike."""

import re
from base64 import b64encode
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, time
from uuid import uuid4
from zoneinfo import ZoneInfo

from pydicom import Dataset

from dicom_node import Header
from dicom_node.objects.dataset import items, text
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
    Study,
    Subject,
)
from rop_clinical import (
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
from rop_clinical.record import Details
from rop_worker import __version__
from rop_worker.config.site import Site
from rop_worker.mapping import join_views
from rop_worker.records.birth.header import birth_in_header
from rop_worker.records.birth.lookup import find_birth
from rop_worker.records.patients.identity import Tokens, differing_details

NO_MODEL = "none"  # The model version of a report in which no model had a part.
_DICOM_TIME = re.compile(r"([01]\d|2[0-3])([0-5]\d([0-5]\d(\.\d{1,6})?)?)?")
_UTC_OFFSET = re.compile(r"[+-](0\d|1[0-4])[0-5]\d$")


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
    *,
    exam_id: str,
    revision: int,
    model_version: str,
    findings: Iterable[ImageFindings],
    images: Mapping[str, SourceImage],
    header: Dataset | None,
    views: Callable[[str], bytes] = lambda _: b"",
    flags: Iterable[Flag] = (),
    record: FromRecord | None = None,
    replaces: EarlierReport | None = None,
    withdrawal: str | None = None,
    historical: bool = False,
    withdraws: Sequence[tuple[EarlierReport, Collection[OutputKind]]] = (),
) -> ReportDocument:
    """A new revision, dated now. `header` is that of any one image; `images` is keyed by `ImageFindings.source`.

    `views` gives what `describe_view` made of a source, or nothing. A withdrawal takes nothing from the record.
    """
    if record is None or withdrawal is not None:
        record = FromRecord()
    dataset = Dataset() if header is None else header
    dataset.ensure_file_meta()
    parsed = header_of(dataset)
    subject = _subject(dataset, parsed, site.time_zone)
    roster = site.roster if withdrawal is None and not record.is_in_doubt else None
    found, birth_faults = find_birth(header, subject, roster)
    birth = _first_known(record.corrected_birth, found, record.birth)
    created = datetime.now(UTC).astimezone(site.time_zone)
    taken = record.when or _time_of(subject)
    others = sorted(record.history, key=lambda other: other.visit.when)

    findings = list(findings)
    exam = assess_exam(findings, site.min_views, join_views(findings, views))
    flags = [*flags, *record.flags]
    flags += [Flag(FlagKind.SIDE, sentence) for sentence in side_flags(exam)]
    flags += [Flag(FlagKind.BIRTH_DATA, sentence) for sentence in birth_faults]
    visit = Visit.of(exam, taken or created.replace(tzinfo=None), model_version)
    exam = with_history(exam, visit, [other.visit for other in others], record.treatments, record.reasons)

    return ReportDocument(
        id=uuid4().hex,
        exam_id=exam_id,
        revision=revision,
        created=created,
        created_zone=created.tzname() or "",
        software_version=__version__,
        model_version=model_version,
        exam=advise(exam, site.advice, historical=historical),
        taken=taken,
        subject=subject,
        study=None if header is None else _study(dataset, parsed),
        birth=birth,
        images=dict(images),
        flags=tuple(flags),
        history=tuple(others),
        historical=historical,
        replaces=replaces,
        withdrawal=withdrawal,
        withdraws=tuple((report, tuple(sorted(map(OutputKind, kinds)))) for report, kinds in withdraws),
        reading=record.reading and _in_zone(record.reading, site.time_zone),
        reading_is_current=record.reading_is_current,
        unread=record.unread,
        corrects_reading=record.corrects_reading,
        opinions=tuple(_in_zone(opinion, site.time_zone) for opinion in record.opinions),
        readers_disagree=record.readers_disagree,
        treatments=tuple(record.treatments),
        follow_up_until=follow_up_until(record.treatments, subject.birth_date or birth.born, birth.gestational_age),
        site_name=site.name or text(dataset, "InstitutionName"),
        logo=b64encode(site.logo).decode() if site.logo else None,
        paper=site.paper,
    )


def stated_in(dataset: Dataset, zone: ZoneInfo | None) -> tuple[Details, datetime | None]:
    """What a header says of the infant, and when it was taken by the camera's clock, in this time zone."""
    dataset.ensure_file_meta()
    subject = _subject(dataset, header_of(dataset), zone)
    birth = birth_in_header(dataset)
    details = Details(
        name=subject.name or None,
        sex=subject.sex or None,
        born=subject.birth_date,
        gestation_days=birth.gestational_age.days if birth.gestational_age else None,
        weight_grams=birth.weight_grams,
    )
    return details, _time_of(subject)


def identity_flags(patient_id: str, images: Iterable[Tokens], *, shared_study: bool) -> Iterator[Flag]:
    """Why the reader should check that an exam's images are all of one known infant."""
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


def _first_known(*births: Birth) -> Birth:
    return Birth(
        gestational_age=next((birth.gestational_age for birth in births if birth.gestational_age), None),
        weight_grams=next((birth.weight_grams for birth in births if birth.weight_grams), None),
        born=next((birth.born for birth in births if birth.born), None),
    )


def _time_of(subject: Subject) -> datetime | None:
    return datetime.combine(subject.exam_date, subject.exam_time or time()) if subject.exam_date else None


def _examined(header: Header) -> tuple[date | None, time | None]:
    """A study UID may be reused on a later day, so the image's own time comes before the study's."""
    if header.acquisition_date:
        return header.acquisition_date, header.acquisition_time
    return header.study_date, header.study_time


def _subject(dataset: Dataset, header: Header, site_zone: ZoneInfo | None) -> Subject:
    day, clock = _examined(header)
    zone = ""
    if day and clock is not None:
        # A camera that states no offset is taken to keep the site's time.
        offset = _UTC_OFFSET.search(text(dataset, "AcquisitionDateTime")) or _stated_offset(dataset)
        camera_zone = datetime.strptime(offset[0], "%z").tzinfo if offset else site_zone
        local = datetime.combine(day, clock, camera_zone).astimezone(site_zone)
        day, clock, zone = local.date(), local.time(), local.tzname() or ""
    return Subject(
        name=header.patient_name,
        id=header.patient_id,
        issuer=header.issuer,
        sex=header.sex,
        birth_date=header.birth_date,
        exam_date=day,
        exam_time=clock,
        exam_zone=zone,
        photographer=text(dataset, "OperatorsName") or text(dataset, "PerformingPhysicianName"),
        referrer=text(dataset, "ReferringPhysicianName"),
    )


def _study(dataset: Dataset, header: Header) -> Study:
    clock = text(dataset, "StudyTime")
    if not _DICOM_TIME.fullmatch(clock):
        clock = "" if header.study_time is None else f"{header.study_time:%H%M%S}"
    offset = _stated_offset(dataset)
    return Study(
        uid=header.study_uid,
        id=text(dataset, "StudyID"),
        accession=text(dataset, "AccessionNumber"),
        description=text(dataset, "StudyDescription"),
        date=f"{header.study_date:%Y%m%d}" if header.study_date else "",
        time=clock,
        utc_offset=offset[0] if offset else "",
        placer_order=_order_number(dataset, "PlacerOrderNumberImagingServiceRequest"),
        filler_order=_order_number(dataset, "FillerOrderNumberImagingServiceRequest"),
    )


def _order_number(dataset: Dataset, keyword: str) -> str:
    places = dataset, *items(dataset, "RequestAttributesSequence")
    return next(filter(None, (text(place, keyword) for place in places)), "")


def _stated_offset(dataset: Dataset) -> re.Match[str] | None:
    return _UTC_OFFSET.fullmatch(text(dataset, "TimezoneOffsetFromUTC"))
