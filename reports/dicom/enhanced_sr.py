"""The SR for a PACS that refuses Comprehensive SR."""

from dataclasses import replace
from io import BytesIO

from pydicom import dcmread
from pydicom.uid import UID, EnhancedSRStorage

from reports.dicom.filing import encode
from reports.document import ImageReference
from reports.identity import derive_uid


def as_enhanced_sr(comprehensive: bytes) -> bytes:
    """Return our Comprehensive SR as an Enhanced SR. Its content uses nothing that Enhanced SR lacks.

    An object of another class needs other UIDs. They derive from the first ones, so a retry repeats them.
    """
    dataset = dcmread(BytesIO(comprehensive))
    dataset.SOPClassUID = EnhancedSRStorage
    dataset.SeriesInstanceUID, dataset.SOPInstanceUID = _uids(dataset.SeriesInstanceUID)
    for study in dataset.get("PredecessorDocumentsSequence", ()):
        for series in study.ReferencedSeriesSequence:
            (earlier,) = series.ReferencedSOPSequence
            earlier.ReferencedSOPClassUID = EnhancedSRStorage
            series.SeriesInstanceUID, earlier.ReferencedSOPInstanceUID = _uids(series.SeriesInstanceUID)
    return encode(dataset)


def enhanced_reference(comprehensive: ImageReference) -> ImageReference:
    """Name the object that `as_enhanced_sr` makes of this one."""
    series, instance = _uids(comprehensive.series_uid)
    return replace(comprehensive, series_uid=series, sop_class_uid=EnhancedSRStorage, sop_instance_uid=instance)


def _uids(comprehensive_series: str) -> tuple[UID, UID]:
    series = derive_uid("enhanced", comprehensive_series)
    return series, derive_uid("instance", series)
