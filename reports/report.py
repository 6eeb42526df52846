"""Everything that a report is made from. The same value always gives the same bytes."""

from base64 import b64decode
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial

from pydicom import Dataset

from reports.document import (
    Birth,
    EarlierReport,
    ImageReference,
    OtherExam,
    Paper,
    Picture,
    Pictures,
    ReportDocument,
    SourceImage,
)
from rop_clinical import ExamResult, ImageFindings

__all__ = ["Birth", "EarlierReport", "ImageReference", "OtherExam", "Paper", "Picture", "Report", "SourceImage"]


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
    birth: Birth = field(default_factory=Birth)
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


def as_report(document: ReportDocument | Report, pictures: Pictures | None = None) -> Report:
    if isinstance(document, Report):
        return document

    def loaded(source: SourceImage) -> SourceImage:
        return replace(source, load_picture=partial(pictures, source.picture) if pictures and source.picture else None)

    header, subject, study = None, document.subject, document.study
    if study:
        header = Dataset()
        header.PatientName, header.PatientID, header.IssuerOfPatientID = subject.name, subject.id, subject.issuer
        header.PatientSex, header.PatientBirthDate = subject.sex, subject.birth_date
        header.StudyInstanceUID, header.StudyID, header.AccessionNumber = study.uid, study.id, study.accession
        header.StudyDate, header.StudyTime, header.StudyDescription = study.date, study.time, study.description
        header.ReferringPhysicianName, header.TimezoneOffsetFromUTC = subject.referrer, study.utc_offset
        header.AcquisitionDateTime = f"{document.taken:%Y%m%d%H%M%S}" if document.taken else ""
    history = (
        replace(other, key_images={side: (loaded(s), f) for side, (s, f) in other.key_images.items()})
        for other in document.history
    )
    return Report(
        document.id,
        document.revision,
        document.created,
        document.software_version,
        document.model_version,
        document.exam,
        header,
        {name: loaded(source) for name, source in document.images.items()},
        document.flags,
        document.replaces,
        document.withdrawal,
        document.birth,
        tuple(history),
        b64decode(document.logo) if document.logo else None,
        document.site_name,
        document.paper,
    )
