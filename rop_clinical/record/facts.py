"""What can be known of an infant. A fact is never edited: a later one takes it back.

The ledger stores each event under its class's name and its fields' names, so a change to either needs a migration.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date, datetime
from datetime import time as clock_time
from enum import StrEnum
from typing import Any, Generic, TypeVar

from rop_clinical.assessment.eye import eye_name
from rop_clinical.follow_up.guidelines import Guideline
from rop_clinical.follow_up.plans import Plan
from rop_clinical.follow_up.treatments import TreatmentDetails, TreatmentKind
from rop_clinical.grades import Laterality, Priority


class Source(StrEnum):
    """Where a fact comes from. On an infant's details, each source outranks those before it."""

    CAMERA = "camera"
    ROSTER = "roster"
    ENROLMENT = "enrolment"  # A person who enrols an infant, often before it has its name.
    FEED = "feed"
    PERSON = "person"


class Closure(StrEnum):
    """Why an infant is owed nothing here."""

    COMPLETE = "complete"
    HANDED_OVER = "handed-over"
    DIED = "died"
    NOT_FOLLOWED = "not-followed"  # Nothing has opened a duty, as when the infant is known only from old studies.


class Doubt(StrEnum):
    """Why an exam may be another infant's."""

    NAME = "name"
    SEX = "sex"
    BORN = "birth date"
    MIXED_DETAILS = "mixed details"  # Its own images differ in name, sex or birth date.
    AFTER_DEATH = "after death"
    SHARED_PHOTOGRAPHS = "shared photographs"  # Another infant's exam holds some of the same.
    SAME_VESSELS = "same vessels"  # Another infant's exam of that day shows the same retina.


class Removal(StrEnum):
    """How an exam left a record."""

    WITHDRAWN = "withdrawn"  # By a person.
    REJECTED = "rejected"  # By a rejection note from the PACS.
    REASSIGNED = "reassigned"  # A person gave it to another infant.
    SENT_AGAIN = "sent again"  # Its images came again under another patient ID, study or date.


class Place(StrEnum):
    """Where an infant is."""

    WARD = "ward"
    HOME = "home"
    OTHER_HOSPITAL = "other hospital"


class What(StrEnum):
    """The kinds of duty, the most pressing first."""

    TREATMENT = "treatment"
    BEDSIDE = "bedside"
    CHECK = "check"
    EXAM = "exam"
    FIRST_EXAM = "first-exam"


_DUTY_WORDS = {
    What.TREATMENT: "treatment",
    What.BEDSIDE: "bedside examination",
    What.CHECK: "check after treatment",
    What.EXAM: "next exam",
    What.FIRST_EXAM: "first exam",
}


@dataclass(frozen=True)
class Owed:
    """Something that an infant is owed by a date."""

    what: What
    eye: Laterality | None
    by: date

    @property
    def text(self) -> str:
        """The duty in words, without its date, as in "treatment of the right eye"."""
        words = _DUTY_WORDS[self.what]
        if self.eye:
            return f"{words} of the {eye_name(self.eye).lower()}"
        return words


@dataclass(frozen=True, repr=False)
class Details:
    """What one source says of who an infant is. None is for what it leaves unsaid."""

    name: str | None = None  # In DICOM's form, Family^Given.
    sex: str | None = None  # M, F or O.
    born: date | None = None
    gestation_days: int | None = None
    weight_grams: int | None = None


@dataclass(frozen=True, repr=False)
class Guardian:
    """Whom to call and to write to about an infant. None is for what is not known."""

    name: str | None = None  # As it is written on a letter.
    phone: str | None = None
    language: str | None = None  # A lower-case code such as "hi", or else the language's name as it was given.

    @property
    def text(self) -> str:
        """All that is known of the guardian, on one line."""
        parts = [self.name, self.phone]
        if self.language:
            parts.append(f"language {self.language}")
        return ", ".join(part for part in parts if part)


@dataclass(frozen=True)
class Interval:
    """How soon the model's findings call for the next examination."""

    days: int
    is_urgent: bool


@dataclass(frozen=True)
class Reported:
    """What an exam's latest report says."""

    priority: Priority
    by_model: Interval
    by_unread: Interval | None = None  # For images that came after the signing, if they ask for more than it does.


@dataclass(frozen=True)
class DetailsGiven:
    """A source has named the infant, or given birth data."""

    details: Details
    other_births: tuple[date, ...] = ()  # What else a birth date such as 01/02/2027 may mean.


@dataclass(frozen=True)
class Enrolled:
    """The infant is to be screened."""

    guideline: Guideline | None = None  # It dates the first exam. Without one, the earliest of them all does.


