"""Whether an object may hold a photograph, by its SOP class and modality. A PACS may route anything to this node."""

from pydicom import uid
from pydicom.uid import UID

from dicom_node.conformance import STILL_CLASSES, VIDEO_CLASSES

# Ophthalmic photography, and the external cameras that some fundus cameras claim to be.
CAMERA_MODALITIES = ("OP", "XC")

_OTHER_MODALITIES = {
    *("CT", "MR", "NM", "PT", "CR", "DX", "MG", "RF", "RG", "XA", "IO", "PX", "BMD", "US", "IVUS", "IVOCT", "SM"),
    *("OPT", "OPTENF", "OCT", "OPV", "OPM", "OAM", "AR", "KER", "LEN", "IOL", "SRF", "VA"),
    *("RTIMAGE", "RTDOSE", "RTSTRUCT", "RTPLAN", "RTRECORD"),
    *("ECG", "EEG", "EMG", "EOG", "EPS", "HD", "RESP", "AU", "SR", "PR", "KO", "SEG", "REG"),
}
_ANY_CONTENT_CLASSES = {
    uid.SecondaryCaptureImageStorage,
    uid.MultiFrameTrueColorSecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleByteSecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage,
    uid.RawDataStorage,
    uid.EncapsulatedPDFStorage,
}
_VISIBLE_LIGHT_CLASSES = {
    *STILL_CLASSES,
    *VIDEO_CLASSES,
    uid.VLEndoscopicImageStorage,
    uid.VideoEndoscopicImageStorage,
    uid.VLMicroscopicImageStorage,
    uid.VideoMicroscopicImageStorage,
    UID("1.2.840.10008.5.1.4.1.1.77.1"),  # VL Image Storage - Trial
    UID("1.2.840.10008.5.1.4.1.1.77.2"),  # VL Multi-frame Image Storage - Trial
}


def may_hold_a_photograph(sop_class: str, modality: str, *, is_colour: bool) -> bool:
    """Whether an object of this SOP class and modality may hold a photograph.

    Either may be empty. Where the two disagree, whichever names a camera is believed.
    """
    known = UID(sop_class)
    is_private = not known.keyword
    if is_private or known in _ANY_CONTENT_CLASSES:
        return is_colour or modality not in _OTHER_MODALITIES
    if known in _VISIBLE_LIGHT_CLASSES:
        return True
    return modality in CAMERA_MODALITIES and "Image" in known.name
