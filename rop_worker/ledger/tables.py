"""The ledger's tables. A change here needs the same change in migrations/; a test compares the two."""

import hashlib
import json
from datetime import UTC, date, datetime
from enum import IntEnum, StrEnum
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

from rop_clinical import Priority, Refusal
from rop_clinical.record import Arrangement, CaseOutcome, Closure, Source, What

ORIGINAL = "image"  # The kind of a delivery that passes on an image as it was received.
# SQLite would give an erased row's id to the next new row, which a task that holds the id would then take for its own.
NEVER_REUSING_IDS = {"sqlite_autoincrement": True}


def now() -> datetime:
    """The time in UTC."""
    return datetime.now(UTC)


def turn_of(what: What) -> int:
    """The place of a kind of duty in the lists, as `Infant.turn` stores it. The most pressing kind has the lowest."""
    return list(What).index(what)


class ExamState(StrEnum):
    """How far an exam is on its way to a report. `work/exam_states.py` has every change between these."""

    WAITING = "waiting"  # For its quiet period to end, or for a worker.
    GRADING = "grading"  # It is quiet, and a worker is grading its images or writing its report.
    REPORTED = "reported"  # The latest revision covers every image.
    FAILED = "failed"  # It lacks a report, or some findings, through a fault of the service. The tries go on.


class Precedence(IntEnum):
    """The order in which exams are served."""

    CURRENT = 0
    DATED_EARLIER = 1  # But the camera's clock may be wrong, so it is treated as live.
    HISTORICAL = 2  # An old study, on firm evidence. It pages nobody.


class DeliveryState(StrEnum):
    """How far an object is on its way to one destination."""

    PENDING = "pending"  # Not yet stored or, where that is asked for, not yet committed.
    DELIVERED = "delivered"
    PARKED = "parked"  # Refused: someone must act. Tried again only rarely.
    MOVED = "moved"  # Another destination, copy or revision took its place, or it is no longer wanted.


class Action(StrEnum):
    """What an entry of the audit trail records."""

    RECEIVED = "received"
    DUPLICATE = "duplicate"  # Received before.
    IGNORED = "ignored"  # Acknowledged and not kept.
    DECLINED = "declined"  # We answered with a failure.
    LOST = "lost"  # It was cut off on its way here.
    PULLED = "pulled"  # We asked a PACS for a study.
    DELIVERED = "delivered"
    POSTPONED = "postponed"
    REFUSED = "refused"  # By the destination.
    SENT = "sent"  # Stored by a destination that has yet to commit it.
    COMMITTED = "committed"
    UNCOMMITTED = "uncommitted"
    DROPPED = "dropped"  # No more tries will be made.
    ENROLLED = "enrolled"
    UPDATED = "updated"
    MERGED = "merged"
    UNMERGED = "unmerged"
    REASSIGNED = "reassigned"
    WITHDRAWN = "withdrawn"
    TREATED = "treated"
    EXAMINED = "examined"
    BOOKED = "booked"
    CONTACTED = "contacted"
    MISSED = "missed"
    DEFERRED = "deferred"
    TRANSFERRED = "transferred"
    CONFIRMED = "confirmed"
    CLOSED = "closed"
    REOPENED = "reopened"
    RESTORED = "restored"
    ERASED = "erased"
    SIGNED = "signed"
    FINISHED = "finished"  # The imager said that an exam has all its images.
    ASKED = "asked"  # For a colleague's opinion.
    ACKNOWLEDGED = "acknowledged"
    VIEWED = "viewed"
    RETRIED = "retried"
    GAVE_UP = "gave-up"  # A person ended the tries at a destination.
    SIGNED_IN = "signed-in"
    SIGNED_OUT = "signed-out"


class Correction(StrEnum):
    """How two copies of one photograph differ."""

    NONE = "none"
    SIDE = "side"
    DETAILS = "details"  # The patient's name, birth date or sex.
    IDENTITY = "identity"  # The patient id, study or visit, so that it belongs to another exam.
    WITHDRAWN = "withdrawn"  # No copy took its place: a person or a rejection note withdrew it.


