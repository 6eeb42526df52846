"""Findings in, bytes out: the PDF report and its DICOM objects."""

from dataclasses import dataclass

from pydicom.uid import ComprehensiveSRStorage, EncapsulatedPDFStorage

from reports.identity import Kind, instance_uid, is_own_object, series_uid
from reports.report import Birth, EarlierReport, ImageReference, OtherExam, Paper, Picture, Report, SourceImage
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
    "Rendered",
    "Report",
    "SourceImage",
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


def render_pdf(report: Report) -> bytes:
    """The PDF alone."""
    from reports.pdf import write_pdf

    return write_pdf(report)


def render_key_image(report: Report) -> DicomObject:
    """The Secondary Capture, to file beside the objects of `render`."""
    from reports.filing import encode
    from reports.key_image import key_image_object

    dataset = key_image_object(report)
    return DicomObject(Kind.KEY, dataset.SOPClassUID, dataset.SOPInstanceUID, encode(dataset))


def render(report: Report) -> Rendered:
    """The PDF and, for a report with a header, the Encapsulated PDF and the SR to file in the source study."""
    # Imported here, so that a listener can ask `is_own_object` without loading reportlab.
    from reports.encapsulated import encapsulate
    from reports.filing import encode
    from reports.sr import structured_report

    if report.header is None:
        return Rendered(render_pdf(report), ())

    def filed(kind: Kind, sop_class_uid: str, content: bytes) -> DicomObject:
        return DicomObject(kind, sop_class_uid, instance_uid(report.id, report.revision, kind), content)

    structured = filed(Kind.SR, ComprehensiveSRStorage, structured_report(report))
    pdf = render_pdf(report)
    return Rendered(pdf, (filed(Kind.PDF, EncapsulatedPDFStorage, encode(encapsulate(report, pdf))), structured))
