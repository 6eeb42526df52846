"""What became of an object that was sent, whichever way it went."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from pynetdicom.status import STORAGE_SERVICE_CLASS_STATUS

SUCCESS = 0x0000
PROCESSING_FAILURE = 0x0110
DUPLICATE = 0x0111
CLASS_NOT_SUPPORTED = 0x0122
DUPLICATE_NOTE = 0xA770
NO_SUCH_INSTANCE = 0xA772
ALREADY_REJECTED = 0xA774
_GENERAL_WARNINGS = (0x0001, 0x0107, 0x0116)
_STORAGE_WARNINGS = range(0xB000, 0xC000)
_UNEXPLAINED_FAILURES = (PROCESSING_FAILURE, 0xC211)  # pynetdicom answers the second when its handler raises.
_RESOURCE_LIMITATION = 0x0213
_OUT_OF_RESOURCES = range(0xA700, 0xA800)
_DOES_NOT_MATCH_SOP_CLASS = range(0xA900, 0xAA00)
# The standard gives A7xx to a lack of resources, but dcm4chee uses these for refusals that waiting cannot end.
_DCM4CHEE_REFUSALS = dict.fromkeys(range(0xA770, 0xA77A), "Refused by the archive's rules for rejection notes") | {
    DUPLICATE_NOTE: "The archive has this rejection note already",
    0xA771: "The archive has rejected this object before",
    NO_SUCH_INSTANCE: "The archive does not have an object that the rejection note lists",
    0xA777: "The object has no patient ID",
    0xA778: "The archive has this study under another patient ID",
    0xA779: "The archive has other details for this patient",
}


class Disposition(StrEnum):
    """What a try leaves to do: nothing, to send the object again, or to wait for a person."""

    DELIVERED = "delivered"
    RETRY = "retry"
    REFUSED = "refused"


@dataclass(frozen=True)
class SendResult:
    """The outcome of one try. `detail` is short, and holds neither patient data nor a secret."""

    disposition: Disposition
    detail: str
    status: int | None = None
    """The DIMSE status, or the nearest to it, if the destination answered about this object."""
    not_taken: bool = field(default=False, compare=False)
    """For RETRY: the object never left, or the destination said that it did not take it."""

    @property
    def may_be_stored(self) -> bool:
        """Whether the destination has the object after this try, or may have."""
        if self.disposition is Disposition.REFUSED:
            return self.is_duplicate
        return not self.not_taken

    @property
    def may_be_permanent(self) -> bool:
        """Whether the destination failed on this very object without saying why, so retries should end."""
        return self.disposition is Disposition.RETRY and self.status in _UNEXPLAINED_FAILURES

    @property
    def is_unanswered(self) -> bool:
        """Whether it is to be tried again without the destination having given a status."""
        return self.disposition is Disposition.RETRY and self.status is None

    @property
    def class_refused(self) -> bool:
        """Whether the SOP class was refused. The destination may yet take the same content in another."""
        return self.status == CLASS_NOT_SUPPORTED or (self.status or 0) in _DOES_NOT_MATCH_SOP_CLASS

    @property
    def is_duplicate(self) -> bool:
        """Whether the destination says that it has an object with this UID already."""
        return self.status == DUPLICATE


@dataclass(frozen=True)
class Timeouts:
    """How long to wait for a destination, in seconds."""

    connect: float = 10
    association: float = 30
    """For the answer to an association or release request."""
    response: float = 60
    """For the answer to each request, after a second for each megabyte that it sends."""
    network: float = 60
    """For any progress on the socket."""


DEFAULT_TIMEOUTS = Timeouts()
UNSENDABLE = SendResult(Disposition.REFUSED, "the file is not a valid DICOM object")


def outcome_of(status: int) -> SendResult:
    """Return what a DIMSE status, or a STOW-RS failure reason, means for the object."""
    if status in _DCM4CHEE_REFUSALS:
        return SendResult(Disposition.REFUSED, f"0x{status:04X} {_DCM4CHEE_REFUSALS[status]}", status)
    if status == SUCCESS or status in _GENERAL_WARNINGS or status in _STORAGE_WARNINGS:
        disposition = Disposition.DELIVERED
    elif status in _UNEXPLAINED_FAILURES or status == _RESOURCE_LIMITATION or status in _OUT_OF_RESOURCES:
        disposition = Disposition.RETRY
    else:
        disposition = Disposition.REFUSED
    detail = describe_dimse_status(status, STORAGE_SERVICE_CLASS_STATUS)
    return SendResult(disposition, detail, status, not_taken=status in _OUT_OF_RESOURCES)


def describe_dimse_status(status: int, meanings: Mapping[int, tuple[str, str]]) -> str:
    """Return a status with its meaning, from pynetdicom's table for the service class."""
    category, meaning = meanings.get(status, ("Unknown status", ""))
    return f"0x{status:04X} {meaning or category}"


def unopened(error: OSError) -> SendResult:
    """Return the outcome for a file of ours that cannot be read now."""
    return SendResult(Disposition.RETRY, f"the file cannot be opened: {error.strerror}", not_taken=True)
