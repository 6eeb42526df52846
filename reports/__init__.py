"""The report document, and its views: PDF, DICOM objects, JSON and text."""

from collections.abc import Collection
from dataclasses import dataclass

from pydicom import Dataset

from reports.document import (
    Birth,
    EarlierReport,
    ImageReference,
    OtherExam,
    Paper,
    Picture,
    Pictures,
    ReportDocument,
    SourceImage,
    Status,
    Study,
    Subject,
)
from reports.flags import Flag, FlagKind
from reports.identity import OutputKind, instance_uid, is_own_object
from reports.result import result_of

__all__ = [
    "Birth",
    "DicomObject",
    "EarlierReport",
    "Flag",
    "FlagKind",
    "ImageReference",
    "OtherExam",
    "OutputKind",
    "Paper",
    "Picture",
    "Pictures",
    "Rendered",
    "ReportDocument",
    "SourceImage",
    "Status",
    "Study",
    "Subject",
    "instance_uid",
    "is_own_object",
    "render",
    "render_pdf",
    "result_of",
]


@dataclass(frozen=True)
class DicomObject:
    """One DICOM object of a report, ready to send."""

    kind: OutputKind
    sop_class_uid: str
    sop_instance_uid: str
    content: bytes  # A Part 10 file in explicit VR little endian.


@dataclass(frozen=True)
class Rendered:
    """A report as a PDF, and as the DICOM objects that go with it."""

    pdf: bytes
    objects: tuple[DicomObject, ...]  # In the order of `OutputKind`. Empty when the document has no study.


def render_pdf(document: ReportDocument, pictures: Pictures) -> bytes:
    """Return the report as a PDF, without any DICOM object."""
    # Imported here, so that a listener can ask `is_own_object` without loading reportlab and highdicom.
    from reports.pdf import write_pdf

    return write_pdf(document, pictures)


def render(document: ReportDocument, pictures: Pictures, kinds: Collection[OutputKind] = ()) -> Rendered:
    """Return the PDF, and the DICOM objects to file in the source study: the PDF, the SR, and any other of `kinds`.

    A bedside examination has no pictures, so it has no key image and no montage.
    """
    from reports.dicom.captures import key_capture, montage_capture
    from reports.dicom.encapsulated_pdf import encapsulate
    from reports.dicom.filing import encode
    from reports.dicom.rejection import rejection_note
    from reports.dicom.sr import structured_report

    pdf = render_pdf(document, pictures)
    if document.study is None:
        return Rendered(pdf, ())
    datasets: dict[OutputKind, Dataset | None]
    datasets = {OutputKind.PDF: encapsulate(document, pdf), OutputKind.SR: structured_report(document)}
    if OutputKind.KEY in kinds and not document.at_bedside:
        datasets[OutputKind.KEY] = key_capture(document, pictures)
    if OutputKind.REJECTION in kinds:
        datasets[OutputKind.REJECTION] = rejection_note(document)
    if OutputKind.MONTAGE in kinds:
        datasets[OutputKind.MONTAGE] = montage_capture(document, pictures)
    objects = []
    for kind, dataset in datasets.items():
        if dataset is not None:
            objects.append(DicomObject(kind, dataset.SOPClassUID, dataset.SOPInstanceUID, encode(dataset)))
    return Rendered(pdf, tuple(objects))