class _Instant(TypeDecorator[datetime]):
    """Stored as UTC without a zone, which is all that SQLite can hold."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        if value is None:
            return None
        return value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        if value is None:
            return None
        return value.replace(tzinfo=UTC)


def _words(kind: type[StrEnum], length: int = 16) -> Enum:
    """A column that stores an enumeration by its values, as plain text."""
    return Enum(kind, native_enum=False, length=length, values_callable=lambda members: [m.value for m in members])


class Table(DeclarativeBase):
    """The base of every table. It names the constraints, and gives each Python type its column type."""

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
        list[dict[str, Any]]: JSON,
        Action: _words(Action),
        Arrangement: _words(Arrangement),
        CaseOutcome: _words(CaseOutcome),
        Closure: _words(Closure),
        What: _words(What),
        Source: _words(Source),
        Correction: _words(Correction),
        ExamState: _words(ExamState),
        DeliveryState: _words(DeliveryState),
        Priority: _words(Priority),
        Refusal: _words(Refusal, 32),
    }


class Leasable(Table):
    """A row that one task at a time works on."""

    __abstract__ = True

    id: Mapped[Any]
    lease: Mapped[str | None]
    leased_until: Mapped[datetime | None]


class Infant(Table):
    """An infant under one patient ID. Those that are merged share a record, which is named by the row that survives.

    All but the ID is a cache of what follows from the record's facts. Only `RecordWriter` writes it.
    """

    __tablename__ = "infants"

    id: Mapped[str] = mapped_column(primary_key=True)
    unit: Mapped[str]
    patient_id: Mapped[str]
    issuer: Mapped[str]
    match_id: Mapped[str] = mapped_column(index=True)  # The ID without what typing or a spreadsheet changes.
    is_described: Mapped[bool] = mapped_column(default=True, index=True)  # See `records/patients/describing.py`.

    record_id: Mapped[str] = mapped_column(index=True)  # Its own id, or that of the row that survives it.
    merged_into: Mapped[str | None]
    is_retired: Mapped[bool] = mapped_column(default=False)  # The hospital uses the survivor's ID in its place.

    name: Mapped[str] = mapped_column(default="")  # As Family^Given.
    sex: Mapped[str] = mapped_column(default="")
    born: Mapped[date | None] = mapped_column(index=True)
    gestation_days: Mapped[int | None]
    weight_grams: Mapped[int | None]
    search_text: Mapped[str] = mapped_column(default="")  # Its ID and its names, without letter case and accents.

    owed: Mapped[list[dict[str, Any]]] = mapped_column(default=list)  # Each a `rop_clinical.record.Owed`.
    turn: Mapped[int | None]  # Of the most pressing kind of duty. The lowest is listed first.
    due: Mapped[date | None] = mapped_column(index=True)  # None only if there is a closure, or it is merged.
    due_without_readings: Mapped[date | None] = mapped_column(index=True)  # Without what only a reader can end.
    closure: Mapped[Closure | None] = mapped_column(index=True, default=Closure.NOT_FOLLOWED)
    discharged_at: Mapped[datetime | None] = mapped_column(index=True)  # By our clock. None while in hospital.
    appointment: Mapped[date | None] = mapped_column(index=True)  # None unless something is owed.
    to_arrange: Mapped[Arrangement | None] = mapped_column(index=True)
    transferred_at: Mapped[datetime | None] = mapped_column(index=True)  # When it was last transferred to this unit.
    last_exam: Mapped[date | None]
    last_exam_id: Mapped[str | None]  # None if only its outcome was entered.
    last_priority: Mapped[Priority | None]

    @classmethod
    def owes_something_pressing(cls) -> ColumnElement[bool]:
        """The condition that a treatment or a bedside examination is owed."""
        return cls.turn <= turn_of(What.BEDSIDE)

    @classmethod
    def needs_arranging(cls, today: date | ColumnElement[date]) -> ColumnElement[bool]:
        """The condition that a visit must be arranged, or that an appointment has passed with nothing recorded."""
        return cls.to_arrange.is_not(None) | (cls.appointment < today)


class DoubtedExam(Table):
    """An exam that may be another infant's, and waits for a person. It is a cache, which `RecordWriter` writes."""

    __tablename__ = "doubted_exams"

    exam_id: Mapped[str] = mapped_column(ForeignKey("exams.id", ondelete="CASCADE"), primary_key=True)
    doubts: Mapped[list[str]]  # Each a `rop_clinical.record.Doubt`.
    stated_name: Mapped[str | None]  # As its images give it, if they name another infant than the record does.


