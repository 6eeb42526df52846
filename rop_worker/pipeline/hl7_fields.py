"""Reading the segments and fields of an HL7 v2 message, be it an ADT message or an acknowledgement."""

import re
from collections.abc import Sequence

import hl7


def parse(text: str) -> hl7.Message:
    """Parse a message, without the formatting escapes, which python-hl7 would repeat as many times as they say."""
    escape = re.escape(text[6])  # The third of MSH-2's encoding characters.
    return hl7.parse(re.sub(rf"{escape}\.(br|sp|fi|nf|in|ti|sk|ce)[^{escape}\r]*{escape}", " ", text))


def named(segments: Sequence[hl7.Segment], name: str) -> list[hl7.Segment]:
    """Return the segments of one kind, such as OBX."""
    return [segment for segment in segments if str(segment[0]) == name]


def first(segments: Sequence[hl7.Segment], name: str) -> hl7.Segment | None:
    """Return the first segment of one kind, if there is one."""
    return next(iter(named(segments, name)), None)


def value(segment: hl7.Segment | None, field: int, component: int = 1, repeat: int = 1, subcomponent: int = 1) -> str:
    """Return one value, unescaped and on one line. It is empty if it is absent."""
    if segment is None:
        return ""
    try:
        written = segment.extract_field(1, field, repeat, component, subcomponent)
    except (LookupError, ValueError):
        return ""
    return re.sub(r"[\x00-\x1f\x7f]", " ", written).strip()


def repeats(segment: hl7.Segment | None, field: int) -> range:
    """Return the numbers of a field's repeats, from 1."""
    if segment is None or field >= len(segment):
        return range(0)
    return range(1, len(segment[field]) + 1)
