"""The ledger's tables. A change here needs the same change in migrations/; a test compares the two."""

from datetime import UTC, date, datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    ColumnElement,
    DateTime,
    Dialect,
    Enum,
    ForeignKey,
    Index,
    MetaData,
    TypeDecorator,
    UniqueConstraint,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from rop_clinical import Priority


def now() -> datetime:
    return datetime.now(UTC)


class ExamState(StrEnum):
    WAITING = "waiting"  # For its quiet period to end, or for a worker.
    GRADING = "grading"
    REPORTED = "reported"  # The latest revision covers every image.
    FAILED = "failed"  # No report could be written after several tries. The tries go on.


class DeliveryState(StrEnum):
    PENDING = "pending"
    DELIVERED = "delivered"
    PARKED = "parked"  # Refused: someone must act. Tried again only rarely.
    MOVED = "moved"  # Its destination left the settings, and another took the object over.


class Correction(StrEnum):
    """How two copies of one photograph differ."""

    NONE = "none"
    SIDE = "side"
    DETAILS = "details"  # The patient's name, birth date or sex.
    IDENTITY = "identity"  # The patient id, study or visit, so that it belongs to another exam.


class _Instant(TypeDecorator[datetime]):
    """Stored as UTC without a zone, which is all that SQLite can hold."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


def _words(kind: type[StrEnum]) -> Enum:
    return Enum(kind, native_enum=False, length=16, values_callable=lambda members: [m.value for m in members])


class Table(DeclarativeBase):
    # SQLite can alter only constraints that have names.
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        }
    )
    type_annotation_map = {  # noqa: RUF012
        datetime: _Instant,
        dict[str, Any]: JSON,
        list[str]: JSON,
        Correction: _words(Correction),
        ExamState: _words(ExamState),
        DeliveryState: _words(DeliveryState),
        Priority: _words(Priority),
    }


class Leasable(Table):
    """A row that one task at a time works on. Its id is all that the broker sees."""

    __abstract__ = True

    id: Mapped[str] = mapped_column(primary_key=True)
    lease: Mapped[str | None]
    leased_until: Mapped[datetime | None]


class Exam(Leasable):
    """One visit of one patient in one study. Its id is random, and is what logs and paths show."""

    __tablename__ = "exams"
    __table_args__ = (
        UniqueConstraint("study_uid", "patient_id", "issuer", "visit"),
        Index(None, "state", "priority"),
        Index(None, "priority", "last_received_at"),
        Index(None, "unsent", "last_received_at"),
        Index(None, "removed_at", "last_received_at"),
    )

    study_uid: Mapped[str]
    patient_id: Mapped[str] = mapped_column(index=True)
    issuer: Mapped[str]
    visit: Mapped[date]
    taken_at: Mapped[datetime]  # Of the first image received, by the camera's clock.
    last_received_at: Mapped[datetime] = mapped_column(index=True)
    image_count: Mapped[int] = mapped_column(default=0)  # Without the superseded ones.
    shared_study: Mapped[bool] = mapped_column(default=False)  # Another patient has images in this study.
    changes: Mapped[int] = mapped_column(default=0)  # Shows a worker that the exam changed while it was graded.
    regrades: Mapped[int] = mapped_column(default=0)  # Asked for with `rop retry`.
    removed_at: Mapped[datetime | None]  # When retention removed its files. None again once there are new ones.

    state: Mapped[ExamState] = mapped_column(default=ExamState.WAITING)
    due_at: Mapped[datetime | None] = mapped_column(index=True)  # None once every image is in a report.
    attempts: Mapped[int] = mapped_column(default=0)  # Since the latest revision; counted before the work.
    error: Mapped[str | None]
    revision: Mapped[int] = mapped_column(default=0)  # The latest.
    priority: Mapped[Priority | None]  # Of the latest revision; None if that is a withdrawal.
    unsent: Mapped[bool] = mapped_column(default=False)  # The latest revision has no deliveries.

    images: Mapped[list["Image"]] = relationship(order_by="Image.id")
    revisions: Mapped[list["Revision"]] = relationship(order_by="Revision.number", back_populates="exam")

    def reopen(self, due_at: datetime) -> None:
        """Have a worker see whether it needs a new revision. The caller holds the row's lock."""
        self.changes += 1
        self.due_at, self.removed_at = due_at, None
        if self.state is ExamState.REPORTED:
            self.state = ExamState.WAITING


