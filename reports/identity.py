"""UIDs that repeat on a retry, and the marks by which our own objects are known."""

import uuid
from enum import StrEnum

from pydicom import Dataset
from pydicom.uid import UID

PRODUCT = "rop-worker"
MODEL_NAME = "rop-worker report"
_NAMESPACE = uuid.UUID("6d0c1f0e-5b7a-4c53-9a41-8e2f7b6d93c4")


class OutputKind(StrEnum):
    """The DICOM objects of one revision. Each has a series to itself."""

    PDF = "pdf"
    SR = "sr"
    KEY = "key"
    REJECTION = "rejection"  # An IOCM rejection note.
    MONTAGE = "montage"


def derive_uid(*parts: object) -> UID:
    """Return a UID that is always the same for the same parts."""
    return UID(f"2.25.{uuid.uuid5(_NAMESPACE, repr([str(part) for part in parts])).int}")


def series_uid(report_id: str, revision: int, kind: OutputKind) -> UID:
    """Return the Series Instance UID of one object of one revision."""
    return derive_uid("series", report_id, revision, kind)


def instance_uid(report_id: str, revision: int, kind: OutputKind) -> UID:
    """Return the SOP Instance UID of one object of one revision."""
    return derive_uid("instance", series_uid(report_id, revision, kind))


def is_own_object(dataset: Dataset) -> bool:
    """Whether this product made the object. Either mark is enough, since a PACS may rewrite UIDs or equipment."""
    if dataset.get("ManufacturerModelName") == MODEL_NAME:
        return True
    return bool(dataset.get("SOPInstanceUID") == derive_uid("instance", dataset.get("SeriesInstanceUID")))