class OtherId(Table):
    """An ID that an infant's images give beside their own."""

    __tablename__ = "other_ids"

    infant_id: Mapped[str] = mapped_column(ForeignKey("infants.id"), primary_key=True)
    patient_id: Mapped[str] = mapped_column(primary_key=True, index=True)
    issuer: Mapped[str] = mapped_column(primary_key=True)


class SignedReading(Table):
    """What a reader signed. It never changes; a later one corrects it. It is copied to wherever its photographs go."""

    __tablename__ = "readings"
    __table_args__ = NEVER_REUSING_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    exam_id: Mapped[str] = mapped_column(ForeignKey("exams.id"), index=True)
    revision: Mapped[int | None]  # The one that was read: 0 if the exam had none, and None for a copy.
    last_image_id: Mapped[int | None]  # The latest image that was read. None at the bedside.
    photographs: Mapped[list[str]]  # All that were read, as `Exam.photographs` names them.
    signed_for: Mapped[str]  # The infant under whose patient ID the revision was filed.
    signed_by: Mapped[str]  # The reader's account.
    signed_at: Mapped[datetime] = mapped_column(index=True)
    is_opinion: Mapped[bool] = mapped_column(default=False)  # It stands beside other readers' readings.
    saw_model: Mapped[bool] = mapped_column(default=True)  # False if it was blind, or came before the grading.
    reading: Mapped[dict[str, Any]]  # A `rop_clinical.Reading`.
    plan: Mapped[dict[str, Any]]  # The `rop_clinical.Plan` that the reading made under the site's advice.


