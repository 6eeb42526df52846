"""When two exams are of one infant."""

import re
from dataclasses import dataclass
from datetime import date, datetime, time
from typing import Self

from pydicom import Dataset

from reports.subject import birth_date, examined, header_text, parse_sex


@dataclass(frozen=True, repr=False)
class Sighting:
    """An infant, as one exam's header names them."""

    infant: tuple[str, str, date]  # Patient ID, issuer and birth date. All must agree.
    when: datetime
    name: str
    sex: str

    @classmethod
    def of(cls, header: Dataset | None) -> Self | None:
        """None if the exam cannot be matched, or cannot be placed in time."""
        if header is None:
            return None
        patient, born, (day, clock) = header_text(header, "PatientID"), birth_date(header), examined(header)
        if not (patient and born and day):
            return None
        name = re.sub(r"[\W_]", "", header_text(header, "PatientName").partition("=")[0].casefold())
        infant = patient, header_text(header, "IssuerOfPatientID"), born
        return cls(infant, datetime.combine(day, clock or time()), name, parse_sex(header_text(header, "PatientSex")))

    def doubt(self, other: "Sighting") -> str:
        """Newborns are renamed, but twins are also filed under one ID."""
        pairs = {"name": (self.name, other.name), "sex": (self.sex, other.sex)}
        differing = " and ".join(
            detail for detail, (ours, theirs) in pairs.items() if ours and theirs and ours != theirs
        )
        return differing and f"Filed under another {differing}: check that it is this infant's."
