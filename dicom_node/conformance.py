"""The SOP classes and transfer syntaxes that this node accepts, and the decoder for each syntax."""

from pydicom import uid
from pydicom.uid import UID

IMPLEMENTATION_CLASS_UID = UID("2.25.313561988567310426387271474127676610204")
IMPLEMENTATION_VERSION_NAME = "DICOM_NODE_1"

VERIFICATION = UID("1.2.840.10008.1.1")
STORAGE_SERVICE = UID("1.2.840.10008.4.2")
STORAGE_COMMITMENT = UID("1.2.840.10008.1.20.1")
MODALITY_WORKLIST = UID("1.2.840.10008.5.1.4.31")
ENCAPSULATED_UNCOMPRESSED = UID("1.2.840.10008.1.2.1.98")

# The Study Root Query/Retrieve Information Model.
FIND = UID("1.2.840.10008.5.1.4.1.2.2.1")
MOVE = UID("1.2.840.10008.5.1.4.1.2.2.2")
GET = UID("1.2.840.10008.5.1.4.1.2.2.3")

STILL_CLASSES = (
    uid.OphthalmicPhotography8BitImageStorage,
    uid.OphthalmicPhotography16BitImageStorage,
    uid.WideFieldOphthalmicPhotographyStereographicProjectionImageStorage,
    uid.WideFieldOphthalmicPhotography3DCoordinatesImageStorage,
    uid.VLPhotographicImageStorage,
    uid.SecondaryCaptureImageStorage,
    uid.MultiFrameTrueColorSecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleByteSecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage,
)
VIDEO_CLASSES = (uid.VideoPhotographicImageStorage,)

# The reports and notes that are usual in a study of photographs. Raw Data is not among them: it may wrap photographs.
DOCUMENT_CLASSES = (
    uid.EncapsulatedPDFStorage,
    uid.BasicTextSRStorage,
    uid.EnhancedSRStorage,
    uid.ComprehensiveSRStorage,
    uid.Comprehensive3DSRStorage,
    uid.KeyObjectSelectionDocumentStorage,
    uid.GrayscaleSoftcopyPresentationStateStorage,
    uid.ColorSoftcopyPresentationStateStorage,
)

# Naming the decoder, as pydicom names its plug-ins, keeps the pixels independent of what else is installed.
# Uncompressed data needs none.
DECODERS: dict[UID, str] = {
    uid.ImplicitVRLittleEndian: "",
    uid.ExplicitVRLittleEndian: "",
    uid.ExplicitVRBigEndian: "",
    uid.DeflatedExplicitVRLittleEndian: "",
    ENCAPSULATED_UNCOMPRESSED: "",
    uid.JPEGBaseline8Bit: "pillow",
    uid.JPEGExtended12Bit: "pillow",  # At 8 bits. GDCM reads 12.
    uid.JPEGLossless: "gdcm",
    uid.JPEGLosslessSV1: "gdcm",
    uid.JPEGLSLossless: "pyjpegls",
    uid.JPEGLSNearLossless: "pyjpegls",
    uid.JPEG2000Lossless: "pylibjpeg",
    uid.JPEG2000: "pylibjpeg",
    uid.HTJ2KLossless: "pylibjpeg",
    uid.HTJ2KLosslessRPCL: "pylibjpeg",
    uid.HTJ2K: "pylibjpeg",
    uid.RLELossless: "pydicom",
}
VIDEO_SYNTAXES = tuple(uid.MPEGTransferSyntaxes)


def is_storage_class(sop_class: str | None) -> bool:
    """Whether a SOP class is for storage. A private or unknown class is taken to be."""
    if not sop_class:
        return False
    known = UID(sop_class)
    if not known.keyword:
        return True
    return known.type == "SOP Class" and "Storage" in known.name and "Commitment" not in known.name
