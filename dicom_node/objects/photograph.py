"""Wrap a picture as an Ophthalmic Photography object, as a fundus camera would."""

from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Any, Self
from uuid import NAMESPACE_OID, uuid5

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, FileMetaDataset
from pydicom.encaps import encapsulate
from pydicom.tag import Tag
from pydicom.uid import (
    ExplicitVRLittleEndian,
    JPEGBaseline8Bit,
    OphthalmicPhotography8BitImageStorage,
    OphthalmicPhotography16BitImageStorage,
    generate_uid,
)

from dicom_node.conformance import IMPLEMENTATION_CLASS_UID, IMPLEMENTATION_VERSION_NAME
from dicom_node.objects.laterality import Side

_UNIVERSAL_TIME = "1.2.840.10008.15.1.1"
_PRESENT_BUT_EMPTY = (
    "ReferringPhysicianName",
    "StudyID",
    "PatientOrientation",
    "PatientEyeMovementCommanded",
    "HorizontalFieldOfView",
    "RefractiveStateSequence",
    "EmmetropicMagnification",
    "IntraOcularPressure",
    "PupilDilated",
    "IlluminationTypeCodeSequence",
    "LightPathFilterTypeStackCodeSequence",
    "ImagePathFilterTypeStackCodeSequence",
    "LensesCodeSequence",
    "DetectorType",
    "AcquisitionContextSequence",
)


@dataclass(frozen=True)
class EncodedPicture:
    """A colour picture as Pixel Data holds it: a baseline JPEG, or else RGB samples in little endian."""

    data: bytes = field(repr=False)
    rows: int
    columns: int
    bits: int = 8
    is_jpeg: bool = False
    jpeg_ratio: float | None = None  # By how much JPEG has compressed it, now or earlier. None if it never has.

    @classmethod
    def of(cls, rgb: NDArray[Any], jpeg_ratio: float | None = None) -> Self:
        """Return the picture that an array of 8-bit or 16-bit values holds."""
        rows, columns, _ = rgb.shape
        data = rgb.astype(rgb.dtype.newbyteorder("<"), copy=False).tobytes()
        return cls(data, rows, columns, bits=8 * rgb.itemsize, jpeg_ratio=jpeg_ratio)


def ophthalmic_photograph(
    picture: NDArray[np.uint8] | EncodedPicture,
    *,
    laterality: Side | None,
    patient_id: str = "",
    patient_name: str = "",
    patient_birth_date: date | None = None,
    patient_sex: str = "",
    issuer: str = "",
    study_uid: str | None = None,
    study_description: str = "",
    accession_number: str = "",
    series_uid: str | None = None,
    series_number: int = 1,
    sop_instance_uid: str | None = None,
    instance_number: int = 1,
    acquired_at: datetime | None = None,
    image_comments: str = "",
) -> Dataset:
    """Return an object that is ready for `save_as(path)`. An array is stored uncompressed.

    The study and instance UIDs default to new ones, the series UID to one derived from the study and the series
    number, and `acquired_at`, which also dates the study, to now. The class requires a laterality and has no value
    for unknown, so None is written as B, which reads back as None.
    """
    if not isinstance(picture, EncodedPicture):
        if picture.dtype != np.uint8 or picture.ndim != 3 or picture.shape[2] != 3 or not picture.size:
            raise ValueError("the picture must be rows x columns x 3, of 8-bit values")
        picture = EncodedPicture.of(picture)
    moment = acquired_at or datetime.now()
    ds = Dataset()
    ds.preamble = bytes(128)
    ds.SpecificCharacterSet = "ISO_IR 192"
    if picture.bits > 8:
        ds.SOPClassUID = OphthalmicPhotography16BitImageStorage
    else:
        ds.SOPClassUID = OphthalmicPhotography8BitImageStorage
    for keyword in _PRESENT_BUT_EMPTY:
        setattr(ds, keyword, None)

    ds.PatientID = patient_id
    ds.PatientName = patient_name
    ds.PatientBirthDate = f"{patient_birth_date:%Y%m%d}" if patient_birth_date else ""
    ds.PatientSex = patient_sex
    ds.IssuerOfPatientID = issuer

    ds.StudyInstanceUID = study_uid or generate_uid(None)
    ds.StudyDescription = study_description
    ds.AccessionNumber = accession_number
    ds.StudyDate = f"{moment:%Y%m%d}"
    ds.StudyTime = f"{moment:%H%M%S}"
    ds.ContentDate = ds.StudyDate
    ds.ContentTime = ds.StudyTime
    ds.AcquisitionDateTime = f"{moment:%Y%m%d%H%M%S}"

    series = uuid5(NAMESPACE_OID, f"{ds.StudyInstanceUID}.{series_number}")
    ds.SeriesInstanceUID = series_uid or f"2.25.{series.int}"
    ds.SeriesNumber = series_number
    _describe_camera(ds)

    ds.InstanceNumber = instance_number
    ds.ImageType = ["ORIGINAL", "PRIMARY"]
    ds.ImageLaterality = laterality or "B"
    ds.AnatomicRegionSequence = [_snomed("81745001", "Eye")]
    ds.ImageComments = image_comments
    ds.BurnedInAnnotation = "NO"
    # The class requires a nominal spacing of a fundus camera. This one spreads 25 mm of retina over the width.
    ds.PixelSpacing = [f"{25 / picture.columns:.4g}"] * 2

    _set_pixels(ds, picture)
    ds.NumberOfFrames = 1
    ds.FrameIncrementPointer = Tag("FrameTime")
    ds.FrameTime = 0

    ds.SOPInstanceUID = sop_instance_uid or generate_uid(None)
    _set_file_meta(ds, picture)
    return ds


