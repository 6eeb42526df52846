"""The PDF as a DICOM Encapsulated PDF object."""

from io import BytesIO

from pydicom import Dataset
from pydicom.uid import EncapsulatedPDFStorage

from reports import wording
from reports.filing import file_in_study, instance_reference, references
from reports.identity import Kind
from reports.report import Report


def encapsulate(report: Report, pdf: bytes) -> Dataset:
    dataset = Dataset()
    dataset.SOPClassUID = EncapsulatedPDFStorage
    file_in_study(dataset, report, Kind.PDF)
    dataset.Modality = "DOC"
    dataset.ConversionType = "WSD"
    dataset.BurnedInAnnotation = "YES"
    dataset.AcquisitionDateTime = ""
    dataset.VerificationFlag = "UNVERIFIED"
    dataset.DocumentTitle = f"{wording.TITLE}: {wording.status(report)}, revision {report.revision}"

    title = Dataset()
    title.CodeValue, title.CodingSchemeDesignator, title.CodeMeaning = "18748-4", "LN", "Diagnostic Imaging Report"
    dataset.ConceptNameCodeSequence = [title]
    if sources := references(report):
        dataset.SourceInstanceSequence = [instance_reference(s.sop_class_uid, s.sop_instance_uid) for s in sources]

    dataset.MIMETypeOfEncapsulatedDocument = "application/pdf"
    dataset.EncapsulatedDocument = BytesIO(pdf + b"\0" * (len(pdf) % 2))  # A buffer is written without a copy.
    dataset.EncapsulatedDocumentLength = len(pdf)
    return dataset
