"""What became of an object that was sent, whichever way it went."""

from dataclasses import dataclass, field
from enum import StrEnum

from pynetdicom.status import STORAGE_SERVICE_CLASS_STATUS

PROCESSING_FAILURE = 0x0110
DUPLICATE = 0x0111
CLASS_NOT_SUPPORTED = 0x0122
DUPLICATE_NOTE = 0xA770
NO_SUCH_INSTANCE = 0xA772
ALREADY_REJECTED = 0xA774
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
    """`detail` is short, and holds neither patient data nor a secret."""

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
        """The destination failed on this very object without saying why, so retries should be bounded."""
        return self.disposition is Disposition.RETRY and self.status in (PROCESSING_FAILURE, 0xC211)

    @property
    def is_unanswered(self) -> bool:
        """Whether it is to be tried again without the destination having given a status."""
        return self.disposition is Disposition.RETRY and self.status is None

    @property
    def class_refused(self) -> bool:
        """The destination may yet take the same content in another SOP class."""
        return self.status == CLASS_NOT_SUPPORTED or (self.status or 0) >> 8 == 0xA9

    @property
    def is_duplicate(self) -> bool:
        """The destination says that it has an object with this UID already."""
        return self.status == DUPLICATE


@dataclass(frozen=True)
class Timeouts:
    """In seconds."""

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
    """What a DIMSE status, or a STOW-RS failure reason, means for the object."""
    if status in _DCM4CHEE_REFUSALS:
        return SendResult(Disposition.REFUSED, f"0x{status:04X} {_DCM4CHEE_REFUSALS[status]}", status)
    if status in (0x0000, 0x0001, 0x0107, 0x0116) or status >> 12 == 0xB:
        result = Disposition.DELIVERED
    elif status in (PROCESSING_FAILURE, 0x0213, 0xC211) or status >> 8 == 0xA7:
        result = Disposition.RETRY
    else:
        result = Disposition.REFUSED
    category, meaning = STORAGE_SERVICE_CLASS_STATUS.get(status, ("Unknown status", ""))
    return SendResult(result, f"0x{status:04X} {meaning or category}", status, not_taken=status >> 8 == 0xA7)


def unopened(error: OSError) -> SendResult:
    """The outcome for a file of ours that cannot be read now."""
    return SendResult(Disposition.RETRY, f"the file cannot be opened: {error.strerror}", not_taken=True)