class Image(Table):
    """One received DICOM object, of any number of frames."""

    __tablename__ = "images"

    id: Mapped[int] = mapped_column(primary_key=True)
    exam_id: Mapped[str] = mapped_column(ForeignKey("exams.id"), index=True)
    sop_instance_uid: Mapped[str] = mapped_column(index=True)
    digest: Mapped[str]  # SHA-256 of the data set, which also names the file in the spool.
    size: Mapped[int] = mapped_column(BigInteger)
    sender: Mapped[str]
    received_at: Mapped[datetime]
    resent_at: Mapped[datetime | None]  # When a duplicate of it last came.
    attempts: Mapped[int] = mapped_column(default=0)  # Gradings begun and not finished.

    pixels: Mapped[str] = mapped_column(default="")  # SHA-256 of the pixel data as it is encoded,
    coding: Mapped[str] = mapped_column(default="")  # how it is encoded,
    picture: Mapped[str | None]  # and SHA-256 of what it shows, once a worker has decoded it.
    labels: Mapped[dict[str, Any]] = mapped_column(default=dict)  # What a sender may correct.
    correction: Mapped[Correction | None]  # What it put right in an earlier copy.
    superseded: Mapped[Correction | None]  # How the copy that counts in its place differs. None while it counts.


class Hold(Table):
    """An open association that has sent images of an exam, and so keeps it from being graded."""

    __tablename__ = "holds"

    exam_id: Mapped[str] = mapped_column(ForeignKey("exams.id"), primary_key=True)
    association: Mapped[str] = mapped_column(primary_key=True)
    until: Mapped[datetime]  # However long the association lasts.
    leased_until: Mapped[datetime]  # Renewed by the listener, so the hold dies with it.


class Revision(Table):
    """A report as issued. What it says never changes."""

    __tablename__ = "revisions"
    __table_args__ = (UniqueConstraint("exam_id", "number"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    exam_id: Mapped[str] = mapped_column(ForeignKey("exams.id"))
    number: Mapped[int]
    created_at: Mapped[datetime]
    last_image_id: Mapped[int] = mapped_column(ForeignKey("images.id"))  # It covers the exam's images up to this.
    model_version: Mapped[str]
    priority: Mapped[Priority]  # A withdrawal is as pressing as the report that it withdraws.
    result: Mapped[dict[str, Any]]  # As in the JSON file beside the PDF.
    withdrawn: Mapped[bool] = mapped_column(default=False)  # It is a notice that withdraws those before it.
    basis: Mapped[str] = mapped_column(default="")  # A digest of what it was made from.
    objects: Mapped[list[str]] = mapped_column(default=list)  # The kinds of its DICOM objects.
    key_images: Mapped[dict[str, Any]] = mapped_column(default=dict)  # By side: a list of digest and frame.
    removed: Mapped[bool] = mapped_column(default=False)  # Retention has removed its files.

    exam: Mapped[Exam] = relationship(back_populates="revisions")
    deliveries: Mapped[list["Delivery"]] = relationship(order_by="Delivery.id", back_populates="revision")


class Outbox(Leasable):
    """The deliveries to one destination. One task sends them all, so urgent reports can overtake the rest."""

    __tablename__ = "outboxes"

    destination: Mapped[str] = mapped_column(unique=True)


class Delivery(Table):
    """One object of one revision, for one destination."""

    __tablename__ = "deliveries"
    __table_args__ = (
        UniqueConstraint("revision_id", "kind", "outbox_id"),
        Index(None, "state", "outbox_id", "due_at"),
        Index(None, "state", "revision_id"),
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    revision_id: Mapped[int] = mapped_column(ForeignKey("revisions.id"))
    kind: Mapped[str]
    outbox_id: Mapped[str] = mapped_column(ForeignKey("outboxes.id"))
    state: Mapped[DeliveryState] = mapped_column(default=DeliveryState.PENDING)
    due_at: Mapped[datetime] = mapped_column(default=now)
    attempts: Mapped[int] = mapped_column(default=0)
    error: Mapped[str | None]
    delivered_at: Mapped[datetime | None]

    revision: Mapped[Revision] = relationship(back_populates="deliveries")
    outbox: Mapped[Outbox] = relationship()

    @classmethod
    def undelivered(cls) -> ColumnElement[bool]:
        return cls.state.in_((DeliveryState.PENDING, DeliveryState.PARKED))
