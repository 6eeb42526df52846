"""What an ADT message's fields say, and the rejection of a message whose fields are faulty."""

import re
from collections.abc import Sequence
from enum import Enum

import hl7

from rop_worker.pipeline.hl7_fields import value
from rop_worker.records.patients.identity import LONGEST_IDENTIFIER

NULL = '""'  # Erases a value, where an empty field leaves it.
MOST_REPEATS = 50  # Of patients in a message, and of a field.


class Fault(Enum):
    """An acknowledgement code, and an error of table 0357. AE says that sending the same again cannot help."""

    SEQUENCE = "AE", "100^Segment sequence error"
    MISSING = "AE", "101^Required field missing"
    DATA = "AE", "102^Data type error"
    CONFLICT = "AE", "205^Duplicate key identifier"
    NOT_PRODUCTION = "AE", "202^Unsupported processing id"  # A sender that retries AR would block its own queue.
    UNSUPPORTED = "AR", "200^Unsupported message type"
    NOT_TAKEN = "AR", "207^Application internal error"


class Rejected(Exception):
    """The message is not taken. The text names the cause."""

    def __init__(self, fault: Fault, cause: str) -> None:
        super().__init__(cause)
        self.fault = fault


def said(written: str) -> str | None:
    """Return what a field says: None if it is empty, and the empty text if it is HL7's null, which erases a value."""
    if written == NULL:
        return ""
    return written or None


def joined(
    segment: hl7.Segment | None, field: int, components: Sequence[int], separator: str, repeat: int = 1
) -> str | None:
    """Return several components as one text, or None if all are empty."""
    parts = [value(segment, field, component, repeat) for component in components]
    if not any(parts):
        return None
    plain = [re.sub(r"[\^=\\]", " ", said(part) or "") for part in parts]  # Each divides a name in DICOM.
    return separator.join(plain).rstrip(separator)[:LONGEST_IDENTIFIER]