class Exam(Leasable):
    """One visit of one patient, by photographs or at the bedside. `exam_states` changes its state.

    Its id is random, and is what logs and paths show.
    """

    __tablename__ = "exams"
    __table_args__ = (
        Index(None, "visit", "taken_at"),
        Index(None, "awaits_reading", "priority", "unread_since"),
        Index(None, "state", "priority"),
        Index(None, "priority", "last_received_at"),
        Index(None, "unsent", "last_received_at"),
        Index(None, "removed_at", "last_received_at"),
    )

    id: Mapped[str] = mapped_column(primary_key=True)
    unit: Mapped[str] = mapped_column(default="")
    infant_id: Mapped[str] = mapped_column(default="", index=True)  # The infant whose exam it is.
    sent_infant_id: Mapped[str] = mapped_column(default="")  # The one that its images name, even once reassigned.
    at_bedside: Mapped[bool] = mapped_column(default=False)  # It has a signed reading and no images.
    study_uid: Mapped[str] = mapped_column(index=True)
    other_study_uid: Mapped[str | None] = mapped_column(index=True)  # If each eye was sent as a study of its own.
    sides: Mapped[str] = mapped_column(default="RL")  # The eyes that its images have named.
    names: Mapped[str] = mapped_column(default="")  # A token for each name that its images have had.
    patient_id: Mapped[str] = mapped_column(index=True)
    issuer: Mapped[str]
    visit: Mapped[date]  # By the camera's clock, which groups its images.
    day: Mapped[date]  # As its record believes it, which everything else uses.
    taken_at: Mapped[datetime]  # The time of its earliest image, by the camera's clock.
    last_taken_at: Mapped[datetime] = mapped_column(nullable=True)  # The time of its latest image.
    precedence: Mapped[int] = mapped_column(default=Precedence.CURRENT)  # That of its most pressing image.
    last_received_at: Mapped[datetime] = mapped_column(index=True)
    image_count: Mapped[int] = mapped_column(default=0)  # Without the superseded ones.
    shared_study: Mapped[bool] = mapped_column(default=False)  # Another patient has images in this study.
    changes: Mapped[int] = mapped_column(default=0)  # Shows that the exam changed while its report was written.
    regrades: Mapped[int] = mapped_column(default=0)  # Asked for with `rop retry`.
    removed_at: Mapped[datetime | None]  # When retention removed its files. None again once there are new ones.

    state: Mapped[ExamState] = mapped_column(default=ExamState.WAITING)
    due_at: Mapped[datetime | None] = mapped_column(index=True)  # None once every image is in a report.
    attempts: Mapped[int] = mapped_column(default=0)  # The tries at its next report, counted as each begins.
    error: Mapped[str | None]
    revision: Mapped[int] = mapped_column(default=0)  # The latest.
    priority: Mapped[Priority | None]  # Of the latest revision; None if that is a withdrawal.
    unsent: Mapped[bool] = mapped_column(default=False)  # The latest revision has no deliveries, or all were dropped.

    next_exam: Mapped[date | None]  # As the latest revision gives it.
    awaits_reading: Mapped[bool] = mapped_column(default=False)
    unread_since: Mapped[datetime | None]  # When the first image came that no reader has signed for.
    is_blind: Mapped[bool] = mapped_column(default=False, index=True)  # Until it is signed, the model is hidden.
    readers_disagree: Mapped[bool] = mapped_column(default=False, index=True)  # A cache, which `RecordWriter` writes.
    needs_second_look: Mapped[bool] = mapped_column(default=False, index=True)  # A cache too.
    acknowledged_at: Mapped[datetime | None]  # When someone took up its latest alarm, or signed it.
    disputed: Mapped[bool] = mapped_column(default=False)  # Another infant's exam holds some of the same photographs.
    vessel_matches: Mapped[list[str]] = mapped_column(default=list)  # Other infants' exams that show the same eye.
    record_changed: Mapped[bool] = mapped_column(default=False)  # Its infant's record, since the latest revision.
    finished_at: Mapped[datetime | None]  # When the imager last said that no more images would come.
    why_views_missing: Mapped[str | None]  # The imager's reason why some views were not taken.
    withdrawal: Mapped[str | None]  # Why images were last withdrawn from it.

    infant: Mapped[Infant] = relationship(primaryjoin="foreign(Exam.infant_id) == Infant.id", viewonly=True)
    doubt: Mapped[DoubtedExam | None] = relationship(viewonly=True)
    readings: Mapped[list[SignedReading]] = relationship(order_by="SignedReading.id")
    images: Mapped[list["Image"]] = relationship(order_by="Image.id")
    losses: Mapped[list["Loss"]] = relationship(order_by="Loss.id")
    revisions: Mapped[list["Revision"]] = relationship(order_by="Revision.number", back_populates="exam")

    @property
    def counted_images(self) -> list["Image"]:
        """Its images, without those that a copy has replaced."""
        return [image for image in self.images if not image.superseded]

    @property
    def is_reportable(self) -> bool:
        """Whether it has images that count, or is a bedside examination that has not been withdrawn."""
        return self.image_count > 0 or (self.at_bedside and self.withdrawal is None)

    @property
    def is_finished(self) -> bool:
        """Whether the imager has said that it is finished, and no image has come since."""
        return self.finished_at is not None and self.finished_at >= self.last_received_at

    @property
    def photographs(self) -> frozenset[str]:
        """All that a reading must cover: its images, and those that were lost on the way."""
        arrived = {image.photograph for image in self.counted_images}
        return frozenset(arrived | {loss.photograph for loss in self.losses})

    @property
    def basis(self) -> str:
        """A digest of the images that a report on it would rest on."""
        images = [(image.id, image.correction) for image in self.counted_images]
        parts: list[object] = [images, self.shared_study, self.regrades]
        if self.disputed:
            parts.append("disputed")
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