def _describe_camera(ds: Dataset) -> None:
    ds.Modality = "OP"
    ds.Manufacturer = ""
    ds.AcquisitionDeviceTypeCodeSequence = [_snomed("409898007", "Fundus Camera")]
    ds.SynchronizationFrameOfReferenceUID = _UNIVERSAL_TIME
    ds.SynchronizationTrigger = "NO TRIGGER"
    ds.AcquisitionTimeSynchronized = "N"


def _set_file_meta(ds: Dataset, picture: EncodedPicture) -> None:
    ds.file_meta = FileMetaDataset()
    ds.file_meta.FileMetaInformationGroupLength = 0  # pydicom fills it in on writing
    ds.file_meta.FileMetaInformationVersion = b"\0\1"
    ds.file_meta.MediaStorageSOPClassUID = ds.SOPClassUID
    ds.file_meta.MediaStorageSOPInstanceUID = ds.SOPInstanceUID
    ds.file_meta.TransferSyntaxUID = JPEGBaseline8Bit if picture.is_jpeg else ExplicitVRLittleEndian
    ds.file_meta.ImplementationClassUID = IMPLEMENTATION_CLASS_UID
    ds.file_meta.ImplementationVersionName = IMPLEMENTATION_VERSION_NAME


def _set_pixels(ds: Dataset, picture: EncodedPicture) -> None:
    ds.Rows = picture.rows
    ds.Columns = picture.columns
    ds.SamplesPerPixel = 3
    ds.PhotometricInterpretation = "YBR_FULL_422" if picture.is_jpeg else "RGB"
    ds.PlanarConfiguration = 0
    ds.BitsAllocated = picture.bits
    ds.BitsStored = picture.bits
    ds.HighBit = picture.bits - 1
    ds.PixelRepresentation = 0
    if picture.is_jpeg:
        ds.add_new("PixelData", "OB", encapsulate([picture.data]))
        ds["PixelData"].is_undefined_length = True
    else:
        padding = bytes(len(picture.data) % 2)
        vr = "OW" if picture.bits > 8 else "OB"
        ds.add_new("PixelData", vr, picture.data + padding)
    ds.LossyImageCompression = "00"
    if picture.jpeg_ratio:
        ds.LossyImageCompression = "01"
        ds.LossyImageCompressionRatio = f"{picture.jpeg_ratio:.3g}"
        ds.LossyImageCompressionMethod = "ISO_10918_1"


def _snomed(value: str, meaning: str) -> Dataset:
    code = Dataset()
    code.CodeValue = value
    code.CodingSchemeDesignator = "SCT"
    code.CodeMeaning = meaning
    return code
