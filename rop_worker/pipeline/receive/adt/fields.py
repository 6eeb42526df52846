"""The values in a segment's fields, and the rejection of a message whose fields are faulty."""

import re
from collections.abc import Sequence
from enum import Enum

import hl7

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


def named(segments: Sequence[hl7.Segment], name: str) -> list[hl7.Segment]:
    """The segments of one kind."""
    return [segment for segment in segments if str(segment[0]) == name]


def first(segments: Sequence[hl7.Segment], name: str) -> hl7.Segment | None:
    """The first segment of one kind."""
    return next(iter(named(segments, name)), None)


def value(segment: hl7.Segment | None, field: int, component: int = 1, repeat: int = 1, part: int = 1) -> str:
    """One value, unescaped and on one line. Empty if it is absent."""
    if segment is None:
        return ""
    try:
        written = segment.extract_field(1, field, repeat, component, part)
    except (IndexError, ValueError):
        return ""
    return re.sub(r"[\x00-\x1f\x7f]", " ", written).strip()


def repeats(segment: hl7.Segment | None, field: int) -> range:
    """The numbers of a field's repeats, from 1."""
    if segment is None or field >= len(segment):
        return range(0)
    return range(1, len(segment[field]) + 1)


def said(written: str) -> str | None:
    """None for a field that is empty, and the empty text for one that erases a value."""
    return "" if written == NULL else written or None


def joined(
    segment: hl7.Segment | None, field: int, components: Sequence[int], separator: str, repeat: int = 1
) -> str | None:
    """Several components as one text. None if all are empty."""
    parts = [value(segment, field, component, repeat) for component in components]
    if not any(parts):
        return None
    plain = [re.sub(r"[\^=\\]", " ", said(part) or "") for part in parts]  # Each divides a name in DICOM.
    return separator.join(plain).rstrip(separator)[:LONGEST_IDENTIFIER]
