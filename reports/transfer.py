"""What a transfer summary holds: an infant's record, with the grades of each examination."""

from dataclasses import dataclass
from datetime import date, datetime

from reports.document import Paper
from rop_clinical import Age, Plan, Reading, Visit, postmenstrual_age
from rop_clinical.record import ExamEntry, Record


@dataclass(frozen=True, kw_only=True, repr=False)
class GradedExam:
    """One examination. An outcome that was entered without grades has only its plan."""

    day: date
    entry: ExamEntry | None = None  # None at the bedside.
    readings: tuple[Reading, ...] = ()  # Those that stand, the most pressing first.
    by_model: Visit | None = None  # Unless a reading covers every photograph, or there is no report yet.
    has_unread_images: bool = False
    outcome: Plan | None = None


@dataclass(frozen=True, kw_only=True, repr=False)
class TransferSummary:
    """An infant's record and exams, with what identifies the infant and the site on the page."""

    record: Record
    exams: tuple[GradedExam, ...]  # Oldest first.
    patient_id: str
    issuer: str
    other_ids: tuple[str, ...]
    site_name: str
    logo: bytes | None
    paper: Paper
    phone: str  # The unit's, for questions.
    created: datetime  # In the unit's time zone.
    software_version: str

    def age_on(self, day: date) -> Age | None:
        """Return the postmenstrual age on this day, if the birth data allow it."""
        born = self.record.details.born
        if born is None or self.record.gestation is None or day < born:
            return None
        return postmenstrual_age(self.record.gestation, born, day)
