"""Reads what a report shows of a DICOM header: the patient, the time of the exam and the study."""

import re
from datetime import date, datetime, time
from zoneinfo import ZoneInfo

from pydicom import Dataset

from dicom_node import Header
from dicom_node.objects.dataset import items, text
from dicom_node.objects.header import header_of
from reports import Study, Subject
from rop_clinical.record import Details
from rop_worker.records.birth.header import birth_in_header

_DICOM_TIME = re.compile(r"([01]\d|2[0-3])([0-5]\d([0-5]\d(\.\d{1,6})?)?)?")
_UTC_OFFSET = re.compile(r"[+-](0\d|1[0-4])[0-5]\d$")


def stated_in(dataset: Dataset, zone: ZoneInfo | None) -> tuple[Details, datetime | None]:
    """Return what a header says of the infant, and the time by the camera's clock, in this time zone."""
    dataset.ensure_file_meta()
    subject = subject_in(dataset, header_of(dataset), zone)
    birth = birth_in_header(dataset)
    details = Details(
        name=subject.name or None,
        sex=subject.sex or None,
        born=subject.birth_date,
        gestation_days=birth.gestational_age.days if birth.gestational_age else None,
        weight_grams=birth.weight_grams,
    )
    return details, exam_time_of(subject)


def subject_in(dataset: Dataset, header: Header, site_zone: ZoneInfo | None) -> Subject:
    """Return the patient whom a header names, with the time of the exam in the site's time zone."""
    day, clock = _camera_date_and_time(header)
    zone_name = ""
    if day and clock is not None:
        local = _in_site_zone(datetime.combine(day, clock), dataset, site_zone)
        day = local.date()
        clock = local.time()
        zone_name = local.tzname() or ""
    return Subject(
        name=header.patient_name,
        id=header.patient_id,
        issuer=header.issuer,
        sex=header.sex,
        birth_date=header.birth_date,
        exam_date=day,
        exam_time=clock,
        exam_zone=zone_name,
        photographer=text(dataset, "OperatorsName") or text(dataset, "PerformingPhysicianName"),
        referrer=text(dataset, "ReferringPhysicianName"),
    )


def exam_time_of(subject: Subject) -> datetime | None:
    """Return the date and time of a subject's exam. An exam with a date and no time counts from midnight."""
    if subject.exam_date is None:
        return None
    return datetime.combine(subject.exam_date, subject.exam_time or time())


def study_in(dataset: Dataset, header: Header) -> Study:
    """Return the attributes of the study, which a report repeats so that a PACS files it with the images."""
    offset = _stated_offset(dataset)
    return Study(
        uid=header.study_uid,
        id=text(dataset, "StudyID"),
        accession=text(dataset, "AccessionNumber"),
        description=text(dataset, "StudyDescription"),
        date=f"{header.study_date:%Y%m%d}" if header.study_date else "",
        time=_study_time(dataset, header),
        utc_offset=offset[0] if offset else "",
        placer_order=_order_number(dataset, "PlacerOrderNumberImagingServiceRequest"),
        filler_order=_order_number(dataset, "FillerOrderNumberImagingServiceRequest"),
    )


def _camera_date_and_time(header: Header) -> tuple[date | None, time | None]:
    """A study UID may be reused on a later day, so the image's own time is preferred to the study's."""
    if header.acquisition_date:
        return header.acquisition_date, header.acquisition_time
    return header.study_date, header.study_time


def _in_site_zone(by_camera: datetime, dataset: Dataset, site_zone: ZoneInfo | None) -> datetime:
    """A camera that states no offset from UTC is taken to keep the site's time."""
    offset = _UTC_OFFSET.search(text(dataset, "AcquisitionDateTime")) or _stated_offset(dataset)
    camera_zone = datetime.strptime(offset[0], "%z").tzinfo if offset else site_zone
    return by_camera.replace(tzinfo=camera_zone).astimezone(site_zone)


def _study_time(dataset: Dataset, header: Header) -> str:
    """Return Study Time as it was sent if that is valid DICOM, and otherwise as it was understood."""
    as_sent = text(dataset, "StudyTime")
    if _DICOM_TIME.fullmatch(as_sent):
        return as_sent
    if header.study_time is None:
        return ""
    return f"{header.study_time:%H%M%S}"


def _order_number(dataset: Dataset, keyword: str) -> str:
    for place in (dataset, *items(dataset, "RequestAttributesSequence")):
        number = text(place, keyword)
        if number:
            return number
    return ""


def _stated_offset(dataset: Dataset) -> re.Match[str] | None:
    return _UTC_OFFSET.fullmatch(text(dataset, "TimezoneOffsetFromUTC"))
