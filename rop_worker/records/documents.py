"""Builds the report document, for the service and `rop grade` alike."""

import re
from base64 import b64encode
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime, time
from uuid import uuid4

from pydicom import Dataset

from dicom_node import Header
from dicom_node.objects.dataset import items, text
from dicom_node.objects.header import header_of
from reports import Birth, EarlierReport, Kind, OtherExam, ReportDocument, SourceImage, Study, Subject
from rop_clinical import (
    ImageFindings,
    Priority,
    Reading,
    Treatment,
    Visit,
    advise,
    after_treatment_due,
    assess_exam,
    follow_up_until,
    next_exam_date,
    side_flags,
    with_history,
)
from rop_worker import __version__
from rop_worker.config.site import Site
from rop_worker.mapping import join_views
from rop_worker.records.birth.lookup import find_birth

_DICOM_TIME = re.compile(r"([01]\d|2[0-3])([0-5]\d([0-5]\d(\.\d{1,6})?)?)?")
_UTC_OFFSET = re.compile(r"[+-](0\d|1[0-4])[0-5]\d$")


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
    flags: Iterable[str] = (),
    history: Iterable[OtherExam] = (),
    unconfirmed: Collection[Priority] = (),
    replaces: EarlierReport | None = None,
    withdrawal: str | None = None,
    historical: bool = False,
    withdraws: Sequence[tuple[EarlierReport, Collection[Kind]]] = (),
    treatments: Iterable[Treatment] = (),
    birth: Birth | None = None,
    received: datetime | None = None,
    reading: Reading | None = None,
    reading_is_current: bool = True,
    read_images: Collection[SourceImage] = (),
    corrects_reading: bool = False,
) -> ReportDocument:
    """A new revision, dated now. `header` is that of any one image; `images` is keyed by `ImageFindings.source`.

    `views` gives what `describe_view` made of a source, or nothing.
    `birth` is the record's, for what the header and the roster lack. `read_images` are the images of the revision
    that was signed: what the model finds in those never outranks a reading that is no longer current.
    """
    dataset = Dataset() if header is None else header
    dataset.ensure_file_meta()
    parsed = header_of(dataset)
    subject = _subject(dataset, parsed, site)
    found, birth_flags = find_birth(header, subject, site.roster if withdrawal is None else None)
    birth = _completed(found, birth or Birth())
    born = subject.birth_date or birth.born
    day, clock = _examined(parsed)
    taken = datetime.combine(day, clock or time()) if day else None
    created = datetime.now(UTC).astimezone(site.time_zone)
    counted_from = _believed_day(subject.exam_date, born, (received or created).astimezone(site.time_zone).date())
    if withdrawal is not None:
        history, treatments, reading = (), (), None
    others = sorted(history, key=lambda other: other.visit.when)
    treated = sorted((given for given in treatments if given.on <= counted_from), key=lambda given: given.on)
    findings = list(findings)
    exam = assess_exam(findings, site.min_views, join_views(findings, views))
    visit = Visit.of(exam, taken or created.replace(tzinfo=None), model_version)
    exam = with_history(exam, visit, [other.visit for other in others], treated, unconfirmed)
    document = ReportDocument(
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
        flags=(*flags, *side_flags(exam), *birth_flags),
        history=tuple(others),
        historical=historical,
        replaces=replaces,
        withdrawal=withdrawal,
        withdraws=tuple((report, tuple(sorted(map(Kind, kinds)))) for report, kinds in withdraws),
        reading=reading and replace(reading, signed_at=reading.signed_at.astimezone(site.time_zone)),
        reading_is_current=reading_is_current,
        unread=None if reading_is_current else _unread(images, read_images),
        corrects_reading=corrects_reading,
        treatments=tuple(treated),
        follow_up_until=follow_up_until(treated, born, birth.gestational_age),
        site_name=site.name or text(dataset, "InstitutionName"),
        logo=b64encode(site.logo).decode() if site.logo else None,
        paper=site.paper,
    )
    return replace(document, next_exam=_next_exam(document, counted_from, site))


def _completed(birth: Birth, recorded: Birth) -> Birth:
    return Birth(
        birth.gestational_age or recorded.gestational_age,
        birth.weight_grams or recorded.weight_grams,
        birth.born or recorded.born,
    )


def _believed_day(examined: date | None, born: date | None, received: date) -> date:
    """A camera's wrong clock must not put off the next examination, nor hide a treatment."""
    if examined is None or examined > received or (born and examined < born):
        return received
    return examined


def _unread(images: Mapping[str, SourceImage], read_images: Collection[SourceImage]) -> frozenset[str] | None:
    """A picture's key follows its content, whereas a source's number changes when another image is replaced."""
    seen = {image.picture for image in read_images if image.picture}
    return frozenset(source for source, image in images.items() if image.picture not in seen) if seen else None


def _next_exam(document: ReportDocument, day: date, site: Site) -> date | None:
    if document.withdrawn or document.historical:
        return None
    reading = document.reading
    due = next_exam_date(document.exam, day, site.advice, reading)
    sooner = []
    if document.outranks_reading:
        sooner.append(next_exam_date(replace(document.exam, priority=document.priority), day, site.advice))
    if due and not (reading and reading.next_exam):
        sooner += [check for check in map(after_treatment_due, document.treatments) if check > day]
    return min(filter(None, [due, *sooner]), default=None)


def _examined(header: Header) -> tuple[date | None, time | None]:
    """A study UID may be reused on a later day, so the image's own time comes before the study's."""
    if header.acquisition_date:
        return header.acquisition_date, header.acquisition_time
    return header.study_date, header.study_time


def _subject(dataset: Dataset, header: Header, site: Site) -> Subject:
    day, clock = _examined(header)
    zone = ""
    if day and clock is not None:
        # A camera that states no offset is taken to keep the site's time.
        offset = _UTC_OFFSET.search(text(dataset, "AcquisitionDateTime")) or _stated_offset(dataset)
        camera_zone = datetime.strptime(offset[0], "%z").tzinfo if offset else site.time_zone
        local = datetime.combine(day, clock, camera_zone).astimezone(site.time_zone)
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
