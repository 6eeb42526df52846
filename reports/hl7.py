"""The report as an HL7 v2.5.1 ORU^R01 message, laid out as IHE Results Distribution has it."""

import hashlib
from base64 import b64encode
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime

from pydicom.sr.coding import Code

from reports import observations, wording
from reports.dicom import codes
from reports.document import ReportDocument, Status, Study
from reports.identity import PRODUCT
from reports.observations import Interpretation, Observation
from rop_clinical import Laterality, eye_name

_APPLICATION = PRODUCT.upper()
_STUDY = Code("113014", "DCM", "DICOM Study")
_PDF = Code("PDF", codes.SCHEME, "Report as PDF")
_ERASED = '""'
_NOT_SIGNED = "NOT SIGNED. This replaces a signed result, and is preliminary until an ophthalmologist signs it."
_ESCAPES = str.maketrans({"|": "\\F\\", "^": "\\S\\", "&": "\\T\\", "~": "\\R\\", "\\": "\\E\\"})
_CORRECTED = "C"

Fields = dict[int, str]  # By their number in the segment, and already escaped.


@dataclass(frozen=True)
class Receiver:
    """What differs from one receiving system to the next."""

    application: str = ""
    facility: str = ""
    sending_facility: str = ""  # In place of the site's name.
    issuer: str = ""  # For a patient ID whose images name none.
    unsigned: str = "P"  # The status of a preliminary report: P, or IHE's R.
    pdf_type: str = "AP^PDF"


def escaped(text: str) -> str:
    """Escape text as one component of a field. Unlike python-hl7's escape, this leaves other scripts as they are."""
    return wording.one_line(text).translate(_ESCAPES)


def control_id(document: ReportDocument) -> str:
    """Return the message control ID (MSH-10), which is the same at every try."""
    return hashlib.sha256(f"{document.id} {document.revision}".encode()).hexdigest()[:20]


def oru(
    document: ReportDocument,
    result_id: str,
    receiver: Receiver,
    pdf: bytes | None = None,
    *,
    follows_final: bool = False,
) -> bytes:
    """Return the message, in ASCII or else UTF-8. `result_id` is the same for all revisions that replace one another.

    `follows_final` says that the receiver may have a final result, which HL7 lets only a correction change.
    """
    status = _result_status(document, receiver, follows_final=follows_final)
    order = _order(document, result_id, status)
    segments = [
        _segment("PID", _patient(document, receiver)),
        _segment("PV1", {1: "1", 2: "U"}),  # The patient class is unknown.
        _segment("ORC", {1: "RE", 2: order[2], 3: order[3]}),  # Results follow, under the OBR's order numbers.
        _segment("OBR", order),
    ]
    if status == _CORRECTED and document.signed is None:
        segments.append(_segment("NTE", {1: "1", 3: _NOT_SIGNED}))
    segments.append(_segment("TQ1", {1: "1", 9: f"{_priority(document)}^HL70485"}))

    # OBR-25 has no W, and an OBX's X would mean only that no result could be had.
    observation_status = "W" if document.withdrawn else status
    common = {11: observation_status, 14: _time(observations.examined(document))}
    for number, fields in enumerate(_results(document, receiver, pdf), start=1):
        segments.append(_segment("OBX", {1: str(number)} | fields | common))

    header = _header(document, receiver)
    if not all(text.isascii() for text in (*header.values(), *segments)):
        header[18] = "UNICODE UTF-8"
    segments.insert(0, _segment("MSH", header))
    return "".join(f"{segment}\r" for segment in segments).encode()


def _result_status(document: ReportDocument, receiver: Receiver, *, follows_final: bool) -> str:
    """Return the result status (OBR-25)."""
    if document.status is Status.WITHDRAWN:
        return "X"
    if document.status is Status.CORRECTED or follows_final:
        return _CORRECTED
    if document.status is Status.FINAL:
        return "F"
    return receiver.unsigned


def _priority(document: ReportDocument) -> str:
    """Return the priority (TQ1-9). An old study is routine, whatever it shows."""
    flag = observations.overall_flag(document)
    if flag is Interpretation.CRITICAL:
        return "S^Stat"
    if flag is Interpretation.ABNORMAL and not document.historical:
        return "A^ASAP"
    return "R^Routine"


def _header(document: ReportDocument, receiver: Receiver) -> Fields:
    """Return the fields of MSH."""
    return {
        2: "^~\\&",
        3: _APPLICATION,
        4: _designator(receiver.sending_facility) or escaped(document.site_name),
        5: _designator(receiver.application),
        6: _designator(receiver.facility),
        7: _time(document.created),
        9: "ORU^R01^ORU_R01",
        10: control_id(document),
        11: "P",  # Production.
        12: "2.5.1",
    }


