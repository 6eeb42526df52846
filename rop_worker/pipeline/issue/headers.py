"""The header from which a revision takes its patient and its study."""

from collections.abc import Collection, Iterable
from contextlib import suppress

from pydicom import Dataset
from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_node import DicomError, read_dataset
from reports.identity import derive_uid
from rop_clinical.record import Record, Source, is_same_name
from rop_worker.ledger import Exam, Image, Infant
from rop_worker.ledger.storage.spool import Spool
from rop_worker.records.exams.corrections import most_credible_first

# What a header says of the wrong infant and the wrong order.
_OF_THE_WRONG_INFANT = (
    "AccessionNumber",
    "StudyID",
    "PlacerOrderNumberImagingServiceRequest",
    "FillerOrderNumberImagingServiceRequest",
    "PatientComments",
    "AdditionalPatientHistory",
    "ImageComments",
    "StudyComments",
    "RequestAttributesSequence",
    "AcquisitionContextSequence",
)


def believed_header(spool: Spool, images: Iterable[Image]) -> Dataset:
    """Return the most credible of these images' headers. Raises FileNotFoundError if none can be read."""
    for image in most_credible_first(images):
        with suppress(OSError, DicomError):
            return read_dataset(spool.image_or_header(image.exam_id, image.digest))
    raise FileNotFoundError(0, "none of the exam's images can be read in the data folder")


def file_for(header: Dataset, exam: Exam, infant_id: str, chart: Infant) -> None:
    """Change a header so that its report is this infant's, and goes to this chart."""
    if infant_id != exam.sent_infant_id:  # In its own study, a PACS would file it under the wrong infant again.
        for keyword in _OF_THE_WRONG_INFANT:
            header.pop(keyword, None)
        header.StudyInstanceUID = derive_uid("study", exam.id, infant_id)
    if infant_id != exam.sent_infant_id or chart.id != infant_id:
        name_patient(header, chart)


def name_patient(header: Dataset, chart: Infant) -> None:
    """Put an infant's ID, name, sex and birth date in a header."""
    header.PatientID = chart.patient_id
    header.IssuerOfPatientID = chart.issuer
    header.PatientName = chart.name
    header.PatientSex = chart.sex
    header.PatientBirthDate = f"{chart.born:%Y%m%d}" if chart.born else ""


def apply_corrections(header: Dataset, record: Record) -> None:
    """Put in a header the name, sex and birth date that a person has given the record."""
    corrected = {detail for detail, source in record.sources.items() if source is Source.PERSON}
    details = record.details
    if "name" in corrected and not is_same_name(str(header.get("PatientName", "")), details.name or ""):
        header.PatientName = details.name
    if "sex" in corrected:
        header.PatientSex = details.sex
    if "born" in corrected:
        header.PatientBirthDate = f"{details.born:%Y%m%d}"


def moved_with_its_study(session: Session, exam: Exam, pacs_titles: Collection[str]) -> Infant | None:
    """Return the patient to whom a PACS has moved the exam's whole study, if it has.

    Our reports moved with the study, and the old ID may no longer exist there.
    """
    if exam.image_count:
        return None
    uids = [image.sop_instance_uid for image in exam.images]
    copies = (
        select(Image.sender, Infant)
        .select_from(Image)
        .join(Exam)
        .join(Exam.infant)
        .where(Image.sop_instance_uid.in_(uids), Image.superseded.is_(None))
        .where(Exam.study_uid == exam.study_uid, Exam.unit == exam.unit)
    )
    for sender, infant in session.execute(copies):
        ae_title, _, _ = sender.rpartition("@")
        if ae_title in pacs_titles or infant.record_id == exam.infant.record_id:
            return infant
    return None