class Image(Leasable):
    """One received DICOM object, of any number of frames."""

    __tablename__ = "images"
    __table_args__ = (Index(None, "precedence", "due_at"), Index(None, "exam_id", "due_at"), NEVER_REUSING_IDS)

    id: Mapped[int] = mapped_column(primary_key=True)
    exam_id: Mapped[str] = mapped_column(ForeignKey("exams.id"))
    sop_instance_uid: Mapped[str] = mapped_column(index=True)
    digest: Mapped[str]  # SHA-256 of the data set, which also names the file in the spool.
    checksum: Mapped[str | None]  # The same, of the copy that is in that file now. None if that is not known.
    size: Mapped[int] = mapped_column(BigInteger)
    frames: Mapped[int] = mapped_column(default=1)  # To be graded.
    sender: Mapped[str]  # As AE@ADDRESS.
    photographer: Mapped[str] = mapped_column(default="")  # Its Operators' Name, or else whoever uploaded it.
    received_at: Mapped[datetime]
    resent_at: Mapped[datetime | None]  # When a duplicate of it last came.

    precedence: Mapped[int] = mapped_column(default=Precedence.CURRENT)
    due_at: Mapped[datetime | None]  # When it is to be graded. None once it has its findings.
    attempts: Mapped[int] = mapped_column(default=0)  # Gradings begun that never ended: their workers died.
    failures: Mapped[int] = mapped_column(default=0)  # Gradings in a row that ended without findings.
    error: Mapped[str | None]  # The fault of the service that ended the latest.
    grader: Mapped[str] = mapped_column(default="")  # The release, model and operating point of its findings.
    urgent: Mapped[bool] = mapped_column(default=False)  # Its findings alone make its exam urgent.

    gradable: Mapped[bool] = mapped_column(default=False)  # It shows a retina, which no two infants share.

    pixels: Mapped[str] = mapped_column(default="")  # SHA-256 of the pixel data as it is encoded.
    coding: Mapped[str] = mapped_column(default="")  # How the pixel data is encoded.
    picture: Mapped[str | None] = mapped_column(index=True)  # Once graded, SHA-256 of what it shows, or `digest`.
    labels: Mapped[dict[str, Any]] = mapped_column(default=dict)  # What a sender may correct.
    correction: Mapped[Correction | None]  # What it put right in an earlier copy.
    superseded: Mapped[Correction | None]  # How the copy that counts in its place differs. None while it counts.
    original_id: Mapped[int | None]  # The first copy of this photograph, unless it is the first itself.

    @property
    def photograph_number(self) -> int:
        """The same for every copy of a photograph, whatever was corrected in it."""
        return self.original_id or self.id

    @property
    def photograph(self) -> str:
        """Its number and its side, by which a reading names it."""
        return f"{self.photograph_number}:{self.labels['sides']}"

    def grade_again(self) -> None:
        """Make it due now, with a clean record. The caller holds its exam's lock."""
        self.due_at = now()
        self.attempts = 0
        self.failures = 0


class Loss(Table):
    """An object that was refused or cut off, and has not arrived since. Its exam cannot be routine."""

    __tablename__ = "losses"

    id: Mapped[int] = mapped_column(primary_key=True)
    exam_id: Mapped[str | None] = mapped_column(ForeignKey("exams.id"), index=True)  # None: the sender's next exam.
    sop_instance_uid: Mapped[str] = mapped_column(index=True)
    sender: Mapped[str]
    at: Mapped[datetime]
    side: Mapped[str]  # R, L or empty.
    refusal: Mapped[Refusal]
    why: Mapped[str]
    given_up: Mapped[bool] = mapped_column(default=False)  # A person knows that it will not come.

    @property
    def photograph(self) -> str:
        """The name by which a reading knows it."""
        return f"lost {self.sop_instance_uid}"


class SenderDay(Table):
    """What one AE title sent on one day (UTC), counted as it is graded. It spares each scrape the images table."""

    __tablename__ = "sender_days"

    day: Mapped[date] = mapped_column(primary_key=True)
    sender: Mapped[str] = mapped_column(primary_key=True)
    frames: Mapped[int]
    ungradable: Mapped[int]
    last_received_at: Mapped[datetime]


