"""Which image's header speaks for an exam."""

from collections.abc import Iterable
from contextlib import suppress

from pydicom import Dataset

from dicom_node import DicomError, read_dataset
from rop_worker.pipeline.ledger import Image
from rop_worker.pipeline.ledger.tables import Correction
from rop_worker.pipeline.spool import Spool


def believed_header(spool: Spool, exam_id: str, images: Iterable[Image]) -> Dataset:
    """A correction, else the latest: a late image from the camera may still carry details that the PACS corrected."""
    for image in sorted(images, key=lambda image: (image.correction is Correction.DETAILS, image.id), reverse=True):
        with suppress(OSError, DicomError):
            return read_dataset(spool.image_or_header(exam_id, image.digest))
    raise FileNotFoundError(0, "the exam's images are missing from the data folder")
