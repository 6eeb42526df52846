"""The rows that the programme's figures are counted from. They are a cache, which `RecordWriter` writes.

Each goes when its exam or its infant is erased. The indexes let a year be counted without reading the rows themselves.
"""

from datetime import date, datetime

from sqlalchemy import ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column

from rop_clinical import Priority
from rop_clinical.record import CaseOutcome, What
from rop_worker.ledger.tables import Table


class CountedCase(Table):
    """One visit or treatment that was owed, with what came of it. It stores a `rop_clinical.record.Case`."""

    __tablename__ = "counted_cases"
    __table_args__ = (
        Index("ix_counted_cases_by_outcome", "outcome", "what", "day", "unit", "record_id", "last_day", "lost_on"),
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    record_id: Mapped[str] = mapped_column(ForeignKey("infants.id", ondelete="CASCADE"), index=True)
    what: Mapped[What]
    day: Mapped[date]
    unit: Mapped[str]
    outcome: Mapped[CaseOutcome]
    due: Mapped[date]
    last_day: Mapped[date]
    ended_on: Mapped[date | None]
    lost_on: Mapped[date | None]


class CountedExam(Table):
    """An exam by photographs that has a report or a reading. Historical studies are not counted."""

    __tablename__ = "counted_exams"
    __table_args__ = (
        Index(
            "ix_counted_exams_by_day",
            *("day", "model_priority", "signed_priority", "unit", "exam_id", "stages", "pluses", "is_accepted"),
            *("wait_minutes", "is_read_elsewhere", "arrived_at"),
        ),
        Index("ix_counted_exams_by_signing", "signed_priority", "unit", "day"),
    )

    exam_id: Mapped[str] = mapped_column(ForeignKey("exams.id", ondelete="CASCADE"), primary_key=True)
    day: Mapped[date]
    unit: Mapped[str]
    model_priority: Mapped[Priority | None]  # None if it was signed, and has no report yet.
    signed_priority: Mapped[Priority | None]
    arrived_at: Mapped[datetime]  # When its first image came.
    wait_minutes: Mapped[int | None]  # From then to its first signing, rounded up.
    is_read_elsewhere: Mapped[bool]  # An outcome was entered for its day.
    is_accepted: Mapped[bool]  # The reader accepted the model's suggestion.
    stages: Mapped[str]  # The model's and the reader's of each eye, as in "0/1 2/2". An undecided one is empty.
    pluses: Mapped[str]  # The same, as in "normal/normal /plus".


class DamagedRecord(Table):
    """A record whose visits, or one of whose exams, could not be counted, since what is stored of them is damaged."""

    __tablename__ = "damaged_records"

    record_id: Mapped[str] = mapped_column(ForeignKey("infants.id", ondelete="CASCADE"), primary_key=True)


class CountedImages(Table):
    """The graded images of one counted exam that came from one camera and one photographer."""

    __tablename__ = "counted_images"
    __table_args__ = (
        Index(
            "ix_counted_images_by_source", "camera", "photographer", "day", "unit", "exam_id", "images", "ungradable"
        ),
    )

    exam_id: Mapped[str] = mapped_column(ForeignKey("exams.id", ondelete="CASCADE"), primary_key=True)
    camera: Mapped[str] = mapped_column(primary_key=True)
    photographer: Mapped[str] = mapped_column(primary_key=True)
    day: Mapped[date]
    unit: Mapped[str]
    images: Mapped[int]
    ungradable: Mapped[int]