class Hold(Table):
    """An open association that has sent images of an exam. It may send more, so the exam's report waits for it."""

    __tablename__ = "holds"

    exam_id: Mapped[str] = mapped_column(ForeignKey("exams.id"), primary_key=True)
    association: Mapped[str] = mapped_column(primary_key=True)
    until: Mapped[datetime]  # However long the association lasts.
    leased_until: Mapped[datetime]  # Renewed by the listener, so the hold dies with it.


class Revision(Table):
    """A report as issued. What it says never changes."""

    __tablename__ = "revisions"
    __table_args__ = (UniqueConstraint("exam_id", "number"), Index(None, "is_alarm", "created_at"), NEVER_REUSING_IDS)

    id: Mapped[int] = mapped_column(primary_key=True)
    exam_id: Mapped[str] = mapped_column(ForeignKey("exams.id"))
    number: Mapped[int]
    created_at: Mapped[datetime]
    last_image_id: Mapped[int | None] = mapped_column(ForeignKey("images.id"))  # It covers any images up to this.
    model_version: Mapped[str]
    priority: Mapped[Priority]  # A withdrawal is as pressing as the report that it withdraws.
    historical: Mapped[bool] = mapped_column(default=False)
    is_alarm: Mapped[bool] = mapped_column(default=False)  # It is urgent, live, and not just a repeat of the last.
    infant_id: Mapped[str] = mapped_column(default="")  # The infant whose exam it was then.
    filed_under: Mapped[str] = mapped_column(default="")  # The infant under whose patient ID it went out.
    document_id: Mapped[str] = mapped_column(default="")  # From which its DICOM UIDs derive.
    document: Mapped[dict[str, Any] | None] = mapped_column(deferred=True)  # None if release 0.1.0 wrote it.
    result: Mapped[dict[str, Any]]  # As in the JSON file beside the PDF.
    withdrawn: Mapped[bool] = mapped_column(default=False)  # It is a notice that withdraws those before it.
    basis: Mapped[str] = mapped_column(default="")  # A digest of what it was made from.
    objects: Mapped[list[str]] = mapped_column(default=list)  # The kinds of its DICOM objects.
    key_images: Mapped[dict[str, Any]] = mapped_column(default=dict)  # By side: a list of digest and frame.
    removed: Mapped[bool] = mapped_column(default=False)  # Retention has removed its files.

    exam: Mapped[Exam] = relationship(back_populates="revisions")
    deliveries: Mapped[list["Delivery"]] = relationship(order_by="Delivery.id", back_populates="revision")

    @property
    def is_unsent(self) -> bool:
        """Whether no destination has it or is to get it. Delivered images do not make up for a dropped report."""
        reports = [delivery for delivery in self.deliveries if delivery.image_id is None]
        return all(delivery.state is DeliveryState.MOVED for delivery in reports or self.deliveries)


class Outbox(Leasable):
    """The deliveries to one destination. One task sends them all, so urgent reports can overtake the rest."""

    __tablename__ = "outboxes"

    id: Mapped[str] = mapped_column(primary_key=True)
    destination: Mapped[str] = mapped_column(unique=True)  # Its address, without options.
    objects: Mapped[list[str]] = mapped_column(default=list)  # The kinds that it wants.
    units: Mapped[list[str]] = mapped_column(default=lambda: [""], nullable=True)  # Whose reports it takes.


