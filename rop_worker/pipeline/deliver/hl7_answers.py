"""What an HL7 acknowledgement means for the result that was sent."""

import re

import hl7

from dicom_node import Disposition, SendResult
from dicom_node.scu.outcomes import PROCESSING_FAILURE

_MEANINGS = {  # Table 0008.
    "AA": "accepted",
    "CA": "accepted",
    "AE": "application error",
    "CE": "commit error",
    "AR": "application reject",
    "CR": "commit reject",
}
_ACCEPTED = ("AA", "CA")
# Table 0357. A locked record or an internal error may pass; HAPI answers AE with 207 for any exception.
_PASSING_ERRORS = ("206", "207")
_FAULTS_OF_THE_MESSAGE = ("100", "101", "102", "103", "104", "200", "201", "202", "203", "204", "205")
_MILD = ("W", "I")  # ERR-4 of a warning or a remark.


def outcome_of_answer(answer: bytes, sent: str) -> SendResult | None:
    """None unless it is about the message that was sent. A receiver that cannot read one rejects it with no ID."""
    try:
        message = hl7.parse("\r".join(line.decode("latin-1") for line in answer.splitlines() if line))
        header = message.segment("MSA")
        code, acknowledged = _part(header, 1).upper(), _part(header, 2)
        detail = f"{code} ({_MEANINGS[code]}) for message {sent}"
    except (hl7.ParseException, LookupError, ValueError, AssertionError):  # The library asserts a header's form.
        return None
    if acknowledged != sent and (acknowledged or code in _ACCEPTED):
        return None
    if code in _ACCEPTED:
        return SendResult(Disposition.DELIVERED, detail)
    # The receiver's own words may name the patient, so only its code and the place are kept.
    number, place = _gravest_error(message)
    if number:
        detail += f", error {number}"
    if re.fullmatch(r"[A-Z][A-Z0-9]{2}-\d{1,2}", place):
        detail += f" at {place}"
    if _is_refusal(code, number):
        return SendResult(Disposition.REFUSED, detail)
    # An error may have come after the receiver filed the result. A rejection comes before.
    return SendResult(Disposition.RETRY, detail, PROCESSING_FAILURE, not_taken=code in ("AR", "CR"))


def _is_refusal(code: str, number: str) -> bool:
    """Whether sending the same message again soon is of no use. AR is about the receiver's own state."""
    if code == "AR" or number in _PASSING_ERRORS:
        return False
    return code == "CR" or number in _FAULTS_OF_THE_MESSAGE


def _gravest_error(message: hl7.Message) -> tuple[str, str]:
    """The code and place of a fault of the message, or else of the first error that has a code."""
    errors = []
    for segment in message:
        if str(segment[0]) == "ERR" and _part(segment, 4).upper() not in _MILD:
            errors += _errors_in(segment)
    errors.append((_part(message.segment("MSA"), 6), ""))
    coded = [error for error in errors if re.fullmatch(r"\d{1,3}", error[0])]
    faults = [error for error in coded if error[0] in _FAULTS_OF_THE_MESSAGE]
    return [*faults, *coded, ("", errors[0][1])][0]


def _errors_in(segment: hl7.Segment) -> list[tuple[str, str]]:
    """From version 2.5 the code is ERR-3 and the place ERR-2. Before it, each repeat of ERR-1 held both."""
    errors = [(_part(segment, 3), f"{_part(segment, 2)}-{_part(segment, 2, component=3)}")]
    repeats = len(segment[1]) if len(segment) > 1 else 0
    for repeat in range(1, repeats + 1):
        place = f"{_part(segment, 1, repeat)}-{_part(segment, 1, repeat, component=3)}"
        errors.append((_part(segment, 1, repeat, component=4), place))
    return errors


def _part(segment: hl7.Segment, field: int, repeat: int = 1, component: int = 1) -> str:
    try:
        return str(segment.extract_field(field_num=field, repeat_num=repeat, component_num=component)).strip()
    except LookupError:
        return ""
