"""Who and what a report is about, read leniently from the source header."""

import re
import unicodedata
from dataclasses import dataclass
from datetime import date, time

from pydicom import Dataset
from pydicom.multival import MultiValue

from reports.report import Report
from rop_clinical import Age, postmenstrual_age

# A study UID may be reused on a later day, so the image's own times come before the study's.
_EXAM_TIMES = ("Acquisition", "Content", "Series", "Study")


@dataclass(frozen=True)
class Subject:
    names: tuple[str, ...]  # One for each script that the header gives.
    id: str
    issuer: str
    sex: str
    born: date | None
    exam_date: date | None
    exam_time: time | None
    accession: str
    site: str
    postmenstrual_age: Age | None


def subject_of(report: Report) -> Subject:
    header = report.header or Dataset()
    born = birth_date(header) or report.birth.born
    exam_date, exam_time = examined(header)
    gestation = report.birth.gestational_age
    age = None
    if gestation and born and exam_date and born <= exam_date:
        age = postmenstrual_age(gestation, born, exam_date)
    return Subject(
        names=tuple(filter(None, map(_spoken, header_text(header, "PatientName").split("=")))),
        id=header_text(header, "PatientID"),
        issuer=header_text(header, "IssuerOfPatientID"),
        sex=parse_sex(header_text(header, "PatientSex")),
        born=born,
        exam_date=exam_date,
        exam_time=exam_time,
        accession=header_text(header, "AccessionNumber"),
        site=one_line(report.site_name) or header_text(header, "InstitutionName"),
        postmenstrual_age=age,
    )


def one_line(text: str) -> str:
    """Without control characters, and without the lone surrogates of an undecodable file name."""
    return "".join(" " if unicodedata.category(char) in ("Cc", "Cs") else char for char in text).strip()


def header_text(header: Dataset, keyword: str) -> str:
    value = header.get(keyword)
    if isinstance(value, MultiValue):
        return one_line("\\".join(map(str, value)))
    return "" if value is None else one_line(str(value))


def parse_date(text: str) -> date | None:
    """Year first, with or without separators. Any other order is ambiguous, and reads as absent."""
    match = re.fullmatch(r"(1[89]\d\d|2\d\d\d)[-./]?(\d\d)[-./]?(\d\d)", text)
    try:
        return date(int(match[1]), int(match[2]), int(match[3])) if match else None
    except ValueError:
        return None


def parse_time(text: str) -> time | None:
    match = re.match(r"([01]\d|2[0-3]):?([0-5]\d)?:?([0-5]\d)?", text)
    return time(int(match[1]), int(match[2] or 0), int(match[3] or 0)) if match else None


def parse_sex(text: str) -> str:
    return {"M": "M", "MALE": "M", "F": "F", "FEMALE": "F", "O": "O", "OTHER": "O"}.get(text.upper(), "")


def birth_date(header: Dataset) -> date | None:
    return parse_date(header_text(header, "PatientBirthDate"))


def examined(header: Dataset) -> tuple[date | None, time | None]:
    stamp = header_text(header, "AcquisitionDateTime")
    pairs = [(stamp[:8], stamp[8:])]
    pairs += [(header_text(header, f"{name}Date"), header_text(header, f"{name}Time")) for name in _EXAM_TIMES]
    return next(((day, parse_time(clock)) for text, clock in pairs if (day := parse_date(text))), (None, None))


def _spoken(name: str) -> str:
    """`Family^Given^Middle` as "Family, Given Middle"."""
    family, *others = (part.strip() for part in name.split("^"))
    return ", ".join(filter(None, [family, " ".join(filter(None, others))]))
