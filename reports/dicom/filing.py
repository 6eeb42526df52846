"""What files an object under the right patient and study, in a series of its own."""

from collections.abc import Iterable
from datetime import datetime
from io import BytesIO

from pydicom import DataElement, Dataset, FileMetaDataset, config, dcmwrite
from pydicom.datadict import dictionary_VR
from pydicom.uid import (
    ComprehensiveSRStorage,
    EncapsulatedPDFStorage,
    ExplicitVRLittleEndian,
    KeyObjectSelectionDocumentStorage,
    SecondaryCaptureImageStorage,
)

from reports import wording
from reports.document import EarlierReport, ImageReference, ReportDocument, Study
from reports.identity import MODEL_NAME, PRODUCT, OutputKind, derive_uid, instance_uid, series_uid

SOP_CLASSES = {
    OutputKind.PDF: EncapsulatedPDFStorage,
    OutputKind.SR: ComprehensiveSRStorage,
    OutputKind.KEY: SecondaryCaptureImageStorage,
    OutputKind.REJECTION: KeyObjectSelectionDocumentStorage,
    OutputKind.MONTAGE: SecondaryCaptureImageStorage,
}
_FIRST_SERIES_NUMBER = 9000


def filed_object(document: ReportDocument, kind: OutputKind, modality: str) -> Dataset:
    """Begin an object with its patient, study, series, equipment and times. None of them comes from the clock."""
    dataset = Dataset()
    dataset.SpecificCharacterSet = "ISO_IR 192"
    dataset.SOPClassUID = SOP_CLASSES[kind]
    dataset.Modality = modality
    _copy_patient_and_study(dataset, document)

    created = document.created
    if document.study and document.study.utc_offset:  # It governs the study's time and ours alike.
        dataset.TimezoneOffsetFromUTC = document.study.utc_offset
        created = created.astimezone(datetime.strptime(document.study.utc_offset, "%z").tzinfo)
    day = f"{created:%Y%m%d}"
    dataset.InstanceCreationDate = day
    dataset.SeriesDate = day
    dataset.ContentDate = day
    time = f"{created:%H%M%S}"
    dataset.InstanceCreationTime = time
    dataset.SeriesTime = time
    dataset.ContentTime = time

    dataset.SeriesInstanceUID = series_uid(document.id, document.revision, kind)
    dataset.SeriesNumber = _FIRST_SERIES_NUMBER + 10 * document.revision + list(OutputKind).index(kind)
    flagged = ", flagged" if document.flags else ""
    dataset.SeriesDescription = f"ROP {wording.revision(document)}{flagged} ({kind.name})"[:64]
    dataset.SOPInstanceUID = instance_uid(document.id, document.revision, kind)
    dataset.InstanceNumber = 1
    dataset.Manufacturer = PRODUCT
    dataset.ManufacturerModelName = MODEL_NAME
    versions = [document.software_version]
    if not document.at_bedside:
        versions.append(f"model {document.model_version}")
    dataset.SoftwareVersions = [wording.one_line(version).replace("\\", "/")[:64] for version in versions]
    if document.replaces and kind in (OutputKind.PDF, OutputKind.SR):  # Only these have predecessors.
        predecessor = earlier_object(document.replaces, kind)
        dataset.PredecessorDocumentsSequence = study_references(dataset.StudyInstanceUID, [predecessor])
    return dataset


def earlier_object(report: EarlierReport, kind: OutputKind) -> ImageReference:
    """Return a reference to one object of an earlier revision."""
    key = report.id, report.revision, kind
    return ImageReference(series_uid(*key), SOP_CLASSES[kind], instance_uid(*key), study_uid=report.study_uid)


def sources(document: ReportDocument) -> list[ImageReference]:
    """Return the objects that hold the exam's photographs, each once however many frames it has."""
    if document.withdrawn:
        return []
    by_uid = {}
    for image in document.exam.images:
        reference = document.image(image).reference
        if reference:
            by_uid[reference.sop_instance_uid] = reference
    return list(by_uid.values())


def instance_reference(reference: ImageReference) -> Dataset:
    """Return a sequence item that names one object."""
    item = Dataset()
    item.ReferencedSOPClassUID = reference.sop_class_uid
    item.ReferencedSOPInstanceUID = reference.sop_instance_uid
    return item


def study_references(own_study: str, objects: Iterable[ImageReference]) -> list[Dataset]:
    """Return sequence items that list objects by study and series. One that names no study is in `own_study`."""
    by_study: dict[str, list[ImageReference]] = {}
    for reference in objects:
        by_study.setdefault(reference.study_uid or own_study, []).append(reference)
    return [_study_reference(uid, references) for uid, references in by_study.items()]


def _study_reference(study_uid: str, objects: Iterable[ImageReference]) -> Dataset:
    by_series: dict[str, list[Dataset]] = {}
    for reference in objects:
        by_series.setdefault(reference.series_uid, []).append(instance_reference(reference))
    study = Dataset()
    study.StudyInstanceUID = study_uid
    study.ReferencedSeriesSequence = []
    for uid, instances in by_series.items():
        series = Dataset()
        series.SeriesInstanceUID = uid
        series.ReferencedSOPSequence = instances
        study.ReferencedSeriesSequence.append(series)
    return study


def encode(dataset: Dataset) -> bytes:
    """Return the object as a Part 10 file in explicit VR little endian."""
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    buffer = BytesIO()
    dcmwrite(buffer, dataset, enforce_file_format=True)
    return buffer.getvalue()


def _copy_patient_and_study(dataset: Dataset, document: ReportDocument) -> None:
    """Copy the attributes that a PACS matches on as they came, even where they break a rule of the standard."""
    subject = document.subject
    study = document.study or Study()
    born = f"{subject.birth_date:%Y%m%d}" if subject.birth_date else ""
    required = {
        "PatientName": subject.name,
        "PatientID": subject.id,
        "PatientBirthDate": born,
        "PatientSex": subject.sex,
        "ReferringPhysicianName": subject.referrer,
        "StudyInstanceUID": study.uid or derive_uid("study", document.exam_id),
        "StudyID": study.id,
        "StudyDate": study.date,
        "StudyTime": study.time,
        "AccessionNumber": study.accession,
    }
    optional = {"IssuerOfPatientID": subject.issuer, "StudyDescription": study.description}
    for keyword, text in (required | optional).items():
        if text or keyword in required:
            # Unvalidated, because pydicom's warnings would quote the value into the log.
            value = wording.one_line(text)
            dataset.add(DataElement(keyword, dictionary_VR(keyword), value, validation_mode=config.IGNORE))