@dataclass(frozen=True)
class GuidelineChanged:
    """The unit has taken up another guideline while the infant awaits its first exam."""

    guideline: Guideline | None


@dataclass(frozen=True, kw_only=True)
class Examined:
    """The infant was photographed. Of several facts about one exam, the latest counts."""

    exam_id: str
    taken: datetime | None  # By the camera's clock, in the unit's time, without a zone.
    arrived: datetime  # When its first image came, in the unit's time zone.
    details: Details = Details()  # As its images state them.
    photographs: frozenset[str] = frozenset()  # Each as NUMBER:SIDE. A corrected copy keeps the number.
    is_historical: bool = False  # An old study, which calls for no action now.
    is_reassigned: bool = False  # A person gave it to this infant, so its images name another.
    is_recent: bool = False  # It was sent as live work, so it cannot be years old.
    doubts: frozenset[Doubt] = frozenset()  # Those that were found from its images or another infant's exams.
    report: Reported | None = None


@dataclass(frozen=True)
class ExamRemoved:
    """An exam no longer counts for this infant."""

    exam_id: str
    how: Removal


@dataclass(frozen=True, kw_only=True)
class Read:
    """A reader has signed for these photographs."""

    exam_id: str
    reading_id: int  # A later reading has a higher one.
    signed_for: str  # The infant under whose patient ID the reader saw them.
    photographs: frozenset[str]
    plan: Plan
    reader: str = ""  # The account that signed.
    is_opinion: bool = False  # It stands beside other readers' readings. Otherwise it replaces them.
    saw_model: bool = True  # False if the model's result was hidden from the reader, or was not there yet.


@dataclass(frozen=True)
class Confirmed:
    """A person has said that a doubted exam is this infant's."""

    exam_id: str
    details: Details  # As its images stated them then. The record accepts these from now on.
    doubts: frozenset[Doubt]  # What the person was asked about. A doubt that arises later is not settled.


@dataclass(frozen=True)
class ExaminedAtBedside:
    """An ophthalmologist has examined the infant, or has read the photographs elsewhere."""

    plan: Plan
    exam_id: str | None = None  # The exam that holds its signed reading. None if only the outcome was entered.
    first_entered_at: datetime | None = None  # If this corrects an entry. A correction is no new examination.


@dataclass(frozen=True)
class Order:
    """A treatment or a bedside examination that a reader has asked for."""

    owed: Owed
    deadline: date | None  # The last day for a treatment.
    given_at: datetime

    @property
    def last_day(self) -> date:
        """The last day on which it can be carried out in time."""
        return self.deadline or self.owed.by


@dataclass(frozen=True)
class Acknowledged:
    """Someone in a unit has confirmed that they know of the orders that a reader gave in one signed reading."""

    orders: tuple[Order, ...]
    unit: str
    exam_id: str | None = None  # The exam that they were signed on.
    confirmed_by: str = ""  # The person in the unit, if the author only spoke to them.
    is_carried_over: bool = False  # Set by an upgrade, for orders that were already past their last day.


@dataclass(frozen=True)
class Treated:
    """One eye has had laser, an injection or an operation."""

    kind: TreatmentKind
    side: Laterality
    details: TreatmentDetails = field(default_factory=TreatmentDetails)
    is_amendment: bool = False  # It only adds to the details of an earlier entry, and is no new treatment.


@dataclass(frozen=True)
class Admitted:
    """The infant is in hospital."""

    location: str | None = None  # None leaves it as it was.


@dataclass(frozen=True)
class Discharged:
    """The infant has left the hospital, which ends no duty."""

    to: Place | None = None  # None if the source does not say.
    hospital: str = ""  # The other hospital's name, if it is known.

    @property
    def text(self) -> str:
        """The discharge in words, such as "Discharged home"."""
        if self.to is Place.OTHER_HOSPITAL:
            return f"Moved to {self.hospital or 'another hospital'}"
        if self.to is Place.HOME:
            return "Discharged home"
        return "Discharged"


@dataclass(frozen=True)
class GuardianGiven:
    """A source has named the infant's guardian, or given a phone number or a language."""

    guardian: Guardian


@dataclass(frozen=True, repr=False)
class Booked:
    """The infant has an appointment, in place of any earlier one. It moves no duty."""

    on: date
    time: clock_time | None = None
    place: str = ""
    due: date | None = None  # The record's due date as the person who booked it saw it.

    @property
    def text(self) -> str:
        """The appointment in words, such as "2027-01-12 at 09:30, Eye clinic"."""
        words = str(self.on)
        if self.time:
            words += f" at {self.time:%H:%M}"
        if self.place:
            words += f", {self.place}"
        return words


