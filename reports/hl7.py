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
_URGENCIES = {Interpretation.CRITICAL: "S^Stat", Interpretation.ABNORMAL: "A^ASAP"}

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
    """Text as one component of a field. Other scripts stay as they are, which python-hl7's own escape does not do."""
    return wording.one_line(text).translate(_ESCAPES)


def control_id(document: ReportDocument) -> str:
    """MSH-10, which is the same at every try."""
    return hashlib.sha256(f"{document.id} {document.revision}".encode()).hexdigest()[:20]


def oru(
    document: ReportDocument,
    result_id: str,
    receiver: Receiver,
    pdf: bytes | None = None,
    *,
    follows_final: bool = False,
) -> bytes:
    """The message, in ASCII or else UTF-8. `result_id` is the same for all the revisions that replace one another.

    `follows_final` says that the receiver may have a final result, which HL7 lets only a correction change.
    """
    status = {Status.PRELIMINARY: receiver.unsigned, Status.FINAL: "F", Status.CORRECTED: "C", Status.WITHDRAWN: "X"}
    if follows_final:
        status |= {Status.PRELIMINARY: "C", Status.FINAL: "C"}
    order = _order(document, result_id) | {25: status[document.status]}
    remarks = []
    if order[25] == "C":  # An empty field would leave the last signers standing.
        order |= {32: order[32] or _ERASED, 33: order[33] or _ERASED}
    if order[25] == "C" and document.signed is None:
        remarks.append(_segment("NTE", {1: "1", 3: _NOT_SIGNED}))
    urgency = (
        _URGENCIES.get(observations.overall_flag(document) or Interpretation.NORMAL)
        if not document.historical
        else None
    )
    segments = [
        _segment("PID", _patient(document, receiver)),
        _segment("PV1", {1: "1", 2: "U"}),
        _segment("ORC", {1: "RE", 2: order[2], 3: order[3]}),
        _segment("OBR", order),
        *remarks,
        _segment("TQ1", {1: "1", 9: f"{urgency or 'R^Routine'}^HL70485"}),
    ]
    # OBR-25 has no W, and an OBX's X would mean only that no result could be had.
    common = {11: "W" if document.withdrawn else order[25], 14: order[7]}
    for number, fields in enumerate(_results(document, receiver, pdf), start=1):
        segments.append(_segment("OBX", {1: str(number)} | fields | common))
    header = {
        2: "^~\\&",
        3: _APPLICATION,
        4: _designator(receiver.sending_facility) or escaped(document.site_name),
        5: _designator(receiver.application),
        6: _designator(receiver.facility),
        7: _time(document.created),
        9: "ORU^R01^ORU_R01",
        10: control_id(document),
        11: "P",
        12: "2.5.1",
    }
    if not all(text.isascii() for text in (*header.values(), *segments)):
        header[18] = "UNICODE UTF-8"
    return "".join(f"{segment}\r" for segment in (_segment("MSH", header), *segments)).encode()


def _patient(document: ReportDocument, receiver: Receiver) -> Fields:
    subject = document.subject
    issuer = escaped(subject.issuer or receiver.issuer)
    return {
        1: "1",
        3: f"{escaped(subject.id)}^^^{issuer}^MR",
        5: "~".join(filter(None, map(_name, subject.name.split("=")))) or "^^^^^^U",
        7: _time(document.born),
        8: escaped(subject.sex),
    }


def _order(document: ReportDocument, result_id: str) -> Fields:
    study, signed = document.study or Study(), document.signed
    referrer = _name(document.subject.referrer.split("\\")[0].split("=")[0])
    return {
        1: "1",
        2: escaped(study.placer_order),
        3: escaped(study.filler_order) or f"{result_id}^{_APPLICATION}",
        4: _coded(observations.SCREENING),
        7: _time(observations.examined(document)),
        16: referrer and f"^{referrer}",
        18: escaped(study.accession),
        20: result_id,
        22: _time(signed.signed_at if document.status is Status.FINAL and signed else document.created),
        24: "OTH",
        32: f"&{escaped(signed.reader)}" if signed else "",  # A full name cannot be split safely.
        33: "~".join(f"&{escaped(opinion.reader)}" for opinion in document.opinions) if signed else "",
    }


def _results(document: ReportDocument, receiver: Receiver, pdf: bytes | None) -> Iterator[Fields]:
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
    """Version 2.5.1 has no CWE for OBX-2, so the words for a person are a CE's alternate text."""
    value = observation.value
    text = f"{_coded(value)}^^{escaped(observation.words)}" if isinstance(value, Code) else _time(value)
    return {2: "DT" if observation.name is codes.NEXT_EXAM else "CE", 5: text or _ERASED, 8: observation.flag or ""}


def _of_eye(name: Code, side: Laterality) -> Code:
    """A code for each eye, since many receivers keep one value for each OBX-3, whatever its sub-ID."""
    value = name.value if name.scheme_designator == codes.SCHEME else name.meaning.upper()
    return Code(f"{value}-{side.value}", codes.SCHEME, f"{eye_name(side)}: {name.meaning}")


def _name(dicom_name: str) -> str:
    """HL7 has the suffix before the prefix."""
    family, given, middle, prefix, suffix, *_ = [*dicom_name.split("^"), "", "", "", ""]
    return "^".join(map(escaped, (family, given, middle, suffix, prefix))).rstrip("^")


def _designator(option: str) -> str:
    """An application or facility, which may be given as NAME^OID^ISO."""
    return "^".join(map(escaped, option.split("^")))


def _coded(code: Code) -> str:
    return "^".join(map(escaped, (code.value, code.meaning, code.scheme_designator)))


def _time(moment: date | None) -> str:
    if moment is None:
        return ""
    return moment.strftime("%Y%m%d%H%M%S%z" if isinstance(moment, datetime) else "%Y%m%d")


def _segment(name: str, fields: Fields) -> str:
    first = 2 if name == "MSH" else 1  # MSH-1 is the separator itself.
    return "|".join([name, *(fields.get(number, "") for number in range(first, max(fields) + 1))]).rstrip("|")
