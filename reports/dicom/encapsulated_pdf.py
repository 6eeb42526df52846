"""The PDF as a DICOM Encapsulated PDF object."""

from io import BytesIO

from highdicom.sr import CodedConcept
from pydicom import Dataset

from reports import wording
from reports.dicom.filing import filed_object, instance_reference, sources
from reports.document import ReportDocument
from reports.identity import OutputKind


def encapsulate(document: ReportDocument, pdf: bytes) -> Dataset:
    """Return the Encapsulated PDF object that holds this PDF of the document."""
    dataset = filed_object(document, OutputKind.PDF, "DOC")
    dataset.ConversionType = "WSD"
    dataset.BurnedInAnnotation = "YES"
    dataset.AcquisitionDateTime = ""
    dataset.VerificationFlag = "VERIFIED" if document.signed else "UNVERIFIED"
    dataset.DocumentTitle = wording.title(document)
    dataset.ConceptNameCodeSequence = [CodedConcept("18748-4", "LN", "Diagnostic Imaging Report")]
    references = sources(document)
    if references:
        dataset.SourceInstanceSequence = [instance_reference(reference) for reference in references]
    dataset.MIMETypeOfEncapsulatedDocument = "application/pdf"
    padding = b"\0" if len(pdf) % 2 else b""  # A DICOM value has an even length.
    dataset.EncapsulatedDocument = BytesIO(pdf + padding)  # A buffer is written without a copy.
    dataset.EncapsulatedDocumentLength = len(pdf)
    return dataset
