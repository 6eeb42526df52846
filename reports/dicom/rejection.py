"""An IOCM rejection note, which asks a PACS to hide the objects of withdrawn revisions."""

from collections.abc import Sequence
from io import BytesIO

from highdicom.sr import ContainerContentItem
from pydicom import Dataset, dcmread
from pydicom.uid import SecondaryCaptureImageStorage

from reports.dicom import codes
from reports.dicom.filing import SOP_CLASSES, earlier_object, encode, filed_object, instance_reference, study_references
from reports.document import ImageReference, ReportDocument
from reports.identity import OutputKind, derive_uid


def rejection_note(document: ReportDocument) -> Dataset | None:
    """Return a Key Object Selection (TID 2010) of the DICOM objects that the document withdraws, if there are any."""
    objects = []
    for report, kinds in document.withdraws:
        for kind in kinds:
            if kind in SOP_CLASSES and kind is not OutputKind.REJECTION:
                objects.append(earlier_object(report, kind))
    if not objects:
        return None
    dataset = filed_object(document, OutputKind.REJECTION, "KO")
    dataset.ReferencedPerformedProcedureStepSequence = []
    dataset.update(ContainerContentItem(codes.REJECTED_FOR_SAFETY, is_content_continuous=False, template_id="2010"))
    _list_objects(dataset, objects)
    return dataset


def note_listing(note: bytes, objects: Sequence[ImageReference]) -> bytes:
    """Return the note with only these objects in it. Its UIDs derive from the list, so a retry repeats them."""
    dataset = dcmread(BytesIO(note))
    _list_objects(dataset, objects)
    listed = [each.sop_instance_uid for each in objects]
    dataset.SeriesInstanceUID = derive_uid("listing", dataset.SeriesInstanceUID, *listed)
    dataset.SOPInstanceUID = derive_uid("instance", dataset.SeriesInstanceUID)
    return encode(dataset)


def _list_objects(note: Dataset, objects: Sequence[ImageReference]) -> None:
    note.CurrentRequestedProcedureEvidenceSequence = study_references(note.StudyInstanceUID, objects)
    note.add_new("ContentSequence", "SQ", [_content_item(each) for each in objects])


def _content_item(rejected: ImageReference) -> Dataset:
    """Return the item for one rejected object. TID 2010 gives it no purpose of reference, so no concept name."""
    item = Dataset()
    item.RelationshipType = "CONTAINS"
    item.ValueType = "IMAGE" if rejected.sop_class_uid == SecondaryCaptureImageStorage else "COMPOSITE"
    item.ReferencedSOPSequence = [instance_reference(rejected)]
    return item
