"""Which image's header speaks for an exam."""

from collections.abc import Iterable
from contextlib import suppress

from pydicom import Dataset

from dicom_node import DicomError, read_dataset
from rop_worker.ledger import Image
from rop_worker.ledger.spool import Spool
from rop_worker.ledger.tables import Correction
from rop_worker.records.duplicates import DETAILS


def believed_header(spool: Spool, exam_id: str, images: Iterable[Image]) -> Dataset:
    """The first that can be read, of the most credible."""
    for image in sorted(images, key=_credibility, reverse=True):
        with suppress(OSError, DicomError):
            return read_dataset(spool.image_or_header(exam_id, image.digest))
    raise FileNotFoundError(0, "the exam's images are missing from the data folder")


def _credibility(image: Image) -> tuple[bool, int, int]:
    """A correction, else the fullest, else the latest: a late image may still carry details that the PACS corrected."""
    return image.correction is Correction.DETAILS, sum(bool(image.labels[detail]) for detail in DETAILS), image.id