def _patient(document: ReportDocument, receiver: Receiver) -> Fields:
    """Return the fields of PID."""
    subject = document.subject
    issuer = escaped(subject.issuer or receiver.issuer)
    names = [_name(script) for script in subject.name.split("=")]
    return {
        1: "1",
        3: f"{escaped(subject.id)}^^^{issuer}^MR",
        5: "~".join(name for name in names if name) or "^^^^^^U",  # U is the type of a name that is unspecified.
        7: _time(document.born),
        8: escaped(subject.sex),
    }


def _order(document: ReportDocument, result_id: str, status: str) -> Fields:
    """Return the fields of OBR."""
    study = document.study or Study()
    first_referrer, _, _ = document.subject.referrer.partition("\\")
    in_first_script, _, _ = first_referrer.partition("=")
    referrer = _name(in_first_script)

    reported_at = document.created
    reader = ""
    other_readers = ""
    if document.signed:
        reader = f"&{escaped(document.signed.reader)}"  # A full name cannot be split safely.
        other_readers = "~".join(f"&{escaped(opinion.reader)}" for opinion in document.opinions)
        if document.status is Status.FINAL:
            reported_at = document.signed.signed_at
    if status == _CORRECTED:  # An empty field would leave the last signers standing.
        reader = reader or _ERASED
        other_readers = other_readers or _ERASED

    return {
        1: "1",
        2: escaped(study.placer_order),
        3: escaped(study.filler_order) or f"{result_id}^{_APPLICATION}",
        4: _coded(observations.SCREENING),
        7: _time(observations.examined(document)),
        16: referrer and f"^{referrer}",
        18: escaped(study.accession),
        20: result_id,
        22: _time(reported_at),
        24: "OTH",  # The diagnostic service section is "other".
        25: status,
        32: reader,
        33: other_readers,
    }


def _results(document: ReportDocument, receiver: Receiver, pdf: bytes | None) -> Iterator[Fields]:
    """Yield the fields of each OBX: 2 is the value's type, 3 what was observed, 4 the eye, 5 the value, 8 its flag."""
    if document.study and document.study.uid:
        yield {2: "ST", 3: _coded(_STUDY), 5: escaped(document.study.uid)}
    for observation in observations.of_patient(document):
        yield _result(observation) | {3: _coded(observation.name)}
    for side in Laterality:
        for observation in observations.of_eye(document, side):
            yield _result(observation) | {3: _coded(_of_eye(observation.name, side)), 4: side.value}
    text = "~".join(map(escaped, observations.narrative(document)))
    yield {2: "TX", 3: _coded(observations.REPORT), 5: text, 8: observations.overall_flag(document) or ""}
    if pdf is not None:
        yield {2: "ED", 3: _coded(_PDF), 5: f"^{receiver.pdf_type}^Base64^{b64encode(pdf).decode()}"}


def _result(observation: Observation) -> Fields:
    if isinstance(observation.value, Code):
        # Version 2.5.1 has no CWE for OBX-2, so the words for a person are a CE's alternate text.
        value = f"{_coded(observation.value)}^^{escaped(observation.words)}"
    else:
        value = _time(observation.value)
    value_type = "DT" if observation.name is codes.NEXT_EXAM else "CE"
    return {2: value_type, 5: value or _ERASED, 8: observation.flag or ""}


def _of_eye(name: Code, side: Laterality) -> Code:
    """Return a code for this eye alone, since many receivers keep one value for each OBX-3, whatever its sub-ID."""
    value = name.value if name.scheme_designator == codes.SCHEME else name.meaning.upper()
    return Code(f"{value}-{side.value}", codes.SCHEME, f"{eye_name(side)}: {name.meaning}")


def _name(dicom_name: str) -> str:
    """Turn a DICOM name into an HL7 one, which has the suffix before the prefix."""
    family, given, middle, prefix, suffix, *_ = [*dicom_name.split("^"), "", "", "", ""]
    return "^".join(map(escaped, (family, given, middle, suffix, prefix))).rstrip("^")


def _designator(option: str) -> str:
    """Escape the name of an application or facility, which may be given as NAME^OID^ISO."""
    return "^".join(map(escaped, option.split("^")))


def _coded(code: Code) -> str:
    return "^".join(map(escaped, (code.value, code.meaning, code.scheme_designator)))


def _time(moment: date | None) -> str:
    if moment is None:
        return ""
    if isinstance(moment, datetime):
        return moment.strftime("%Y%m%d%H%M%S%z")
    return moment.strftime("%Y%m%d")


def _segment(name: str, fields: Fields) -> str:
    first = 2 if name == "MSH" else 1  # MSH-1 is the separator itself.
    values = [fields.get(number, "") for number in range(first, max(fields) + 1)]
    return "|".join([name, *values]).rstrip("|")
