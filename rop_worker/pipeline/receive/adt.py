"""Reading an HL7 v2 ADT message, and writing its acknowledgement. No rejection quotes the message."""

import hashlib
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta, tzinfo
from enum import Enum

import hl7

from reports.hl7 import escaped
from rop_clinical import Age
from rop_clinical.record import Admitted, Details, Discharged, Guardian, Place
from rop_worker.ledger import now
from rop_worker.records.birth.values import GESTATION_CODES, WEIGHT_CODES, gestation_of, read_gestation, read_weight
from rop_worker.records.guardians import LONGEST_VALUE, is_phone_number, language_code
from rop_worker.records.identity import LONGEST_IDENTIFIER
from rop_worker.records.patient_feed import Identifier, PatientEvent

_ARRIVALS = ("A01", "A02", "A06", "A12", "A13")  # After each, the patient is in hospital.
_DEPARTURES = ("A03", "A07")
_MERGES = ("A18", "A34", "A36", "A40", "A46", "A47")
_UPDATES = ("A04", "A05", "A08", "A11", "A28", "A31")
_READ = ("EVN", "PID", "MRG", "NK1", "PV1", "OBX")
_RECORD_NUMBERS = ("", "MR", "MRN", "MRT", "PI", "PT")  # Of table 0203.
_EXPIRED = ("20", "40", "41", "42")  # Discharge dispositions, of table 0112.
_SENT_HOME = ("01", "06", "07", "08", "HOME")
_SENT_TO_A_HOSPITAL = ("02", "05", "43", "62", "63", "66")
# Relationships, of table 0063 or in words. Of those that are sent, the one that comes first here counts.
_GUARDIANS = ("GRD", "GUARDIAN", "CGV", "MTH", "MOTHER", "FTH", "FATHER", "PAR", "PARENT", "")
_CHARACTER_SETS = {
    **{f"8859/{part}": f"iso8859-{part}" for part in (*range(1, 10), 15)},
    **dict.fromkeys(("UNICODE UTF-8", "UNICODE", "UTF-8"), "utf-8"),
    "GB 18030-2000": "gb18030",
    "KS X 1001": "euc-kr",
    "BIG-5": "big5",
}
_NULL = '""'  # Erases a value, where an empty field leaves it.
_MOST_REPEATS = 50  # Of patients in a message, and of a patient's identifiers.
_CLOCK_ERROR = timedelta(days=1)  # A time further ahead would make every later message seem late.


class Fault(Enum):
    """An acknowledgement code, and an error of table 0357. AE says that sending the same again cannot help."""

    SEQUENCE = "AE", "100^Segment sequence error"
    MISSING = "AE", "101^Required field missing"
    DATA = "AE", "102^Data type error"
    CONFLICT = "AE", "205^Duplicate key identifier"
    UNSUPPORTED = "AR", "200^Unsupported message type"
    NOT_TAKEN = "AR", "207^Application internal error"


class Rejected(Exception):
    """The message is not taken. The text names the cause."""

    def __init__(self, fault: Fault, cause: str) -> None:
        super().__init__(cause)
        self.fault = fault


