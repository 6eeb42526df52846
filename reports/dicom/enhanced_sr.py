"""The SR for a PACS that refuses Comprehensive SR."""

from collections.abc import Collection
from io import BytesIO

from pydicom import dcmread
from pydicom.uid import UID, EnhancedSRStorage

from reports.dicom.filing import encode
from reports.identity import derive_uid


def as_enhanced_sr(comprehensive: bytes) -> bytes:
    """The same content, which uses nothing that Enhanced SR lacks. Another class needs other UIDs; they repeat too."""
    dataset = dcmread(BytesIO(comprehensive))
    dataset.SOPClassUID = EnhancedSRStorage
    dataset.SeriesInstanceUID, dataset.SOPInstanceUID = _uids(dataset.SeriesInstanceUID)
    for study in dataset.get("PredecessorDocumentsSequence", ()):
        for series in study.ReferencedSeriesSequence:
            (earlier,) = series.ReferencedSOPSequence
            earlier.ReferencedSOPClassUID = EnhancedSRStorage
            series.SeriesInstanceUID, earlier.ReferencedSOPInstanceUID = _uids(series.SeriesInstanceUID)
    return encode(dataset)


def listing_enhanced_srs(rejection_note: bytes, sent: Collection[str]) -> bytes:
    """The note, with each Enhanced SR that is among the `sent` UIDs listed in place of its original."""
    dataset = dcmread(BytesIO(rejection_note))
    references = (item.ReferencedSOPSequence[0] for item in dataset.ContentSequence)
    in_content = {reference.ReferencedSOPInstanceUID: reference for reference in references}
    for study in dataset.CurrentRequestedProcedureEvidenceSequence:
        for series in study.ReferencedSeriesSequence:
            series_uid, instance_uid = _uids(series.SeriesInstanceUID)
            if instance_uid in sent:
                (listed,) = series.ReferencedSOPSequence
                series.SeriesInstanceUID = series_uid
                for reference in (in_content[listed.ReferencedSOPInstanceUID], listed):
                    reference.ReferencedSOPClassUID = EnhancedSRStorage
                    reference.ReferencedSOPInstanceUID = instance_uid
    dataset.SeriesInstanceUID, dataset.SOPInstanceUID = _uids(dataset.SeriesInstanceUID)
    return encode(dataset)


def _uids(comprehensive_series: str) -> tuple[UID, UID]:
    series = derive_uid("enhanced", comprehensive_series)
    return series, derive_uid("instance", series)
