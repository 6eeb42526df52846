"""When two images or two exams are of one infant."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # Slow to load, and the commands on records need none of it.
    from dicom_node import Header

DETAILS = ("name", "born", "sex")
Details = Mapping[str, str]
"""A token for each of DETAILS, which is empty where the header has none."""

NOT_COMPARED = "Another exam under this patient ID has another birth date or name, and is not compared with this one."
_SHARED_STUDY = "Its study also holds another patient's images: check that it is this infant's."


@dataclass(frozen=True, repr=False)
class InfantIdentity:
    """An infant, as one exam names them."""

    patient_id: str
    issuer: str
    details: Details

    def has_same_id(self, other: "InfantIdentity") -> bool:
        """Whether one ID names both."""
        return bool(self.patient_id) and is_same_id((self.patient_id, self.issuer), (other.patient_id, other.issuer))

    def is_contradicted_by(self, other: "InfantIdentity") -> bool:
        """Whether the birth dates or, failing those, the names show two infants under one ID."""
        both_born = self.details["born"] and other.details["born"]
        deciding = "born" if both_born else "name"
        return deciding in differing_details([self.details, other.details])

    def doubt(self, other: "InfantIdentity", *, shared_study: bool) -> str:
        """Why another exam of this infant may not be theirs. Newborns are renamed, but twins also share an ID."""
        if differing := " and ".join(differing_details([self.details, other.details])):
            return f"Filed under another {differing}: check that it is this infant's."
        if not any(self.details[detail] and other.details[detail] for detail in ("name", "born")):
            return "Matched by the patient ID alone: check that it is this infant's."
        return _SHARED_STUDY if shared_study else ""


def is_same_id(one: tuple[str, str], other: tuple[str, str]) -> bool:
    """Whether two pairs of ID and issuer agree. An issuer that only one has is no difference: a PACS may add it."""
    return one[0] == other[0] and len({one[1], other[1]} - {""}) < 2


def details_of(header: "Header") -> dict[str, str]:
    """Tokens that are equal for spellings that differ in case or punctuation."""
    born = f"{header.birth_date:%Y%m%d}" if header.birth_date else ""
    return {"name": token(header.patient_name.partition("=")[0]), "born": token(born), "sex": token(header.sex)}


def differing_details(several: Iterable[Details]) -> list[str]:
    """The details on which these contradict each other."""
    several = list(several)
    return [detail for detail in DETAILS if len({each[detail] for each in several} - {""}) > 1]


def identity_flags(patient_id: str, details: Iterable[Details], *, shared_study: bool) -> list[str]:
    """Why the reader should check that an exam's images are all of one known infant."""
    flags = []
    if shared_study:
        flags.append("This study also holds images of another patient ID or name. Check that these are of this infant.")
    if differing_details(details):
        flags.append("The images differ in name, birth date or sex. Check that they are all of this infant.")
    if not patient_id:
        flags.append("The images carry no patient ID.")
    return flags


def token(detail: str) -> str:
    """A digest of a detail's letters and digits, or empty if it has none."""
    letters = re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", detail).casefold())
    return letters and hashlib.sha256(letters.encode()).hexdigest()[:16]
