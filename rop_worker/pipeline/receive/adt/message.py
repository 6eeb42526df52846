"""One ADT message: its header, its patients and its acknowledgement."""

import hashlib
import re
import uuid
from collections.abc import Sequence
from datetime import tzinfo

import hl7

from reports.hl7 import escaped
from rop_worker.ledger import now
from rop_worker.pipeline.receive.adt.character_sets import decoded
from rop_worker.pipeline.receive.adt.fields import MOST_REPEATS, Fault, Rejected, first, value
from rop_worker.pipeline.receive.adt.patient import TRIGGERS, event_in
from rop_worker.pipeline.receive.adt.times import time_of_event
from rop_worker.records.feed.event import PatientEvent

_READ = ("EVN", "PID", "MRG", "NK1", "PV1", "OBX", "IN1")


class Message:
    """One message. Its header is read at once, as far as it can be, so that even a bad one is answered."""

    def __init__(self, content: bytes) -> None:
        self._content = content.removeprefix(b"\xef\xbb\xbf").lstrip()
        line = re.split(rb"[\r\n]", self._content[:4096], maxsplit=1)[0].decode("latin-1")
        delimiters = re.match(r"MSH([^\w\s])([^\w\s]{4,5}?)\1", line)
        self._is_hl7 = bool(delimiters and len(set(delimiters[0][3:-1])) == len(delimiters[0][3:-1]))
        self._header = _parse(line if self._is_hl7 else "MSH|^~\\&|")[0]
        self.application = value(self._header, 3)
        self.trigger = value(self._header, 9, 2)

    def events(self, zone: tzinfo | None) -> list[PatientEvent]:
        """One for each patient, or none if this kind of event changes no record. Raises Rejected."""
        if not self._is_hl7:
            raise Rejected(Fault.SEQUENCE, "the message does not begin with an MSH segment and its delimiters")
        if value(self._header, 9) != "ADT":
            raise Rejected(Fault.UNSUPPORTED, "this port takes only ADT messages (MSH-9)")
        if not value(self._header, 10):
            raise Rejected(Fault.MISSING, "MSH-10, the control ID, is empty")
        if value(self._header, 11).upper() != "P":
            raise Rejected(Fault.NOT_PRODUCTION, "MSH-11 is not P, and only a production message may change a record")
        segments = self._segments()
        event = first(segments, "EVN")
        self.trigger = self.trigger or value(event, 1)
        if not self.trigger:
            raise Rejected(Fault.MISSING, "MSH-9 names no trigger event")
        if self.trigger not in TRIGGERS:
            return []
        recorded = value(event, 2)
        at = time_of_event(recorded, value(self._header, 7), zone)
        starts = [index for index, segment in enumerate(segments) if str(segment[0]) == "PID"]
        if not 0 < len(starts) <= MOST_REPEATS:
            raise Rejected(Fault.SEQUENCE, f"the message must have 1 to {MOST_REPEATS} PID segments")
        groups = [segments[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]
        return [event_in(group, self.trigger, at, self._digest(group, recorded)) for group in groups]

    def acknowledgement(self, rejected: Rejected | None = None) -> bytes:
        """The answer, in original mode."""

        def field(number: int) -> str:
            return "^".join(escaped(value(self._header, number, part)) for part in (1, 2, 3)).rstrip("^")

        parties = field(5) or "ROP", field(6), field(3), field(4)
        kind = f"ACK^{escaped(self.trigger[:3])}^ACK"
        header = [*parties, f"{now():%Y%m%d%H%M%S%z}", "", kind, uuid.uuid4().hex[:20], field(11) or "P"]
        segments = [["MSH", "^~\\&", *header, field(12) or "2.5.1"], ["MSA", "AA", field(10)]]
        if rejected:
            code, error = rejected.fault.value
            segments[1] = ["MSA", code, field(10), escaped(str(rejected))]
            segments.append(["ERR", "", "", f"{error}^HL70357", "E", "", "", "", escaped(str(rejected))])
        return "".join("|".join(segment) + "\r" for segment in segments).encode("latin-1", "replace")

    def _segments(self) -> Sequence[hl7.Segment]:
        """Those that are read. Text is decoded first, since a byte of a Chinese character may equal a delimiter."""
        escape = re.escape(self._content[6:7])
        beyond_ascii = escape + rb"X((?:[89A-Fa-f][0-9A-Fa-f])+)" + escape  # python-hl7 takes each byte for a letter.
        content = re.sub(beyond_ascii, lambda match: bytes.fromhex(match[1].decode()), self._content)
        text = decoded(content, value(self._header, 18))
        header, *lines = re.split(r"[\r\n]+", text)
        if any(line.startswith("MSH") for line in lines):
            raise Rejected(Fault.SEQUENCE, "the block holds more than one message")
        return list(_parse("\r".join([header, *(line for line in lines if line[:3] in _READ)])))

    def _digest(self, segments: Sequence[hl7.Segment], recorded: str) -> str:
        """What tells a repeat. Records keep it, so the segments that it covers must stay the same."""
        covered = [str(segment) for segment in segments if str(segment[0]) != "IN1"]
        said = "\r".join([self.application, value(self._header, 10), self.trigger, recorded, *covered])
        return hashlib.sha256(said.encode()).hexdigest()[:16]


def _parse(text: str) -> hl7.Message:
    """Without the formatting escapes, which python-hl7 repeats as many times as they say."""
    escape = re.escape(text[6])
    return hl7.parse(re.sub(rf"{escape}\.(br|sp|fi|nf|in|ti|sk|ce)[^{escape}\r]*{escape}", " ", text))
