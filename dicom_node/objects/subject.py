"""Whether an object may show a retina, by its SOP class and modality. A PACS may route anything to this node."""

from enum import Enum, auto

from pydicom import uid
from pydicom.uid import UID

from dicom_node.conformance import DOCUMENT_CLASSES, STILL_CLASSES, VIDEO_CLASSES

# Ophthalmic photography, and the external cameras that some fundus cameras claim to be.
CAMERA_MODALITIES = ("OP", "XC")

_SCAN_MODALITIES = {"US", "OPT", "OPTENF", "OCT"}
_OTHER_MODALITIES = {
    *("CT", "MR", "NM", "PT", "CR", "DX", "MG", "RF", "RG", "XA", "IO", "PX", "BMD", "IVUS", "IVOCT", "SM"),
    *("RTIMAGE", "RTDOSE", "RTSTRUCT", "RTPLAN", "RTRECORD", "ECG", "EEG", "EPS", "HD", "SR", "PR", "KO", "SEG", "REG"),
}
# These are known by a part of the name, which takes in the retired classes too.
_SCAN_CLASSES = ("Ultrasound", "Enhanced US", "Ophthalmic Tomography", "Coherence Tomography En Face", "Endoscopic")
_ANY_CONTENT_CLASSES = ("Secondary Capture", "Raw Data", "Encapsulated PDF", "VL Image", "VL Multi-frame Image")


class Subject(Enum):
    """What an object may show."""

    PHOTOGRAPH = auto()  # It is a photograph, or nothing rules out that it holds one.
    SCAN = auto()  # Ultrasound, tomography or endoscopy, which may be of an eye or of any other organ.
    OTHER = auto()  # Radiology, a waveform, a measurement or a report.


def subject_of(sop_class: str, modality: str) -> Subject:
    """Either may be empty. Where the two disagree, whichever names a camera is believed."""
    name = UID(sop_class).name
    may_hold_anything = not UID(sop_class).keyword or any(part in name for part in _ANY_CONTENT_CLASSES)
    modality = modality.upper()
    if sop_class in (*STILL_CLASSES, *VIDEO_CLASSES) and not may_hold_anything:
        return Subject.PHOTOGRAPH
    if sop_class in DOCUMENT_CLASSES and sop_class != uid.EncapsulatedPDFStorage:
        return Subject.OTHER
    if modality in CAMERA_MODALITIES and (may_hold_anything or "Image" in name):
        return Subject.PHOTOGRAPH
    if modality in _SCAN_MODALITIES or any(part in name for part in _SCAN_CLASSES):
        return Subject.SCAN
    if modality in _OTHER_MODALITIES:
        return Subject.OTHER
    if may_hold_anything:
        return Subject.PHOTOGRAPH
    return Subject.OTHER
