"""Receive, read and send DICOM photographs."""

from dicom_node.addresses import AllowedCaller, Destination
from dicom_node.errors import (
    CannotUnderstandError,
    DamagedError,
    DicomError,
    ListenError,
    OutOfResourcesError,
    OverLimitError,
    UndecodableError,
    UnreadableError,
)
from dicom_node.limits import MAX_FRAME_PIXELS, MAX_FRAMES, MAX_OBJECT_BYTES
from dicom_node.objects.dataset import read_dataset
from dicom_node.objects.header import Header, Kind, read_header
from dicom_node.objects.laterality import Side
from dicom_node.objects.photograph import ophthalmic_photograph
from dicom_node.objects.pixels import read_frames
from dicom_node.privacy import silence_libraries
from dicom_node.scp.arrival import Arrival, Association, Received
from dicom_node.scp.listener import Listener
from dicom_node.scu.outcomes import Outcome, Result, Timeouts
from dicom_node.scu.sender import echo, store

silence_libraries()

__all__ = [
    "MAX_FRAMES",
    "MAX_FRAME_PIXELS",
    "MAX_OBJECT_BYTES",
    "AllowedCaller",
    "Arrival",
    "Association",
    "CannotUnderstandError",
    "DamagedError",
    "Destination",
    "DicomError",
    "Header",
    "Kind",
    "ListenError",
    "Listener",
    "OutOfResourcesError",
    "Outcome",
    "OverLimitError",
    "Received",
    "Result",
    "Side",
    "Timeouts",
    "UndecodableError",
    "UnreadableError",
    "echo",
    "ophthalmic_photograph",
    "read_dataset",
    "read_frames",
    "read_header",
    "store",
]
