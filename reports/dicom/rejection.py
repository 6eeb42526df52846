"""An IOCM rejection note, which asks a PACS to hide the objects of withdrawn revisions."""

from highdicom.sr import CompositeContentItem, ContainerContentItem, ContentSequence, ImageContentItem
from pydicom import Dataset

from reports.dicom import codes
from reports.dicom.filing import SOP_CLASSES, earlier_object, filed_object, study_references
from reports.document import ReportDocument
from reports.identity import Kind


def rejection_note(document: ReportDocument) -> Dataset | None:
    """A Key Object Selection (TID 2010) that lists what the document withdraws. None if that is no DICOM object."""
    objects = [
        earlier_object(report, kind)
        for report, kinds in document.withdraws
        for kind in kinds
        if kind in SOP_CLASSES and kind is not Kind.REJECTION
    ]
    if not objects:
        return None
    dataset = filed_object(document, Kind.REJECTION, "KO")
    dataset.ReferencedPerformedProcedureStepSequence = []
    dataset.CurrentRequestedProcedureEvidenceSequence = study_references(dataset.StudyInstanceUID, objects)
    root = ContainerContentItem(codes.REJECTED_FOR_SAFETY, is_content_continuous=False, template_id="2010")
    root.ContentSequence = ContentSequence()
    for rejected in objects:
        item = ImageContentItem if rejected.sop_class_uid == SOP_CLASSES[Kind.KEY] else CompositeContentItem
        uids = rejected.sop_class_uid, rejected.sop_instance_uid
        root.ContentSequence.append(item(codes.SOURCE, *uids, relationship_type="CONTAINS"))
    dataset.update(root)
    return dataset