@dataclass(frozen=True)
class BookingCancelled:
    """The appointment will not take place, and no other has been made."""


@dataclass(frozen=True, repr=False)
class Contacted:
    """Someone has called the family."""

    was_reached: bool
    note: str = ""


@dataclass(frozen=True)
class VisitMissed:
    """The infant was not brought on the day of this fact."""


@dataclass(frozen=True)
class DeferredDuty:
    """A duty that was deferred, known by its date before any deferral and by the exam that opened it, if one did."""

    owed: Owed
    exam_id: str | None


@dataclass(frozen=True)
class Deferred:
    """A clinician has put off the first or the next exam, for the reason that the fact gives."""

    until: date
    duties: tuple[DeferredDuty, ...]  # Those that the clinician knew of. No other is moved.


@dataclass(frozen=True)
class Transferred:
    """Another unit follows the infant from now on, and sees its history. A merge into that unit's row goes with it."""

    from_unit: str
    to_unit: str
    to_infant_id: str  # The row that names the record from now on. The fact stands under the one that did before.
    is_return: bool = False  # That row was part of the record already.


@dataclass(frozen=True)
class Closed:
    """Screening has ended here."""

    closure: Closure
    to: str = ""  # Who takes over the care.
    owed: tuple[Owed, ...] | None = ()  # What they take over. None if nobody noted it.


@dataclass(frozen=True)
class ReportedAlive:
    """The patient feed says that the infant lives, which takes back any death that it reported before."""


@dataclass(frozen=True)
class Reopened:
    """An exam is owed by this date, whatever ended screening before."""

    due: date


@dataclass(frozen=True)
class Merged:
    """This infant's facts are read together with another's. A merge moves nothing, so it can be undone."""

    into: str
    is_retired: bool  # The hospital uses the other's patient ID in place of this one.
    is_for_transfer: bool = False


@dataclass(frozen=True)
class KeptApart:
    """These are other infants, however alike, so nothing may link them to this one."""

    others: frozenset[str]


@dataclass(frozen=True)
class TakenBack:
    """An earlier fact was a mistake. This stands under the same infant as that fact."""

    number: int


Event = (
    DetailsGiven
    | Enrolled
    | GuidelineChanged
    | Examined
    | ExamRemoved
    | Read
    | Confirmed
    | ExaminedAtBedside
    | Acknowledged
    | Treated
    | Admitted
    | Discharged
    | GuardianGiven
    | Booked
    | BookingCancelled
    | Contacted
    | VisitMissed
    | Deferred
    | Transferred
    | Closed
    | ReportedAlive
    | Reopened
    | Merged
    | KeptApart
    | TakenBack
)
E = TypeVar("E", bound=Event, covariant=True)


@dataclass(frozen=True, kw_only=True)
class Fact(Generic[E]):
    """An event that happened to the infant under one patient ID, and who said so."""

    number: int  # In the order of entry.
    infant_id: str
    event: E
    day: date  # The day on which it happened.
    at: datetime  # When its source said it: the time of a feed's event or of a signature, or else `entered_at`.
    entered_at: datetime
    source: Source
    author: str = ""
    reason: str = field(default="", repr=False)


def unstored_fact(infant_id: str, event: Event, at: datetime, number: int = 0) -> Fact[Any]:
    """Return a fact that is not in the ledger, to see what would follow from it."""
    return Fact(
        number=number, infant_id=infant_id, event=event, day=at.date(), at=at, entered_at=at, source=Source.CAMERA
    )


class Facts:
    """Some facts, in the order of entry, to be looked up by their kind."""

    def __init__(self, facts: Iterable[Fact[Any]]) -> None:
        self.all = sorted(facts, key=lambda fact: fact.number)
        self._by_kind: defaultdict[type, list[Fact[Any]]] = defaultdict(list)
        for fact in self.all:
            self._by_kind[type(fact.event)].append(fact)
        self._taken_back = {fact.event.number for fact in self._by_kind[TakenBack]}

    def of(self, kind: type[E]) -> list[Fact[E]]:
        """Return the facts of this kind that nothing has taken back."""
        return [fact for fact in self._by_kind[kind] if self.stands(fact)]

    def ever(self, kind: type[E]) -> list[Fact[E]]:
        """Return the facts of this kind, including any that were taken back."""
        return list(self._by_kind[kind])

    def stands(self, fact: Fact[Any]) -> bool:
        """Whether nothing has taken this fact back."""
        return fact.number not in self._taken_back
