from .addresses import AllowedCaller, Destination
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
from .objects.header import Header, Kind, read_header
from .objects.laterality import Side
from .objects.photograph import ophthalmic_photograph
from .objects.pixels import frame_decoders, read_frames
from .scp.arrival import Arrival, Association, Received
from .scp.listener import Listener
from .scu.outcomes import Outcome, Result, Timeouts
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
    "frame_decoders",
    "ophthalmic_photograph",
    "read_dataset",
    "read_frames",
    "read_header",
    "store",
]
