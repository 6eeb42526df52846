"""The report document: one stored value that holds all that any output shows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import date, datetime, time, timedelta
from enum import StrEnum
from functools import cache
from typing import Any, Literal

from pydantic import TypeAdapter

from reports.flags import Flag, FlagKind
from reports.identity import OutputKind
from rop_clinical import (
    DEFAULT_ADVICE,
    Age,
    ExamResult,
    ImageFindings,
    Laterality,
    Priority,
    Reading,
    Treatment,
    Visit,
    plan_of,
    postmenstrual_age,
    priority_of_some,
    rank,
)
from rop_clinical.follow_up.history import treatments_before
from rop_clinical.record import Owed

_SHARED_STUDY = "Its study also holds another patient's images: check that it is this infant's."


class Paper(StrEnum):
    """The size of paper that a site prints on."""

    A4 = "a4"
    LETTER = "letter"


class Status(StrEnum):
    """How far a report has come: not signed, signed, signed again, or taken back."""

    PRELIMINARY = "preliminary"
    FINAL = "final"
    CORRECTED = "corrected"
    WITHDRAWN = "withdrawn"


@dataclass(frozen=True)
class Picture:
    """A small copy of one photograph, with the model's masks, for drawing in a report."""

    size: tuple[int, int]  # Columns and rows of the source frame, in which the findings give their positions.
    preview: bytes  # JPEG of the whole frame, at any size.
    # PNG of the preview's size: ridge in red, vessels in green, disc in blue. A fourth channel, if any, is a heat map.
    masks: bytes | None = None


Pictures = Callable[[str], Picture | None]
"""Loads the picture that a `SourceImage` names, or gives None if it is gone."""


@dataclass(frozen=True)
class ImageReference:
    """The UIDs that name a DICOM object, or one frame of it."""

    series_uid: str
    sop_class_uid: str
    sop_instance_uid: str
    frame: int | None = None  # Counted from 1, and given only for a multi-frame object.
    study_uid: str = ""  # Empty for the study that the report is filed in.


@dataclass(frozen=True)
class SourceImage:
    """Where one photograph came from, and where its picture is kept."""

    reference: ImageReference | None = None  # None for a file that is not DICOM.
    label: str = ""  # What a reader knows it by: a file name, or "Series 1, image 4".
    picture: str | None = None  # A key for `Pictures`. None for an image that was never decoded.

    def load(self, pictures: Pictures) -> Picture | None:
        """Return its picture, or None if it never had one or that is gone."""
        if self.picture is None:
            return None
        return pictures(self.picture)


@dataclass(frozen=True)
class EarlierReport:
    """An earlier revision."""

    id: str
    revision: int
    study_uid: str = ""  # Empty for the study that this report is filed in.


@dataclass(frozen=True)
class Birth:
    """What the infant's record says of its birth."""

    gestational_age: Age | None = None
    weight_grams: int | None = None
    born: date | None = None  # From the roster. Printed if the header has no birth date.


@dataclass(frozen=True, repr=False)
class Subject:
    """The infant and the exam, as the header gives them. Names are in DICOM's form, `Family^Given`."""

    name: str = ""
    id: str = ""
    issuer: str = ""
    sex: str = ""  # M, F, O or empty.
    birth_date: date | None = None
    exam_date: date | None = None  # In the site's time zone, as is the time.
    exam_time: time | None = None
    exam_zone: str = ""  # That zone's name on the day, such as CET.
    photographer: str = ""
    referrer: str = ""


@dataclass(frozen=True, repr=False)
class Study:
    """The source study's attributes, under which the DICOM objects are filed."""

    uid: str = ""
    id: str = ""
    accession: str = ""
    description: str = ""
    date: str = ""
    time: str = ""
    utc_offset: str = ""
    placer_order: str = ""
    filler_order: str = ""


@dataclass(frozen=True)
class OtherExam:
    """Another exam of the same infant, earlier or later."""

    visit: Visit
    key_images: Mapping[Laterality, tuple[SourceImage, ImageFindings]] = field(default_factory=dict)
    doubt: str = ""  # Why it may be another infant's, though its identifiers agree.
    has_findings: bool = False  # Whether its images or its reader called for more than a retake.


