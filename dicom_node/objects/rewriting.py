"""Write an object again with a changed header, and its pixel data exactly as it was."""

from collections.abc import Callable
from io import BytesIO

from pydicom import Dataset, FileMetaDataset, dcmwrite, uid

from dicom_node.conformance import IMPLEMENTATION_CLASS_UID, IMPLEMENTATION_VERSION_NAME
from dicom_node.errors import UndecodableError
from dicom_node.objects.dataset import decoded, parse_received, text

_FILE_START = b"DICM\x02\0\0\0UL"  # After the preamble, the file meta begins with its own length.


def has_file_meta(content: bytes) -> bool:
    """Whether an object begins as a DICOM file should. Some devices write the bare data set."""
    return content.startswith(_FILE_START, 128)


def rewritten(content: bytes, change: Callable[[Dataset], None]) -> bytes:
    """Return the object as a DICOM file, after `change` has altered its header. Raises DicomError."""
    dataset, pixels = parse_received(content)
    decoded(dataset)
    change(dataset)
    syntax = uid.UID(text(dataset.file_meta, "TransferSyntaxUID"))
    if pixels:
        dataset.add_new("PixelData", pixels.vr, bytes(pixels.value))
        dataset["PixelData"].is_undefined_length = pixels.encapsulated
    if not (pixels and pixels.encapsulated):
        _, is_little_endian = dataset.original_encoding
        syntax = uid.ExplicitVRLittleEndian if is_little_endian else uid.ExplicitVRBigEndian
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.file_meta.ImplementationClassUID = IMPLEMENTATION_CLASS_UID
    dataset.file_meta.ImplementationVersionName = IMPLEMENTATION_VERSION_NAME
    try:
        return as_file(dataset)
    except (AttributeError, NotImplementedError, OSError, TypeError, ValueError):  # Their messages quote values.
        raise UndecodableError("the header is too damaged to be changed") from None


def as_file(dataset: Dataset) -> bytes:
    """Return the content of the DICOM file that holds an object."""
    file = BytesIO()
    dcmwrite(file, dataset, enforce_file_format=True)
    return file.getvalue()
