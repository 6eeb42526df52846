"""What files an object under the right patient and study, in a series of its own."""

import re
from collections.abc import Iterable
from datetime import datetime
from io import BytesIO

from pydicom import DataElement, Dataset, FileMetaDataset, config, dcmwrite
from pydicom.datadict import dictionary_VR
from pydicom.uid import ExplicitVRLittleEndian

from reports import wording
from reports.identity import MODEL_NAME, PRODUCT, Kind, derive_uid, instance_uid, series_uid
from reports.report import ImageReference, Report
from reports.subject import header_text, one_line, parse_date, parse_sex, parse_time

# A PACS matches on these, so they are copied as they came, even where they break a rule of the standard.
_ALWAYS_COPIED = ("PatientName", "PatientID", "AccessionNumber", "StudyID", "ReferringPhysicianName")
_COPIED_IF_PRESENT = ("IssuerOfPatientID", "StudyDescription")
_TIME = re.compile(r"([01]\d|2[0-3])([0-5]\d([0-5]\d(\.\d{1,6})?)?)?")
_OFFSET = re.compile(r"[+-](0\d|1[0-4])[0-5]\d")
_FIRST_SERIES_NUMBER = 9000


def study_uid(report: Report) -> str:
    return header_text(report.header or Dataset(), "StudyInstanceUID") or derive_uid("study", report.id)


def references(report: Report) -> list[ImageReference]:
    """The source objects, each once however many frames it has."""
    found = (report.image(image).reference for eye in report.exam.eyes for image in eye.images)
    return [] if report.withdrawn else list({ref.sop_instance_uid: ref for ref in found if ref}.values())


def instance_reference(sop_class_uid: str, sop_instance_uid: str) -> Dataset:
    item = Dataset()
    item.ReferencedSOPClassUID = sop_class_uid
    item.ReferencedSOPInstanceUID = sop_instance_uid
    return item


def study_reference(report: Report, objects: Iterable[ImageReference]) -> Dataset:
    """Objects of the report's study, listed by series."""
    by_series: dict[str, list[Dataset]] = {}
    for item in objects:
        by_series.setdefault(item.series_uid, []).append(instance_reference(item.sop_class_uid, item.sop_instance_uid))
    study = Dataset()
    study.StudyInstanceUID = study_uid(report)
    study.ReferencedSeriesSequence = []
    for uid, instances in by_series.items():
        series = Dataset()
        series.SeriesInstanceUID = uid
        series.ReferencedSOPSequence = instances
        study.ReferencedSeriesSequence.append(series)
    return study


def file_in_study(dataset: Dataset, report: Report, kind: Kind) -> None:
    """Set patient, study, series, equipment and times, all from the report and none from the clock."""
    header = report.header or Dataset()
    dataset.SpecificCharacterSet = "ISO_IR 192"
    _copy_patient_and_study(dataset, header)
    _copy(dataset, "StudyInstanceUID", study_uid(report))

    created = report.created
    offset = header_text(header, "TimezoneOffsetFromUTC")
    if _OFFSET.fullmatch(offset):  # It governs the study's time and ours alike.
        dataset.TimezoneOffsetFromUTC = offset
        created = created.astimezone(datetime.strptime(offset, "%z").tzinfo) if created.tzinfo else created
    dataset.InstanceCreationDate = dataset.SeriesDate = dataset.ContentDate = f"{created:%Y%m%d}"
    dataset.InstanceCreationTime = dataset.SeriesTime = dataset.ContentTime = f"{created:%H%M%S}"

    dataset.SeriesInstanceUID = series_uid(report.id, report.revision, kind)
    dataset.SeriesNumber = _FIRST_SERIES_NUMBER + 10 * report.revision + list(Kind).index(kind)
    flagged = ", flagged" if report.flags else ""
    dataset.SeriesDescription = f"ROP {wording.status(report)}, revision {report.revision}{flagged} ({kind.name})"
    dataset.SOPInstanceUID = instance_uid(report.id, report.revision, kind)
    dataset.InstanceNumber = 1
    dataset.Manufacturer = PRODUCT
    dataset.ManufacturerModelName = MODEL_NAME
    dataset.SoftwareVersions = _long_strings([report.software_version, f"model {report.model_version}"])
    if report.replaces:
        earlier = report.replaces.id, report.replaces.revision, kind
        predecessor = ImageReference(series_uid(*earlier), dataset.SOPClassUID, instance_uid(*earlier))
        dataset.PredecessorDocumentsSequence = [study_reference(report, [predecessor])]


def encode(dataset: Dataset) -> bytes:
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    buffer = BytesIO()
    dcmwrite(buffer, dataset, enforce_file_format=True)
    return buffer.getvalue()


def _copy_patient_and_study(dataset: Dataset, header: Dataset) -> None:
    for keyword in (*_ALWAYS_COPIED, *_COPIED_IF_PRESENT):
        text = header_text(header, keyword)
        if text or keyword in _ALWAYS_COPIED:
            _copy(dataset, keyword, text)
    for keyword in ("PatientBirthDate", "StudyDate"):
        day = parse_date(header_text(header, keyword))
        _copy(dataset, keyword, f"{day:%Y%m%d}" if day else "")
    study_time = header_text(header, "StudyTime")
    if not _TIME.fullmatch(study_time):
        clock = parse_time(study_time)
        study_time = f"{clock:%H%M%S}" if clock else ""
    _copy(dataset, "StudyTime", study_time)
    _copy(dataset, "PatientSex", parse_sex(header_text(header, "PatientSex")))


def _copy(dataset: Dataset, keyword: str, text: str) -> None:
    # Unvalidated, because pydicom's warnings would quote the value into the log.
    dataset.add(DataElement(keyword, dictionary_VR(keyword), text, validation_mode=config.IGNORE))


def _long_strings(texts: Iterable[str]) -> list[str]:
    return [one_line(text).replace("\\", "/")[:64] for text in texts]
