"""What an HL7 acknowledgement means for the result that was sent."""

import re
from typing import NamedTuple

import hl7

from dicom_node import Disposition, SendResult
from dicom_node.scu.outcomes import PROCESSING_FAILURE
from rop_worker.pipeline.hl7_fields import first, named, parse, repeats, value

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


class _Error(NamedTuple):
    """An error that an acknowledgement reports."""

    number: str  # Of table 0357.
    place: str  # A segment and a field, such as PID-3.


def outcome_of_answer(answer: bytes, sent: str) -> SendResult | None:
    """Return what an answer means for the message with the control ID `sent`, or None if it is not about that one.

    A receiver that cannot read a message rejects it with no control ID, so that counts too.
    """
    lines = [line.decode("latin-1") for line in answer.strip().splitlines() if line]
    try:
        message = parse("\r".join(lines))
    except (hl7.ParseException, LookupError, ValueError, AssertionError):  # The library asserts a header's form.
        return None
    acknowledgement = first(message, "MSA")
    code = value(acknowledgement, 1).upper()
    acknowledged = value(acknowledgement, 2)
    is_unread_rejection = not acknowledged and code not in _ACCEPTED
    if code not in _MEANINGS or not (acknowledged == sent or is_unread_rejection):
        return None
    detail = f"{code} ({_MEANINGS[code]}) for message {sent}"
    if code in _ACCEPTED:
        return SendResult(Disposition.DELIVERED, detail)
    # The receiver's own words may name the patient, so only its code and the place are kept.
    error = _gravest_error(message)
    if error.number:
        detail += f", error {error.number}"
    if re.fullmatch(r"[A-Z][A-Z0-9]{2}-\d{1,2}", error.place):
        detail += f" at {error.place}"
    if _is_refusal(code, error.number):
        return SendResult(Disposition.REFUSED, detail)
    # An error may have come after the receiver filed the result. A rejection comes before.
    return SendResult(Disposition.RETRY, detail, PROCESSING_FAILURE, not_taken=code in ("AR", "CR"))


def _is_refusal(code: str, number: str) -> bool:
    """Whether sending the same message again soon is of no use. AR is about the receiver's own state."""
    if code == "AR" or number in _PASSING_ERRORS:
        return False
    return code == "CR" or number in _FAULTS_OF_THE_MESSAGE


def _gravest_error(message: hl7.Message) -> _Error:
    """Return a fault of the message, or else the first error that has a number, or else the first error's place."""
    errors = []
    for segment in named(message, "ERR"):
        if value(segment, 4).upper() not in _MILD:
            errors += _errors_in(segment)
    errors.append(_Error(value(first(message, "MSA"), 6), place=""))
    for error in errors:
        if error.number in _FAULTS_OF_THE_MESSAGE:
            return error
    for error in errors:
        if re.fullmatch(r"\d{1,3}", error.number):
            return error
    return _Error("", errors[0].place)


def _errors_in(segment: hl7.Segment) -> list[_Error]:
    """Read an ERR segment. From version 2.5 the number is ERR-3 and the place ERR-2; before, ERR-1 held both."""
    errors = [_Error(value(segment, 3), _place(segment, field=2, repeat=1))]
    for repeat in repeats(segment, 1):
        number = value(segment, 1, component=4, repeat=repeat)
        errors.append(_Error(number, _place(segment, field=1, repeat=repeat)))
    return errors


def _place(segment: hl7.Segment, field: int, repeat: int) -> str:
    segment_name = value(segment, field, component=1, repeat=repeat)
    field_number = value(segment, field, component=3, repeat=repeat)
    return f"{segment_name}-{field_number}"
