"""Under which patient and study a revision is filed."""

from collections.abc import Collection, Iterable
from contextlib import suppress

from pydicom import Dataset
from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_node import DicomError, read_dataset
from reports.identity import derive_uid
from rop_worker.ledger import Exam, Image, Infant
from rop_worker.ledger.spool import Spool
from rop_worker.records.corrections import most_credible_first
from rop_worker.records.infants import current_row, record_of

# What a header says of the wrong infant and the wrong order.
_OF_THE_WRONG_INFANT = (
    "AccessionNumber",
    "StudyID",
    "PlacerOrderNumberImagingServiceRequest",
    "FillerOrderNumberImagingServiceRequest",
    "PatientComments",
    "RequestAttributesSequence",
    "AcquisitionContextSequence",
)


def filing_header(
    session: Session, spool: Spool, exam: Exam, infant_id: str, images: Iterable[Image], pacs_titles: Collection[str]
) -> Dataset:
    """The most credible of these images' headers, changed to name this infant as the hospital now knows them."""
    header = _believed_header(spool, images)
    infant, record = session.get_one(Infant, infant_id), record_of(session, infant_id)
    if infant_id != exam.sent_infant_id:  # In its own study, a PACS would file it under the wrong infant again.
        for keyword in _OF_THE_WRONG_INFANT:
            header.pop(keyword, None)
        header.StudyInstanceUID = derive_uid("study", exam.id, infant_id)
        _name(header, current_row(session, infant))
    elif successor := _moved_with_its_study(session, exam, record, pacs_titles):
        _name(header, successor)
    elif infant.is_retired:
        _name(header, current_row(session, infant))
    return header


def _believed_header(spool: Spool, images: Iterable[Image]) -> Dataset:
    for image in most_credible_first(images):
        with suppress(OSError, DicomError):
            return read_dataset(spool.image_or_header(image.exam_id, image.digest))
    raise FileNotFoundError(0, "none of the exam's images can be read in the data folder")


def _moved_with_its_study(session: Session, exam: Exam, record: Infant, pacs_titles: Collection[str]) -> Infant | None:
    """The patient to whom a PACS has given the whole study, our reports in it too. The old ID may be gone there."""
    if exam.image_count:
        return None
    uids = [image.sop_instance_uid for image in exam.images]
    copies = select(Image.sender, Exam.infant_id).join(Exam).where(Image.sop_instance_uid.in_(uids))
    moved = copies.where(Image.superseded.is_(None), Exam.study_uid == exam.study_uid, Exam.unit == exam.unit)
    for sender, infant_id in session.execute(moved).all():
        if sender.rpartition("@")[0] in pacs_titles or record_of(session, infant_id) is record:
            return session.get_one(Infant, infant_id)
    return None


def _name(header: Dataset, infant: Infant) -> None:
    header.PatientID, header.IssuerOfPatientID = infant.patient_id, infant.issuer
    header.PatientName, header.PatientSex = infant.name, infant.sex
    header.PatientBirthDate = f"{infant.born:%Y%m%d}" if infant.born else ""
