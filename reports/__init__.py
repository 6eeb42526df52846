"""Findings in, bytes out: the PDF report and its DICOM objects."""

from dataclasses import dataclass

from pydicom.uid import ComprehensiveSRStorage, EncapsulatedPDFStorage

from reports.document import Pictures, ReportDocument, Study, Subject
from reports.identity import Kind, instance_uid, is_own_object, series_uid
from reports.report import (
    Birth,
    EarlierReport,
    ImageReference,
    OtherExam,
    Paper,
    Picture,
    Report,
    SourceImage,
    as_report,
)
from reports.result import result_of

__all__ = [
    "Birth",
    "DicomObject",
    "EarlierReport",
    "ImageReference",
    "Kind",
    "OtherExam",
    "Paper",
    "Picture",
    "Pictures",
    "Rendered",
    "Report",
    "ReportDocument",
    "SourceImage",
    "Study",
    "Subject",
    "instance_uid",
    "is_own_object",
    "render",
    "render_key_image",
    "render_pdf",
    "result_of",
    "series_uid",
]


@dataclass(frozen=True)
class DicomObject:
    kind: Kind
    sop_class_uid: str
    sop_instance_uid: str
    content: bytes  # A Part 10 file in explicit VR little endian.


@dataclass(frozen=True)
class Rendered:
    pdf: bytes
    objects: tuple[DicomObject, ...]  # The PDF first. Empty when the report has no header.


def render_pdf(document: ReportDocument | Report, pictures: Pictures | None = None) -> bytes:
    """The PDF alone."""
    from reports.pdf import write_pdf

    return write_pdf(as_report(document, pictures))


def render_key_image(report: Report) -> DicomObject:
    """The Secondary Capture, to file beside the objects of `render`."""
    from reports.filing import encode
    from reports.key_image import key_image_object

    dataset = key_image_object(report)
    return DicomObject(Kind.KEY, dataset.SOPClassUID, dataset.SOPInstanceUID, encode(dataset))


def render(document: ReportDocument | Report, pictures: Pictures | None = None, *, key_image: bool = False) -> Rendered:
    """The PDF and, for a report with a header, the Encapsulated PDF and the SR to file in the source study."""
    # Imported here, so that a listener can ask `is_own_object` without loading reportlab.
    from reports.encapsulated import encapsulate
    from reports.filing import encode
    from reports.sr import structured_report

    report = as_report(document, pictures)
    if report.header is None:
        return Rendered(render_pdf(report), ())

    def filed(kind: Kind, sop_class_uid: str, content: bytes) -> DicomObject:
        return DicomObject(kind, sop_class_uid, instance_uid(report.id, report.revision, kind), content)

    structured = filed(Kind.SR, ComprehensiveSRStorage, structured_report(report))
    pdf = render_pdf(report)
    more = (render_key_image(report),) if key_image else ()
    return Rendered(pdf, (filed(Kind.PDF, EncapsulatedPDFStorage, encode(encapsulate(report, pdf))), structured, *more))
