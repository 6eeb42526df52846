"""The tables of fetching from a PACS and of notifications."""

from datetime import datetime
from enum import StrEnum

from sqlalchemy import ForeignKey, String, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from rop_worker.ledger.tables import Leasable, Table


class Topic(StrEnum):
    """What a notification is about, the most pressing first."""

    URGENT = "urgent"
    ORDER = "order"  # A signed treatment or bedside examination.
    CANCELLED = "cancelled"  # An order was taken back or corrected away.
    DEADLINE = "deadline"  # A treatment's is near or past.
    LOST = "lost"  # No image of an exam arrived whole.
    INCOMPLETE = "incomplete"
    UNREAD = "unread"
    TRANSFERRED = "transferred"
    DISCHARGED = "discharged"
    OVERDUE = "overdue"  # The daily list.


class RequestedImage(Table):
    """An object that a PACS has been asked for and has yet to send, whichever way it comes.

    While a study is pulled, one more row stands for its unlisted objects, and one notes each of those that has come.
    `records/exams/requests.py` names them.
    """

    __tablename__ = "requested_images"

    sop_instance_uid: Mapped[str] = mapped_column(primary_key=True)
    study_uid: Mapped[str] = mapped_column(index=True)
    unit: Mapped[str]
    precedence: Mapped[int]  # It is no more pressing than this.
    until: Mapped[datetime]
    is_missed: Mapped[bool] = mapped_column(default=False)  # Its exam has begun, and knows that it lacks this.


class HistoryRequest(Leasable):
    """The fetching of a new infant's earlier exams."""

    __tablename__ = "history_requests"

    id: Mapped[str] = mapped_column(ForeignKey("exams.id", ondelete="CASCADE"), primary_key=True)  # The first exam.
    due_at: Mapped[datetime | None] = mapped_column(index=True)  # None once it has ended.
    is_fetched: Mapped[bool] = mapped_column(default=False)  # All that is left is to wait for their reports.
    attempts: Mapped[int] = mapped_column(default=0)
    error: Mapped[str | None]


class NotifiedUnit(Table):
    """Since when a unit has had contacts. Nobody is told of what happened before."""

    __tablename__ = "notified_units"

    unit: Mapped[str] = mapped_column(primary_key=True)
    since: Mapped[datetime]


class Notification(Leasable):
    """One occasion, for one contact."""

    __tablename__ = "notifications"
    __table_args__ = (UniqueConstraint("occasion", "contact"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    occasion: Mapped[str]
    contact: Mapped[str]  # Its setting and its place there, as in "notify 1". A URL may hold a secret.
    topic: Mapped[Topic] = mapped_column(String(16))
    unit: Mapped[str]
    exam_id: Mapped[str | None] = mapped_column(ForeignKey("exams.id", ondelete="CASCADE"), index=True)
    infant_id: Mapped[str | None] = mapped_column(ForeignKey("infants.id", ondelete="CASCADE"), index=True)
    since: Mapped[datetime]  # When the occasion arose.
    due_at: Mapped[datetime | None] = mapped_column(index=True)  # None once it is sent for good, or needless.
    sent: Mapped[int] = mapped_column(default=0)
    failures: Mapped[int] = mapped_column(default=0)  # In a row.