class Delivery(Table):
    """One object of one revision, or one image that the revision covers, for one destination."""

    __tablename__ = "deliveries"
    __table_args__ = (
        UniqueConstraint("revision_id", "kind", "outbox_id", "image_id"),
        Index(None, "state", "outbox_id", "due_at"),
        Index(None, "state", "outbox_id", "turn", "due_at", "id"),
        Index(None, "state", "revision_id"),
        NEVER_REUSING_IDS,
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    revision_id: Mapped[int] = mapped_column(ForeignKey("revisions.id"))
    kind: Mapped[str]
    image_id: Mapped[int | None] = mapped_column(ForeignKey("images.id"))  # For an ORIGINAL.
    outbox_id: Mapped[str] = mapped_column(ForeignKey("outboxes.id"))
    turn: Mapped[int] = mapped_column(default=0)  # Of those that are due, the lowest goes first.
    state: Mapped[DeliveryState] = mapped_column(default=DeliveryState.PENDING)
    due_at: Mapped[datetime] = mapped_column(default=now)
    attempts: Mapped[int] = mapped_column(default=0)
    error: Mapped[str | None]
    delivered_at: Mapped[datetime | None]
    transaction_uid: Mapped[str | None]  # Of the commitment that it awaits.
    uncommitted: Mapped[int] = mapped_column(default=0)  # Times stored with no commitment to follow, so far.
    # Tries that the destination stored, or may have. A try counts from its start, in case its process dies.
    possible_stores: Mapped[int] = mapped_column(default=0, server_default="0")

    revision: Mapped[Revision] = relationship(back_populates="deliveries")
    outbox: Mapped[Outbox] = relationship()
    image: Mapped[Image | None] = relationship()

    @classmethod
    def undelivered(cls) -> ColumnElement[bool]:
        """The condition that a delivery is pending or parked."""
        return cls.state.in_((DeliveryState.PENDING, DeliveryState.PARKED))

    @property
    def is_undelivered(self) -> bool:
        """Whether it is pending or parked."""
        return self.state in (DeliveryState.PENDING, DeliveryState.PARKED)

    def restart(self) -> None:
        """Make it due now, as if it had never been tried."""
        self.state = DeliveryState.PENDING
        self.due_at = now()
        self.attempts = 0
        self.error = None
        self.transaction_uid = None
        self.uncommitted = 0

    @property
    def what(self) -> str:
        """The object, as logs and the audit trail name it."""
        if self.image_id:
            return "image"
        return f"revision {self.revision.number} {self.kind}"

    def drop(self, why: str) -> "AuditEntry":
        """Make no more tries. The caller adds the entry that says so."""
        self.state = DeliveryState.MOVED
        self.error = why
        exam = self.revision.exam
        exam.unsent = exam.revisions[-1].is_unsent
        return AuditEntry(
            action=Action.DROPPED,
            peer=self.outbox.destination,
            what=self.what,
            sop_instance_uid=self.image.sop_instance_uid if self.image else "",
            detail=why,
            exam_id=exam.id,
            delivery_id=self.id,
        )

    def settle(self) -> None:
        """Mark it delivered."""
        self.state = DeliveryState.DELIVERED
        self.delivered_at = now()
        self.error = None
        self.transaction_uid = None
        self.uncommitted = 0


class Restore(Table):
    """A restore from a backup, at a site where readers may have signed after the backup was taken."""

    __tablename__ = "restores"

    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[datetime]


class AuditEntry(Table):
    """An object coming in or going out, or what a person did. It stays as it is, unless its infant is erased."""

    __tablename__ = "audit"

    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[datetime] = mapped_column(default=now, index=True)
    action: Mapped[Action]
    peer: Mapped[str]  # A caller as AE@ADDRESS, a destination, or a person.
    what: Mapped[str]
    sop_class_uid: Mapped[str] = mapped_column(default="")
    sop_instance_uid: Mapped[str] = mapped_column(default="")
    detail: Mapped[str | None]
    # No foreign key: checking it would wait for the exam's lock, and could deadlock with `rop retry`.
    exam_id: Mapped[str | None] = mapped_column(index=True)
    infant_id: Mapped[str | None] = mapped_column(index=True)
    delivery_id: Mapped[int | None] = mapped_column(ForeignKey("deliveries.id"))
    transaction_uid: Mapped[str | None] = mapped_column(index=True)

    def followed_by(self, action: Action, detail: str | None = None) -> "AuditEntry":
        """A new entry about the same object and peer."""
        same = ("peer", "what", "sop_class_uid", "sop_instance_uid", "exam_id", "delivery_id", "transaction_uid")
        return AuditEntry(action=action, detail=detail, **{name: getattr(self, name) for name in same})
