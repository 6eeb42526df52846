"""Builds the report document, for the service and `rop grade` alike."""

import re
from base64 import b64encode
from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime, time
from uuid import uuid4

from pydicom import Dataset

from dicom_node import Header
from dicom_node.objects.dataset import text
from dicom_node.objects.header import header_of
from reports import EarlierReport, OtherExam, ReportDocument, SourceImage, Study, Subject
from rop_clinical import ImageFindings, Visit, advise, assess_exam, side_flags, with_history
from rop_worker import __version__
from rop_worker.config.site import Site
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
    flags: Iterable[str] = (),
    history: Iterable[OtherExam] = (),
    replaces: EarlierReport | None = None,
    withdrawal: str | None = None,
    historical: bool = False,
) -> ReportDocument:
    """A new revision, dated now. `header` is that of any one image; `images` is keyed by `ImageFindings.source`."""
    dataset = Dataset() if header is None else header
    dataset.ensure_file_meta()
    parsed = header_of(dataset)
    subject = _subject(dataset, parsed, site)
    birth, birth_flags = find_birth(header, subject, site.roster if withdrawal is None else None)
    day, clock = _examined(parsed)
    taken = datetime.combine(day, clock or time()) if day else None
    created = datetime.now(UTC).astimezone(site.time_zone)
    others = sorted(history, key=lambda other: other.visit.when) if withdrawal is None else []
    exam = assess_exam(findings, site.min_views)
    visit = Visit.of(exam, taken or created.replace(tzinfo=None), model_version)
    exam = with_history(exam, visit, [other.visit for other in others])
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
        flags=(*flags, *side_flags(exam), *birth_flags),
        history=tuple(others),
        historical=historical,
        replaces=replaces,
        withdrawal=withdrawal,
        site_name=site.name or text(dataset, "InstitutionName"),
        logo=b64encode(site.logo).decode() if site.logo else None,
        paper=site.paper,
    )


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
    )


def _stated_offset(dataset: Dataset) -> re.Match[str] | None:
    return _UTC_OFFSET.fullmatch(text(dataset, "TimezoneOffsetFromUTC"))
