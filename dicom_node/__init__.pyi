from .addresses import AllowedCaller, DicomNode
from .errors import (
    CannotUnderstandError,
    DamagedError,
    DicomError,
    ListenError,
    OutOfResourcesError,
    OverLimitError,
    UndecodableError,
    UnreadableError,
)
from .limits import MAX_FRAME_PIXELS, MAX_FRAMES, MAX_OBJECT_BYTES
from .objects.dataset import read_dataset
from .objects.header import Header, ObjectKind, read_header
from .objects.laterality import Side
from .objects.photograph import ophthalmic_photograph
from .objects.pixels import frame_decoders, read_frames
from .scp.arrival import Arrival, Association, Received
from .scp.listener import Listener
from .scu.outcomes import Disposition, SendResult, Timeouts
from .scu.sender import echo, store

__all__ = [
    "MAX_FRAMES",
    "MAX_FRAME_PIXELS",
    "MAX_OBJECT_BYTES",
    "AllowedCaller",
    "Arrival",
    "Association",
    "CannotUnderstandError",
    "DamagedError",
    "DicomError",
    "DicomNode",
    "Disposition",
    "Header",
    "ListenError",
    "Listener",
    "ObjectKind",
    "OutOfResourcesError",
    "OverLimitError",
    "Received",
    "SendResult",
    "Side",
    "Timeouts",
    "UndecodableError",
    "UnreadableError",
    "echo",
    "frame_decoders",
    "ophthalmic_photograph",
    "read_dataset",
    "read_frames",
    "read_header",
    "store",
]
