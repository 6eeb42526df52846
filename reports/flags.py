"""What a reader must check before acting on a report."""

from dataclasses import dataclass
from enum import StrEnum


class FlagKind(StrEnum):
    """What a flag is about. Code goes by this, and never by a flag's words."""

    CONFLICT = "conflict"  # The images' name, sex or birth date is not the record's.
    AFTER_DEATH = "after-death"
    SHARED_PHOTOGRAPHS = "shared-photographs"
    SAME_VESSELS = "same-vessels"
    SHARED_STUDY = "shared-study"
    MIXED_DETAILS = "mixed-details"  # The images differ among themselves.
    NO_PATIENT_ID = "no-patient-id"
    MERGED_ID = "merged-id"
    LIKENESS = "likeness"
    NOT_COMPARED = "not-compared"
    CLOCK = "clock"
    CORRECTION = "correction"
    SIDE = "side"
    BIRTH_DATA = "birth-data"
    MISSING = "missing"  # Findings, images or pictures are missing from the report.
    OTHER = "other"

    @property
    def doubts_the_infant(self) -> bool:
        """Whether it leaves open whose images these are."""
        return self in (
            FlagKind.CONFLICT,
            FlagKind.AFTER_DEATH,
            FlagKind.SHARED_PHOTOGRAPHS,
            FlagKind.SAME_VESSELS,
            FlagKind.SHARED_STUDY,
            FlagKind.MIXED_DETAILS,
        )


@dataclass(frozen=True)
class Flag:
    """One thing to check. Its text is also drawn into pictures, so it never holds this infant's details."""

    kind: FlagKind
    text: str
