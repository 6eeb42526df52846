"""What can go wrong. No message holds patient data, so each may be logged or printed in a report."""


class DicomError(Exception):
    """Base of the errors that reading an object raises."""


class UndecodableError(DicomError):
    """The object's pixels cannot be turned into a picture."""


class UnreadableError(UndecodableError):
    """The bytes are not a DICOM object, so neither header nor pixels can be read."""


class DamagedError(UndecodableError):
    """The picture decodes only in part: it is cut short, or partly filled in."""


class OverLimitError(DicomError):
    """The object is larger than a stated limit."""


class ListenError(Exception):
    """The listener cannot start."""


class ArchiveError(Exception):
    """An archive cannot be queried, or has not sent what it was asked for."""


class ProtocolError(ConnectionError):
    """A peer has sent what DICOM does not allow here. The message quotes none of it."""


class OutOfResourcesError(Exception):
    """Raised by a store handler to answer 0xA700: the sender should try again later."""


class CannotUnderstandError(Exception):
    """Raised by a store handler to answer 0xC000: sending the same object again will not help."""