@dataclass(frozen=True, kw_only=True, repr=False)
class ReportDocument:
    """One revision of an exam's report. The same document and pictures always give the same bytes."""

    format: Literal[2] = 2
    id: str  # Random, and new for each revision. Its DICOM UIDs derive from it.
    exam_id: str
    revision: int  # From 1.
    created: datetime  # In the site's time zone.
    created_zone: str = ""  # That zone's name, which JSON's dates cannot hold.
    software_version: str
    model_version: str
    exam: ExamResult  # The model's result, which a reading never changes.
    taken: datetime | None = None  # As the infant's record believes it, as `Visit.when`.
    subject: Subject = Subject()
    study: Study | None = None  # None gives a PDF but no DICOM objects.
    birth: Birth = Birth()
    images: Mapping[str, SourceImage] = field(default_factory=dict)  # By `ImageFindings.source`.
    flags: tuple[Flag, ...] = ()
    history: tuple[OtherExam, ...] = ()  # Oldest first.
    historical: bool = False  # An old study, which calls for no action now.
    replaces: EarlierReport | None = None
    withdrawal: str | None = None  # Why `replaces` no longer stands. Such a report shows nothing of `exam`.
    withdraws: tuple[tuple[EarlierReport, tuple[OutputKind, ...]], ...] = ()  # The objects for a rejection note.
    reading: Reading | None = None
    reading_is_current: bool = True  # False once images have come after the signing.
    unread: frozenset[str] | None = None  # The sources of those images. None if they are not told apart.
    corrects_reading: bool = False
    opinions: tuple[Reading, ...] = ()  # Other readers' readings that stand beside `reading`, and are no more pressing.
    readers_disagree: bool = False  # They differ on the priority or the decision, and nobody has resolved that.
    why_views_missing: str = ""  # As the imager gave it on finishing the exam.
    at_bedside: bool = False  # An examination by ophthalmoscopy. It has a reading, and `exam` holds no image.
    treatments: tuple[Treatment, ...] = ()  # Up to the day of the exam, oldest first.
    follow_up_until: date | None = None  # After an injection.
    next_exam: date | None = None  # The earliest date in `owed`.
    owed: tuple[Owed, ...] = ()  # From this exam on, the most pressing first.
    still_owed: tuple[Owed, ...] = ()  # The treatments and bedside examinations that earlier exams called for.
    site_name: str = ""
    logo: str | None = None  # A PNG in base 64.
    paper: Paper = Paper.A4

    def __post_init__(self) -> None:
        if self.revision < 1:
            raise ValueError("revisions are counted from 1")
        if self.withdrawal is not None and self.replaces is None:
            raise ValueError("a withdrawal must name the report that it withdraws")

    @property
    def withdrawn(self) -> bool:
        """Whether this revision withdraws the report."""
        return self.withdrawal is not None

    @property
    def signed(self) -> Reading | None:
        """The reading, if it covers all the images."""
        if self.withdrawn or not self.reading_is_current:
            return None
        return self.reading

    @property
    def readings(self) -> tuple[Reading, ...]:
        """Every reading that stands, the most pressing first."""
        if self.reading is None or self.withdrawn:
            return ()
        return self.reading, *self.opinions

    @property
    def status(self) -> Status:
        """Preliminary until it is signed, then final or corrected, unless it is withdrawn."""
        if self.withdrawn:
            return Status.WITHDRAWN
        if self.signed is None:
            return Status.PRELIMINARY
        if self.corrects_reading:
            return Status.CORRECTED
        return Status.FINAL

    @property
    def priority(self) -> Priority:
        """The reader's priority, or else the model's. The record, and images that nobody has read, can raise it."""
        if self.reading is None:
            return self.exam.priority
        treated = Priority.REVIEW if self.treatments else Priority.ROUTINE
        by_record = [reason.cause.priority for reason in self.exam.reasons_beyond_the_images]
        return max(self.reading.priority, treated, self.unread_priority, *by_record, key=rank)

    @property
    def flag_texts(self) -> list[str]:
        """The flags' sentences, as every view shows them."""
        return [flag.text for flag in self.flags]

    def is_flagged(self, kind: FlagKind) -> bool:
        """Whether it has a flag of this kind."""
        return any(flag.kind is kind for flag in self.flags)

    @property
    def outranks_reading(self) -> bool:
        """Whether images that came after the signing are more pressing than the reading."""
        return self.reading is not None and rank(self.unread_priority) > rank(self.reading.priority)

    @property
    def unread_priority(self) -> Priority:
        """What the model makes of the images that came after the signing."""
        if self.reading_is_current:
            return Priority.ROUTINE
        if self.unread is None:
            return self.exam.priority_of_findings
        return priority_of_some(self.exam, self._unread_images)

    @property
    def _unread_images(self) -> list[ImageFindings]:
        return [image for image in self.exam.images if self.unread is None or image.source in self.unread]

    @property
    def visit(self) -> Visit:
        """The exam as it is compared over time: by each eye's worst reading, once there is any."""
        model = Visit.of(self.exam, self.taken or self.created.replace(tzinfo=None), self.model_version)
        if self.reading is None:
            return model
        visit = model.as_read(self.reading, *self.opinions)
        if rank(self.unread_priority) >= rank(Priority.REVIEW):
            visit = visit.or_worse(Visit.of(self.exam.of_some(self._unread_images), model.when, self.model_version))
        return replace(visit, priority=self.priority, at_bedside=self.at_bedside)

    @property
    def day(self) -> date:
        """The day of the exam, or that of the report if the exam's is not known."""
        if self.taken:
            return self.taken.date()
        return self.subject.exam_date or self.created.date()

    def was_treated(self, side: Laterality | None) -> bool:
        """Whether the record holds a treatment of this eye from before the exam. If the side is not sure, of both."""
        sides = [side] if side else list(Laterality)
        return all(treatments_before(self.day, each, self.treatments) for each in sides)

    @property
    def deadlines(self) -> dict[Laterality, date]:
        """The last day to treat each eye that any reader has decided to treat. An old study has none."""
        if self.historical:
            return {}
        plans = [plan_of(reading, DEFAULT_ADVICE) for reading in self.readings]
        deadlines = {}
        for side in Laterality:
            days = [plan.treat_within[side] for plan in plans if side in plan.treat_within]
            if days:
                deadlines[side] = self.day + timedelta(days=min(days))
        return deadlines

    @property
    def born(self) -> date | None:
        """The birth date of the subject, or else that of the birth data."""
        return self.subject.birth_date or self.birth.born

    @property
    def postmenstrual_age(self) -> Age | None:
        """The age on the day of the exam, if the gestation and both dates are known."""
        gestation = self.birth.gestational_age
        day = self.taken.date() if self.taken else self.subject.exam_date
        if gestation and self.born and day and self.born <= day:
            return postmenstrual_age(gestation, self.born, day)
        return None

    def image(self, findings: ImageFindings) -> SourceImage:
        """Return the photograph that these findings came from."""
        return self.images.get(findings.source, SourceImage())

    def key_images(self) -> dict[Laterality, tuple[SourceImage, ImageFindings]]:
        """Return the image that stands for each eye, which is its worst."""
        key_images = {}
        for eye in self.exam.eyes:
            if eye.laterality:
                worst = eye.images[0]
                key_images[eye.laterality] = self.image(worst), worst
        return key_images

    def as_other_exam(self) -> OtherExam:
        """Return this exam as it stands in the history of another."""
        found = [self.exam.priority_of_findings]
        if self.reading:
            found = [self.reading.priority, self.unread_priority]
        has_findings = self.priority is Priority.URGENT or Priority.REVIEW in found
        doubt = _SHARED_STUDY if self.is_flagged(FlagKind.SHARED_STUDY) else ""
        return OtherExam(self.visit, self.key_images(), doubt, has_findings)

    def to_json(self) -> dict[str, Any]:
        """Return the document as plain JSON values, to store."""
        return _adapter().dump_python(self, mode="json")

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "ReportDocument":
        """Return the document that `to_json` stored. Raises ValueError for anything else."""
        return _adapter().validate_python(stored)


@cache
def _adapter() -> TypeAdapter[ReportDocument]:
    return TypeAdapter(ReportDocument)