class Message:
    """One message. Its header is read at once, as far as it can be, so that even a bad one is answered."""

    def __init__(self, content: bytes) -> None:
        self._content = content.removeprefix(b"\xef\xbb\xbf").lstrip()
        first = re.split(rb"[\r\n]", self._content[:4096], maxsplit=1)[0].decode("latin-1")
        delimiters = re.match(r"MSH([^\w\s])([^\w\s]{4,5}?)\1", first)
        self._is_hl7 = bool(delimiters and len(set(delimiters[0][3:-1])) == len(delimiters[0][3:-1]))
        self._header = _parse(first if self._is_hl7 else "MSH|^~\\&|")[0]
        self.application = _value(self._header, 3)
        self.trigger = _value(self._header, 9, 2)

    def events(self, zone: tzinfo | None) -> list[PatientEvent]:
        """One for each patient, or none if this kind of event changes no record. Raises Rejected."""
        if not self._is_hl7:
            raise Rejected(Fault.SEQUENCE, "the message does not begin with an MSH segment and its delimiters")
        if _value(self._header, 9) != "ADT":
            raise Rejected(Fault.UNSUPPORTED, "this port takes only ADT messages (MSH-9)")
        if not _value(self._header, 10):
            raise Rejected(Fault.MISSING, "MSH-10, the control ID, is empty")
        segments = self._segments()
        event = _first(segments, "EVN")
        self.trigger = self.trigger or _value(event, 1)
        if not self.trigger:
            raise Rejected(Fault.MISSING, "MSH-9 names no trigger event")
        if self.trigger not in (*_ARRIVALS, *_DEPARTURES, *_MERGES, *_UPDATES):
            return []
        at = _instant(_value(event, 2), "EVN-2", zone) or _instant(_value(self._header, 7), "MSH-7", zone) or now()
        starts = [index for index, segment in enumerate(segments) if _name(segment) == "PID"]
        if not 0 < len(starts) <= _MOST_REPEATS:
            raise Rejected(Fault.SEQUENCE, f"the message must have 1 to {_MOST_REPEATS} PID segments")
        groups = [segments[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]
        return [self._event(group, _value(event, 2), min(at, now() + _CLOCK_ERROR)) for group in groups]

    def acknowledgement(self, rejected: Rejected | None = None) -> bytes:
        """The answer, in original mode."""

        def field(number: int) -> str:
            return "^".join(escaped(_value(self._header, number, part)) for part in (1, 2, 3)).rstrip("^")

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
        declared = _value(self._header, 18).upper()
        if declared not in ("", "ASCII", *_CHARACTER_SETS):
            raise Rejected(Fault.DATA, "MSH-18 names a character set that is not supported; use UNICODE UTF-8")
        try:
            text = content.decode(_CHARACTER_SETS.get(declared, "utf-8"))
        except UnicodeDecodeError:
            if declared in _CHARACTER_SETS:
                raise Rejected(Fault.DATA, "the text is not in the character set that MSH-18 names") from None
            text = content.decode("cp1252", "replace")
        header, *lines = re.split(r"[\r\n]+", text)
        if any(line.startswith("MSH") for line in lines):
            raise Rejected(Fault.SEQUENCE, "the block holds more than one message")
        return list(_parse("\r".join([header, *(line for line in lines if line[:3] in _READ)])))

    def _event(self, segments: Sequence[hl7.Segment], recorded: str, at: datetime) -> PatientEvent:
        patient, visit = segments[0], _first(segments, "PV1")
        identifiers = (*_identifiers(patient, 3), *_identifiers(patient, 2))
        former = tuple(_identifiers(_first(segments, "MRG"), 1)) if self.trigger in _MERGES else ()
        if not identifiers:
            raise Rejected(Fault.MISSING, "PID-3 holds no patient ID")
        if self.trigger in _MERGES and not former:
            raise Rejected(Fault.MISSING, "MRG-1 holds no patient ID")
        observations = [segment for segment in segments if _name(segment) == "OBX"]
        sex = _said(_value(patient, 8).upper())
        said = "\r".join([self.application, _value(self._header, 10), self.trigger, recorded, *map(str, segments)])
        gestation = _gestation(observations)
        details = Details(
            name=_joined(patient, 5, (1, 2, 3), "^"),
            sex=sex if sex in ("M", "F", "O", "") else None,
            born=_born(patient),
            gestation_days=gestation.days if gestation else None,
            weight_grams=_weight(observations),
        )
        return PatientEvent(
            digest=hashlib.sha256(said.encode()).hexdigest()[:16],
            at=at,
            identifiers=identifiers,
            former=former,
            details=details,
            born_by=details.born or _end_of_birth_year(patient),
            move=self._move(visit),
            guardian=_guardian(patient, [segment for segment in segments if _name(segment) == "NK1"]),
            has_died=self._has_died(patient, visit),
            died_on=_died_on(patient, details.born),
        )

    def _move(self, visit: hl7.Segment | None) -> Admitted | Discharged | None:
        if self.trigger in _ARRIVALS:
            return Admitted(_joined(visit, 3, (1, 2, 3), " "))
        if self.trigger not in _DEPARTURES:
            return None
        disposition = _value(visit, 36).upper().zfill(2)
        if disposition in _SENT_TO_A_HOSPITAL:
            return Discharged(Place.OTHER_HOSPITAL, _joined(visit, 37, (1,), " ") or "")
        return Discharged(Place.HOME if disposition in _SENT_HOME else None)

    def _has_died(self, patient: hl7.Segment, visit: hl7.Segment | None) -> bool | None:
        """Any sign that the patient lives outweighs the others, since a death ends screening."""
        indicator, day = _value(patient, 30).upper(), _value(patient, 29)
        if indicator in ("N", _NULL) or (day == _NULL and indicator != "Y"):
            return False
        if indicator == "Y" or (self.trigger == "A03" and _value(visit, 36) in _EXPIRED):
            return True
        if not indicator and re.match(r"20\d{6}", day):  # Not the 19000101 or 99991231 that stands for none.
            return True
        return False if self.trigger == "A13" else None


def _parse(text: str) -> hl7.Message:
    """Without the formatting escapes, which python-hl7 repeats as many times as they say."""
    escape = re.escape(text[6])
    return hl7.parse(re.sub(rf"{escape}\.(br|sp|fi|nf|in|ti|sk|ce)[^{escape}\r]*{escape}", " ", text))


def _name(segment: hl7.Segment) -> str:
    return str(segment[0])


def _first(segments: Sequence[hl7.Segment], name: str) -> hl7.Segment | None:
    return next((segment for segment in segments if _name(segment) == name), None)


def _value(segment: hl7.Segment | None, field: int, component: int = 1, repeat: int = 1, part: int = 1) -> str:
    """One value, unescaped and on one line. Empty if it is absent."""
    if segment is None:
        return ""
    try:
        value = segment.extract_field(1, field, repeat, component, part)
    except (IndexError, ValueError):
        return ""
    return re.sub(r"[\x00-\x1f\x7f]", " ", value).strip()


def _said(value: str) -> str | None:
    return "" if value == _NULL else value or None


def _joined(segment: hl7.Segment | None, field: int, components: Sequence[int], separator: str) -> str | None:
    parts = [_value(segment, field, component) for component in components]
    if not any(parts):
        return None
    plain = [re.sub(r"[\^=\\]", " ", _said(part) or "") for part in parts]  # Each divides a name in DICOM.
    return separator.join(plain).rstrip(separator)[:LONGEST_IDENTIFIER]


def _identifiers(segment: hl7.Segment | None, field: int) -> Iterator[Identifier]:
    repeats = len(segment[field]) if segment is not None and field < len(segment) else 0
    if repeats > _MOST_REPEATS:
        raise Rejected(Fault.DATA, f"a patient has over {_MOST_REPEATS} identifiers")
    for repeat in range(1, repeats + 1):
        patient_id = _said(_value(segment, field, 1, repeat))
        issuer = _said(_value(segment, field, 4, repeat) or _value(segment, field, 4, repeat, 2)) or ""
        if max(len(patient_id or ""), len(issuer)) > LONGEST_IDENTIFIER:
            raise Rejected(Fault.DATA, f"a patient ID or its authority has over {LONGEST_IDENTIFIER} characters")
        if patient_id:
            yield Identifier(patient_id, issuer, _value(segment, field, 5, repeat).upper() in _RECORD_NUMBERS)


def _guardian(patient: hl7.Segment, next_of_kin: Sequence[hl7.Segment]) -> Guardian:
    """A guardian or a parent from NK1. The patient's own phone and language stand in for any that it lacks."""
    carers = [segment for segment in next_of_kin if _value(segment, 3).upper() in _GUARDIANS]
    carer = min(carers, key=lambda segment: _GUARDIANS.index(_value(segment, 3).upper()), default=None)
    name = _joined(carer, 2, (2, 1), " ")
    language = _said(_value(carer, 20) or _value(patient, 15))
    return Guardian(
        name=name and name.strip()[:LONGEST_VALUE],
        phone=_phone(carer, 5) or _phone(patient, 13),
        language=language and language_code(language[:LONGEST_VALUE]),
    )


def _phone(segment: hl7.Segment | None, field: int) -> str | None:
    """The first phone number among a field's repeats, whether it is sent whole or as country, area and number."""
    repeats = len(segment[field]) if segment is not None and field < len(segment) else 0
    for repeat in range(1, min(repeats, _MOST_REPEATS) + 1):
        country, area, local = (_value(segment, field, component, repeat) for component in (5, 6, 7))
        in_parts = " ".join(filter(None, (country and f"+{country.lstrip('+')}", area, local)))
        for number in (_value(segment, field, 1, repeat), _value(segment, field, 12, repeat), in_parts):
            if is_phone_number(number) and "@" not in number:
                return number[:LONGEST_VALUE]
    return "" if _value(segment, field) == _NULL else None


def _instant(written: str, where: str, zone: tzinfo | None) -> datetime | None:
    if not _said(written):
        return None
    parts = re.fullmatch(r"(\d{8})(\d{0,6}(?:\.\d{1,6})?)([+-]\d{4})?", written)
    if parts:
        with suppress(ValueError, OverflowError):
            at = datetime.fromisoformat(f"{parts[1]}T{parts[2] or '00'}{parts[3] or ''}")
            return at.replace(tzinfo=at.tzinfo or zone).astimezone()
    raise Rejected(Fault.DATA, f"{where} is not a time, as YYYYMMDDHHMMSS")


def _born(patient: hl7.Segment) -> date | None:
    """None also for a year alone, which is all that some adults have."""
    written = _said(_value(patient, 7))
    if not written or re.fullmatch(r"\d{4}(\d\d)?", written):
        return None
    with suppress(ValueError):
        born = date.fromisoformat(written[:8])
        if born <= date.today() + _CLOCK_ERROR:
            return born
    raise Rejected(Fault.DATA, "PID-7 is not a past date, as YYYYMMDD")


def _end_of_birth_year(patient: hl7.Segment) -> date | None:
    with suppress(ValueError):
        return date(int(_value(patient, 7)[:4]), 12, 31)
    return None


def _died_on(patient: hl7.Segment, born: date | None) -> date | None:
    """PID-29, if it is a day on which the patient can have died."""
    with suppress(ValueError):
        day = date.fromisoformat(_value(patient, 29)[:8])
        if born and born <= day <= date.today() + _CLOCK_ERROR:
            return day
    return None


def _measured(observations: Sequence[hl7.Segment], codes: Sequence[str]) -> tuple[str, str]:
    """The value and unit of the last such observation that stands."""
    for each in reversed(observations):
        if (_value(each, 3) in codes or _value(each, 3, 4) in codes) and _value(each, 11) not in ("D", "W", "X"):
            return _value(each, 5), _value(each, 6).lower()
    return "", ""


def _gestation(observations: Sequence[hl7.Segment]) -> Age | None:
    """One that is implausible is left out: the rest of the message still holds."""
    value, unit = _measured(observations, GESTATION_CODES)
    with suppress(ValueError, OverflowError):
        if unit in ("d", "day", "days"):
            return gestation_of(round(float(value)))
        if re.fullmatch(r"\d\d\.\d+", value):  # With a unit of weeks, a decimal is a fraction.
            return gestation_of(round(float(value) * 7)) if unit.startswith("w") else None
        return read_gestation(value)
    return None


def _weight(observations: Sequence[hl7.Segment]) -> int | None:
    value, unit = _measured(observations, WEIGHT_CODES)
    with suppress(ValueError):
        return read_weight(value[:20] + unit, None)
    return None
