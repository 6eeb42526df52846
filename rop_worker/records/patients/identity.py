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
    """Whether two pairs of ID and issuer agree. An issuer that only one has is no difference: a PACS may add it."""
    return one[0] == other[0] and len({one[1].casefold(), other[1].casefold()} - {""}) < 2


def details_of(header: "Header") -> dict[str, str]:
    """Tokens that are equal for spellings that differ in case or punctuation."""
    born = f"{header.birth_date:%Y%m%d}" if header.birth_date else ""
    return {"name": token(header.patient_name.partition("=")[0]), "born": token(born), "sex": token(header.sex)}


def differing_details(several: Iterable[Tokens]) -> list[str]:
    """The details on which these contradict each other."""
    several = list(several)
    return [detail for detail in DETAILS if len({each[detail] for each in several} - {""}) > 1]


def token(detail: str) -> str:
    """A digest of a detail's letters and digits, or empty if it has none."""
    letters = re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", detail).casefold())
    return letters and hashlib.sha256(letters.encode()).hexdigest()[:16]
