"""The SR for a PACS that refuses Comprehensive SR."""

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


def _uids(comprehensive_series: str) -> tuple[UID, UID]:
    series = derive_uid("enhanced", comprehensive_series)
    return series, derive_uid("instance", series)
