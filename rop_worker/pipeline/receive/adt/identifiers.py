"""A patient's identifiers, and which of them are record numbers."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import hl7

from rop_worker.pipeline.hl7_fields import named, repeats, value
from rop_worker.pipeline.receive.adt.fields import MOST_REPEATS, Fault, Rejected, said
from rop_worker.records.feed.event import Identifier
from rop_worker.records.patients.identity import LONGEST_IDENTIFIER, is_same_id

# Types of table 0203, with the words that vendors use in their place. Sites invent types for their record numbers, so
# any type that is not listed below is one.
_MEDICAL_RECORD = ("MR", "MRN", "MRT")
_PATIENT = ("", "PI", "PT")
_OF_A_VISIT = ("AN", "ANC", "AND", "ANT", "VN", "ACSN", "ACCT", "CSN", "FIN", "FIN NBR", "HAR", "VISIT")
_OF_AN_INSURER = ("SN", "MB", "MA", "MC", "MCD", "MCR", "HC", "JHN", "NII", "NIIP", "WC", "GKV", "PKV", "INS")
_OF_A_DOCUMENT = ("SS", "SSN", "SB", "DL", "PPN", "TAX", "TN", "CF", "BA", "BC", "EI", "EN", "GN")
_INSURER_IN_WORDS = ("INSURANCE", "INSURER", "MEDICAID", "MEDICARE", "MEMBER", "POLICY", "SUBSCRIBER")
_NO_RECORD_NUMBERS = (*_OF_A_VISIT, *_OF_AN_INSURER, *_OF_A_DOCUMENT, *_INSURER_IN_WORDS)
_OF_THE_MOTHER = re.compile(r"MOTHER|MOM|MTH|MATERNAL|MMRN")
_PLACEHOLDER = re.compile(r"[0 -]+|9[9 -]{8,}|UNK|UNKNOWN|NONE|NULL|N/A|PENDING", re.IGNORECASE)
# The fields that give another person's number, or an insurer's.
_OTHERS_FIELDS = (("PID", 21), ("NK1", 33), ("IN1", 36), ("IN1", 49))


class _TypedIdentifier(NamedTuple):
    identifier: Identifier
    type_code: str  # Of table 0203.


def patients_identifiers(segments: Sequence[hl7.Segment], is_twin: bool) -> tuple[Identifier, ...]:
    """Return the identifiers in PID-3 and PID-2, with the hospital's own record number first.

    One that the message also gives as the mother's or an insurer's is left out, unless the patient has no other. Even
    then a twin cannot go by it, and nobody can go by a placeholder.
    """
    given = identifiers_in(segments[0], 3, 2)
    others = _others_numbers(segments)
    own = [each for each in given if not _PLACEHOLDER.fullmatch(each.patient_id) and not _is_among(each, others)]
    if any(each.is_record_number for each in own):
        return tuple(own)
    if given and (is_twin or _PLACEHOLDER.fullmatch(given[0].patient_id)):
        return (replace(given[0], is_record_number=False),)
    return given[:1]


def identifiers_in(segment: hl7.Segment | None, *fields: int) -> tuple[Identifier, ...]:
    """Return the identifiers in some fields: medical record numbers, then other record numbers, then the rest."""
    typed: list[_TypedIdentifier] = []
    for field in fields:
        typed += _typed_identifiers(segment, field)
    typed.sort(key=_preference)
    return tuple(dict.fromkeys(each.identifier for each in typed if not _OF_THE_MOTHER.match(each.type_code)))


def _preference(typed: _TypedIdentifier) -> int:
    """Return an identifier's place among a patient's, from 0 for the one to go by."""
    if typed.type_code in _MEDICAL_RECORD:
        return 0
    if typed.type_code in _PATIENT:
        return 1
    if typed.identifier.is_record_number:
        return 2
    return 3


def _others_numbers(segments: Sequence[hl7.Segment]) -> dict[str, str]:
    """Return the numbers that the message gives as another person's or an insurer's, each with its issuer."""
    issuers_by_id = {}
    for name, field in _OTHERS_FIELDS:
        for segment in named(segments, name)[:MOST_REPEATS]:
            for identifier, _ in _typed_identifiers(segment, field):
                issuers_by_id[identifier.patient_id] = identifier.issuer
    return issuers_by_id


def _is_among(identifier: Identifier, issuers_by_id: dict[str, str]) -> bool:
    issuer = issuers_by_id.get(identifier.patient_id)
    return issuer is not None and any(is_same_id(("", issuer), ("", ours)) for ours in identifier.authority_names)


def _typed_identifiers(segment: hl7.Segment | None, field: int) -> Iterator[_TypedIdentifier]:
    """Yield each identifier of a field, with its type. Raises Rejected."""
    if len(repeats(segment, field)) > MOST_REPEATS:
        raise Rejected(Fault.DATA, f"a patient has over {MOST_REPEATS} identifiers")
    for repeat in repeats(segment, field):
        patient_id = said(value(segment, field, 1, repeat)) or ""
        namespace = said(value(segment, field, 4, repeat)) or ""
        universal_id = said(value(segment, field, 4, repeat, 2)) or ""
        if max(len(patient_id), len(namespace), len(universal_id)) > LONGEST_IDENTIFIER:
            raise Rejected(Fault.DATA, f"a patient ID or its authority has over {LONGEST_IDENTIFIER} characters")
        kind = value(segment, field, 5, repeat).upper()
        # Some systems give the type as the authority. Two letters there are more likely a hospital's initials.
        if not kind and len(namespace) > 2 and namespace.upper() in (*_MEDICAL_RECORD, *_NO_RECORD_NUMBERS):
            kind = namespace.upper()
        if patient_id:
            is_record_number = kind not in _NO_RECORD_NUMBERS
            identifier = Identifier(patient_id, namespace or universal_id, is_record_number, universal_id)
            yield _TypedIdentifier(identifier, kind)
