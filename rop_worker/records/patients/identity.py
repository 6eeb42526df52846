"""When two images are of one infant."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # Slow to load, and the commands on records need none of it.
    from dicom_node import Header

LONGEST_IDENTIFIER = 256
DETAILS = ("name", "born", "sex")
Tokens = Mapping[str, str]
"""A token for each of DETAILS, which is empty where the header has none."""


def is_same_id(one: tuple[str, str], other: tuple[str, str]) -> bool:
    """Whether two pairs of a patient ID and its issuer name one patient."""
    one_id, one_issuer = one
    other_id, other_issuer = other
    return one_id == other_id and may_be_same_issuer(one_issuer, other_issuer)


def may_be_same_issuer(one: str, other: str) -> bool:
    """Whether two issuers agree, in any letter case. One that is missing is no difference, since a PACS may add it."""
    return not one or not other or one.casefold() == other.casefold()


def details_of(header: "Header") -> dict[str, str]:
    """Return a token for the name, birth date and sex. Spellings that differ in case or punctuation have one token."""
    alphabetic_name, _, _ = header.patient_name.partition("=")
    born = f"{header.birth_date:%Y%m%d}" if header.birth_date else ""
    return {"name": token(alphabetic_name), "born": token(born), "sex": token(header.sex)}


def differing_details(several: Iterable[Tokens]) -> list[str]:
    """Return the details on which these contradict each other."""
    several = list(several)
    differing = []
    for detail in DETAILS:
        given = {each[detail] for each in several} - {""}
        if len(given) > 1:
            differing.append(detail)
    return differing


def token(detail: str) -> str:
    """Return a digest of a detail's letters and digits, or empty if it has none."""
    letters = re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", detail).casefold())
    if not letters:
        return ""
    return hashlib.sha256(letters.encode()).hexdigest()[:16]
