"""Everything that a report is made from. The same value always gives the same bytes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime
from enum import StrEnum

from pydicom import Dataset

from rop_clinical import Age, ExamResult, ImageFindings, Laterality, Visit


class Paper(StrEnum):
    A4 = "a4"
    LETTER = "letter"


@dataclass(frozen=True)
class Picture:
    size: tuple[int, int]  # Columns and rows of the source frame, in which the findings give their positions.
    preview: bytes  # JPEG of the whole frame, at any size.
    # PNG of the preview's size: ridge in red, vessels in green, disc in blue. A fourth channel, if any, is a heat map.
    masks: bytes | None = None


@dataclass(frozen=True)
class ImageReference:
    series_uid: str
    sop_class_uid: str
    sop_instance_uid: str
    frame: int | None = None  # Counted from 1, and given only for a multi-frame object.


@dataclass(frozen=True)
class SourceImage:
    reference: ImageReference | None = None  # None for a file that is not DICOM.
    load_picture: Callable[[], Picture | None] | None = None  # Called when drawn; None for an undecodable image.
    label: str = ""  # What a reader knows it by: a file name, or "Series 1, image 4".


@dataclass(frozen=True)
class EarlierReport:
    """A report in the same study."""

    id: str
    revision: int


@dataclass(frozen=True)
class Birth:
    gestational_age: Age | None = None
    weight_grams: int | None = None
    born: date | None = None  # Printed if the header has no birth date.


@dataclass(frozen=True)
class OtherExam:
    """Another exam of the same infant, earlier or later."""

    visit: Visit
    key_images: Mapping[Laterality, tuple[SourceImage, ImageFindings]] = field(default_factory=dict)
    doubt: str = ""  # Why it may be another infant's, though its identifiers agree.


@dataclass(frozen=True)
class Report:
    id: str  # Unique to the exam anywhere (a UUID, say), and the same for all its revisions.
    revision: int  # From 1.
    created: datetime  # Stored with the revision, so that a retry repeats it. Printed in its own time zone.
    software_version: str
    model_version: str
    exam: ExamResult
    header: Dataset | None = None  # Of any one source image, without pixels. None gives a PDF but no DICOM objects.
    images: Mapping[str, SourceImage] = field(default_factory=dict)  # By `ImageFindings.source`.
    flags: tuple[str, ...] = ()  # Sentences that the reader must see, such as why grading failed.
    replaces: EarlierReport | None = None
    withdrawal: str | None = None  # Why `replaces` no longer stands. Such a report shows nothing of `exam`.
    birth: Birth = Birth()
    history: tuple[OtherExam, ...] = ()  # In any order.
    logo: bytes | None = None  # PNG or JPEG.
    site_name: str = ""  # Empty: the header's institution.
    paper: Paper = Paper.A4

    def __post_init__(self) -> None:
        if self.revision < 1:
            raise ValueError("revisions are counted from 1")
        if self.withdrawal is not None and self.replaces is None:
            raise ValueError("a withdrawal must name the report that it withdraws")

    @property
    def withdrawn(self) -> bool:
        return self.withdrawal is not None

    def image(self, findings: ImageFindings) -> SourceImage:
        return self.images.get(findings.source, SourceImage())
