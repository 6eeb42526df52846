"""One ADT message: its header, its patients and its acknowledgement."""

import hashlib
import re
import uuid
from collections.abc import Sequence
from datetime import tzinfo

import hl7

from reports.hl7 import escaped
from rop_worker.ledger import now
from rop_worker.pipeline.hl7_fields import first, parse, value
from rop_worker.pipeline.receive.adt.character_sets import decoded
from rop_worker.pipeline.receive.adt.fields import MOST_REPEATS, Fault, Rejected
from rop_worker.pipeline.receive.adt.patient import TRIGGERS, event_in
from rop_worker.pipeline.receive.adt.times import time_of_event
from rop_worker.records.feed.event import PatientEvent

_READ = ("EVN", "PID", "MRG", "NK1", "PV1", "OBX", "IN1")


class Message:
    """One message. Its header is read at once, as far as it can be, so that even a bad one is answered."""

    def __init__(self, content: bytes) -> None:
        self._content = content.removeprefix(b"\xef\xbb\xbf").lstrip()
        line = re.split(rb"[\r\n]", self._content[:4096], maxsplit=1)[0].decode("latin-1")
        self._is_hl7 = _is_msh(line)
        if not self._is_hl7:
            line = "MSH|^~\\&|"
        self._header = parse(line)[0]
        self.application = value(self._header, 3)
        self.trigger = value(self._header, 9, 2)

    def events(self, zone: tzinfo | None) -> list[PatientEvent]:
        """Return an event for each patient, or none if this trigger changes no record. Raises Rejected."""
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
        patients = _by_patient(segments)
        if not 0 < len(patients) <= MOST_REPEATS:
            raise Rejected(Fault.SEQUENCE, f"the message must have 1 to {MOST_REPEATS} PID segments")
        return [event_in(each, self.trigger, at, self._digest(each, recorded)) for each in patients]

    def acknowledgement(self, rejected: Rejected | None = None) -> bytes:
        """Return the ACK message that answers this one, in original mode."""
        header = [
            "MSH",
            "^~\\&",
            self._quoted(5) or "ROP",  # The sender and the receiver change places.
            self._quoted(6),
            self._quoted(3),
            self._quoted(4),
            f"{now():%Y%m%d%H%M%S%z}",
            "",
            f"ACK^{escaped(self.trigger[:3])}^ACK",
            uuid.uuid4().hex[:20],
            self._quoted(11) or "P",
            self._quoted(12) or "2.5.1",
        ]
        control_id = self._quoted(10)
        if rejected:
            code, error = rejected.fault.value
            cause = escaped(str(rejected))
            error_segment = ["ERR", "", "", f"{error}^HL70357", "E", "", "", "", cause]
            segments = [header, ["MSA", code, control_id, cause], error_segment]
        else:
            segments = [header, ["MSA", "AA", control_id]]
        return "".join("|".join(segment) + "\r" for segment in segments).encode("latin-1", "replace")

    def _quoted(self, field: int) -> str:
        """Return a field of the header, written with our own delimiters."""
        components = [escaped(value(self._header, field, component)) for component in (1, 2, 3)]
        return "^".join(components).rstrip("^")

    def _segments(self) -> Sequence[hl7.Segment]:
        """Return the segments that are read.

        The text is decoded first, since a byte of a Chinese character may equal a delimiter.
        """
        escape = re.escape(self._content[6:7])
        beyond_ascii = escape + rb"X((?:[89A-Fa-f][0-9A-Fa-f])+)" + escape  # python-hl7 takes each byte for a letter.
        content = re.sub(beyond_ascii, lambda match: bytes.fromhex(match[1].decode()), self._content)
        text = decoded(content, value(self._header, 18))
        header, *lines = re.split(r"[\r\n]+", text)
        if any(line.startswith("MSH") for line in lines):
            raise Rejected(Fault.SEQUENCE, "the block holds more than one message")
        return list(parse("\r".join([header, *(line for line in lines if line[:3] in _READ)])))

    def _digest(self, segments: Sequence[hl7.Segment], recorded: str) -> str:
        """Return a hash by which a repeated message is known. Records keep it, so what it covers must not change."""
        covered = [str(segment) for segment in segments if str(segment[0]) != "IN1"]
        said = "\r".join([self.application, value(self._header, 10), self.trigger, recorded, *covered])
        return hashlib.sha256(said.encode()).hexdigest()[:16]


def _is_msh(line: str) -> bool:
    """Whether a line begins with MSH, a field separator and encoding characters that all differ."""
    start = re.match(r"MSH([^\w\s])([^\w\s]{4,5}?)\1", line)
    if start is None:
        return False
    delimiters = start[1] + start[2]
    return len(set(delimiters)) == len(delimiters)


def _by_patient(segments: Sequence[hl7.Segment]) -> list[list[hl7.Segment]]:
    """Return each PID segment together with those that follow it."""
    patients: list[list[hl7.Segment]] = []
    for segment in segments:
        if str(segment[0]) == "PID":
            patients.append([])
        if patients:
            patients[-1].append(segment)
    return patients
